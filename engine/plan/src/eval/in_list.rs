//! `IN` with a list of constants.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use fulmen_common::{DataType, Result};
use hashbrown::HashSet;

use crate::kernels::{compare, normalize_floats, primitive_values};
use crate::{CompareOp, Value, scalar};

/// Up to this many values, one vectorised comparison each is faster than a lookup per row.
const MAX_COMPARED_VALUES: usize = 6;

#[derive(Debug)]
pub(super) struct ValueSet {
    members: Members,
    has_null: bool,
}

#[derive(Debug)]
enum Members {
    Few(Vec<ArrayRef>),
    Integers(HashSet<i64>),
    Strings(HashSet<Arc<str>>),
    Other(HashSet<Value>),
}

impl ValueSet {
    pub(super) fn new(values: &[Value], data_type: &DataType) -> Result<Self> {
        let present: Vec<_> = values.iter().filter(|value| !value.is_null()).cloned().collect();
        let array = normalize_floats(&scalar::to_array(&present, data_type)?)?;
        let members = match data_type {
            _ if present.len() <= MAX_COMPARED_VALUES => {
                Members::Few((0..array.len()).map(|index| array.slice(index, 1)).collect())
            }
            DataType::Int | DataType::Date => {
                Members::Integers(primitive_values::<i32>(&array)?.iter().map(|&value| i64::from(value)).collect())
            }
            DataType::Long => Members::Integers(primitive_values::<i64>(&array)?.iter().copied().collect()),
            DataType::String => Members::Strings(array.as_string_view().iter().flatten().map(Arc::from).collect()),
            _ => Members::Other((0..array.len()).map(|index| scalar::read(&array, index)).collect::<Result<_>>()?),
        };
        Ok(Self { members, has_null: present.len() < values.len() })
    }

    pub(super) fn contains(&self, input: &ArrayRef) -> Result<ArrayRef> {
        let rows = input.len();
        let found = match &self.members {
            Members::Few(values) => values.iter().try_fold(BooleanBuffer::new_unset(rows), |found, value| {
                compare(CompareOp::Eq, input, value, rows).map(|equal| &found | equal.as_boolean().values())
            })?,
            Members::Integers(set) if input.data_type().primitive_width() == Some(4) => {
                let values = primitive_values::<i32>(input)?;
                BooleanBuffer::collect_bool(rows, |row| set.contains(&i64::from(values[row])))
            }
            Members::Integers(set) => {
                let values = primitive_values::<i64>(input)?;
                BooleanBuffer::collect_bool(rows, |row| set.contains(&values[row]))
            }
            Members::Strings(set) => {
                let values = input.as_string_view();
                BooleanBuffer::collect_bool(rows, |row| set.contains(values.value(row)))
            }
            Members::Other(set) => {
                let input = normalize_floats(input)?;
                (0..rows).map(|row| Ok(set.contains(&scalar::read(&input, row)?))).collect::<Result<_>>()?
            }
        };
        let unknown = self.has_null.then(|| NullBuffer::new(found.clone()));
        Ok(Arc::new(BooleanArray::new(found, NullBuffer::union(input.logical_nulls().as_ref(), unknown.as_ref()))))
    }
}
