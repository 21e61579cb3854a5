//! Aggregates in part below joins, where that leaves them and the final aggregate far fewer rows. The partial
//! aggregate groups by the columns that are still read above it, which are often integer keys in place of strings.

use foldhash::HashMap;
use fulmen_common::Result;
use fulmen_plan::{
    Aggregate, AggregateCall, AggregateFunction, Column, ColumnSet, Expr, ExprKind, NamedExpr, Node, NodeId, Plan,
};
use itertools::Itertools;

use super::choose_build_sides::cheaper_side;
use crate::Optimizer;
use crate::cost::{self, row_width};
use crate::expressions::{columns_of, is_harmless_call, is_null_when, reads_only};
use crate::plans::{is_deterministic_node, pads, pass_through, rewrite_nodes};
use crate::rules::simplify_aggregates::is_same_call;
use crate::statistics::Estimate;

/// The estimate of the groups is the least certain of all, so the gain must be clear.
const MAX_RELATIVE_COST: f64 = 0.8;

pub fn run(plan: &mut Plan, optimizer: &Optimizer) -> Result<()> {
    plan.number(&mut 1);
    let mut estimates = HashMap::default();
    optimizer.estimator.rewrite(plan, &mut |plan, inputs| {
        let estimate = optimizer.estimator.derive(plan, inputs)?;
        estimates.insert(plan.id, estimate.clone());
        Ok(estimate)
    })?;
    rewrite_nodes(plan, |plan| {
        if let Some(position) = best_position(plan, &estimates) {
            split(plan, &position);
        }
    })
}

/// A place for the partial aggregate.
#[derive(Clone)]
struct Position {
    /// Which input to take at each step down from the aggregate's input.
    path: Vec<usize>,
    /// The columns that the nodes on the way read.
    read: ColumnSet,
    /// The cost of the joins on the way.
    joins: f64,
}

struct Search<'a> {
    aggregate: &'a Aggregate,
    arguments: ColumnSet,
    estimates: &'a HashMap<NodeId, Estimate>,
    rows: f64,
    groups: f64,
    best: Option<(f64, Position)>,
}

fn best_position(plan: &Plan, estimates: &HashMap<NodeId, Estimate>) -> Option<Position> {
    let Node::Aggregate(aggregate) = &plan.node else { return None };
    let can_move = |call: &AggregateCall| {
        is_harmless_call(call) && !matches!(call.function, AggregateFunction::First { .. }) && call.split().is_some()
    };
    if !aggregate.calls.iter().all(can_move) || !is_deterministic_node(plan) {
        return None;
    }
    let mut search = Search {
        aggregate,
        arguments: columns_of(aggregate.calls.iter().flat_map(|call| &call.args)),
        estimates,
        rows: estimates.get(&aggregate.input.id)?.rows,
        groups: estimates.get(&plan.id)?.rows,
        best: None,
    };
    let read = columns_of(aggregate.keys.iter().map(|key| &key.expr));
    search.descend(&aggregate.input, Position { path: Vec::new(), read, joins: 0.0 });
    search.best.map(|(_, position)| position)
}

impl Search<'_> {
    #[recursive::recursive]
    fn descend(&mut self, plan: &Plan, mut position: Position) -> Option<()> {
        let mut enterable = [true; 2];
        match &plan.node {
            Node::Filter { .. } if is_deterministic_node(plan) => {}
            Node::Join(join) if is_deterministic_node(plan) => {
                position.joins +=
                    cheaper_side(join, self.estimates.get(&join.left.id)?, self.estimates.get(&join.right.id)?).1;
                // A padded row has no partial results, so it must be one that every call ignores.
                let ignores_padding = |call: &AggregateCall| call.args.iter().any(|arg| is_null_when(arg, &|_| true));
                let allows_padding = self.aggregate.calls.iter().all(ignores_padding);
                let (pads_left, pads_right) = pads(&join.kind);
                let outputs_right = pads_left || pads_right || join.kind == fulmen_plan::JoinKind::Inner;
                enterable = [!pads_left || allows_padding, outputs_right && (!pads_right || allows_padding)];
            }
            _ => return None,
        }
        position.read.extend(columns_of(plan.expressions()));
        for (index, input) in plan.children().into_iter().enumerate().filter(|(index, _)| enterable[*index]) {
            if self.arguments.is_subset(&input.output_ids()) {
                let mut position = position.clone();
                position.path.push(index);
                self.consider(input, &position);
                self.descend(input, position);
            }
        }
        Some(())
    }

    fn consider(&mut self, input: &Plan, position: &Position) -> Option<()> {
        let estimate = self.estimates.get(&input.id)?;
        let keys = partial_keys(self.aggregate, input, position);
        let groups = estimate.groups(&keys.iter().map(Column::expr).collect_vec());
        let key_width = row_width(self.aggregate.keys.iter().map(|key| &key.column));
        let calls = &self.aggregate.calls;
        let above =
            |part: f64| part * (position.joins + self.rows * cost::aggregate_row(self.groups, key_width, calls.len()));
        let partial_calls = calls.iter().map(|call| (&call.function, &call.args)).unique().count();
        let pushed =
            cost::aggregate(estimate.rows, groups, row_width(&keys), partial_calls) + above(groups / estimate.rows);
        let saved = above(1.0) - pushed;
        let is_best = self.best.as_ref().is_none_or(|(best, _)| saved > *best);
        // Without keys, an empty input would give a row.
        if is_best && !keys.is_empty() && pushed < MAX_RELATIVE_COST * above(1.0) {
            self.best = Some((saved, position.clone()));
        }
        Some(())
    }
}

fn partial_keys(aggregate: &Aggregate, input: &Plan, position: &Position) -> Vec<Column> {
    let available = input.output_ids();
    let late_filters =
        aggregate.calls.iter().filter_map(|call| call.filter.as_ref()).filter(|filter| !reads_only(filter, &available));
    let filtered = columns_of(late_filters);
    input
        .output()
        .into_iter()
        .filter(|column| position.read.contains(&column.id) || filtered.contains(&column.id))
        .collect()
}

fn split(plan: &mut Plan, position: &Position) {
    let mut output = pass_through(&plan.output());
    let Node::Aggregate(aggregate) = &mut plan.node else { return };
    let input = position.path.iter().fold(&*aggregate.input, |plan, index| plan.children()[*index]);
    let (keys, available) = (partial_keys(aggregate, input, position), input.output_ids());
    let mut partials = Vec::<AggregateCall>::new();
    for (call, result) in aggregate.calls.iter_mut().zip(&mut output[aggregate.keys.len()..]) {
        let late_filter = call.filter.take_if(|filter| !reads_only(filter, &available));
        let Some((partial, mut merged)) = call.split() else { continue };
        match partials.iter().find(|known| is_same_call(known, &partial)) {
            Some(known) => merged.args = vec![known.column.expr()],
            None => partials.push(partial),
        }
        if call.function == AggregateFunction::Count {
            merged.column = Column { nullable: true, ..call.column.renewed() };
            let total = ExprKind::Coalesce(vec![merged.column.expr(), Expr::long(0)]);
            *result =
                NamedExpr { column: call.column.clone(), expr: Expr::new(total, call.column.data_type.clone(), false) };
        }
        *call = AggregateCall { filter: late_filter, ..merged };
    }
    let input = position.path.iter().fold(&mut *aggregate.input, |plan, index| plan.children_mut().swap_remove(*index));
    *input = input.take().aggregate(pass_through(&keys), partials);
    *plan = Plan { id: plan.id, ..plan.take().project(output) };
}
