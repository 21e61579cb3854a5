//! Spark's types as Connect's messages, and back.

use std::sync::Arc;

use fulmen_common::{
    Collation, DataType, DayTimeField, Error, Field, MAX_DECIMAL_PRECISION, Metadata, Result, Settings, Spatial,
    YearMonthField,
};
use fulmen_session::StorageLevel;

use super::conditions::{invalid_plan, required, unsupported_variant};
use super::proto;
use super::proto::data_type::{self as message, Kind};

const MAX_TYPE_DEPTH: usize = 128;

/// In the order of their numbers on the wire.
const YEAR_MONTH_FIELDS: [YearMonthField; 2] = [YearMonthField::Year, YearMonthField::Month];
const DAY_TIME_FIELDS: [DayTimeField; 4] =
    [DayTimeField::Day, DayTimeField::Hour, DayTimeField::Minute, DayTimeField::Second];

pub fn schema_to_proto(fields: &[Field]) -> proto::DataType {
    let field = |field: &Field| message::StructField {
        name: field.name.to_string(),
        data_type: Some(to_proto(&field.data_type)),
        nullable: field.nullable,
        metadata: field.metadata.0.as_deref().map(str::to_owned),
    };
    let fields = fields.iter().map(field).collect();
    proto::DataType { kind: Some(Kind::Struct(message::Struct { fields, ..Default::default() })) }
}

pub fn to_proto(data_type: &DataType) -> proto::DataType {
    let boxed = |data_type: &DataType| Some(Box::new(to_proto(data_type)));
    let kind = match data_type {
        DataType::Null => Kind::Null(Default::default()),
        DataType::Boolean => Kind::Boolean(Default::default()),
        DataType::Byte => Kind::Byte(Default::default()),
        DataType::Short => Kind::Short(Default::default()),
        DataType::Int => Kind::Integer(Default::default()),
        DataType::Long => Kind::Long(Default::default()),
        DataType::Float => Kind::Float(Default::default()),
        DataType::Double => Kind::Double(Default::default()),
        DataType::Decimal(precision, scale) => Kind::Decimal(message::Decimal {
            precision: Some((*precision).into()),
            scale: Some((*scale).into()),
            ..Default::default()
        }),
        DataType::String => Kind::String(message::String { collation: "UTF8_BINARY".into(), ..Default::default() }),
        DataType::Collated(name) => Kind::String(message::String { collation: name.to_string(), ..Default::default() }),
        DataType::Char(length) => Kind::Char(message::Char { length: *length as i32, ..Default::default() }),
        DataType::Varchar(length) => Kind::VarChar(message::VarChar { length: *length as i32, ..Default::default() }),
        DataType::Spatial(Spatial { is_geography, srid }) => match (is_geography, srid.unwrap_or(-1)) {
            (true, srid) => Kind::Geography(message::Geography { srid, ..Default::default() }),
            (false, srid) => Kind::Geometry(message::Geometry { srid, ..Default::default() }),
        },
        DataType::Variant => Kind::Variant(Default::default()),
        DataType::Binary => Kind::Binary(Default::default()),
        DataType::Date => Kind::Date(Default::default()),
        // The protocol has no such type, and PySpark cannot receive one from Spark either.
        DataType::NanoTimestamp { .. } => Kind::Unparsed(message::Unparsed { data_type_string: data_type.to_string() }),
        DataType::Time(precision) => {
            Kind::Time(message::Time { precision: Some((*precision).into()), ..Default::default() })
        }
        DataType::Timestamp => Kind::Timestamp(Default::default()),
        DataType::TimestampNtz => Kind::TimestampNtz(Default::default()),
        DataType::YearMonthInterval(start, end) => Kind::YearMonthInterval(message::YearMonthInterval {
            start_field: Some(*start as i32),
            end_field: Some(*end as i32),
            ..Default::default()
        }),
        DataType::DayTimeInterval(start, end) => Kind::DayTimeInterval(message::DayTimeInterval {
            start_field: Some(*start as i32),
            end_field: Some(*end as i32),
            ..Default::default()
        }),
        DataType::CalendarInterval => Kind::CalendarInterval(Default::default()),
        DataType::Array { element, contains_null } => Kind::Array(Box::new(message::Array {
            element_type: boxed(element),
            contains_null: *contains_null,
            ..Default::default()
        })),
        DataType::Map { key, value, value_contains_null } => Kind::Map(Box::new(message::Map {
            key_type: boxed(key),
            value_type: boxed(value),
            value_contains_null: *value_contains_null,
            ..Default::default()
        })),
        DataType::Struct(fields) => return schema_to_proto(fields),
    };
    proto::DataType { kind: Some(kind) }
}

pub fn from_proto(data_type: &proto::DataType) -> Result<DataType> {
    from_proto_within(data_type, MAX_TYPE_DEPTH)
}

fn from_proto_within(data_type: &proto::DataType, levels: usize) -> Result<DataType> {
    let levels =
        levels.checked_sub(1).ok_or_else(|| invalid_plan(format_args!("a type nests over {MAX_TYPE_DEPTH} deep")))?;
    let nested = |data_type: Option<&proto::DataType>| from_proto_within(required(data_type, "data type")?, levels);
    Ok(match required(data_type.kind.as_ref(), "data type")? {
        Kind::Null(_) => DataType::Null,
        Kind::Boolean(_) => DataType::Boolean,
        Kind::Byte(_) => DataType::Byte,
        Kind::Short(_) => DataType::Short,
        Kind::Integer(_) => DataType::Int,
        Kind::Long(_) => DataType::Long,
        Kind::Float(_) => DataType::Float,
        Kind::Double(_) => DataType::Double,
        Kind::Decimal(decimal) => checked_decimal(decimal.precision.unwrap_or(10), decimal.scale.unwrap_or(0))?,
        Kind::String(string) if string.collation.is_empty() => DataType::String,
        Kind::String(string) => Collation::parse(&string.collation)?.data_type(),
        Kind::Char(text) => DataType::Char(text.length.max(0) as u32),
        Kind::VarChar(text) => DataType::Varchar(text.length.max(0) as u32),
        Kind::Geography(shape) => DataType::Spatial(Spatial::new(true, Some(shape.srid).filter(|&srid| srid >= 0))?),
        Kind::Geometry(shape) => DataType::Spatial(Spatial::new(false, Some(shape.srid).filter(|&srid| srid >= 0))?),
        Kind::Variant(_) => DataType::Variant,
        Kind::Udt(_) => return Err(no_user_defined_types()),
        Kind::Binary(_) => DataType::Binary,
        Kind::Date(_) => DataType::Date,
        Kind::Time(time) => DataType::Time(time.precision.unwrap_or(6).clamp(0, 9) as u8),
        Kind::Timestamp(_) => DataType::Timestamp,
        Kind::TimestampNtz(_) => DataType::TimestampNtz,
        Kind::CalendarInterval(_) => DataType::CalendarInterval,
        Kind::YearMonthInterval(interval) => {
            let (start, end) = interval_fields(&YEAR_MONTH_FIELDS, interval.start_field, interval.end_field)?;
            DataType::YearMonthInterval(start, end)
        }
        Kind::DayTimeInterval(interval) => {
            let (start, end) = interval_fields(&DAY_TIME_FIELDS, interval.start_field, interval.end_field)?;
            DataType::DayTimeInterval(start, end)
        }
        Kind::Array(array) => DataType::Array {
            element: Arc::new(nested(array.element_type.as_deref())?),
            contains_null: array.contains_null,
        },
        Kind::Map(map) => DataType::Map {
            key: Arc::new(nested(map.key_type.as_deref())?),
            value: Arc::new(nested(map.value_type.as_deref())?),
            value_contains_null: map.value_contains_null,
        },
        Kind::Struct(message) => {
            let field = |field: &message::StructField| {
                let metadata =
                    Metadata(field.metadata.as_deref().filter(|json| !matches!(*json, "" | "{}")).map(Arc::from));
                Ok(Field {
                    metadata,
                    ..Field::new(field.name.as_str(), nested(field.data_type.as_ref())?, field.nullable)
                })
            };
            DataType::Struct(message.fields.iter().map(field).collect::<Result<_>>()?)
        }
        Kind::Unparsed(unparsed) => parse_type(&unparsed.data_type_string)?,
        other => return Err(unsupported_variant("data type", other)),
    })
}

pub(super) fn checked_decimal(precision: i32, scale: i32) -> Result<DataType> {
    if !(1..=MAX_DECIMAL_PRECISION.into()).contains(&precision) || !(0..=precision).contains(&scale) {
        return Err(invalid_plan(format_args!("decimal({precision},{scale}) is not a type")));
    }
    Ok(DataType::Decimal(precision as u8, scale as u8))
}

fn interval_fields<F: Copy>(all: &[F], start: Option<i32>, end: Option<i32>) -> Result<(F, F)> {
    let range = start.unwrap_or(0) as usize..=end.or(start).map_or(all.len() - 1, |end| end as usize);
    match all.get(range) {
        Some(fields @ [first, ..]) => Ok((*first, fields[fields.len() - 1])),
        _ => Err(invalid_plan("an interval type has invalid fields")),
    }
}

pub(super) fn storage_level(level: Option<proto::StorageLevel>) -> StorageLevel {
    level.map_or_else(StorageLevel::default, |level| {
        let proto::StorageLevel { use_disk, use_memory, use_off_heap, deserialized, replication } = level;
        StorageLevel { use_disk, use_memory, use_off_heap, deserialized, replication }
    })
}

fn no_user_defined_types() -> Error {
    Error::unsupported("user-defined types; use the struct or array that the type is stored as")
}

/// Reads a type in JSON or in DDL, or a DDL list of fields.
pub(super) fn parse_type(text: &str) -> Result<DataType> {
    parse_session_type(text, &Settings::default())
}

/// As [`parse_type`], with the settings that say what `TIMESTAMP` is.
pub(super) fn parse_session_type(text: &str, settings: &Settings) -> Result<DataType> {
    if text.trim_start().starts_with(['{', '"']) {
        if text.contains(r#""type":"udt""#) {
            return Err(no_user_defined_types());
        }
        return fulmen_records::spark_json::parse_type(text);
    }
    fulmen_parser::parse_session_type(text, settings)
}

/// The fields of a struct. Any other type is one field named `value`.
pub fn into_fields(data_type: DataType) -> Vec<Field> {
    match data_type {
        DataType::Struct(fields) => fields.to_vec(),
        other => vec![Field::new("value", other, true)],
    }
}
