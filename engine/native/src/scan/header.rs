//! Page headers, which are Thrift structs in the compact protocol.

use super::bytes::varint;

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

/// The fields of a struct that are small non-negative numbers or booleans, by id.
type Numbers = [Option<usize>; 9];

const TRUE: u8 = 1;
const FALSE: u8 = 2;
const I32: u8 = 5;
const STRUCT: u8 = 12;

impl PageHeader {
    /// The header and its length; `None` if it is malformed or goes on past `bytes`.
    pub fn parse(bytes: &[u8]) -> Option<(Self, usize)> {
        let mut reader = Reader { bytes, position: 0 };
        let mut inner = Numbers::default();
        let outer = reader.fields(8, &mut inner)?;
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

struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Reader<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.position += 1;
        self.bytes.get(self.position - 1).copied()
    }

    fn varint(&mut self) -> Option<u64> {
        varint(self.bytes, &mut self.position)
    }

    /// Reads a struct. The numbers of the last struct directly inside it go to `inner`.
    fn fields(&mut self, depth: usize, inner: &mut Numbers) -> Option<Numbers> {
        let (mut numbers, mut id) = (Numbers::default(), 0usize);
        loop {
            let header = self.byte()?;
            if header == 0 {
                return Some(numbers);
            }
            id = if header >> 4 == 0 { (self.varint()? >> 1) as usize } else { id.checked_add((header >> 4).into())? };
            let number = match header & 0xF {
                TRUE => Some(1),
                FALSE => Some(0),
                I32 => self
                    .varint()
                    .map(|zigzag| (zigzag & 1 == 0 && zigzag >> 32 == 0).then_some(zigzag as usize >> 1))?,
                STRUCT => {
                    *inner = self.fields(depth.checked_sub(1)?, &mut Numbers::default())?;
                    None
                }
                other => self.skip(other).map(|()| None)?,
            };
            if let Some(slot) = numbers.get_mut(id) {
                *slot = number;
            }
        }
    }

    /// Page headers hold no lists or maps.
    fn skip(&mut self, kind: u8) -> Option<()> {
        let bytes = match kind {
            3 => 1,
            4 | 6 => self.varint().map(|_| 0)?,
            7 => 8,
            8 => self.varint()? as usize,
            _ => return None,
        };
        self.position = self.position.checked_add(bytes).filter(|&end| end <= self.bytes.len())?;
        Some(())
    }
}
