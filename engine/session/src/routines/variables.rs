//! Session variables.

use fulmen_common::settings::ANSI;
use fulmen_common::{DataType, Error, ErrorKind};
use fulmen_functions::{Typer, fold, without_lengths};
use fulmen_plan::{Expr, Value, scalar};
use itertools::Itertools;

use super::dynamic::has_subquery;
use super::*;
use crate::catalog::Names;

const TOO_MANY_ROWS: Condition = Condition::new("ROW_SUBQUERY_TOO_MANY_ROWS", "21000", ErrorKind::Execution);

pub(super) struct Variable {
    value: Value,
    data_type: DataType,
    /// Evaluated again for each `SET VAR x = DEFAULT`.
    default: ast::Expr,
}

impl Names<'_> {
    pub(crate) fn variable_value(&self, name: &[String]) -> Option<Expr> {
        let variable = self.context.variable(name).filter(|_| !self.lasting)?;
        self.trace.map(|trace| trace.temporary.replace(Some(format!("the variable {}", quoted(name)))));
        Some(Expr::literal(variable.value.clone(), variable.data_type.clone()))
    }
}

impl Context<'_> {
    fn variable(&self, name: &[String]) -> Option<&Variable> {
        self.routines.variables.get(&self.normal(session_name(name)?)).map(Arc::as_ref)
    }

    fn variable_key(&self, name: &[String]) -> Result<String> {
        session_name(name).map(|name| self.normal(name)).ok_or_else(|| unresolved(name))
    }

    /// Refuses `SET key = value` where `SET VAR` must have been meant.
    pub(crate) fn check_not_variable(&self, key: &str) -> Result<()> {
        match self.variable(&key.split('.').map(str::to_owned).collect_vec()) {
            Some(_) => Err(SET_WITHOUT_VAR.error(format!("`{key}` is a variable, so write SET VAR."))),
            None => Ok(()),
        }
    }

    pub(super) fn declare(
        &self,
        names: &[ast::Name],
        replace: bool,
        data_type: Option<DataType>,
        default: Option<ast::Expr>,
    ) -> Result<()> {
        let keys: Vec<_> = names.iter().map(|name| self.variable_key(name)).try_collect()?;
        if let Some(key) = keys.iter().duplicates().next() {
            return Err(DECLARED_TWICE.error(format!("The variable `{key}` is declared twice.")));
        }
        let mut default = default.unwrap_or_else(|| ast::Literal::Null.into());
        if has_subquery(&default) {
            return Err(SUBQUERY_IN_DEFAULT.error("A variable's default cannot have a subquery. Use SET VAR."));
        } else if let Some(to) = &data_type {
            default = ast::ExprKind::Cast { input: default.into(), to: without_lengths(to), or_null: false }.into();
        }
        let query = ast::Relation::from(ast::RelationKind::OneRow).select(vec![default.clone(); keys.len()]);
        let values = self.only_row(self.plan(&query)?)?;
        self.change_routines(|routines| {
            if let Some(key) = keys.iter().find(|key| !replace && routines.variables.contains_key(*key)) {
                return Err(VARIABLE_EXISTS.error(format!("The variable `{key}` already exists.")));
            }
            let variable = |(value, data_type)| Arc::new(Variable { value, data_type, default: default.clone() });
            Arc::make_mut(&mut routines.variables).extend(keys.into_iter().zip(values.into_iter().map(variable)));
            Ok(())
        })
    }

    pub(super) fn drop_variable(&self, name: &[String], if_exists: bool) -> Result<()> {
        let key = self.variable_key(name)?;
        self.change_routines(|routines| match Arc::make_mut(&mut routines.variables).remove(&key) {
            None if !if_exists => Err(VARIABLE_NOT_FOUND.error(format!("There is no variable named `{key}`."))),
            _ => Ok(()),
        })
    }

    /// Changes all the variables or none.
    pub(super) fn assign(&self, names: &[ast::Name], query: ast::Relation) -> Result<()> {
        let variables: Vec<_> =
            names.iter().map(|name| self.variable(name).ok_or_else(|| unresolved(name))).try_collect()?;
        let keys: Vec<_> = names.iter().map(|name| self.variable_key(name)).try_collect()?;
        if let Some(key) = keys.iter().duplicates().next() {
            return Err(ASSIGNED_TWICE.error(format!("The variable `{key}` is assigned twice.")));
        }
        let plan =
            self.plan_with_defaults(query, variables.len(), |position| Ok(variables[position].default.clone()))?;
        let (given, wanted) = (plan.output().len(), keys.len());
        if given != wanted {
            return Err(ARITY_MISMATCH.error(format!("There are {given} values for {wanted} variables.")));
        }
        let mut ansi = self.settings.clone();
        ansi.set(ANSI.key, "true")?;
        let typer = Typer::new(&ansi);
        let assigned = |((value, given), old): ((Value, DataType), &Variable)| {
            let value = fold(&typer.cast(Expr::literal(value, given), &old.data_type)?)?;
            let value = value.ok_or_else(|| Error::internal("The cast of a literal is not constant"))?;
            Ok(Arc::new(Variable { value, data_type: old.data_type.clone(), default: old.default.clone() }))
        };
        let changed: Vec<_> = self.only_row(plan)?.into_iter().zip(variables).map(assigned).collect::<Result<_>>()?;
        self.change_routines(|routines| {
            Arc::make_mut(&mut routines.variables).extend(keys.into_iter().zip(changed));
            Ok(())
        })
    }

    /// Nulls if the plan has no row.
    fn only_row(&self, plan: fulmen_plan::Plan) -> Result<Vec<(Value, DataType)>> {
        let columns = plan.output();
        let batches = self.query(plan).limit(2).collect(&self.cancel)?;
        if batches.iter().map(|batch| batch.num_rows()).sum::<usize>() > 1 {
            return Err(TOO_MANY_ROWS.error("The query for the variables gave more than one row."));
        }
        let row = batches.iter().find(|batch| batch.num_rows() == 1);
        let value = |index: usize| row.map_or(Ok(Value::Null), |row| scalar::read(row.column(index), 0));
        columns.into_iter().enumerate().map(|(index, column)| Ok((value(index)?, column.data_type))).collect()
    }
}

fn unresolved(name: &[String]) -> Error {
    UNRESOLVED_VARIABLE.error(format!("{} is not a variable of `system`.`session`.", quoted(name)))
}
