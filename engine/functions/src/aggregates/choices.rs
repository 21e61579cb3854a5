//! Aggregates that choose among a group's values: the last, the commonest, or those with the best keys.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use fulmen_common::{DataType as T, Result};
use fulmen_plan::kernels::{normalize_floats, primitive_values};
use fulmen_plan::{Expr, Value};

use super::gather::{Gathered, Summary};
use super::{Calls, out_of_range, positional, within_group};
use crate::call::Call;
use crate::coercion::{ANY, BOOLEAN, INT};
use crate::errors::{NON_FOLDABLE_ARGUMENT, mismatch};
use crate::fold;
use crate::registry::Registry;
use crate::scalars::collections::array_of;
use crate::scalars::collections::keys::{Keys, Seen, with_keys};
use crate::scalars::collections::lists::{NULL, gather};

const MAX_BEST: i64 = 100_000;

pub fn register(registry: &mut Registry) {
    registry.aggregate("last last_value", 1..=2, |call, calls| {
        let (value, ignore_nulls) = positional(call, &calls.modifiers)?;
        let result = value.data_type.clone();
        Ok(calls.library("last", vec![value], [Value::Boolean(ignore_nulls)], result))
    });
    registry.accumulator("last", |setup| Ok(setup.gather(Last)?.with_nulls_in(0..usize::from(!setup.flag(0)))));

    registry.aggregate("max_by min_by", 2..=3, |call, calls| {
        let mut call = call.expecting(&[ANY, ANY, INT])?;
        call.require_order(1)?;
        let (count, result) = match call.args.get(2).map(|_| call.constant(2)).transpose()? {
            None => (Value::Null, call.data_type(0).clone()),
            Some(count @ Value::Integer(1..=MAX_BEST)) => (count, array_of(call.data_type(0).clone(), true)),
            Some(_) => return Err(out_of_range(&call, 2, format_args!("between 1 and {MAX_BEST}"))),
        };
        call.args.truncate(2);
        Ok(calls.library("best", call.args, [count, Value::Boolean(call.name == "max_by")], result))
    });
    registry.aggregate("collect_top_k", 3..=3, |call, calls| {
        let call = call.expecting(&[ANY, INT, BOOLEAN])?;
        call.require_order(0)?;
        let count @ Value::Integer(1..) = call.constant(1)? else { return Err(out_of_range(&call, 1, "positive")) };
        let greatest = Value::Boolean(call.constant(2)? != Value::Boolean(true));
        let result = array_of(call.data_type(0).clone(), false);
        let best = calls.library("best", vec![call.repeat(0)?, call.repeat(0)?], [count, greatest], result.clone());
        call.typer.call("coalesce", vec![best, Expr::literal(Value::List([].into()), result)])
    });
    registry.accumulator("best", |setup| {
        let count = setup.integer(0).ok().map(|count| count as usize);
        Ok(setup.gather(Best { count, greatest: setup.flag(1), key_type: setup.types[1].clone() })?.with_nulls_in(0..1))
    });

    registry.aggregate("mode", 0..=2, mode);
    registry.accumulator("mode modes", |setup| {
        let ties = match setup.name {
            "modes" => Ties::All,
            _ if setup.flag(0) => Ties::Greatest,
            _ => Ties::Least,
        };
        Ok(setup.gather(Mode { data_type: setup.types[0].clone(), ties })?.with_nulls_in(0..usize::from(setup.flag(1))))
    });
}

/// The value of each group's first row.
fn first_values(rows: &Gathered) -> Result<ArrayRef> {
    let first = |group| rows.range(group).next().map_or(NULL, |row| row as u32);
    gather(&rows.columns[0], &(0..rows.groups()).map(first).collect::<Vec<_>>())
}

struct Last;

impl Summary for Last {
    fn condenses(&self) -> bool {
        true
    }

    fn condense(&self, rows: Gathered) -> Result<Gathered> {
        rows.select(|mut range, picks| picks.extend(range.next_back().map(|row| row as u32)))
    }

    fn finish(&self, rows: &Gathered, _: &T) -> Result<ArrayRef> {
        first_values(rows)
    }
}

/// The columns are the values and their keys.
struct Best {
    /// How many values go into an array, earlier ones first among equals. `None` gives the last of the best alone.
    count: Option<usize>,
    greatest: bool,
    key_type: T,
}

impl Summary for Best {
    fn condenses(&self) -> bool {
        true
    }

    fn condense(&self, rows: Gathered) -> Result<Gathered> {
        let keys = Keys::of(&rows.columns[1], &self.key_type)?;
        with_keys!(keys => {
            let order = |a: usize, b: usize| if self.greatest { keys[b].cmp(&keys[a]) } else { keys[a].cmp(&keys[b]) };
            let mut ranked = Vec::new();
            rows.select(|range, picks| {
                let Some(count) = self.count else {
                    return picks.extend(range.rev().min_by(|&a, &b| order(a, b)).map(|row| row as u32));
                };
                let order = |a: &usize, b: &usize| order(*a, *b).then(a.cmp(b));
                ranked.clear();
                ranked.extend(range);
                if count < ranked.len() {
                    ranked.select_nth_unstable_by(count, order);
                    ranked.truncate(count);
                }
                ranked.sort_unstable_by(order);
                picks.extend(ranked.iter().map(|&row| row as u32));
            })
        })
    }

    fn finish(&self, rows: &Gathered, result: &T) -> Result<ArrayRef> {
        if self.count.is_some() { rows.arrays(result, true) } else { first_values(rows) }
    }
}

fn mode(mut call: Call, calls: &mut Calls) -> Result<Expr> {
    if calls.modifiers.distinct {
        return Err(within_group("DISTINCT_UNSUPPORTED", "`mode` cannot be DISTINCT."));
    }
    let (value, greatest) = match (call.args.len(), &std::mem::take(&mut calls.modifiers.order_by)[..]) {
        (0, []) => return Err(within_group("WITHIN_GROUP_MISSING", "`mode` needs an argument or WITHIN GROUP.")),
        (0, [key]) => (key.expr.clone(), key.descending),
        (1, []) => (call.args.swap_remove(0), false),
        (_, []) => match fold(&call.args[1])? {
            Some(Value::Boolean(_)) => (call.args.swap_remove(0), false),
            Some(Value::Null) => return Err(mismatch("UNEXPECTED_NULL", "Argument 2 of `mode` cannot be null.")),
            Some(_) => return Err(call.unexpected(1, BOOLEAN)),
            None => return Err(NON_FOLDABLE_ARGUMENT.error("Argument 2 of `mode` must be a constant boolean.")),
        },
        _ => return Err(within_group("WRONG_NUM_ORDERINGS", "`mode` takes either an argument or one sort key.")),
    };
    let result = value.data_type.clone();
    Ok(calls.library("mode", vec![value], [Value::Boolean(greatest)], result))
}

/// The columns are the values and how often each occurred.
struct Mode {
    data_type: T,
    ties: Ties,
}

/// Which of equally common values are given.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ties {
    Least,
    Greatest,
    /// As an array.
    All,
}

impl Summary for Mode {
    fn admit(&self, args: &[ArrayRef], groups: &mut Vec<u32>) -> Result<Vec<ArrayRef>> {
        Ok(vec![normalize_floats(&args[0])?, Arc::new(Int64Array::from_value(1, groups.len()))])
    }

    fn condenses(&self) -> bool {
        true
    }

    fn condense(&self, rows: Gathered) -> Result<Gathered> {
        let (keys, counts) = (Keys::of(&rows.columns[0], &self.data_type)?, primitive_values::<i64>(&rows.columns[1])?);
        let mut totals = Vec::new();
        let mut distinct = with_keys!(keys => {
            let mut seen = Seen::default();
            rows.select(|range, picks| {
                let first = picks.len();
                seen.clear();
                for row in range {
                    match seen.insert(keys[row]) {
                        Some(number) => totals[first + number] += counts[row],
                        None => {
                            picks.push(row as u32);
                            totals.push(counts[row]);
                        }
                    }
                }
            })
        })?;
        distinct.columns[1] = Arc::new(Int64Array::from(totals));
        Ok(distinct)
    }

    fn finish(&self, rows: &Gathered, result: &T) -> Result<ArrayRef> {
        let (keys, counts) = (Keys::of(&rows.columns[0], &self.data_type)?, primitive_values::<i64>(&rows.columns[1])?);
        let commonest = with_keys!(keys => rows.select(|range, picks| {
            let most = counts[range.clone()].iter().max();
            let tied = range.filter(|&row| Some(&counts[row]) == most).map(|row| row as u32);
            match self.ties {
                Ties::Least => picks.extend(tied.min_by_key(|&row| keys[row as usize])),
                Ties::Greatest => picks.extend(tied.max_by_key(|&row| keys[row as usize])),
                Ties::All => picks.extend(tied),
            }
        }))?;
        if self.ties == Ties::All { commonest.arrays(result, false) } else { first_values(&commonest) }
    }
}
