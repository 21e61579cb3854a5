//! The broadcast hint.

use fulmen_plan::partitions::Arrangement;
use fulmen_plan::{Apply, JoinKind, Node, Operation, Plan, Side};

/// A broadcast side is in every task, so each task would emit its unmatched or marked rows.
pub(crate) fn can_broadcast(kind: &JoinKind, side: Side) -> bool {
    match side {
        Side::Left => matches!(kind, JoinKind::Inner | JoinKind::Right),
        Side::Right => !matches!(kind, JoinKind::Right | JoinKind::Full),
    }
}

pub(crate) fn is_hinted(plan: &Plan) -> bool {
    matches!(super::arrangement(plan), Some(Arrangement::Broadcast))
}

/// Removes a hint from the top of the plan, and says whether there was one.
pub(crate) fn take_hint(plan: &mut Plan) -> bool {
    let Node::Apply(Apply { input, operation: Operation::Arrange(Arrangement::Broadcast), .. }) = &mut plan.node else {
        return false;
    };
    *plan = input.take();
    true
}

/// Has each join build on its hinted side, and leaves hints only at the top of such sides. Says whether the plan
/// holds a hint that is meant for a join above it.
#[recursive::recursive]
pub(crate) fn honour_hints(plan: &mut Plan) -> bool {
    if take_hint(plan) {
        honour_hints(plan);
        return true;
    }
    let hinted: Vec<_> = plan.children_mut().into_iter().map(honour_hints).collect();
    let Node::Join(join) = &mut plan.node else { return hinted == [true] };
    let is_hinted = |side: &Side| hinted[usize::from(*side == Side::Right)] && can_broadcast(&join.kind, *side);
    if let Some(side) = [join.build, Side::Right, Side::Left].into_iter().find(is_hinted) {
        if std::mem::replace(&mut join.build, side) != side {
            join.keys.iter_mut().for_each(|key| key.filter = None);
        }
        let build = if side == Side::Left { &mut join.left } else { &mut join.right };
        let estimated_rows = build.estimated_rows;
        let hint = build.take().apply(Operation::Arrange(Arrangement::Broadcast), Vec::new(), Vec::new());
        **build = Plan { estimated_rows, ..hint };
    }
    false
}
