//! The common type of values that meet.

use fulmen_common::{DataType as T, Field, MAX_DECIMAL_PRECISION, Spatial};
use fulmen_plan::kernels::decimal;
use fulmen_plan::{Expr, Value};

use super::cast::may_give_null;
use super::{as_decimal, contains, is_ansi_interval, is_atomic, is_datetime, plain};
use crate::Typer;

/// How far a type may change to meet another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
enum Reach {
    /// Only to one of the two types.
    Tight,
    WiderDecimals,
    Strings,
}

pub fn wider_of_all<'a>(typer: &Typer, types: impl IntoIterator<Item = &'a T>, mix_strings: bool) -> Option<T> {
    let mut types: Vec<_> = types.into_iter().collect();
    if !typer.ansi {
        // A string joins types that do not join each other, so it must come first.
        types.sort_by_key(|data_type| !contains(data_type, &T::is_string));
    }
    types.into_iter().try_fold(T::Null, |wider, next| wider_of_two(typer, &wider, next, mix_strings))
}

/// One of the two types, if the other converts to it without loss.
pub fn tightest(typer: &Typer, left: &T, right: &T) -> Option<T> {
    meet(typer, left, right, Reach::Tight)
}

pub fn wider_of_two(typer: &Typer, left: &T, right: &T, mix_strings: bool) -> Option<T> {
    meet(typer, left, right, if mix_strings { Reach::Strings } else { Reach::WiderDecimals })
}

#[recursive::recursive]
fn meet(typer: &Typer, left: &T, right: &T, reach: Reach) -> Option<T> {
    let part = |left: &T, right: &T, nullable: bool| {
        let common = meet(typer, left, right, reach)?;
        let nullable = nullable || may_give_null(left, &common) || may_give_null(right, &common);
        Some((common, nullable))
    };
    match (left, right) {
        _ if left == right => Some(left.clone()),
        (T::Null, other) | (other, T::Null) => Some(other.clone()),
        _ if left.is_numeric() && right.is_numeric() => numbers(typer, left, right, reach),
        (T::Timestamp, other) | (other, T::Timestamp) if is_datetime(other) => Some(T::Timestamp),
        _ if is_datetime(left) && is_datetime(right) => Some(T::TimestampNtz),
        (T::YearMonthInterval(a, b), T::YearMonthInterval(c, d)) => Some(T::YearMonthInterval(*a.min(c), *b.max(d))),
        (T::DayTimeInterval(a, b), T::DayTimeInterval(c, d)) => Some(T::DayTimeInterval(*a.min(c), *b.max(d))),
        (T::Spatial(a), T::Spatial(b)) if a.is_geography == b.is_geography => {
            Some(T::Spatial(Spatial { srid: None, ..*a }))
        }
        (&T::NanoTimestamp { zoned, precision }, other) | (other, &T::NanoTimestamp { zoned, precision })
            if is_datetime(&other.in_micros()) =>
        {
            let finer = if let T::NanoTimestamp { precision, .. } = *other { precision } else { 0 };
            Some(T::NanoTimestamp {
                zoned: zoned || other.in_micros() == T::Timestamp,
                precision: precision.max(finer),
            })
        }
        (T::Time(a), T::Time(b)) => Some(T::Time(*a.max(b))),
        (string @ (T::String | T::Collated(_)), other) | (other, string @ (T::String | T::Collated(_)))
            if reach == Reach::Strings =>
        {
            match other {
                _ if other.is_string() => None,
                _ if typer.ansi => ansi_string_partner(other),
                T::Binary | T::Boolean => None,
                _ => is_atomic(other).then(|| string.clone()),
            }
        }
        (T::Array { element: a, contains_null: x }, T::Array { element: b, contains_null: y }) => {
            part(a, b, x | y).map(|(element, contains_null)| T::Array { element: element.into(), contains_null })
        }
        (
            T::Map { key: left_key, value: a, value_contains_null: x },
            T::Map { key: right_key, value: b, value_contains_null: y },
        ) => {
            let (key, _) = part(left_key, right_key, false).filter(|(_, nullable)| !nullable)?;
            let (value, value_contains_null) = part(a, b, x | y)?;
            Some(T::Map { key: key.into(), value: value.into(), value_contains_null })
        }
        (T::Struct(left), T::Struct(right)) if left.len() == right.len() => {
            let field = |(a, b): (&Field, &Field)| {
                let (common, nullable) = part(&a.data_type, &b.data_type, a.nullable || b.nullable)?;
                typer.same_name(&a.name, &b.name).then(|| Field::new(a.name.clone(), common, nullable))
            };
            left.iter().zip(&**right).map(field).collect::<Option<_>>().map(T::Struct)
        }
        _ => None,
    }
}

/// In ANSI mode, the type that a string and another type both become.
fn ansi_string_partner(other: &T) -> Option<T> {
    match other {
        _ if other.is_integral() => Some(T::Long),
        _ if other.is_numeric() => Some(T::Double),
        _ => (is_atomic(other) && !is_ansi_interval(other)).then(|| other.clone()),
    }
}

fn numbers(typer: &Typer, left: &T, right: &T, reach: Reach) -> Option<T> {
    if !left.is_decimal() && !right.is_decimal() {
        let order = [T::Double, T::Float, T::Long, T::Int, T::Short, T::Byte];
        let wider = order.into_iter().find(|candidate| candidate == left || candidate == right)?;
        return Some(if typer.ansi && wider == T::Float { T::Double } else { wider });
    }
    if left.is_floating() || right.is_floating() {
        return (reach > Reach::Tight).then_some(T::Double);
    }
    let ((p1, s1), (p2, s2)) = (as_decimal(left)?, as_decimal(right)?);
    let whole = (p1 - s1).max(p2 - s2);
    // Whole digits are kept at the cost of fractional ones.
    let scale = s1.max(s2).min(MAX_DECIMAL_PRECISION - whole);
    let wider = T::Decimal(whole + scale, scale);
    let is_tight = (left.is_integral() && wider == *right) || (right.is_integral() && wider == *left);
    (reach > Reach::Tight || is_tight).then_some(wider)
}

/// The types to which a binary operator's operands are cast; `None` if they do not go together. Two decimals
/// keep their own precision and scale.
pub fn operand_types(typer: &Typer, left: &Expr, right: &Expr, is_comparison: bool) -> Option<(T, T)> {
    let both = |common: Option<T>| common.map(|common| (common.clone(), common));
    let exact = |operand: &Expr| match operand.as_literal() {
        Some(&Value::Integer(value)) if operand.data_type != T::Byte => {
            Some(T::Decimal(decimal::digits(value.into()), 0))
        }
        _ => as_decimal(&operand.data_type).map(|(precision, scale)| T::Decimal(precision, scale)),
    };
    if is_comparison && left.data_type.is_string() && right.data_type.is_string() {
        return both(tightest(typer, &left.data_type, &right.data_type));
    }
    match (plain(&left.data_type), plain(&right.data_type)) {
        (T::String, other) | (other, T::String) if typer.ansi && !matches!(other, T::Null | T::String) => {
            both(ansi_string_partner(other))
        }
        (T::String, other) | (other, T::String) if !typer.ansi && !is_comparison => {
            both(meet(typer, &T::Double, if *other == T::String { &T::Double } else { other }, Reach::WiderDecimals))
        }
        (T::String, T::Decimal(..)) | (T::Decimal(..), T::String) => both(Some(T::Double)),
        (T::String, other) | (other, T::String) if is_atomic(other) && !is_ansi_interval(other) => {
            both(Some(other.clone()))
        }
        (T::Decimal(..), other) | (other, T::Decimal(..)) if other.is_floating() => both(Some(T::Double)),
        (T::Decimal(..), other) | (other, T::Decimal(..)) if other.is_numeric() => exact(left).zip(exact(right)),
        (left, right) => both(tightest(typer, left, right)),
    }
}
