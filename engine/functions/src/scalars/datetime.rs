//! Functions that make, convert and truncate dates and timestamps.

use fulmen_common::ErrorKind::DateTime;
use fulmen_common::{Condition, DataType as T, Error, Result};
use fulmen_plan::kernels::calendar::{
    Civil, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, days_in_month, weekday,
};
use fulmen_plan::kernels::errors::{DATETIME_OVERFLOW, datetime_overflow};
use fulmen_plan::kernels::{Zone, decimal, parse};
use fulmen_plan::{EvalMode, Expr, Value};

use crate::Typer;
use crate::call::Behaviour::{Checked, Failing, Partial, Total};
use crate::call::{Call, nullable, string};
use crate::coercion::{DATE, INT, INTEGRAL, Param, STRING, TIMESTAMP, cast_in, explicit_cast, family, is_datetime};
use crate::registry::Registry;

const FIELD_OUT_OF_BOUNDS: Condition =
    Condition::new("DATETIME_FIELD_OUT_OF_BOUNDS.WITHOUT_SUGGESTION", "22023", DateTime);

const EXACTLY_TIMESTAMP: Param =
    family("a timestamp", |given| matches!(given, T::Timestamp | T::TimestampNtz), Some(T::Timestamp));

pub fn register(registry: &mut Registry) {
    let now = |data_type: T| {
        move |call: Call| {
            Zone::named(&call.typer.time_zone)?;
            special_value(call.typer, "now", &data_type).ok_or_else(datetime_overflow)
        }
    };
    registry.rule("current_date curdate", 0..=0, now(T::Date));
    registry.rule("current_timestamp now", 0..=0, now(T::Timestamp));
    registry.rule("localtimestamp", 0..=0, now(T::TimestampNtz));
    registry.rule("current_timezone", 0..=0, |call| Ok(string(&call.typer.time_zone)));

    registry.rule("to_date try_to_date", 1..=2, |call| convert(call, T::Date));
    registry.rule("to_timestamp to_timestamp_ltz try_to_timestamp", 1..=2, |call| convert(call, T::Timestamp));
    registry.rule("to_timestamp_ntz", 1..=2, |call| convert(call, T::TimestampNtz));
    registry.function("make_date", (&[INT, INT, INT], T::Date), Checked, |call| {
        call.try_map(|(year, month, day): (i32, i32, i32)| {
            let days =
                Civil::new(year.into(), month.into(), day.into()).and_then(|date| i32::try_from(date.days()).ok());
            call.mode.require(days, || FIELD_OUT_OF_BOUNDS.error(format!("There is no date {year}-{month}-{day}.")))
        })
    });

    epoch_counts(registry);
    truncation(registry);
    for (name, to_utc) in [("from_utc_timestamp", false), ("to_utc_timestamp", true)] {
        registry.function(name, (&[TIMESTAMP, STRING], T::Timestamp), Failing, move |call| {
            call.try_map(|(micros, zone): (i64, &str)| {
                let (from, to) = if to_utc { (Zone::named(zone)?, Zone::UTC) } else { (Zone::UTC, Zone::named(zone)?) };
                call.mode.require(to.convert_from(from, micros), datetime_overflow)
            })
        });
    }
}

fn epoch_counts(registry: &mut Registry) {
    registry.function("unix_date", (&[DATE], T::Int), Total, |call| call.map(|days: i32| days));
    registry.function("date_from_unix_date", (&[INT], T::Date), Total, |call| call.map(|days: i32| days));
    registry.kernel("timestamp_decimal_seconds", |call| {
        let shift = 6 - i32::from(call.scale(0));
        call.try_map(|seconds: i128| {
            let exact =
                decimal::shift(seconds, shift).filter(|&micros| decimal::shift(micros, -shift) == Some(seconds));
            let error = || DATETIME_OVERFLOW.error("The seconds are not a whole number of microseconds in range.");
            call.mode.require(exact.and_then(|micros| i64::try_from(micros).ok()), error)
        })
    });
    let units = [
        ("unix_seconds", "timestamp_seconds", MICROS_PER_SECOND),
        ("unix_millis", "timestamp_millis", 1000),
        ("unix_micros", "timestamp_micros", 1),
    ];
    for (to_count, from_count, unit) in units {
        registry.function(to_count, (&[EXACTLY_TIMESTAMP], T::Long), Total, move |call| {
            call.map(|micros: i64| micros.div_euclid(unit))
        });
        registry.rule(from_count, 1..=1, move |mut call| {
            match *call.data_type(0) {
                _ if unit != MICROS_PER_SECOND => {}
                T::Float | T::Double => {
                    return Ok(cast_in(call.typer, call.args.remove(0), &T::Timestamp, EvalMode::Legacy));
                }
                T::Decimal(..) => return Ok(call.finish("timestamp_decimal_seconds", T::Timestamp, Failing)),
                _ => {}
            }
            call = call.expecting(&[INTEGRAL])?;
            call.convert(0, &T::Long);
            Ok(call.finish(from_count, T::Timestamp, Failing))
        });
        registry.kernel(from_count, move |call| {
            call.try_map(|count: i64| call.mode.require(count.checked_mul(unit), datetime_overflow))
        });
    }
}

fn truncation(registry: &mut Registry) {
    registry.function("last_day", (&[DATE], T::Date), Total, |call| {
        call.map(|days: i32| {
            let date = Civil::from_days(days);
            Civil { day: days_in_month(date.year, date.month), ..date }.days() as i32
        })
    });
    registry.function("trunc", (&[DATE, STRING], T::Date), Partial, |call| {
        call.try_map(|(days, unit): (i32, &str)| Ok(first_day(days.into(), unit).map(|days| days as i32)))
    });
    registry.function("date_trunc", (&[STRING, TIMESTAMP], T::Timestamp), Partial, |call| {
        call.try_map(|(unit, micros): (&str, i64)| {
            let (days, time) = call.zone.split(micros);
            let clock = [
                ("microsecond", 1),
                ("millisecond", 1000),
                ("second", MICROS_PER_SECOND),
                ("minute", MICROS_PER_MINUTE),
                ("hour", MICROS_PER_HOUR),
            ];
            Ok(match clock.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)) {
                Some((_, length)) => micros.checked_sub(time % length),
                None if is_one_of(unit, &["day", "dd"]) => call.zone.instant(days, 0),
                None => first_day(days, unit).and_then(|days| call.zone.instant(days, 0)),
            })
        })
    });
}

fn is_one_of(word: &str, choices: &[&str]) -> bool {
    choices.iter().any(|choice| choice.eq_ignore_ascii_case(word))
}

/// The first day of the week, month, quarter or year.
fn first_day(days: i64, unit: &str) -> Option<i64> {
    let date = Civil::from_days(days);
    let month = match unit {
        _ if is_one_of(unit, &["week"]) => return Some(days - weekday(days)),
        _ if is_one_of(unit, &["month", "mon", "mm"]) => date.month,
        _ if is_one_of(unit, &["quarter"]) => date.month - (date.month - 1) % 3,
        _ if is_one_of(unit, &["year", "yyyy", "yy"]) => 1,
        _ => return None,
    };
    Some(Civil { month, day: 1, ..date }.days())
}

fn convert(mut call: Call, to: T) -> Result<Expr> {
    if call.args.len() > 1 {
        return Err(Error::unsupported(format_args!("`{}` with a format", call.name)));
    }
    let given = call.data_type(0);
    let as_is = is_datetime(given) || (to == T::Timestamp && given.is_numeric());
    if !as_is {
        call = call.expecting(&[STRING])?;
    }
    let [input] = call.take()?;
    explicit_cast(call.typer, input, &to, call.mode).map(nullable)
}

/// The value of `epoch`, `now`, `today`, `yesterday` or `tomorrow`, which only constants may spell.
pub fn special_value(typer: &Typer, text: &str, data_type: &T) -> Option<Expr> {
    if !is_datetime(data_type) {
        return None;
    }
    let session = Zone::parse(&typer.time_zone)?;
    let (today, time) = session.split(typer.now_micros);
    let (days, time) = match (text.trim().to_lowercase().as_str(), data_type) {
        ("epoch", _) => return Some(Expr::literal(Value::Integer(0), data_type.clone())),
        ("now", T::Timestamp) => return Some(Expr::literal(Value::Integer(typer.now_micros), T::Timestamp)),
        ("now", _) => (today, time),
        ("today", _) => (today, 0),
        ("yesterday", _) => (today - 1, 0),
        ("tomorrow", _) => (today + 1, 0),
        _ => return None,
    };
    let value = match data_type {
        T::Date => days,
        T::Timestamp => session.instant(days, time)?,
        _ => Zone::UTC.instant(days, time)?,
    };
    Some(Expr::literal(Value::Integer(value), data_type.clone()))
}

pub fn literal(typer: &Typer, text: &str, data_type: &T) -> Option<Expr> {
    special_value(typer, text, data_type).or_else(|| {
        let value = match data_type {
            T::Date => parse::date(text)?.into(),
            T::Timestamp => parse::timestamp(text, Zone::parse(&typer.time_zone)?)?,
            T::TimestampNtz => parse::timestamp_ntz(text)?.0,
            _ => return None,
        };
        Some(Expr::literal(Value::Integer(value), data_type.clone()))
    })
}
