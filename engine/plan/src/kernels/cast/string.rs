//! Casts from and to strings.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use fulmen_common::{DataType as T, Error, MAX_DECIMAL_PRECISION, Result};

use super::Cast;
use crate::kernels::errors::{
    INVALID_INTERVAL_FORMAT, INVALID_YEAR_MONTH_FORMAT, NUMERIC_OUT_OF_SUPPORTED_RANGE, cast_invalid_input,
    decimal_out_of_range,
};
use crate::kernels::text::{Style, Text, write_decimal, write_float};
use crate::kernels::{Bytes, Output, decimal, parse};
use crate::{EvalMode, scalar};

impl Cast<'_> {
    pub(super) fn format(&self) -> Result<ArrayRef> {
        let (batch, is_legacy) = (self.batch, self.mode == EvalMode::Legacy);
        let written = |outcome: std::fmt::Result| outcome.map(Some).map_err(Error::internal);
        match *self.from {
            T::Boolean => batch.map(|value: bool| if value { "true" } else { "false" }),
            T::Byte => batch.write(write_integer::<i8>),
            T::Short => batch.write(write_integer::<i16>),
            T::Int => batch.write(write_integer::<i32>),
            T::Long => batch.write(write_integer::<i64>),
            T::Float => batch.try_write(|value: f32, output| written(write_float(output, value))),
            T::Double => batch.try_write(|value: f64, output| written(write_float(output, value))),
            T::Decimal(_, scale) => {
                batch.try_write(|value: i128, output| written(write_decimal(output, value, scale, is_legacy)))
            }
            T::Binary => batch.try_map(|bytes: &[u8]| {
                let refusal = "strings that are not UTF-8; make_valid_utf8 replaces the bytes that are not";
                std::str::from_utf8(bytes).map(Some).map_err(|_| Error::unsupported(refusal))
            }),
            _ => batch.write_rows(|row, output| {
                let (value, style) =
                    (scalar::read(self.array, row)?, if is_legacy { Style::LegacyCast } else { Style::Cast });
                let text = Text { value: &value, data_type: self.from, zone: self.zone, style };
                Ok((!value.is_null()).then(|| output.push_display(text)))
            }),
        }
    }

    pub(super) fn parse(&self) -> Result<ArrayRef> {
        match *self.to {
            T::Binary => Ok(Arc::new(self.array.as_string_view().clone().to_binary_view())),
            T::Boolean => self.parse_with(parse::boolean),
            T::Byte | T::Short | T::Int | T::Long => self.integral(|text: &str| {
                let value = parse::integer(text, self.mode == EvalMode::Legacy).and_then(|value| self.in_range(value));
                self.mode.require(value, || self.invalid(text))
            }),
            T::Float => self.parse_with(parse::float::<f32>),
            T::Double => self.parse_with(parse::float::<f64>),
            T::Decimal(precision, scale) => self.batch.try_map(|text: &str| self.parse_decimal(text, precision, scale)),
            T::Date => self.parse_with(parse::date),
            T::Timestamp => self.parse_with(|text| parse::timestamp(text, self.zone)),
            T::TimestampNtz => self.parse_with(|text| parse::timestamp_ntz(text).map(|(micros, _)| micros)),
            T::YearMonthInterval(start, end) => {
                self.parse_interval(|text| parse::year_month_interval(text, start, end))
            }
            T::DayTimeInterval(start, end) => self.parse_interval(|text| parse::day_time_interval(text, start, end)),
            T::CalendarInterval => self.batch.try_map(|text: &str| Ok(parse::calendar_interval(text))),
            _ => Err(self.unsupported()),
        }
    }

    fn invalid(&self, text: &str) -> Error {
        cast_invalid_input(format_args!("'{text}'"), self.from, self.to)
    }

    pub(super) fn parse_with<O: Output>(&self, parser: impl Fn(&str) -> Option<O>) -> Result<ArrayRef> {
        self.batch.try_map(|text: &str| self.mode.require(parser(text), || self.invalid(text)))
    }

    fn parse_interval<O: Output>(&self, parser: impl Fn(&str) -> Option<O>) -> Result<ArrayRef> {
        self.batch.try_map(|text: &str| {
            let condition =
                if let T::DayTimeInterval(..) = self.to { INVALID_INTERVAL_FORMAT } else { INVALID_YEAR_MONTH_FORMAT };
            let error = || condition.error(format!("'{text}' is not a valid \"{}\".", self.to.sql()));
            self.strict().require(parser(text), error)
        })
    }

    fn parse_decimal(&self, text: &str, precision: u8, scale: u8) -> Result<Option<i128>> {
        let respelled;
        let number = match parse::decimal(text) {
            None if !text.is_ascii() => {
                respelled = parse::with_ascii_digits(text);
                parse::decimal(&respelled)
            }
            number => number,
        };
        let Some(number) = number else { return self.mode.fail(|| self.invalid(text)) };
        self.mode.require(number.unscaled(scale).filter(|&value| decimal::fits(value, precision)), || {
            if number.whole_digits() > MAX_DECIMAL_PRECISION.into() {
                return NUMERIC_OUT_OF_SUPPORTED_RANGE.error(format!("{text} has more than 38 whole digits."));
            }
            decimal_out_of_range(text, self.to)
        })
    }
}

#[inline]
fn write_integer<N: itoa::Integer>(value: N, output: &mut Bytes) {
    output.push_str(itoa::Buffer::new().format(value));
}
