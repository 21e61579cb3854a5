//! Just enough of Thrift's compact protocol to read page headers and to check a footer before it is decoded.
//!
//! Everything gives `None` for bytes that are malformed or end too soon.

const TRUE: u8 = 1;
const FALSE: u8 = 2;
const I32: u8 = 5;
pub const LIST: u8 = 9;
pub const STRUCT: u8 = 12;

const DEEPEST: usize = 16;

/// The fields of a struct that are booleans or non-negative 32-bit numbers, by id.
pub type Numbers = [Option<usize>; 9];

#[inline(always)]
pub fn varint(bytes: &[u8], position: &mut usize) -> Option<u64> {
    if let Some(&byte @ ..0x80) = bytes.get(*position) {
        *position += 1;
        return Some(byte.into());
    }
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.get(*position)?;
        *position += 1;
        value |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

pub struct Reader<'a> {
    bytes: &'a [u8],
    pub position: usize,
    depth: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0, depth: 0 }
    }

    fn byte(&mut self) -> Option<u8> {
        self.position += 1;
        self.bytes.get(self.position - 1).copied()
    }

    fn varint(&mut self) -> Option<u64> {
        varint(self.bytes, &mut self.position)
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let result = if self.depth > DEEPEST { None } else { read(self) };
        self.depth -= 1;
        result
    }

    /// Reads a struct. `other` is given the id and kind of each field that is no number, and must read or skip it.
    pub fn numbers(&mut self, other: &mut dyn FnMut(&mut Self, usize, u8) -> Option<()>) -> Option<Numbers> {
        let (mut numbers, mut id) = (Numbers::default(), 0usize);
        while let header @ 1.. = self.byte()? {
            id = if header >> 4 == 0 { (self.varint()? >> 1) as usize } else { id.checked_add((header >> 4).into())? };
            let number = match header & 0xF {
                TRUE => Some(1),
                FALSE => Some(0),
                I32 => Some(self.varint()?)
                    .filter(|zigzag| zigzag & 1 == 0 && zigzag >> 32 == 0)
                    .map(|zigzag| zigzag as usize / 2),
                kind => self.nested(|reader| other(reader, id, kind)).map(|()| None)?,
            };
            if let Some(slot) = numbers.get_mut(id) {
                *slot = number;
            }
        }
        Some(numbers)
    }

    pub fn flat_numbers(&mut self) -> Option<Numbers> {
        self.numbers(&mut |reader, _, kind| reader.skip(kind))
    }

    /// The length of a list, and the kind of its elements, which follow.
    pub fn list(&mut self) -> Option<(u64, u8)> {
        let header = self.byte()?;
        Some((if header >> 4 == 0xF { self.varint()? } else { (header >> 4).into() }, header & 0xF))
    }

    /// Parquet uses no sets or maps.
    pub fn skip(&mut self, kind: u8) -> Option<()> {
        let bytes = match kind {
            1..=3 => 1,
            4..=6 => self.varint().map(|_| 0)?,
            7 => 8,
            8 => self.varint()? as usize,
            LIST => {
                let (len, kind) = self.list()?;
                return self.nested(|reader| (0..len).try_for_each(|_| reader.skip(kind)));
            }
            STRUCT => return self.flat_numbers().map(drop),
            _ => return None,
        };
        self.position = self.position.checked_add(bytes).filter(|&end| end <= self.bytes.len())?;
        Some(())
    }
}
