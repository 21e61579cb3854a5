//! The current time, literals, counts since the epoch and changes of zone.

use fulmen_common::{DataType as T, Result, settings};
use fulmen_plan::kernels::calendar::{MICROS_PER_SECOND, truncate_time};
use fulmen_plan::kernels::errors::{DATETIME_OVERFLOW, datetime_overflow};
use fulmen_plan::kernels::{Zone, decimal, parse};
use fulmen_plan::{EvalMode, Expr, Value};

use crate::Typer;
use crate::call::Behaviour::{Failing, Total};
use crate::call::string;
use crate::coercion::{DATE, INT, INTEGRAL, Param, STRING, TIMESTAMP, cast_in, family, is_datetime};
use crate::registry::Registry;

pub const EXACTLY_TIMESTAMP: Param =
    family("a timestamp", |given| matches!(given, T::Timestamp | T::TimestampNtz), Some(T::Timestamp));

pub fn register(registry: &mut Registry) {
    registry.rule("current_date curdate", 0..=0, |call| now(call.typer, &T::Date));
    registry.rule("current_timestamp now", 0..=0, |call| now(call.typer, &T::Timestamp));
    registry.rule("localtimestamp", 0..=0, |call| now(call.typer, &T::TimestampNtz));

    epoch_counts(registry);
    for (name, to_utc) in [("from_utc_timestamp", false), ("to_utc_timestamp", true)] {
        registry.function(name, (&[TIMESTAMP, STRING], T::Timestamp), Failing, move |call| {
            let mut zones = call.prepared(1);
            call.try_map(|(micros, name): (i64, &str)| {
                let zone = *zones.get(name, || Zone::named(name))?;
                let (from, to) = if to_utc { (zone, Zone::UTC) } else { (Zone::UTC, zone) };
                call.mode.require(to.convert_from(from, micros), datetime_overflow)
            })
        });
    }
    registry.rule("convert_timezone", 2..=3, |mut call| {
        if call.args.len() == 2 {
            call.args.insert(0, string(&call.typer.time_zone));
        }
        let call = call.expecting(&[STRING, STRING, Param::Is(T::TimestampNtz)])?;
        Ok(call.finish("convert_timezone", T::TimestampNtz, Failing))
    });
    registry.kernel("convert_timezone", |call| {
        let (mut sources, mut targets) = (call.prepared(0), call.prepared(1));
        call.try_map(|(from, to, micros): (&str, &str, i64)| {
            let (from, to) = (sources.get(from, || Zone::named(from))?, targets.get(to, || Zone::named(to))?);
            call.mode.require(to.convert_from(*from, micros), datetime_overflow)
        })
    });
}

pub fn now(typer: &Typer, data_type: &T) -> Result<Expr> {
    typer.current("now", data_type)
}

/// The type that `TIMESTAMP` stands for.
pub fn timestamp_type(typer: &Typer) -> T {
    if typer.settings.is(&settings::TIMESTAMP_TYPE, "TIMESTAMP_NTZ") { T::TimestampNtz } else { T::Timestamp }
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

/// The value of `epoch`, `now`, `today`, `yesterday` or `tomorrow`, which only constants may spell.
pub fn special_value(typer: &Typer, text: &str, data_type: &T) -> Option<Expr> {
    if !is_datetime(data_type) {
        return None;
    }
    let session = Zone::parse(&typer.time_zone)?;
    let (today, time) = session.split(typer.occasion.now_micros);
    // Spark allows a zone after any word but `now`, and ignores it.
    let (word, zone) = text.trim().split_once([' ', '\t']).unwrap_or((text.trim(), ""));
    if !zone.is_empty() && (word.eq_ignore_ascii_case("now") || Zone::parse(zone.trim()).is_none()) {
        return None;
    }
    let (days, time) = match (word.to_lowercase().as_str(), data_type) {
        ("epoch", _) => return Some(Expr::literal(Value::Integer(0), data_type.clone())),
        ("now", T::Timestamp) => return Some(Expr::literal(Value::Integer(typer.occasion.now_micros), T::Timestamp)),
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
            T::Time(_) => {
                let nanos = parse::time(text)?;
                let precision = (6..9).find(|&digits| truncate_time(nanos, digits) == nanos).unwrap_or(9);
                return Some(Expr::literal(Value::Integer(nanos), T::Time(precision)));
            }
            _ => return None,
        };
        Some(Expr::literal(Value::Integer(value), data_type.clone()))
    })
}

impl Typer {
    /// The type of `TIMESTAMP '..'`, which has a zone if the text names one.
    pub fn timestamp_literal_type(&self, text: &str) -> T {
        if parse::timestamp_ntz(text).is_some_and(|(_, zoned)| zoned) { T::Timestamp } else { timestamp_type(self) }
    }
}
