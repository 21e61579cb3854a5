//! Reads single values from an array of any type, without copying them.

use std::ops::Range;

use arrow::array::{Array, AsArray, BinaryViewArray, BooleanArray, StringViewArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use fulmen_common::{DataType, Field, Result};

use super::primitive_values;
use super::variant::{Variant, Variants};
use crate::{Value, scalar};

pub struct Cursor<'a> {
    pub data_type: &'a DataType,
    nulls: Option<NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Booleans(&'a BooleanArray),
    Bytes(ScalarBuffer<i8>),
    Shorts(ScalarBuffer<i16>),
    Ints(ScalarBuffer<i32>),
    Longs(ScalarBuffer<i64>),
    Floats(ScalarBuffer<f32>),
    Doubles(ScalarBuffer<f64>),
    Decimals(ScalarBuffer<i128>, u8),
    Strings(&'a StringViewArray),
    Binaries(&'a BinaryViewArray),
    Dates(ScalarBuffer<i32>),
    Timestamps(ScalarBuffer<i64>),
    LocalTimestamps(ScalarBuffer<i64>),
    Variants(Variants<'a>),
    Lists(&'a [i32], Box<Cursor<'a>>),
    Maps(&'a [i32], Box<[Cursor<'a>; 2]>),
    Structs(&'a [Field], Vec<Cursor<'a>>),
    Others(Vec<Value>),
}

pub enum Cell<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f32),
    Double(f64),
    /// The unscaled digits and the scale.
    Decimal(i128, u8),
    String(&'a str),
    Binary(&'a [u8]),
    Date(i32),
    Timestamp(i64),
    TimestampNtz(i64),
    Variant(Variant<'a>),
    /// The rows of the elements.
    List(Range<usize>, &'a Cursor<'a>),
    /// The rows of the keys and the values.
    Map(Range<usize>, &'a [Cursor<'a>; 2]),
    /// The fields' values are in the same row.
    Struct(&'a [Field], &'a [Cursor<'a>]),
    /// An interval.
    Other(&'a Value),
}

impl<'a> Cursor<'a> {
    /// The array's type is `to_arrow(data_type)`.
    #[recursive::recursive]
    pub fn new(array: &'a dyn Array, data_type: &'a DataType) -> Result<Self> {
        use DataType as T;
        let values = match data_type {
            T::Boolean => Values::Booleans(array.as_boolean()),
            T::Byte => Values::Bytes(primitive_values(array)?),
            T::Short => Values::Shorts(primitive_values(array)?),
            T::Int => Values::Ints(primitive_values(array)?),
            T::Long => Values::Longs(primitive_values(array)?),
            T::Float => Values::Floats(primitive_values(array)?),
            T::Double => Values::Doubles(primitive_values(array)?),
            T::Decimal(_, scale) => Values::Decimals(primitive_values(array)?, *scale),
            T::Binary => Values::Binaries(array.as_binary_view()),
            T::Date => Values::Dates(primitive_values(array)?),
            T::Timestamp => Values::Timestamps(primitive_values(array)?),
            T::TimestampNtz => Values::LocalTimestamps(primitive_values(array)?),
            T::Variant => Values::Variants(Variants::new(array)),
            T::Array { element, .. } => {
                let lists = array.as_list::<i32>();
                Values::Lists(lists.value_offsets(), Self::new(lists.values(), element)?.into())
            }
            T::Map { key, value, .. } => {
                let maps = array.as_map();
                let parts = [Self::new(maps.keys(), key)?, Self::new(maps.values(), value)?];
                Values::Maps(maps.value_offsets(), parts.into())
            }
            T::Struct(fields) => {
                let columns = array.as_struct().columns().iter().zip(&**fields);
                let cursors = columns.map(|(column, field)| Self::new(column, &field.data_type));
                Values::Structs(fields, cursors.collect::<Result<_>>()?)
            }
            _ if data_type.is_string() => Values::Strings(array.as_string_view()),
            _ => Values::Others((0..array.len()).map(|row| scalar::read(array, row)).collect::<Result<_>>()?),
        };
        Ok(Self { data_type, nulls: array.logical_nulls(), values })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Cell<'_> {
        let entries = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
        if self.is_null(row) {
            return Cell::Null;
        }
        match &self.values {
            Values::Booleans(values) => Cell::Boolean(values.value(row)),
            Values::Bytes(values) => Cell::Integer(values[row].into()),
            Values::Shorts(values) => Cell::Integer(values[row].into()),
            Values::Ints(values) => Cell::Integer(values[row].into()),
            Values::Longs(values) => Cell::Integer(values[row]),
            Values::Floats(values) => Cell::Float(values[row]),
            Values::Doubles(values) => Cell::Double(values[row]),
            Values::Decimals(values, scale) => Cell::Decimal(values[row], *scale),
            Values::Strings(values) => Cell::String(values.value(row)),
            Values::Binaries(values) => Cell::Binary(values.value(row)),
            Values::Dates(values) => Cell::Date(values[row]),
            Values::Timestamps(values) => Cell::Timestamp(values[row]),
            Values::LocalTimestamps(values) => Cell::TimestampNtz(values[row]),
            Values::Variants(values) => values.get(row).map_or(Cell::Null, Cell::Variant),
            Values::Lists(offsets, elements) => Cell::List(entries(offsets), elements),
            Values::Maps(offsets, parts) => Cell::Map(entries(offsets), parts),
            Values::Structs(fields, cursors) => Cell::Struct(fields, cursors),
            Values::Others(values) => Cell::Other(&values[row]),
        }
    }
}
