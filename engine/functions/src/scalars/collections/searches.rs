//! Finding and ordering the elements of arrays.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use fulmen_common::{DataType as T, Result};
use fulmen_plan::Expr;
use hashbrown::HashMap;

use super::keys::{Keys, with_keys};
use super::lists::{Lists, NULL, Picks, at, gather};
use super::{contains_null, convert_elements, element_type, nullable_if};
use crate::call::Behaviour::{Partial, Total};
use crate::call::Call;
use crate::coercion::{ARRAY, BOOLEAN, Param, tightest, wider_of_two};
use crate::errors::{mismatch, quoted};
use crate::kernel::Invocation;
use crate::registry::Registry;

/// A constant collection of over this many elements is hashed.
const SHORT: usize = 16;

pub fn register(registry: &mut Registry) {
    registry.rule("array_contains", 2..=2, |call| {
        require_typed(&call)?;
        let call = with_element(call, 1)?;
        call.require_order(1)?;
        Ok(nullable_if(contains_null(call.data_type(0)), call.finish("array_contains", T::Boolean, Total)))
    });
    registry.kernel("array_contains", |call| {
        let lists = Lists::of(call.arg(0)?)?;
        let nulls = lists.values.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let has_null = |mut range: Range<usize>| nulls.as_ref().is_some_and(|nulls| range.any(|at| nulls.is_null(at)));
        let (found, absent) = (find(call, &lists, &lists.values)?, call.nulls());
        call.generate(|row| {
            let range = lists.range(row).filter(|_| absent.as_ref().is_none_or(|absent| absent.is_valid(row)));
            Ok(range.and_then(|range| (found[row] != NULL || !has_null(range)).then_some(found[row] != NULL)))
        })
    });

    registry.rule("array_position", 2..=2, |call| {
        let call = with_element(call, 1)?;
        call.require_order(1)?;
        Ok(call.finish("array_position", T::Long, Total))
    });
    registry.kernel("array_position", |call| {
        let lists = Lists::of(call.arg(0)?)?;
        let (found, absent) = (find(call, &lists, &lists.values)?, call.nulls());
        call.generate(|row| {
            let range = lists.range(row).filter(|_| absent.as_ref().is_none_or(|absent| absent.is_valid(row)));
            Ok(range.map(|range| if found[row] == NULL { 0 } else { i64::from(found[row]) - range.start as i64 + 1 }))
        })
    });

    // For PySpark's pandas API. A missing value gives -1 less the index at which it belongs.
    registry.rule("array_binary_search", 2..=2, |call| {
        let call = with_element(call, 1)?;
        call.require_order(1)?;
        Ok(call.finish("array_binary_search", T::Int, Partial))
    });
    registry.kernel("array_binary_search", binary_search);

    registry.rule("array_remove", 2..=2, |call| {
        let call = with_element(call, 1)?;
        call.require_order(1)?;
        let result = call.data_type(0).clone();
        Ok(call.finish("array_remove", result, Total))
    });
    registry.kernel("array_remove", |call| {
        let lists = Lists::of(call.arg(0)?)?;
        let (keys, unwanted) = (Keys::of(&lists.values, &call.types[1])?, Keys::of(call.arg(1)?, &call.types[1])?);
        let picks = with_keys!(keys, unwanted => Picks::of(call.rows, |row, picks| {
            let unwanted = unwanted[at(unwanted.len(), row)];
            let range = unwanted.and(lists.range(row));
            Ok(range.map(|range| picks.extend(range.filter(|&index| keys[index] != unwanted).map(|index| index as u32))))
        }))?;
        picks.arrays_from(&lists.values, call.result)
    });

    registry.rule("array_min array_max", 1..=1, |call| {
        let call = call.expecting(&[ARRAY])?;
        call.require_order(0)?;
        let (name, result) = (call.name, element_type(call.data_type(0)).clone());
        Ok(call.finish(name, result, Partial))
    });
    registry.kernel("array_min", |call| extreme(call, false));
    registry.kernel("array_max", |call| extreme(call, true));

    registry.rule("sort_array", 1..=2, |call| {
        if call.data_type(1).is_string() {
            return Err(call.unexpected(1, BOOLEAN));
        }
        let call = call.expecting(&[ARRAY, Param::Optional(Expr::boolean(true))])?;
        call.require_order(0)?;
        let result = call.data_type(0).clone();
        Ok(call.finish("sort_array", result, Total))
    });
    registry.kernel("sort_array", |call| {
        let ascending = call.reader::<bool>(1)?;
        sort(call, |row| {
            ascending.get(row).map(|ascending| if ascending { Order::Ascending } else { Order::Descending })
        })
    });
    registry.kernel("sort_nulls_last", |call| sort(call, |_| Some(Order::NullsLast)));
}

pub fn require_typed(call: &Call) -> Result<()> {
    match call.types().any(|given| *given == T::Null) {
        true => Err(mismatch("NULL_TYPE", format!("`{}` does not take an untyped null.", call.name))),
        false => Ok(()),
    }
}

/// Casts an array's elements and the argument at `index` to one type.
pub fn with_element(mut call: Call, index: usize) -> Result<Call> {
    if !matches!(call.data_type(0), T::Array { .. }) {
        return Err(call.unexpected(0, ARRAY));
    }
    let (element, value) = (element_type(call.data_type(0)), call.data_type(index));
    let common = match call.name {
        "array_contains" => wider_of_two(call.typer, element, value, false),
        _ => tightest(call.typer, element, value),
    };
    let Some(common) = common else {
        let message = format!("The value of `{}` does not suit the array: {}.", call.name, quoted(call.types()));
        return Err(mismatch("ARRAY_FUNCTION_DIFF_TYPES", message));
    };
    convert_elements(&mut call, 0, &common);
    call.convert(index, &common);
    Ok(call)
}

/// For each row, the first position among `values` that holds the second argument, or else [`NULL`].
pub fn find(call: &Invocation, lists: &Lists, values: &ArrayRef) -> Result<Vec<u32>> {
    let (keys, wanted) = (Keys::of(values, &call.types[1])?, Keys::of(call.arg(1)?, &call.types[1])?);
    let is_hashed = lists.is_constant() && values.len() > SHORT && call.rows > SHORT;
    Ok(with_keys!(keys, wanted => {
        let index: Option<HashMap<_, _>> = is_hashed.then(|| keys.iter().enumerate().rev().map(|(index, key)| (key, index)).collect());
        let find = |row| {
            let wanted = wanted[at(wanted.len(), row)];
            let mut range = wanted.and(lists.range(row))?;
            match &index {
                Some(index) => index.get(&&wanted).copied(),
                None => range.find(|&index| keys[index] == wanted),
            }
        };
        (0..call.rows).map(|row| find(row).map_or(NULL, |index| index as u32)).collect()
    }))
}

/// Probes as Java does, which decides among equal elements.
fn binary_search(call: &Invocation) -> Result<ArrayRef> {
    let lists = Lists::of(call.arg(0)?)?;
    let (keys, wanted) = (Keys::of(&lists.values, &call.types[1])?, Keys::of(call.arg(1)?, &call.types[1])?);
    with_keys!(keys, wanted => call.generate(|row| {
        let wanted = wanted[at(wanted.len(), row)];
        let Some(sorted) = wanted.and(lists.range(row)).map(|range| &keys[range]) else { return Ok(None) };
        let (mut low, mut end) = (0, sorted.len());
        while low < end {
            let middle = (low + end - 1) / 2;
            match sorted[middle].cmp(&wanted) {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return Ok(Some(middle as i32)),
                Ordering::Greater => end = middle,
            }
        }
        Ok(Some(-1 - low as i32))
    }))
}

/// Of equal elements, the first.
fn extreme(call: &Invocation, greatest: bool) -> Result<ArrayRef> {
    let lists = Lists::of(call.arg(0)?)?;
    let keys = Keys::of(&lists.values, call.result)?;
    let positions: Vec<_> = with_keys!(keys => {
        let best = |row| {
            let present = lists.range(row)?.filter_map(|index| Some((keys[index]?, index)));
            present.reduce(|held, new| if if greatest { new.0 > held.0 } else { new.0 < held.0 } { new } else { held })
        };
        (0..call.rows).map(|row| best(row).map_or(NULL, |(_, index)| index as u32)).collect()
    });
    gather(&lists.values, &positions)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    Ascending,
    Descending,
    /// Ascending otherwise.
    NullsLast,
}

fn sort(call: &Invocation, order: impl Fn(usize) -> Option<Order>) -> Result<ArrayRef> {
    let lists = Lists::of(call.arg(0)?)?;
    let keys = Keys::of(&lists.values, element_type(call.result))?;
    let picks = with_keys!(keys => {
        let mut sorted = Vec::new();
        Picks::of(call.rows, |row, picks| {
            let (Some(range), Some(order)) = (lists.range(row), order(row)) else { return Ok(None) };
            sorted.clear();
            sorted.extend(range.clone().filter_map(|index| Some((keys[index]?, index as u32))));
            match order {
                Order::Descending => sorted.sort_by_key(|&(key, _)| std::cmp::Reverse(key)),
                _ => sorted.sort_by_key(|&(key, _)| key),
            }
            let (nulls, end) = (range.len() - sorted.len(), picks.len() + range.len());
            picks.extend(std::iter::repeat_n(NULL, if order == Order::Ascending { nulls } else { 0 }));
            picks.extend(sorted.iter().map(|&(_, index)| index));
            picks.resize(end, NULL);
            Ok(Some(()))
        })
    })?;
    picks.arrays_from(&lists.values, call.result)
}
