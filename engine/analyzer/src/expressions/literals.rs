//! Literals.

use fulmen_ast::Literal;
use fulmen_common::settings::LEGACY_INTERVAL;
use fulmen_common::{DataType, Error, Result};
use fulmen_functions::{Typer, fold};
use fulmen_plan::kernels::calendar::MICROS_PER_DAY;
use fulmen_plan::{Expr, Value};

use crate::errors;

pub(super) fn literal(typer: &Typer, literal: &Literal) -> Result<Expr> {
    let (value, data_type) = match *literal {
        Literal::Null => (Value::Null, DataType::Null),
        Literal::Boolean(value) => (Value::Boolean(value), DataType::Boolean),
        Literal::Byte(value) => (Value::Integer(value.into()), DataType::Byte),
        Literal::Short(value) => (Value::Integer(value.into()), DataType::Short),
        Literal::Int(value) => (Value::Integer(value.into()), DataType::Int),
        Literal::Long(value) => (Value::Integer(value), DataType::Long),
        Literal::Float(value) => (Value::float(value.into()), DataType::Float),
        Literal::Double(value) => (Value::float(value), DataType::Double),
        Literal::Decimal { unscaled, precision, scale } => {
            (Value::Decimal(unscaled), DataType::Decimal(precision, scale))
        }
        Literal::String(ref text) => return Ok(super::string(text)),
        Literal::Binary(ref bytes) => (Value::Binary(bytes.as_slice().into()), DataType::Binary),
        Literal::Timestamp(ref text) => return temporal(typer, text, &typer.timestamp_literal_type(text)),
        Literal::Temporal { ref text, ref data_type } => return temporal(typer, text, data_type),
        Literal::YearMonthInterval { months, start, end } => {
            (Value::Integer(months.into()), DataType::YearMonthInterval(start, end))
        }
        Literal::DayTimeInterval { micros, start, end } => {
            (Value::Integer(micros), DataType::DayTimeInterval(start, end))
        }
        Literal::CalendarInterval { months, days, micros } => {
            (Value::CalendarInterval { months, days, micros }, DataType::CalendarInterval)
        }
        Literal::Analyzed(ref expr) => {
            return expr.downcast_ref().cloned().ok_or_else(|| Error::internal("An embedded literal is not one"));
        }
    };
    Ok(Expr::literal(value, data_type))
}

fn temporal(typer: &Typer, text: &str, data_type: &DataType) -> Result<Expr> {
    let message = || format!("'{text}' is not a valid {}.", data_type.sql());
    if !matches!(data_type, DataType::YearMonthInterval(..) | DataType::DayTimeInterval(..)) {
        let literal =
            typer.datetime_literal(text, data_type).ok_or_else(|| errors::INVALID_TYPED_LITERAL.error(message()))?;
        return typer.with_nanos(literal, text);
    }
    match fold(&typer.try_cast(super::string(text), data_type)?)? {
        Some(Value::Integer(count)) if typer.settings.flag(&LEGACY_INTERVAL) => {
            let (months, micros) =
                if matches!(data_type, DataType::YearMonthInterval(..)) { (count, 0) } else { (0, count) };
            let (months, days) = (months as i32, (micros / MICROS_PER_DAY) as i32);
            Ok(Expr::literal(
                Value::CalendarInterval { months, days, micros: micros % MICROS_PER_DAY },
                DataType::CalendarInterval,
            ))
        }
        Some(value) if !value.is_null() => Ok(Expr::literal(value, data_type.clone())),
        _ => Err(errors::INVALID_INTERVAL.error(message())),
    }
}
