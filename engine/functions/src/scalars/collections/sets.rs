//! Arrays as sets. Results keep the order of first occurrence.

use arrow::array::ArrayRef;
use fulmen_common::{DataType as T, Result};
use fulmen_plan::kernels::normalize_floats;

use super::keys::{Keys, Seen, with_keys};
use super::lists::{Lists, Picks, gather};
use super::{array_of, contains_null, convert_elements, element_type, nullable_if};
use crate::call::Behaviour::Total;
use crate::call::Call;
use crate::coercion::{ARRAY, tightest};
use crate::errors::{mismatch, quoted};
use crate::kernel::Invocation;
use crate::registry::Registry;

pub fn register(registry: &mut Registry) {
    registry.rule("array_distinct", 1..=1, |call| {
        let call = call.expecting(&[ARRAY])?;
        call.require_order(0)?;
        let result = call.data_type(0).clone();
        Ok(call.finish("array_distinct", result, Total))
    });
    registry.kernel("array_distinct", |call| {
        let lists = Lists::of(call.arg(0)?)?;
        let keys = Keys::of(&lists.values, element_type(call.result))?;
        let picks = with_keys!(keys => {
            let mut seen = Seen::default();
            Picks::of(call.rows, |row, picks| {
                seen.clear();
                let is_new = |index: &usize| seen.insert(keys[*index]).is_none();
                Ok(lists.range(row).map(|range| picks.extend(range.filter(is_new).map(|index| index as u32))))
            })
        })?;
        finish(call, &picks, &lists)
    });

    registry.rule("array_union", 2..=2, |call| {
        let call = of_one_type(call)?;
        call.typer.call("array_distinct", vec![super::concat(call)?])
    });
    registry.rule("array_intersect array_except", 2..=2, |call| {
        let (name, call) = (call.name, of_one_type(call)?);
        let has_null = contains_null(call.data_type(0)) && (name == "array_except" || contains_null(call.data_type(1)));
        let result = array_of(element_type(call.data_type(0)).clone(), has_null);
        Ok(call.finish(name, result, Total))
    });
    registry.kernel("array_intersect", |call| select(call, true));
    registry.kernel("array_except", |call| select(call, false));

    registry.rule("arrays_overlap", 2..=2, |call| {
        let call = of_one_type(call)?;
        let has_null = call.types().any(contains_null);
        Ok(nullable_if(has_null, call.finish("arrays_overlap", T::Boolean, Total)))
    });
    registry.kernel("arrays_overlap", |call| {
        let ([left, right], [left_keys, right_keys]) = operands(call)?;
        with_keys!(left_keys, right_keys => {
            let (mut others, mut held) = (Seen::default(), 0..0);
            call.generate(|row| {
                let (Some(left), Some(right)) = (left.range(row), right.range(row)) else { return Ok(None) };
                if left.is_empty() || right.is_empty() {
                    return Ok(Some(false));
                }
                if right != held {
                    others.refill(&right_keys[right.clone()]);
                    held = right;
                }
                let keys = &left_keys[left];
                let overlaps = keys.iter().any(|&key| key.is_some() && others.number(key).is_some());
                Ok((overlaps || (!keys.contains(&None) && others.number(None).is_none())).then_some(overlaps))
            })
        })
    });
}

fn of_one_type(mut call: Call) -> Result<Call> {
    let common = match (call.data_type(0), call.data_type(1)) {
        (T::Array { element: left, .. }, T::Array { element: right, .. }) => tightest(call.typer, left, right),
        _ => None,
    };
    let Some(common) = common else {
        let message = format!("`{}` needs two arrays of one type, but got {}.", call.name, quoted(call.types()));
        return Err(mismatch("BINARY_ARRAY_DIFF_TYPES", message));
    };
    (0..2).for_each(|index| convert_elements(&mut call, index, &common));
    call.require_order(0)?;
    Ok(call)
}

fn operands(call: &Invocation) -> Result<([Lists; 2], [Keys; 2])> {
    let (left, right, element) = (Lists::of(call.arg(0)?)?, Lists::of(call.arg(1)?)?, element_type(&call.types[0]));
    let keys = [Keys::of(&left.values, element)?, Keys::of(&right.values, element)?];
    Ok(([left, right], keys))
}

/// The distinct elements of the first array that are in the second, or that are not.
fn select(call: &Invocation, shared: bool) -> Result<ArrayRef> {
    let ([left, right], [left_keys, right_keys]) = operands(call)?;
    let picks = with_keys!(left_keys, right_keys => {
        let (mut seen, mut others, mut held) = (Seen::default(), Seen::default(), 0..0);
        Picks::of(call.rows, |row, picks| {
            let (Some(left), Some(right)) = (left.range(row), right.range(row)) else { return Ok(None) };
            if right != held {
                others.refill(&right_keys[right.clone()]);
                held = right;
            }
            seen.clear();
            let is_kept = |&index: &usize| {
                others.number(left_keys[index]).is_some() == shared && seen.insert(left_keys[index]).is_none()
            };
            picks.extend(left.filter(is_kept).map(|index| index as u32));
            Ok(Some(()))
        })
    })?;
    finish(call, &picks, &left)
}

fn finish(call: &Invocation, picks: &Picks, lists: &Lists) -> Result<ArrayRef> {
    picks.arrays(normalize_floats(&gather(&lists.values, &picks.positions)?)?, call.result)
}
