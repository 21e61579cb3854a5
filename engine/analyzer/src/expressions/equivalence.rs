//! Whether two expressions are the same but for the order of commutative operands.

use fulmen_plan::{ArithmeticOp, Expr, ExprKind};

#[recursive::recursive]
pub(crate) fn equivalent(a: &Expr, b: &Expr) -> bool {
    if a.data_type != b.data_type {
        return false;
    }
    if is_commutative(a) && has_operator_of(b, a) {
        let (wanted, mut unmatched) = (operands(a), operands(b));
        return wanted.len() == unmatched.len()
            && wanted.into_iter().all(|operand| {
                unmatched.iter().position(|other| equivalent(operand, other)).map(|at| unmatched.remove(at)).is_some()
            });
    }
    if let (ExprKind::Compare { op, left, right }, ExprKind::Compare { op: other, left: second, right: first }) =
        (&a.kind, &b.kind)
        && *op == other.flipped()
        && equivalent(left, first)
        && equivalent(right, second)
    {
        return true;
    }
    if !has_operator_of(b, a) {
        return a == b;
    }
    let (left, right) = (a.children(), b.children());
    left.len() == right.len() && left.into_iter().zip(right).all(|(left, right)| equivalent(left, right))
}

fn is_commutative(expr: &Expr) -> bool {
    use ArithmeticOp::{Add, Multiply};
    matches!(expr.kind, ExprKind::Arithmetic { op: Add | Multiply, .. } | ExprKind::And(_) | ExprKind::Or(_))
}

/// Whether both apply one operator, whatever their operands are.
fn has_operator_of(expr: &Expr, model: &Expr) -> bool {
    use ExprKind::{And, Arithmetic, Call, Case, Cast, Coalesce, Compare, IsNotNull, IsNull, Not, Or};
    expr.data_type == model.data_type
        && match (&expr.kind, &model.kind) {
            (Arithmetic { op, mode, .. }, Arithmetic { op: other, mode: same, .. }) => (op, mode) == (other, same),
            (Compare { op, .. }, Compare { op: other, .. }) => op == other,
            (Cast { mode, time_zone, .. }, Cast { mode: same, time_zone: zone, .. }) => {
                (mode, time_zone) == (same, zone)
            }
            (Call { function, .. }, Call { function: other, .. }) => function == other,
            (And(_) | Or(_) | Not(_) | IsNull(_) | IsNotNull(_) | Case { .. } | Coalesce(_), other) => {
                std::mem::discriminant(&expr.kind) == std::mem::discriminant(other)
            }
            _ => false,
        }
}

/// The operands of a chain of the expression's operator.
fn operands(chain: &Expr) -> Vec<&Expr> {
    let (mut found, mut pending) = (Vec::new(), vec![chain]);
    while let Some(expr) = pending.pop() {
        if has_operator_of(expr, chain) { pending.extend(expr.children()) } else { found.push(expr) }
    }
    found
}
