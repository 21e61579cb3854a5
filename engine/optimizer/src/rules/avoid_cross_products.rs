//! Spark's join order: as written, except that the next table is the first that a condition links to those before.
//!
//! Standard mode, which has no cost-based order to follow, prefers a filtered table that an equality links.

use fulmen_common::{Mode, Result};
use fulmen_plan::{ColumnSet, CompareOp, Expr, ExprKind, JoinKind, Node, Plan};

use crate::Optimizer;
use crate::expressions::{conjunction, reads_any, reads_only};
use crate::plans::{is_deterministic_node, keeping_output};

#[recursive::recursive]
pub fn run(plan: &mut Plan, optimizer: &Optimizer) -> Result<()> {
    if !is_inner_join(plan) {
        return plan.children_mut().into_iter().try_for_each(|child| run(child, optimizer));
    }
    keeping_output(plan, |plan| {
        let (mut inputs, conditions) = flatten(plan.take());
        inputs.iter_mut().try_for_each(|input| run(input, optimizer))?;
        *plan = join_in_order(inputs, conditions, optimizer.mode == Mode::Standard);
        Ok(())
    })
}

fn is_inner_join(plan: &Plan) -> bool {
    matches!(&plan.node, Node::Join(join) if join.kind == JoinKind::Inner && join.keys.is_empty())
        && is_deterministic_node(plan)
}

/// The inputs and conditions of a left-deep tree of inner joins, last first.
fn flatten(mut plan: Plan) -> (Vec<Plan>, Vec<Expr>) {
    let (mut inputs, mut conditions) = (Vec::new(), Vec::new());
    while is_inner_join(&plan)
        && let Node::Join(join) = &mut plan.node
    {
        inputs.push(join.right.take());
        conditions.extend(join.condition.take());
        plan = join.left.take();
    }
    inputs.push(plan);
    (inputs, conditions)
}

fn is_filtered(mut plan: &Plan) -> bool {
    while let Node::Project { input, .. } = &plan.node {
        plan = input;
    }
    matches!(&plan.node, Node::Scan(scan) if !scan.filters.is_empty())
}

fn join_in_order(inputs: Vec<Plan>, conditions: Vec<Expr>, filtered_first: bool) -> Plan {
    let mut conditions: Vec<_> = conditions.into_iter().rev().flat_map(Expr::into_conjuncts).collect();
    let mut inputs: Vec<(ColumnSet, Plan)> =
        inputs.into_iter().rev().map(|input| (input.output_ids(), input)).collect();
    let (mut joined_columns, mut joined) = inputs.remove(0);
    while !inputs.is_empty() {
        let is_linked = |columns: &ColumnSet, by: fn(&Expr) -> bool| {
            conditions.iter().filter(|condition| by(condition)).any(|condition| {
                reads_any(condition, columns)
                    && reads_any(condition, &joined_columns)
                    && condition.columns().iter().all(|id| columns.contains(id) || joined_columns.contains(id))
            })
        };
        let is_equality = |condition: &Expr| matches!(condition.kind, ExprKind::Compare { op: CompareOp::Eq, .. });
        let filtered = inputs
            .iter()
            .position(|(columns, input)| filtered_first && is_filtered(input) && is_linked(columns, is_equality));
        let first = || inputs.iter().position(|(columns, _)| is_linked(columns, |_| true));
        let (columns, next) = inputs.remove(filtered.or_else(first).unwrap_or(0));
        joined_columns.extend(columns);
        let ready = conditions.extract_if(.., |condition| reads_only(condition, &joined_columns));
        joined = joined.join(JoinKind::Inner, next, conjunction(ready));
    }
    joined
}
