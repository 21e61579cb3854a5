//! The cheapest way to decorrelate: a subquery without a table works on the outer rows themselves.

use fulmen_plan::{Apply, Column, JoinKind, Node, Operation, Plan};

use crate::plans::pass_through;

/// Whether joining `inner` in this way, on no condition, is the same as putting the outer rows in place of its one row.
pub(super) fn fits(mut inner: &Plan, kind: &JoinKind) -> bool {
    // A left join leaves nulls where a generator gives nothing, which only plain columns pass on.
    let (mut passes_nulls, keeps_unmatched) = (true, *kind == JoinKind::Left);
    loop {
        inner = match &inner.node {
            Node::Values { columns, rows } => {
                return columns.is_empty() && rows.len() == 1 && (keeps_unmatched || *kind == JoinKind::Inner);
            }
            Node::Project { input, exprs } => {
                passes_nulls &= exprs.iter().all(|named| named.expr.as_column().is_some());
                input
            }
            Node::Filter { input, .. } if !keeps_unmatched => input,
            Node::Apply(Apply { input, operation: Operation::Unnest { .. }, .. })
                if !keeps_unmatched || passes_nulls && input.output().is_empty() =>
            {
                passes_nulls = false;
                input
            }
            Node::Apply(Apply { input, operation: Operation::Python(_), .. })
                if !keeps_unmatched && input.output().is_empty() =>
            {
                input
            }
            _ => return false,
        };
    }
}

/// Carries out what [`fits`] allows. The outer columns come out first, but for the order within projections.
pub(super) fn graft(outer: Plan, kind: &JoinKind, mut inner: Plan) -> Plan {
    let carried = outer.output();
    plant(&mut inner, outer, &carried, *kind == JoinKind::Left);
    inner
}

#[recursive::recursive]
fn plant(plan: &mut Plan, rows: Plan, carried: &[Column], keeps_unmatched: bool) {
    match &mut plan.node {
        Node::Project { exprs, .. } => drop(exprs.splice(..0, pass_through(carried))),
        Node::Apply(Apply { operation: Operation::Unnest { outer, .. }, columns, .. }) if keeps_unmatched => {
            *outer = true;
            columns.iter_mut().for_each(|column| column.nullable = true);
        }
        _ => {}
    }
    match plan.children_mut().pop() {
        Some(input) => plant(input, rows, carried, keeps_unmatched),
        None => *plan = rows,
    }
}
