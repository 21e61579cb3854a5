//! Copies what is known of a join key to the key that it equals: `a = b AND a < 5` gives `b < 5`.

use fulmen_common::Result;
use fulmen_plan::{ColumnId, ColumnSet, CompareOp, Expr, ExprKind, Join, JoinKind, NamedExpr, Node, Plan};

use crate::Optimizer;
use crate::expressions::{as_equality, conjuncts, extend_new, is_null_literal};
use crate::plans::{drops_unmatched, filtered, is_deterministic_node, join_conjuncts};

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    infer(plan);
    Ok(())
}

/// Returns the comparisons of a column with constants that are true of every output row.
#[recursive::recursive]
fn infer(plan: &mut Plan) -> Vec<Expr> {
    let mut inputs: Vec<_> = plan.children_mut().into_iter().map(infer).collect();
    let mut known = inputs.pop().unwrap_or_default();
    let bounds = |predicates: &[Expr]| predicates.iter().filter(|p| subject(p).is_some()).cloned().collect::<Vec<_>>();
    if !is_deterministic_node(plan) {
        return Vec::new();
    }
    match &mut plan.node {
        Node::Scan(scan) => return bounds(&scan.filters),
        Node::Filter { predicate, .. } => known.extend(bounds(conjuncts(predicate))),
        Node::Project { exprs, .. } | Node::Aggregate(fulmen_plan::Aggregate { keys: exprs, .. }) => {
            known.retain(|fact| exprs.iter().any(|named| Some(named.column.id) == subject(fact)));
            known.extend(exprs.iter().filter_map(constant));
        }
        Node::Join(join) => return across_join(join, inputs.pop().unwrap_or_default(), known),
        Node::Sort { .. } | Node::Limit { .. } | Node::Window(_) | Node::With { .. } => {}
        _ => known.clear(),
    }
    known
}

fn constant(named: &NamedExpr) -> Option<Expr> {
    (named.expr.as_literal().is_some() && !is_null_literal(&named.expr) && !named.expr.data_type.is_nested())
        .then(|| Expr::compare(CompareOp::Eq, named.column.expr(), named.expr.clone()))
}

/// The one column that the predicate compares with constants.
#[recursive::recursive]
fn subject(predicate: &Expr) -> Option<ColumnId> {
    match &predicate.kind {
        ExprKind::Compare { left, right, .. } => right.as_literal().and(left.as_column()),
        ExprKind::InList { input, .. } | ExprKind::Like { input, .. } => input.as_column(),
        ExprKind::Not(input) => subject(input),
        ExprKind::And(operands) | ExprKind::Or(operands) => {
            operands.iter().map(subject).reduce(|left, right| left.filter(|_| left == right))?
        }
        _ => None,
    }
}

fn across_join(join: &mut Join, mut left: Vec<Expr>, mut right: Vec<Expr>) -> Vec<Expr> {
    if !left.is_empty() || !right.is_empty() {
        let (drops_left, drops_right) = drops_unmatched(&join.kind);
        let to_left = if drops_left { transfer(join, &right, &join.left.output_ids(), &mut left) } else { Vec::new() };
        let to_right =
            if drops_right { transfer(join, &left, &join.right.output_ids(), &mut right) } else { Vec::new() };
        *join.left = filtered(join.left.take(), to_left);
        *join.right = filtered(join.right.take(), to_right);
    }
    match join.kind {
        JoinKind::Inner => [left, right].concat(),
        JoinKind::Right => right,
        JoinKind::Full => Vec::new(),
        _ => left,
    }
}

/// Restates `facts` for the equal columns among `targets`. Adds those that are new to `known`, and returns them.
fn transfer(join: &Join, facts: &[Expr], targets: &ColumnSet, known: &mut Vec<Expr>) -> Vec<Expr> {
    let before = known.len();
    for (left, right, _) in join_conjuncts(join).iter().filter_map(as_equality) {
        for (from, to) in [(left, right), (right, left)] {
            if from.as_column().is_some() && to.as_column().is_some_and(|id| targets.contains(&id)) {
                let mut restated: Vec<_> =
                    facts.iter().filter(|fact| subject(fact) == from.as_column()).cloned().collect();
                restated.iter_mut().for_each(|fact| fact.substitute(&|_| Some(to.clone())));
                extend_new(known, restated);
            }
        }
    }
    known[before..].to_vec()
}
