//! Casts from dates, timestamps and intervals.

use arrow::array::{ArrayRef, new_null_array};
use fulmen_common::{DataType as T, DayTimeField, Result};

use super::Cast;
use crate::Value;
use crate::arrow_types::to_arrow;
use crate::kernels::calendar::{MICROS_PER_SECOND, NANOS_PER_SECOND, micros_in, months_in, truncate_time};
use crate::kernels::text::{write_date, write_time, write_timestamp};
use crate::kernels::{Input, Zone, decimal, parse};

impl<'a> Cast<'a> {
    pub(super) fn temporal(&self) -> Result<ArrayRef> {
        let zone_of = |data_type: &T| if *data_type == T::Timestamp { self.zone } else { Zone::UTC };
        let (from_zone, to_zone) = (zone_of(self.from), zone_of(self.to));
        let checked = |result, value| self.strict().require(result, || self.overflow(Value::Integer(value)));
        let seconds = |micros: i64| micros as f64 / MICROS_PER_SECOND as f64;
        match (self.from, self.to) {
            (T::Date, T::String) => self.batch.try_write(|days: i32, out| Ok(write_date(out, days.into()).ok())),
            (T::Time(_), T::String) => self.batch.try_write(|nanos: i64, out| Ok(write_time(out, nanos).ok())),
            (_, T::String) => self.batch.try_write(|micros: i64, out| Ok(write_timestamp(out, micros, from_zone).ok())),
            (from, &T::Time(digits)) if from.is_string() => {
                self.parse_with(|text| Some(truncate_time(parse::time(text)?, digits)))
            }
            (T::Time(_), &T::Time(digits)) => self.batch.map(|nanos: i64| truncate_time(nanos, digits)),
            (_, &T::Time(digits)) => {
                self.batch.map(|micros: i64| truncate_time(from_zone.split(micros).1 * 1000, digits))
            }
            (T::Time(_), &T::Decimal(precision, scale)) => self.batch.try_map(|nanos: i64| {
                let seconds = decimal::rescale(nanos.into(), 9, (precision, scale));
                self.mode.require(seconds, || self.out_of_range(Value::Integer(nanos)))
            }),
            (T::Time(_), _) => self.integral(|nanos: i64| {
                self.mode.require(self.in_range(nanos / NANOS_PER_SECOND), || self.overflow(Value::Integer(nanos)))
            }),
            (T::Date, T::Timestamp | T::TimestampNtz) => {
                self.batch.try_map(|days: i32| checked(to_zone.instant(days.into(), 0), days.into()))
            }
            (T::Date, to) if to.is_numeric() || *to == T::Boolean => Ok(new_null_array(&to_arrow(to), self.batch.rows)),
            (T::Timestamp | T::TimestampNtz, T::Date) => self.batch.map(|micros: i64| from_zone.split(micros).0 as i32),
            (T::Timestamp | T::TimestampNtz, T::Timestamp | T::TimestampNtz) => self.batch.try_map(|micros: i64| {
                let (days, time) = from_zone.split(micros);
                checked(to_zone.instant(days, time), micros)
            }),
            (T::Timestamp, T::Boolean) => self.batch.map(|micros: i64| micros != 0),
            (T::Timestamp, T::Double) => self.batch.map(seconds),
            (T::Timestamp, T::Float) => self.batch.map(|micros: i64| seconds(micros) as f32),
            (T::Timestamp, &T::Decimal(precision, scale)) => self.batch.try_map(|micros: i64| {
                let unscaled =
                    decimal::from_f64(seconds(micros), scale).filter(|&value| decimal::fits(value, precision));
                self.mode.require(unscaled, || self.out_of_range(Value::Integer(micros)))
            }),
            (T::Timestamp, to) if to.is_integral() => self.integral(|micros: i64| {
                let whole = self.in_range(micros.div_euclid(MICROS_PER_SECOND));
                self.mode.require(whole, || self.overflow(Value::Integer(micros)))
            }),
            (T::YearMonthInterval(..), &T::YearMonthInterval(_, end)) => {
                self.batch.map(|months: i32| months - months % months_in(end) as i32)
            }
            (T::DayTimeInterval(..), T::DayTimeInterval(_, DayTimeField::Second)) => Ok(self.array.clone()),
            (T::DayTimeInterval(..), &T::DayTimeInterval(_, end)) => {
                self.batch.map(|micros: i64| micros - micros % micros_in(end))
            }
            (&T::YearMonthInterval(_, end), _) => self.count_units::<i32>(months_in(end), 0),
            (T::DayTimeInterval(_, DayTimeField::Second), T::Decimal(..)) => self.count_units::<i64>(1, 6),
            (&T::DayTimeInterval(_, end), _) => self.count_units::<i64>(micros_in(end), 0),
            _ => Err(self.unsupported()),
        }
    }

    /// An interval as a number of `unit`s, which is a decimal of the given scale.
    fn count_units<I: Input<'a> + Into<i64> + Copy>(&self, unit: i64, scale: u8) -> Result<ArrayRef> {
        match *self.to {
            T::Decimal(precision, to_scale) => self.batch.try_map(|value: I| {
                let count = decimal::rescale((value.into() / unit).into(), scale, (precision, to_scale));
                self.strict().require(count, || self.out_of_range(Value::Integer(value.into())))
            }),
            T::Byte | T::Short | T::Int | T::Long => self.integral(|value: I| {
                self.strict()
                    .require(self.in_range(value.into() / unit), || self.overflow(Value::Integer(value.into())))
            }),
            _ => Err(self.unsupported()),
        }
    }
}
