//! The fields of dates, timestamps and intervals.

use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType as T, Result};
use fulmen_plan::kernels::calendar::{
    Civil, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, day_time_fields, weekday,
};
use fulmen_plan::kernels::pattern::{DAY_NAMES, MONTH_NAMES};
use fulmen_plan::{Expr, Value};

use super::collections::as_str;
use super::span::Span;
use super::time_of_day;
use crate::call::Behaviour::Total;
use crate::call::Call;
use crate::coercion::{ANY_TIMESTAMP, DATE, is_interval};
use crate::errors::{NON_FOLDABLE_ARGUMENT, quoted};
use crate::fold;
use crate::registry::Registry;

const INVALID_EXTRACT_FIELD: Condition = Condition::new("INVALID_EXTRACT_FIELD", "42601", Analysis);
const SECONDS: T = T::Decimal(8, 6);

/// The spellings that `extract` takes, the first being the field's name.
const FIELDS: &[&[&str]] = &[
    &["year", "y", "years", "yr", "yrs"],
    &["yearofweek"],
    &["quarter", "qtr"],
    &["month", "mon", "mons", "months"],
    &["weekofyear", "week", "w", "weeks"],
    &["day", "d", "days"],
    &["dayofweek", "dow"],
    &["dayofweek_iso", "dow_iso"],
    &["dayofyear", "doy"],
    &["hour", "h", "hours", "hr", "hrs"],
    &["minute", "m", "min", "mins", "minutes"],
    &["second", "s", "sec", "seconds", "secs"],
];

pub fn register(registry: &mut Registry) {
    date_field(registry, "year", |days| Civil::from_days(days).year);
    date_field(registry, "quarter", |days| (Civil::from_days(days).month + 2) / 3);
    date_field(registry, "month", |days| Civil::from_days(days).month);
    date_field(registry, "day dayofmonth", |days| Civil::from_days(days).day);
    date_field(registry, "dayofyear", day_of_year);
    date_field(registry, "dayofweek", |days| weekday(days + 1) + 1);
    date_field(registry, "weekday", weekday);
    date_field(registry, "weekofyear", |days| (day_of_year(thursday(days)) + 6) / 7);
    registry.kernel("yearofweek", |call| call.map(|days: i32| Civil::from_days(thursday(days.into())).year as i32));
    registry.kernel("dayofweek_iso", |call| call.map(|days: i32| weekday(days.into()) as i32 + 1));
    registry.function("dayname", (&[DATE], T::String), Total, |call| {
        call.map(|days: i32| &DAY_NAMES[weekday(days.into()) as usize][..3])
    });
    registry.function("monthname", (&[DATE], T::String), Total, |call| {
        call.map(|days: i32| &MONTH_NAMES[Civil::from_days(days).month as usize - 1][..3])
    });

    clock_field::<MICROS_PER_HOUR>(registry, "hour");
    clock_field::<MICROS_PER_MINUTE>(registry, "minute");
    clock_field::<MICROS_PER_SECOND>(registry, "second");
    registry.kernel("fractional_second", |call| {
        call.map(|micros: i64| i128::from(call.zone.split(micros).1 % MICROS_PER_MINUTE))
    });

    registry.rule("extract date_part datepart", 2..=2, extract);
    registry.kernel("interval_year", |call| call.map(|span: Span| (span.months / 12) as i32));
    registry.kernel("interval_month", |call| call.map(|span: Span| (span.months % 12) as i8));
    registry.kernel("interval_day", |call| call.map(|span: Span| (span.days + span.micros / MICROS_PER_DAY) as i32));
    registry.kernel("interval_hour", |call| call.map(|span: Span| (span.micros / MICROS_PER_HOUR % 24) as i8));
    registry.kernel("interval_minute", |call| call.map(|span: Span| (span.micros / MICROS_PER_MINUTE % 60) as i8));
    registry.kernel("interval_second", |call| call.map(|span: Span| i128::from(span.micros % MICROS_PER_MINUTE)));
}

fn clock_field<const UNIT: i64>(registry: &mut Registry, name: &'static str) {
    registry.rule(name, 1..=1, move |call| Ok(on_clock(call)?.finish(name, T::Int, Total)));
    registry.kernel(name, |call| call.map(|micros: i64| (call.zone.split(micros).1 as u64 / UNIT as u64 % 60) as i32));
}

/// The call with its argument as a timestamp.
fn on_clock(call: Call) -> Result<Call> {
    match call.data_type(0) {
        T::Time(_) => Ok(call.with([]).with([time_of_day::on_epoch_day(call)?])),
        _ => call.expecting(&[ANY_TIMESTAMP]),
    }
}

fn date_field(registry: &mut Registry, names: &'static str, field: impl Fn(i64) -> i64 + Send + Sync + 'static) {
    registry.function(names, (&[DATE], T::Int), Total, move |call| call.map(|days: i32| field(days.into()) as i32));
}

fn day_of_year(days: i64) -> i64 {
    days - Civil::from_days(days).start_of_year().days() + 1
}

/// An ISO week belongs to the year of its Thursday.
fn thursday(days: i64) -> i64 {
    days - weekday(days) + 3
}

fn extract(mut call: Call) -> Result<Expr> {
    let [field, source] = call.take()?;
    let field = match fold(&field)? {
        Some(Value::Null) => return Ok(Expr::null(T::Double)),
        Some(field @ Value::String(_)) => as_str(&field).unwrap_or_default().to_lowercase(),
        _ => {
            return Err(NON_FOLDABLE_ARGUMENT.error(format!("The field of `{}` must be a constant string.", call.name)));
        }
    };
    let given = source.data_type.clone();
    let invalid =
        || INVALID_EXTRACT_FIELD.error(format!("A value of type {} has no field `{field}`.", quoted([&given])));
    let name = FIELDS.iter().find(|spellings| spellings.contains(&field.as_str())).ok_or_else(invalid)?[0];
    if is_interval(&given) {
        let result = interval_field_type(name, &given).ok_or_else(invalid)?;
        return Ok(call.with([source]).finish(&format!("interval_{name}"), result, Total));
    }
    let call = call.with([source]);
    Ok(match name {
        "second" if let T::Time(precision) = given => time_of_day::seconds(call, precision)?,
        "second" => call.expecting(&[ANY_TIMESTAMP])?.finish("fractional_second", SECONDS, Total),
        "hour" | "minute" => on_clock(call)?.finish(name, T::Int, Total),
        _ if matches!(given, T::Time(_)) => return Err(invalid()),
        _ => call.expecting(&[DATE])?.finish(name, T::Int, Total),
    })
}

/// `None` if the interval's type lacks the field.
fn interval_field_type(name: &str, interval: &T) -> Option<T> {
    let is_named = |field: &dyn std::fmt::Debug| format!("{field:?}").eq_ignore_ascii_case(name);
    let has_field = match *interval {
        T::YearMonthInterval(start, end) => is_named(&start) || is_named(&end),
        T::DayTimeInterval(start, end) => day_time_fields(start, end).any(|field| is_named(&field)),
        _ => true,
    };
    match name {
        _ if !has_field => None,
        "year" | "day" => Some(T::Int),
        "month" | "hour" | "minute" => Some(T::Byte),
        "second" => Some(SECONDS),
        _ => None,
    }
}
