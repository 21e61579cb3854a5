//! Evaluates what does not depend on a row. A constant that fails stays, to fail only if a row reaches it.

use fulmen_common::Result;
use fulmen_plan::eval::Evaluator;
use fulmen_plan::scalar::value_at;
use fulmen_plan::{Expr, ExprKind, FunctionLibrary, Plan, Value};

use crate::Optimizer;
use crate::expressions::{is_boolean, is_null_literal, is_trivial, propagates_null, take};
use crate::plans::rewrite_expressions;

pub fn run(plan: &mut Plan, optimizer: &Optimizer) -> Result<()> {
    rewrite_expressions(plan, &mut |expr| {
        if !is_trivial(expr)
            && let Some(folded) = fold(expr, optimizer.library)
        {
            *expr = folded;
        }
    })
}

fn fold(expr: &mut Expr, library: &dyn FunctionLibrary) -> Option<Expr> {
    let operands = expr.children();
    if operands.iter().all(|operand| operand.as_literal().is_some()) && expr.is_deterministic() {
        return Some(Expr::literal(evaluate(expr, library).ok()?, expr.data_type.clone()));
    }
    if propagates_null(expr) && operands.into_iter().any(is_null_literal) {
        return Some(Expr::null(expr.data_type.clone()));
    }
    match &mut expr.kind {
        ExprKind::Cast { input, .. } if input.data_type == expr.data_type => Some(take(input)),
        ExprKind::Case { branches, otherwise } => {
            branches.retain(|(when, _)| when.as_literal().is_none() || is_boolean(when, true));
            if let Some(certain) = branches.iter().position(|(when, _)| is_boolean(when, true)) {
                **otherwise = branches.drain(certain..).next()?.1;
            }
            branches.is_empty().then(|| take(otherwise))
        }
        ExprKind::Coalesce(operands) => {
            operands.retain(|operand| !is_null_literal(operand));
            if let Some(certain) = operands.iter().position(|operand| operand.as_literal().is_some()) {
                operands.truncate(certain + 1);
            }
            (operands.len() < 2).then(|| operands.pop().unwrap_or_else(|| Expr::null(expr.data_type.clone())))
        }
        _ => None,
    }
}

fn evaluate(expr: &Expr, library: &dyn FunctionLibrary) -> Result<Value> {
    value_at(&Evaluator::new(expr, &[], library)?.evaluate(&[], 1)?, 0, &expr.data_type)
}
