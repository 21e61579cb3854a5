//! Page headers.

use fulmen_storage::parquet::thrift::{Numbers, Reader, STRUCT};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PageKind {
    Dictionary,
    /// Version 1: the levels are inside the compressed bytes.
    Data {
        levels_are_rle: bool,
    },
    /// Version 2: the levels come first, and are never compressed.
    DataV2 {
        level_bytes: usize,
        is_compressed: bool,
    },
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct PageHeader {
    pub kind: PageKind,
    pub encoding: usize,
    /// Rows, or a dictionary's entries.
    pub count: usize,
    pub stored_bytes: usize,
    pub uncompressed_bytes: usize,
}

pub const PLAIN: usize = 0;
pub const PLAIN_DICTIONARY: usize = 2;
pub const RLE: usize = 3;
pub const RLE_DICTIONARY: usize = 8;

impl PageHeader {
    /// The header and its length; `None` if it is malformed or goes on past `bytes`.
    pub fn parse(bytes: &[u8]) -> Option<(Self, usize)> {
        let mut reader = Reader::new(bytes);
        let mut inner = Numbers::default();
        let outer = reader.numbers(&mut |reader, _, kind| match kind {
            STRUCT => reader.flat_numbers().map(|numbers| inner = numbers),
            _ => reader.skip(kind),
        })?;
        let (kind, encoding) = match outer[1]? {
            0 => (PageKind::Data { levels_are_rle: inner[3]? == RLE }, inner[2]?),
            2 => (PageKind::Dictionary, inner[2]?),
            3 => {
                (PageKind::DataV2 { level_bytes: inner[5]? + inner[6]?, is_compressed: inner[7] != Some(0) }, inner[4]?)
            }
            _ => (PageKind::Other, PLAIN),
        };
        let count = if kind == PageKind::Other { 0 } else { inner[1]? };
        Some((Self { kind, encoding, count, stored_bytes: outer[3]?, uncompressed_bytes: outer[2]? }, reader.position))
    }
}
