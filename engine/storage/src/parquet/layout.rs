//! How Spark lays its types out in Parquet.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray};
use arrow::datatypes::{
    Decimal128Type, Field as ArrowField, Fields, Int32Type, Int64Type, IntervalYearMonthType, Time64MicrosecondType,
    Time64NanosecondType, TimestampMillisecondType,
};
use fulmen_common::{DataType, Field, Result};
use fulmen_plan::OrFulmen;
use fulmen_plan::kernels::errors::DATETIME_OVERFLOW;
use fulmen_plan::nested::struct_field;
use parquet::basic::{EdgeInterpolationAlgorithm, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::ParquetError;
use parquet::schema::types::{Type, TypePtr};

use super::calendar::{Calendars, Direction};
use crate::format::Options;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Timestamps {
    Int96,
    Micros,
    Millis,
}

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub calendars: Calendars,
    timestamps: Timestamps,
    /// The names of Spark 1.4's lists and maps, and its decimals of fixed bytes.
    is_legacy: bool,
}

impl Layout {
    pub fn new(options: &Options) -> Result<Self> {
        const TIMESTAMPS: &str = "spark.sql.parquet.outputTimestampType";
        let timestamps = match options.get_or_setting(TIMESTAMPS, TIMESTAMPS).map(str::to_uppercase).as_deref() {
            None | Some("INT96") => Timestamps::Int96,
            Some("TIMESTAMP_MICROS") => Timestamps::Micros,
            Some("TIMESTAMP_MILLIS") => Timestamps::Millis,
            _ => return Err(options.invalid(TIMESTAMPS, TIMESTAMPS, "INT96, TIMESTAMP_MICROS or TIMESTAMP_MILLIS")),
        };
        let is_legacy = options.flag("", "spark.sql.parquet.writeLegacyFormat", false)?;
        Ok(Self { calendars: Calendars::for_writing(options)?, timestamps, is_legacy })
    }

    pub fn message(self, fields: &[Field]) -> Result<TypePtr, ParquetError> {
        Type::group_type_builder("spark_schema").with_fields(self.columns(fields)?).build().map(Arc::new)
    }

    fn columns(self, fields: &[Field]) -> Result<Vec<TypePtr>, ParquetError> {
        fields.iter().map(|field| self.column(&field.name, &field.data_type, Repetition::OPTIONAL)).collect()
    }

    #[recursive::recursive]
    fn column(self, name: &str, data_type: &DataType, repetition: Repetition) -> Result<TypePtr, ParquetError> {
        let group = |name: &str, repetition, logical, fields| {
            let builder = Type::group_type_builder(name).with_repetition(repetition);
            builder.with_logical_type(logical).with_fields(fields).build().map(Arc::new)
        };
        let leaf = |physical, logical| {
            Type::primitive_type_builder(name, physical).with_repetition(repetition).with_logical_type(logical)
        };
        let instant = |is_utc, unit| leaf(Physical::INT64, Some(LogicalType::timestamp(is_utc, unit)));
        let builder = match data_type {
            DataType::Array { element, .. } => {
                let (middle, inner) = if self.is_legacy { ("bag", "array") } else { ("list", "element") };
                let elements = group(
                    middle,
                    Repetition::REPEATED,
                    None,
                    vec![self.column(inner, element, Repetition::OPTIONAL)?],
                )?;
                return group(name, repetition, Some(LogicalType::List), vec![elements]);
            }
            DataType::Map { key, value, .. } => {
                let pair = vec![
                    self.column("key", key, Repetition::REQUIRED)?,
                    self.column("value", value, Repetition::OPTIONAL)?,
                ];
                return group(
                    name,
                    repetition,
                    Some(LogicalType::Map),
                    vec![group("key_value", Repetition::REPEATED, None, pair)?],
                );
            }
            DataType::Struct(fields) => return group(name, repetition, None, self.columns(fields)?),
            DataType::Variant => {
                let part = |name| self.column(name, &DataType::Binary, Repetition::REQUIRED);
                let parts = vec![part("value")?, part("metadata")?];
                return group(name, repetition, Some(LogicalType::variant(Some(1))), parts);
            }
            DataType::Null => leaf(Physical::INT32, Some(LogicalType::Unknown)),
            DataType::Boolean => leaf(Physical::BOOLEAN, None),
            DataType::Byte => leaf(Physical::INT32, Some(LogicalType::integer(8, true))),
            DataType::Short => leaf(Physical::INT32, Some(LogicalType::integer(16, true))),
            DataType::Int | DataType::YearMonthInterval(..) => leaf(Physical::INT32, None),
            DataType::Long | DataType::DayTimeInterval(..) => leaf(Physical::INT64, None),
            DataType::Float => leaf(Physical::FLOAT, None),
            DataType::Double => leaf(Physical::DOUBLE, None),
            &DataType::Decimal(precision, scale) => {
                let logical = Some(LogicalType::decimal(scale.into(), precision.into()));
                let bytes = (10_u128.pow(precision.into()).ilog2() + 2).div_ceil(8);
                let builder = match precision {
                    ..=9 if !self.is_legacy => leaf(Physical::INT32, logical),
                    ..=18 if !self.is_legacy => leaf(Physical::INT64, logical),
                    _ => leaf(Physical::FIXED_LEN_BYTE_ARRAY, logical).with_length(bytes as i32),
                };
                builder.with_precision(precision.into()).with_scale(scale.into())
            }
            DataType::String | DataType::Collated(_) | DataType::Char(_) | DataType::Varchar(_) => {
                leaf(Physical::BYTE_ARRAY, Some(LogicalType::String))
            }
            DataType::Binary => leaf(Physical::BYTE_ARRAY, None),
            DataType::Date => leaf(Physical::INT32, Some(LogicalType::Date)),
            DataType::Time(7..) => leaf(Physical::INT64, Some(LogicalType::time(false, TimeUnit::NANOS))),
            DataType::Time(_) => leaf(Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS))),
            DataType::Timestamp => match self.timestamps {
                Timestamps::Int96 => leaf(Physical::INT96, None),
                Timestamps::Micros => instant(true, TimeUnit::MICROS),
                Timestamps::Millis => instant(true, TimeUnit::MILLIS),
            },
            DataType::TimestampNtz => instant(false, TimeUnit::MICROS),
            &DataType::NanoTimestamp { zoned, .. } => instant(zoned, TimeUnit::NANOS),
            DataType::Spatial(kind) => {
                let logical = match kind.is_geography {
                    true => LogicalType::geography(Some(kind.crs()), Some(EdgeInterpolationAlgorithm::SPHERICAL)),
                    false => LogicalType::geometry(Some(kind.crs())),
                };
                leaf(Physical::BYTE_ARRAY, Some(logical))
            }
            DataType::CalendarInterval => return Err(ParquetError::NYI(data_type.sql())),
        };
        builder.build().map(Arc::new)
    }

    /// The values that are stored for an array, in the shape of its column.
    #[recursive::recursive]
    pub fn stored(self, array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
        let field = |name: &str, array: &ArrayRef, nullable| ArrowField::new(name, array.data_type().clone(), nullable);
        let nulls = array.nulls().cloned();
        Ok(match data_type {
            DataType::Array { element, .. } => {
                let list = array.as_list::<i32>();
                let values = self.stored(list.values(), element)?;
                let element = field("element", &values, true).into();
                Arc::new(ListArray::try_new(element, list.offsets().clone(), values, nulls).or_fulmen()?)
            }
            DataType::Map { key, value, .. } => {
                let map = array.as_map();
                let (keys, values) = (self.stored(map.keys(), key)?, self.stored(map.values(), value)?);
                let pair = Fields::from(vec![field("key", &keys, false), field("value", &values, true)]);
                let entries = StructArray::try_new(pair.clone(), vec![keys, values], None).or_fulmen()?;
                let entry = ArrowField::new_struct("key_value", pair, false).into();
                Arc::new(MapArray::try_new(entry, map.offsets().clone(), entries, nulls, false).or_fulmen()?)
            }
            DataType::Struct(fields) => {
                let pairs = array.as_struct().columns().iter().zip(fields.iter());
                let children =
                    pairs.map(|(child, own)| self.stored(child, &own.data_type)).collect::<Result<Vec<_>>>()?;
                let fields = children.iter().zip(fields.iter()).map(|(child, own)| field(&own.name, child, true));
                Arc::new(StructArray::try_new(fields.collect(), children, nulls).or_fulmen()?)
            }
            DataType::Variant => {
                let parts = array.as_struct().columns().to_vec();
                let fields = vec![field("value", &parts[0], false), field("metadata", &parts[1], false)];
                Arc::new(StructArray::try_new(fields.into(), parts, nulls).or_fulmen()?)
            }
            DataType::YearMonthInterval(..) => {
                Arc::new(array.as_primitive::<IntervalYearMonthType>().reinterpret_cast::<Int32Type>())
            }
            DataType::Spatial(_) => struct_field(array, 1)?,
            DataType::NanoTimestamp { .. } => {
                Arc::new(array.as_primitive::<Decimal128Type>().try_unary::<_, Int64Type, _>(|nanos| {
                    i64::try_from(nanos).map_err(|_| {
                        DATETIME_OVERFLOW.error("Parquet holds timestamps with nanoseconds only from 1677 to 2262.")
                    })
                })?)
            }
            DataType::Time(..=6) => Arc::new(
                array.as_primitive::<Time64NanosecondType>().unary::<_, Time64MicrosecondType>(|nanos| nanos / 1000),
            ),
            DataType::Date => Arc::new(self.calendars.days(array.as_primitive(), Direction::Write)?),
            DataType::Timestamp => {
                let is_int96 = self.timestamps == Timestamps::Int96;
                let micros = self.calendars.micros(array.as_primitive(), is_int96, Direction::Write)?;
                match self.timestamps {
                    Timestamps::Millis => {
                        Arc::new(micros.unary::<_, TimestampMillisecondType>(|at| at.div_euclid(1000)))
                    }
                    _ => Arc::new(micros),
                }
            }
            _ => array.clone(),
        })
    }
}
