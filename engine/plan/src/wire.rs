//! Rows for other programs: Arrow IPC streams in the types that Spark sends.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType as Arrow, Field as ArrowField, Fields, IntervalUnit, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use fulmen_common::{Condition, DataType, Error, ErrorKind, Field, MAX_DECIMAL_PRECISION, Result};
use itertools::Itertools;

use crate::OrFulmen;
use crate::arrow_types::to_arrow;

const INVALID_DATA: Condition = Condition::new("INVALID_ARROW_DATA", "22000", ErrorKind::IllegalArgument);

/// The key in a field's metadata that tells a variant from a struct.
const VARIANT_MARK: &str = "variant";

fn invalid(cause: impl std::fmt::Display) -> Error {
    INVALID_DATA.error(format!("The Arrow data cannot be read: {cause}."))
}

/// Turns the engine's batches into messages.
pub struct Encoder {
    /// What the client is told.
    declared: Schema,
    /// The same types, all nullable. Arrays may hold nulls in slots that no row refers to.
    held: SchemaRef,
}

impl Encoder {
    /// Timestamps are labelled with `time_zone`.
    pub fn new(fields: &[Field], time_zone: &str) -> Self {
        let schema = |all_nullable| Schema::new(WireTypes { time_zone, all_nullable }.fields(fields));
        Self { declared: schema(false), held: schema(true).into() }
    }

    /// One IPC stream that holds `batches` as one batch.
    pub fn encode(&self, batches: &[RecordBatch]) -> Result<Vec<u8>> {
        let write = || {
            let batches: Vec<_> = batches.iter().map(|batch| conform(batch, &self.held)).try_collect()?;
            let mut writer = StreamWriter::try_new(Vec::new(), &self.declared)?;
            writer.write(&arrow::compute::concat_batches(&self.held, &batches)?)?;
            writer.into_inner()
        };
        write().or_fulmen()
    }
}

struct WireTypes<'a> {
    time_zone: &'a str,
    all_nullable: bool,
}

impl WireTypes<'_> {
    fn fields(&self, fields: &[Field]) -> Fields {
        fields.iter().map(|field| self.field(&field.name, &field.data_type, field.nullable)).collect()
    }

    fn field(&self, name: &str, data_type: &DataType, nullable: bool) -> ArrowField {
        let arrow = match data_type {
            _ if data_type.is_string() => Arrow::Utf8,
            DataType::Binary => Arrow::Binary,
            DataType::Spatial(spatial) => {
                let marks =
                    [(spatial.name().into(), "true".into()), ("srid".into(), spatial.srid.unwrap_or(-1).to_string())];
                let wkb = self.field("wkb", &DataType::Binary, false).with_metadata(marks.into());
                Arrow::Struct(vec![self.field("srid", &DataType::Int, false), wkb].into())
            }
            DataType::Variant => {
                let part = |name| self.field(name, &DataType::Binary, false);
                let marked = part("metadata").with_metadata([(VARIANT_MARK.into(), "true".into())].into());
                Arrow::Struct(vec![part("value"), marked].into())
            }
            DataType::Timestamp => Arrow::Timestamp(TimeUnit::Microsecond, Some(self.time_zone.into())),
            DataType::Array { element, contains_null } => {
                Arrow::List(self.field("element", element, *contains_null).into())
            }
            DataType::Map { key, value, value_contains_null } => {
                let key = self.field("key", key, false).with_nullable(false);
                let entry = vec![key, self.field("value", value, *value_contains_null)];
                Arrow::Map(ArrowField::new_struct("entries", entry, false).into(), false)
            }
            DataType::Struct(fields) => Arrow::Struct(self.fields(&with_distinct_names(fields))),
            _ => to_arrow(data_type),
        };
        ArrowField::new(name, arrow, nullable || self.all_nullable || *data_type == DataType::Null)
    }
}

/// Clients read structs as dictionaries, so Spark numbers the fields that share a name.
fn with_distinct_names(fields: &[Field]) -> Vec<Field> {
    let totals = fields.iter().map(|field| &field.name).counts();
    let mut seen = HashMap::new();
    let rename = |field: &Field| {
        if totals[&field.name] == 1 {
            return field.clone();
        }
        let number = seen.entry(field.name.clone()).and_modify(|number| *number += 1).or_insert(0);
        Field { name: format!("{}_{number}", field.name).into(), ..field.clone() }
    };
    fields.iter().map(rename).collect()
}

/// Gives each column the type of the field at its position.
fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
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

/// Reads an IPC stream into the engine's types. Without `fields`, they follow from the stream's own schema.
pub fn decode(data: Bytes, fields: Option<Vec<Field>>) -> Result<(Vec<Field>, Vec<RecordBatch>)> {
    // Unlike the stream reader, this does not allocate whatever length a header claims.
    let (mut decoder, mut data) = (StreamDecoder::new(), Buffer::from(data));
    let batches: Vec<_> =
        std::iter::from_fn(|| decoder.decode(&mut data).transpose()).try_collect().map_err(invalid)?;
    decoder.finish().map_err(invalid)?;
    let fields = fields
        .map_or_else(|| spark_fields(decoder.schema().ok_or_else(|| invalid("it has no schema"))?.fields()), Ok)?;
    let field = |field: &Field| ArrowField::new(&*field.name, to_arrow(&field.data_type), true);
    let schema = Arc::new(Schema::new(fields.iter().map(field).collect_vec()));
    let batches = batches.iter().map(|batch| conform(batch, &schema)).try_collect().map_err(invalid)?;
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
        Arrow::Decimal128(precision @ 1..=MAX_DECIMAL_PRECISION, scale @ 0..) if *scale as u8 <= *precision => {
            DataType::Decimal(*precision, *scale as u8)
        }
        Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => DataType::String,
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView => DataType::Binary,
        Arrow::Time64(_) => DataType::Time(6),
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
        Arrow::Struct(fields) if fields.iter().any(|field| field.metadata().contains_key(VARIANT_MARK)) => {
            DataType::Variant
        }
        Arrow::Struct(fields) => DataType::Struct(spark_fields(fields)?.into()),
        Arrow::Map(entry, _) => match spark_type(entry.data_type())? {
            DataType::Struct(parts) if parts.len() == 2 => DataType::Map {
                key: parts[0].data_type.clone().into(),
                value: parts[1].data_type.clone().into(),
                value_contains_null: parts[1].nullable,
            },
            _ => return Err(invalid("a map is malformed")),
        },
        other => return Err(Error::unsupported(format_args!("the Arrow type {other}"))),
    })
}
