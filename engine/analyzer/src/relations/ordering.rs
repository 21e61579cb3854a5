//! `ORDER BY`, `LIMIT` and `OFFSET`.

use fulmen_ast::{self as ast, ExprKind, Literal, RelationKind};
use fulmen_common::settings::ORDER_BY_ORDINAL;
use fulmen_common::{DataType, Error, Result};
use fulmen_functions::fold;
use fulmen_plan::{Expr, SortKey, Value};
use itertools::Itertools;

use super::grouping::replace_matches;
use super::select::{Item, Output, Query};
use crate::analyzer::{Analyzer, Environment};
use crate::errors;
use crate::expressions::{Binder, Clause, sort_key};
use crate::scope::{Bound, Scope};

/// The position that an integer literal gives in `ORDER BY` or `GROUP BY`.
pub(super) fn ordinal(expr: &ast::Expr) -> Option<i64> {
    match &expr.kind {
        ExprKind::Literal(Literal::Int(position)) => Some((*position).into()),
        _ => None,
    }
}

pub(super) fn at_ordinal<T>(items: &[T], position: i64) -> Option<(usize, &T)> {
    let index = usize::try_from(position - 1).ok()?;
    Some((index, items.get(index)?))
}

/// Whether this is the keyword `ALL` rather than a column of that name.
pub(super) fn is_all(expr: &ast::Expr, binder: &Binder<'_>) -> bool {
    matches!(&expr.kind, ExprKind::Column { name, .. } if name.len() == 1 && name[0].eq_ignore_ascii_case("all"))
        && (binder.without_outer().bind(expr).is_err() || binder.without_outer().is_variable(expr))
}

#[recursive::recursive]
pub(super) fn contains_window(expr: &ast::Expr) -> bool {
    matches!(expr.kind, ExprKind::Window { .. }) || expr.children().into_iter().any(contains_window)
}

impl Analyzer<'_> {
    /// A sort is analyzed with the `SELECT` beneath it, whose input and aggregates it may read.
    pub(super) fn sort(
        &self,
        input: &ast::Relation,
        order: &[ast::SortOrder],
        sort_by: bool,
        environment: Environment<'_>,
    ) -> Result<Bound> {
        let (inner, distinct) = match &input.kind {
            RelationKind::Distinct { input: inner, on } if on.is_empty() && input.plan_id.is_none() => (&**inner, true),
            _ => (input, false),
        };
        if let RelationKind::Select(select) = &inner.kind {
            return self.select(
                select,
                Query { order, sort_by, distinct, source: Some(inner), ..Query::default() },
                environment,
            );
        }
        let input = self.relation(input, environment)?;
        let items = input.scope.visible.iter().map(|attribute| Item::Expanded(attribute.into())).collect();
        self.select_items(input, items, &Query { order, sort_by, ..Query::default() }, environment)
    }

    pub(super) fn sort_keys(&self, order: &[ast::SortOrder], binder: &Binder<'_>) -> Result<Vec<SortKey>> {
        if let [only] = order
            && is_all(&only.expr, binder)
        {
            return binder.outputs.iter().map(|output| sort_key(output.attribute.column.expr(), only)).collect();
        }
        let key = |each: &ast::SortOrder| {
            let bound = self.sort_expression(&each.expr, binder);
            sort_key(bound.map_err(|error| errors::locate(&each.expr.origin, error))?, each)
        };
        let (keys, faults): (Vec<_>, Vec<_>) = order.iter().map(key).partition_result();
        // Spark checks positions first, and names before anything else.
        let rank = |error: &Error| match error.condition() {
            condition if *condition == errors::ORDER_BY_POSITION => 0,
            condition if *condition == errors::UNRESOLVED_COLUMN => 1,
            _ => 2,
        };
        faults.into_iter().min_by_key(rank).map_or(Ok(keys), Err)
    }

    fn sort_expression(&self, key: &ast::Expr, binder: &Binder<'_>) -> Result<Expr> {
        let outputs = binder.outputs;
        if let Some(position) = ordinal(key).filter(|_| self.settings.flag(&ORDER_BY_ORDINAL)) {
            let message = || format!("ORDER BY {position} is not between 1 and {}.", outputs.len());
            let (_, output) =
                at_ordinal(outputs, position).ok_or_else(|| errors::ORDER_BY_POSITION.error(message()))?;
            return Ok(output.attribute.column.expr());
        }
        // What makes no sense of the select items may still make sense of their input.
        let of_input = |error: Error| {
            let retried = self.retry(|| binder.in_clause(Clause::OrderBy, &[]).without_outer().bind_grouped(key));
            let is_ambiguous = *error.condition() == errors::AMBIGUOUS_REFERENCE;
            retried.map_err(|_| if is_ambiguous { errors::UNRESOLVED_COLUMN.error(error.message()) } else { error })
        };
        let mut expr = binder.bind_grouped(key).or_else(of_input)?;
        if contains_window(key) {
            return Err(errors::MISPLACED_EXPRESSION.error("ORDER BY cannot hold a window function. Give it an alias."));
        }
        replace_matches(&mut expr, &|part| {
            let is_same =
                |output: &&Output| output.expr == *part && !part.columns().is_empty() && part.is_deterministic();
            Some(outputs.iter().find(is_same)?.attribute.column.expr())
        });
        self.refuse_membership(&expr, "ORDER BY")?;
        self.refuse_correlated_scalar(&expr, "ORDER BY")?;
        binder.environment.refuse_outer_columns([&expr], "ORDER BY")?;
        Ok(expr)
    }

    pub(super) fn row_count(&self, clause: &str, expr: &ast::Expr, input: &Scope) -> Result<u64> {
        let count = Binder::new(self, Environment::default(), input, Clause::Other).bind(expr)?;
        let condition = match fold(&count)? {
            None => errors::LIMIT_NOT_CONSTANT,
            Some(_) if count.data_type != DataType::Int => errors::LIMIT_TYPE,
            Some(Value::Integer(count @ 0..)) => return Ok(count as u64),
            Some(Value::Integer(_)) => errors::LIMIT_NEGATIVE,
            Some(_) => errors::LIMIT_NULL,
        };
        Err(errors::locate(
            &expr.origin,
            condition.error(format!("{clause} takes a constant INT that is not negative.")),
        ))
    }
}
