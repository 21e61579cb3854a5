//! The cast matrix. The analyzer has already refused the pairs of types that Spark refuses.

mod nanos;
mod number;
mod string;
mod temporal;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{nullif, take};
use fulmen_common::{DataType, Error, Result};

use super::{Batch, Zone};
use crate::arrow_types::to_arrow;
use crate::scalar::{list_array, map_array, struct_array};
use crate::{EvalMode, OrFulmen};

/// Casts every row of an array whose type is `to_arrow(from)`.
#[recursive::recursive]
pub fn cast(array: &ArrayRef, from: &DataType, to: &DataType, mode: EvalMode, zone: Zone) -> Result<ArrayRef> {
    use DataType as T;
    let batch = Batch { args: std::slice::from_ref(array), rows: array.len(), result: to };
    let job = Cast { array, batch, from, to, mode, zone };
    match (from, to) {
        _ if from == to => Ok(array.clone()),
        (T::NanoTimestamp { .. }, _) | (_, T::NanoTimestamp { .. }) if *from != T::Null => job.nanos(),
        (T::Spatial(_), T::Spatial(_)) => Ok(array.clone()),
        (T::Collated(_), _) => cast(array, &T::String, to, mode, zone),
        (_, T::Collated(_)) => cast(array, from, &T::String, mode, zone),
        (T::Null, _) => Ok(new_null_array(&to_arrow(to), array.len())),
        (T::Variant, _) | (_, T::Variant) => super::variant::cast(array, from, to, mode, zone),
        (T::Date | T::Timestamp | T::TimestampNtz | T::Time(_), T::String) | (_, T::Time(_)) => job.temporal(),
        (_, T::String) => job.format(),
        (T::String, _) => job.parse(),
        _ if from.is_nested() => job.nested(),
        (T::Boolean | T::Byte | T::Short | T::Int | T::Long, _) => job.integers(),
        (T::Float | T::Double, _) => job.floats(),
        (T::Decimal(_, scale), _) => job.decimals(*scale),
        _ => job.temporal(),
    }
}

#[derive(Clone, Copy)]
struct Cast<'a> {
    array: &'a ArrayRef,
    batch: Batch<'a>,
    from: &'a DataType,
    to: &'a DataType,
    mode: EvalMode,
    zone: Zone,
}

impl Cast<'_> {
    fn unsupported(&self) -> Error {
        Error::unsupported(format_args!("casting {} to {}", self.from.sql(), self.to.sql()))
    }

    /// Values that lie under a null or outside a slice are left out, so that they raise no error.
    fn nested(&self) -> Result<ArrayRef> {
        let part = |array: &ArrayRef, from: &DataType, to: &DataType| cast(array, from, to, self.mode, self.zone);
        let nulls = self.array.nulls().cloned();
        match (self.from, self.to) {
            (DataType::Array { element: from, .. }, DataType::Array { element: to, .. }) => {
                let list = self.array.as_list::<i32>();
                let (offsets, live) = live_entries(list.offsets(), nulls.as_ref());
                list_array(self.to, offsets, part(&take(list.values(), &live, None).or_fulmen()?, from, to)?, nulls)
            }
            (DataType::Map { key, value, .. }, DataType::Map { key: to_key, value: to_value, .. }) => {
                let map = self.array.as_map();
                let (offsets, live) = live_entries(map.offsets(), nulls.as_ref());
                let keys = part(&take(map.keys(), &live, None).or_fulmen()?, key, to_key)?;
                let values = part(&take(map.values(), &live, None).or_fulmen()?, value, to_value)?;
                map_array(self.to, offsets, keys, values, nulls)
            }
            (DataType::Struct(from), DataType::Struct(to)) if from.len() == to.len() => {
                let hidden = nulls.as_ref().map(|nulls| BooleanArray::new(!nulls.inner(), None));
                let columns = self.array.as_struct().columns().iter().zip(from.iter().zip(&**to));
                let columns = columns.map(|(column, (from, to))| match &hidden {
                    Some(hidden) if from.data_type != DataType::Null => {
                        part(&nullif(column, hidden).or_fulmen()?, &from.data_type, &to.data_type)
                    }
                    _ => part(column, &from.data_type, &to.data_type),
                });
                struct_array(self.to, columns.collect::<Result<_>>()?, nulls, self.array.len())
            }
            _ => Err(self.unsupported()),
        }
    }
}

/// The positions of the entries of non-null rows, and the rows' offsets among those.
fn live_entries(offsets: &OffsetBuffer<i32>, nulls: Option<&NullBuffer>) -> (OffsetBuffer<i32>, UInt32Array) {
    let ranges = offsets.windows(2).enumerate().map(|(row, ends)| {
        let is_null = nulls.is_some_and(|nulls| nulls.is_null(row));
        ends[0] as u32..ends[usize::from(!is_null)] as u32
    });
    (OffsetBuffer::from_lengths(ranges.clone().map(|range| range.len())), ranges.flatten().collect::<Vec<_>>().into())
}
