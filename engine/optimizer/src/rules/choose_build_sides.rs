//! Builds each join on the side that costs less, and records the estimates in the plan.

use fulmen_common::Result;
use fulmen_plan::{Join, Node, Plan, Side};

use crate::Optimizer;
use crate::cost::{self, Rows, row_width};
use crate::plans::drops_unmatched;
use crate::statistics::{Estimate, JoinEstimate};

pub fn run(plan: &mut Plan, optimizer: &Optimizer) -> Result<()> {
    let estimator = &optimizer.estimator;
    estimator.rewrite(plan, &mut |plan, inputs| {
        if let (Node::Join(join), [left, right]) = (&mut plan.node, inputs.as_slice()) {
            join.build = cheaper_side(join, left, right).0;
        }
        let estimate = estimator.derive(plan, inputs)?;
        plan.estimated_rows = Some(estimate.rows);
        Ok(estimate)
    })?;
    Ok(())
}

/// The side to build on, and the join's cost.
pub fn cheaper_side(join: &Join, left: &Estimate, right: &Estimate) -> (Side, f64) {
    let pairs = JoinEstimate::new(join, left, right).key_selectivity.map(|fraction| fraction * left.rows * right.rows);
    let left = Rows { count: left.rows, width: row_width(&join.left.output()) };
    let right = Rows { count: right.rows, width: row_width(&join.right.output()) };
    let candidates = pairs.map(|pairs| cost::examined_pairs(&join.kind, pairs, left, right));
    cost::join(left, right, candidates, drops_unmatched(&join.kind))
}
