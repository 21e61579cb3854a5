//! Sorts rows before `repartition` deals them, as Spark does. A task that runs again then deals them alike, in whatever
//! order they reach it. It follows the optimizer because the order depends on which columns are left.

use fulmen_common::settings::SORT_BEFORE_REPARTITION;
use fulmen_common::{DataType, Settings};
use fulmen_plan::partitions::{Step, call};
use fulmen_plan::{Apply, ColumnSet, Expr, ExprKind, Node, Operation, Plan, SortKey};

use super::arrange::input_bytes;

/// Unless asked for, the sort is skipped for more than this if the rows always come in the same order.
const MAX_SORTED_BYTES: u64 = 16 << 20;

pub(crate) fn sort_before_dealing(plan: &mut Plan, settings: &Settings) {
    let mut is_dealt = false;
    plan.visit(&mut |plan| is_dealt |= deals(plan));
    if is_dealt && settings.flag(&SORT_BEFORE_REPARTITION) {
        let is_asked = settings.iter().any(|(key, _)| key == SORT_BEFORE_REPARTITION.key);
        walk(plan, plan.output_ids(), is_asked);
    }
}

/// `read` has the columns that the nodes above `plan` read.
#[recursive::recursive]
fn walk(plan: &mut Plan, mut read: ColumnSet, is_asked: bool) {
    if deals(plan)
        && let Node::Apply(Apply { input, args, .. }) = &mut plan.node
        && (is_asked || input_bytes(input) <= MAX_SORTED_BYTES || !has_fixed_order(input))
    {
        let partition = args[0].as_column().map(|_| args[0].clone());
        forget_constants(input, &mut read);
        let columns = input.output().into_iter().filter(|column| read.contains(&column.id));
        let columns: Vec<_> = columns.map(|column| column.expr()).filter(|column| *column != args[0]).collect();
        if !columns.is_empty() {
            let keys = partition.into_iter().chain([call("row_order", columns, DataType::Long)]);
            let keys = keys.map(|expr| SortKey { expr, descending: false, nulls_first: true }).collect();
            let estimated_rows = input.estimated_rows;
            **input = Plan { estimated_rows, ..Node::Sort { input: input.take().into(), keys, limit: None }.into() };
        }
    }
    plan.expressions().into_iter().for_each(|expr| expr.add_columns_to(&mut read));
    if matches!(plan.node, Node::Union { .. } | Node::With { .. }) {
        plan.children().into_iter().for_each(|child| read.extend(child.output_ids()));
    }
    plan.children_mut().into_iter().for_each(|child| walk(child, read.clone(), is_asked));
}

/// Spark carries no constant through a shuffle.
fn forget_constants(plan: &Plan, columns: &mut ColumnSet) {
    plan.visit(&mut |plan| {
        if let Node::Project { exprs, .. } = &plan.node {
            for named in exprs.iter().filter(|named| named.expr.as_literal().is_some()) {
                columns.remove(&named.column.id);
            }
        }
    });
}

fn deals(plan: &Plan) -> bool {
    let is_turn = |arg: &Expr| matches!(&arg.kind, ExprKind::Call { function, .. } if &*function.name == "round_robin");
    matches!(&plan.node, Node::Apply(Apply { operation: Operation::Partitionwise(Step::Evaluate), args, .. })
        if args.iter().any(is_turn))
}

fn has_fixed_order(plan: &Plan) -> bool {
    let mut is_fixed = true;
    plan.visit(&mut |plan| {
        is_fixed &= !matches!(
            plan.node,
            Node::Join(_) | Node::Aggregate(_) | Node::Window(_) | Node::Sort { .. } | Node::CteRef { .. }
        );
    });
    is_fixed
}
