//! Conversion at a region's edges, and around library functions.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, NullArray, PrimitiveArray, RecordBatch,
    RecordBatchOptions, StringViewBuilder,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType as Arrow, Date32Type, Decimal128Type, DurationMicrosecondType, Float32Type,
    Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, IntervalUnit, IntervalYearMonthType, SchemaRef, TimeUnit,
    TimestampMicrosecondType,
};
use fulmen_common::{Error, Result};
use fulmen_plan::OrFulmen;

use super::{Batch, Flat, Values, Vector};
use crate::simd::collect;

/// Calls `$action::<T>(..)` for the Arrow types that are held as 64-bit integers.
macro_rules! match_integers {
    ($data_type:expr, $action:ident $args:tt, $($pattern:pat => $other:expr,)*) => {
        match $data_type {
            Arrow::Int8 => $action::<Int8Type> $args,
            Arrow::Int16 => $action::<Int16Type> $args,
            Arrow::Int32 => $action::<Int32Type> $args,
            Arrow::Int64 => $action::<Int64Type> $args,
            Arrow::Date32 => $action::<Date32Type> $args,
            Arrow::Timestamp(TimeUnit::Microsecond, _) => $action::<TimestampMicrosecondType> $args,
            Arrow::Duration(TimeUnit::Microsecond) => $action::<DurationMicrosecondType> $args,
            Arrow::Interval(IntervalUnit::YearMonth) => $action::<IntervalYearMonthType> $args,
            $($pattern => $other,)*
        }
    };
}

/// An integer that an `i64` of its own Spark type always fits.
trait Narrow: Into<i64> + Copy {
    fn narrow(value: i64) -> Self;
}

macro_rules! narrow {
    ($($integer:ty),*) => {
        $(impl Narrow for $integer {
            fn narrow(value: i64) -> Self {
                value as Self
            }
        })*
    };
}
narrow!(i8, i16, i32, i64);

fn widen<T: ArrowPrimitiveType<Native: Narrow>>(array: &dyn Array) -> Values {
    Values::Int(collect(array.as_primitive::<T>().values().iter().map(|&value| value.into())))
}

fn narrow<T: ArrowPrimitiveType<Native: Narrow>>(flat: &Flat, data_type: &Arrow) -> Result<ArrayRef> {
    Ok(primitive::<T>(collect(flat.ints()?.iter().map(|&value| Narrow::narrow(value))), flat, data_type))
}

fn primitive<T: ArrowPrimitiveType>(values: Vec<T::Native>, flat: &Flat, data_type: &Arrow) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls(flat)).with_data_type(data_type.clone()))
}

fn nulls(flat: &Flat) -> Option<NullBuffer> {
    flat.valid.as_deref().map(NullBuffer::from)
}

impl Flat {
    pub fn from_arrow(array: &ArrayRef) -> Self {
        let values = match_integers!(
            array.data_type(),
            widen(array),
            Arrow::Null => Values::Int(vec![0; array.len()]),
            Arrow::Boolean => Values::Int(array.as_boolean().values().iter().map(i64::from).collect()),
            Arrow::Float32 => {
                Values::Float(collect(array.as_primitive::<Float32Type>().values().iter().map(|&value| value.into())))
            },
            Arrow::Float64 => Values::Float(array.as_primitive::<Float64Type>().values().to_vec()),
            Arrow::Decimal128(..) => {
                let decimals = array.as_primitive::<Decimal128Type>();
                // A null's slot must not make the vector wide.
                Values::decimals(match decimals.null_count() {
                    0 => decimals.values()[..].into(),
                    _ => decimals.iter().map(Option::unwrap_or_default).collect(),
                })
            },
            Arrow::Utf8View => {
                Values::Text(array.as_string_view().iter().map(|value| value.unwrap_or_default().as_bytes()).collect())
            },
            Arrow::BinaryView => Values::Text(array.as_binary_view().iter().map(Option::unwrap_or_default).collect()),
            _ => Values::Opaque(array.clone()),
        );
        Self::new(values, array.logical_nulls().map(|nulls| nulls.iter().collect()))
    }

    pub fn to_arrow(&self, data_type: &Arrow) -> Result<ArrayRef> {
        if let Values::Opaque(array) = &self.values {
            return Ok(array.clone());
        }
        match_integers!(
            data_type,
            narrow(self, data_type),
            Arrow::Boolean => {
                Ok(Arc::new(BooleanArray::new(self.ints()?.iter().map(|&value| value != 0).collect(), nulls(self))))
            },
            Arrow::Float32 => {
                Ok(primitive::<Float32Type>(collect(self.floats()?.iter().map(|&value| value as f32)), self, data_type))
            },
            Arrow::Float64 => Ok(primitive::<Float64Type>(self.floats()?.to_vec(), self, data_type)),
            Arrow::Decimal128(..) => Ok(primitive::<Decimal128Type>(self.wides()?.into_owned(), self, data_type)),
            Arrow::Utf8View => {
                let mut strings = StringViewBuilder::with_capacity(self.len());
                for (row, value) in self.text()?.iter().enumerate() {
                    match simdutf8::basic::from_utf8(value) {
                        _ if !self.is_valid(row) => strings.append_null(),
                        Ok(string) => strings.append_value(string),
                        Err(_) => return Err(Error::unsupported("strings that are not UTF-8")),
                    }
                }
                Ok(Arc::new(strings.finish()))
            },
            Arrow::BinaryView => {
                let values = self.text()?.iter().enumerate().map(|(row, value)| self.is_valid(row).then_some(value));
                Ok(Arc::new(BinaryViewArray::from_iter(values)))
            },
            _ => Ok(Arc::new(NullArray::new(self.len()))),
        )
    }
}

impl Vector {
    pub fn to_arrow(&self, data_type: &Arrow) -> Result<ArrayRef> {
        self.flat().to_arrow(data_type)
    }
}

impl Batch {
    pub fn from_arrow<'a>(arrays: impl IntoIterator<Item = &'a ArrayRef>, rows: usize) -> Self {
        Self::new(arrays.into_iter().map(|array| Flat::from_arrow(array).into()).collect(), rows)
    }

    pub fn to_arrow(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let arrays = self.columns.iter().zip(schema.fields()).map(|(column, field)| column.to_arrow(field.data_type()));
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        RecordBatch::try_new_with_options(schema.clone(), arrays.collect::<Result<_>>()?, &options).or_fulmen()
    }
}
