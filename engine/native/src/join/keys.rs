//! Reduces a join's key columns to one 64-bit key per row.

use std::sync::Arc;

use fulmen_common::{DataType, Result};
use fulmen_plan::JoinKey;

use crate::simd::{min_max, vectorized};
use crate::vector::{Flat, Layout, Values, Vector, both_valid, hash_rows};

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
    pub fn new(keys: &[JoinKey], build: &[Vector]) -> Result<Self> {
        let hashed = Self::Hashed(keys.iter().map(|key| key.null_safe).collect());
        // Null-safety matters only if the build side has a null to match.
        let is_packable = |(key, column): (&JoinKey, &Vector)| {
            Layout::of(&key.left.data_type) == Layout::Int && !(key.null_safe && column.base.valid.is_some())
        };
        if !keys.iter().zip(build).all(is_packable) {
            return Ok(hashed);
        }
        if keys.len() == 1 {
            return Ok(Self::Plain);
        }
        let mut fields = Vec::new();
        for column in build.iter().map(Vector::flat) {
            let (min, max) = min_max(column.ints()?, column.valid.as_deref()).unwrap_or_default();
            fields.push(Field { min, span: max.abs_diff(min) });
        }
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
