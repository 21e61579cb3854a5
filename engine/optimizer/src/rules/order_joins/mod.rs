//! Orders each connected region of joins by cost.
//!
//! ```text
//! joins and filters ─ graph ─► relations, classes of equal keys, other predicates ─ search ─► tree ─ graph ─► joins
//! ```

mod graph;
mod search;

use fulmen_common::Result;
use fulmen_plan::{Node, Plan};

use self::graph::Graph;
use crate::Optimizer;
use crate::plans::keeping_output;
use crate::statistics::{Estimate, Estimator};

pub fn run(plan: &mut Plan, optimizer: &Optimizer) -> Result<()> {
    order(plan, &optimizer.estimator).map(drop)
}

#[recursive::recursive]
fn order(plan: &mut Plan, estimator: &Estimator) -> Result<Estimate> {
    if graph::is_region(plan) {
        let mut graph = Graph::collect(plan.take(), &mut |relation| order(relation, estimator))?;
        let tree = search::best_tree(&graph)?;
        let estimate;
        (*plan, estimate) = graph.build(&tree, estimator)?;
        return Ok(estimate);
    }
    let mut inputs = Vec::new();
    match &mut plan.node {
        Node::With { id, definition, body } => {
            estimator.define(*id, order(definition, estimator)?);
            return order(body, estimator);
        }
        Node::Union { inputs: branches, .. } => {
            for branch in branches {
                inputs.push(keeping_output(branch, |branch| order(branch, estimator))?);
            }
        }
        _ => {
            for child in plan.children_mut() {
                inputs.push(order(child, estimator)?);
            }
        }
    }
    estimator.derive(plan, inputs)
}
