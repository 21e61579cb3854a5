//! Functions that put timestamps into buckets and windows.

use arrow::array::ArrayRef;
use arrow::buffer::OffsetBuffer;
use fulmen_common::ErrorKind::{Analysis, IllegalArgument};
use fulmen_common::{Condition, DataType as T, Error, Field, Result};
use fulmen_plan::kernels::calendar::{Civil, MICROS_PER_DAY};
use fulmen_plan::kernels::errors::datetime_overflow;
use fulmen_plan::kernels::{Zone, parse, primitive_array};
use fulmen_plan::scalar::{list_array, struct_array};
use fulmen_plan::{Expr, Value};

use super::datetime::EXACTLY_TIMESTAMP;
use super::interval::parts;
use super::span::Span;
use crate::Typer;
use crate::call::Behaviour::{Failing, Total};
use crate::call::{Call, nullable, string};
use crate::coercion::{ANY, ANY_TIMESTAMP, family, is_ansi_interval};
use crate::errors::{WRONG_NUM_ARGS, mismatch};
use crate::kernel::Invocation;
use crate::registry::Registry;

const CANNOT_PARSE_INTERVAL: Condition = Condition::new("CANNOT_PARSE_INTERVAL", "22006", Analysis);
const MONTHS_IN_WINDOW: Condition = Condition::new("_LEGACY_ERROR_TEMP_3231", "22023", IllegalArgument);
const INVALID_DURATION: Condition = Condition::new("_LEGACY_ERROR_TEMP_1207", "42K09", Analysis);
const INVALID_GAP: Condition = Condition::new("_LEGACY_ERROR_TEMP_1040", "42K09", Analysis);

pub fn register(registry: &mut Registry) {
    // The analyzer replaces these where it can, because they add and remove rows.
    registry.rule("window session_window", 2..=4, |call| {
        Err(Error::unsupported(format_args!("`{}` outside a select list or GROUP BY", call.name)))
    });
    registry.rule("window_time", 1..=1, |mut call| {
        if !is_window(call.data_type(0)) {
            return Err(call.unexpected(0, "a window"));
        }
        let [window] = call.take()?;
        last_instant(call.typer, window)
    });
    registry.kernel("last_instant", |call| call.map(|end: i64| end.wrapping_sub(1)));
    registry.kernel("time_windows", windows);

    registry.rule("time_bucket", 2..=3, time_bucket);
    registry.kernel("time_bucket", |call| {
        call.try_map(|(size, micros, origin): (Span, i64, i64)| {
            call.mode.require(bucket(size, micros, origin, call.zone), datetime_overflow)
        })
    });
}

fn window_type(bound: &T) -> T {
    T::Struct(["start", "end"].map(|name| Field::new(name, bound.clone(), true)).into())
}

fn is_window(given: &T) -> bool {
    let is_bound =
        |field: &Field, name: &str| &*field.name == name && matches!(field.data_type, T::Timestamp | T::TimestampNtz);
    matches!(given, T::Struct(fields) if matches!(&**fields, [start, end] if is_bound(start, "start") && is_bound(end, "end")))
}

fn last_instant(typer: &Typer, window: Expr) -> Result<Expr> {
    let end = typer.extract_value(window, string("end"))?;
    let result = end.data_type.clone();
    Ok(nullable(Call::new(typer, "window_time", vec![end]).finish("last_instant", result, Total)))
}

impl Typer {
    /// For the arguments of `window`: the one window of a row's time, or an array if windows overlap. It is null for a
    /// null time.
    pub fn time_windows(&self, mut args: Vec<Expr>) -> Result<Expr> {
        if !(2..=4).contains(&args.len()) {
            return Err(WRONG_NUM_ARGS.error(format!("`window` takes 2 to 4 arguments, but got {}.", args.len())));
        }
        let durations = args.split_off(1).iter().map(duration).collect::<Result<Vec<_>>>()?;
        let (length, slide, offset) =
            (durations[0], *durations.get(1).unwrap_or(&durations[0]), *durations.get(2).unwrap_or(&0));
        if length <= 0 || slide <= 0 {
            return Err(mismatch("VALUE_OUT_OF_RANGE", "A window's duration and slide must be positive."));
        } else if slide > length || offset.unsigned_abs() >= slide.unsigned_abs() {
            let message = "A window's slide must be at most its duration, and longer than its start time.";
            return Err(mismatch("PARAMETER_CONSTRAINT_VIOLATION", message));
        }
        let time = args.remove(0);
        let time = if is_window(&time.data_type) { last_instant(self, time)? } else { time };
        let args = [time, Expr::long(length), Expr::long(slide), Expr::long(offset)];
        let call = Call::new(self, "window", args.into()).expecting(&[ANY_TIMESTAMP, ANY])?;
        let window = window_type(call.data_type(0));
        let result = if slide == length { window } else { T::Array { element: window.into(), contains_null: false } };
        Ok(call.finish("time_windows", result, Failing))
    }

    /// For the arguments of `session_window`: the start and the end of the session that a row makes by itself.
    pub fn session_bounds(&self, args: Vec<Expr>) -> Result<[Expr; 2]> {
        if args.len() != 2 {
            return Err(WRONG_NUM_ARGS.error(format!("`session_window` takes 2 arguments, but got {}.", args.len())));
        }
        let [time, gap] = Call::new(self, "session_window", args).take()?;
        if !gap.data_type.is_string() && gap.data_type != T::CalendarInterval {
            return Err(INVALID_GAP.error("The gap of a session must be a string or a calendar interval."));
        }
        let time = if is_window(&time.data_type) { last_instant(self, time)? } else { time };
        let [start] = Call::new(self, "session_window", vec![time]).expecting(&[ANY_TIMESTAMP])?.take()?;
        let end = self.call("+", vec![start.clone(), self.cast(gap, &T::CalendarInterval)?])?;
        Ok([start, end])
    }
}

fn duration(arg: &Expr) -> Result<i64> {
    match arg.as_literal() {
        Some(&Value::Integer(micros)) if arg.data_type.is_integral() => Ok(micros),
        Some(Value::String(text)) => {
            let unreadable = || CANNOT_PARSE_INTERVAL.error(format!("'{text}' is not an interval."));
            match parts(&parse::calendar_interval(text).ok_or_else(unreadable)?, &T::CalendarInterval) {
                (0, days, micros) => Zone::UTC.instant(days, micros).ok_or_else(unreadable),
                _ => Err(MONTHS_IN_WINDOW.error(format!("'{text}' has months, which differ in length."))),
            }
        }
        _ => Err(INVALID_DURATION.error("The durations of a window must be string or integer literals.")),
    }
}

/// The latest window of each time comes first.
fn windows(call: &Invocation) -> Result<ArrayRef> {
    let constant = |index| call.reader::<i64>(index)?.get(0).ok_or_else(|| Error::internal("A window has no duration"));
    let (times, length, slide, offset) = (call.reader::<i64>(0)?, constant(1)?, constant(2)?, constant(3)?);
    let overlaps = usize::try_from(length / slide).unwrap_or(usize::MAX);
    call.reserve(overlaps.saturating_mul(call.rows).saturating_mul(2 * size_of::<i64>()))?;
    let (mut starts, mut counts) = (Vec::with_capacity(call.rows), Vec::new());
    for time in (0..call.rows).map(|row| times.get(row)) {
        let (age, time, present) =
            time.map_or((0, 0, false), |time| (time.wrapping_sub(offset).rem_euclid(slide), time, true));
        if slide == length {
            starts.push(time.wrapping_sub(age));
        } else {
            let count = if present { (length - age - 1) / slide + 1 } else { 0 };
            starts.extend((0..count).map(|earlier| time.wrapping_sub(age + earlier * slide)));
            counts.push(count as usize);
        }
    }
    let (bound, count) = (&call.types[0], starts.len());
    let ends = primitive_array(starts.iter().map(|start| start.wrapping_add(length)).collect(), None, bound)?;
    let fields = vec![primitive_array(starts, None, bound)?, ends];
    if slide == length {
        return struct_array(call.result, fields, call.nulls(), count);
    }
    let windows = struct_array(&window_type(bound), fields, None, count)?;
    list_array(call.result, OffsetBuffer::from_lengths(counts), windows, call.nulls())
}

fn time_bucket(call: Call) -> Result<Expr> {
    let size = family("a year-month or day-time interval", is_ansi_interval, Some(super::interval::DAY_TO_SECOND));
    let mut call = call.expecting(&[size, EXACTLY_TIMESTAMP])?;
    let result = call.data_type(1).clone();
    if call.args.len() == 2 {
        let zone = if result == T::Timestamp { Zone::named(&call.typer.time_zone)? } else { Zone::UTC };
        call.args.push(Expr::literal(zone.instant(0, 0).map_or(Value::Null, Value::Integer), result.clone()));
    }
    if call.constant(2)?.is_null() {
        return Ok(Expr::null(result));
    } else if *call.data_type(2) != result {
        return Err(call.unexpected(2, "of the timestamp's type"));
    } else if matches!(call.constant(0)?, Value::Integer(..=0)) {
        return Err(mismatch("VALUE_OUT_OF_RANGE", "The size of a bucket must be positive."));
    }
    Ok(call.finish("time_bucket", result, Failing))
}

/// The last instant up to `micros` that is a whole number of sizes from the origin. Months and days are the zone's.
#[inline]
fn bucket(size: Span, micros: i64, origin: i64, zone: Zone) -> Option<i64> {
    let length = size.days * MICROS_PER_DAY + size.micros;
    if size.months == 0 && (size.days == 0 || matches!(zone, Zone::Fixed(..))) {
        return micros.checked_sub(micros.checked_sub(origin)?.rem_euclid(length));
    }
    let month = |micros: i64| {
        let date = Civil::from_days(zone.split(micros).0);
        date.year * 12 + date.month
    };
    let start = |count: i64| match size.months {
        0 => Span::of_micros(count.checked_mul(length)?).after(origin, zone),
        months => Span { months: count * months, ..Span::ZERO }.after(origin, zone),
    };
    // A change of offset moves a bucket's start by less than its size.
    let latest = match size.months {
        0 => micros.checked_sub(origin)?.div_euclid(length) + 1,
        months => (month(micros) - month(origin)).div_euclid(months),
    };
    (latest - 2..=latest).rev().filter_map(start).find(|&start| start <= micros)
}
