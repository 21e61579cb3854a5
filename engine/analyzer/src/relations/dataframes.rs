//! Relations that rename, add or drop columns.

use std::rc::Rc;

use fulmen_ast as ast;
use fulmen_common::Result;
use fulmen_plan::{AggregateCall, AggregateFunction, ColumnSet, NamedExpr};
use itertools::Itertools;

use super::select::{Item, Query};
use crate::analyzer::{Analyzer, Environment};
use crate::errors;
use crate::expressions::{Binder, Clause, check_groupable};
use crate::plans::pass_through;
use crate::scope::{Attribute, Bound, Scope};

pub(super) fn alias(input: Bound, name: &[String]) -> Bound {
    let qualifier: Rc<[String]> = name.into();
    let visible =
        input.scope.visible.into_iter().map(|attribute| Attribute { qualifier: qualifier.clone(), ..attribute });
    Bound { plan: input.plan, scope: Scope { visible: visible.collect(), ..Scope::default() } }
}

pub(super) fn to_df(input: Bound, names: &[String]) -> Result<Bound> {
    let count = input.scope.visible.len();
    if names.len() != count {
        return Err(errors::ARITY_MISMATCH.error(format!("{} names were given for {count} columns.", names.len())));
    }
    let exprs: Vec<_> =
        input.scope.columns().zip(names).map(|(column, name)| NamedExpr::alias(name.as_str(), column)).collect();
    let scope = input.scope.covered_by(exprs.iter().map(|named| named.column.clone().into()).collect());
    Ok(Bound { plan: input.plan.project(exprs), scope })
}

impl Analyzer<'_> {
    pub(super) fn with_columns(
        &self,
        input: Bound,
        columns: &[(String, ast::Expr)],
        environment: Environment<'_>,
    ) -> Result<Bound> {
        if let Some(name) = self.matcher.duplicate(columns.iter().map(|(name, _)| name.as_str())) {
            return Err(errors::COLUMN_ALREADY_EXISTS.error(format!("The column `{name}` is given twice.")));
        }
        let item = |(name, expr)| Item::Written { expr, alias: Some(name) };
        let given = || columns.iter().map(|(name, expr)| (name.as_str(), expr));
        let replaced = input.scope.visible.iter().map(|attribute| {
            given()
                .find(|(name, _)| self.matcher.same(name, &attribute.column.name))
                .map_or_else(|| Item::Expanded(attribute.into()), item)
        });
        let added =
            given().filter(|(name, _)| !input.scope.columns().any(|column| self.matcher.same(name, &column.name)));
        let items = replaced.chain(added.map(item)).collect();
        self.select_items(input, items, &Query::default(), environment)
    }

    pub(super) fn rename(&self, input: Bound, renames: &[(String, String)]) -> Bound {
        let (mut visible, mut added) = (input.scope.visible.clone(), Vec::new());
        for attribute in &mut visible {
            let old = &*attribute.column.name;
            let new =
                renames.iter().fold(old, |name, (from, to)| if self.matcher.same(from, name) { to } else { name });
            if new != old {
                let renamed = NamedExpr::alias(new, &attribute.column);
                *attribute = renamed.column.clone().into();
                added.push(renamed);
            }
        }
        let kept: ColumnSet = visible.iter().map(|attribute| attribute.column.id).collect();
        let mut exprs = pass_through(input.plan.output().iter().filter(|column| kept.contains(&column.id)));
        exprs.extend(added);
        Bound { plan: input.plan.project(exprs), scope: input.scope.covered_by(visible) }
    }

    pub(super) fn drop_columns(&self, input: Bound, names: &[String], columns: &[ast::Expr]) -> Result<Bound> {
        let binder = Binder::new(self, Environment::default(), &input.scope, Clause::Other);
        let mut dropped = ColumnSet::new();
        for column in columns {
            match binder.bind(column) {
                Ok(expr) => dropped.extend(expr.as_column()),
                Err(error) if error.condition().name.starts_with("AMBIGUOUS") => return Err(error),
                Err(_) => {}
            }
        }
        let mut visible = input.scope.visible.clone();
        visible.retain(|Attribute { column, .. }| {
            !dropped.contains(&column.id) && !names.iter().any(|name| self.matcher.same(name, &column.name))
        });
        Ok(Bound { plan: input.plan, scope: input.scope.covered_by(visible) })
    }

    pub(super) fn drop_duplicates(&self, input: Bound, on: &[String]) -> Result<Bound> {
        if let Some(name) =
            on.iter().find(|name| !input.scope.columns().any(|column| self.matcher.same(name, &column.name)))
        {
            let suggestion = errors::suggest(name, input.scope.visible.iter().map(Attribute::quoted));
            return Err(
                errors::UNRESOLVED_AMONG_FIELDS.error(format!("There is no column named `{name}`.{suggestion}"))
            );
        }
        let (mut keys, mut calls, mut visible) = (Vec::new(), Vec::new(), input.scope.visible);
        for Attribute { column, .. } in &mut visible {
            if on.iter().any(|name| self.matcher.same(name, &column.name)) {
                check_groupable(&column.expr())?;
                keys.push(NamedExpr::pass_through(column));
            } else {
                let first = AggregateCall::new(
                    column.renewed(),
                    AggregateFunction::First { ignore_nulls: false },
                    vec![column.expr()],
                );
                self.successors.borrow_mut().insert(column.id, first.column.id);
                *column = first.column.clone();
                calls.push(first);
            }
        }
        let plan = input.plan.aggregate(keys.into_iter().unique().collect(), calls);
        Ok(Bound { plan, scope: Scope { visible, ..Scope::default() } })
    }
}
