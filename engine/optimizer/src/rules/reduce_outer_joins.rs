//! Stops a join from padding rows with nulls if something above it discards them, or if every row has a match.

use fulmen_common::Result;
use fulmen_plan::{Aggregate, ColumnSet, JoinKind, Node, Plan};

use crate::Optimizer;
use crate::expressions::{conjuncts, is_null_when, null_rejected};
use crate::plans::{drops_unmatched, is_deterministic_node, is_single_row, join_conjuncts, pads};

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    reduce(plan, ColumnSet::new());
    Ok(())
}

/// An output row with a null in one of the `rejected` columns has no effect on the result.
#[recursive::recursive]
fn reduce(plan: &mut Plan, mut rejected: ColumnSet) {
    if !is_deterministic_node(plan) {
        return plan.children_mut().into_iter().for_each(|child| reduce(child, ColumnSet::new()));
    }
    match &mut plan.node {
        Node::Filter { input, predicate } => {
            rejected.extend(conjuncts(predicate).iter().flat_map(null_rejected));
            reduce(input, rejected);
        }
        Node::Project { input, exprs } | Node::Aggregate(Aggregate { input, keys: exprs, .. }) => {
            let sources = exprs.iter().filter(|named| rejected.contains(&named.column.id)).flat_map(|named| {
                named.expr.columns().into_iter().filter(|column| is_null_when(&named.expr, &|id| id == *column))
            });
            reduce(input, sources.collect());
        }
        Node::Sort { input, limit: None, .. } => reduce(input, rejected),
        Node::Join(join) => {
            let (pads_left, pads_right) = pads(&join.kind);
            if pads_left || pads_right {
                let is_needed = |padded: &Plan| {
                    rejected.is_disjoint(&padded.output_ids())
                        && !(join.condition.is_none() && join.keys.is_empty() && is_single_row(padded))
                };
                join.kind = match (pads_left && is_needed(&join.left), pads_right && is_needed(&join.right)) {
                    (false, false) => JoinKind::Inner,
                    (false, true) => JoinKind::Left,
                    (true, false) => JoinKind::Right,
                    (true, true) => JoinKind::Full,
                };
            }
            let (drops_left, drops_right) = drops_unmatched(&join.kind);
            let mut with_condition = rejected.clone();
            with_condition.extend(join_conjuncts(join).iter().flat_map(null_rejected));
            reduce(&mut join.left, if drops_left { with_condition.clone() } else { rejected.clone() });
            reduce(&mut join.right, if drops_right { with_condition } else { rejected });
        }
        _ => plan.children_mut().into_iter().for_each(|child| reduce(child, ColumnSet::new())),
    }
}
