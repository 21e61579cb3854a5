//! ORC compresses each stream and footer in blocks, which follow a header of three bytes.

use std::io::{self, Read, Write};

use super::proto::Codec;

pub const BLOCK_BYTES: usize = 256 << 10;
const LARGEST_FOOTER_BYTES: usize = 256 << 20;

impl Codec {
    /// Appends `plain` to `out`.
    pub fn compress(self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        for block in plain.chunks(BLOCK_BYTES) {
            let compressed = match self {
                Self::None => return out.write_all(plain),
                Self::Zlib => {
                    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::new(4));
                    encoder.write_all(block).and_then(|()| encoder.finish())?
                }
                Self::Snappy => snap::raw::Encoder::new().compress_vec(block)?,
                Self::Lz4 => lz4_flex::block::compress(block),
                Self::Zstd => zstd::bulk::compress(block, 1)?,
            };
            let is_original = compressed.len() >= block.len();
            let stored = if is_original { block } else { &compressed };
            out.extend(&((stored.len() as u32) << 1 | u32::from(is_original)).to_le_bytes()[..3]);
            out.extend(stored);
        }
        Ok(())
    }

    /// For footers and lengths. No block is larger than `block_size`.
    pub fn decompress(self, mut stored: &[u8], block_size: usize) -> io::Result<Vec<u8>> {
        if self == Self::None {
            return Ok(stored.to_vec());
        }
        let (mut plain, mut scratch) = (Vec::new(), vec![0; block_size]);
        while !stored.is_empty() && plain.len() < LARGEST_FOOTER_BYTES {
            let mut header = [0; 4];
            stored.read_exact(&mut header[..3])?;
            let header = u32::from_le_bytes(header);
            let block = stored.split_off(..header as usize >> 1).ok_or(io::ErrorKind::UnexpectedEof)?;
            let length = match self {
                _ if header & 1 == 1 => io::copy(&mut &block[..], &mut &mut scratch[..])? as usize,
                Self::Zlib => io::copy(&mut flate2::read::DeflateDecoder::new(block), &mut &mut scratch[..])? as usize,
                Self::Snappy => snap::raw::Decoder::new().decompress(block, &mut scratch)?,
                Self::Lz4 => lz4_flex::block::decompress_into(block, &mut scratch).map_err(io::Error::other)?,
                Self::Zstd | Self::None => zstd::bulk::decompress_to_buffer(block, &mut scratch)?,
            };
            plain.extend(&scratch[..length]);
        }
        Ok(plain)
    }
}
