//! Functions that make dates and timestamps from their fields.

use fulmen_common::ErrorKind::DateTime;
use fulmen_common::{Condition, DataType as T, Error, Result};
use fulmen_plan::kernels::calendar::{Civil, MICROS_PER_HOUR, MICROS_PER_MINUTE};
use fulmen_plan::kernels::errors::{ARITHMETIC_OVERFLOW, datetime_overflow};
use fulmen_plan::kernels::{Arguments, Zone};
use fulmen_plan::{Expr, Value};

use super::datetime::timestamp_type;
use crate::call::Behaviour::{Checked, Failing};
use crate::call::{Call, nullable};
use crate::coercion::{INT, Param, STRING, family};
use crate::errors::WRONG_NUM_ARGS;
use crate::kernel::Invocation;
use crate::registry::Registry;

pub const FIELD_OUT_OF_BOUNDS: Condition =
    Condition::new("DATETIME_FIELD_OUT_OF_BOUNDS.WITHOUT_SUGGESTION", "22023", DateTime);
const LEAP_FRACTION: Condition = Condition::new("INVALID_FRACTION_OF_SECOND", "22023", DateTime);

pub const SECONDS: Param = Param::Is(T::Decimal(16, 6));
const EXACTLY_DATE: Param = family("a date", |given| *given == T::Date, Some(T::Date));
const EXACTLY_TIME: Param = family("a time", |given| matches!(given, T::Time(_)), Some(T::Time(6)));

/// From the year to the microseconds of the minute.
type Fields = (i32, i32, i32, i32, i32, i128);

/// Java has no years beyond this.
const MAX_YEAR: u32 = 999_999_999;

pub fn register(registry: &mut Registry) {
    registry.function("make_date", (&[INT, INT, INT], T::Date), Checked, |call| {
        call.try_map(|(year, month, day): (i32, i32, i32)| {
            let Some(days) = days(call, year, month, day)? else { return Ok(None) };
            i32::try_from(days).map(Some).map_err(|_| ARITHMETIC_OVERFLOW.error("The date is out of range."))
        })
    });
    registry.rule("make_timestamp try_make_timestamp", 1..=7, |call| {
        let result = if call.args.len() < 6 { T::Timestamp } else { timestamp_type(call.typer) };
        make_timestamp(call, result)
    });
    registry.rule("make_timestamp_ltz try_make_timestamp_ltz", 2..=7, |call| make_timestamp(call, T::Timestamp));
    registry.rule("make_timestamp_ntz try_make_timestamp_ntz", 2..=6, |call| make_timestamp(call, T::TimestampNtz));
    registry.kernel("make_timestamp", |call| {
        let mut instant = instants(call, 6)?;
        let readers = Fields::readers(call)?;
        call.generate(|row| {
            let fields = Fields::get(&readers, row);
            let Some((year, month, day, hour, minute, micros)) = fields else { return Ok(None) };
            let time = match (time_of_day(hour, minute, micros), micros - i128::from(MICROS_PER_MINUTE)) {
                (None, 0) => time_of_day(hour, minute, 0).map(|time| time + MICROS_PER_MINUTE),
                (None, 1..1_000_000) => {
                    return call.mode.fail(|| LEAP_FRACTION.error("Second 60 can have no fraction."));
                }
                (time, _) => time,
            };
            match (days(call, year, month, day)?, call.mode.require(time, || no_such_time(hour, minute))?) {
                (Some(days), Some(time)) => instant(row, days, time),
                _ => Ok(None),
            }
        })
    });
    registry.kernel("date_at_time", |call| {
        let (mut instant, dates, times) = (instants(call, 2)?, call.reader::<i32>(0)?, call.reader::<i64>(1)?);
        call.generate(|row| match dates.get(row).zip(times.get(row)) {
            Some((days, nanos)) => instant(row, days.into(), nanos / 1000),
            None => Ok(None),
        })
    });
}

fn make_timestamp(mut call: Call, result: T) -> Result<Expr> {
    let takes_zone = !call.name.ends_with("ntz");
    match call.args.len() {
        6.. => {
            let call = call.expecting(&[INT, INT, INT, INT, INT, SECONDS, STRING])?;
            Ok(call.finish("make_timestamp", result, Checked))
        }
        count if count <= 2 + usize::from(takes_zone) => {
            if count == 1 {
                call.args.push(Expr::literal(Value::Integer(0), T::Time(6)));
            }
            Ok(nullable(call.expecting(&[EXACTLY_DATE, EXACTLY_TIME, STRING])?.finish("date_at_time", result, Failing)))
        }
        count => Err(WRONG_NUM_ARGS
            .error(format!("`{}` takes a date and a time, or six fields, but got {count} arguments.", call.name))),
    }
}

fn days(call: &Invocation, year: i32, month: i32, day: i32) -> Result<Option<i64>> {
    let date = Civil::new(year.into(), month.into(), day.into()).filter(|_| year.unsigned_abs() <= MAX_YEAR);
    let error = || FIELD_OUT_OF_BOUNDS.error(format!("There is no date {year}-{month}-{day}."));
    call.mode.require(date.map(Civil::days), error)
}

/// Microseconds since midnight, if the clock shows such a time.
pub fn time_of_day(hour: i32, minute: i32, micros: i128) -> Option<i64> {
    let valid = (0..24).contains(&hour) && (0..60).contains(&minute) && (0..MICROS_PER_MINUTE.into()).contains(&micros);
    valid.then(|| i64::from(hour) * MICROS_PER_HOUR + i64::from(minute) * MICROS_PER_MINUTE + micros as i64)
}

pub fn no_such_time(hour: i32, minute: i32) -> Error {
    FIELD_OUT_OF_BOUNDS.error(format!("The hour {hour}, the minute {minute} or the second is out of range."))
}

/// Gives a row's timestamp for its local day and time, in the zone that the argument at `index` names, if there is one.
fn instants(call: &Invocation, index: usize) -> Result<impl FnMut(usize, i64, i64) -> Result<Option<i64>>> {
    let (names, mut zones) =
        ((index < call.args.len()).then(|| call.reader::<&str>(index)).transpose()?, call.prepared(index));
    Ok(move |row, days, time| {
        let zone = match names.as_ref().map(|names| names.get(row)) {
            Some(None) => return Ok(None),
            Some(Some(name)) => *zones.get(name, || Zone::named(name))?,
            None => call.zone,
        };
        let zone = if *call.result == T::Timestamp { zone } else { Zone::UTC };
        zone.instant(days, time).ok_or_else(datetime_overflow).map(Some)
    })
}
