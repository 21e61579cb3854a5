//! Matches the columns of an `INSERT`'s query with those of its table.

use fulmen_ast::{self as ast, ExprKind, InsertTable, Literal, RelationKind};
use fulmen_common::settings::{ANSI, NULL_FOR_MISSING_DEFAULT, STORE_ASSIGNMENT};
use fulmen_common::{Field, Result};
use fulmen_functions::{StorePolicy, Typer};
use fulmen_plan::{NamedExpr, Plan};

use super::partitions::Selection;
use crate::catalog::Context;
use crate::catalog::schema::{self, CURRENT_DEFAULT};
use crate::errors;

impl Context<'_> {
    fn store_policy(&self) -> StorePolicy {
        match self.settings.text(&STORE_ASSIGNMENT).to_uppercase().as_str() {
            "LEGACY" => StorePolicy::Legacy,
            "STRICT" => StorePolicy::Strict,
            _ => StorePolicy::Ansi,
        }
    }

    /// Its casts follow the store assignment policy instead of ANSI mode.
    pub(super) fn store_typer(&self) -> Result<Typer> {
        let mut settings = self.settings.clone();
        settings.set(ANSI.key, &(self.store_policy() != StorePolicy::Legacy).to_string())?;
        Ok(Typer::new(&settings).on(self.occasion()))
    }

    /// The rows to store, with the table's columns and types, and the partition values that the statement fixes.
    pub(super) fn conform(
        &self,
        insert: &InsertTable,
        query: ast::Relation,
        fields: &[Field],
        partition_by: &[String],
    ) -> Result<(Plan, Selection)> {
        let selection = self.selection(fields, partition_by, &insert.partition)?;
        if !insert.partition.is_empty() && insert.partition.len() != partition_by.len() || !selection.is_prefix() {
            return Err(errors::INVALID_PARTITION_SPEC.error(format!(
                "PARTITION must name all of {}, and give values only to the first ones.",
                partition_by.join(", ")
            )));
        }
        let fixed = selection.prefix();
        let fixed_value =
            |field: &Field| partition_by.iter().zip(&fixed).find(|(name, _)| ***name == *field.name).map(|pair| pair.1);
        let open: Vec<_> = fields.iter().filter(|field| fixed_value(field).is_none()).cloned().collect();

        self.check_distinct(insert.columns.iter().map(String::as_str))?;
        let listed = |name: &String| match (self.position(&open, name), self.position(fields, name)) {
            (Some(position), _) => Ok(open[position].clone()),
            (None, Some(_)) => Err(errors::EXTRA_COLUMNS.error(format!("`{name}` already has a value in PARTITION."))),
            _ => Err(errors::UNRESOLVED_COLUMN.error(format!("The table has no column `{name}`."))),
        };
        let targets = if insert.columns.is_empty() {
            open.clone()
        } else {
            insert.columns.iter().map(listed).collect::<Result<_>>()?
        };
        let plan = self.plan_with_defaults(query, if insert.by_name { 0 } else { targets.len() }, |position| {
            self.default_of(&targets[position])
        })?;
        let output = plan.output();
        let (given, wanted) = (output.len(), targets.len());
        if given > wanted || given < wanted && !insert.by_name {
            let condition = match (fixed.is_empty() || !insert.columns.is_empty(), given > wanted) {
                (false, _) => errors::INSERT_PARTITION_ARITY,
                (true, true) => errors::INSERT_TOO_MANY,
                (true, false) => errors::INSERT_TOO_FEW,
            };
            return Err(condition.error(format!("The query has {given} columns, but {wanted} are to be written.")));
        }
        let mut sources = std::collections::HashMap::new();
        for (column, target) in output.iter().zip(&targets) {
            let name = if insert.by_name { &column.name } else { &target.name };
            if insert.by_name && self.position(&open, name).is_none() {
                return Err(errors::EXTRA_COLUMNS.error(format!("The table has no column for the query's `{name}`.")));
            } else if sources.insert(self.normal(name), column).is_some() {
                return Err(errors::AMBIGUOUS_COLUMN.error(format!("The query has two columns named `{name}`.")));
            }
        }

        let (typer, policy) = (self.store_typer()?, self.store_policy());
        let stored = |field: &Field| {
            let value = match (fixed_value(field), sources.get(&self.normal(&field.name))) {
                (Some(text), _) => self.partition_value(field, text.as_deref())?,
                (None, Some(column)) => column.expr(),
                (None, None) => self.constant(self.default_of(field)?)?,
            };
            Ok(NamedExpr::new(field.name.clone(), typer.store(value, field, policy, insert.by_name)?))
        };
        let exprs = fields.iter().map(stored).collect::<Result<_>>()?;
        Ok((plan.project(exprs), selection))
    }

    fn default_of(&self, field: &Field) -> Result<ast::Expr> {
        match schema::fact(field, CURRENT_DEFAULT) {
            Some(text) => self.parse_default(field, &text),
            None if self.settings.flag(&NULL_FOR_MISSING_DEFAULT) => Ok(Literal::Null.into()),
            None => Err(errors::CANNOT_FIND_DATA.error(format!("`{}` has no value and no default.", field.name))),
        }
    }

    /// `DEFAULT` is a column's name wherever there is such a column, and else the target's default.
    pub(crate) fn plan_with_defaults(
        &self,
        mut query: ast::Relation,
        count: usize,
        default: impl Fn(usize) -> Result<ast::Expr>,
    ) -> Result<Plan> {
        let unresolved = match self.plan(&query) {
            Err(error)
                if error.condition().name.starts_with("UNRESOLVED_COLUMN")
                    || error.condition().name.starts_with("INVALID_INLINE_TABLE") =>
            {
                error
            }
            outcome => return outcome,
        };
        let mut replaced = false;
        for row in outermost_rows(&mut query) {
            for (position, cell) in row.iter_mut().take(count).enumerate() {
                let cell = match cell {
                    ast::Expr { kind: ExprKind::Alias { input, .. }, .. } => input,
                    cell => cell,
                };
                if is_default(cell) {
                    (*cell, replaced) = (default(position)?, true);
                } else if holds_default(cell) {
                    return Err(errors::DEFAULT_PLACEMENT.error("DEFAULT cannot be a part of an expression."));
                }
            }
        }
        if replaced { self.plan(&query) } else { Err(unresolved) }
    }
}

fn is_default(expr: &ast::Expr) -> bool {
    matches!(&expr.kind, ExprKind::Column { name, .. } if matches!(&name[..], [word] if word.eq_ignore_ascii_case("DEFAULT")))
}

#[recursive::recursive]
fn holds_default(expr: &ast::Expr) -> bool {
    is_default(expr) || expr.children().into_iter().any(holds_default)
}

/// The lists of expressions that give a query's columns.
#[recursive::recursive]
fn outermost_rows(query: &mut ast::Relation) -> Vec<&mut Vec<ast::Expr>> {
    match &mut query.kind {
        RelationKind::Values(rows) => rows.iter_mut().collect(),
        RelationKind::Select(select) => vec![&mut select.items],
        RelationKind::With { body: input, .. }
        | RelationKind::Alias { input, .. }
        | RelationKind::ToDf { input, .. }
        | RelationKind::Sort { input, .. }
        | RelationKind::Limit { input, .. }
        | RelationKind::Offset { input, .. }
        | RelationKind::Distinct { input, .. } => outermost_rows(input),
        _ => Vec::new(),
    }
}
