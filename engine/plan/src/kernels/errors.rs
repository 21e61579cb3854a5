//! The errors that kernels raise.

use std::fmt::Display;

use fulmen_common::ErrorKind::{Analysis, Arithmetic, DateTime, IllegalArgument, NumberFormat, Runtime};
use fulmen_common::{Condition, DataType, Error, Result};

use crate::EvalMode;

pub const ARITHMETIC_OVERFLOW: Condition = Condition::new("ARITHMETIC_OVERFLOW", "22003", Arithmetic);
pub const BINARY_ARITHMETIC_OVERFLOW: Condition = Condition::new("BINARY_ARITHMETIC_OVERFLOW", "22003", Arithmetic);
pub const CAST_OVERFLOW: Condition = Condition::new("CAST_OVERFLOW", "22003", Arithmetic);
pub const DATETIME_OVERFLOW: Condition = Condition::new("DATETIME_OVERFLOW", "22008", Arithmetic);
pub const DIVIDE_BY_ZERO: Condition = Condition::new("DIVIDE_BY_ZERO", "22012", Arithmetic);
pub const ESCAPE_AT_THE_END: Condition = Condition::new("INVALID_FORMAT.ESC_AT_THE_END", "42601", Analysis);
pub const ESCAPE_IN_THE_MIDDLE: Condition = Condition::new("INVALID_FORMAT.ESC_IN_THE_MIDDLE", "42601", Analysis);
pub const INTERVAL_OVERFLOW: Condition =
    Condition::new("INTERVAL_ARITHMETIC_OVERFLOW.WITH_SUGGESTION", "22015", Arithmetic);
pub const INVALID_INTERVAL_FORMAT: Condition =
    Condition::new("INVALID_INTERVAL_FORMAT.UNMATCHED_FORMAT_STRING_WITH_NOTICE", "22006", IllegalArgument);
pub const INVALID_YEAR_MONTH_FORMAT: Condition =
    Condition::new("INVALID_INTERVAL_FORMAT.UNMATCHED_FORMAT_STRING", "22006", IllegalArgument);
pub const INVALID_TIMEZONE: Condition = Condition::new("INVALID_TIMEZONE", "22009", DateTime);
pub const NUMERIC_OUT_OF_SUPPORTED_RANGE: Condition =
    Condition::new("NUMERIC_OUT_OF_SUPPORTED_RANGE", "22003", Arithmetic);
pub const NUMERIC_VALUE_OUT_OF_RANGE: Condition =
    Condition::new("NUMERIC_VALUE_OUT_OF_RANGE.WITH_SUGGESTION", "22003", Arithmetic);
pub const REMAINDER_BY_ZERO: Condition = Condition::new("REMAINDER_BY_ZERO", "22012", Arithmetic);

impl EvalMode {
    /// The outcome for a row that has no valid result: the error in ANSI mode, and otherwise null.
    pub fn fail<T>(self, error: impl FnOnce() -> Error) -> Result<Option<T>> {
        if self == Self::Ansi { Err(error()) } else { Ok(None) }
    }

    /// Passes a value on, and treats `None` as [`Self::fail`] does.
    pub fn require<T>(self, value: Option<T>, error: impl FnOnce() -> Error) -> Result<Option<T>> {
        if value.is_some() { Ok(value) } else { self.fail(error) }
    }
}

fn advice(function: &str) -> String {
    format!("Use `{function}` to get NULL instead, or set \"spark.sql.ansi.enabled\" to \"false\".")
}

pub fn divide_by_zero() -> Error {
    DIVIDE_BY_ZERO.error(format!("Division by zero. {}", advice("try_divide")))
}

pub fn remainder_by_zero() -> Error {
    REMAINDER_BY_ZERO.error(format!("Remainder of a division by zero. {}", advice("try_mod")))
}

/// `alternative` is the function that gives null instead.
pub fn overflow(data_type: &DataType, alternative: &str) -> Error {
    let condition = match data_type {
        DataType::Byte | DataType::Short => BINARY_ARITHMETIC_OVERFLOW,
        DataType::Decimal(..) => NUMERIC_VALUE_OUT_OF_RANGE,
        DataType::YearMonthInterval(..) | DataType::DayTimeInterval(..) => INTERVAL_OVERFLOW,
        _ => ARITHMETIC_OVERFLOW,
    };
    condition.error(format!("The result overflows the type \"{}\". {}", data_type.sql(), advice(alternative)))
}

/// What an ANSI sum with a result of this type raises.
pub fn sum_overflow(data_type: &DataType) -> Error {
    match data_type {
        DataType::Decimal(..) => ARITHMETIC_OVERFLOW.error(format!(
            "The sum overflows the type \"{}\". {}",
            data_type.sql(),
            advice("try_sum")
        )),
        _ => overflow(data_type, "try_sum"),
    }
}

pub fn datetime_overflow() -> Error {
    DATETIME_OVERFLOW.error("The date or time is outside the supported range.")
}

pub(super) fn cast_overflow(value: impl Display, from: &DataType, to: &DataType) -> Error {
    let (from, to) = (from.sql(), to.sql());
    CAST_OVERFLOW.error(format!("The \"{from}\" value {value} overflows the type \"{to}\". {}", advice("try_cast")))
}

pub(super) fn decimal_out_of_range(value: impl Display, to: &DataType) -> Error {
    NUMERIC_VALUE_OUT_OF_RANGE.error(format!("{value} does not fit the type \"{}\". {}", to.sql(), advice("try_cast")))
}

pub(super) fn cast_invalid_input(value: impl Display, from: &DataType, to: &DataType) -> Error {
    let kind = match to {
        DataType::Date | DataType::Timestamp | DataType::TimestampNtz => DateTime,
        DataType::Boolean => Runtime,
        _ => NumberFormat,
    };
    let (from, to) = (from.sql(), to.sql());
    Condition::new("CAST_INVALID_INPUT", "22018", kind)
        .error(format!("The \"{from}\" value {value} is not a valid \"{to}\". {}", advice("try_cast")))
}
