//! Spark's rules for converting between types, with ANSI mode on and off.

mod cast;
mod param;
mod wider;

use fulmen_common::{DataType, MAX_DECIMAL_PRECISION};

pub use self::cast::{cast_in, coerce, explicit_cast};
pub use self::param::*;
pub use self::wider::{operand_types, tightest, wider_of_all, wider_of_two};

/// The decimal type with which Spark stands in for a number type.
pub fn as_decimal(data_type: &DataType) -> Option<(u8, u8)> {
    match *data_type {
        DataType::Byte => Some((3, 0)),
        DataType::Short => Some((5, 0)),
        DataType::Int => Some((10, 0)),
        DataType::Long => Some((20, 0)),
        DataType::Float => Some((14, 7)),
        DataType::Double => Some((30, 15)),
        DataType::Decimal(precision, scale) => Some((precision, scale)),
        _ => None,
    }
}

pub fn bounded_decimal(precision: u8, scale: u8) -> DataType {
    DataType::Decimal(precision.min(MAX_DECIMAL_PRECISION), scale.min(MAX_DECIMAL_PRECISION))
}

/// A collated string converts as any string does.
fn plain(data_type: &DataType) -> &DataType {
    if data_type.is_string() { &DataType::String } else { data_type }
}

pub fn is_datetime(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date | DataType::Timestamp | DataType::TimestampNtz)
}

/// A year-month or day-time interval.
pub fn is_ansi_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::YearMonthInterval(..) | DataType::DayTimeInterval(..))
}

pub fn is_interval(data_type: &DataType) -> bool {
    is_ansi_interval(data_type) || *data_type == DataType::CalendarInterval
}

fn is_atomic(data_type: &DataType) -> bool {
    !data_type.is_nested() && !matches!(data_type, DataType::Null | DataType::CalendarInterval | DataType::Spatial(_))
}

/// Whether the type or any type inside it satisfies the predicate.
pub fn contains(data_type: &DataType, predicate: &dyn Fn(&DataType) -> bool) -> bool {
    predicate(data_type)
        || match data_type {
            DataType::Array { element, .. } => contains(element, predicate),
            DataType::Map { key, value, .. } => contains(key, predicate) || contains(value, predicate),
            DataType::Struct(fields) => fields.iter().any(|field| contains(&field.data_type, predicate)),
            _ => false,
        }
}

/// A variant may hold some.
pub fn has_timestamps(data_type: &DataType) -> bool {
    contains(data_type, &|part| {
        matches!(part, DataType::Timestamp | DataType::NanoTimestamp { zoned: true, .. } | DataType::Variant)
    })
}

pub fn has_maps(data_type: &DataType) -> bool {
    contains(data_type, &|part| matches!(part, DataType::Map { .. }))
}

pub fn is_orderable(data_type: &DataType) -> bool {
    !has_maps(data_type)
        && !contains(data_type, &|part| {
            matches!(part, DataType::CalendarInterval | DataType::Variant | DataType::Spatial(_))
        })
}
