//! Moves a projection from between two joins to above them, so that they can be ordered together.

use fulmen_common::Result;
use fulmen_plan::{ColumnSet, JoinKind, Node, Plan};

use crate::Optimizer;
use crate::expressions::columns_of;
use crate::plans::{extended, is_deterministic_node, pads, restore_output, rewrite_nodes};

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    rewrite_nodes(plan, |plan| {
        let Node::Join(join) = &plan.node else { return };
        let (read, (pads_left, pads_right)) = (columns_of(plan.expressions()), pads(&join.kind));
        let outputs_right = matches!(join.kind, JoinKind::Inner | JoinKind::Right);
        let lifts =
            [!pads_left && can_lift(&join.left, &read), outputs_right && !pads_right && can_lift(&join.right, &read)];
        if !lifts.contains(&true) {
            return;
        }
        let (output, mut lifted) = (plan.output(), Vec::new());
        for (side, _) in plan.children_mut().into_iter().zip(lifts).filter(|(_, lifts)| *lifts) {
            if let Node::Project { input, exprs } = side.take().node {
                lifted.extend(exprs.into_iter().filter(|named| !named.is_pass_through()));
                *side = *input;
            }
        }
        *plan = extended(plan.take(), lifted);
        restore_output(plan, &output);
    })
}

fn can_lift(side: &Plan, read: &ColumnSet) -> bool {
    let Node::Project { input, exprs } = &side.node else { return false };
    matches!(input.node, Node::Join(_))
        && exprs.iter().all(|named| named.is_pass_through() || !read.contains(&named.column.id))
        && is_deterministic_node(side)
}
