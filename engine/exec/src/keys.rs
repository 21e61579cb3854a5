//! Forms of a key on which Arrow's equality and order are Spark's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryViewArray};
use arrow::row::{RowConverter, Rows, SortField};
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
    /// Bytes even for null.
    NullSafeBytes,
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
            Self::Bytes | Self::NullSafeBytes => DataType::Binary,
        }
    }

    pub fn apply(self, array: ArrayRef) -> Result<ArrayRef> {
        let nulls = match self {
            Self::Plain => return Ok(array),
            Self::Normalized => return normalize_floats(&array),
            Self::Bytes => array.logical_nulls(),
            Self::NullSafeBytes => None,
        };
        let rows = comparable_rows(array)?;
        let bytes = rows
            .iter()
            .enumerate()
            .map(|(at, row)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)).then(|| row.data()));
        Ok(Arc::new(bytes.collect::<BinaryViewArray>()))
    }
}

/// Ascending, with nulls first at every depth.
pub(crate) fn comparable_rows(array: ArrayRef) -> Result<Rows> {
    let converter = RowConverter::new(vec![SortField::new(array.data_type().clone())]).or_fulmen()?;
    converter.convert_columns(&[normalize_floats(&array)?]).or_fulmen()
}
