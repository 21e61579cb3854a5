//! Lets an aggregate group by the build row of the join beneath it, which spares it hashing and copying its keys.

use fulmen_common::Result;
use fulmen_plan::{Node, Plan};

use crate::Optimizer;
use crate::plans::rewrite_nodes;

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    rewrite_nodes(plan, |plan| {
        if let Node::Aggregate(aggregate) = &mut plan.node {
            aggregate.by_build_row = aggregate.group_join().is_some();
        }
    })
}
