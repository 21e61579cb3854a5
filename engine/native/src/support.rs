//! What the native runtime can run.

use fulmen_plan::{AggregateFunction, Expr, Node, Plan};

use crate::vector::Layout;
use crate::window;

/// Whether this node, taken alone, can run natively; if not, why.
pub fn supports(plan: &Plan) -> Result<(), String> {
    let compared = |function: &AggregateFunction, distinct: bool| {
        distinct || !matches!(function, AggregateFunction::Count | AggregateFunction::Library(_))
    };
    let inspected: Vec<&Expr> = match &plan.node {
        Node::Join(join) => join.keys.iter().map(|key| &key.left).collect(),
        Node::Sort { .. } => plan.expressions(),
        Node::Aggregate(aggregate) => {
            let calls = aggregate.calls.iter().filter(|call| compared(&call.function, call.distinct));
            aggregate.keys.iter().map(|key| &key.expr).chain(calls.flat_map(|call| &call.args)).collect()
        }
        Node::Window(node) => match node.calls.iter().find(|call| !window::supports(call)) {
            Some(call) => return Err(format!("no native form of the window call {}", call.column.name)),
            None => plan.expressions(),
        },
        Node::Apply(apply) => return Err(format!("no native form of {}", apply.operation)),
        _ => Vec::new(),
    };
    match inspected.iter().find(|expr| Layout::of(&expr.data_type) == Layout::Opaque) {
        Some(expr) => Err(format!("no native comparison of {}", expr.data_type)),
        None => Ok(()),
    }
}
