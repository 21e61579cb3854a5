//! Tells a window that the filter above it keeps only the first ranks of each partition.

use fulmen_common::Result;
use fulmen_plan::{CompareOp, Expr, ExprKind, Node, Plan, Value, Window, WindowFunction};
use itertools::Itertools;

use crate::Optimizer;
use crate::expressions::conjuncts;
use crate::plans::rewrite_nodes;

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    rewrite_nodes(plan, |plan| {
        if let Node::Filter { input, predicate } = &mut plan.node
            && let Node::Window(window) = &mut input.node
            && predicate.is_deterministic()
            && let Ok(WindowFunction::Rank | WindowFunction::RowNumber) =
                window.calls.iter().map(|call| &call.function).all_equal_value()
        {
            window.rank_limit = conjuncts(predicate).iter().filter_map(|conjunct| last_rank(conjunct, window)).min();
        }
    })
}

fn last_rank(predicate: &Expr, window: &Window) -> Option<u64> {
    let ExprKind::Compare { op, left, right } = &predicate.kind else { return None };
    let Value::Integer(bound) = right.as_literal()? else { return None };
    window.calls.iter().find(|call| left.as_column() == Some(call.column.id))?;
    match op {
        CompareOp::Eq | CompareOp::LtEq => u64::try_from(*bound).ok(),
        CompareOp::Lt => u64::try_from(*bound).ok()?.checked_sub(1),
        _ => None,
    }
    .filter(|rank| *rank > 0)
}
