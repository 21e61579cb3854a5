//! `(a AND b) OR (a AND c)` becomes `a AND (b OR c)`, which frees join keys and filters from the `OR`.

use fulmen_common::Result;
use fulmen_plan::{Expr, ExprKind, Plan};

use crate::Optimizer;
use crate::expressions::{conjunction, conjuncts, is_harmless};
use crate::plans::rewrite_expressions;

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    rewrite_expressions(plan, &mut |expr| {
        if let Some(factored) = factor(expr) {
            *expr = factored;
        }
    })
}

pub fn factor(expr: &Expr) -> Option<Expr> {
    let ExprKind::Or(branches) = &expr.kind else { return None };
    let (first, others) = branches.split_first()?;
    let mut common = Vec::new();
    for (position, conjunct) in conjuncts(first).iter().enumerate() {
        // A fallible conjunct may move only if nothing but other common ones came before it.
        if others.iter().all(|other| conjuncts(other).contains(conjunct))
            && (is_harmless(conjunct) || position == common.len())
        {
            common.push(conjunct.clone());
        }
    }
    if common.is_empty() || !expr.is_deterministic() {
        return None;
    }
    let rest = |branch| conjunction(conjuncts(branch).iter().filter(|part| !common.contains(part)).cloned());
    let rest = branches.iter().map(rest).collect::<Option<Vec<_>>>().map(Expr::or);
    Some(Expr::and(common.into_iter().chain(rest)))
}
