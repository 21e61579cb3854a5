//! Vectors and batches.
//!
//! ```text
//! Vector ── base ──► Flat { values, valid }      a dictionary, a join's build column, or the batch's own values
//!        └─ codes ─► [2, 0, 0, 1]                optional; shared by the columns that were chosen together
//! ```
//! Filters and joins only make codes, so a value is copied when an operator reads it and not before.

mod arrow;
mod concat;
mod flat;
mod hash;

use std::ops::Range;
use std::sync::Arc;

pub use flat::{Flat, Span, Text, Values, both_valid, float_from_order, float_order, is_same};
use fulmen_common::{DataType, Result};
use fulmen_plan::Value;
pub use hash::{hash_bytes, hash_rows, mix};

use crate::simd::gather;

/// The rows in a batch, so that a pipeline's vectors stay in the processor's cache.
pub const BATCH_ROWS: usize = 4096;

/// How the values of a Spark type are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Int,
    /// A decimal of over 18 digits: [`Values::Int`] wherever the values fit, and [`Values::Wide`] elsewhere.
    Wide,
    Float,
    Text,
    Opaque,
}

impl Layout {
    pub fn of(data_type: &DataType) -> Self {
        match data_type {
            DataType::Decimal(19.., _) => Self::Wide,
            DataType::Float | DataType::Double => Self::Float,
            DataType::Binary => Self::Text,
            _ if data_type.is_string() => Self::Text,
            DataType::CalendarInterval
            | DataType::Variant
            | DataType::Spatial(_)
            | DataType::NanoTimestamp { .. }
            | DataType::Array { .. }
            | DataType::Map { .. }
            | DataType::Struct(_) => Self::Opaque,
            _ => Self::Int,
        }
    }
}

pub type Codes = Arc<Vec<u32>>;

#[derive(Clone, Debug)]
pub struct Vector {
    pub base: Arc<Flat>,
    /// Positions in `base`.
    pub codes: Option<Codes>,
}

impl From<Flat> for Vector {
    fn from(flat: Flat) -> Self {
        Self { base: Arc::new(flat), codes: None }
    }
}

impl From<Arc<Flat>> for Vector {
    fn from(base: Arc<Flat>) -> Self {
        Self { base, codes: None }
    }
}

impl Vector {
    pub fn coded(base: Arc<Flat>, codes: impl Into<Codes>) -> Self {
        Self { base, codes: Some(codes.into()) }
    }

    /// The one value of `base`, `rows` times.
    pub fn repeated(base: Arc<Flat>, rows: usize) -> Self {
        Self::coded(base, vec![0; rows])
    }

    pub fn nulls(data_type: &DataType, rows: usize) -> Result<Self> {
        Ok(Self::repeated(Flat::constant(&Value::Null, data_type)?, rows))
    }

    pub fn len(&self) -> usize {
        self.codes.as_ref().map_or(self.base.len(), |codes| codes.len())
    }

    /// The values themselves, one per row.
    pub fn flat(&self) -> Arc<Flat> {
        match &self.codes {
            Some(codes) => Arc::new(self.base.gather(codes)),
            None => self.base.clone(),
        }
    }

    /// Which rows are not null; `None` if all are.
    pub fn valid(&self) -> Option<Vec<bool>> {
        let valid = self.base.valid.as_ref()?;
        Some(self.codes.as_ref().map_or_else(|| valid.clone(), |codes| gather(valid, codes)))
    }

    pub fn take(&self, rows: &Codes) -> Self {
        let codes = self.codes.as_ref().map_or_else(|| rows.clone(), |codes| gather(codes, rows).into());
        Self::coded(self.base.clone(), codes)
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        match &self.codes {
            Some(codes) => Self::coded(self.base.clone(), codes[rows].to_vec()),
            None => self.base.slice(rows).into(),
        }
    }

    /// A copy that is worth keeping: it pins no page or batch beyond its own values.
    pub fn compacted(&self) -> Self {
        if self.is_shared_text() { self.clone() } else { self.detached() }
    }

    /// As `compacted`, and it pins no dictionary either.
    pub fn detached(&self) -> Self {
        self.flat_with_strings_packed(Text::is_sparse)
    }

    /// As `compacted`, and its own strings lie in the order of its rows.
    pub fn in_order(&self) -> Self {
        if self.is_shared_text() { self.clone() } else { self.flat_with_strings_packed(|_| true) }
    }

    fn flat_with_strings_packed(&self, when: fn(&Text) -> bool) -> Self {
        let flat = self.flat();
        match &flat.values {
            Values::Text(text) if when(text) => Flat::new(Values::Text(text.packed()), flat.valid.clone()).into(),
            _ => flat.into(),
        }
    }

    /// Whether this is codes into strings that outlive the batch, which are cheaper to keep as codes.
    fn is_shared_text(&self) -> bool {
        self.codes.is_some() && self.base.shared && matches!(self.base.values, Values::Text(_))
    }

    /// The strings that this is codes into, which `size` leaves out.
    pub fn dictionary(&self) -> Option<&Arc<Flat>> {
        self.is_shared_text().then_some(&self.base)
    }

    /// The bytes that keeping this vector costs.
    pub fn size(&self) -> usize {
        let codes = self.codes.as_ref().map_or(0, |codes| codes.len() * size_of::<u32>());
        codes + if self.is_shared_text() { 0 } else { self.base.size() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub columns: Vec<Vector>,
    pub rows: usize,
}

impl Batch {
    pub fn new(columns: Vec<Vector>, rows: usize) -> Self {
        Self { columns, rows }
    }

    /// The given columns, in that order.
    pub fn project(&self, columns: &[usize]) -> Self {
        Self::new(columns.iter().map(|&column| self.columns[column].clone()).collect(), self.rows)
    }

    /// The given rows, in that order. Columns that shared their codes still do.
    pub fn take(&self, rows: impl Into<Codes>) -> Self {
        let rows = rows.into();
        let mut composed: Vec<(&Codes, Option<Codes>)> = Vec::new();
        let mut columns = Vec::with_capacity(self.columns.len());
        for column in &self.columns {
            let known = column.codes.as_ref().and_then(|own| composed.iter().find(|(seen, _)| Arc::ptr_eq(seen, own)));
            columns.push(match known {
                Some((_, codes)) => Vector { base: column.base.clone(), codes: codes.clone() },
                None => {
                    let taken = column.take(&rows);
                    composed.extend(column.codes.as_ref().map(|own| (own, taken.codes.clone())));
                    taken
                }
            });
        }
        Self::new(columns, rows.len())
    }

    /// Like `take`, for rows that are distinct and ascending.
    pub fn select(self, rows: Vec<u32>) -> Self {
        if rows.len() == self.rows { self } else { self.take(rows) }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        if rows.len() == self.rows {
            return self.clone();
        }
        Self::new(self.columns.iter().map(|column| column.slice(rows.clone())).collect(), rows.len())
    }

    /// Consecutive slices of at most [`BATCH_ROWS`].
    pub fn pieces(&self) -> impl Iterator<Item = Self> {
        ranges(self.rows, BATCH_ROWS).map(|rows| self.slice(rows))
    }

    pub fn compacted(&self) -> Self {
        Self::new(self.columns.iter().map(Vector::compacted).collect(), self.rows)
    }

    pub fn size(&self) -> usize {
        self.columns.iter().map(Vector::size).sum()
    }

    pub fn size_with_dictionaries(&self) -> usize {
        self.size() + self.columns.iter().filter_map(Vector::dictionary).map(|strings| strings.size()).sum::<usize>()
    }

    /// The bytes of as many average values as there are rows.
    pub fn typical_size(&self) -> usize {
        let width = |column: &Vector| match (&column.base.values, &column.codes) {
            (Values::Text(text), None) if !text.spans.is_empty() => size_of::<Span>() + text.get(self.rows / 2).len(),
            (Values::Text(text), Some(codes)) if !codes.is_empty() => text.get(codes[self.rows / 2] as usize).len(),
            _ => column.base.size() / column.base.len().max(1),
        };
        self.rows * self.columns.iter().map(width).sum::<usize>()
    }
}

/// Cuts `0..len` into ranges of at most `step`.
pub fn ranges(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

/// The rows of `0..len` that are not among the ascending `rows`.
pub fn complement(rows: &[u32], len: usize) -> Vec<u32> {
    let mut absent = vec![true; len];
    rows.iter().for_each(|&row| absent[row as usize] = false);
    crate::simd::positions_of(&absent)
}
