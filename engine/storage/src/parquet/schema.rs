//! Spark's mapping of Parquet types.

use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, Field as ArrowField, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use fulmen_common::settings::NANO_TIMESTAMPS;
use fulmen_common::{Condition, DataType, ErrorKind, Field, MAX_DECIMAL_PRECISION, Result, Spatial};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ConvertedType, EdgeInterpolationAlgorithm, LogicalType, Type as Physical};
use parquet::errors::ParquetError;
use parquet::schema::types::{BasicTypeInfo, ColumnDescPtr, SchemaDescriptor};

use super::footer::{footer, key_value};
use crate::format::{InputFile, Options};
use crate::spark_json;
use crate::types::nullable_field;

const ILLEGAL_TYPE: Condition = Condition::new("PARQUET_TYPE_ILLEGAL", "42846", ErrorKind::Analysis);
pub(super) const SPARK_SCHEMA_KEY: &str = "org.apache.spark.sql.parquet.row.metadata";

/// The zone that marks a decoded timestamp as INT96, which has a calendar of its own.
pub(super) const INT96_ZONE: &str = "+00:00";

/// The Arrow types to decode a file into, whatever Arrow schema its writer stored, and those of its leaves.
pub(super) fn decoded_schema(descriptor: &SchemaDescriptor) -> Result<(SchemaRef, Vec<Arrow>), ParquetError> {
    let natural = parquet_to_arrow_schema(descriptor, None)?;
    let mut leaf_types = Vec::new();
    let fields: Fields =
        natural.fields().iter().map(|field| decoded_field(field, descriptor.columns(), &mut leaf_types)).collect();
    Ok((Arc::new(Schema::new(fields)), leaf_types))
}

#[recursive::recursive]
fn decoded_field(field: &FieldRef, leaves: &[ColumnDescPtr], leaf_types: &mut Vec<Arrow>) -> FieldRef {
    let data_type = match field.data_type() {
        Arrow::List(element) => Arrow::List(decoded_field(element, leaves, leaf_types)),
        Arrow::Map(entries, sorted) => Arrow::Map(decoded_field(entries, leaves, leaf_types), *sorted),
        Arrow::Struct(fields) => {
            Arrow::Struct(fields.iter().map(|field| decoded_field(field, leaves, leaf_types)).collect())
        }
        natural => {
            let stored = leaves.get(leaf_types.len()).map(|leaf| (leaf.physical_type(), leaf.converted_type()));
            let decoded = match (natural, stored) {
                (Arrow::Timestamp(..), Some((Physical::INT96, _))) => {
                    Arrow::Timestamp(TimeUnit::Microsecond, Some(INT96_ZONE.into()))
                }
                (Arrow::Utf8, _) | (Arrow::Binary, Some((_, ConvertedType::ENUM))) => Arrow::Utf8View,
                (Arrow::Binary, _) => Arrow::BinaryView,
                _ => natural.clone(),
            };
            leaf_types.push(decoded.clone());
            decoded
        }
    };
    Arc::new(ArrowField::clone(field).with_data_type(data_type))
}

/// The fields of one file.
pub(super) fn file_fields(input: &InputFile, options: &Options) -> Result<Vec<Field>> {
    let footer = footer(input, options)?;
    // Spark, too, passes over a stored schema that is not JSON.
    let stored = key_value(&footer.metadata, SPARK_SCHEMA_KEY)
        .filter(|text| serde_json::from_str::<serde_json::Value>(text).is_ok());
    if let Some(DataType::Struct(fields)) = stored.map(spark_json::parse_type).transpose()? {
        return Ok(fields.iter().map(nullable_field).collect());
    }
    let mut mapping = Mapping {
        leaves: footer.metadata.file_metadata().schema_descr().columns().iter(),
        has_nanos: options.settings.flag(&NANO_TIMESTAMPS),
        nanos_as_long: options.flag("", "spark.sql.legacy.parquet.nanosAsLong", false)?,
        binary_as_string: options.flag("", "spark.sql.parquet.binaryAsString", false)?,
        infers_ntz: options.flag("", "spark.sql.parquet.inferTimestampNTZ.enabled", true)?,
    };
    let groups = footer.metadata.file_metadata().schema_descr().root_schema().get_fields();
    let is_variant = |name: &str| {
        let is_marked = |info: &BasicTypeInfo| matches!(info.logical_type_ref(), Some(LogicalType::Variant(_)));
        groups.iter().any(|group| group.is_group() && group.name() == name && is_marked(group.get_basic_info()))
    };
    let field = |field: &FieldRef| match spark_type(field.data_type(), &mut mapping) {
        Some(DataType::Struct(_)) if is_variant(field.name()) => {
            Ok(Field::new(field.name().as_str(), DataType::Variant, true))
        }
        Some(data_type) => Ok(Field::new(field.name().as_str(), data_type, true)),
        None => Err(ILLEGAL_TYPE.error(format!(
            "The column `{}` of {} holds {}, which has no Spark SQL type.",
            field.name(),
            input.file().path,
            field.data_type()
        ))),
    };
    footer.decoded.schema().fields().iter().map(field).collect()
}

struct Mapping<'a> {
    /// Those that have no type yet.
    leaves: std::slice::Iter<'a, ColumnDescPtr>,
    has_nanos: bool,
    nanos_as_long: bool,
    binary_as_string: bool,
    infers_ntz: bool,
}

#[recursive::recursive]
fn spark_type(decoded: &Arrow, mapping: &mut Mapping) -> Option<DataType> {
    let shape = |is_geography, crs: &Option<String>| {
        Spatial::of_crs(is_geography, crs.as_deref().unwrap_or(Spatial::DEFAULT_CRS)).ok().map(DataType::Spatial)
    };
    if !decoded.is_nested() {
        match mapping.leaves.next()?.logical_type_ref() {
            Some(LogicalType::Geometry(kind)) => return shape(false, &kind.crs),
            Some(LogicalType::Geography(kind)) => {
                return shape(true, &kind.crs)
                    .filter(|_| kind.algorithm() == Some(EdgeInterpolationAlgorithm::SPHERICAL));
            }
            _ => {}
        }
    }
    Some(match decoded {
        Arrow::Boolean => DataType::Boolean,
        Arrow::Int8 => DataType::Byte,
        Arrow::Int16 | Arrow::UInt8 => DataType::Short,
        // Writers store a column of the null type as INT32.
        Arrow::Int32 | Arrow::UInt16 | Arrow::Null => DataType::Int,
        Arrow::Int64 | Arrow::UInt32 => DataType::Long,
        Arrow::UInt64 => DataType::Decimal(20, 0),
        Arrow::Float32 => DataType::Float,
        Arrow::Float64 => DataType::Double,
        Arrow::Decimal128(precision, scale) | Arrow::Decimal256(precision, scale)
            if *precision <= MAX_DECIMAL_PRECISION =>
        {
            DataType::Decimal(*precision, u8::try_from(*scale).ok()?)
        }
        Arrow::Utf8View => DataType::String,
        Arrow::BinaryView if mapping.binary_as_string => DataType::String,
        Arrow::BinaryView | Arrow::FixedSizeBinary(_) => DataType::Binary,
        Arrow::Date32 => DataType::Date,
        Arrow::Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, Some(_)) => DataType::Timestamp,
        Arrow::Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, None) => match mapping.infers_ntz {
            true => DataType::TimestampNtz,
            false => DataType::Timestamp,
        },
        Arrow::Timestamp(TimeUnit::Nanosecond, _) if mapping.nanos_as_long => DataType::Long,
        Arrow::Timestamp(TimeUnit::Nanosecond, zone) if mapping.has_nanos => {
            DataType::NanoTimestamp { zoned: zone.is_some(), precision: 9 }
        }
        Arrow::Time64(TimeUnit::Microsecond) => DataType::Time(6),
        Arrow::Time64(TimeUnit::Nanosecond) => DataType::Time(9),
        Arrow::List(element) => {
            DataType::Array { element: spark_type(element.data_type(), mapping)?.into(), contains_null: true }
        }
        Arrow::Map(entries, _) => match spark_type(entries.data_type(), mapping)? {
            DataType::Struct(pair) if pair.len() == 2 => DataType::Map {
                key: pair[0].data_type.clone().into(),
                value: pair[1].data_type.clone().into(),
                value_contains_null: true,
            },
            _ => return None,
        },
        Arrow::Struct(fields) => {
            let field = |field: &FieldRef| {
                Some(Field::new(field.name().as_str(), spark_type(field.data_type(), mapping)?, true))
            };
            DataType::Struct(fields.iter().map(field).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}
