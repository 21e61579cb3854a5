//! Adding to dates and timestamps, and the differences between them.

use fulmen_common::DayTimeField::{Day, Second};
use fulmen_common::ErrorKind::{Analysis, IllegalArgument};
use fulmen_common::{Condition, DataType as T, Result, settings};
use fulmen_plan::kernels::calendar::{Civil, MICROS_PER_DAY, MICROS_PER_SECOND, SECONDS_PER_DAY, days_in_month};
use fulmen_plan::kernels::errors::{ARITHMETIC_OVERFLOW, datetime_overflow};
use fulmen_plan::kernels::{Zone, parse};
use fulmen_plan::{EvalMode, Expr, Value};

use super::span::Span;
use super::time_of_day;
use crate::call::Behaviour::{Failing, Total};
use crate::call::Call;
use crate::coercion::{ANY_TIMESTAMP, DATE, INT, Param, TIMESTAMP, family, is_ansi_interval, is_datetime};
use crate::registry::Registry;

const DAYS_NOT_INTEGER: Condition = Condition::new("SECOND_FUNCTION_ARGUMENT_NOT_INTEGER", "22023", Analysis);
const TIME_ADDED_TO_DATE: Condition =
    Condition::new("INVALID_INTERVAL_WITH_MICROSECONDS_ADDITION", "22006", IllegalArgument);
const DAYS: Param =
    family("an INT, SMALLINT or TINYINT", |given| matches!(given, T::Int | T::Short | T::Byte), Some(T::Int));

pub fn register(registry: &mut Registry) {
    registry.rule("date_add dateadd", 2..=2, |call| add_days(call, false));
    registry.rule("date_sub", 2..=2, |call| add_days(call, true));
    registry.kernel("date_add", |call| call.map(|(date, days): (i32, i32)| date.wrapping_add(days)));
    registry.kernel("date_sub", |call| call.map(|(date, days): (i32, i32)| date.wrapping_sub(days)));
    registry.function("datediff date_diff", (&[DATE, DATE], T::Int), Total, |call| {
        call.map(|(end, start): (i32, i32)| end.wrapping_sub(start))
    });
    registry.function("add_months", (&[DATE, INT], T::Date), Failing, |call| {
        call.try_map(|(date, months): (i32, i32)| {
            call.mode.require(i32::try_from(Civil::from_days(date).plus_months(months.into()).days()).ok(), || {
                ARITHMETIC_OVERFLOW.error("The date is out of range.")
            })
        })
    });
    let between = [TIMESTAMP, TIMESTAMP, Param::Optional(Expr::boolean(true))];
    registry.function("months_between", (&between, T::Double), Total, |call| {
        call.map(|(end, start, round): (i64, i64, bool)| months_between(call.zone, end, start, round))
    });

    registry.kernel("timestamp_add_interval", |call| {
        call.try_map(|(micros, interval): (i64, Span)| {
            call.mode.require(interval.after(micros, call.zone), datetime_overflow)
        })
    });
    registry.kernel("date_add_interval", |call| {
        call.try_map(|(date, Span { months, days, micros }): (i32, Span)| {
            if micros != 0 {
                return call
                    .mode
                    .fail(|| TIME_ADDED_TO_DATE.error("Hours, minutes or seconds cannot be added to a date."));
            }
            call.mode.require(
                i32::try_from(Civil::from_days(date).plus_months(months).days() + days).ok(),
                datetime_overflow,
            )
        })
    });
    registry.kernel("subtract_dates", |call| {
        call.try_map(|(end, start): (i32, i32)| {
            call.mode.require((i64::from(end) - i64::from(start)).checked_mul(MICROS_PER_DAY), datetime_overflow)
        })
    });
    registry
        .kernel("period_between", |call| call.map(|(end, start): (i32, i32)| period_between(end.into(), start.into())));
    registry.kernel("elapsed_between", |call| {
        call.map(|(end, start): (i64, i64)| Span { micros: end.wrapping_sub(start), ..Span::ZERO })
    });
    registry.kernel("subtract_timestamps", |call| {
        call.try_map(|(end, start): (i64, i64)| {
            let ((end_day, end_time), (start_day, start_time)) = (call.zone.split(end), call.zone.split(start));
            call.mode.require(Zone::UTC.instant(end_day - start_day, end_time - start_time), datetime_overflow)
        })
    });
}

/// Types `+` or `-` if it is about points in time, and otherwise leaves the call as it is.
pub fn add(call: &mut Call, subtract: bool) -> Result<Option<Expr>> {
    let is_timestamp = |given: &T| matches!(given, T::Timestamp | T::TimestampNtz);
    let (left, right, ansi) = (call.data_type(0).clone(), call.data_type(1).clone(), call.typer.ansi);
    let takes_interval = |point: &T, interval: &T| match interval {
        T::YearMonthInterval(..) => is_datetime(point),
        T::DayTimeInterval(..) => !matches!(point, T::Null | T::DayTimeInterval(..)),
        T::CalendarInterval => !matches!(point, T::Null | T::CalendarInterval),
        _ => false,
    };
    let mut taken = |swap: bool| {
        let args = std::mem::take(&mut call.args);
        call.with(if swap { args.into_iter().rev().collect() } else { args })
    };
    let expr = match (&left, &right) {
        (T::Time(_), _) => time_of_day::add(taken(false), subtract)?,
        (T::DayTimeInterval(..) | T::Null, T::Time(_)) if !subtract => time_of_day::add(taken(true), false)?,
        _ if takes_interval(&left, &right) => add_interval(taken(false), subtract)?,
        _ if !subtract && takes_interval(&right, &left) => add_interval(taken(true), false)?,
        (point, T::Null) | (T::Null, point) if !subtract && is_datetime(point) => {
            Expr::null(if *point == T::Date { T::Timestamp } else { point.clone() })
        }
        (T::String, point) | (point, T::String) if subtract && !ansi && is_datetime(point) && right != T::Date => {
            return Err(call.unexpected(usize::from(right == T::String), "a date or a timestamp"));
        }
        _ if subtract && (is_timestamp(&left) || is_timestamp(&right)) => {
            let common = if left == T::Timestamp || right == T::Timestamp { T::Timestamp } else { T::TimestampNtz };
            let call = taken(false).expecting(&[Param::Is(common)])?;
            match call.typer.settings.flag(&settings::LEGACY_INTERVAL) {
                true => call.finish("elapsed_between", T::CalendarInterval, Total),
                false => call.finish("subtract_timestamps", T::DayTimeInterval(Day, Second), Failing),
            }
        }
        (_, T::Date) | (T::Date, T::Null | T::String) if subtract => subtract_dates(taken(false))?,
        (T::Date, T::String) | (T::String, T::Date) if !subtract => return Err(call.unexpected(1, DAYS)),
        (T::Date, _) => add_days(taken(false), subtract)?,
        (_, T::Date) => add_days(taken(true), false)?,
        _ => return Ok(None),
    };
    Ok(Some(expr))
}

fn subtract_dates(call: Call) -> Result<Expr> {
    let call = call.expecting(&[DATE])?;
    Ok(match call.typer.settings.flag(&settings::LEGACY_INTERVAL) {
        true => call.finish("period_between", T::CalendarInterval, Total),
        false => call.finish("subtract_dates", T::DayTimeInterval(Day, Day), Failing),
    })
}

/// Whole months, and the days that remain.
fn period_between(end: i64, start: i64) -> Span {
    let (from, to) = (Civil::from_days(start), Civil::from_days(end));
    let (months, days) = ((to.year - from.year) * 12 + to.month - from.month, to.day - from.day);
    match (months, days) {
        (1.., ..=-1) => Span { months: months - 1, days: end - from.plus_months(months - 1).days(), micros: 0 },
        (..=-1, 1..) => Span { months: months + 1, days: days - days_in_month(to.year, to.month), micros: 0 },
        _ => Span { months, days, micros: 0 },
    }
}

fn add_days(mut call: Call, subtract: bool) -> Result<Expr> {
    match call.args[1].as_literal() {
        _ if *call.data_type(1) != T::String => {}
        Some(Value::String(text)) if !call.typer.ansi && parse::integer(text, false).is_none() => {
            return Err(DAYS_NOT_INTEGER.error(format!("The days of `{}` must be a whole number.", call.name)));
        }
        None if !call.typer.ansi => {}
        _ => call.convert(1, &T::Int),
    }
    let mut call = call.expecting(&[DATE, DAYS])?;
    call.convert(1, &T::Int);
    Ok(call.finish(if subtract { "date_sub" } else { "date_add" }, T::Date, Total))
}

fn add_interval(mut call: Call, subtract: bool) -> Result<Expr> {
    let typer = call.typer;
    let [point, interval] = call.take()?;
    let given = point.data_type.clone();
    if given == T::Date && interval.data_type == T::DayTimeInterval(Day, Day) {
        return add_days(
            call.with([point, typer.call("extract", vec![crate::call::string("day"), interval])?]),
            subtract,
        );
    }
    let interval = if subtract { typer.call("negative", vec![interval])? } else { interval };
    let by_days = match interval.data_type {
        T::YearMonthInterval(..) => Some("add_months"),
        T::CalendarInterval if call.mode != EvalMode::Legacy => Some("date_add_interval"),
        _ => None,
    };
    let keeps_type = given == T::String || !is_ansi_interval(&interval.data_type);
    let call = call.with([point, interval]);
    if let Some(kernel) = by_days.filter(|_| given == T::Date) {
        return Ok(call.finish(kernel, T::Date, Failing));
    }
    let call = call.expecting(&[ANY_TIMESTAMP, crate::coercion::ANY])?;
    let result = call.data_type(0).clone();
    let sum = call.finish("timestamp_add_interval", result, Failing);
    Ok(if keeps_type { typer.coerce(sum, &given) } else { sum })
}

/// Whole months between the same or the last days of months, and otherwise with a fraction of a 31-day month.
fn months_between(zone: Zone, end: i64, start: i64, round: bool) -> f64 {
    let [(end, end_seconds), (start, start_seconds)] = [end, start].map(|micros| {
        let days = zone.split(micros).0;
        (Civil::from_days(days), (micros - zone.instant(days, 0).unwrap_or(micros)) / MICROS_PER_SECOND)
    });
    let months = ((end.year - start.year) * 12 + end.month - start.month) as f64;
    let is_last = |date: Civil| date.day == days_in_month(date.year, date.month);
    if end.day == start.day || (is_last(end) && is_last(start)) {
        return months;
    }
    let seconds = (end.day - start.day) * SECONDS_PER_DAY + end_seconds - start_seconds;
    let exact = months + seconds as f64 / (31 * SECONDS_PER_DAY) as f64;
    if round { (exact * 1e8 + 0.5).floor() / 1e8 } else { exact }
}
