//! `array_sort` with a comparator: a stable merge sort of all a batch's arrays, whose merges advance together so that
//! each evaluation of the comparator serves them all.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use fulmen_common::ErrorKind::Execution;
use fulmen_common::{Condition, Result};
use fulmen_plan::kernels::primitive_values;
use itertools::Itertools;

use super::kernels::evaluate;
use crate::kernel::Invocation;
use crate::scalars::collections::lists::{Lists, gather};

const NULL_COMPARISON: Condition = Condition::new("COMPARATOR_RETURNS_NULL", "22004", Execution);

/// What remains of two sorted runs, and where their next element goes.
struct Merge {
    row: u32,
    left: Range<usize>,
    right: Range<usize>,
    target: usize,
}

pub(super) fn sort(call: &Invocation) -> Result<ArrayRef> {
    let lists = Lists::of(call.arg(0)?)?;
    let mut picks = lists.all(call.rows)?;
    let mut unsorted = (0..call.rows).filter_map(|row| Some((row as u32, picks.range(row)?))).collect_vec();
    let mut width = 1;
    loop {
        unsorted.retain(|(_, range)| range.len() > width);
        if unsorted.is_empty() {
            return picks.arrays_from(&lists.values, call.result);
        }
        let mut merges = Vec::new();
        for (row, range) in &unsorted {
            merges.extend((range.start..range.end - width).step_by(2 * width).map(|start| Merge {
                row: *row,
                left: start..start + width,
                right: start + width..range.end.min(start + 2 * width),
                target: start,
            }));
        }
        picks.positions = merged(call, &lists.values, &picks.positions, merges)?;
        width *= 2;
    }
}

fn merged(call: &Invocation, values: &ArrayRef, source: &[u32], mut merges: Vec<Merge>) -> Result<Vec<u32>> {
    let mut result = source.to_vec();
    while !merges.is_empty() {
        let heads =
            |head: fn(&Merge) -> usize| gather(values, &merges.iter().map(|merge| source[head(merge)]).collect_vec());
        // As in Java, the later element is the first operand, and moves ahead only if it is less.
        let operands = vec![heads(|merge| merge.right.start)?, heads(|merge| merge.left.start)?];
        let orders = evaluate(call, 1, operands, || merges.iter().map(|merge| merge.row).collect())?;
        if orders.null_count() > 0 {
            return Err(
                NULL_COMPARISON.error("The comparator gave NULL. It must give a negative, zero or positive integer.")
            );
        }
        let orders = primitive_values::<i32>(&orders)?;
        let mut orders = orders.iter();
        merges.retain_mut(|Merge { left, right, target, .. }| {
            let run = if orders.next().is_some_and(|&order| order < 0) { &mut *right } else { &mut *left };
            result[*target] = source[run.start];
            (run.start, *target) = (run.start + 1, *target + 1);
            if run.start < run.end {
                return true;
            }
            let rest = &source[if left.start < left.end { left.clone() } else { right.clone() }];
            result[*target..*target + rest.len()].copy_from_slice(rest);
            false
        });
    }
    Ok(result)
}
