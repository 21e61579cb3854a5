//! Removes a sort whose order a join, a plain aggregate or another sort discards.

use fulmen_common::Result;
use fulmen_plan::{AggregateCall, AggregateFunction, Node, Plan};

use crate::Optimizer;
use crate::plans::is_deterministic_node;

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    remove(plan, false);
    Ok(())
}

#[recursive::recursive]
fn remove(plan: &mut Plan, is_order_lost: bool) {
    let loses_order = match &mut plan.node {
        Node::Sort { input, limit: None, .. } if is_order_lost => {
            *plan = input.take();
            return remove(plan, true);
        }
        Node::Filter { .. } | Node::Project { .. } => is_order_lost,
        Node::Join(_) | Node::Sort { .. } => true,
        Node::Aggregate(aggregate) => aggregate.calls.iter().all(ignores_order),
        _ => false,
    } && is_deterministic_node(plan);
    plan.children_mut().into_iter().for_each(|child| remove(child, loses_order));
}

fn ignores_order(call: &AggregateCall) -> bool {
    match call.function {
        AggregateFunction::Count | AggregateFunction::Min | AggregateFunction::Max => true,
        AggregateFunction::Sum(_) => !call.column.data_type.is_floating(),
        AggregateFunction::First { .. } | AggregateFunction::Library(_) => false,
    }
}
