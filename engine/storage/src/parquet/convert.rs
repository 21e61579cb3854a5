//! Turns decoded columns into the types that the table declares, allowing what Spark's reader allows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType as Arrow, Date32Type, Fields, Int8Type, Int16Type, Int32Type, IntervalYearMonthType, Time64NanosecondType,
    TimeUnit, TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
};
use arrow::error::ArrowError;
use fulmen_common::{Condition, DataType, Error, ErrorKind, Field, Result};
use fulmen_plan::DataFile;
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::kernels::calendar::truncate_time;
use fulmen_plan::kernels::wkb;

use super::calendar::{Calendars, Direction};
use super::schema::INT96_ZONE;
use crate::read_error;
use crate::types::{find_column, nano_timestamps};

const TYPE_MISMATCH: Condition =
    Condition::new("FAILED_READ_FILE.PARQUET_COLUMN_DATA_TYPE_MISMATCH", "KD001", ErrorKind::Execution);

pub(super) struct Converter {
    pub file: DataFile,
    pub calendars: Calendars,
    pub case_sensitive: bool,
}

impl Converter {
    /// The position of `field` among the stored ones.
    pub fn find(&self, stored: &Fields, field: &Field) -> Result<Option<usize>> {
        find_column(stored.iter().map(|own| own.name().as_str()), field, self.case_sensitive, &self.file)
    }

    /// `column` names the array in errors.
    #[recursive::recursive]
    pub fn convert(&self, array: &ArrayRef, wanted: &DataType, column: &str) -> Result<ArrayRef> {
        let failed = |cause: ArrowError| read_error(&self.file, format_args!("column `{column}`: {cause}"));
        let invalid = |cause: Error| read_error(&self.file, format_args!("column `{column}`: {}", cause.message()));
        let target = to_arrow(wanted);
        let nulls = array.nulls().cloned();
        Ok(match (array.data_type(), wanted, &target) {
            (Arrow::Null, ..) => new_null_array(&target, array.len()),
            (Arrow::List(_), DataType::Array { element, .. }, Arrow::List(field)) => {
                let list = array.as_list::<i32>();
                let values = self.convert(list.values(), element, column)?;
                Arc::new(ListArray::try_new(field.clone(), list.offsets().clone(), values, nulls).map_err(failed)?)
            }
            (Arrow::Map(..), DataType::Map { key, value, .. }, Arrow::Map(field, _)) => {
                let Arrow::Struct(pair) = field.data_type() else {
                    return Err(Error::internal("A map has no entries"));
                };
                let map = array.as_map();
                let columns = vec![self.convert(map.keys(), key, column)?, self.convert(map.values(), value, column)?];
                let entries = StructArray::try_new(pair.clone(), columns, None).map_err(failed)?;
                Arc::new(
                    MapArray::try_new(field.clone(), map.offsets().clone(), entries, nulls, false).map_err(failed)?,
                )
            }
            (Arrow::Struct(stored), DataType::Struct(fields), Arrow::Struct(target_fields)) => {
                let child = |field: &Field| match self.find(stored, field)? {
                    Some(at) => self.convert(
                        array.as_struct().column(at),
                        &field.data_type,
                        &format!("{column}.{}", field.name),
                    ),
                    None => Ok(new_null_array(&to_arrow(&field.data_type), array.len())),
                };
                let children = fields.iter().map(child).collect::<Result<_>>()?;
                Arc::new(
                    StructArray::try_new_with_length(target_fields.clone(), children, nulls, array.len())
                        .map_err(failed)?,
                )
            }
            (
                Arrow::Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, _),
                DataType::Timestamp | DataType::TimestampNtz,
                _,
            ) => self.timestamps(array, wanted, column)?,
            (Arrow::Date32, DataType::Date | DataType::TimestampNtz, _) => {
                let days = self.calendars.days(array.as_primitive::<Date32Type>(), Direction::Read)?;
                exact_cast(&days, &target).map_err(failed)?
            }
            (Arrow::Struct(_), DataType::Variant, _) => super::variant::rebuild(array.as_struct()).map_err(invalid)?,
            (Arrow::Time64(_), &DataType::Time(precision), _) => {
                let nanos = exact_cast(array, &target).map_err(failed)?;
                let nanos = nanos.as_primitive::<Time64NanosecondType>();
                Arc::new(nanos.unary::<_, Time64NanosecondType>(|nanos| truncate_time(nanos, precision)))
            }
            (Arrow::Timestamp(TimeUnit::Nanosecond, _), DataType::NanoTimestamp { .. }, _) => {
                let nanos = array.as_primitive::<TimestampNanosecondType>().values();
                nano_timestamps(nanos.iter().map(|&nanos| nanos.into()), array, wanted)?
            }
            (Arrow::BinaryView, &DataType::Spatial(kind), _) => {
                let srids = Arc::new(Int32Array::from_value(kind.srid.unwrap_or_default(), array.len()));
                wkb::shapes(array.clone(), srids, array.len(), kind).map_err(invalid)?
            }
            (Arrow::Int32, DataType::YearMonthInterval(..), _) => {
                Arc::new(array.as_primitive::<Int32Type>().reinterpret_cast::<IntervalYearMonthType>())
            }
            // Spark keeps the low bits of an INT32 that is read as a narrower type.
            (Arrow::Int32, DataType::Byte, _) => {
                Arc::new(array.as_primitive::<Int32Type>().unary::<_, Int8Type>(|value| value as i8))
            }
            (Arrow::Int32, DataType::Short, _) => {
                Arc::new(array.as_primitive::<Int32Type>().unary::<_, Int16Type>(|value| value as i16))
            }
            (Arrow::FixedSizeBinary(_), DataType::Binary, _) => {
                exact_cast(array, &Arrow::Binary).and_then(|array| exact_cast(&array, &target)).map_err(failed)?
            }
            (stored, ..) if *stored == target => array.clone(),
            (stored, ..) if widens(stored, wanted) => exact_cast(array, &target).map_err(failed)?,
            (stored, ..) => {
                return Err(TYPE_MISMATCH.error(format!(
                    "Cannot read the file {}: its column `{column}` holds {stored}, but the table declares {wanted}.",
                    self.file.path
                )));
            }
        })
    }

    fn timestamps(&self, array: &ArrayRef, wanted: &DataType, column: &str) -> Result<ArrayRef> {
        let micros = match array.as_primitive_opt::<TimestampMillisecondType>() {
            Some(millis) => millis.try_unary::<_, TimestampMicrosecondType, _>(|millis| {
                millis
                    .checked_mul(1000)
                    .ok_or_else(|| read_error(&self.file, format_args!("a timestamp in `{column}` is out of range")))
            })?,
            None => array.as_primitive::<TimestampMicrosecondType>().clone(),
        };
        let is_int96 = micros.timezone() == Some(INT96_ZONE);
        let micros = match wanted {
            DataType::Timestamp => self.calendars.micros(&micros, is_int96, Direction::Read)?,
            _ => micros,
        };
        Ok(Arc::new(micros.with_timezone_opt((*wanted == DataType::Timestamp).then_some("UTC"))))
    }
}

fn exact_cast(array: &dyn Array, target: &Arrow) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, target, &CastOptions { safe: false, ..CastOptions::default() })
}

/// Whether Spark reads `stored` as `wanted`, keeping each value.
fn widens(stored: &Arrow, wanted: &DataType) -> bool {
    use Arrow::{
        BinaryView, Date32, Decimal128, Decimal256, Float32, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64,
        Utf8View,
    };
    match (stored, wanted) {
        (Int8 | UInt8, DataType::Short)
        | (Int8 | Int16 | Int32 | UInt8 | UInt16, DataType::Int | DataType::Long | DataType::Double)
        | (UInt32, DataType::Long)
        | (Int32, DataType::Date)
        | (Date32, DataType::Int)
        | (Int64, DataType::DayTimeInterval(..))
        | (Float32, DataType::Double)
        | (Utf8View, DataType::Binary)
        | (BinaryView, DataType::String | DataType::Collated(_)) => true,
        (Arrow::Timestamp(_, zone), DataType::Long) => zone.as_deref() != Some(INT96_ZONE),
        (_, DataType::Decimal(precision, scale)) => {
            let (stored_precision, stored_scale) = match *stored {
                Int8 | Int16 | Int32 => (10, 0),
                Int64 | UInt64 => (20, 0),
                Decimal128(precision, scale) | Decimal256(precision, scale) => (i16::from(precision), i16::from(scale)),
                _ => return false,
            };
            let more_scale = i16::from(*scale) - stored_scale;
            more_scale >= 0 && i16::from(*precision) - stored_precision >= more_scale
        }
        _ => false,
    }
}
