//! Casts from numbers and booleans.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType as Arrow;
use fulmen_common::{DataType as T, Error, Result};

use super::Cast;
use crate::arrow_types::to_arrow;
use crate::kernels::calendar::{MICROS_PER_SECOND, micros_in, months_in};
use crate::kernels::errors::{cast_invalid_input, cast_overflow, decimal_out_of_range};
use crate::kernels::text::value_text;
use crate::kernels::{Batch, Input, decimal, primitive_array, primitive_values};
use crate::{EvalMode, OrFulmen, Value};

impl<'a> Cast<'a> {
    /// Builds an integral result. `convert` may give any value, which is then cut to the result's width.
    pub(super) fn integral<I: Input<'a>>(&self, convert: impl Fn(I) -> Result<Option<i64>>) -> Result<ArrayRef> {
        match self.to {
            T::Byte => self.batch.try_map(|value: I| Ok(convert(value)?.map(|value| value as i8))),
            T::Short => self.batch.try_map(|value: I| Ok(convert(value)?.map(|value| value as i16))),
            T::Int | T::YearMonthInterval(..) => {
                self.batch.try_map(|value: I| Ok(convert(value)?.map(|value| value as i32)))
            }
            _ => self.batch.try_map(convert),
        }
    }

    /// The value, if the result's width holds it.
    pub(super) fn in_range(&self, value: impl Into<i128>) -> Option<i64> {
        let value = value.into();
        (-self.integral_limit()..self.integral_limit()).contains(&value).then_some(value as i64)
    }

    fn integral_limit(&self) -> i128 {
        match self.to {
            T::Byte => 1 << 7,
            T::Short => 1 << 15,
            T::Int | T::YearMonthInterval(..) => 1 << 31,
            _ => 1 << 63,
        }
    }

    pub(super) fn overflow(&self, value: Value) -> Error {
        cast_overflow(value_text(&value, self.from, "UTC"), self.from, self.to)
    }

    pub(super) fn out_of_range(&self, value: Value) -> Error {
        decimal_out_of_range(value_text(&value, self.from, "UTC"), self.to)
    }

    /// The mode of casts from and to intervals, which raise errors even with ANSI mode off.
    pub(super) fn strict(&self) -> EvalMode {
        if self.mode == EvalMode::Try { EvalMode::Try } else { EvalMode::Ansi }
    }

    fn through_arrow(&self, to: &Arrow) -> Result<ArrayRef> {
        arrow::compute::cast(self.array, to).or_fulmen()
    }

    pub(super) fn integers(&self) -> Result<ArrayRef> {
        let width = |data_type: &T| to_arrow(data_type).primitive_width().unwrap_or(0);
        let widens = self.to.is_integral() && width(self.from) <= width(self.to);
        if widens || self.to.is_floating() || *self.to == T::Boolean {
            return self.through_arrow(&to_arrow(self.to));
        }
        let longs = [self.through_arrow(&Arrow::Int64)?];
        let job = Cast { batch: Batch { args: &longs, ..self.batch }, ..*self };
        let in_units = |unit: i64| {
            job.integral(|value: i64| {
                let scaled = job.in_range(i128::from(value) * i128::from(unit));
                job.strict().require(scaled, || job.overflow(Value::Integer(value)))
            })
        };
        match *self.to {
            T::Byte | T::Short | T::Int => job.integral(|value: i64| match self.mode {
                EvalMode::Legacy => Ok(Some(value)),
                mode => mode.require(job.in_range(value), || job.overflow(Value::Integer(value))),
            }),
            T::Decimal(precision, scale) => {
                job.scale_up::<i64>(0, (precision, scale), |value| Value::Integer(value as i64))
            }
            T::Timestamp if *self.from == T::Boolean => job.batch.map(|value: i64| value),
            T::Timestamp => job.batch.map(|seconds: i64| seconds.saturating_mul(MICROS_PER_SECOND)),
            T::Binary => job.batch.map(|value: i64| value.to_be_bytes()[8 - width(self.from)..].to_vec()),
            T::YearMonthInterval(_, end) => in_units(months_in(end)),
            T::DayTimeInterval(_, end) => in_units(micros_in(end)),
            _ => Err(self.unsupported()),
        }
    }

    /// To a decimal; in one pass over the batch when the scale does not shrink and every value fits.
    fn scale_up<I>(&self, scale: u8, to: (u8, u8), original: fn(i128) -> Value) -> Result<ArrayRef>
    where
        I: Input<'a> + arrow::datatypes::ArrowNativeType + Into<i128>,
    {
        let array = self.batch.arg(0)?;
        if let Some(shift) = to.1.checked_sub(scale) {
            let values = primitive_values::<I>(array)?;
            let (factor, digits) = (decimal::pow10(shift), to.0.saturating_sub(shift));
            if values.iter().fold(true, |all, &value| all & decimal::fits(value.into(), digits)) {
                let scaled: Vec<i128> = values.iter().map(|&value| value.into() * factor).collect();
                return primitive_array(scaled, array.nulls().cloned(), self.to);
            }
        }
        self.batch.try_map(|value: I| {
            self.mode.require(decimal::rescale(value.into(), scale, to), || self.out_of_range(original(value.into())))
        })
    }

    pub(super) fn floats(&self) -> Result<ArrayRef> {
        let doubles = [self.through_arrow(&Arrow::Float64)?];
        let job = Cast { batch: Batch { args: &doubles, ..self.batch }, ..*self };
        // Java compares with the largest value as a double, so 2^63 counts as a long.
        let truncated = |value: f64| {
            let limit = job.integral_limit();
            (value.trunc() >= -limit as f64 && value.trunc() <= (limit - 1) as f64).then_some(value as i64)
        };
        match *self.to {
            T::Double => Ok(doubles[0].clone()),
            T::Float => job.batch.map(|value: f64| value as f32),
            T::Boolean => job.batch.map(|value: f64| value != 0.0),
            T::Byte | T::Short | T::Int | T::Long => job.integral(|value: f64| match self.mode {
                EvalMode::Legacy if *self.to == T::Long => Ok(Some(value as i64)),
                EvalMode::Legacy => Ok(Some((value as i32).into())),
                mode => mode.require(truncated(value), || job.overflow(Value::float(value))),
            }),
            T::Decimal(precision, scale) => job.batch.try_map(|value: f64| {
                if !value.is_finite() {
                    return Ok(None);
                }
                let unscaled = decimal::from_f64(value, scale).filter(|&unscaled| decimal::fits(unscaled, precision));
                self.mode.require(unscaled, || job.out_of_range(Value::float(value)))
            }),
            T::Timestamp => job.batch.try_map(|seconds: f64| {
                let micros = seconds * MICROS_PER_SECOND as f64;
                match self.mode {
                    mode if !seconds.is_finite() => mode.fail(|| cast_invalid_input(seconds, self.from, self.to)),
                    EvalMode::Legacy => Ok(Some(micros as i64)),
                    mode => mode.require(truncated(micros), || job.overflow(Value::float(seconds))),
                }
            }),
            _ => Err(self.unsupported()),
        }
    }

    pub(super) fn decimals(&self, scale: u8) -> Result<ArrayRef> {
        let in_units = |unit: i64| {
            let multiply = decimal::Operation::new(crate::ArithmeticOp::Multiply, scale, 0, 0);
            self.integral(|value: i128| {
                let scaled = multiply.apply(value, unit.into()).and_then(|scaled| self.in_range(scaled));
                self.strict().require(scaled, || self.overflow(Value::Decimal(value)))
            })
        };
        match *self.to {
            T::Decimal(precision, to_scale) => self.scale_up::<i128>(scale, (precision, to_scale), Value::Decimal),
            T::Double => self.batch.map(|value: i128| decimal::to_f64(value, scale)),
            T::Float => self.batch.map(|value: i128| decimal::to_f32(value, scale)),
            T::Boolean => self.batch.map(|value: i128| value != 0),
            T::Byte | T::Short | T::Int | T::Long => self.integral(|value: i128| {
                let whole = decimal::truncated_quotient(value, decimal::pow10(scale));
                match self.mode {
                    EvalMode::Legacy => Ok(Some(whole as i64)),
                    mode => mode.require(self.in_range(whole), || self.overflow(Value::Decimal(value))),
                }
            }),
            T::Timestamp => self.batch.map(|value: i128| match scale.checked_sub(6) {
                Some(extra) => (value / decimal::pow10(extra)) as i64,
                None => value.wrapping_mul(decimal::pow10(6 - scale)) as i64,
            }),
            T::YearMonthInterval(_, end) => in_units(months_in(end)),
            T::DayTimeInterval(_, end) => in_units(micros_in(end)),
            _ => Err(self.unsupported()),
        }
    }
}
