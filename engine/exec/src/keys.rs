//! Forms of a key on which Arrow's equality and order are Spark's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryViewArray};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use fulmen_common::{DataType, Result};
use fulmen_plan::OrFulmen;
use fulmen_plan::kernels::normalize_floats;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyForm {
    Plain,
    /// With one zero and one NaN.
    Normalized,
    /// Bytes that compare as the values do. Null stays null.
    Bytes,
}

impl KeyForm {
    /// For a key whose value is also output.
    pub fn grouping(data_type: &DataType) -> Self {
        if data_type.is_floating() || data_type.is_nested() { Self::Normalized } else { Self::Plain }
    }

    /// For a key that is only compared.
    pub fn comparing(data_type: &DataType) -> Self {
        if data_type.is_nested() || *data_type == DataType::Null { Self::Bytes } else { Self::grouping(data_type) }
    }

    pub fn data_type(self, data_type: &DataType) -> DataType {
        match self {
            Self::Plain | Self::Normalized => data_type.clone(),
            Self::Bytes => DataType::Binary,
        }
    }

    pub fn apply(self, array: ArrayRef) -> Result<ArrayRef> {
        let nulls = match self {
            Self::Plain => return Ok(array),
            Self::Normalized => return normalize_floats(&array),
            Self::Bytes => array.logical_nulls(),
        };
        let rows = comparable_rows(array)?;
        let bytes = rows
            .iter()
            .enumerate()
            .map(|(at, row)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)).then(|| row.data()));
        Ok(Arc::new(bytes.collect::<BinaryViewArray>()))
    }
}

/// A hash of each row's keys.
pub(crate) fn hashes(keys: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    create_hashes(keys, &RandomState::with_seed(0), &mut hashes).or_fulmen()?;
    Ok(hashes)
}

/// Which of `count` parts each row belongs to. Rows that share a part under one `seed` are spread by another.
pub(crate) fn parts_of_rows(
    keys: &[ArrayRef],
    rows: usize,
    seed: u32,
    count: usize,
) -> Result<impl Iterator<Item = usize> + use<>> {
    let salt = (u64::from(seed) + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    Ok(hashes(keys, rows)?.into_iter().map(move |hash| {
        let mixed = u128::from(hash ^ salt) * 0xD6E8_FEB8_6659_FD93;
        let mixed = ((mixed >> 64) as u64 ^ mixed as u64).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        (((mixed >> 32) * count as u64) >> 32) as usize
    }))
}

/// Ascending, with nulls first at every depth.
pub(crate) fn comparable_rows(array: ArrayRef) -> Result<Rows> {
    let converter = RowConverter::new(vec![SortField::new(array.data_type().clone())]).or_fulmen()?;
    converter.convert_columns(&[normalize_floats(&array)?]).or_fulmen()
}
