//! Plain-encoded values, of a data page or a dictionary page, decoded only when they are asked for.

use std::ops::Range;
use std::sync::Arc;

use fulmen_common::DataType;
use parquet::basic::Type;
use parquet::schema::types::ColumnDescriptor;

use super::bytes::{BufferPool, Decoded, PADDING};
use crate::simd::{collect, gather, max_index, vectorized};
use crate::vector::{Span, Text, Values};

/// How a column's values are stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Stored {
    Boolean,
    Int32,
    Int64,
    Float,
    Double,
    String,
    Binary,
    /// A big-endian decimal of this many bytes.
    Decimal(usize),
}

impl Stored {
    pub fn new(column: &ColumnDescriptor, data_type: &DataType) -> Option<Self> {
        Some(match (column.physical_type(), data_type) {
            (Type::BOOLEAN, DataType::Boolean) => Self::Boolean,
            (Type::INT32, _) if !data_type.is_floating() => Self::Int32,
            (Type::INT64, _) if !data_type.is_floating() => Self::Int64,
            (Type::FLOAT, DataType::Float | DataType::Double) => Self::Float,
            (Type::DOUBLE, DataType::Double) => Self::Double,
            (Type::BYTE_ARRAY, DataType::String) => Self::String,
            (Type::BYTE_ARRAY, DataType::Binary) => Self::Binary,
            (Type::FIXED_LEN_BYTE_ARRAY, DataType::Decimal(..)) if (1..=16).contains(&column.type_length()) => {
                Self::Decimal(column.type_length() as usize)
            }
            _ => return None,
        })
    }

    fn width(self) -> usize {
        match self {
            Self::Boolean => 1,
            Self::Int32 | Self::Float | Self::String | Self::Binary => 4,
            Self::Int64 | Self::Double => 8,
            Self::Decimal(width) => width,
        }
    }
}

/// Holds one more value than `count`, which stands in for nulls. It is zero, so that it adds to no magnitude.
pub struct Plain {
    stored: Stored,
    bytes: Arc<Vec<u8>>,
    start: usize,
    pub count: usize,
    spans: Vec<Span>,
}

#[derive(Clone)]
pub enum Wanted<'a> {
    Range(Range<usize>),
    At(&'a [u32]),
}

impl Plain {
    /// `bytes` go on for [`PADDING`] after `values`.
    pub fn new(stored: Stored, mut bytes: Vec<u8>, values: Range<usize>, count: usize) -> Decoded<Self> {
        const SHORT: &str = "a page has fewer values than its header says";
        if count * stored.width() > values.len() || values.end + PADDING > bytes.len() {
            return Err(SHORT.into());
        }
        let mut spans = Vec::new();
        if matches!(stored, Stored::String | Stored::Binary) {
            let (page, mut end) = (&mut bytes[..values.end], values.start);
            spans.reserve(count + 1);
            for _ in 0..count {
                let len = page.get_mut(end..).and_then(<[u8]>::first_chunk_mut).ok_or(SHORT)?;
                let start = end + 4;
                // With zeros between them, the strings are checked, here and later, as one text.
                end = start + u32::from_le_bytes(std::mem::take(len)) as usize;
                spans.push(Span { start, end });
            }
            spans.push(Span { start: end, end });
            let all = page.get(values.start..end).ok_or(SHORT)?;
            if stored == Stored::String && simdutf8::basic::from_utf8(all).is_err() {
                return Err("it holds a string that is not UTF-8".into());
            }
        } else {
            bytes[values.start + count * stored.width()..][..stored.width()].fill(0);
        }
        Ok(Self { stored, bytes: Arc::new(bytes), start: values.start, count, spans })
    }

    /// The dictionary of a boolean column.
    pub fn booleans() -> Self {
        Self { stored: Stored::Boolean, bytes: Arc::new(vec![0, 1, 0]), start: 0, count: 2, spans: Vec::new() }
    }

    pub fn values(&self, wanted: Wanted) -> Values {
        match self.stored {
            Stored::Boolean => Values::Int(self.fixed(wanted, |[byte]| i64::from(byte))),
            Stored::Int32 => Values::Int(self.fixed(wanted, |bytes| i32::from_le_bytes(bytes).into())),
            Stored::Int64 => Values::Int(self.fixed(wanted, i64::from_le_bytes)),
            Stored::Float => Values::Float(self.fixed(wanted, |bytes| f32::from_le_bytes(bytes).into())),
            Stored::Double => Values::Float(self.fixed(wanted, f64::from_le_bytes)),
            Stored::Decimal(width @ ..=8) => {
                Values::Int(self.leading(wanted, |bytes| i64::from_be_bytes(bytes) >> (64 - 8 * width)))
            }
            Stored::Decimal(width) => {
                Values::decimals(self.leading(wanted, |bytes| i128::from_be_bytes(bytes) >> (128 - 8 * width)).into())
            }
            Stored::String | Stored::Binary => {
                let spans = match wanted {
                    Wanted::Range(range) => self.spans[range].to_vec(),
                    Wanted::At(indices) => gather(&self.spans, indices),
                };
                Values::Text(Text { spans, bytes: self.bytes.clone() })
            }
        }
    }

    #[inline(always)]
    fn fixed<const N: usize, T>(&self, wanted: Wanted, decode: impl Fn([u8; N]) -> T) -> Vec<T> {
        let values = &self.bytes[self.start..].as_chunks::<N>().0[..=self.count];
        match wanted {
            Wanted::Range(range) => vectorized!(collect(values[range].iter().map(|&bytes| decode(bytes)))),
            Wanted::At(indices) => {
                assert!(max_index(indices) < values.len());
                // SAFETY: no index is out of bounds.
                collect(indices.iter().map(|&index| decode(unsafe { *values.get_unchecked(index as usize) })))
            }
        }
    }

    /// For values narrower than `N`: decodes the `N` bytes that start with each.
    #[inline(always)]
    fn leading<const N: usize, T: Default>(&self, wanted: Wanted, decode: impl Fn([u8; N]) -> T) -> Vec<T> {
        let (bytes, width) = (&self.bytes[self.start..], self.stored.width());
        let value = |index: usize| match bytes[index * width..].first_chunk() {
            Some(&bytes) if index < self.count => decode(bytes),
            _ => T::default(),
        };
        match wanted {
            Wanted::Range(range) => collect(range.map(value)),
            Wanted::At(indices) => collect(indices.iter().map(|&index| value(index as usize))),
        }
    }

    pub fn recycle(self, pool: &mut BufferPool) {
        Arc::into_inner(self.bytes).into_iter().for_each(|bytes| pool.give(bytes));
    }
}
