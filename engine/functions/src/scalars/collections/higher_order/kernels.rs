//! Evaluates a lambda once for all the elements of a batch.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array};
use fulmen_common::Result;
use fulmen_plan::Lambda;
use fulmen_plan::eval::Evaluator;
use fulmen_plan::scalar::map_array;
use itertools::Itertools;

use super::sorting::sort;
use crate::kernel::Invocation;
use crate::registry::Registry;
use crate::scalars::collections::edits::align;
use crate::scalars::collections::keys::{Keys, Seen, with_keys};
use crate::scalars::collections::lists::{Lists, NULL, Picks, chain, gather, spread};
use crate::scalars::collections::maps::{entry_fields, keyed_map};

pub struct PreparedLambda {
    evaluator: Evaluator,
    /// How many it has, with those that it captures.
    parameters: usize,
}

impl PreparedLambda {
    pub fn new(lambda: &Lambda) -> Result<Self> {
        let ids = lambda.parameters.iter().map(|parameter| parameter.id).collect_vec();
        Ok(Self { evaluator: Evaluator::new(&lambda.body, &ids, crate::library())?, parameters: ids.len() })
    }
}

pub fn register(registry: &mut Registry) {
    registry.kernel("transform", |call| {
        let (shape, _, results) = each_element(call)?;
        shape.arrays(results, call.result)
    });
    registry.kernel("filter", |call| {
        let (shape, elements, results) = each_element(call)?;
        passing(&shape, results.as_boolean())?.arrays_from(&elements, call.result)
    });
    registry.kernel("exists", |call| quantify(call, true));
    registry.kernel("forall", |call| quantify(call, false));
    registry.kernel("zip_with", |call| {
        let (shape, columns) = align(&[Lists::of(call.arg(0)?)?, Lists::of(call.arg(1)?)?], call.rows)?;
        shape.arrays(evaluate(call, 2, columns, || shape.owners())?, call.result)
    });
    registry.kernel("aggregate", fold);
    registry.kernel("array_sort", sort);

    registry.kernel("transform_keys", |call| {
        let (shape, [_, values, results]) = each_entry(call)?;
        keyed_map(call, &shape, &results, &values)
    });
    registry.kernel("transform_values", |call| {
        let (shape, [keys, _, results]) = each_entry(call)?;
        map_array(call.result, shape.offsets, keys, results, shape.nulls)
    });
    registry.kernel("map_filter", |call| {
        let (shape, [keys, values, results]) = each_entry(call)?;
        let Picks { positions, offsets, nulls } = passing(&shape, results.as_boolean())?;
        map_array(call.result, offsets, gather(&keys, &positions)?, gather(&values, &positions)?, nulls)
    });
    registry.kernel("map_zip_with", zip_maps);
}

/// Runs the first lambda. The arguments from `values` on are captured, and `owners` gives the row of each element.
pub(super) fn evaluate(
    call: &Invocation,
    values: usize,
    mut columns: Vec<ArrayRef>,
    owners: impl FnOnce() -> Vec<u32>,
) -> Result<ArrayRef> {
    let count = columns[0].len();
    if call.args.len() > values {
        let owners = owners();
        for captured in &call.args[values..] {
            columns.push(spread(captured, &owners)?);
        }
    }
    call.lambdas[0].evaluator.evaluate(&columns, count)
}

/// The arrays' shape, their elements, and the lambda's result for each.
fn each_element(call: &Invocation) -> Result<(Picks, ArrayRef, ArrayRef)> {
    let lists = Lists::of(call.arg(0)?)?;
    let shape = lists.all(call.rows)?;
    let elements = gather(&lists.values, &shape.positions)?;
    let mut columns = vec![elements.clone()];
    if call.lambdas[0].parameters > call.args.len() {
        let mut indices = Vec::with_capacity(elements.len());
        shape.offsets.lengths().for_each(|length| indices.extend(0..length as i32));
        columns.push(Arc::new(Int32Array::from(indices)));
    }
    let results = evaluate(call, 1, columns, || shape.owners())?;
    Ok((shape, elements, results))
}

/// The maps' shape, their keys and values, and the lambda's result for each entry.
fn each_entry(call: &Invocation) -> Result<(Picks, [ArrayRef; 3])> {
    let maps = Lists::of(call.arg(0)?)?;
    let shape = maps.all(call.rows)?;
    let (keys, values) = (gather(maps.field(0), &shape.positions)?, gather(maps.field(1), &shape.positions)?);
    let results = evaluate(call, 1, vec![keys.clone(), values.clone()], || shape.owners())?;
    Ok((shape, [keys, values, results]))
}

fn passing(shape: &Picks, results: &BooleanArray) -> Result<Picks> {
    let passes = results.nulls().map_or_else(|| results.values().clone(), |nulls| nulls.inner() & results.values());
    let mut passing = passes.set_indices_u32().peekable();
    Picks::of(shape.rows(), |row, picks| {
        Ok(shape
            .range(row)
            .map(|range| picks.extend(passing.peeking_take_while(|&index| (index as usize) < range.end))))
    })
}

/// `exists` if a true result decides a row, and `forall` if a false one does.
fn quantify(call: &Invocation, decisive: bool) -> Result<ArrayRef> {
    // The error may come from an element that Spark never reaches.
    let Ok((shape, _, results)) = each_element(call) else { return quantify_in_turn(call, decisive) };
    let results = results.as_boolean();
    call.generate(|row| {
        let Some(mut range) = shape.range(row) else { return Ok(None) };
        if range.clone().any(|index| results.value(index) == decisive && results.is_valid(index)) {
            return Ok(Some(decisive));
        }
        Ok((results.null_count() == 0 || range.all(|index| results.is_valid(index))).then_some(!decisive))
    })
}

/// Tests the first element of all arrays, then the second of those that are still undecided, and so on.
fn quantify_in_turn(call: &Invocation, decisive: bool) -> Result<ArrayRef> {
    let lists = Lists::of(call.arg(0)?)?;
    let mut answers = (0..call.rows).map(|row| lists.range(row).map(|_| !decisive)).collect_vec();
    let mut open = (0..call.rows).filter_map(|row| Some((row, lists.range(row)?))).collect_vec();
    loop {
        open.retain(|(row, rest)| !rest.is_empty() && answers[*row] != Some(decisive));
        if open.is_empty() {
            return Ok(Arc::new(BooleanArray::from(answers)));
        }
        let positions = open.iter_mut().filter_map(|(_, rest)| Some(rest.next()? as u32)).collect_vec();
        let owners = || open.iter().map(|(row, _)| *row as u32).collect();
        let results = evaluate(call, 1, vec![gather(&lists.values, &positions)?], owners)?;
        for ((row, _), result) in open.iter().zip(results.as_boolean()) {
            if result != Some(!decisive) {
                answers[*row] = result;
            }
        }
    }
}

/// Merges the first element of all arrays, then the second, and so on. Rows are taken longest first, so that those
/// still in play are a prefix.
fn fold(call: &Invocation) -> Result<ArrayRef> {
    let lists = Lists::of(call.arg(0)?)?;
    let mut order = (0..call.rows).filter_map(|row| Some((row as u32, lists.range(row)?))).collect_vec();
    order.sort_by_key(|(_, range)| Reverse(range.len()));
    let rows = order.iter().map(|(row, _)| *row).collect_vec();
    let captured = call.args[2..].iter().map(|arg| spread(arg, &rows)).collect::<Result<Vec<_>>>()?;
    let (mut totals, mut finished) = (spread(call.arg(1)?, &rows)?, Vec::new());
    for step in 0..order.first().map_or(0, |(_, range)| range.len()) {
        let open = order.partition_point(|(_, range)| range.len() > step);
        finished.extend((open < totals.len()).then(|| totals.slice(open, totals.len() - open)));
        let positions = order[..open].iter().map(|(_, range)| (range.start + step) as u32).collect_vec();
        let own = [totals.slice(0, open), gather(&lists.values, &positions)?];
        let columns = own.into_iter().chain(captured.iter().map(|column| column.slice(0, open))).collect_vec();
        totals = call.lambdas[0].evaluator.evaluate(&columns, open)?;
    }
    let (totals, _) = chain([&totals].into_iter().chain(finished.iter().rev()))?;
    let results = call.lambdas[1].evaluator.evaluate(&[vec![totals], captured].concat(), rows.len())?;
    let mut places = vec![NULL; call.rows];
    rows.iter().zip(0..).for_each(|(&row, place)| places[row as usize] = place);
    gather(&results, &places)
}

fn zip_maps(call: &Invocation) -> Result<ArrayRef> {
    let (left, right) = (Lists::of(call.arg(0)?)?, Lists::of(call.arg(1)?)?);
    let (all_keys, starts) = chain([left.field(0), right.field(0)])?;
    let keys = Keys::of(&all_keys, &entry_fields(call.result).0.data_type)?;
    // The positions of each key, and of its value on either side.
    let picks = with_keys!(keys => {
        let mut seen = Seen::default();
        Picks::of(call.rows, |row, picks: &mut Vec<[u32; 3]>| {
            let (Some(left), Some(right), first) = (left.range(row), right.range(row), picks.len()) else {
                return Ok(None);
            };
            seen.clear();
            for (side, index) in left.map(|index| (0, index)).chain(right.map(|index| (1, index))) {
                let key = starts[side] + index;
                let slot = seen.insert(keys[key]).map_or(picks.len(), |number| first + number);
                picks.extend((slot == picks.len()).then_some([key as u32, NULL, NULL]));
                picks[slot][1 + side] = picks[slot][1 + side].min(index as u32);
            }
            Ok(Some(()))
        })
    })?;
    let column = |(part, values): (usize, &ArrayRef)| {
        gather(values, &picks.positions.iter().map(|pick| pick[part]).collect_vec())
    };
    let columns: Vec<_> =
        [&all_keys, left.field(1), right.field(1)].into_iter().enumerate().map(column).try_collect()?;
    let keys = columns[0].clone();
    let results = evaluate(call, 2, columns, || picks.owners())?;
    map_array(call.result, picks.offsets, keys, results, picks.nulls)
}
