//! Conversion between [`Value`]s and Arrow arrays.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, ListArray, MapArray, NullArray, StringViewArray,
    StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    self as types, ArrowNativeType, DataType as Arrow, IntervalMonthDayNano, IntervalUnit, TimeUnit,
};
use fulmen_common::{DataType, Error, Result};

use crate::arrow_types::{to_arrow, variant_parts};
use crate::kernels::primitive_array;
use crate::{OrFulmen, Value};

/// The contents of each value that matches the pattern, and `None` for each null.
macro_rules! contents {
    ($values:expr, $data_type:expr, $pattern:pat => $content:expr) => {
        $values
            .iter()
            .map(|value| match value {
                $pattern => Ok(Some($content)),
                Value::Null => Ok(None),
                other => Err(Error::internal(format_args!("{other:?} is not a value of type {}", $data_type))),
            })
            .collect::<Result<Vec<_>>>()?
    };
}

#[recursive::recursive]
pub fn to_array(values: &[Value], data_type: &DataType) -> Result<ArrayRef> {
    use DataType as T;
    match data_type {
        T::Null => Ok(Arc::new(NullArray::new(values.len()))),
        T::Boolean => Ok(Arc::new(BooleanArray::from(contents!(values, data_type, Value::Boolean(v) => *v)))),
        T::Byte => primitives(contents!(values, data_type, Value::Integer(v) => *v as i8), data_type),
        T::Short => primitives(contents!(values, data_type, Value::Integer(v) => *v as i16), data_type),
        T::Int | T::Date | T::YearMonthInterval(..) => {
            primitives(contents!(values, data_type, Value::Integer(v) => *v as i32), data_type)
        }
        T::Long | T::Time(_) | T::Timestamp | T::TimestampNtz | T::DayTimeInterval(..) => {
            primitives(contents!(values, data_type, Value::Integer(v) => *v), data_type)
        }
        T::Float => primitives(contents!(values, data_type, Value::Float(v) => v.get() as f32), data_type),
        T::Double => primitives(contents!(values, data_type, Value::Float(v) => v.get()), data_type),
        T::Decimal(..) | T::NanoTimestamp { .. } => {
            primitives(contents!(values, data_type, Value::Decimal(v) => *v), data_type)
        }
        T::Spatial(_) => to_array(values, &fulmen_common::Spatial::parts()),
        T::Variant => to_array(values, &variant_parts()),
        T::String | T::Collated(_) | T::Char(_) | T::Varchar(_) => {
            Ok(Arc::new(StringViewArray::from(contents!(values, data_type, Value::String(v) => &**v))))
        }
        T::Binary => Ok(Arc::new(BinaryViewArray::from(contents!(values, data_type, Value::Binary(v) => &**v)))),
        T::CalendarInterval => {
            let intervals = contents!(values, data_type, Value::CalendarInterval { months, days, micros } => {
                let nanos = micros.checked_mul(1000).ok_or_else(|| Error::unsupported("intervals of over 2,562,047 hours"))?;
                IntervalMonthDayNano::new(*months, *days, nanos)
            });
            primitives(intervals, data_type)
        }
        T::Array { element, .. } => {
            let lists = contents!(values, data_type, Value::List(v) => &**v);
            let elements: Vec<_> = lists.iter().flatten().flat_map(|list| list.iter().cloned()).collect();
            list_array(data_type, offsets(&lists)?, to_array(&elements, element)?, validity(&lists))
        }
        T::Map { key, value, .. } => {
            let maps = contents!(values, data_type, Value::Map(v) => &**v);
            let (keys, items): (Vec<_>, Vec<_>) = maps.iter().flatten().flat_map(|map| map.iter().cloned()).unzip();
            map_array(data_type, offsets(&maps)?, to_array(&keys, key)?, to_array(&items, value)?, validity(&maps))
        }
        T::Struct(fields) => {
            let rows = contents!(values, data_type, Value::List(v) => &**v);
            let column = |(index, field): (usize, &fulmen_common::Field)| {
                let cell = |row: &Option<&[Value]>| row.and_then(|row| row.get(index)).cloned().unwrap_or(Value::Null);
                to_array(&rows.iter().map(cell).collect::<Vec<_>>(), &field.data_type)
            };
            let columns = fields.iter().enumerate().map(column).collect::<Result<_>>()?;
            struct_array(data_type, columns, validity(&rows), rows.len())
        }
    }
}

fn primitives<T: ArrowNativeType>(values: Vec<Option<T>>, data_type: &DataType) -> Result<ArrayRef> {
    let nulls = validity(&values);
    primitive_array(values.into_iter().map(Option::unwrap_or_default).collect(), nulls, data_type)
}

fn validity<T>(values: &[Option<T>]) -> Option<NullBuffer> {
    values.iter().any(Option::is_none).then(|| values.iter().map(Option::is_some).collect())
}

fn offsets<T>(lists: &[Option<&[T]>]) -> Result<OffsetBuffer<i32>> {
    let lengths = lists.iter().map(|list| list.map_or(0, <[T]>::len));
    i32::try_from(lengths.clone().sum::<usize>()).map_err(|_| Error::unsupported("batches of over 2^31 elements"))?;
    Ok(OffsetBuffer::from_lengths(lengths))
}

fn wrong_type(data_type: &dyn std::fmt::Display) -> Error {
    Error::internal(format_args!("An array has the unexpected type {data_type}"))
}

pub fn list_array(
    data_type: &DataType,
    offsets: OffsetBuffer<i32>,
    elements: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let Arrow::List(field) = to_arrow(data_type) else { return Err(wrong_type(data_type)) };
    Ok(Arc::new(ListArray::try_new(field, offsets, elements, nulls).or_fulmen()?))
}

pub fn map_array(
    data_type: &DataType,
    offsets: OffsetBuffer<i32>,
    keys: ArrayRef,
    values: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let Arrow::Map(entry, sorted) = to_arrow(data_type) else { return Err(wrong_type(data_type)) };
    let Arrow::Struct(fields) = entry.data_type().clone() else { return Err(wrong_type(data_type)) };
    let entries = StructArray::try_new(fields, vec![keys, values], None).or_fulmen()?;
    Ok(Arc::new(MapArray::try_new(entry, offsets, entries, nulls, sorted).or_fulmen()?))
}

pub fn struct_array(
    data_type: &DataType,
    columns: Vec<ArrayRef>,
    nulls: Option<NullBuffer>,
    rows: usize,
) -> Result<ArrayRef> {
    let Arrow::Struct(fields) = to_arrow(data_type) else { return Err(wrong_type(data_type)) };
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, nulls, rows).or_fulmen()?))
}

/// The value in a row of an array whose type is `to_arrow(data_type)`.
pub fn value_at(array: &dyn Array, row: usize, data_type: &DataType) -> Result<Value> {
    debug_assert!(array.data_type().equals_datatype(&to_arrow(data_type)));
    read(array, row)
}

/// As [`value_at`], going by the Arrow type alone.
#[recursive::recursive]
pub fn read(array: &dyn Array, row: usize) -> Result<Value> {
    macro_rules! at {
        ($arrow:ident) => {
            array.as_primitive::<types::$arrow>().value(row)
        };
    }
    if array.is_null(row) {
        return Ok(Value::Null);
    }
    Ok(match array.data_type() {
        Arrow::Null => Value::Null,
        Arrow::Boolean => Value::Boolean(array.as_boolean().value(row)),
        Arrow::Int8 => Value::Integer(at!(Int8Type).into()),
        Arrow::Int16 => Value::Integer(at!(Int16Type).into()),
        Arrow::Int32 => Value::Integer(at!(Int32Type).into()),
        Arrow::Int64 => Value::Integer(at!(Int64Type)),
        Arrow::Date32 => Value::Integer(at!(Date32Type).into()),
        Arrow::Timestamp(TimeUnit::Microsecond, _) => Value::Integer(at!(TimestampMicrosecondType)),
        Arrow::Time64(TimeUnit::Nanosecond) => Value::Integer(at!(Time64NanosecondType)),
        Arrow::Duration(TimeUnit::Microsecond) => Value::Integer(at!(DurationMicrosecondType)),
        Arrow::Interval(IntervalUnit::YearMonth) => Value::Integer(at!(IntervalYearMonthType).into()),
        Arrow::Interval(IntervalUnit::MonthDayNano) => {
            let IntervalMonthDayNano { months, days, nanoseconds } = at!(IntervalMonthDayNanoType);
            Value::CalendarInterval { months, days, micros: nanoseconds / 1000 }
        }
        Arrow::Float32 => Value::float(at!(Float32Type).into()),
        Arrow::Float64 => Value::float(at!(Float64Type)),
        Arrow::Decimal128(..) => Value::Decimal(at!(Decimal128Type)),
        Arrow::Utf8View => Value::String(array.as_string_view().value(row).into()),
        Arrow::BinaryView => Value::Binary(array.as_binary_view().value(row).into()),
        Arrow::List(_) => {
            let elements = array.as_list::<i32>().value(row);
            Value::List((0..elements.len()).map(|index| read(&elements, index)).collect::<Result<_>>()?)
        }
        Arrow::Map(..) => {
            let entries = array.as_map().value(row);
            let entry = |index| Ok((read(entries.column(0), index)?, read(entries.column(1), index)?));
            Value::Map((0..entries.len()).map(entry).collect::<Result<_>>()?)
        }
        Arrow::Struct(_) => {
            Value::List(array.as_struct().columns().iter().map(|column| read(column, row)).collect::<Result<_>>()?)
        }
        other => return Err(wrong_type(other)),
    })
}
