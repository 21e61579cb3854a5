//! Aggregates that give a group's values as an array or as one string.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryViewBuilder};
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, SortField};
use fulmen_common::{DataType as T, Result};
use fulmen_plan::kernels::{Batch, normalize_floats};
use fulmen_plan::{Expr, ExprKind, OrFulmen, SortKey, Value};

use super::accumulator::{Recipe, Setup};
use super::gather::{Gathered, Summary};
use super::set_order::in_set_order;
use super::{Calls, within_group};
use crate::call::Call;
use crate::coercion::{ANY, ARRAY, STRING_OR_BINARY, has_maps};
use crate::collation::key_array;
use crate::errors::{mismatch, quoted};
use crate::registry::Registry;
use crate::scalars::collections::keys::{Keys, Seen, with_keys};
use crate::scalars::collections::lists::{Lists, extend, gather};
use crate::scalars::collections::{array_of, element_type, elements};

pub fn register(registry: &mut Registry) {
    registry.aggregate("collect_list array_agg", 1..=1, |call, calls| Ok(collect("collect_list", call, calls)));
    registry.aggregate("collect_set collect_union", 1..=1, |call, calls| {
        let call = if call.name == "collect_union" { call.expecting(&[ARRAY])? } else { call };
        if has_maps(call.data_type(0)) || call.data_type(0).has_collations() {
            let message = format!("`{}` takes neither maps nor strings with a collation.", call.name);
            return Err(mismatch("UNSUPPORTED_INPUT_TYPE", message));
        }
        Ok(collect(call.name, call, calls))
    });
    registry.accumulator("collect_list collect_set collect_union", |setup| {
        let (is_set, keeps_nulls) = (setup.name != "collect_list", setup.flag(1));
        let element = element_type(setup.result).clone();
        let (distinct, flattens) = (is_set || setup.flag(0), setup.name == "collect_union");
        let recipe = setup.gather(Collect { element, distinct, is_set, flattens, keeps_nulls })?;
        Ok(recipe.with_nulls_in(0..usize::from(keeps_nulls)))
    });

    registry.aggregate("listagg string_agg", 1..=2, listagg);
    registry.accumulator("listagg", Join::recipe);
}

fn collect(name: &str, call: Call, calls: &mut Calls) -> Expr {
    let element = if name == "collect_union" { element_type(call.data_type(0)) } else { call.data_type(0) };
    let (distinct, keeps_nulls) = (std::mem::take(&mut calls.modifiers.distinct), calls.modifiers.respect_nulls);
    let result = array_of(element.clone(), keeps_nulls);
    let args = call.args.into_iter().map(|arg| if distinct { call.typer.with_sorted_maps(arg) } else { arg }).collect();
    calls.never_null(name, args, [Value::Boolean(distinct), Value::Boolean(keeps_nulls)], result)
}

/// The rows whose value in the first column is the first of its kind in the group.
fn without_repeats(rows: &Gathered, data_type: &T) -> Result<Gathered> {
    let keys = Keys::of(&rows.columns[0], data_type)?;
    with_keys!(keys => {
        let mut seen = Seen::default();
        rows.select(|range, picks| {
            seen.clear();
            picks.extend(range.filter(|&row| seen.insert(keys[row]).is_none()).map(|row| row as u32));
        })
    })
}

struct Collect {
    element: T,
    distinct: bool,
    is_set: bool,
    /// Whether the argument is an array of the values.
    flattens: bool,
    keeps_nulls: bool,
}

impl Summary for Collect {
    fn admit(&self, args: &[ArrayRef], groups: &mut Vec<u32>) -> Result<Vec<ArrayRef>> {
        let mut values = args[0].clone();
        if self.flattens {
            let lists = Lists::of(&values)?;
            let (picks, nulls) = (lists.all(groups.len())?, lists.values.logical_nulls().filter(|_| !self.keeps_nulls));
            let rows = picks.positions.iter().zip(picks.owners());
            let rows =
                rows.filter(|&(&position, _)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(position as usize)));
            let (positions, owners): (Vec<_>, _) =
                rows.map(|(&position, row)| (position, groups[row as usize])).unzip();
            (values, *groups) = (gather(&lists.values, &positions)?, owners);
        }
        Ok(vec![if self.distinct { normalize_floats(&values)? } else { values }])
    }

    fn condenses(&self) -> bool {
        self.distinct
    }

    fn condense(&self, rows: Gathered) -> Result<Gathered> {
        if self.distinct { without_repeats(&rows, &self.element) } else { Ok(rows) }
    }

    fn finish(&self, rows: &Gathered, result: &T) -> Result<ArrayRef> {
        if self.is_set { in_set_order(rows, &self.element)?.arrays(result, false) } else { rows.arrays(result, false) }
    }
}

fn listagg(mut call: Call, calls: &mut Calls) -> Result<Expr> {
    let (given, order) = (call.args[0].clone(), std::mem::take(&mut calls.modifiers.order_by));
    if *call.data_type(1) == T::Null {
        call.args.truncate(1);
    }
    let value = if call.data_type(0).is_string() { ANY } else { STRING_OR_BINARY };
    let mut call = call.expecting(&[value, STRING_OR_BINARY])?;
    if given.data_type.has_collations() {
        call.args[0] = given.clone();
    }
    let delimiter = if call.args.len() == 2 { call.constant(1)? } else { Value::Null };
    if call.args.len() == 2 && call.data_type(0).is_string() != call.data_type(1).is_string() {
        return Err(mismatch("DATA_DIFF_TYPES", format!("`listagg` cannot join {}.", quoted(call.types()))));
    }
    let distinct = std::mem::take(&mut calls.modifiers.distinct);
    if distinct {
        check_distinct_order(&given, &call.args[0], &order)?;
    }
    call.args.truncate(1);
    let direction = |key: &SortKey| Value::List([key.descending, key.nulls_first].map(Value::Boolean).into());
    let constants = [delimiter, Value::Boolean(distinct), Value::List(order.iter().map(direction).collect())];
    let result = call.data_type(0).clone();
    call.args.extend(order.into_iter().map(|key| key.expr));
    Ok(calls.library("listagg", call.args, constants, result))
}

/// Distinct values can be ordered only by themselves.
fn check_distinct_order(given: &Expr, value: &Expr, order: &[SortKey]) -> Result<()> {
    let source = if let ExprKind::Cast { input, .. } = &value.kind { input } else { given };
    match order {
        [] => Ok(()),
        [key] if key.expr == *value => Ok(()),
        [key] if key.expr == *source && (source.data_type.is_floating() || source.data_type == T::Timestamp) => {
            let message = "Values of this type that differ may have one text, so DISTINCT cannot be ordered by them.";
            Err(within_group("MISMATCH_WITH_DISTINCT_INPUT_UNSAFE_CAST", message))
        }
        [key] if key.expr == *source => Ok(()),
        _ => Err(within_group("MISMATCH_WITH_DISTINCT_INPUT", "With DISTINCT, the order must be that of the values.")),
    }
}

/// The first column holds the values, and the others their sort keys.
struct Join {
    delimiter: Vec<u8>,
    distinct: bool,
    types: Vec<T>,
    directions: Vec<SortOptions>,
}

impl Join {
    fn recipe(setup: &Setup) -> Result<Recipe> {
        let delimiter = match setup.constant(0) {
            Value::String(text) => text.as_bytes().to_vec(),
            Value::Binary(bytes) => bytes.to_vec(),
            _ => Vec::new(),
        };
        let direction = |flags: &Value| {
            let flag = |index: usize| elements(flags).get(index) == Some(&Value::Boolean(true));
            SortOptions::new(flag(0), flag(1))
        };
        let directions = elements(setup.constant(2)).iter().map(direction).collect();
        let join = Self { delimiter, distinct: setup.flag(1), types: setup.types.clone(), directions };
        Ok(setup.gather(join)?.with_nulls_in(1..setup.types.len()))
    }

    fn sorted(&self, rows: &Gathered) -> Result<Gathered> {
        let key = |(column, data_type)| normalize_floats(&key_array(column, data_type)?);
        let keys = rows.columns.iter().zip(&self.types).skip(1).map(key).collect::<Result<Vec<_>>>()?;
        let field =
            |(key, options): (&ArrayRef, &SortOptions)| SortField::new_with_options(key.data_type().clone(), *options);
        let converter = RowConverter::new(keys.iter().zip(&self.directions).map(field).collect()).or_fulmen()?;
        let keys = converter.convert_columns(&keys).or_fulmen()?;
        rows.select(|range, picks| {
            let first = picks.len();
            extend(picks, range);
            picks[first..].sort_by_key(|&row| keys.row(row as usize));
        })
    }
}

impl Summary for Join {
    fn condenses(&self) -> bool {
        self.distinct
    }

    fn condense(&self, rows: Gathered) -> Result<Gathered> {
        if self.distinct { without_repeats(&rows, &self.types[0]) } else { Ok(rows) }
    }

    fn finish(&self, rows: &Gathered, result: &T) -> Result<ArrayRef> {
        let rows = if self.directions.is_empty() { rows.clone() } else { self.sorted(rows)? };
        let values = Batch { args: &rows.columns, rows: rows.columns[0].len(), result }.reader::<&[u8]>(0)?;
        let (mut results, mut joined) = (BinaryViewBuilder::with_capacity(rows.groups()), Vec::new());
        for range in (0..rows.groups()).map(|group| rows.range(group)) {
            joined.clear();
            for value in range.clone().filter_map(|row| values.get(row)) {
                joined.extend_from_slice(value);
                joined.extend_from_slice(&self.delimiter);
            }
            match range.is_empty() {
                true => results.append_null(),
                false => results.try_append_value(&joined[..joined.len() - self.delimiter.len()]).or_fulmen()?,
            }
        }
        let results = results.finish();
        Ok(if result.is_string() { Arc::new(results.to_string_view().or_fulmen()?) } else { Arc::new(results) })
    }
}
