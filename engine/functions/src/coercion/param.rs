//! Parameters of functions, and the implicit casts to them.

use std::fmt;

use fulmen_common::DataType as T;
use fulmen_plan::Expr;
use itertools::Itertools;

use super::{is_atomic, is_datetime, is_interval, plain};
use crate::Typer;

#[derive(Clone, Debug)]
pub enum Param {
    Is(T),
    /// Has the type of its default.
    Optional(Expr),
    /// The argument's own type if that is among these, or else the first to which it casts implicitly.
    OneOf(&'static [T]),
    /// Any type that passes the test. A null or a string becomes the given type, where it can.
    Family {
        name: &'static str,
        test: fn(&T) -> bool,
        default: Option<T>,
    },
}

pub const BOOLEAN: Param = Param::Is(T::Boolean);
pub const INT: Param = Param::Is(T::Int);
pub const LONG: Param = Param::Is(T::Long);
pub const DOUBLE: Param = Param::Is(T::Double);
pub const STRING: Param = Param::Is(T::String);
pub const BINARY: Param = Param::Is(T::Binary);
pub const DATE: Param = Param::Is(T::Date);
pub const TIMESTAMP: Param = Param::Is(T::Timestamp);
pub const ANY_TIMESTAMP: Param = Param::OneOf(&[T::Timestamp, T::TimestampNtz]);
pub const STRING_OR_BINARY: Param = Param::OneOf(&[T::String, T::Binary]);
/// Takes no other type by a cast, and keeps its collation.
pub const ONLY_STRING: Param = family("a string", T::is_string, Some(T::String));
pub const ANY: Param = family("any type", |_| true, None);
pub const NUMERIC: Param = family("a number", T::is_numeric, Some(T::Double));
pub const INTEGRAL: Param = family("an integer", T::is_integral, Some(T::Int));
pub const NUMERIC_OR_INTERVAL: Param =
    family("a number or an interval", |given| given.is_numeric() || is_interval(given), Some(T::Double));
pub const ARRAY: Param = family("an array", |given| matches!(given, T::Array { .. }), None);
pub const MAP: Param = family("a map", |given| matches!(given, T::Map { .. }), None);

pub const fn family(name: &'static str, test: fn(&T) -> bool, default: Option<T>) -> Param {
    Param::Family { name, test, default }
}

impl Param {
    /// The type that an argument takes, if it is acceptable.
    pub fn target(&self, typer: &Typer, given: &T) -> Option<T> {
        let reach = |to: &T| casts_implicitly(typer, given, to).then(|| to.clone());
        match self {
            Self::Is(to) | Self::Optional(Expr { data_type: to, .. }) => reach(to),
            Self::OneOf(choices) if choices.contains(plain(given)) => Some(plain(given).clone()),
            Self::OneOf(choices) => choices.iter().find_map(reach),
            Self::Family { test, .. } if test(given) => Some(given.clone()),
            Self::Family { default, .. } => {
                default.clone().filter(|default| *given == T::Null || (given.is_string() && *default == T::Double))
            }
        }
    }
}

fn casts_implicitly(typer: &Typer, from: &T, to: &T) -> bool {
    match (plain(from), plain(to)) {
        (from, to) if from == to => true,
        (T::Null, _) => true,
        (T::String, _) if typer.ansi => is_atomic(to),
        (T::String, _) => to.is_numeric() || is_datetime(to) || *to == T::Binary,
        (T::CalendarInterval, T::String) => typer.ansi,
        (_, T::String) => is_atomic(from),
        _ => (from.is_numeric() && to.is_numeric()) || (is_datetime(from) && is_datetime(to)),
    }
}

impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Is(to) | Self::Optional(Expr { data_type: to, .. }) => write!(f, "\"{}\"", to.sql()),
            Self::OneOf(choices) => write!(f, "\"{}\"", choices.iter().map(T::sql).join("\" or \"")),
            Self::Family { name, .. } => f.write_str(name),
        }
    }
}
