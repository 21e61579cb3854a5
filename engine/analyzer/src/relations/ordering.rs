//! `ORDER BY`, `LIMIT` and `OFFSET`.

use fulmen_ast::{self as ast, ExprKind, Literal, RelationKind};
use fulmen_common::settings::ORDER_BY_ORDINAL;
use fulmen_common::{DataType, Result};
use fulmen_functions::fold;
use fulmen_plan::{SortKey, Value};

use super::select::{Item, Output, Query};
use crate::analyzer::{Analyzer, Environment};
use crate::errors;
use crate::expressions::{Binder, Clause, sort_key};
use crate::scope::Bound;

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
        && binder.without_outer().bind(expr).is_err()
}

impl Analyzer<'_> {
    /// A sort is analyzed with the `SELECT` beneath it, whose input and aggregates it may read.
    pub(super) fn sort(
        &self,
        input: &ast::Relation,
        order: &[ast::SortOrder],
        environment: Environment<'_>,
    ) -> Result<Bound> {
        let (inner, distinct) = match &input.kind {
            RelationKind::Distinct { input: inner, on } if on.is_empty() && input.plan_id.is_none() => (&**inner, true),
            _ => (input, false),
        };
        if let RelationKind::Select(select) = &inner.kind {
            return self.select(
                select,
                Query { order, distinct, source: Some(inner), ..Query::default() },
                environment,
            );
        }
        let input = self.relation(input, environment)?;
        let items = input.scope.visible.iter().map(|attribute| Item::Expanded(attribute.into())).collect();
        self.select_items(input, items, &Query { order, ..Query::default() }, environment)
    }

    pub(super) fn sort_keys(&self, order: &[ast::SortOrder], binder: &Binder<'_>) -> Result<Vec<SortKey>> {
        let by_output = |output: &Output, order| sort_key(output.attribute.column.expr(), order);
        if let [only] = order
            && is_all(&only.expr, binder)
        {
            return binder.outputs.iter().map(|output| by_output(output, only)).collect();
        }
        let mut keys = Vec::new();
        for each in order {
            keys.push(match ordinal(&each.expr).filter(|_| self.settings.flag(&ORDER_BY_ORDINAL)) {
                Some(position) => {
                    let message = || format!("ORDER BY {position} is not between 1 and {}.", binder.outputs.len());
                    let missing = || errors::locate(&each.expr.origin, errors::ORDER_BY_POSITION.error(message()));
                    by_output(at_ordinal(binder.outputs, position).ok_or_else(missing)?.1, each)?
                }
                None => {
                    // What makes no sense of the select items may still make sense of their input.
                    let of_input = |error| {
                        binder
                            .in_clause(Clause::OrderBy, &[])
                            .without_outer()
                            .bind_grouped(&each.expr)
                            .map_err(|_| error)
                    };
                    sort_key(binder.bind_grouped(&each.expr).or_else(of_input)?, each)?
                }
            });
        }
        Ok(keys)
    }

    pub(super) fn row_count(&self, clause: &str, expr: &ast::Expr) -> Result<u64> {
        let count = self.constant(expr, Environment::default())?;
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
