//! `fillna`, `dropna` and `replace`.

use std::collections::HashMap;

use fulmen_ast as ast;
use fulmen_common::{Condition, DataType, ErrorKind, Result};
use fulmen_plan::{Column, ColumnId, CompareOp, Expr, NamedExpr, Value};

use crate::analyzer::{Analyzer, Environment};
use crate::expressions::{Binder, Clause};
use crate::plans::case;
use crate::scope::Bound;

const NESTED_COLUMN: Condition =
    Condition::new("UNSUPPORTED_FEATURE.REPLACE_NESTED_COLUMN", "0A000", ErrorKind::Unsupported);

/// Whether a value is meant for a column: both are numbers, strings or booleans.
fn same_kind(value: &DataType, column: &DataType) -> bool {
    let kinds = [DataType::is_numeric, DataType::is_string, |data_type: &DataType| *data_type == DataType::Boolean];
    kinds.iter().any(|is_of_kind| is_of_kind(value) && is_of_kind(column))
}

/// Gives some columns new values under their names.
fn with_values(input: Bound, mut values: HashMap<ColumnId, Expr>) -> Bound {
    let (mut visible, mut exprs) = (input.scope.visible.clone(), HashMap::new());
    let mut order = Vec::new();
    for attribute in &mut visible {
        let old = attribute.column.clone();
        let named = exprs.entry(old.id).or_insert_with(|| {
            order.push(old.id);
            let redefine = |value| NamedExpr::new(old.name.clone(), value);
            values.remove(&old.id).map_or_else(|| NamedExpr::pass_through(&old), redefine)
        });
        if !named.is_pass_through() {
            *attribute = named.column.clone().into();
        }
    }
    let plan = input.plan.project(order.iter().filter_map(|id| exprs.remove(id)).collect());
    Bound { plan, scope: input.scope.covered_by(visible) }
}

impl Analyzer<'_> {
    /// The columns or fields that have these dotted names, or all columns if there are none.
    pub(super) fn named_columns(&self, input: &Bound, names: &[String]) -> Result<Vec<Expr>> {
        if names.is_empty() {
            return Ok(input.scope.columns().map(Column::expr).collect());
        }
        let binder = Binder::new(self, Environment::default(), &input.scope, Clause::Other);
        names.iter().map(|name| binder.bind(&ast::Expr::dotted_column(name)?)).collect()
    }

    /// The value, or null in place of a NaN.
    fn without_nan(&self, value: Expr) -> Result<Expr> {
        if !value.data_type.is_floating() {
            return Ok(value);
        }
        let null = Expr::null(value.data_type.clone());
        Ok(case(vec![(self.typer.call("isnan", vec![value.clone()])?, null)], value))
    }

    pub(super) fn fill_nulls(&self, input: Bound, names: &[String], values: &[ast::Expr]) -> Result<Bound> {
        let values =
            values.iter().map(|value| self.constant(value, Environment::default())).collect::<Result<Vec<_>>>()?;
        let mut filled = HashMap::new();
        for (column, value) in self.named_columns(&input, names)?.into_iter().zip(values.iter().cycle()) {
            if let Some(id) = column.as_column()
                && (values.len() > 1 || same_kind(&value.data_type, &column.data_type))
            {
                let value = self.typer.cast(value.clone(), &column.data_type)?;
                filled.insert(id, self.typer.call("coalesce", vec![self.without_nan(column)?, value])?);
            }
        }
        Ok(with_values(input, filled))
    }

    pub(super) fn drop_nulls(&self, input: Bound, names: &[String], least: Option<i32>) -> Result<Bound> {
        let present = |column| self.without_nan(column).map(Expr::is_not_null);
        let present = self.named_columns(&input, names)?.into_iter().map(present).collect::<Result<Vec<_>>>()?;
        let predicate = match least.map_or(present.len(), |least| least.max(0) as usize) {
            0 => Expr::boolean(true),
            1 => Expr::or(present),
            all if all == present.len() => Expr::and(present),
            least => {
                let counts = present.into_iter().map(|each| self.typer.cast(each, &DataType::Long));
                Expr::compare(CompareOp::GtEq, self.sum(counts.collect::<Result<_>>()?)?, Expr::long(least as i64))
            }
        };
        Ok(Bound { plan: input.plan.filter(predicate), scope: input.scope })
    }

    /// Adds in a balanced tree, which stays shallow for any number of columns.
    fn sum(&self, mut terms: Vec<Expr>) -> Result<Expr> {
        if terms.len() < 2 {
            return Ok(terms.pop().unwrap_or_else(|| Expr::long(0)));
        }
        let second = terms.split_off(terms.len() / 2);
        self.typer.call("+", vec![self.sum(terms)?, self.sum(second)?])
    }

    pub(super) fn replace(&self, input: Bound, names: &[String], pairs: &[(ast::Expr, ast::Expr)]) -> Result<Bound> {
        let value = |value| {
            let value = self.constant(value, Environment::default())?;
            if value.data_type.is_numeric() { self.typer.cast(value, &DataType::Double) } else { Ok(value) }
        };
        let pairs = pairs.iter().map(|(old, new)| Ok((value(old)?, value(new)?))).collect::<Result<Vec<_>>>()?;
        let mut replaced = HashMap::new();
        for column in self.named_columns(&input, names)? {
            let id = column
                .as_column()
                .ok_or_else(|| NESTED_COLUMN.error("Values cannot be replaced in a struct's field."))?;
            let branch = |(old, new): &(Expr, Expr)| {
                let is_old = self.typer.call("=", vec![column.clone(), old.clone()])?;
                Ok((is_old, self.typer.cast(new.clone(), &column.data_type)?))
            };
            let fitting = pairs.iter().filter(|(old, _)| old.as_literal() != Some(&Value::Null));
            let fitting = fitting.filter(|(old, _)| same_kind(&old.data_type, &column.data_type));
            let branches = fitting.map(branch).collect::<Result<Vec<_>>>()?;
            if !branches.is_empty() {
                replaced.insert(id, case(branches, column));
            }
        }
        Ok(with_values(input, replaced))
    }
}
