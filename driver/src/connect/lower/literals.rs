//! Literals.

use fulmen_analyzer::embed_literal;
use fulmen_ast::{self as ast, Literal};
use fulmen_common::{DataType, DayTimeField, Result, YearMonthField};
use fulmen_plan::Value;
use itertools::Itertools;

use crate::connect::conditions::{invalid_plan, required, unsupported_variant};
use crate::connect::proto::expression::Literal as Message;
use crate::connect::proto::expression::literal::{Decimal, LiteralType};
use crate::connect::types::{checked_decimal, from_proto};

pub fn literal(message: &Message) -> Result<ast::Expr> {
    let literal = match required(message.literal_type.as_ref(), "literal")? {
        LiteralType::Null(data_type) => match from_proto(data_type)? {
            DataType::Null => Literal::Null,
            data_type => return Ok(embed_literal(Value::Null, data_type)),
        },
        LiteralType::Boolean(value) => Literal::Boolean(*value),
        LiteralType::Byte(value) => Literal::Byte(*value as i8),
        LiteralType::Short(value) => Literal::Short(*value as i16),
        LiteralType::Integer(value) => Literal::Int(*value),
        LiteralType::Long(value) => Literal::Long(*value),
        LiteralType::Float(value) => Literal::Float(*value),
        LiteralType::Double(value) => Literal::Double(*value),
        LiteralType::Decimal(value) => decimal(value)?,
        LiteralType::String(value) => Literal::String(value.clone()),
        LiteralType::Binary(value) => Literal::Binary(value.to_vec()),
        LiteralType::Date(days) => return Ok(embed_literal(Value::Integer((*days).into()), DataType::Date)),
        LiteralType::Timestamp(micros) => return Ok(embed_literal(Value::Integer(*micros), DataType::Timestamp)),
        LiteralType::TimestampNtz(micros) => return Ok(embed_literal(Value::Integer(*micros), DataType::TimestampNtz)),
        LiteralType::YearMonthInterval(months) => {
            Literal::YearMonthInterval { months: *months, start: YearMonthField::Year, end: YearMonthField::Month }
        }
        LiteralType::DayTimeInterval(micros) => {
            Literal::DayTimeInterval { micros: *micros, start: DayTimeField::Day, end: DayTimeField::Second }
        }
        LiteralType::CalendarInterval(interval) => {
            Literal::CalendarInterval { months: interval.months, days: interval.days, micros: interval.microseconds }
        }
        LiteralType::Array(array) if !array.elements.is_empty() => {
            return Ok(ast::Expr::call("array", array.elements.iter().map(literal).try_collect()?));
        }
        other => return Err(unsupported_variant("literal", other)),
    };
    Ok(literal.into())
}

/// The type is the wider of the value's own and the declared one, field by field.
fn decimal(message: &Decimal) -> Result<Literal> {
    let invalid = || invalid_plan(format_args!("'{}' is not a decimal", message.value));
    let (mantissa, exponent) = message.value.split_once(['e', 'E']).unwrap_or((&message.value, "0"));
    let exponent = i32::from(exponent.parse::<i16>().map_err(|_| invalid())?);
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().map_err(|_| invalid())?;
    let own_scale = fraction.len() as i32 - exponent;
    let own_precision = digits.unsigned_abs().checked_ilog10().unwrap_or(0) as i32 + 1 + (-own_scale).max(0);
    let scale = own_scale.max(message.scale()).max(0);
    let precision = own_precision.max(message.precision()).max(scale);
    checked_decimal(precision, scale)?;
    let unscaled = 10_i128.checked_pow((scale - own_scale) as u32).and_then(|factor| digits.checked_mul(factor));
    let fits = |unscaled: &i128| unscaled.unsigned_abs() < 10_u128.pow(precision as u32);
    let unscaled = unscaled.filter(fits).ok_or_else(invalid)?;
    Ok(Literal::Decimal { unscaled, precision: precision as u8, scale: scale as u8 })
}
