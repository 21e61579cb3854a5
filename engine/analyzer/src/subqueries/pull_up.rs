//! The cheap way to decorrelate: move the predicates that read outer columns up into the join's condition.

use fulmen_plan::{Apply, ColumnSet, CompareOp, Expr, ExprKind, JoinKind, NamedExpr, Node, Operation, Plan};

use super::{EmptyInput, is_correlated};
use crate::plans::{columns_of, conjunction, reads};

/// Removes the correlated predicates, and makes the plan output what they read. `None` if some operator is in the way,
/// which leaves the plan unusable.
#[recursive::recursive]
pub(super) fn pull_up(plan: &mut Plan, outer: &ColumnSet, empty: EmptyInput) -> Option<Vec<Expr>> {
    let is_local = !plan.expressions().into_iter().any(|expr| reads(expr, outer));
    let below = |input: &mut Plan| pull_up(input, outer, EmptyInput::GivesRow);
    match &mut plan.node {
        Node::Filter { input, predicate } => {
            let mut pulled = below(input)?;
            if !is_local {
                let local = split(predicate.clone(), outer, &mut pulled);
                *plan = input.take().filter(Expr::and(local));
            }
            Some(pulled)
        }
        Node::Project { input, exprs } if is_local => {
            let pulled = pull_up(input, outer, empty)?;
            for column in pulled.iter().flat_map(columns_of).filter(|column| !outer.contains(&column.id)) {
                if !exprs.iter().any(|named| named.column == column) {
                    exprs.push(NamedExpr::pass_through(&column));
                }
            }
            Some(pulled)
        }
        Node::Sort { input, limit: None, .. } | Node::With { body: input, .. } if is_local => below(input),
        Node::Apply(Apply { input, operation: Operation::Unnest { .. } | Operation::Arrange(_), .. }) if is_local => {
            below(input)
        }
        Node::Join(join) if join.kind == JoinKind::Inner => {
            let mut pulled = below(&mut join.left)?;
            pulled.extend(below(&mut join.right)?);
            join.condition =
                join.condition.take().and_then(|condition| conjunction(split(condition, outer, &mut pulled)));
            Some(pulled)
        }
        Node::Join(join)
            if is_local
                && !matches!(join.kind, JoinKind::Right | JoinKind::Full)
                && !is_correlated(&join.right, outer) =>
        {
            below(&mut join.left)
        }
        Node::Aggregate(aggregate) if is_local && (!aggregate.keys.is_empty() || empty == EmptyInput::GivesNothing) => {
            let mut pulled = below(&mut aggregate.input)?;
            for predicate in pulled.iter_mut().filter(|predicate| !predicate.columns().is_subset(outer)) {
                let inner = inner_side(predicate, outer)?;
                let known = aggregate.keys.iter().find(|key| key.expr == *inner).cloned();
                let key = known.unwrap_or_else(|| {
                    let key = match columns_of(inner).first() {
                        Some(column) if inner.as_column().is_some() => NamedExpr::pass_through(column),
                        _ => NamedExpr::new("key", inner.clone()),
                    };
                    aggregate.keys.push(key.clone());
                    key
                });
                *inner = key.column.expr();
            }
            Some(pulled)
        }
        _ => (!is_correlated(plan, outer)).then(Vec::new),
    }
}

/// The side of an equality that reads only the subquery, if the other reads only the outer query.
fn inner_side<'e>(predicate: &'e mut Expr, outer: &ColumnSet) -> Option<&'e mut Expr> {
    let ExprKind::Compare { op: CompareOp::Eq | CompareOp::NullSafeEq, left, right } = &mut predicate.kind else {
        return None;
    };
    let (inner, other) = if reads(left, outer) { (right, left) } else { (left, right) };
    (!reads(inner, outer) && other.columns().is_subset(outer)).then_some(inner)
}

/// Moves the correlated conjuncts to `pulled`, and returns the others.
fn split(predicate: Expr, outer: &ColumnSet, pulled: &mut Vec<Expr>) -> Vec<Expr> {
    let conjuncts = predicate.into_conjuncts().into_iter().flat_map(|conjunct| factor(conjunct, outer));
    let (correlated, local): (Vec<_>, Vec<_>) = conjuncts.partition(|conjunct| reads(conjunct, outer));
    pulled.extend(correlated);
    local
}

/// Turns `(c AND a) OR (c AND b)` into `c` and `a OR b`, for each correlated `c`.
fn factor(predicate: Expr, outer: &ColumnSet) -> Vec<Expr> {
    let ExprKind::Or(branches) = &predicate.kind else { return vec![predicate] };
    let branches: Vec<_> = branches.iter().cloned().map(Expr::into_conjuncts).collect();
    let mut common = branches.first().cloned().unwrap_or_default();
    common.retain(|conjunct| reads(conjunct, outer) && branches.iter().all(|branch| branch.contains(conjunct)));
    let rest = |branch: Vec<Expr>| Expr::and(branch.into_iter().filter(|conjunct| !common.contains(conjunct)));
    let rest = Expr::or(branches.into_iter().map(rest));
    common.push(rest);
    common
}
