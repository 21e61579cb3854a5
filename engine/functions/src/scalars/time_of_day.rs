//! Functions of the type `TIME`. As in Spark, a value that was parsed or computed may hold more digits than its type.

use fulmen_common::ErrorKind::{Analysis, DateTime, IllegalArgument};
use fulmen_common::{Condition, DataType as T, DayTimeField, Result, settings};
use fulmen_plan::kernels::calendar::{MICROS_PER_DAY, MICROS_PER_MINUTE, truncate_time};
use fulmen_plan::kernels::errors::DATETIME_OVERFLOW;
use fulmen_plan::kernels::pattern::{Pattern, Policy};
use fulmen_plan::kernels::{decimal, parse};
use fulmen_plan::{Expr, Value};

use super::datetime_makers::{FIELD_OUT_OF_BOUNDS, SECONDS, no_such_time, time_of_day};
use super::datetime_units::Unit;
use crate::Typer;
use crate::call::Behaviour::{self, Failing, Total};
use crate::call::{Call, int, nullable};
use crate::coercion::{ANY, INT, INTEGRAL, NUMERIC, Param, STRING, family};
use crate::errors::mismatch;
use crate::registry::Registry;

const DISABLED: Condition = Condition::new("UNSUPPORTED_TIME_TYPE", "0A000", Analysis);
const CANNOT_PARSE: Condition = Condition::new("CANNOT_PARSE_TIME", "22010", DateTime);
const INVALID_UNIT: Condition = Condition::new("INVALID_PARAMETER_VALUE.TIME_UNIT", "22023", IllegalArgument);

const MICRO_TIME: T = T::Time(6);
const TIME: Param = family("a time", |given| matches!(given, T::Time(_)), Some(MICRO_TIME));

/// Spark always has times as literals, but computes with them only on request.
pub fn check_enabled(typer: &Typer) -> Result<()> {
    if typer.settings.flag(&settings::TIME_TYPE) {
        return Ok(());
    }
    Err(DISABLED.error(format!("This use of the type TIME needs \"{}\" set to \"true\".", settings::TIME_TYPE.key)))
}

/// Checks the arguments, of which those at `times` may be strings that spell times.
fn typed<'a>(mut call: Call<'a>, params: &[Param], times: &[usize]) -> Result<Call<'a>> {
    check_enabled(call.typer)?;
    for &index in times {
        if call.data_type(index).is_string() {
            call.convert(index, &MICRO_TIME);
        }
    }
    call.expecting(params)
}

fn finish(call: Call, kernel: &str, result: T, behaviour: Behaviour) -> Result<Expr> {
    Ok(nullable(call.finish(kernel, result, behaviour)))
}

pub fn register(registry: &mut Registry) {
    registry.rule("current_time localtime", 0..=1, |call| {
        let call = call.expecting(&[Param::Optional(int(6))])?;
        let Value::Integer(precision @ 0..=9) = call.constant(0)? else {
            return Err(mismatch("VALUE_OUT_OF_RANGE", "The precision of a time is from 0 to 9."));
        };
        super::datetime::now(call.typer, &T::Time(precision as u8))
    });
    registry.rule("time", 1..=1, |mut call| call.take().and_then(|[input]| call.typer.cast(input, &MICRO_TIME)));
    registry.rule("to_time try_to_time", 1..=2, |call| {
        finish(typed(call, &[STRING], &[])?, "to_time", MICRO_TIME, Failing)
    });
    registry.kernel("to_time", |call| {
        let checked = |nanos: Option<i64>, text: &str| {
            let error = || CANNOT_PARSE.error(format!("'{text}' is not a time. `try_to_time` gives NULL instead."));
            call.mode.require(nanos, error)
        };
        if call.args.len() == 1 {
            return call.try_map(|text: &str| checked(parse::time(text), text));
        }
        let mut patterns = call.prepared(1);
        call.try_map(|(text, pattern): (&str, &str)| {
            checked(patterns.get(pattern, || Pattern::for_parsing(pattern, Policy::Corrected))?.parse_time(text), text)
        })
    });
    registry.rule("make_time", 3..=3, |call| {
        finish(typed(call, &[INT, INT, SECONDS], &[])?, "make_time", MICRO_TIME, Failing)
    });
    registry.kernel("make_time", |call| {
        call.try_map(|(hour, minute, micros): (i32, i32, i128)| {
            call.mode.require(time_of_day(hour, minute, micros).map(|time| time * 1000), || no_such_time(hour, minute))
        })
    });

    registry.rule("time_trunc", 2..=2, |call| {
        let call = typed(call, &[STRING, TIME], &[1])?;
        let result = call.data_type(1).clone();
        finish(call, "time_trunc", result, Failing)
    });
    registry.kernel("time_trunc", |call| {
        let mut units = call.prepared(0);
        call.try_map(|(unit, nanos): (&str, i64)| Ok(Some(nanos - nanos % *units.get(unit, || nanos_in(unit))?)))
    });
    registry
        .rule("time_diff", 3..=3, |call| finish(typed(call, &[STRING, TIME], &[1, 2])?, "time_diff", T::Long, Failing));
    registry.kernel("time_diff", |call| {
        let mut units = call.prepared(0);
        call.try_map(|(unit, start, end): (&str, i64, i64)| {
            Ok(Some((end - start) / *units.get(unit, || nanos_in(unit))?))
        })
    });
    counts(registry);

    registry.kernel("subtract_times", |call| call.map(|(end, start): (i64, i64)| (end - start) / 1000));
    registry.kernel("time_add_interval", |call| {
        let precision = if let T::Time(precision) = *call.result { precision } else { 9 };
        call.try_map(|(nanos, micros): (i64, i64)| {
            let sum = micros.checked_mul(1000).and_then(|added| added.checked_add(nanos));
            let error = || DATETIME_OVERFLOW.error("The sum of the time and the interval is not within the day.");
            call.mode.require(sum.filter(is_within_day).map(|sum| truncate_time(sum, precision)), error)
        })
    });
    registry.kernel("time_seconds", |call| {
        let T::Decimal(_, scale) = *call.result else { return call.map(|nanos: i64| nanos / 1000) };
        call.map(|nanos: i64| i128::from(nanos % (MICROS_PER_MINUTE * 1000)) / decimal::pow10(9 - scale))
    });
}

/// Times from and to counts since midnight.
fn counts(registry: &mut Registry) {
    registry.rule("time_to_seconds", 1..=1, |call| {
        finish(typed(call, &[TIME], &[0])?, "time_to_seconds", T::Decimal(14, 6), Total)
    });
    registry.kernel("time_to_seconds", |call| call.map(|nanos: i64| decimal::divide_rounding(nanos.into(), 1000)));
    for (name, unit) in [("time_to_millis", 1_000_000), ("time_to_micros", 1000)] {
        registry.rule(name, 1..=1, move |call| finish(typed(call, &[TIME], &[0])?, name, T::Long, Total));
        registry.kernel(name, move |call| call.map(|nanos: i64| nanos / unit));
    }
    for (name, param, digits) in
        [("time_from_seconds", NUMERIC, 9), ("time_from_millis", INTEGRAL, 6), ("time_from_micros", INTEGRAL, 3)]
    {
        registry.rule(name, 1..=1, move |call| {
            let mut call = typed(call, std::slice::from_ref(&param), &[])?;
            match call.data_type(0) {
                T::Decimal(..) => {}
                T::Float | T::Double => call.convert(0, &T::Double),
                _ => call.convert(0, &T::Decimal(20, 0)),
            }
            finish(call, name, MICRO_TIME, Failing)
        });
        registry.kernel(name, move |call| {
            let checked = |nanos: Option<i128>| {
                let error = || FIELD_OUT_OF_BOUNDS.error("A time is whole nanoseconds, from 0 to less than 24 hours.");
                call.mode.require(nanos.and_then(|nanos| i64::try_from(nanos).ok()).filter(is_within_day), error)
            };
            let T::Decimal(_, scale) = call.types[0] else {
                return call.try_map(|seconds: f64| checked(seconds.is_finite().then_some((seconds * 1e9) as i128)));
            };
            let shift = digits - i32::from(scale);
            call.try_map(|count: i128| {
                checked(decimal::shift(count, shift).filter(|&nanos| decimal::shift(nanos, -shift) == Some(count)))
            })
        });
    }
}

fn is_within_day(nanos: &i64) -> bool {
    (0..MICROS_PER_DAY * 1000).contains(nanos)
}

fn nanos_in(unit: &str) -> Result<i64> {
    match Unit::named(unit) {
        Some(Unit::Micros(micros)) => Ok(micros * 1000),
        _ => Err(INVALID_UNIT.error(format!("'{unit}' is not a unit from MICROSECOND to HOUR."))),
    }
}

/// Types `+` or `-` with a time on the left.
pub fn add(call: Call, subtract: bool) -> Result<Expr> {
    let (&T::Time(precision), given) = (call.data_type(0), call.data_type(1)) else {
        return Err(call.unexpected(0, TIME));
    };
    let precision = match given {
        T::DayTimeInterval(_, DayTimeField::Second) => precision.max(6),
        T::DayTimeInterval(..) => precision,
        _ if subtract => {
            let result = T::DayTimeInterval(DayTimeField::Hour, DayTimeField::Second);
            return finish(typed(call, &[TIME], &[1])?, "subtract_times", result, Total);
        }
        T::Null => return Ok(Expr::null(T::Time(precision.max(6)))),
        _ => return Err(call.unexpected(1, "a day-time interval")),
    };
    let mut call = typed(call, &[ANY], &[])?;
    let [time, interval] = call.take()?;
    let interval = if subtract { call.typer.call("negative", vec![interval])? } else { interval };
    finish(call.with([time, interval]), "time_add_interval", T::Time(precision), Failing)
}

/// The seconds of a time, with their fraction.
pub fn seconds(call: Call, precision: u8) -> Result<Expr> {
    finish(typed(call, &[TIME], &[])?, "time_seconds", T::Decimal(2 + precision, precision), Total)
}

/// The timestamp of a time on the first day of 1970.
pub fn on_epoch_day(call: Call) -> Result<Expr> {
    finish(typed(call, &[TIME], &[])?, "time_seconds", T::TimestampNtz, Total)
}

/// The cast of a time to a timestamp.
pub fn today_at(typer: &Typer, time: Expr, to: &T) -> Result<Expr> {
    let today = super::datetime::now(typer, &T::Date)?;
    Ok(Call::new(typer, "cast", vec![today, time]).finish("date_at_time", to.clone(), Total))
}
