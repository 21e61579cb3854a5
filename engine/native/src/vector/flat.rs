//! Values stored one after another.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, UInt32Array};
use fulmen_common::{DataType, Error, Result};
use fulmen_plan::Value;

use crate::simd::{collect, gather, prefetch, vectorized};

#[derive(Clone, Debug)]
pub struct Flat {
    /// What a null's slot holds is arbitrary, but safe to read.
    pub values: Values,
    /// `None` if no value is null.
    pub valid: Option<Vec<bool>>,
    /// Many batches point here, so work done per value is worth remembering.
    pub shared: bool,
    /// The first value is null, and the others are distinct strings.
    pub is_interned: bool,
    /// Of shared strings, once rows have needed many of them.
    pub(super) hashes: OnceLock<Vec<u64>>,
}

#[derive(Clone, Debug)]
pub enum Values {
    /// Booleans, integers, dates, timestamps, intervals and unscaled decimals.
    Int(Vec<i64>),
    Wide(Vec<i128>),
    /// Doubles, and floats widened to them.
    Float(Vec<f64>),
    Text(Text),
    /// What the runtime only carries: nested values, and the state of library aggregates.
    Opaque(ArrayRef),
}

/// Strings or binary values, as spans of one buffer, which is often a Parquet page.
#[derive(Clone, Debug, Default)]
pub struct Text {
    pub spans: Vec<Span>,
    pub bytes: Arc<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn len(self) -> usize {
        self.end - self.start
    }

    /// Appends `value` to `bytes`.
    #[inline]
    pub fn append(bytes: &mut Vec<u8>, value: &[u8]) -> Self {
        let start = bytes.len();
        bytes.extend_from_slice(value);
        Self { start, end: bytes.len() }
    }
}

impl Text {
    #[inline(always)]
    pub fn get(&self, row: usize) -> &[u8] {
        let span = self.spans[row];
        &self.bytes[span.start..span.end]
    }

    #[inline(always)]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let bytes = self.bytes.as_slice();
        self.spans.iter().map(move |span| &bytes[span.start..span.end])
    }

    /// Row by row. Either side may lie scattered over a large table, so its bytes are fetched ahead.
    pub fn equals(&self, other: &Self) -> Vec<bool> {
        const AHEAD: usize = 12;
        collect((0..self.spans.len()).map(|row| {
            for text in [self, other] {
                text.spans
                    .get(row + AHEAD)
                    .and_then(|span| text.bytes.get(span.start))
                    .iter()
                    .for_each(|&byte| prefetch(byte));
            }
            is_same(self.get(row), other.get(row))
        }))
    }

    pub fn with_spans(&self, spans: Vec<Span>) -> Self {
        Self { spans, bytes: self.bytes.clone() }
    }

    pub fn used_bytes(&self) -> usize {
        self.spans.iter().map(|span| span.len()).sum()
    }

    pub(super) fn is_sparse(&self) -> bool {
        self.used_bytes() * 2 < self.bytes.capacity()
    }

    pub(super) fn packed(&self) -> Self {
        let mut bytes = Vec::with_capacity(self.used_bytes());
        let spans = collect(self.iter().map(|value| Span::append(&mut bytes, value)));
        Self { spans, bytes: Arc::new(bytes) }
    }
}

/// Most strings are brief enough that a call would cost more than the comparison.
#[inline(always)]
pub fn is_same(left: &[u8], right: &[u8]) -> bool {
    #[inline(always)]
    fn ends_agree<const N: usize>(left: &[u8], right: &[u8]) -> bool {
        (left.first_chunk::<N>() == right.first_chunk()) & (left.last_chunk::<N>() == right.last_chunk())
    }
    match left.len() {
        len if len != right.len() => false,
        8..=16 => ends_agree::<8>(left, right),
        17..=32 => ends_agree::<16>(left, right),
        _ => left == right,
    }
}

impl<'a> FromIterator<&'a [u8]> for Text {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(values: I) -> Self {
        let mut bytes = Vec::new();
        let spans = values.into_iter().map(|value| Span::append(&mut bytes, value)).collect();
        Self { spans, bytes: Arc::new(bytes) }
    }
}

impl Values {
    /// Decimals, in 64 bits if all fit.
    pub fn decimals(values: Cow<'_, [i128]>) -> Self {
        if values.iter().fold(true, |fits, &value| fits & (value as i64 as i128 == value)) {
            Self::Int(collect(values.iter().map(|&value| value as i64)))
        } else {
            Self::Wide(values.into_owned())
        }
    }
}

impl Flat {
    pub fn new(values: Values, valid: Option<Vec<bool>>) -> Self {
        let valid = valid.filter(|valid| !vectorized!(valid.iter().fold(true, |all, &valid| all & valid)));
        Self { values, valid, shared: false, is_interned: false, hashes: OnceLock::new() }
    }

    pub fn from_ints(values: Vec<i64>) -> Self {
        Self::new(Values::Int(values), None)
    }

    pub fn from_flags(flags: &[bool], valid: Option<Vec<bool>>) -> Self {
        Self::new(Values::Int(collect(flags.iter().map(|&flag| i64::from(flag)))), valid)
    }

    pub fn from_values(values: &[Value], data_type: &DataType) -> Result<Self> {
        Ok(Self::from_arrow(&fulmen_plan::scalar::to_array(values, data_type)?))
    }

    pub fn constant(value: &Value, data_type: &DataType) -> Result<Arc<Self>> {
        Ok(Self::from_values(std::slice::from_ref(value), data_type)?.into_shared())
    }

    pub fn into_shared(self) -> Arc<Self> {
        Arc::new(Self { shared: true, ..self })
    }

    pub fn into_interned(self) -> Arc<Self> {
        Self { is_interned: true, ..self }.into_shared()
    }

    pub fn len(&self) -> usize {
        match &self.values {
            Values::Int(values) => values.len(),
            Values::Wide(values) => values.len(),
            Values::Float(values) => values.len(),
            Values::Text(text) => text.spans.len(),
            Values::Opaque(array) => array.len(),
        }
    }

    #[inline]
    pub fn is_valid(&self, row: usize) -> bool {
        self.valid.as_ref().is_none_or(|valid| valid[row])
    }

    pub fn ints(&self) -> Result<&[i64]> {
        match &self.values {
            Values::Int(values) => Ok(values),
            _ => Err(mismatch("64-bit integers")),
        }
    }

    pub fn wides(&self) -> Result<Cow<'_, [i128]>> {
        match &self.values {
            Values::Wide(values) => Ok(Cow::Borrowed(values)),
            _ => Ok(Cow::Owned(collect(self.ints()?.iter().map(|&value| i128::from(value))))),
        }
    }

    pub fn floats(&self) -> Result<&[f64]> {
        match &self.values {
            Values::Float(values) => Ok(values),
            _ => Err(mismatch("doubles")),
        }
    }

    pub fn text(&self) -> Result<&Text> {
        match &self.values {
            Values::Text(text) => Ok(text),
            _ => Err(mismatch("strings")),
        }
    }

    pub fn gather(&self, rows: &[u32]) -> Self {
        let values = match &self.values {
            Values::Int(values) => Values::Int(gather(values, rows)),
            Values::Wide(values) => Values::decimals(gather(values, rows).into()),
            Values::Float(values) => Values::Float(gather(values, rows)),
            Values::Text(text) => Values::Text(text.with_spans(gather(&text.spans, rows))),
            Values::Opaque(array) => {
                #[expect(clippy::expect_used, reason = "only an index out of bounds fails, as it does for slices")]
                let taken = arrow::compute::take(array, &UInt32Array::from(rows.to_vec()), None).expect("valid rows");
                Values::Opaque(taken)
            }
        };
        Self::new(values, self.valid.as_ref().map(|valid| gather(valid, rows)))
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let valid = self.valid.as_ref().map(|valid| valid[rows.clone()].to_vec());
        let values = match &self.values {
            Values::Int(values) => Values::Int(values[rows].to_vec()),
            Values::Wide(values) => Values::decimals(values[rows].into()),
            Values::Float(values) => Values::Float(values[rows].to_vec()),
            Values::Text(text) => Values::Text(text.with_spans(text.spans[rows].to_vec())),
            Values::Opaque(array) => Values::Opaque(array.slice(rows.start, rows.len())),
        };
        Self::new(values, valid)
    }

    pub fn size(&self) -> usize {
        self.valid.as_ref().map_or(0, Vec::len)
            + match &self.values {
                Values::Int(values) => size_of_val(&values[..]),
                Values::Wide(values) => size_of_val(&values[..]),
                Values::Float(values) => size_of_val(&values[..]),
                Values::Text(text) => size_of_val(&text.spans[..]) + text.bytes.len(),
                Values::Opaque(array) => array.get_array_memory_size(),
            }
    }
}

fn mismatch(expected: &str) -> Error {
    Error::internal(format_args!("A vector does not hold the {expected} that its type calls for."))
}

pub fn both_valid(left: Option<&[bool]>, right: Option<&[bool]>) -> Option<Vec<bool>> {
    match (left, right) {
        (Some(left), Some(right)) => Some(collect(left.iter().zip(right).map(|(&left, &right)| left & right))),
        _ => left.or(right).map(<[bool]>::to_vec),
    }
}

/// An integer that compares as Spark compares doubles: both zeros are equal, and all NaNs are equal and largest.
#[inline(always)]
pub fn float_order(value: f64) -> i64 {
    let bits = if value.is_nan() { f64::NAN.to_bits() & (u64::MAX >> 1) } else { (value + 0.0).to_bits() } as i64;
    bits ^ ((bits >> 63) & i64::MAX)
}

pub fn float_from_order(order: i64) -> f64 {
    f64::from_bits((order ^ ((order >> 63) & i64::MAX)) as u64)
}
