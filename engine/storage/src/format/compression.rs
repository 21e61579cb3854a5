//! Hadoop's codecs for whole files, which a file's name announces.

use std::io::{self, BufRead, BufReader, Cursor, Read, Write};

use fulmen_common::{Condition, Error, ErrorKind, Result};

pub(crate) const NO_SUCH_CODEC: Condition =
    Condition::new("CODEC_NOT_AVAILABLE.WITH_AVAILABLE_CODECS_SUGGESTION", "56038", ErrorKind::IllegalArgument);

/// Compressed, this still fits the 256 KB in which Hadoop reads a block.
const WRITTEN_BLOCK_BYTES: usize = 128 << 10;
const LARGEST_BLOCK_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Bzip2,
    Deflate,
    Gzip,
    Lz4,
    Snappy,
    Zstd,
}

/// Each with Spark's name, Hadoop's class and the ending of files.
const CODECS: [(Compression, &str, &str, &str); 6] = [
    (Compression::Bzip2, "bzip2", "BZip2Codec", ".bz2"),
    (Compression::Deflate, "deflate", "DeflateCodec", ".deflate"),
    (Compression::Gzip, "gzip", "GzipCodec", ".gz"),
    (Compression::Lz4, "lz4", "Lz4Codec", ".lz4"),
    (Compression::Snappy, "snappy", "SnappyCodec", ".snappy"),
    (Compression::Zstd, "zstd", "ZStandardCodec", ".zst"),
];

impl Compression {
    pub fn named(name: &str) -> Result<Self> {
        let (lower, class) = (name.to_lowercase(), name.strip_prefix("org.apache.hadoop.io.compress."));
        match CODECS.iter().find(|codec| codec.1 == lower || Some(codec.2) == class) {
            Some(codec) => Ok(codec.0),
            None if lower == "none" || lower == "uncompressed" => Ok(Self::None),
            None => Err(NO_SUCH_CODEC
                .error(format!("There is no codec {name}; use none, {}.", CODECS.map(|codec| codec.1).join(", ")))),
        }
    }

    pub fn of_path(path: &str) -> Self {
        let path = path.to_ascii_lowercase();
        match CODECS.iter().find(|codec| path.ends_with(codec.3)) {
            Some(codec) => codec.0,
            None if path.ends_with(".gzip") => Self::Gzip,
            None if path.ends_with(".zstd") => Self::Zstd,
            None => Self::None,
        }
    }

    pub fn extension(self) -> &'static str {
        CODECS.iter().find(|codec| codec.0 == self).map_or("", |codec| codec.3)
    }

    /// One whole stream. A file may hold several, one after another.
    pub fn compress(self, plain: Vec<u8>) -> Result<Vec<u8>> {
        fn through<W: Write>(mut encoder: W, plain: &[u8]) -> io::Result<W> {
            encoder.write_all(plain).map(|()| encoder)
        }
        let level = flate2::Compression::default();
        let compressed =
            match self {
                Self::None => return Ok(plain),
                Self::Bzip2 => through(bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::best()), &plain)
                    .and_then(|encoder| encoder.finish()),
                Self::Deflate => through(flate2::write::ZlibEncoder::new(Vec::new(), level), &plain)
                    .and_then(|encoder| encoder.finish()),
                Self::Gzip => through(flate2::write::GzEncoder::new(Vec::new(), level), &plain)
                    .and_then(|encoder| encoder.finish()),
                Self::Lz4 => write_blocks(&plain, |block| Ok(lz4_flex::block::compress(block))),
                Self::Snappy => write_blocks(&plain, |block| Ok(snap::raw::Encoder::new().compress_vec(block)?)),
                Self::Zstd => zstd::bulk::compress(&plain, zstd::DEFAULT_COMPRESSION_LEVEL),
            };
        compressed.map_err(Error::internal)
    }

    pub fn decompress(self, raw: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::None => Box::new(raw),
            Self::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(raw)),
            Self::Deflate => Box::new(ZlibStreams(Some(flate2::bufread::ZlibDecoder::new(BufReader::new(raw))))),
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(raw)),
            Self::Lz4 | Self::Snappy => {
                Box::new(Blocks { raw: BufReader::new(raw), codec: self, remaining: 0, plain: Cursor::default() })
            }
            Self::Zstd => Box::new(zstd::stream::read::Decoder::new(raw)?),
        })
    }
}

fn write_blocks(plain: &[u8], compress: impl Fn(&[u8]) -> io::Result<Vec<u8>>) -> io::Result<Vec<u8>> {
    let mut out = Vec::new();
    for block in plain.chunks(WRITTEN_BLOCK_BYTES) {
        let compressed = compress(block)?;
        out.extend((block.len() as u32).to_be_bytes());
        out.extend((compressed.len() as u32).to_be_bytes());
        out.extend(compressed);
    }
    Ok(out)
}

/// Hadoop's framing: a block is its plain length, then compressed pieces that each follow their own length.
struct Blocks<R> {
    raw: BufReader<R>,
    codec: Compression,
    /// The plain bytes that the current block's further pieces hold.
    remaining: usize,
    plain: Cursor<Vec<u8>>,
}

impl<R: Read> Blocks<R> {
    fn length(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.raw.read_exact(&mut bytes)?;
        let length = Some(u32::from_be_bytes(bytes) as usize).filter(|&length| length <= LARGEST_BLOCK_BYTES);
        length.ok_or_else(|| io::Error::other("a compressed block has an impossible length"))
    }
}

impl<R: Read> Read for Blocks<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.plain.fill_buf()?.is_empty() {
            if self.remaining == 0 {
                if self.raw.fill_buf()?.is_empty() {
                    return Ok(0);
                }
                self.remaining = self.length()?;
                continue;
            }
            let (mut piece, mut plain) = (vec![0; self.length()?], vec![0; self.remaining]);
            self.raw.read_exact(&mut piece)?;
            let length = match self.codec {
                Compression::Lz4 => lz4_flex::block::decompress_into(&piece, &mut plain).map_err(io::Error::other)?,
                _ => snap::raw::Decoder::new().decompress(&piece, &mut plain)?,
            };
            plain.truncate(length);
            self.remaining -= length;
            self.plain = Cursor::new(plain);
        }
        self.plain.read(buffer)
    }
}

struct ZlibStreams<R>(Option<flate2::bufread::ZlibDecoder<BufReader<R>>>);

impl<R: Read> Read for ZlibStreams<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(stream) = &mut self.0 {
            let length = stream.read(buffer)?;
            if length > 0 || buffer.is_empty() || stream.get_mut().fill_buf()?.is_empty() {
                return Ok(length);
            }
            self.0 = self.0.take().map(|ended| flate2::bufread::ZlibDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}
