//! Rows on the wire: Arrow IPC streams in the types that Spark sends.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow::datatypes::{DataType as Arrow, Field as ArrowField, Fields, IntervalUnit, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use fulmen_common::{DataType, Error, Field, Result};
use fulmen_plan::OrFulmen;
use fulmen_plan::arrow_types::to_arrow;
use itertools::Itertools;

use super::conditions::invalid_plan;
use super::types::checked_decimal;

/// The schema in which Spark sends `fields`. Timestamps are labelled with `time_zone`.
pub fn wire_schema(fields: &[Field], time_zone: &str) -> SchemaRef {
    let fields = fields.iter().map(|field| wire_field(&field.name, &field.data_type, field.nullable, time_zone));
    Arc::new(Schema::new(fields.collect_vec()))
}

fn wire_field(name: &str, data_type: &DataType, nullable: bool, zone: &str) -> ArrowField {
    let arrow = match data_type {
        DataType::String => Arrow::Utf8,
        DataType::Binary => Arrow::Binary,
        DataType::Timestamp => Arrow::Timestamp(TimeUnit::Microsecond, Some(zone.into())),
        DataType::Array { element, contains_null } => {
            Arrow::List(wire_field("element", element, *contains_null, zone).into())
        }
        DataType::Map { key, value, value_contains_null } => {
            let entry =
                vec![wire_field("key", key, false, zone), wire_field("value", value, *value_contains_null, zone)];
            Arrow::Map(ArrowField::new_struct("entries", entry, false).into(), false)
        }
        DataType::Struct(fields) => {
            // Clients read structs as dictionaries, so Spark numbers the fields that share a name.
            let member = |(index, field): (usize, &Field)| {
                let namesakes = |fields: &[Field]| fields.iter().filter(|other| other.name == field.name).count();
                let name = match namesakes(fields) {
                    1 => field.name.to_string(),
                    _ => format!("{}_{}", field.name, namesakes(&fields[..index])),
                };
                wire_field(&name, &field.data_type, field.nullable, zone)
            };
            Arrow::Struct(fields.iter().enumerate().map(member).collect())
        }
        _ => to_arrow(data_type),
    };
    ArrowField::new(name, arrow, nullable || *data_type == DataType::Null)
}

/// Gives each column the type of the field at its position.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), conform_all(batch.columns(), schema.fields())?, &options)
}

fn conform_all(arrays: &[ArrayRef], fields: &Fields) -> Result<Vec<ArrayRef>, ArrowError> {
    if arrays.len() != fields.len() {
        return Err(ArrowError::SchemaError(format!("{} columns instead of {}", arrays.len(), fields.len())));
    }
    arrays.iter().zip(fields).map(|(array, field)| conform_array(array, field.data_type())).collect()
}

/// Arrow's own cast would match the fields of structs by name, and shift timestamps between zones.
fn conform_array(array: &ArrayRef, to: &Arrow) -> Result<ArrayRef, ArrowError> {
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), to) {
        (from, to) if from == to => array.clone(),
        (Arrow::Timestamp(from, _), Arrow::Timestamp(unit, _)) if from == unit => {
            arrow::array::make_array(array.to_data().into_builder().data_type(to.clone()).build()?)
        }
        (Arrow::Struct(_), Arrow::Struct(fields)) => {
            let members = conform_all(array.as_struct().columns(), fields)?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), members, nulls, array.len())?)
        }
        (Arrow::List(_), Arrow::List(element)) => {
            let lists = array.as_list::<i32>();
            let elements = conform_array(lists.values(), element.data_type())?;
            Arc::new(ListArray::try_new(element.clone(), lists.offsets().clone(), elements, nulls)?)
        }
        (Arrow::Map(..), Arrow::Map(entry, sorted)) => {
            let maps = array.as_map();
            let entries = conform_array(&(Arc::new(maps.entries().clone()) as ArrayRef), entry.data_type())?;
            let entries = entries.as_struct().clone();
            Arc::new(MapArray::try_new(entry.clone(), maps.offsets().clone(), entries, nulls, *sorted)?)
        }
        _ => {
            let strict = arrow::compute::CastOptions { safe: false, ..Default::default() };
            arrow::compute::cast_with_options(array, to, &strict)?
        }
    })
}

/// One IPC stream that holds `batches`, which have the types of `schema`, as one batch.
pub(super) fn encode(batches: &[RecordBatch], schema: &SchemaRef) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), schema).or_fulmen()?;
    match batches {
        [batch] => writer.write(batch),
        _ => writer.write(&arrow::compute::concat_batches(schema, batches).or_fulmen()?),
    }
    .or_fulmen()?;
    writer.into_inner().or_fulmen()
}

/// Reads an IPC stream into the engine's types. Without `fields`, they follow from the stream's own schema.
pub fn decode(data: &[u8], fields: Option<Vec<Field>>) -> Result<(Vec<Field>, Vec<RecordBatch>)> {
    let invalid = |error: ArrowError| invalid_plan(format_args!("its Arrow data cannot be read ({error})"));
    let reader = StreamReader::try_new(data, None).map_err(invalid)?;
    let fields = fields.map_or_else(|| spark_fields(reader.schema().fields()), Ok)?;
    let field = |field: &Field| ArrowField::new(&*field.name, to_arrow(&field.data_type), true);
    let schema = Arc::new(Schema::new(fields.iter().map(field).collect_vec()));
    let batches = reader.map(|batch| conform(&batch?, &schema)).try_collect().map_err(invalid)?;
    Ok((fields, batches))
}

fn spark_fields(fields: &Fields) -> Result<Vec<Field>> {
    let field =
        |field: &ArrowField| Ok(Field::new(&**field.name(), spark_type(field.data_type())?, field.is_nullable()));
    fields.iter().map(|each| field(each)).collect()
}

fn spark_type(arrow: &Arrow) -> Result<DataType> {
    use fulmen_common::{DayTimeField, YearMonthField};
    Ok(match arrow {
        Arrow::Null => DataType::Null,
        Arrow::Boolean => DataType::Boolean,
        Arrow::Int8 => DataType::Byte,
        Arrow::Int16 => DataType::Short,
        Arrow::Int32 => DataType::Int,
        Arrow::Int64 => DataType::Long,
        Arrow::Float32 => DataType::Float,
        Arrow::Float64 => DataType::Double,
        Arrow::Decimal128(precision, scale) => checked_decimal((*precision).into(), (*scale).into())?,
        Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => DataType::String,
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView => DataType::Binary,
        Arrow::Date32 => DataType::Date,
        Arrow::Timestamp(_, Some(_)) => DataType::Timestamp,
        Arrow::Timestamp(_, None) => DataType::TimestampNtz,
        Arrow::Duration(_) => DataType::DayTimeInterval(DayTimeField::Day, DayTimeField::Second),
        Arrow::Interval(IntervalUnit::YearMonth) => {
            DataType::YearMonthInterval(YearMonthField::Year, YearMonthField::Month)
        }
        Arrow::Interval(IntervalUnit::MonthDayNano) => DataType::CalendarInterval,
        Arrow::Dictionary(_, values) => spark_type(values)?,
        Arrow::List(element) | Arrow::LargeList(element) => {
            DataType::Array { element: spark_type(element.data_type())?.into(), contains_null: element.is_nullable() }
        }
        Arrow::Struct(fields) => DataType::Struct(spark_fields(fields)?.into()),
        Arrow::Map(entry, _) => match spark_type(entry.data_type())? {
            DataType::Struct(parts) if parts.len() == 2 => DataType::Map {
                key: parts[0].data_type.clone().into(),
                value: parts[1].data_type.clone().into(),
                value_contains_null: parts[1].nullable,
            },
            _ => return Err(invalid_plan("its Arrow data has a malformed map")),
        },
        other => return Err(Error::unsupported(format_args!("the Arrow type {other}"))),
    })
}
