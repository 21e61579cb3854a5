//! The one Arrow type that holds each Spark type inside the engine.

use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, Field as ArrowField, IntervalUnit, Schema, SchemaRef, TimeUnit};
use fulmen_common::{DataType, Field};

use crate::Column;

/// Nested fields are always nullable, so that types which differ only in nullability share arrays.
pub fn to_arrow(data_type: &DataType) -> Arrow {
    let nullable = |name: &str, data_type: &DataType| ArrowField::new(name, to_arrow(data_type), true);
    match data_type {
        DataType::Null => Arrow::Null,
        DataType::Boolean => Arrow::Boolean,
        DataType::Byte => Arrow::Int8,
        DataType::Short => Arrow::Int16,
        DataType::Int => Arrow::Int32,
        DataType::Long => Arrow::Int64,
        DataType::Float => Arrow::Float32,
        DataType::Double => Arrow::Float64,
        DataType::Decimal(precision, scale) => Arrow::Decimal128(*precision, *scale as i8),
        DataType::String | DataType::Collated(_) | DataType::Char(_) | DataType::Varchar(_) => Arrow::Utf8View,
        DataType::Binary => Arrow::BinaryView,
        DataType::Date => Arrow::Date32,
        DataType::Timestamp => Arrow::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        DataType::TimestampNtz => Arrow::Timestamp(TimeUnit::Microsecond, None),
        DataType::NanoTimestamp { .. } => Arrow::Decimal128(22, 0),
        DataType::Time(_) => Arrow::Time64(TimeUnit::Nanosecond),
        DataType::YearMonthInterval(..) => Arrow::Interval(IntervalUnit::YearMonth),
        DataType::DayTimeInterval(..) => Arrow::Duration(TimeUnit::Microsecond),
        DataType::CalendarInterval => Arrow::Interval(IntervalUnit::MonthDayNano),
        DataType::Array { element, .. } => Arrow::List(Arc::new(nullable("element", element))),
        DataType::Map { key, value, .. } => {
            let entry = vec![ArrowField::new("key", to_arrow(key), false), nullable("value", value)];
            Arrow::Map(Arc::new(ArrowField::new_struct("entries", entry, false)), false)
        }
        DataType::Spatial(_) => to_arrow(&fulmen_common::Spatial::parts()),
        DataType::Variant => to_arrow(&variant_parts()),
        DataType::Struct(fields) => {
            Arrow::Struct(fields.iter().map(|field| nullable(&field.name, &field.data_type)).collect())
        }
    }
}

/// The struct whose arrays and values also hold variants.
pub fn variant_parts() -> DataType {
    DataType::Struct(["value", "metadata"].map(|name| Field::new(name, DataType::Binary, false)).into())
}

/// The schema of batches that hold `columns`. Every field is nullable, and named uniquely as `name#id`.
pub fn to_schema(columns: &[Column]) -> SchemaRef {
    let field = |column: &Column| {
        ArrowField::new(format!("{}#{}", column.name, column.id.0), to_arrow(&column.data_type), true)
    };
    Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
}
