//! Makes a key of each equality between an expression of the left side and one of the right.

use fulmen_common::{DataType, Result};
use fulmen_plan::{ColumnSet, Expr, ExprKind, JoinKey, Node, Plan};

use crate::Optimizer;
use crate::expressions::{as_equality, conjunction, reads_any, reads_only};
use crate::plans::rewrite_nodes;

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    rewrite_nodes(plan, |plan| {
        let Node::Join(join) = &mut plan.node else { return };
        let Some(condition) = join.condition.take() else { return };
        let (left, right) = (join.left.output_ids(), join.right.output_ids());
        let mut residual = Vec::new();
        for conjunct in condition.into_conjuncts() {
            match as_key(&conjunct, &left, &right) {
                Some(key) if join.keys.contains(&key) => {}
                Some(key) => join.keys.push(key),
                None => residual.push(conjunct),
            }
        }
        join.condition = conjunction(residual);
    })
}

pub fn as_key(conjunct: &Expr, left: &ColumnSet, right: &ColumnSet) -> Option<JoinKey> {
    let (first, second, null_safe) = as_equality(conjunct).or_else(|| as_spelled_out_null_safe(conjunct))?;
    let is_of = |expr: &Expr, side: &ColumnSet| reads_only(expr, side) && reads_any(expr, side);
    let (of_left, of_right) = if is_of(first, left) { (first, second) } else { (second, first) };
    (is_of(of_left, left) && is_of(of_right, right) && conjunct.is_deterministic() && first.data_type != DataType::Null)
        .then(|| JoinKey { left: of_left.clone(), right: of_right.clone(), null_safe, filter: None })
}

/// Matches `a = b OR (a IS NULL AND b IS NULL)`.
fn as_spelled_out_null_safe(conjunct: &Expr) -> Option<(&Expr, &Expr, bool)> {
    let ExprKind::Or(branches) = &conjunct.kind else { return None };
    let [first, second] = branches.as_slice() else { return None };
    [(first, second), (second, first)].into_iter().find_map(|(equality, nulls)| {
        let (left, right, _) = as_equality(equality)?;
        let ExprKind::And(tests) = &nulls.kind else { return None };
        let tests_null = |operand: &Expr| tests.contains(&operand.clone().is_null());
        (tests.len() == 2 && tests_null(left) && tests_null(right)).then_some((left, right, true))
    })
}
