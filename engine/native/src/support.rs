//! What the native runtime can run.

use fulmen_plan::scratch::memory_limit;
use fulmen_plan::{AggregateFunction, Apply, Expr, Node, Operation, Plan, WindowFunction};

use crate::vector::Layout;

/// About what a percentile takes for each value at its peak.
const RANKED_BYTES: f64 = 64.0;

/// Whether this node, taken alone, can run natively; if not, why.
pub fn supports(plan: &Plan) -> Result<(), String> {
    let compared = |function: &AggregateFunction, distinct: bool| {
        distinct || !matches!(function, AggregateFunction::Count | AggregateFunction::Library(_))
    };
    let inspected: Vec<&Expr> = match &plan.node {
        Node::Join(join) => join.keys.iter().map(|key| &key.left).collect(),
        Node::Sort { .. } => plan.expressions(),
        Node::Aggregate(aggregate)
            if aggregate.calls.iter().any(fulmen_exec::parks_values)
                && aggregate.input.estimated_rows.is_some_and(|rows| rows * RANKED_BYTES > memory_limit() as f64) =>
        {
            return Err("a percentile's values may not fit in memory".to_owned());
        }
        Node::Aggregate(aggregate) => {
            let calls = aggregate.calls.iter().filter(|call| compared(&call.function, call.distinct));
            aggregate.keys.iter().map(|key| &key.expr).chain(calls.flat_map(|call| &call.args)).collect()
        }
        // Each row gets a copy of its frame's collection, so batches must be cut to their size.
        Node::Window(window)
            if window.calls.iter().any(|call| {
                matches!(call.function, WindowFunction::Aggregate(AggregateFunction::Library(_)))
                    && call.column.data_type.is_nested()
            }) =>
        {
            return Err("no native form of a collection over a window".to_owned());
        }
        Node::Window(window) => window.partition_by.iter().chain(window.order_by.iter().map(|key| &key.expr)).collect(),
        Node::Apply(Apply { operation: Operation::Unnest { .. }, .. }) => Vec::new(),
        Node::Apply(apply) => return Err(format!("no native form of {}", apply.operation)),
        _ => Vec::new(),
    };
    match inspected.iter().find(|expr| Layout::of(&expr.data_type) == Layout::Opaque) {
        Some(expr) => Err(format!("no native comparison of {}", expr.data_type)),
        None => Ok(()),
    }
}
