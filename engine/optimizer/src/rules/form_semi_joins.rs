//! Turns a join into a semi or anti join when the filter above it only asks whether a row had a match: by testing
//! the mark, or by `IS NULL` on a column that no matched row of a left join has null.

use fulmen_common::Result;
use fulmen_plan::{Expr, ExprKind, Join, JoinKind, Node, Plan, Value};

use crate::Optimizer;
use crate::expressions::{conjuncts, null_rejected};
use crate::plans::{filtered, join_conjuncts, rename_inputs, renew, rewrite_nodes, with_constants};

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    rewrite_nodes(plan, |plan| {
        let Node::Filter { input, predicate } = &mut plan.node else { return };
        let Node::Join(join) = &mut input.node else { return };
        let test = |(position, conjunct)| Some((position, requires_match(conjunct, join)?));
        let Some((position, matches)) = conjuncts(predicate).iter().enumerate().find_map(test) else { return };
        let mut rest = conjuncts(predicate).to_vec();
        rest.remove(position);
        let kind = if matches { JoinKind::Semi } else { JoinKind::Anti };
        let replacement = match std::mem::replace(&mut join.kind, kind) {
            JoinKind::Mark(mark) => with_constants(input.take(), vec![mark], Value::Boolean(matches)),
            _ => {
                let padding = join.right.output();
                let renames = renew(&mut join.right);
                rename_inputs(input, &renames);
                with_constants(input.take(), padding, Value::Null)
            }
        };
        *plan = filtered(replacement, rest);
    })
}

/// Whether the predicate keeps exactly the rows with a match, or exactly those without.
fn requires_match(predicate: &Expr, join: &Join) -> Option<bool> {
    match (&join.kind, &predicate.kind) {
        (JoinKind::Mark(mark), ExprKind::Not(input)) if input.as_column() == Some(mark.id) => Some(false),
        (JoinKind::Mark(mark), ExprKind::Column(id, _)) if *id == mark.id => Some(true),
        (JoinKind::Left, ExprKind::IsNull(input)) => {
            let column = input.as_column().filter(|id| join.right.output_ids().contains(id))?;
            join_conjuncts(join).iter().flat_map(null_rejected).any(|id| id == column).then_some(false)
        }
        _ => None,
    }
}
