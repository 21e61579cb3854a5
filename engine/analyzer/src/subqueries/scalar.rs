//! Scalar subqueries.

use std::collections::HashMap;

use fulmen_common::{Error, Result};
use fulmen_functions::fold;
use fulmen_plan::{
    Aggregate, AggregateCall, AggregateFunction, Column, ColumnId, CompareOp, Expr, JoinKind, NamedExpr, Node, Plan,
    Value,
};
use itertools::Itertools;

use super::{EmptyInput, graft, unnest};
use crate::analyzer::Analyzer;
use crate::plans::{case, coalesce, columns_of, free_columns, has_at_most_one_row, nullable};
use crate::{dialect, errors};

/// The most projections and filters above an aggregate that are merged into one expression.
const MAX_MERGED: usize = 4;

impl Analyzer<'_> {
    /// Returns the plan with the subquery joined to it, and the subquery's value.
    pub(super) fn join_scalar(&self, outer: Plan, inner: Plan) -> Result<(Plan, Expr)> {
        let column = inner.output().pop().ok_or_else(|| Error::internal("A scalar subquery has no column"))?;
        let correlated = !free_columns(&inner).is_empty();
        if correlated && has_at_most_one_row(&inner) && graft::fits(&inner, &JoinKind::Left) {
            return Ok((graft::graft(outer, &JoinKind::Left, inner), nullable(&column).expr()));
        }
        let (aggregate, value, checked) = match single_row(&inner, column.expr(), MAX_MERGED) {
            Some((aggregate, value)) => (aggregate.clone(), value, false),
            None => self.first_row(inner, &column),
        };
        if correlated && checked {
            dialect::SCALAR_COUNT_BUG.require_default(self.settings)?;
        }
        let calls = aggregate.calls.clone();
        let aggregate = Plan::from(Node::Aggregate(aggregate));
        let is_local = value.columns().is_subset(&aggregate.output_ids());
        let result = NamedExpr::new(column.name, Expr { nullable: true, ..value.clone() });
        if is_local && free_columns(&aggregate).is_empty() {
            let value = result.column.expr();
            return Ok((outer.join(JoinKind::Inner, aggregate.project(vec![result]), None), value));
        }
        // The check must see only the groups that some outer row asks for.
        if is_local && !checked && is_null_when_empty(&value, &calls) {
            let value = result.column.expr();
            return Ok((
                unnest(outer, JoinKind::Left, aggregate.project(vec![result]), Vec::new(), EmptyInput::GivesNothing)?,
                value,
            ));
        }
        let mut plan = unnest(outer, JoinKind::Left, aggregate, Vec::new(), EmptyInput::GivesNothing)?;
        let filled: HashMap<_, _> = calls.iter().map(|call| (call.column.id, fill_empty(&mut plan, call))).collect();
        let mut value = result.expr;
        value.substitute(&|id| filled.get(&id).cloned());
        Ok((plan, value))
    }

    /// An aggregate of the plan, the value of its first row, and whether that value raises an error for a second row.
    fn first_row(&self, plan: Plan, column: &Column) -> (Aggregate, Expr, bool) {
        let first = AggregateCall::new(
            nullable(&column.renewed()),
            AggregateFunction::First { ignore_nulls: false },
            vec![column.expr()],
        );
        let checked = !has_at_most_one_row(&plan);
        let (mut value, mut calls) = (first.column.expr(), vec![first]);
        if checked {
            let count = AggregateCall::count_rows();
            let error = self.typer.raise(
                errors::TOO_MANY_ROWS,
                "A scalar subquery gave more than one row.",
                column.data_type.clone(),
            );
            value = case(vec![(Expr::compare(CompareOp::Gt, count.column.expr(), Expr::long(1)), error)], value);
            calls.push(count);
        }
        (Aggregate { input: plan.into(), keys: Vec::new(), calls, by_build_row: false }, value, checked)
    }
}

/// The aggregate without keys that gives the plan's only row, and `value` in terms of its results.
fn single_row(plan: &Plan, mut value: Expr, levels: usize) -> Option<(&Aggregate, Expr)> {
    let input = match &plan.node {
        Node::Aggregate(aggregate) if aggregate.keys.is_empty() => return Some((aggregate, value)),
        Node::Project { input, exprs } if exprs.iter().all(|named| named.expr.is_deterministic()) => {
            value.substitute(&|id| exprs.iter().find(|named| named.column.id == id).map(|named| named.expr.clone()));
            input
        }
        Node::Filter { input, predicate } => {
            let null = Expr::null(value.data_type.clone());
            value = case(vec![(predicate.clone(), value)], null);
            input
        }
        Node::Sort { input, limit: None, .. } | Node::Limit { input, offset: 0, limit: Some(1..) } => input,
        _ => return None,
    };
    single_row(input, value, levels.checked_sub(1)?)
}

/// The call's result for no input, where that is known without running it.
fn empty_result(call: &AggregateCall) -> Option<Expr> {
    match call.function {
        AggregateFunction::Count => Some(Expr::long(0)),
        AggregateFunction::Library(_) if !call.column.nullable => None,
        _ => Some(Expr::null(call.column.data_type.clone())),
    }
}

fn is_null_when_empty(value: &Expr, calls: &[AggregateCall]) -> bool {
    let mut value = value.clone();
    value.substitute(&|id: ColumnId| calls.iter().find(|call| call.column.id == id).and_then(empty_result));
    matches!(fold(&value), Ok(Some(Value::Null)))
}

/// The result of a call on the null side of an outer join, as if it had seen no input where there is no match.
pub(super) fn fill_empty(plan: &mut Plan, call: &AggregateCall) -> Expr {
    let empty = empty_result(call).unwrap_or_else(|| {
        let mut over_nothing = AggregateCall { column: call.column.renewed(), ..call.clone() };
        let read: Vec<_> =
            call.expressions().flat_map(columns_of).unique().map(|column| (column.id, column.renewed())).collect();
        let copy = |id| read.iter().find(|(original, _)| *original == id).map(|(_, copy)| copy.expr());
        over_nothing.expressions_mut().for_each(|expr| expr.substitute(&copy));
        let result = over_nothing.column.expr();
        let nothing = Plan::empty(read.into_iter().map(|(_, copy)| copy).collect());
        *plan = plan.take().join(JoinKind::Inner, nothing.aggregate(Vec::new(), vec![over_nothing]), None);
        result
    });
    let matched = nullable(&call.column).expr();
    if empty.as_literal().is_some_and(Value::is_null) { matched } else { coalesce(matched, empty) }
}
