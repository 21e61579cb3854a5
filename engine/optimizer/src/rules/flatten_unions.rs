//! Makes one union of a union of unions.

use fulmen_common::Result;
use fulmen_plan::{Node, Plan};

use crate::Optimizer;
use crate::plans::rewrite_nodes;

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    rewrite_nodes(plan, |plan| {
        if let Node::Union { inputs, .. } = &mut plan.node {
            let branches = |input: Plan| match input.node {
                Node::Union { inputs, .. } => inputs,
                _ => vec![input],
            };
            *inputs = std::mem::take(inputs).into_iter().flat_map(branches).collect();
        }
    })
}
