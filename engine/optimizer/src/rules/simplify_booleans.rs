//! Flattens `AND` and `OR`, drops their constant and repeated operands, moves `NOT` inwards, and puts the literal of
//! a comparison on the right.

use fulmen_common::Result;
use fulmen_plan::{CompareOp, Expr, ExprKind, Plan, Value};
use itertools::Itertools;

use crate::Optimizer;
use crate::expressions::{is_boolean, take};
use crate::plans::rewrite_expressions;

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    rewrite_expressions(plan, &mut simplify)
}

fn simplify(expr: &mut Expr) {
    if let ExprKind::Compare { op, left, right } = &mut expr.kind
        && left.as_literal().is_some()
        && right.as_literal().is_none()
    {
        std::mem::swap(left, right);
        *op = op.flipped();
    }
    *expr = match &mut expr.kind {
        ExprKind::And(operands) => junction(Expr::and(std::mem::take(operands)), true),
        ExprKind::Or(operands) => junction(Expr::or(std::mem::take(operands)), false),
        ExprKind::Not(input) => negation(take(input)),
        ExprKind::Compare { op, left, right } => match (*op, right.as_literal()) {
            (CompareOp::Eq, Some(Value::Boolean(true))) | (CompareOp::NotEq, Some(Value::Boolean(false))) => take(left),
            (CompareOp::Eq | CompareOp::NotEq, Some(Value::Boolean(_))) => negation(take(left)),
            (CompareOp::NullSafeEq, Some(Value::Null)) => take(left).is_null(),
            _ => return,
        },
        _ => return,
    };
}

/// Simplifies a flat `AND`, whose `identity` is true, or `OR`.
fn junction(flat: Expr, identity: bool) -> Expr {
    let deterministic = flat.is_deterministic();
    let mut operands = match flat.kind {
        ExprKind::And(operands) if identity => operands,
        ExprKind::Or(operands) if !identity => operands,
        _ => return flat,
    };
    if operands.iter().any(|operand| is_boolean(operand, !identity)) {
        return Expr::boolean(!identity);
    }
    operands.retain(|operand| !is_boolean(operand, identity));
    if deterministic && !operands.iter().all_unique() {
        operands = operands.into_iter().unique().collect();
    }
    if identity { Expr::and(operands) } else { Expr::or(operands) }
}

#[recursive::recursive]
fn negation(expr: Expr) -> Expr {
    match expr.kind {
        ExprKind::Not(input) => *input,
        ExprKind::IsNull(input) => input.is_not_null(),
        ExprKind::IsNotNull(input) => input.is_null(),
        ExprKind::Literal(Value::Boolean(value)) => Expr::boolean(!value),
        ExprKind::And(operands) => Expr::or(operands.into_iter().map(negation)),
        ExprKind::Or(operands) => Expr::and(operands.into_iter().map(negation)),
        ExprKind::Compare { op, left, right } => match inverse(op) {
            Some(inverse) => Expr::compare(inverse, *left, *right),
            None => Expr::compare(op, *left, *right).negated(),
        },
        _ => expr.negated(),
    }
}

/// Exact even for NaN, because Spark orders it.
fn inverse(op: CompareOp) -> Option<CompareOp> {
    Some(match op {
        CompareOp::Eq => CompareOp::NotEq,
        CompareOp::NotEq => CompareOp::Eq,
        CompareOp::Lt => CompareOp::GtEq,
        CompareOp::LtEq => CompareOp::Gt,
        CompareOp::Gt => CompareOp::LtEq,
        CompareOp::GtEq => CompareOp::Lt,
        CompareOp::NullSafeEq => return None,
    })
}
