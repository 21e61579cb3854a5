//! Spark's mapping of Parquet types.

use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, Field as ArrowField, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use fulmen_common::{Condition, DataType, ErrorKind, Field, MAX_DECIMAL_PRECISION, Result};
use fulmen_plan::DataFile;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::errors::ParquetError;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};

use super::footer::{Footer, footers, key_value};
use crate::{names_match, spark_json};

const NO_SCHEMA: Condition = Condition::new("UNABLE_TO_INFER_SCHEMA", "42KD9", ErrorKind::Analysis);
const CANNOT_MERGE: Condition = Condition::new("CANNOT_MERGE_SCHEMAS", "42KD9", ErrorKind::Execution);
const ILLEGAL_TYPE: Condition = Condition::new("PARQUET_TYPE_ILLEGAL", "42846", ErrorKind::Analysis);
const SPARK_SCHEMA_KEY: &str = "org.apache.spark.sql.parquet.row.metadata";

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

/// The first file's fields, or with `merge` those of all files.
pub(crate) fn infer_fields(files: &[DataFile], merge: bool, case_sensitive: bool) -> Result<Vec<Field>> {
    let mut chosen: Vec<_> = files.iter().filter(|file| file.size > 0).collect();
    if chosen.is_empty() {
        // Reading an empty file gives the error that names it.
        chosen.push(
            files
                .first()
                .ok_or_else(|| NO_SCHEMA.error("There are no Parquet files to take a schema from, so give one."))?,
        );
    }
    chosen.sort_by_key(|file| &file.path);
    if !merge {
        chosen.truncate(1);
    }
    let mut merged = Vec::new();
    for (file, footer) in chosen.iter().zip(footers(&chosen)?) {
        let fields = file_fields(file, &footer)?;
        merged = if merged.is_empty() {
            fields
        } else {
            merge_fields(merged, &fields, case_sensitive).map_err(|(left, right)| {
                CANNOT_MERGE.error(format!(
                    "The file {} has {} where earlier files have {}.",
                    file.path,
                    right.sql(),
                    left.sql()
                ))
            })?
        };
    }
    Ok(merged)
}

fn file_fields(file: &DataFile, footer: &Footer) -> Result<Vec<Field>> {
    // Spark, too, passes over a stored schema that is not JSON.
    let stored = key_value(&footer.metadata, SPARK_SCHEMA_KEY)
        .filter(|text| serde_json::from_str::<serde_json::Value>(text).is_ok());
    if let Some(DataType::Struct(fields)) = stored.map(spark_json::parse_type).transpose()? {
        return Ok(fields.iter().map(nullable_field).collect());
    }
    let field = |field: &FieldRef| match spark_type(field.data_type()) {
        Some(data_type) => Ok(Field::new(field.name().as_str(), data_type, true)),
        None => Err(ILLEGAL_TYPE.error(format!(
            "The column `{}` of {} holds {}, which has no Spark SQL type.",
            field.name(),
            file.path,
            field.data_type()
        ))),
    };
    footer.decoded.schema().fields().iter().map(field).collect()
}

#[recursive::recursive]
fn spark_type(decoded: &Arrow) -> Option<DataType> {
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
        Arrow::BinaryView | Arrow::FixedSizeBinary(_) => DataType::Binary,
        Arrow::Date32 => DataType::Date,
        Arrow::Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, Some(_)) => DataType::Timestamp,
        Arrow::Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, None) => DataType::TimestampNtz,
        Arrow::List(element) => {
            DataType::Array { element: spark_type(element.data_type())?.into(), contains_null: true }
        }
        Arrow::Map(entries, _) => match spark_type(entries.data_type())? {
            DataType::Struct(pair) if pair.len() == 2 => DataType::Map {
                key: pair[0].data_type.clone().into(),
                value: pair[1].data_type.clone().into(),
                value_contains_null: true,
            },
            _ => return None,
        },
        Arrow::Struct(fields) => {
            let field =
                |field: &FieldRef| Some(Field::new(field.name().as_str(), spark_type(field.data_type())?, true));
            DataType::Struct(fields.iter().map(field).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

/// Everything that is read from files may be null, at any depth.
pub(crate) fn nullable_field(field: &Field) -> Field {
    Field::new(field.name.clone(), nullable_type(&field.data_type), true)
}

#[recursive::recursive]
fn nullable_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Array { element, .. } => {
            DataType::Array { element: nullable_type(element).into(), contains_null: true }
        }
        DataType::Map { key, value, .. } => DataType::Map {
            key: nullable_type(key).into(),
            value: nullable_type(value).into(),
            value_contains_null: true,
        },
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(nullable_field).collect()),
        flat => flat.clone(),
    }
}

/// The two types that cannot be merged.
type Conflict = (DataType, DataType);

fn merge_fields(mut merged: Vec<Field>, more: &[Field], case_sensitive: bool) -> Result<Vec<Field>, Conflict> {
    for field in more {
        match merged.iter_mut().find(|known| names_match(&known.name, &field.name, case_sensitive)) {
            Some(known) => known.data_type = merge_types(&known.data_type, &field.data_type, case_sensitive)?,
            None => merged.push(field.clone()),
        }
    }
    Ok(merged)
}

#[recursive::recursive]
fn merge_types(left: &DataType, right: &DataType, case_sensitive: bool) -> Result<DataType, Conflict> {
    use DataType::{Array, Decimal, Map, Struct};
    let merge = |left: &DataType, right: &DataType| merge_types(left, right, case_sensitive).map(Arc::new);
    Ok(match (left, right) {
        _ if left == right => left.clone(),
        (Array { element: left, .. }, Array { element: right, .. }) => {
            Array { element: merge(left, right)?, contains_null: true }
        }
        (Map { key, value, .. }, Map { key: other_key, value: other_value, .. }) => {
            Map { key: merge(key, other_key)?, value: merge(value, other_value)?, value_contains_null: true }
        }
        (Struct(left), Struct(right)) => Struct(merge_fields(left.to_vec(), right, case_sensitive)?.into()),
        (Decimal(left, scale), Decimal(right, other_scale)) if scale == other_scale => {
            Decimal(*left.max(right), *scale)
        }
        _ => return Err((left.clone(), right.clone())),
    })
}
