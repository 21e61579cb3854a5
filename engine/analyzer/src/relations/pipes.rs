//! The pipe operators that are no clause of a `SELECT`.

use fulmen_ast::{self as ast, GroupingElement, Literal, PipeOperator};
use fulmen_common::Result;

use super::ordering::{at_ordinal, ordinal};
use super::select::{Item, Query};
use crate::analyzer::{Analyzer, Environment};
use crate::errors;
use crate::expressions::{Binder, Clause, contains_aggregate};
use crate::scope::{Bound, Scope};

fn refuse_aggregates(analyzer: &Analyzer, operator: &str, exprs: &[ast::Expr]) -> Result<()> {
    match exprs.iter().find(|expr| contains_aggregate(analyzer, expr)) {
        Some(expr) => {
            let message = format!("|> {operator} cannot hold an aggregate function. Use |> AGGREGATE.");
            Err(errors::locate(&expr.origin, errors::PIPE_HOLDS_AGGREGATE.error(message)))
        }
        None => Ok(()),
    }
}

impl Analyzer<'_> {
    pub(super) fn pipe(&self, input: Bound, operator: &PipeOperator, environment: Environment<'_>) -> Result<Bound> {
        let binder = Binder::new(self, environment, &input.scope, Clause::Select);
        let mut items: Vec<_> = input.scope.visible.iter().map(|attribute| Item::Expanded(attribute.into())).collect();
        match operator {
            PipeOperator::Seal => return Ok(Bound { plan: input.plan, scope: Scope { beneath: None, ..input.scope } }),
            PipeOperator::Extend(added) => {
                refuse_aggregates(self, "EXTEND", added)?;
                items.extend(binder.items(added)?);
            }
            PipeOperator::Set { name, value } => {
                refuse_aggregates(self, "SET", std::slice::from_ref(value))?;
                let replaced = binder.without_outer().bind(&ast::Expr::column(name))?.as_column();
                for (item, attribute) in items.iter_mut().zip(&input.scope.visible) {
                    if replaced == Some(attribute.column.id) {
                        *item = Item::Written { expr: value, alias: Some(name) };
                    }
                }
            }
            PipeOperator::Drop(names) => {
                let kept = binder.star(&ast::Star { except: names.clone(), ..ast::Star::default() })?;
                items = kept.into_iter().map(Item::Expanded).collect();
            }
            PipeOperator::Aggregate { aggregates, keys } => {
                return self.pipe_aggregate(input, aggregates, keys, environment);
            }
        }
        self.select_items(input, items, &Query::default(), environment)
    }

    fn pipe_aggregate(
        &self,
        input: Bound,
        aggregates: &[ast::Expr],
        keys: &[ast::Expr],
        environment: Environment<'_>,
    ) -> Result<Bound> {
        if let Some(plain) = aggregates.iter().find(|expr| !contains_aggregate(self, expr)) {
            let error = errors::PIPE_LACKS_AGGREGATE.error("Each item of |> AGGREGATE needs an aggregate function.");
            return Err(errors::locate(&plain.origin, error));
        }
        let binder = Binder::new(self, environment, &input.scope, Clause::Select);
        let mut items = Vec::new();
        for key in keys {
            if contains_aggregate(self, key) {
                return Err(errors::GROUP_BY_AGGREGATE.error("GROUP BY cannot hold an aggregate function."));
            }
            let Some(position) = ordinal(key) else {
                items.extend(binder.items(std::slice::from_ref(key))?);
                continue;
            };
            let message = || format!("GROUP BY {position} is not between 1 and {}.", input.scope.visible.len());
            let (_, attribute) =
                at_ordinal(&input.scope.visible, position).ok_or_else(|| errors::GROUP_BY_POSITION.error(message()))?;
            items.push(Item::Expanded(attribute.into()));
        }
        let elements = (1..).take(items.len()).map(|position| GroupingElement::Key(Literal::Int(position).into()));
        let grouping = ast::Grouping { elements: elements.collect(), declared_keys: Vec::new() };
        items.extend(binder.items(aggregates)?);
        self.select_items(input, items, &Query { grouping: Some(&grouping), ..Query::default() }, environment)
    }
}
