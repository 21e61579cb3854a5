//! Spark's mapping of ORC's types.

use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, Field as ArrowField};
use fulmen_common::{DataType, Error, Field, MAX_DECIMAL_PRECISION, Result};

use super::proto::{Kind, Pair, Type};
use crate::spark_json::parse_type;

/// Names the Spark type that is stored as another.
const SPARK_TYPE_KEY: &str = "spark.sql.catalyst.type";
/// Decoders recurse.
const DEEPEST_TYPE: usize = 128;

/// Appends a type and all within it.
#[recursive::recursive]
pub fn flatten(data_type: &DataType, types: &mut Vec<Type>) -> Result<()> {
    let (mut own, mut children) = (Type::default(), Vec::new());
    let mut named = |kind| {
        own.attributes.push(Pair { key: SPARK_TYPE_KEY.into(), value: data_type.to_string().into() });
        kind
    };
    let kind = match data_type {
        DataType::Boolean => Kind::Boolean,
        DataType::Byte => Kind::Byte,
        DataType::Short => Kind::Short,
        DataType::Int => Kind::Int,
        DataType::Long => Kind::Long,
        DataType::Float => Kind::Float,
        DataType::Double => Kind::Double,
        DataType::String | DataType::Collated(_) | DataType::Char(_) | DataType::Varchar(_) => Kind::String,
        DataType::Binary => Kind::Binary,
        DataType::Date => Kind::Date,
        DataType::Timestamp => Kind::Timestamp,
        &DataType::NanoTimestamp { zoned, .. } => named(if zoned { Kind::Instant } else { Kind::Timestamp }),
        DataType::YearMonthInterval(..) => named(Kind::Int),
        DataType::TimestampNtz | DataType::DayTimeInterval(..) | DataType::Time(_) => named(Kind::Long),
        &DataType::Decimal(precision, scale) => {
            (own.precision, own.scale) = (Some(precision.into()), Some(scale.into()));
            Kind::Decimal
        }
        DataType::Array { element, .. } => {
            children.push(&**element);
            Kind::List
        }
        DataType::Map { key, value, .. } => {
            children.extend([&**key, &**value]);
            Kind::Map
        }
        DataType::Struct(fields) => {
            (own.names, children) = fields.iter().map(|field| (field.name.to_string(), &field.data_type)).unzip();
            Kind::Struct
        }
        other => return Err(Error::unsupported(format_args!("{} in ORC", other.sql()))),
    };
    let index = types.len();
    types.push(Type { kind: kind.into(), ..own });
    for child in children {
        let next = types.len() as u32;
        types[index].children.push(next);
        flatten(child, types)?;
    }
    Ok(())
}

/// Whether Spark stores timestamps of this type in the calendar that is Julian before 1582.
pub fn is_rebased(timestamp: &DataType) -> bool {
    !matches!(timestamp, DataType::NanoTimestamp { zoned: true, .. })
}

/// Whether the types form one tree of a struct, in their proper order, that is not too deep.
pub fn are_valid(types: &[Type]) -> bool {
    let (mut pending, mut next) = (vec![(0, 0)], 0);
    while let Some((index, depth)) = pending.pop() {
        let Some(own) = types.get(index).filter(|_| index == next && depth <= DEEPEST_TYPE) else { return false };
        let expected = match Kind::try_from(own.kind) {
            Ok(Kind::Struct) => own.names.len(),
            Ok(Kind::Union) => own.children.len(),
            Ok(Kind::List) => 1,
            Ok(Kind::Map) => 2,
            _ => 0,
        };
        if own.children.len() != expected {
            return false;
        }
        pending.extend(own.children.iter().rev().map(|&child| (child as usize, depth + 1)));
        next += 1;
    }
    types[0].kind == i32::from(Kind::Struct)
}

/// The Spark type of a column, and the Arrow type that `orc-rust` decodes it into.
pub fn of_column(types: &[Type], column: u32) -> Result<(DataType, Arrow)> {
    let own = &types[column as usize];
    let mut children = own.children.iter().map(|&child| of_column(types, child)).collect::<Result<Vec<_>>>()?;
    let (spark, arrow) = match Kind::try_from(own.kind) {
        Ok(Kind::Boolean) => (DataType::Boolean, Arrow::Boolean),
        Ok(Kind::Byte) => (DataType::Byte, Arrow::Int8),
        Ok(Kind::Short) => (DataType::Short, Arrow::Int16),
        Ok(Kind::Int) => (DataType::Int, Arrow::Int32),
        Ok(Kind::Long) => (DataType::Long, Arrow::Int64),
        Ok(Kind::Float) => (DataType::Float, Arrow::Float32),
        Ok(Kind::Double) => (DataType::Double, Arrow::Float64),
        Ok(Kind::String | Kind::Varchar | Kind::Char) => (DataType::String, Arrow::Utf8),
        Ok(Kind::Binary) => (DataType::Binary, Arrow::Binary),
        Ok(Kind::Date) => (DataType::Date, Arrow::Date32),
        // Only these hold nanoseconds in all years.
        Ok(Kind::Timestamp | Kind::Instant) => (DataType::Timestamp, Arrow::Decimal128(38, 9)),
        Ok(Kind::Decimal)
            if (1..=MAX_DECIMAL_PRECISION.into()).contains(&own.precision()) && own.scale() <= own.precision() =>
        {
            let (precision, scale) = (own.precision() as u8, own.scale() as u8);
            (DataType::Decimal(precision, scale), Arrow::Decimal128(precision, scale as i8))
        }
        Ok(Kind::List) => {
            let (element, decoded) = children.remove(0);
            (DataType::Array { element: element.into(), contains_null: true }, Arrow::new_list(decoded, true))
        }
        Ok(Kind::Map) => {
            let ((key, keys), (value, values)) = (children.remove(0), children.remove(0));
            let pair = vec![ArrowField::new("keys", keys, false), ArrowField::new("values", values, true)];
            let decoded = Arrow::Map(Arc::new(ArrowField::new_struct("entries", pair, false)), false);
            (DataType::Map { key: key.into(), value: value.into(), value_contains_null: true }, decoded)
        }
        Ok(Kind::Struct) => {
            let both = |(name, (spark, arrow)): (&String, _)| {
                (Field::new(name.as_str(), spark, true), ArrowField::new(name, arrow, true))
            };
            let (fields, decoded): (Vec<_>, Vec<_>) = own.names.iter().zip(children).map(both).unzip();
            (DataType::Struct(fields.into()), Arrow::Struct(decoded.into()))
        }
        _ => return Err(Error::unsupported("ORC's unions, and its decimals without a precision")),
    };
    let attribute = own.attributes.iter().find(|attribute| attribute.key == SPARK_TYPE_KEY);
    let named = attribute
        .and_then(|name| parse_type(&serde_json::json!(String::from_utf8_lossy(&name.value)).to_string()).ok());
    Ok(match (named, &spark) {
        (Some(named @ DataType::YearMonthInterval(..)), DataType::Int)
        | (Some(named @ DataType::NanoTimestamp { .. }), DataType::Timestamp)
        | (
            Some(named @ (DataType::TimestampNtz | DataType::DayTimeInterval(..) | DataType::Time(_))),
            DataType::Long,
        ) => (named, arrow),
        _ => (spark, arrow),
    })
}
