//! `sequence`, of integers, dates and timestamps.

use arrow::array::ArrayRef;
use arrow::datatypes::IntervalMonthDayNano;
use fulmen_common::ErrorKind::IllegalArgument;
use fulmen_common::{Condition, DataType as T, Error, Result};
use fulmen_plan::Expr;
use fulmen_plan::kernels::calendar::{Civil, MICROS_PER_DAY};

use super::lists::{Picks, check_length};
use super::{array_of, element_type};
use crate::call::Behaviour::HandlesNulls;
use crate::call::Call;
use crate::coercion::{is_datetime, is_interval};
use crate::errors::{mismatch, quoted};
use crate::kernel::Invocation;
use crate::registry::Registry;
use crate::scalars::with_integer;

const INVALID_STEP: Condition = Condition::new("_LEGACY_ERROR_TEMP_3243", "22023", IllegalArgument);

/// Months, days and microseconds.
type Step = (i64, i64, i64);

pub fn register(registry: &mut Registry) {
    registry.rule("sequence", 2..=3, rule);
    registry.kernel("sequence", |call| {
        let args = call.readers::<i64>(0)?;
        with_integer!(element_type(call.result), Native => {
            let picks = Picks::of(call.rows, |row, values| {
                let (Some(start), Some(stop)) = (args[0].get(row), args[1].get(row)) else { return Ok(None) };
                let default = if start <= stop { 1 } else { -1 };
                let Some(step) = args.get(2).map_or(Some(default), |steps| steps.get(row)) else { return Ok(None) };
                let length = length(values.len(), start, stop, step.into())? as i64;
                values.extend((0..length).map(|index| start.wrapping_add(step.wrapping_mul(index)) as Native));
                Ok(Some(()))
            })?;
            picks.into_arrays(call.result)
        })
    });
    registry.kernel("time_sequence", times);
}

fn rule(mut call: Call) -> Result<Expr> {
    let message = format!("`sequence` cannot count with {}.", quoted(call.types()));
    let wrong = || mismatch("SEQUENCE_WRONG_INPUT_TYPES", &message);
    let has_interval = call.args.len() == 3 && is_interval(call.data_type(2));
    let element = call.unify(0..if has_interval { 2 } else { call.args.len() }, true).map_err(|_| wrong())?;
    let kernel = if element.is_integral() && !has_interval {
        (0..call.args.len()).for_each(|index| call.convert(index, &T::Long));
        "sequence"
    } else if is_datetime(&element) && (has_interval || call.args.len() == 2) {
        "time_sequence"
    } else {
        return Err(wrong());
    };
    let nullable = call.args.iter().any(|arg| arg.nullable);
    Ok(call.finish(kernel, array_of(element, false), HandlesNulls { nullable, fallible: true }))
}

/// `made` counts the elements of earlier rows.
fn length(made: usize, start: i64, stop: i64, step: i128) -> Result<usize> {
    let distance = i128::from(stop) - i128::from(start);
    if distance != 0 && distance.signum() != step.signum() {
        return Err(INVALID_STEP.error(format!("A sequence never gets from {start} to {stop} in steps of {step}.")));
    }
    let length = 1 + if step.abs() <= 1 { distance.unsigned_abs() } else { (distance / step).unsigned_abs() };
    check_length(made, length).map(|()| length as usize)
}

fn steps<'a>(call: &Invocation<'a>) -> Result<Box<dyn Fn(usize) -> Option<Step> + 'a>> {
    Ok(match call.types[2] {
        T::YearMonthInterval(..) => {
            let months = call.reader::<i32>(2)?;
            Box::new(move |row| months.get(row).map(|months| (months.into(), 0, 0)))
        }
        T::DayTimeInterval(..) => {
            let micros = call.reader::<i64>(2)?;
            Box::new(move |row| micros.get(row).map(|micros| (0, micros / MICROS_PER_DAY, micros % MICROS_PER_DAY)))
        }
        _ => {
            let steps = call.reader::<IntervalMonthDayNano>(2)?;
            Box::new(move |row| {
                steps.get(row).map(|step| (step.months.into(), step.days.into(), step.nanoseconds / 1000))
            })
        }
    })
}

fn times(call: &Invocation) -> Result<ArrayRef> {
    let is_date = call.types[0] == T::Date;
    let micros = |index| -> Result<Vec<Option<i64>>> {
        if !is_date {
            return call.reader::<i64>(index).map(|times| (0..call.rows).map(|row| times.get(row)).collect());
        }
        let days = call.reader::<i32>(index)?;
        Ok((0..call.rows).map(|row| days.get(row).map(|day| i64::from(day).saturating_mul(MICROS_PER_DAY))).collect())
    };
    let (starts, stops, steps) = (micros(0)?, micros(1)?, (call.args.len() == 3).then(|| steps(call)).transpose()?);
    let picks = Picks::of(call.rows, |row, values| {
        let (Some(start), Some(stop)) = (starts[row], stops[row]) else { return Ok(None) };
        let default = (0, if start <= stop { 1 } else { -1 }, 0);
        let Some((months, days, micros)) = steps.as_ref().map_or(Some(default), |steps| steps(row)) else {
            return Ok(None);
        };
        if is_date && months == 0 && days == 0 {
            return Err(INVALID_STEP.error("A sequence of dates needs a step of at least one day."));
        }
        // No month is shorter, so the sequence is no longer than this suggests, but for changes of a zone's offset.
        let roughly = i128::from(months * 28 + days) * i128::from(MICROS_PER_DAY) + i128::from(micros);
        let most = length(values.len(), start, stop, roughly)? as i64 + i64::from(roughly != 0);
        let (day, time) = call.zone.split(start);
        let civil = Civil::from_days(day);
        let nth = |index: i64| {
            let target = if months == 0 { day } else { civil.plus_months(index * months).days() } + index * days;
            let moved = call.zone.moved_to(start, target, time)?;
            moved.checked_add(micros.checked_mul(index)?)
        };
        let is_within = |value: &i64| if roughly > 0 { *value <= stop } else { *value >= stop };
        values.extend((0..most).map_while(nth).take_while(is_within));
        Ok::<_, Error>(Some(()))
    })?;
    if !is_date {
        return picks.into_arrays(call.result);
    }
    let positions = picks.positions.iter().map(|micros| micros.div_euclid(MICROS_PER_DAY) as i32).collect();
    Picks::<i32> { positions, offsets: picks.offsets, nulls: picks.nulls }.into_arrays(call.result)
}
