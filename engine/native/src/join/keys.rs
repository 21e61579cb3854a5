//! Reduces a join's key columns to one 64-bit key per row.

use std::sync::Arc;

use fulmen_common::{DataType, Result};
use fulmen_plan::JoinKey;

use crate::expr::equal_rows;
use crate::pipeline::{Flow, Workers};
use crate::simd::{min_max, positions_of, vectorized};
use crate::vector::{Batch, Codes, Flat, Layout, Values, Vector, both_valid, hash_rows};

pub enum KeyEncoding {
    /// The one integer column as it is.
    Plain,
    /// Integer columns side by side, each within the build side's range. No columns give the key 0.
    Packed(Vec<Field>),
    /// Equal keys must still be compared. Holds whether each column is null-safe.
    Hashed(Vec<bool>),
}

pub struct Field {
    min: i64,
    span: u64,
}

impl KeyEncoding {
    /// `build` holds the build side's keys.
    pub fn new(keys: &[JoinKey], build: &[Batch], workers: &Workers) -> Flow<Self> {
        let hashed = Self::Hashed(keys.iter().map(|key| key.null_safe).collect());
        // Null-safety matters only if the build side has a null to match.
        let pieces = |column: usize| build.iter().map(move |batch| &batch.columns[column]);
        let is_packable = |(column, key): (usize, &JoinKey)| {
            let has_nulls = || pieces(column).any(|piece| piece.base.valid.is_some());
            Layout::of(&key.left.data_type) == Layout::Int && !(key.null_safe && has_nulls())
        };
        if !keys.iter().enumerate().all(is_packable) {
            return Ok(hashed);
        }
        if keys.len() == 1 {
            return Ok(Self::Plain);
        }
        let fields = workers.map(0..keys.len(), build.iter().map(|batch| batch.rows).sum(), |column| {
            let mut extremes = Vec::new();
            for piece in pieces(column).map(Vector::flat) {
                extremes.extend(min_max(piece.ints()?, piece.valid.as_deref()).into_iter().flat_map(<[i64; 2]>::from));
            }
            let (min, max) = min_max(&extremes, None).unwrap_or_default();
            Ok(Field { min, span: max.abs_diff(min) })
        })?;
        let combinations =
            fields.iter().try_fold(1u64, |product, field| product.checked_mul(field.span.checked_add(1)?));
        Ok(if combinations.is_some() { Self::Packed(fields) } else { hashed })
    }

    /// How a runtime filter encodes one key column.
    pub fn for_filter(key: &DataType) -> Self {
        if Layout::of(key) == Layout::Int { Self::Plain } else { Self::Hashed(vec![false]) }
    }

    pub fn is_exact(&self) -> bool {
        !matches!(self, Self::Hashed(_))
    }

    /// The keys, with null for the rows that can match nothing.
    pub fn encode(&self, columns: &[Vector], rows: usize) -> Result<Arc<Flat>> {
        let (keys, valid) = match self {
            Self::Plain => return Ok(columns[0].flat()),
            Self::Packed(fields) => {
                let (mut keys, mut valid) = (vec![0i64; rows], vec![true; rows]);
                for (&Field { min, span }, column) in fields.iter().zip(columns.iter().map(Vector::flat)) {
                    let values = column.ints()?;
                    vectorized!(keys.iter_mut().zip(&mut valid).zip(values).for_each(move |((key, valid), value)| {
                        let offset = value.wrapping_sub(min);
                        *valid &= offset as u64 <= span;
                        *key = key.wrapping_mul(span as i64 + 1).wrapping_add(offset);
                    }));
                    column.valid.iter().for_each(|own| valid.iter_mut().zip(own).for_each(|(all, own)| *all &= own));
                }
                (keys, Some(valid))
            }
            Self::Hashed(null_safe) => {
                let strict = columns.iter().zip(null_safe).filter(|(_, null_safe)| !**null_safe);
                let valid = strict.fold(None, |all, (column, _)| both_valid(all.as_deref(), column.valid().as_deref()));
                (bytemuck::cast_vec(hash_rows(columns, rows)?), valid)
            }
        };
        Ok(Arc::new(Flat::new(Values::Int(keys), valid)))
    }
}

/// The positions at which the `left_rows` of `left` have the same keys as the `right_rows` of `right`.
pub fn equal_keys(left: &[Vector], left_rows: &Codes, right: &[Vector], right_rows: &Codes) -> Result<Vec<u32>> {
    let mut all = vec![true; left_rows.len()];
    for (left, right) in left.iter().zip(right) {
        all.iter_mut()
            .zip(equal_rows(&left.take(left_rows), &right.take(right_rows))?)
            .for_each(|(all, own)| *all &= own);
    }
    Ok(positions_of(&all))
}
