//! Calls that depend on their row's partition.

use fulmen_common::{Error, Result};
use fulmen_plan::partitions::{PARTITION_ID, STATEFUL_FUNCTIONS, Step};
use fulmen_plan::{Column, Expr, ExprKind, Node, Operation, Plan};

use super::{Numbers, add_step};

fn is_partition_id(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Call { function, .. } if &*function.name == PARTITION_ID)
}

#[recursive::recursive]
fn is_stateful(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Call { function, .. } if !function.deterministic
        && (STATEFUL_FUNCTIONS.contains(&&*function.name)
            || function.lambdas.iter().any(|lambda| lambda.body.any(&is_stateful))))
}

pub(super) fn observes(expr: &Expr) -> bool {
    expr.as_column().is_none() && expr.any(&|part| is_partition_id(part) || is_stateful(part))
}

/// Puts `number` in the place of the partition's id in this node's expressions.
pub(super) fn resolve_partition_ids(plan: &mut Plan, number: &Expr) -> Result<()> {
    let mut resolve = |part: &mut Expr| {
        if is_partition_id(part) {
            *part = number.clone();
        }
        Ok(())
    };
    plan.expressions_mut().into_iter().try_for_each(|expr| expr.rewrite(&mut resolve))
}

/// Moves the stateful calls of a node of one input into a step of their own beneath it, which sees each partition's
/// rows in order. The rest of the node can then run anywhere.
pub(super) fn evaluate_stateful(plan: &mut Plan, numbers: &mut Numbers) -> Result<()> {
    let wants_partitions = matches!(&plan.node, Node::Apply(apply) if !matches!(apply.operation, Operation::Arrange(_)) && apply.args.last().is_some_and(is_partition_id));
    resolve_partition_ids(plan, &numbers.expr())?;
    if let Node::Filter { input, predicate } = &mut plan.node {
        let mut conjuncts = std::mem::replace(predicate, Expr::boolean(true)).into_conjuncts();
        let leading = conjuncts.iter().take_while(|conjunct| conjunct.is_deterministic()).count();
        *predicate = Expr::and(conjuncts.split_off(leading));
        **input = input.take().filter(Expr::and(conjuncts));
    }
    let (mut args, mut columns) = (vec![numbers.expr()], Vec::new());
    plan.expressions_mut().into_iter().for_each(|expr| hoist(expr, &mut args, &mut columns));
    let input = plan.children_mut().pop().ok_or_else(|| Error::internal("A node has no input."))?;
    if wants_partitions || !columns.is_empty() {
        numbers.align(input);
    }
    if !columns.is_empty() {
        add_step(input, Step::Evaluate, args, columns);
    }
    Ok(())
}

/// A call takes a number only for the rows that reach it, so a condition moves along with it.
#[recursive::recursive]
fn hoist(expr: &mut Expr, exprs: &mut Vec<Expr>, columns: &mut Vec<Column>) {
    let skips_rows =
        matches!(expr.kind, ExprKind::And(_) | ExprKind::Or(_) | ExprKind::Case { .. } | ExprKind::Coalesce(_));
    if is_stateful(expr) || (skips_rows && expr.any(&is_stateful)) {
        let column = Column::new("drawn", expr.data_type.clone(), expr.nullable);
        exprs.push(std::mem::replace(expr, column.expr()));
        columns.push(column);
    } else if !skips_rows {
        expr.children_mut().into_iter().for_each(|child| hoist(child, exprs, columns));
    }
}
