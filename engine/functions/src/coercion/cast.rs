//! Which casts exist, and the expressions that make them.

use fulmen_common::{DataType as T, Result};
use fulmen_plan::kernels::{decimal, variant};
use fulmen_plan::{EvalMode, Expr, ExprKind, Value};

use super::{as_decimal, has_timestamps, is_ansi_interval, is_datetime, is_interval, plain};
use crate::errors::{mismatch, quoted};
use crate::scalars::datetime::special_value;
use crate::scalars::time_of_day;
use crate::{Typer, fold};

pub fn explicit_cast(typer: &Typer, input: Expr, to: &T, mode: EvalMode) -> Result<Expr> {
    let from = &input.data_type;
    if matches!(to, T::Time(_)) {
        time_of_day::check_enabled(typer)?;
    } else if matches!((from, to), (T::Time(_), T::Timestamp | T::TimestampNtz)) {
        return time_of_day::today_at(typer, input, to);
    }
    if !can_cast(from, to, mode) {
        let message = format!("{} cannot be cast to {}.", quoted([from]), quoted([to]));
        let function = match (from, to) {
            _ if mode == EvalMode::Legacy => None,
            (T::Date, number) if number.is_numeric() => Some("unix_date"),
            (number, T::Date) if number.is_numeric() => Some("date_from_unix_date"),
            _ => None,
        };
        return Err(match function {
            Some(function) => mismatch("CAST_WITH_FUNC_SUGGESTION", format!("{message} Use `{function}` instead.")),
            None if mode == EvalMode::Ansi && can_cast(from, to, EvalMode::Legacy) => mismatch(
                "CAST_WITH_CONF_SUGGESTION",
                format!("{message} It can be with \"spark.sql.ansi.enabled\" set to \"false\"."),
            ),
            None => mismatch("CAST_WITHOUT_SUGGESTION", message),
        });
    }
    // A literal that was cast to its own type no longer counts as one, so it keeps that type's precision.
    if input.as_literal().is_some() && from == to && to.is_integral() {
        let nullable = input.nullable;
        return Ok(Expr::new(ExprKind::Cast { input: input.into(), mode, time_zone: None }, to.clone(), nullable));
    }
    Ok(cast_in(typer, input, to, mode))
}

/// An implicit cast. A literal is converted at once, unless that fails, because it may never be evaluated.
pub fn coerce(typer: &Typer, input: Expr, to: &T) -> Expr {
    if input.data_type == *to {
        return input;
    }
    let is_literal = input.as_literal().is_some();
    let cast = cast_in(typer, input, to, typer.mode());
    match is_literal.then(|| fold(&cast)) {
        Some(Ok(Some(value))) => Expr::new(ExprKind::Literal(value), to.clone(), cast.nullable),
        _ => cast,
    }
}

/// A cast that is known to exist.
pub fn cast_in(typer: &Typer, input: Expr, to: &T, mode: EvalMode) -> Expr {
    if input.data_type == *to {
        return input;
    }
    // A string would lose the bytes that are not UTF-8, which Spark keeps.
    if let ExprKind::Cast { input: bytes, .. } = &input.kind
        && input.data_type.is_string()
        && (&bytes.data_type, to) == (&T::Binary, &T::Binary)
    {
        return (**bytes).clone();
    }
    if input.data_type.is_string()
        && is_datetime(to)
        && let Ok(Some(Value::String(text))) = fold(&input)
        && special_value(typer, &text, to).is_some()
        && let Ok(special) = typer.current(&text, to)
    {
        return Expr { nullable: true, ..special };
    }
    let from = &input.data_type;
    let nullable = input.nullable || may_give_null(from, to) || (mode == EvalMode::Try && !is_widening(from, to));
    let numeric = from.is_numeric() || to.is_numeric();
    let time_zone = (!numeric && (has_timestamps(from) || has_timestamps(to))).then(|| typer.time_zone.clone());
    Expr::new(ExprKind::Cast { input: input.into(), mode, time_zone }, to.clone(), nullable)
}

#[recursive::recursive]
fn can_cast(from: &T, to: &T, mode: EvalMode) -> bool {
    let (from, to, legacy) = (plain(from), plain(to), mode == EvalMode::Legacy);
    let part = |from: &T, from_nullable: bool, to: &T, to_nullable: bool| {
        let gives_null = from_nullable || (mode != EvalMode::Ansi && may_give_null(from, to));
        can_cast(from, to, mode) && (to_nullable || !gives_null)
    };
    let is_exact = |number: &T| number.is_integral() || number.is_decimal();
    match (from, to) {
        _ if from == to => true,
        (T::Null, _) => true,
        (T::NanoTimestamp { .. }, other) | (other, T::NanoTimestamp { .. })
            if !matches!(other, T::String | T::Null) =>
        {
            is_datetime(&other.in_micros())
        }
        (T::Spatial(from), T::Spatial(to)) if from.is_geography == to.is_geography => to.srid.is_none(),
        (T::Spatial(from), T::Spatial(to)) => from.srid == to.srid,
        (T::Spatial(_), _) | (_, T::Spatial(_)) => false,
        (_, T::String) => true,
        (T::Variant, _) => variant::can_cast_to(to),
        (_, T::Variant) => variant::can_cast_from(from, false),
        (T::String, _) => !to.is_nested() && *to != T::Null,
        (T::Array { element: a, contains_null: x }, T::Array { element: b, contains_null: y }) => part(a, *x, b, *y),
        (T::Map { key: k, value: a, value_contains_null: x }, T::Map { key: l, value: b, value_contains_null: y }) => {
            part(k, false, l, false) && part(a, *x, b, *y)
        }
        (T::Struct(from), T::Struct(to)) => {
            from.len() == to.len()
                && from.iter().zip(&**to).all(|(a, b)| part(&a.data_type, a.nullable, &b.data_type, b.nullable))
        }
        (T::YearMonthInterval(..), T::YearMonthInterval(..)) | (T::DayTimeInterval(..), T::DayTimeInterval(..)) => true,
        (T::Time(_) | T::Timestamp | T::TimestampNtz, T::Time(_)) => true,
        (T::Time(_), _) => is_exact(to),
        (T::Boolean | T::Timestamp, number) | (number, T::Boolean | T::Timestamp) if number.is_numeric() => true,
        (T::Boolean, T::Timestamp) | (T::Timestamp | T::Date, T::Boolean) => legacy,
        (T::Date, number) if number.is_numeric() => legacy,
        (_, T::Binary) => legacy && from.is_integral(),
        _ if is_interval(from) || is_interval(to) => {
            (is_ansi_interval(from) && is_exact(to)) || (is_exact(from) && is_ansi_interval(to))
        }
        _ => (from.is_numeric() && to.is_numeric()) || (is_datetime(from) && is_datetime(to)),
    }
}

/// Whether Spark takes a cast to be nullable even for an input that is not.
pub(super) fn may_give_null(from: &T, to: &T) -> bool {
    let (from, to) = (plain(from), plain(to));
    match (from, to) {
        _ if from == to => false,
        (T::Variant, _) => true,
        (T::Null, _) | (_, T::String) | (T::String, T::Binary) | (T::Timestamp, T::Date) | (T::Date, T::Timestamp) => {
            false
        }
        (T::String | T::Date, _) | (_, T::Date | T::CalendarInterval) => true,
        (T::Timestamp, T::Byte | T::Short | T::Int) | (T::Float | T::Double, T::Timestamp) => true,
        (T::Boolean, &T::Decimal(precision, scale)) => !decimal::fits(decimal::pow10(scale), precision),
        (&T::Decimal(p1, s1), &T::Decimal(p2, s2)) if p2 - s2 > p1 - s1 => false,
        (_, T::Decimal(..)) => !is_widening(from, to),
        _ => (from.is_floating() || from.is_decimal()) && to.is_integral(),
    }
}

/// Whether every value has a counterpart.
fn is_widening(from: &T, to: &T) -> bool {
    match (as_decimal(from), as_decimal(to)) {
        _ if to.is_string() || from == to => true,
        _ if let (T::Array { element: from, .. }, T::Array { element: to, .. }) = (from, to) => is_widening(from, to),
        (Some(_), Some(_)) if to.is_floating() => !from.is_decimal() && (*from != T::Double),
        (Some((p1, s1)), Some((p2, s2))) if from.is_integral() || (from.is_decimal() && to.is_decimal()) => {
            p2 - s2 >= p1 - s1 && s2 >= s1
        }
        _ => false,
    }
}
