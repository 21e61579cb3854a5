//! The codecs of Spark's event logs. Those but zstd have the framing of a Java library, which is not Hadoop's.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use fulmen_storage::format::Compression;

const LZ4_MAGIC: &[u8] = b"LZ4Block";
const LZF_MAGIC: &[u8] = b"ZV";
const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// The largest block that lz4-java writes.
const MAX_BLOCK_BYTES: usize = 32 << 20;

/// The first bytes tell the codec, because names end in `.inprogress` or `.compact`, or have been changed.
pub fn decompress(mut raw: Box<dyn Read + Send>) -> io::Result<Box<dyn Read + Send>> {
    let mut head = Vec::new();
    raw.by_ref().take(8).read_to_end(&mut head)?;
    let raw = Cursor::new(head.clone()).chain(raw);
    let next_block: NextBlock = match &head {
        head if head.starts_with(LZ4_MAGIC) => lz4_block,
        head if head.starts_with(LZF_MAGIC) => lzf_block,
        head if head.starts_with(SNAPPY_MAGIC) => snappy_block,
        head if head.starts_with(ZSTD_MAGIC) => return Compression::Zstd.decompress(raw),
        head if head.starts_with(GZIP_MAGIC) => return Compression::Gzip.decompress(raw),
        _ => return Ok(Box::new(raw)),
    };
    Ok(Box::new(Blocks { raw: BufReader::new(raw), next_block, plain: Cursor::default() }))
}

type NextBlock = fn(&mut dyn Read) -> io::Result<Vec<u8>>;

struct Blocks<R> {
    raw: BufReader<R>,
    next_block: NextBlock,
    plain: Cursor<Vec<u8>>,
}

impl<R: Read> Read for Blocks<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.plain.fill_buf()?.is_empty() && !self.raw.fill_buf()?.is_empty() {
            let block = (self.next_block)(&mut self.raw).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => io::Error::other("a compressed block is cut off"),
                _ => error,
            });
            self.plain = Cursor::new(block?);
        }
        self.plain.read(buffer)
    }
}

fn lz4_block(raw: &mut dyn Read) -> io::Result<Vec<u8>> {
    const STORED: u8 = 0x10;
    expect(raw, LZ4_MAGIC)?;
    let [method] = array(raw)?;
    let (packed, plain) = (u32::from_le_bytes(array(raw)?), u32::from_le_bytes(array(raw)?));
    let _checksum: [u8; 4] = array(raw)?;
    let block = bytes(raw, packed as usize)?;
    match method & 0xf0 {
        STORED => Ok(block),
        _ => lz4_flex::block::decompress(&block, bounded(plain as usize)?).map_err(io::Error::other),
    }
}

fn lzf_block(raw: &mut dyn Read) -> io::Result<Vec<u8>> {
    expect(raw, LZF_MAGIC)?;
    let ([is_compressed], packed) = (array(raw)?, usize::from(u16::from_be_bytes(array(raw)?)));
    if is_compressed == 0 {
        return bytes(raw, packed);
    }
    let plain = u16::from_be_bytes(array(raw)?);
    lzf::decompress(&bytes(raw, packed)?, plain.into()).map_err(|error| io::Error::other(error.to_string()))
}

fn snappy_block(raw: &mut dyn Read) -> io::Result<Vec<u8>> {
    let length: [u8; 4] = array(raw)?;
    if SNAPPY_MAGIC.starts_with(&length) {
        let _rest_of_header: [u8; 12] = array(raw)?;
        return Ok(Vec::new());
    }
    let block = bytes(raw, u32::from_be_bytes(length) as usize)?;
    bounded(snap::raw::decompress_len(&block)?)?;
    Ok(snap::raw::Decoder::new().decompress_vec(&block)?)
}

fn array<const N: usize>(raw: &mut dyn Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    raw.read_exact(&mut bytes).map(|()| bytes)
}

fn bytes(raw: &mut dyn Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; bounded(length)?];
    raw.read_exact(&mut bytes).map(|()| bytes)
}

fn expect(raw: &mut dyn Read, magic: &[u8]) -> io::Result<()> {
    if bytes(raw, magic.len())? == magic { Ok(()) } else { Err(io::Error::other("a compressed block is corrupt")) }
}

fn bounded(length: usize) -> io::Result<usize> {
    if length <= MAX_BLOCK_BYTES { Ok(length) } else { Err(io::Error::other("a compressed block is too long")) }
}
