//! Decodes a variant. Its bytes may come from any file, so every offset is checked.

use std::cmp::Ordering;

use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, Error, MAX_DECIMAL_PRECISION, Result};

use super::{basic, primitive};
use crate::kernels::decimal;

const MALFORMED: Condition = Condition::new("MALFORMED_VARIANT", "22023", Runtime);
const UNKNOWN_TYPE: Condition = Condition::new("UNKNOWN_PRIMITIVE_TYPE_IN_VARIANT", "22023", Runtime);

#[derive(Clone, Copy, Debug)]
pub struct Variant<'a> {
    /// Other values may follow it.
    pub value: &'a [u8],
    pub metadata: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    Null,
    Boolean(bool),
    Long(i64),
    Float(f32),
    Double(f64),
    /// The unscaled digits and the scale.
    Decimal(i128, u8),
    Date(i32),
    Timestamp(i64),
    TimestampNtz(i64),
    String(&'a str),
    Binary(&'a [u8]),
    Uuid(u128),
    Array(Container<'a>),
    Object(Container<'a>),
}

/// The elements of an array, or the fields of an object in the order of their keys.
#[derive(Clone, Copy, Debug)]
pub struct Container<'a> {
    pub count: usize,
    ids: Numbers<'a>,
    offsets: Numbers<'a>,
    data: &'a [u8],
    metadata: &'a [u8],
}

/// Unsigned little-endian numbers of one width.
#[derive(Clone, Copy, Debug)]
struct Numbers<'a> {
    bytes: &'a [u8],
    width: usize,
}

impl<'a> Numbers<'a> {
    /// `count` numbers, and the bytes after them.
    fn split(bytes: &'a [u8], count: usize, width: usize) -> Option<(Self, &'a [u8])> {
        bytes.split_at_checked(count * width).map(|(bytes, rest)| (Self { bytes, width }, rest))
    }

    fn get(self, index: usize) -> Option<usize> {
        let bytes = self.bytes.get(index * self.width..(index + 1) * self.width)?;
        Some(bytes.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }
}

fn malformed() -> Error {
    MALFORMED.error("The bytes of a variant are not a valid variant.")
}

fn signed(bytes: &[u8], width: usize) -> Option<i128> {
    let (&top, rest) = bytes.get(..width)?.split_last()?;
    Some(rest.iter().rfold(i128::from(top as i8), |number, &byte| number << 8 | i128::from(byte)))
}

fn sized(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = Numbers::split(bytes, 1, 4)?;
    rest.get(..length.get(0)?)
}

fn string(bytes: &[u8]) -> Option<Item<'_>> {
    str::from_utf8(bytes).ok().map(Item::String)
}

impl<'a> Variant<'a> {
    pub fn item(self) -> Result<Item<'a>> {
        let (&header, body) = self.value.split_first().ok_or_else(malformed)?;
        let info = header >> 2;
        let item = match header & 3 {
            basic::SHORT_STRING => body.get(..info.into()).and_then(string),
            basic::OBJECT => self.container(body, info & 16 != 0, (info >> 2 & 3) + 1, info & 3).map(Item::Object),
            basic::ARRAY => self.container(body, info & 4 != 0, 0, info & 3).map(Item::Array),
            _ => match info {
                primitive::NULL => Some(Item::Null),
                primitive::TRUE | primitive::FALSE => Some(Item::Boolean(info == primitive::TRUE)),
                primitive::INT8..=primitive::INT64 => {
                    signed(body, 1 << (info - primitive::INT8)).map(|value| Item::Long(value as i64))
                }
                primitive::DOUBLE => body.first_chunk().map(|bytes| Item::Double(f64::from_le_bytes(*bytes))),
                primitive::FLOAT => body.first_chunk().map(|bytes| Item::Float(f32::from_le_bytes(*bytes))),
                primitive::DECIMAL4..=primitive::DECIMAL16 => body.split_first().and_then(|(&scale, digits)| {
                    let value = signed(digits, 4 << (info - primitive::DECIMAL4))?;
                    let is_valid = scale <= MAX_DECIMAL_PRECISION && decimal::fits(value, MAX_DECIMAL_PRECISION);
                    is_valid.then_some(Item::Decimal(value, scale))
                }),
                primitive::DATE => signed(body, 4).map(|days| Item::Date(days as i32)),
                primitive::TIMESTAMP => signed(body, 8).map(|micros| Item::Timestamp(micros as i64)),
                primitive::TIMESTAMP_NTZ => signed(body, 8).map(|micros| Item::TimestampNtz(micros as i64)),
                primitive::BINARY => sized(body).map(Item::Binary),
                primitive::STRING => sized(body).and_then(string),
                primitive::UUID => body.first_chunk().map(|bytes| Item::Uuid(u128::from_be_bytes(*bytes))),
                _ => return Err(UNKNOWN_TYPE.error(format!("A variant holds a value of the unknown type {info}."))),
            },
        };
        item.ok_or_else(malformed)
    }

    /// As [`Self::item`], without a decimal's trailing zeros, which is how Spark reads values.
    pub fn normal_item(self) -> Result<Item<'a>> {
        let mut item = self.item()?;
        while let Item::Decimal(value, scale @ 1..) = item
            && value % 10 == 0
        {
            item = Item::Decimal(value / 10, scale - 1);
        }
        Ok(item)
    }

    fn container(self, body: &'a [u8], is_large: bool, id_width: u8, offset_code: u8) -> Option<Container<'a>> {
        let (count, rest) = Numbers::split(body, 1, if is_large { 4 } else { 1 })?;
        let count = count.get(0)?;
        let (ids, rest) = Numbers::split(rest, count, id_width.into())?;
        let (offsets, rest) = Numbers::split(rest, count + 1, usize::from(offset_code) + 1)?;
        Some(Container { count, ids, offsets, data: rest.get(..offsets.get(count)?)?, metadata: self.metadata })
    }
}

impl<'a> Container<'a> {
    pub fn value(&self, index: usize) -> Result<Variant<'a>> {
        let value = self.offsets.get(index).and_then(|offset| self.data.get(offset..)).ok_or_else(malformed)?;
        Ok(Variant { value, metadata: self.metadata })
    }

    pub fn key(&self, index: usize) -> Result<&'a str> {
        self.key_bytes(index).and_then(|key| str::from_utf8(key).ok()).ok_or_else(malformed)
    }

    fn key_bytes(&self, index: usize) -> Option<&'a [u8]> {
        let (header, rest) = self.metadata.split_first()?;
        let (width, id) = (usize::from(header >> 6) + 1, self.ids.get(index)?);
        let (count, rest) = Numbers::split(rest, 1, width)?;
        let (offsets, text) = Numbers::split(rest, count.get(0)? + 1, width)?;
        text.get(offsets.get(id)?..offsets.get(id + 1)?)
    }

    /// The index of an object's field.
    pub fn position(&self, key: &str) -> Option<usize> {
        // Writers disagree on the order of characters beyond ASCII.
        if !key.is_ascii() {
            return (0..self.count).find(|&index| self.key_bytes(index) == Some(key.as_bytes()));
        }
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = (low + high) / 2;
            match self.key_bytes(middle)?.cmp(key.as_bytes()) {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return Some(middle),
                Ordering::Greater => high = middle,
            }
        }
        None
    }

    pub fn field(&self, key: &str) -> Result<Option<Variant<'a>>> {
        self.position(key).map(|index| self.value(index)).transpose()
    }
}
