//! Page decompression.

use std::io::Read;

use parquet::basic::Compression;

use super::bytes::Decoded;
use super::snappy;

#[derive(Clone, Copy, PartialEq)]
pub enum Codec {
    Uncompressed,
    Snappy,
    Zstd,
    Gzip,
    Lz4Raw,
}

impl Codec {
    pub fn new(compression: Compression) -> Option<Self> {
        Some(match compression {
            Compression::UNCOMPRESSED => Self::Uncompressed,
            Compression::SNAPPY => Self::Snappy,
            Compression::ZSTD(_) => Self::Zstd,
            Compression::GZIP(_) => Self::Gzip,
            Compression::LZ4_RAW => Self::Lz4Raw,
            _ => return None,
        })
    }

    /// Whether the last `len` of the `stored` bytes are all that they decompress to.
    pub fn ends_in_plain_bytes(self, stored: &[u8], len: usize) -> bool {
        match self {
            Self::Uncompressed => stored.len() == len,
            Self::Snappy => snappy::is_one_literal(stored, len),
            _ => false,
        }
    }
}

#[derive(Default)]
pub struct Decompressor {
    zstd: Option<zstd::bulk::Decompressor<'static>>,
}

impl Decompressor {
    /// Fills all of `output`.
    pub fn decompress(&mut self, codec: Codec, input: &[u8], output: &mut [u8]) -> Decoded<()> {
        let written = match codec {
            _ if output.is_empty() => 0,
            Codec::Uncompressed => (&*input).read(output)?,
            Codec::Snappy => snappy::decompress(input, output).ok_or("a Snappy page is malformed")?,
            Codec::Zstd => match &mut self.zstd {
                Some(zstd) => zstd,
                none => none.insert(zstd::bulk::Decompressor::new()?),
            }
            .decompress_to_buffer(input, output)?,
            Codec::Gzip => flate2::bufread::MultiGzDecoder::new(input).read_exact(output).map(|()| output.len())?,
            Codec::Lz4Raw => lz4_flex::block::decompress_into(input, output)?,
        };
        if written == output.len() { Ok(()) } else { Err("a page is shorter than its header says".into()) }
    }
}
