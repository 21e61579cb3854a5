//! Arrays made by cutting, joining and padding others.

use std::iter::repeat_n;

use arrow::array::{Array, ArrayRef};
use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Field, Result, settings};
use fulmen_plan::Expr;
use fulmen_plan::scalar::struct_array;

use super::lists::{Lists, NULL, Picks, at, chain, check_length, extend, gather};
use super::searches::with_element;
use super::{array_of, contains_null, element_type, nullable_if};
use crate::call::Behaviour::{HandlesNulls, Total};
use crate::call::{Call, int};
use crate::coercion::{ANY, ARRAY, INT};
use crate::kernel::Invocation;
use crate::registry::{MANY, Registry};
use crate::scalars::nested::ZERO_INDEX;

const SLICE_LENGTH: Condition = Condition::new("INVALID_PARAMETER_VALUE.LENGTH", "22023", Runtime);
const SLICE_START: Condition = Condition::new("INVALID_PARAMETER_VALUE.START", "22023", Runtime);

pub fn register(registry: &mut Registry) {
    registry.kernel("concat_arrays", |call| {
        let (picks, values) = concatenate(call)?;
        picks.arrays_from(&values, call.result)
    });
    registry.kernel("reverse_array", |call| {
        let lists = Lists::of(call.arg(0)?)?;
        let picks = Picks::of(call.rows, |row, picks| {
            Ok(lists.range(row).map(|range| picks.extend((range.start as u32..range.end as u32).rev())))
        })?;
        picks.arrays_from(&lists.values, call.result)
    });

    registry.rule("array_append array_prepend", 2..=2, |mut call| {
        call.args.insert(1, int(if call.name == "array_append" { -1 } else { 1 }));
        insertion(call, "array_insert")
    });
    registry.rule("array_insert", 3..=3, |call| {
        if !matches!(call.data_type(1), T::Int | T::Null) {
            return Err(call.unexpected(1, INT));
        }
        let is_legacy = call.typer.settings.flag(&settings::LEGACY_ARRAY_INSERT);
        insertion(call, if is_legacy { "legacy_array_insert" } else { "array_insert" })
    });
    registry.kernel("array_insert", |call| insert(call, 1));
    registry.kernel("legacy_array_insert", |call| insert(call, 0));

    registry.rule("array_compact", 1..=1, |call| {
        let call = call.expecting(&[ARRAY])?;
        let result = array_of(element_type(call.data_type(0)).clone(), false);
        Ok(call.finish("array_compact", result, Total))
    });
    registry.kernel("array_compact", |call| {
        let lists = Lists::of(call.arg(0)?)?;
        let nulls = lists.values.logical_nulls();
        let is_present = |index: &usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*index));
        let picks = Picks::of(call.rows, |row, picks| {
            Ok(lists.range(row).map(|range| picks.extend(range.filter(is_present).map(|index| index as u32))))
        })?;
        picks.arrays_from(&lists.values, call.result)
    });

    registry.rule("array_repeat", 2..=2, |call| {
        let call = call.expecting(&[ANY, INT])?;
        let (result, nullable) = (array_of(call.data_type(0).clone(), call.args[0].nullable), call.args[1].nullable);
        Ok(call.finish("array_repeat", result, HandlesNulls { nullable, fallible: true }))
    });
    registry.kernel("array_repeat", |call| {
        let (values, counts) = (call.arg(0)?, call.reader::<i32>(1)?);
        let picks = Picks::of(call.rows, |row, picks| {
            let Some(count) = counts.get(row).map(|count| count.max(0) as usize) else { return Ok(None) };
            check_length(picks.len(), count as u128)?;
            picks.extend(repeat_n(at(values.len(), row) as u32, count));
            Ok(Some(()))
        })?;
        picks.arrays_from(values, call.result)
    });

    registry.rule("slice", 3..=3, |call| {
        let call = call.expecting(&[ARRAY, INT])?;
        let (result, nullable) = (call.data_type(0).clone(), call.args.iter().any(|arg| arg.nullable));
        Ok(call.finish("slice", result, HandlesNulls { nullable, fallible: true }))
    });
    registry.kernel("slice", slice);

    registry.rule("flatten", 1..=1, |call| match element_type(call.data_type(0)).clone() {
        inner @ T::Array { .. } => {
            Ok(nullable_if(contains_null(call.data_type(0)), call.finish("flatten", inner, Total)))
        }
        _ => Err(call.unexpected(0, "an array of arrays")),
    });
    registry.kernel("flatten", |call| {
        let outer = Lists::of(call.arg(0)?)?;
        let inner = Lists::of(&outer.values)?;
        let picks = Picks::of(call.rows, |row, picks| {
            let mut add = |index| inner.range(index).map(|range| extend(picks, range));
            Ok(outer.range(row).and_then(|mut range| range.try_for_each(&mut add)))
        })?;
        picks.arrays_from(&inner.values, call.result)
    });

    registry.rule("arrays_zip", 0..=MANY, zip);
    registry.kernel("arrays_zip", |call| {
        let lists = call.args.iter().map(Lists::of).collect::<Result<Vec<_>>>()?;
        let (shape, columns) = align(&lists, call.rows)?;
        shape.arrays(struct_array(element_type(call.result), columns, None, shape.positions.len())?, call.result)
    });
}

pub fn concat(mut call: Call) -> Result<Expr> {
    let result = call.unify(0..call.args.len(), true)?;
    Ok(call.finish("concat_arrays", result, Total))
}

/// The elements of all arguments in turn, as positions among the returned values.
pub fn concatenate(call: &Invocation) -> Result<(Picks, ArrayRef)> {
    let lists = call.args.iter().map(Lists::of).collect::<Result<Vec<_>>>()?;
    let (values, starts) = chain(lists.iter().map(|lists| &lists.values))?;
    let picks = Picks::of(call.rows, |row, picks| {
        let add = |(lists, start): (&Lists, &usize)| {
            lists.range(row).map(|range| extend(picks, start + range.start..start + range.end))
        };
        Ok(lists.iter().zip(&starts).try_for_each(add))
    })?;
    Ok((picks, values))
}

/// Pads each row's arrays with nulls to the length of the longest. Returns that shape, and each one's elements.
pub fn align(lists: &[Lists], rows: usize) -> Result<(Picks<()>, Vec<ArrayRef>)> {
    let shape = Picks::of(rows, |row, slots| {
        let longest = lists.iter().try_fold(0, |longest, lists| Some(lists.range(row)?.len().max(longest)));
        Ok(longest.map(|longest| slots.resize(slots.len() + longest, ())))
    })?;
    let padded = |lists: &Lists| {
        let mut positions = Vec::with_capacity(shape.positions.len());
        for (slots, range) in (0..rows).filter_map(|row| shape.range(row).zip(lists.range(row))) {
            extend(&mut positions, range);
            positions.resize(slots.end, NULL);
        }
        gather(&lists.values, &positions)
    };
    let columns = lists.iter().map(padded).collect::<Result<_>>()?;
    Ok((shape, columns))
}

fn insertion(call: Call, kernel: &str) -> Result<Expr> {
    let mut call = with_element(call, 2)?;
    call.convert(1, &T::Int);
    let result = array_of(call.data_type(2).clone(), true);
    let (nullable, fallible) = (call.args[0].nullable || call.args[1].nullable, call.name == "array_insert");
    Ok(call.finish(kernel, result, HandlesNulls { nullable, fallible }))
}

/// The position -1 is `past_end` elements after the last one.
fn insert(call: &Invocation, past_end: i64) -> Result<ArrayRef> {
    let (lists, positions, items) = (Lists::of(call.arg(0)?)?, call.reader::<i32>(1)?, call.arg(2)?);
    let (values, starts) = chain([&lists.values, items])?;
    let picks = Picks::of(call.rows, |row, picks| {
        let (Some(range), Some(position)) = (lists.range(row), positions.get(row)) else { return Ok(None) };
        let length = range.len() as i64;
        let index = match i64::from(position) {
            0 => return Err(ZERO_INDEX.error("Elements are counted from 1, or backwards from -1.")),
            position @ 1.. => position - 1,
            position => length + position + past_end,
        };
        let (gap_before, gap_after) = ((index - length).max(0) as usize, (-index).max(0) as usize);
        check_length(picks.len(), (range.len() + 1 + gap_before + gap_after) as u128)?;
        let middle = range.start + index.clamp(0, length) as usize;
        extend(picks, range.start..middle);
        picks.extend(repeat_n(NULL, gap_before));
        picks.push((starts[1] + at(items.len(), row)) as u32);
        picks.extend(repeat_n(NULL, gap_after));
        extend(picks, middle..range.end);
        Ok(Some(()))
    })?;
    picks.arrays_from(&values, call.result)
}

fn slice(call: &Invocation) -> Result<ArrayRef> {
    let (lists, starts, lengths) = (Lists::of(call.arg(0)?)?, call.reader::<i32>(1)?, call.reader::<i32>(2)?);
    let picks = Picks::of(call.rows, |row, picks| {
        let (Some(range), Some(start), Some(length)) = (lists.range(row), starts.get(row), lengths.get(row)) else {
            return Ok(None);
        };
        let skipped = match start {
            0 => return Err(SLICE_START.error("A slice starts at 1 or later, or backwards from -1, but not at 0.")),
            1.. => Some(start as usize - 1),
            _ => range.len().checked_sub(start.unsigned_abs() as usize),
        };
        if length < 0 {
            return Err(SLICE_LENGTH.error(format!("A slice cannot have the length {length}.")));
        }
        let first = skipped.map_or(range.end, |skipped| range.start + skipped);
        extend(picks, first.min(range.end)..range.end.min(first + length as usize));
        Ok(Some(()))
    })?;
    picks.arrays_from(&lists.values, call.result)
}

fn zip(call: Call) -> Result<Expr> {
    if let Some(index) = call.types().position(|given| !matches!(given, T::Array { .. } | T::Null)) {
        return Err(call.unexpected(index, ARRAY));
    }
    let field =
        |(index, arg): (usize, &Expr)| Field::new(index.to_string(), element_type(&arg.data_type).clone(), true);
    let result = array_of(T::Struct(call.args.iter().enumerate().map(field).collect()), false);
    let has_null = call.types().any(|given| *given == T::Null);
    Ok(if has_null { Expr::null(result) } else { call.finish("arrays_zip", result, Total) })
}
