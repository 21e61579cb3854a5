//! Functions that read and write dates and timestamps by patterns.

use fulmen_common::{DataType as T, Result, settings};
use fulmen_plan::Expr;
use fulmen_plan::kernels::calendar::MICROS_PER_SECOND;
use fulmen_plan::kernels::pattern::{Pattern, Policy};

use super::datetime::{now, timestamp_type};
use crate::call::Behaviour::{Checked, Failing, Total};
use crate::call::{Call, nullable, string};
use crate::coercion::{ANY, LONG, Param, STRING, TIMESTAMP, cast_in, explicit_cast, family, is_datetime};
use crate::kernel::Invocation;
use crate::registry::Registry;

pub const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

const TEXT_OR_DATETIME: Param =
    family("a string, a date or a timestamp", |given| given.is_string() || is_datetime(given), Some(T::String));

pub fn register(registry: &mut Registry) {
    registry.rule("date_format", 2..=2, |call| match call.data_type(0) {
        T::Time(_) => Ok(call.expecting(&[ANY, STRING])?.finish("format_time", T::String, Failing)),
        _ => Ok(format(call.expecting(&[TIMESTAMP, STRING])?)),
    });
    registry.rule("from_unixtime", 1..=2, |call| {
        let mut call = call.expecting(&[LONG, Param::Optional(string(DEFAULT_PATTERN))])?;
        let [seconds, pattern] = call.take()?;
        let instant = call.with([seconds]).finish("wrapping_timestamp_seconds", T::Timestamp, Total);
        Ok(nullable(format(call.with([instant, pattern]))))
    });
    registry
        .kernel("wrapping_timestamp_seconds", |call| call.map(|seconds: i64| seconds.wrapping_mul(MICROS_PER_SECOND)));
    registry.kernel("date_format", |call| {
        write_each(call, policy(call)?, |pattern, out, micros| pattern.format_timestamp(out, micros, call.zone))
    });
    registry.kernel("format_time", |call| write_each(call, Policy::Corrected, Pattern::format_time));

    registry.rule("to_date try_to_date", 1..=2, |call| convert(call, T::Date));
    registry.rule("to_timestamp try_to_timestamp", 1..=2, |call| {
        let to = timestamp_type(call.typer);
        convert(call, to)
    });
    registry.rule("to_timestamp_ltz", 1..=2, |call| convert(call, T::Timestamp));
    registry.rule("to_timestamp_ntz", 1..=2, |call| convert(call, T::TimestampNtz));
    registry.rule("unix_timestamp", 0..=2, unix_timestamp);
    registry.rule("to_unix_timestamp", 1..=2, unix_timestamp);
    registry.kernel("truncated_seconds", |call| call.map(|micros: i64| micros / MICROS_PER_SECOND));
    registry.kernel("same_micros", |call| call.map(|micros: i64| micros));
    registry.kernel("parse_timestamp", |call| {
        let (mut patterns, policy) = (call.prepared(1), policy(call)?);
        call.try_map(|(text, pattern): (&str, &str)| {
            let pattern = patterns.get(pattern, || Pattern::for_parsing(pattern, policy))?;
            let micros = match call.result {
                T::Timestamp => pattern.parse_timestamp(text, call.zone)?,
                _ => pattern.parse_timestamp_ntz(text)?.map(|(micros, _)| micros),
            };
            call.mode.require(micros, || pattern.mismatch(text))
        })
    });
}

/// Kernels get the parser policy as their third argument.
fn with_policy(mut call: Call) -> Call {
    call.args.push(string(Policy::of(&call.typer.settings).name()));
    call
}

/// Timestamps without a zone came after the legacy parser, and never use it.
fn policy(call: &Invocation) -> Result<Policy> {
    let name = call.reader::<&str>(2)?.get(0).filter(|_| *call.result != T::TimestampNtz);
    Ok(name.map(Policy::named).unwrap_or_default())
}

fn format(call: Call) -> Expr {
    let behaviour = match call.args[1].as_literal().and_then(super::collections::as_str) {
        Some(text) if Pattern::for_formatting(text, Policy::of(&call.typer.settings)).is_ok() => Total,
        _ => Failing,
    };
    with_policy(call).finish("date_format", T::String, behaviour)
}

fn write_each(
    call: &Invocation,
    policy: Policy,
    write: impl Fn(&Pattern, &mut String, i64) -> Result<()>,
) -> Result<arrow::array::ArrayRef> {
    let (mut patterns, mut text) = (call.prepared(1), String::new());
    call.try_write(|(value, pattern): (i64, &str), out| {
        text.clear();
        write(patterns.get(pattern, || Pattern::for_formatting(pattern, policy))?, &mut text, value)?;
        out.push_str(&text);
        Ok(Some(()))
    })
}

fn convert(mut call: Call, to: T) -> Result<Expr> {
    let given = call.data_type(0);
    let is_seconds = to == T::Timestamp && given.is_numeric();
    if !is_datetime(given) && !is_seconds {
        call = call.expecting(&[STRING])?;
    }
    let (typer, mode) = (call.typer, call.mode);
    let input = match call.args.len() {
        1 => call.args.remove(0),
        _ => parse(call, if to == T::Date { T::Timestamp } else { to.clone() })?,
    };
    explicit_cast(typer, input, &to, mode)
}

/// The pattern does not apply to a date or a timestamp, whose microseconds are taken as they are.
fn parse(call: Call, to: T) -> Result<Expr> {
    let mut call = call.expecting(&[TEXT_OR_DATETIME, STRING])?;
    if !is_datetime(call.data_type(0)) {
        return Ok(with_policy(call.expecting(&[STRING])?).finish("parse_timestamp", to, Checked));
    }
    let mut input = call.args.remove(0);
    if input.data_type == T::Date {
        input = cast_in(call.typer, input, &T::Timestamp, call.mode);
    }
    let input = if input.data_type == to { input } else { call.with([input]).finish("same_micros", to, Total) };
    Ok(if call.typer.settings.flag(&settings::ANSI) { input } else { nullable(input) })
}

fn unix_timestamp(mut call: Call) -> Result<Expr> {
    if call.args.is_empty() {
        call.args.push(now(call.typer, &T::Timestamp)?);
    }
    if call.args.len() == 1 {
        call.args.push(string(DEFAULT_PATTERN));
    }
    let seconds = call.with([]);
    Ok(seconds.with([parse(call, T::Timestamp)?]).finish("truncated_seconds", T::Long, Total))
}
