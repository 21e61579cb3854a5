//! Literals.

use fulmen_analyzer::embed_literal;
use fulmen_ast::{self as ast, Literal};
use fulmen_common::{DataType, DayTimeField, Error, Result, YearMonthField};
use fulmen_plan::Value;
use itertools::Itertools;

use crate::connect::conditions::{invalid_plan, required, unsupported_variant};
use crate::connect::proto::expression::Literal as Message;
use crate::connect::proto::expression::literal::{self as message, Decimal, LiteralType};
use crate::connect::types::{checked_decimal, from_proto, to_proto};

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
        LiteralType::Time(time) => {
            let data_type = DataType::Time(time.precision.unwrap_or(6).clamp(0, 9) as u8);
            return Ok(embed_literal(Value::Integer(time.nano), data_type));
        }
        LiteralType::Array(array) => {
            #[expect(deprecated, reason = "clients before Spark 4.1 give the type here")]
            let element = array.element_type.as_ref().map(from_proto).transpose()?;
            let of_elements = element.map(|element| DataType::Array { element: element.into(), contains_null: true });
            return typed(message, "array", array.elements.iter().map(literal).try_collect()?, of_elements);
        }
        LiteralType::Map(map) => {
            let entries = map.keys.iter().interleave(&map.values).map(literal).try_collect()?;
            return typed(message, "map", entries, None);
        }
        LiteralType::Struct(members) => {
            #[expect(deprecated, reason = "clients before Spark 4.1 give the type here")]
            let declared = members.struct_type.as_ref().map(from_proto).transpose()?;
            return typed(message, "struct", members.elements.iter().map(literal).try_collect()?, declared);
        }
        other => return Err(unsupported_variant("literal", other)),
    };
    Ok(literal.into())
}

/// A nested value, made by a function and given the type that the message declares, or else `default`.
fn typed(message: &Message, function: &str, parts: Vec<ast::Expr>, default: Option<DataType>) -> Result<ast::Expr> {
    let value = ast::Expr::call(function, parts);
    let declared = message.data_type.as_ref().map(from_proto).transpose()?.or(default);
    Ok(declared
        .into_iter()
        .fold(value, |input, to| ast::ExprKind::Cast { input: input.into(), to, or_null: false }.into()))
}

/// The message for a value.
#[expect(deprecated, reason = "PySpark reads the types of nested values from the old fields")]
pub fn to_literal(value: &Value, data_type: &DataType) -> Result<Message> {
    use DataType as T;
    let kind = match (value, data_type) {
        (Value::Null, _) => LiteralType::Null(to_proto(data_type)),
        (Value::Boolean(value), _) => LiteralType::Boolean(*value),
        (Value::Integer(value), T::Byte) => LiteralType::Byte(*value as i32),
        (Value::Integer(value), T::Short) => LiteralType::Short(*value as i32),
        (Value::Integer(value), T::Int) => LiteralType::Integer(*value as i32),
        (Value::Integer(days), T::Date) => LiteralType::Date(*days as i32),
        (Value::Integer(micros), T::Timestamp) => LiteralType::Timestamp(*micros),
        (Value::Integer(micros), T::TimestampNtz) => LiteralType::TimestampNtz(*micros),
        (Value::Integer(nano), T::Time(precision)) => {
            LiteralType::Time(message::Time { nano: *nano, precision: Some((*precision).into()) })
        }
        (Value::Integer(months), T::YearMonthInterval(..)) => LiteralType::YearMonthInterval(*months as i32),
        (Value::Integer(micros), T::DayTimeInterval(..)) => LiteralType::DayTimeInterval(*micros),
        (Value::Integer(value), _) => LiteralType::Long(*value),
        (Value::Float(value), T::Float) => LiteralType::Float(value.get() as f32),
        (Value::Float(value), _) => LiteralType::Double(value.get()),
        (Value::Decimal(digits), T::Decimal(precision, scale)) => LiteralType::Decimal(Decimal {
            value: format!("{digits}E-{scale}"),
            precision: Some((*precision).into()),
            scale: Some((*scale).into()),
        }),
        (Value::String(text), _) => LiteralType::String(text.to_string()),
        (Value::Binary(bytes), _) => LiteralType::Binary(bytes.to_vec().into()),
        (&Value::CalendarInterval { months, days, micros }, _) => {
            LiteralType::CalendarInterval(message::CalendarInterval { months, days, microseconds: micros })
        }
        (Value::List(values), T::Array { element, .. }) => LiteralType::Array(message::Array {
            element_type: Some(to_proto(element)),
            elements: values.iter().map(|value| to_literal(value, element)).try_collect()?,
        }),
        (Value::List(values), T::Struct(fields)) => LiteralType::Struct(message::Struct {
            struct_type: Some(to_proto(data_type)),
            elements: values
                .iter()
                .zip(fields.iter())
                .map(|(value, field)| to_literal(value, &field.data_type))
                .try_collect()?,
        }),
        (Value::Map(entries), T::Map { key, value, .. }) => LiteralType::Map(message::Map {
            key_type: Some(to_proto(key)),
            value_type: Some(to_proto(value)),
            keys: entries.iter().map(|entry| to_literal(&entry.0, key)).try_collect()?,
            values: entries.iter().map(|entry| to_literal(&entry.1, value)).try_collect()?,
        }),
        _ => return Err(Error::unsupported(format_args!("a metric of the type {}", data_type.sql()))),
    };
    Ok(Message { literal_type: Some(kind), data_type: None })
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
