//! `PIVOT` as filtered aggregates, and `UNPIVOT` as an expansion.

use std::collections::HashMap;

use fulmen_ast::{self as ast, ExprKind};
use fulmen_common::{DataType, Result};
use fulmen_functions::{fold, is_orderable};
use fulmen_plan::{AggregateCall, Column, ColumnSet, CompareOp, Expand, Expr, NamedExpr, Node, Plan, Value};
use itertools::Itertools;

use crate::analyzer::{Analyzer, Environment};
use crate::errors;
use crate::expressions::{Binder, Calls, Clause};
use crate::plans::{case, pass_through};
use crate::scope::{Attribute, Bound, Scope};

/// The plan's first columns are the kept ones, which their tables' names still qualify.
fn with_qualifiers<'a>(plan: Plan, kept: impl Iterator<Item = &'a Attribute>) -> Bound {
    let mut bound = Bound::from(plan);
    bound.scope.visible.iter_mut().zip(kept).for_each(|(attribute, kept)| attribute.qualifier = kept.qualifier.clone());
    bound
}

impl Analyzer<'_> {
    /// Without `keys`, it groups by the columns that it does not read.
    pub(super) fn pivot(
        &self,
        input: Bound,
        pivot: &ast::Pivot,
        keys: Option<&[Attribute]>,
        environment: Environment<'_>,
    ) -> Result<Bound> {
        let binder = Binder::new(self, environment, &input.scope, Clause::Other);
        let key = binder.bind(&pivot.key)?;
        if !is_orderable(&key.data_type) {
            return Err(
                errors::PIVOT_KEY_TYPE.error(format!("A pivot cannot compare values of {}.", key.data_type.sql()))
            );
        }
        let (calls, mut groups) = (Calls::default(), self.groups(None, &[], &binder)?);
        let binder = binder.in_select(&calls, Some(&groups), &[]);
        let aggregates = pivot
            .aggregates
            .iter()
            .map(|each| Ok((binder.bind_grouped(each)?, binder.name(each)?)))
            .collect::<Result<Vec<_>>>()?;
        let templates = calls.aggregates.into_inner();
        let read = templates.iter().flat_map(AggregateCall::expressions).chain([&key]);
        let read: ColumnSet =
            read.flat_map(|expr| self.columns_through_subqueries(expr)).map(|column| column.id).collect();
        let unread = || input.scope.visible.iter().filter(|attribute| !read.contains(&attribute.column.id)).collect();
        let kept: Vec<&Attribute> = keys.map_or_else(unread, |keys| keys.iter().collect());
        let kept = kept.into_iter().unique_by(|attribute| attribute.column.id);
        groups.keys = pass_through(kept.clone().map(|attribute| &attribute.column));

        // With only these types, Spark gives null for a value that a group lacks, even from `count`.
        let null_if_absent =
            aggregates.iter().all(|(each, _)| each.data_type.is_numeric() || each.data_type == DataType::Boolean);
        let (mut calls, mut exprs) = (Vec::new(), groups.keys.clone());
        for value in &pivot.values {
            let (constant, label) = self
                .pivot_value(value, &key.data_type, &input.scope)
                .map_err(|error| errors::locate(&value.origin, error))?;
            let matches = match constant.as_literal() {
                // For those types it also looks keys up in a Scala map, where NaN equals nothing.
                Some(Value::Float(number)) if null_if_absent && number.get().is_nan() => Expr::boolean(false),
                _ => Expr::compare(CompareOp::NullSafeEq, key.clone(), constant),
            };
            let mut filtered = |call: &AggregateCall| {
                let filter = Some(Expr::and([matches.clone()].into_iter().chain(call.filter.clone())));
                let call = AggregateCall { column: call.column.renewed(), filter, ..call.clone() };
                calls.push(call.clone());
                call.column.expr()
            };
            let results: HashMap<_, _> = templates.iter().map(|call| (call.column.id, filtered(call))).collect();
            let present = null_if_absent
                .then(|| Expr::compare(CompareOp::Gt, filtered(&AggregateCall::count_rows()), Expr::long(0)));
            for (mut expr, name) in aggregates.iter().cloned() {
                expr.substitute(&|id| results.get(&id).cloned());
                if let Some(present) = &present {
                    let null = Expr::null(expr.data_type.clone());
                    expr = case(vec![(present.clone(), expr)], null);
                }
                exprs.push(NamedExpr::new(
                    if aggregates.len() == 1 { label.clone() } else { format!("{label}_{name}") },
                    expr,
                ));
            }
        }
        let plan = self.aggregate(input.plan, groups, calls, Vec::new())?;
        let plan = self.attach(plan, exprs.iter_mut().map(|named| &mut named.expr).collect())?.project(exprs);
        Ok(with_qualifiers(plan, kept))
    }

    /// The value in the key's type, and the name of its column.
    fn pivot_value(&self, value: &ast::Expr, key: &DataType, scope: &Scope) -> Result<(Expr, String)> {
        let given = Binder::new(self, Environment::default(), scope, Clause::Other).bind(value)?;
        let not_constant = || errors::PIVOT_VALUE_NOT_CONSTANT.error("A pivot's values must be constant.");
        fold(&given)?.ok_or_else(not_constant)?;
        let mismatch = |_| {
            errors::PIVOT_VALUE_TYPE.error(format!("A {} cannot be a value of a {}.", given.data_type.sql(), key.sql()))
        };
        let constant = fold(&self.typer.cast(given.clone(), key).map_err(mismatch)?)?;
        let constant = constant.ok_or_else(not_constant)?;
        let label = match (&value.kind, fold(&self.typer.cast(given, &DataType::String)?)?) {
            (ExprKind::Alias { name, .. }, _) => name.clone(),
            (_, Some(Value::String(text))) => text.to_string(),
            _ => "null".to_owned(),
        };
        Ok((Expr::literal(constant, key.clone()), label))
    }

    pub(super) fn unpivot(&self, input: Bound, unpivot: &ast::Unpivot) -> Result<Bound> {
        let binder = Binder::new(self, Environment::default(), &input.scope, Clause::Other);
        let mut sets = Vec::new();
        for (columns, label) in &unpivot.sets {
            if columns.len() != unpivot.value_names.len() {
                return Err(
                    errors::UNPIVOT_SIZE.error(format!("Each set must have {} columns.", unpivot.value_names.len()))
                );
            }
            let values = columns.iter().map(|column| binder.bind(column)).collect::<Result<Vec<_>>>()?;
            if values.iter().any(|value| value.as_column().is_none()) {
                return Err(errors::UNPIVOT_NOT_COLUMN.error("UNPIVOT takes whole columns."));
            }
            let names = columns.iter().map(|column| binder.name(column)).collect::<Result<Vec<_>>>()?;
            sets.push((label.clone().unwrap_or_else(|| names.join("_")), values));
        }
        let mut value_columns = Vec::new();
        for (index, name) in unpivot.value_names.iter().enumerate() {
            let values = || sets.iter().map(|(_, values)| &values[index]);
            let data_type = self.typer.wider_type_without_strings(values().map(|value| &value.data_type));
            let data_type = data_type
                .ok_or_else(|| errors::UNPIVOT_TYPES.error(format!("The columns for `{name}` have no common type.")))?;
            value_columns.push(Column::new(name.as_str(), data_type, values().any(|value| value.nullable)));
        }
        let used: ColumnSet = sets.iter().flat_map(|(_, values)| values).filter_map(Expr::as_column).collect();
        let attributes = input.scope.visible.iter().filter(|attribute| !used.contains(&attribute.column.id));
        let kept: Vec<_> = attributes.clone().map(|attribute| &attribute.column).collect();
        let projection = |(label, values): (String, Vec<Expr>)| {
            let label = Expr::literal(Value::String(label.into()), DataType::String);
            let values = values
                .into_iter()
                .zip(&value_columns)
                .map(|(value, column)| self.typer.coerce(value, &column.data_type));
            kept.iter().map(|column| column.expr()).chain([label]).chain(values).collect()
        };
        let projections = sets.into_iter().map(projection).collect();
        let has_value = Expr::or(value_columns.iter().map(|column| column.expr().is_not_null()));
        let label = Column::new(unpivot.label_name.as_str(), DataType::String, false);
        let columns = kept.into_iter().map(Column::renewed).chain([label]).chain(value_columns).collect();
        let plan = Plan::from(Node::Expand(Expand { input: input.plan.into(), projections, columns }));
        Ok(with_qualifiers(if unpivot.include_nulls { plan } else { plan.filter(has_value) }, attributes))
    }
}
