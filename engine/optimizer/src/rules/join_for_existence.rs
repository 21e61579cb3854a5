//! Makes a semi join of an inner join if nothing reads one side's columns and repeated rows make no difference.

use fulmen_common::Result;
use fulmen_plan::{AggregateFunction, ColumnSet, JoinKind, Node, Plan};

use crate::Optimizer;
use crate::expressions::columns_of;
use crate::plans::is_deterministic_node;

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    rewrite(plan, None);
    Ok(())
}

/// If the output is only used as a set of rows, `read` holds at least the columns that are.
#[recursive::recursive]
fn rewrite(plan: &mut Plan, read: Option<ColumnSet>) {
    if !is_deterministic_node(plan) {
        return plan.children_mut().into_iter().for_each(|child| rewrite(child, None));
    }
    let own = columns_of(plan.expressions());
    let with_own = read.as_ref().map(|read| read | &own);
    match &mut plan.node {
        Node::Filter { input, .. } => rewrite(input, with_own),
        Node::Project { input, .. } => rewrite(input, read.and(Some(own))),
        Node::Aggregate(aggregate) => {
            let ignores_repeats = aggregate
                .calls
                .iter()
                .all(|call| call.distinct || matches!(call.function, AggregateFunction::Min | AggregateFunction::Max));
            rewrite(&mut aggregate.input, ignores_repeats.then_some(own));
        }
        Node::Union { inputs, .. } => {
            inputs.iter_mut().for_each(|input| rewrite(input, read.as_ref().map(|_| input.output_ids())));
        }
        Node::Join(join) => {
            if let Some(read) = read.filter(|_| join.kind == JoinKind::Inner && join.keys.is_empty()) {
                let is_unread = |side: &Plan| read.is_disjoint(&side.output_ids());
                if is_unread(&join.left) && !is_unread(&join.right) {
                    std::mem::swap(&mut join.left, &mut join.right);
                }
                if is_unread(&join.right) {
                    join.kind = JoinKind::Semi;
                }
            }
            let only_matches = matches!(join.kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_));
            rewrite(&mut join.left, with_own.clone());
            rewrite(&mut join.right, if only_matches { Some(own) } else { with_own });
        }
        _ => plan.children_mut().into_iter().for_each(|child| rewrite(child, None)),
    }
}
