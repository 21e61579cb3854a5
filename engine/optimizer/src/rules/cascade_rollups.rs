//! Computes grouping sets from the groups of their finest set instead of from the rows. While those groups are
//! many, each set of a rollup is computed from the one before.

use fulmen_common::Result;
use fulmen_plan::{Aggregate, AggregateCall, AggregateFunction, Column, CteId, Expand, Expr, NamedExpr, Node, Plan};
use itertools::Itertools;

use crate::Optimizer;
use crate::expressions::{inlined, reads_only};
use crate::plans::{is_deterministic_node, reference_to, rename_in, renamed};
use crate::rules::push_filters::common_definitions;
use crate::statistics::Estimator;

/// Expanding fewer groups than this costs less than sharing them does.
const MIN_SHARED_GROUPS: f64 = 10_000.0;
const MAX_GROUPS_PER_ROW: f64 = 0.7;

#[recursive::recursive]
pub fn run(plan: &mut Plan, optimizer: &Optimizer) -> Result<()> {
    plan.children_mut().into_iter().try_for_each(|child| run(child, optimizer))?;
    cascade(plan, &optimizer.estimator)
}

/// An aggregate over an expansion, taken apart.
struct Sets {
    /// Each set's value for each of the aggregate's keys.
    sets: Vec<Vec<Expr>>,
    /// The values among those that are not constant.
    keys: Vec<NamedExpr>,
    partial: Vec<AggregateCall>,
    merged: Vec<AggregateCall>,
}

impl Sets {
    fn of(plan: &Plan) -> Option<Self> {
        let Node::Aggregate(aggregate) = &plan.node else { return None };
        let Node::Expand(expand) = &aggregate.input.node else { return None };
        let position =
            |key: &NamedExpr| expand.columns.iter().position(|column| key.expr.as_column() == Some(column.id));
        let positions: Vec<_> = aggregate.keys.iter().map(position).collect::<Option<_>>()?;
        let sets = expand
            .projections
            .iter()
            .map(|projection| positions.iter().map(|at| projection[*at].clone()).collect_vec())
            .collect_vec();
        let keys = sets.iter().flatten().filter(|value| value.as_literal().is_none()).unique();
        let keys = keys.map(|value| NamedExpr::new(name_of(value, aggregate, &sets), value.clone())).collect_vec();
        let numbers_sets = |key: usize| {
            sets.iter().all(|set| set[key].as_literal().is_some()) && sets.iter().map(|set| &set[key]).all_unique()
        };
        let common = common_definitions(expand);
        let defined = common.iter().map(|named| named.column.id).collect();
        let split = |call: &AggregateCall| {
            let is_ordered = matches!(call.function, AggregateFunction::First { .. });
            let (mut partial, merged) =
                call.split().filter(|_| !is_ordered && call.expressions().all(|expr| reads_only(expr, &defined)))?;
            partial.expressions_mut().for_each(|expr| *expr = inlined(expr, &common));
            Some((partial, merged))
        };
        let (partial, merged) = aggregate.calls.iter().map(split).collect::<Option<Vec<_>>>()?.into_iter().unzip();
        let applies = sets.len() > 1 && !keys.is_empty() && (0..positions.len()).any(numbers_sets);
        (applies && is_deterministic_node(plan) && is_deterministic_node(&aggregate.input)).then_some(Self {
            sets,
            keys,
            partial,
            merged,
        })
    }
}

fn name_of(value: &Expr, aggregate: &Aggregate, sets: &[Vec<Expr>]) -> std::sync::Arc<str> {
    let position = sets.iter().find_map(|set| set.iter().position(|own| own == value));
    aggregate.keys[position.unwrap_or(0)].column.name.clone()
}

#[recursive::recursive]
fn cascade(plan: &mut Plan, estimator: &Estimator) -> Result<()> {
    let Some(Sets { mut sets, keys, partial, merged }) = Sets::of(plan) else { return Ok(()) };
    let output = plan.output();
    let Node::Aggregate(Aggregate { input: expansion, .. }) = &mut plan.node else { return Ok(()) };
    let Node::Expand(Expand { input, .. }) = &mut expansion.node else { return Ok(()) };
    let rows = estimator.estimate(input)?;
    let groups = rows.groups(keys.iter().map(|key| &key.expr));
    let finest = sets
        .iter()
        .position(|set| keys.iter().all(|key| set.contains(&key.expr)))
        .filter(|_| groups >= MIN_SHARED_GROUPS);
    if finest.is_none() && groups > MAX_GROUPS_PER_ROW * rows.rows {
        return Ok(());
    }
    for value in sets.iter_mut().flatten() {
        if let Some(key) = keys.iter().find(|key| key.expr == *value) {
            *value = key.column.expr();
        }
    }
    let results = partial.iter().map(|call| call.column.clone()).collect_vec();
    let base = input.take().aggregate(keys, partial);
    let Some(finest) = finest else {
        *plan = regrouped(base, sets, &output, &results, merged);
        return Ok(());
    };
    let id = CteId::fresh();
    estimator.define(id, estimator.derive(&base, vec![rows])?);
    let (reference, own) = reference_to(id, &base);
    let values = sets.remove(finest).into_iter().chain(results.iter().map(Column::expr));
    let named = |(column, value): (&Column, Expr)| NamedExpr { column: column.renewed(), expr: renamed(&value, &own) };
    let as_is = reference.project(output.iter().zip(values).map(named).collect());

    let (reference, own) = reference_to(id, &base);
    sets.iter_mut().flatten().for_each(|value| rename_in(value, &own));
    let results = results.iter().map(|column| own[&column.id].clone()).collect_vec();
    let mut coarser = regrouped(reference, sets, &output.iter().map(Column::renewed).collect_vec(), &results, merged);
    cascade(&mut coarser, estimator)?;

    let body = Plan::from(Node::Union { inputs: vec![as_is, coarser], columns: output });
    *plan = Node::With { id, definition: base.into(), body: body.into() }.into();
    Ok(())
}

/// Expands the base's groups into the sets, and merges them into `output`.
fn regrouped(
    base: Plan,
    sets: Vec<Vec<Expr>>,
    output: &[Column],
    results: &[Column],
    mut calls: Vec<AggregateCall>,
) -> Plan {
    let key_columns = &output[..output.len() - calls.len()];
    let columns = key_columns.iter().chain(results).map(Column::renewed).collect_vec();
    let keys = key_columns
        .iter()
        .zip(&columns)
        .map(|(column, expanded)| NamedExpr { column: column.clone(), expr: expanded.expr() })
        .collect();
    for ((call, expanded), column) in
        calls.iter_mut().zip(&columns[key_columns.len()..]).zip(&output[key_columns.len()..])
    {
        (call.args, call.column) = (vec![expanded.expr()], column.clone());
    }
    let projections =
        sets.into_iter().map(|set| set.into_iter().chain(results.iter().map(Column::expr)).collect()).collect();
    Plan::from(Node::Expand(Expand { input: base.into(), projections, columns })).aggregate(keys, calls)
}
