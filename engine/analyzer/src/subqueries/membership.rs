//! `EXISTS` and `IN` subqueries.

use fulmen_common::{DataType, Result};
use fulmen_functions::fold;
use fulmen_plan::{AggregateCall, Column, CompareOp, CteId, Expr, JoinKind, NamedExpr, Node, Plan, Value};

use super::{EmptyInput, unnest};
use crate::analyzer::Analyzer;
use crate::expressions::check_orderable;
use crate::plans::{self, case, cte_ref, free_columns, renewed};
use crate::{dialect, errors};

/// What becomes of the test's result.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Use {
    /// Only rows for which it is true are kept.
    Keep,
    /// Only rows for which it is false are kept.
    Reject,
    /// False stands for null. Spark evaluates `IN` so in all but a join's condition, even where null would show.
    NullIsFalse,
    /// The same for `NOT IN`.
    NullIsTrue,
    ThreeValued,
}

impl Analyzer<'_> {
    /// Casts the values and the subquery's columns to common types.
    pub(super) fn comparable(&self, plan: Plan, mut values: Vec<Expr>) -> Result<(Plan, Vec<Expr>)> {
        let columns = plan.output();
        if values.len() != columns.len() {
            let message = format!("IN compares {} values with a subquery of {} columns.", values.len(), columns.len());
            return Err(errors::IN_SUBQUERY_LENGTH.error(message));
        }
        let mut exprs = Vec::new();
        for (value, column) in values.iter_mut().zip(&columns) {
            let common = self.typer.wider_type([&value.data_type, &column.data_type]).ok_or_else(|| {
                errors::IN_SUBQUERY_TYPE.error(format!(
                    "IN cannot compare {} with {}.",
                    value.data_type.sql(),
                    column.data_type.sql()
                ))
            })?;
            check_orderable(&common)?;
            *value = self.typer.coerce(value.clone(), &common);
            exprs.push(match common == column.data_type {
                true => NamedExpr::pass_through(column),
                false => NamedExpr::new(column.name.clone(), self.typer.coerce(column.expr(), &common)),
            });
        }
        Ok((if exprs.iter().all(NamedExpr::is_pass_through) { plan } else { plan.project(exprs) }, values))
    }

    /// Returns the plan with the subquery joined to it, and the test's result. For `Keep` and `Reject` it returns the
    /// predicate that is left to apply instead.
    pub(super) fn join_membership(
        &self,
        outer: Plan,
        mut inner: Plan,
        values: Vec<Expr>,
        mut usage: Use,
    ) -> Result<(Plan, Expr)> {
        if matches!(values.as_slice(), [value] if fold(value) == Ok(Some(Value::Null))) {
            if dialect::null_in_nothing_is_null(self.settings) {
                return Ok((outer, Expr::null(DataType::Boolean)));
            }
            // Spark's optimizer gives the standard's answer for a constant null.
            if matches!(usage, Use::NullIsFalse | Use::NullIsTrue) {
                usage = Use::ThreeValued;
            }
        }
        let empty = match dialect::EXISTS_COUNT_BUG.is_default(self.settings) {
            true => EmptyInput::GivesRow,
            false => EmptyInput::GivesNothing,
        };
        if values.is_empty() {
            inner = existence(inner);
        }
        let equal = equalities(&values, &inner);
        let may_be_null = equal.iter().any(|equality| equality.nullable);
        let mark = Column::new("exists", DataType::Boolean, false);
        let (kind, result) = match usage {
            Use::Keep => (JoinKind::Semi, Expr::boolean(true)),
            Use::Reject => (JoinKind::Anti, Expr::boolean(true)),
            _ => (JoinKind::Mark(mark.clone()), mark.expr()),
        };
        if !may_be_null || matches!(usage, Use::Keep | Use::NullIsFalse) {
            return Ok((unnest(outer, kind, inner, equal, empty)?, result));
        }
        let as_list = !dialect::IN_CONDITIONS_ARE_JOINS.is_default(self.settings) && free_columns(&inner).is_empty();
        let legacy_unknown = match values.as_slice() {
            [value] if as_list && dialect::null_in_nothing_is_null(self.settings) => Some(value.clone().is_null()),
            _ => None,
        };
        let (plan, unknown) = match values.as_slice() {
            [value] if free_columns(&inner).is_empty() => join_counting_nulls(outer, kind, inner, value),
            _ if usage != Use::ThreeValued => {
                return Ok((unnest(outer, kind, inner, not_false(equal), empty)?, result));
            }
            _ => {
                let (again, maybe) = (renewed(&inner)?, mark.renewed());
                let possibly_equal = not_false(equalities(&values, &again));
                let plan = unnest(outer, kind, inner, equal, empty)?;
                (unnest(plan, JoinKind::Mark(maybe.clone()), again, possibly_equal, empty)?, maybe.expr())
            }
        };
        let result = match usage {
            Use::Reject => unknown.negated(),
            Use::NullIsTrue => Expr::or([result, unknown]),
            _ => {
                let unknown = Expr::or(std::iter::once(unknown).chain(legacy_unknown));
                case(
                    vec![(result, Expr::boolean(true)), (unknown, Expr::null(DataType::Boolean))],
                    Expr::boolean(false),
                )
            }
        };
        Ok((plan, result))
    }
}

fn equalities(values: &[Expr], inner: &Plan) -> Vec<Expr> {
    values
        .iter()
        .zip(inner.output())
        .map(|(value, column)| Expr::compare(CompareOp::Eq, value.clone(), column.expr()))
        .collect()
}

fn not_false(equalities: Vec<Expr>) -> Vec<Expr> {
    let relaxed =
        |equality: Expr| if equality.nullable { Expr::or([equality.clone(), equality.is_null()]) } else { equality };
    equalities.into_iter().map(relaxed).collect()
}

/// Keeps the join an equi-join, by counting the subquery's rows and nulls apart. Returns the plan, and whether the test
/// is null for a row without a match.
fn join_counting_nulls(outer: Plan, kind: JoinKind, inner: Plan, value: &Expr) -> (Plan, Expr) {
    let (id, columns) = (CteId::fresh(), inner.output());
    let (matched, counted) = (cte_ref(id, &columns), cte_ref(id, &columns));
    let rows = AggregateCall::count_rows();
    let known =
        AggregateCall { args: counted.output().iter().map(Column::expr).collect(), ..AggregateCall::count_rows() };
    let exceeds = |other| Expr::compare(CompareOp::Gt, rows.column.expr(), other);
    let unknown =
        Expr::or([exceeds(known.column.expr()), Expr::and([exceeds(Expr::long(0)), value.clone().is_null()])]);
    let equal = equalities(std::slice::from_ref(value), &matched).pop();
    let joined =
        outer.join(kind, matched, equal).join(JoinKind::Inner, counted.aggregate(Vec::new(), vec![rows, known]), None);
    (plans::with(id, inner, joined), unknown)
}

/// A simpler plan that has a row exactly when this one does.
fn existence(mut plan: Plan) -> Plan {
    loop {
        plan = match plan.node {
            Node::Project { input, .. }
            | Node::Sort { input, limit: None, .. }
            | Node::Limit { input, offset: 0, limit: Some(1..) } => *input,
            Node::Aggregate(aggregate) if !aggregate.keys.is_empty() => *aggregate.input,
            _ if free_columns(&plan).is_empty() => {
                return Node::Limit { input: plan.into(), offset: 0, limit: Some(1) }.into();
            }
            _ => return plan,
        }
    }
}
