//! Gives a limit to the sort below it, or to the inputs of a union or outer join.

use fulmen_common::Result;
use fulmen_plan::{Apply, JoinKind, Node, Operation, Plan};

use crate::Optimizer;
use crate::plans::is_single_row;

#[recursive::recursive]
pub fn run(plan: &mut Plan, _optimizer: &Optimizer) -> Result<()> {
    if let Node::Limit { input, offset, limit: Some(limit) } = &mut plan.node
        && bound(input, offset.saturating_add(*limit))
        && *offset == 0
    {
        *plan = input.take();
        return run(plan, _optimizer);
    }
    plan.children_mut().into_iter().try_for_each(|child| run(child, _optimizer))
}

/// Uses the fact that only the first `rows` rows are read. Returns whether the plan now outputs no more than those.
#[recursive::recursive]
fn bound(plan: &mut Plan, rows: u64) -> bool {
    if let Some(recursion) = plan.recursion_mut() {
        recursion.stop_at(rows);
    }
    match &mut plan.node {
        Node::Sort { limit, .. } | Node::Limit { limit, .. } => {
            *limit = Some(limit.map_or(rows, |limit| limit.min(rows)));
            return true;
        }
        Node::Project { input, .. } | Node::With { body: input, .. } => return bound(input, rows),
        // A Python function is too slow to be given rows in vain.
        Node::Apply(Apply { input, operation: Operation::Python(call), .. }) if call.is_one_to_one() => {
            if !bound(input, rows) {
                limit(input, rows);
            }
            return true;
        }
        Node::Union { inputs, .. } => inputs.iter_mut().for_each(|input| limit(input, rows)),
        Node::Join(join) => match join.kind {
            JoinKind::Left | JoinKind::Mark(_) => limit(&mut join.left, rows),
            JoinKind::Right => limit(&mut join.right, rows),
            _ => {}
        },
        _ => {}
    }
    rows > 0 && is_single_row(plan)
}

fn limit(plan: &mut Plan, rows: u64) {
    *plan = Node::Limit { input: plan.take().into(), offset: 0, limit: Some(rows) }.into();
}
