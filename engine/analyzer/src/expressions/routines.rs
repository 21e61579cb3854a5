//! Session variables, and calls of SQL functions, which are replaced by their bodies.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use fulmen_ast::{self as ast, Declaration, ExprKind, FunctionBody, SqlFunction};
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType, Error, Field, Result, Settings};
use fulmen_functions::{assign_arguments, with_arguments};
use fulmen_plan::kernels::text::value_sql;
use fulmen_plan::{Column, ColumnId, Expr, JoinKind, Lambda, NamedExpr, Plan, Value};
use itertools::Itertools;

use super::{Binder, Clause, contains_aggregate, string};
use crate::analyzer::{Analyzer, Environment};
use crate::errors::{self, quoted};
use crate::plans::columns_of;
use crate::scope::{Attribute, Bound, Scope};
use crate::{Catalog, embed_plan};

const NOT_SCALAR: Condition = Condition::new("NOT_A_SCALAR_FUNCTION", "42887", Analysis);
const NOT_TABLE: Condition = Condition::new("NOT_A_TABLE_FUNCTION", "42887", Analysis);
const MISPLACED: Condition = Condition::new("UNSUPPORTED_SQL_UDF_USAGE", "0A000", Analysis);
const WRONG_NUM_ARGS: Condition = Condition::new("WRONG_NUM_ARGS.WITHOUT_SUGGESTION", "42605", Analysis);
const AGGREGATES: Condition =
    Condition::new("USER_DEFINED_FUNCTIONS.CANNOT_CONTAIN_COMPLEX_FUNCTIONS", "42601", Analysis);
const COLUMN_COUNT: Condition =
    Condition::new("USER_DEFINED_FUNCTIONS.RETURN_COLUMN_COUNT_MISMATCH", "42601", Analysis);
const INVALID_DEFAULT: Condition =
    Condition::new("USER_DEFINED_FUNCTIONS.NOT_A_VALID_DEFAULT_EXPRESSION", "42601", Analysis);
const RANDOM_LATERAL: Condition =
    Condition::new("UNSUPPORTED_SUBQUERY_EXPRESSION_CATEGORY.NON_DETERMINISTIC_LATERAL_SUBQUERIES", "0A000", Analysis);

/// An argument of more nodes than this is computed once instead of wherever the body reads it.
const MAX_COPIED_NODES: usize = 16;

/// A SQL function, with what gives its body its meaning.
pub struct Routine {
    /// Has one part if the function is temporary.
    pub name: ast::Name,
    pub function: Arc<SqlFunction>,
    pub settings: Settings,
}

/// Checks a function for any arguments. Returns its columns, or its value's one field, and whether it is deterministic.
pub fn check_routine(routine: &Routine, catalog: &dyn Catalog) -> Result<(Vec<Field>, bool)> {
    let analyzer = Analyzer::new(catalog, &routine.settings);
    let mut parameters = Vec::new();
    for parameter in &routine.function.parameters {
        analyzer.default_of(routine, parameter).transpose()?;
        parameters.push(Column::new(parameter.name.as_str(), parameter.data_type.clone(), true));
    }
    if let FunctionBody::Scalar { .. } = routine.function.body {
        let value = analyzer.scalar_body(routine, &parameters)?;
        return Ok((vec![Field::new("", value.data_type.clone(), true)], value.is_deterministic()));
    }
    let (plan, mut deterministic) = (analyzer.table_body(routine, &parameters)?, true);
    plan.visit(&mut |plan| deterministic &= plan.expressions().into_iter().all(Expr::is_deterministic));
    Ok((plan.output().iter().map(Column::field).collect(), deterministic))
}

fn name_parts(name: &str) -> ast::Name {
    name.split('.').map(str::to_owned).collect()
}

fn qualified(columns: &[Column], routine: &Routine) -> Scope {
    let qualifier: Rc<[String]> = routine.name.as_slice().into();
    let mut scope = Scope::of(columns.iter().cloned());
    scope.visible.iter_mut().for_each(|attribute: &mut Attribute| attribute.qualifier = qualifier.clone());
    scope
}

/// An argument's name, if it has one, and its value.
fn split_name(arg: &ast::Expr) -> (Option<&str>, &ast::Expr) {
    if let ExprKind::Named { name, value } = &arg.kind { (Some(name), value) } else { (None, arg) }
}

impl Analyzer<'_> {
    /// Binds a part of a function, with that function's settings and sight of the catalog.
    fn in_routine<T>(
        &self,
        routine: &Routine,
        parameters: &[Column],
        bind: impl FnOnce(&Binder<'_>) -> Result<T>,
    ) -> Result<T> {
        let catalog = self.catalog.inside_routine(routine);
        let inner = Analyzer::new(catalog.as_deref().unwrap_or(self.catalog), &routine.settings);
        let scope = qualified(parameters, routine);
        let bound = bind(&Binder::new(&inner, Environment::default(), &scope, Clause::Other))?;
        self.adopt_subqueries(&inner);
        Ok(bound)
    }

    fn default_of(&self, routine: &Routine, parameter: &Declaration) -> Option<Result<Expr>> {
        let (default, _) = parameter.default.as_ref()?;
        Some(self.in_routine(routine, &[], |binder| binder.bind(default)).and_then(|value| {
            match self.has_subquery(&value) {
                true => Err(INVALID_DEFAULT.error(format!("The default of `{}` has a subquery.", parameter.name))),
                false => self.typer.cast(value, &parameter.data_type),
            }
        }))
    }

    fn scalar_body(&self, routine: &Routine, parameters: &[Column]) -> Result<Expr> {
        let name = quoted(&routine.name);
        let FunctionBody::Scalar { returns, value } = &routine.function.body else {
            return Err(NOT_SCALAR.error(format!("{name} is a table function, so it stands in FROM.")));
        };
        if contains_aggregate(self, value) {
            return Err(AGGREGATES.error(format!("{name} may aggregate only in a subquery.")));
        }
        let value = self.in_routine(routine, parameters, |binder| binder.bind(value))?;
        let to = returns.clone().unwrap_or_else(|| value.data_type.clone());
        self.typer.cast(value, &to)
    }

    fn table_body(&self, routine: &Routine, parameters: &[Column]) -> Result<Plan> {
        let name = quoted(&routine.name);
        let FunctionBody::Table { columns, query } = &routine.function.body else {
            return Err(NOT_TABLE.error(format!("{name} is a scalar function, so it cannot stand in FROM.")));
        };
        let plan = self.in_routine(routine, parameters, |binder| {
            Ok(binder
                .analyzer
                .relation(query, Environment { outer: Some(binder), ..Environment::default() })?
                .into_plan())
        })?;
        let output = plan.output();
        if columns.is_empty() {
            return Ok(plan);
        } else if columns.len() != output.len() {
            let (declared, given) = (columns.len(), output.len());
            return Err(COLUMN_COUNT.error(format!("{name} declares {declared} columns, but its query has {given}.")));
        }
        let column = |(declared, given): (&Declaration, Column)| {
            Ok(NamedExpr::new(declared.name.as_str(), self.typer.cast(given.expr(), &declared.data_type)?))
        };
        Ok(plan.project(columns.iter().zip(output).map(column).collect::<Result<_>>()?))
    }

    /// One row with the parameters.
    fn row_of(&self, mut args: Vec<NamedExpr>) -> Result<Plan> {
        Ok(self.attach(Plan::one_row(), args.iter_mut().map(|arg| &mut arg.expr).collect())?.project(args))
    }

    /// The rows of a table function that is written in SQL, if there is one of this name.
    pub(crate) fn sql_table_function(
        &self,
        name: &str,
        args: &[ast::Expr],
        environment: Environment<'_>,
    ) -> Result<Option<Bound>> {
        let Some(routine) = self.catalog.routine(&name_parts(name))? else { return Ok(None) };
        let args =
            Binder::new(self, environment, &Scope::default(), Clause::Other).routine_arguments(&routine, args)?;
        let mut plan = self.table_body(&routine, &parameters_of(&args))?;
        let scope = qualified(&plan.output(), &routine);
        let is_random = args.iter().any(|arg| !arg.expr.is_deterministic());
        if is_random && args.iter().any(|arg| !self.columns_through_subqueries(&arg.expr).is_empty()) {
            return Err(RANDOM_LATERAL.error("A table function's arguments cannot be both lateral and random."));
        } else if is_random || args.iter().any(|arg| self.has_subquery(&arg.expr)) {
            plan = self.dependent_join(self.row_of(args)?, JoinKind::Inner, plan, Vec::new())?;
        } else {
            plan.rewrite(&mut |plan| {
                plan.expressions_mut().into_iter().for_each(|expr| substitute(expr, &args));
                Ok(())
            })?;
        }
        Ok(Some(Bound { plan, scope }))
    }
}

/// SQL that gives the value with its type.
#[recursive::recursive]
fn typed_sql(value: &Value, data_type: &DataType, zone: &str) -> String {
    let suffix = match (value, data_type) {
        (Value::Null, DataType::Null) => "",
        (Value::Null, _) => return format!("CAST(NULL AS {})", data_type.sql()),
        (Value::List(items), DataType::Array { element, .. }) => {
            return format!("ARRAY({})", items.iter().map(|item| typed_sql(item, element, zone)).format(", "));
        }
        (Value::List(items), DataType::Struct(fields)) => {
            let named = |(field, item): (&Field, &Value)| {
                format!("'{}', {}", field.name, typed_sql(item, &field.data_type, zone))
            };
            return format!("NAMED_STRUCT({})", fields.iter().zip(&**items).map(named).format(", "));
        }
        (Value::Map(entries), DataType::Map { key, value, .. }) => {
            let parts =
                entries.iter().flat_map(|entry| [typed_sql(&entry.0, key, zone), typed_sql(&entry.1, value, zone)]);
            return format!("MAP({})", parts.format(", "));
        }
        (_, DataType::Float) => return format!("CAST('{}' AS FLOAT)", value_sql(value, data_type, zone)),
        (_, DataType::Byte) => "Y",
        (_, DataType::Short) => "S",
        (_, DataType::Long) => "L",
        (_, DataType::Double) => "D",
        (_, DataType::Decimal(..)) => "BD",
        _ => "",
    };
    value_sql(value, data_type, zone) + suffix
}

fn parameters_of(args: &[NamedExpr]) -> Vec<Column> {
    args.iter().map(|arg| arg.column.clone()).collect()
}

fn substitute(expr: &mut Expr, args: &[NamedExpr]) {
    expr.substitute(&|id| args.iter().find(|arg| arg.column.id == id).map(|arg| arg.expr.clone()));
}

impl Binder<'_> {
    /// Each parameter, with its argument or its default.
    fn routine_arguments(&self, routine: &Routine, args: &[ast::Expr]) -> Result<Vec<NamedExpr>> {
        let (parameters, name) = (&routine.function.parameters, routine.name.join("."));
        let mut given = Vec::new();
        for (name, value) in args.iter().map(split_name) {
            given.extend(self.arguments(std::slice::from_ref(value))?.into_iter().map(|value| (name, Ok(value))));
        }
        let required = parameters.iter().filter(|parameter| parameter.default.is_none()).count();
        if given.len() < required && given.iter().all(|(name, _)| name.is_none()) {
            return Err(WRONG_NUM_ARGS.error(format!("`{name}` needs {required} arguments, but got {}.", given.len())));
        }
        let names: Vec<_> = parameters.iter().map(|parameter| parameter.name.as_str()).collect();
        let values =
            assign_arguments(&name, &names, given, |index| self.analyzer.default_of(routine, &parameters[index]))?;
        let argument = |(parameter, value): (&Declaration, Result<Expr>)| {
            Ok(NamedExpr::new(parameter.name.as_str(), self.analyzer.typer.cast(value?, &parameter.data_type)?))
        };
        parameters.iter().zip(values).map(argument).collect()
    }

    /// The value of a scalar function that is written in SQL, if there is one of this name.
    pub(super) fn sql_function(&self, call: &ast::Call) -> Result<Option<Expr>> {
        let analyzer = self.analyzer;
        let Some(routine) = analyzer.catalog.routine(&name_parts(&call.name))? else { return Ok(None) };
        let name = quoted(&routine.name);
        if call.distinct || call.filter.is_some() || call.ignore_nulls.is_some() || !call.order_by.is_empty() {
            return Err(errors::UNSUPPORTED_CLAUSE.error(format!("{name} takes only plain arguments.")));
        } else if self.clause == Clause::OrderBy && self.groups.is_none() {
            return Err(MISPLACED.error(format!("ORDER BY cannot call {name}. Select its value, and order by that.")));
        }
        let args = self.routine_arguments(&routine, &call.args)?;
        let body = analyzer.scalar_body(&routine, &parameters_of(&args))?;
        let signature = (routine.name.clone(), args.iter().map(|arg| arg.expr.clone()).collect());
        analyzer.name_parts.borrow_mut().routines.insert(call, routine);
        if !analyzer.has_subquery(&body) {
            return self.applied(body, args).map(Some);
        }
        // Each call has subqueries of its own, which would keep it from matching a grouping key.
        let earlier = analyzer.name_parts.borrow().routine_keys.get(&signature).cloned();
        if let Some(key) = earlier.filter(|key| self.groups.is_some_and(|groups| groups.position(key).is_some())) {
            return Ok(Some(key));
        }
        let value = self.applied(body, args)?;
        if self.clause == Clause::GroupBy {
            analyzer.name_parts.borrow_mut().routine_keys.insert(signature, value.clone());
        }
        Ok(Some(value))
    }

    /// The body's value for the arguments, each of which has one value however often it is read.
    fn applied(&self, mut body: Expr, mut args: Vec<NamedExpr>) -> Result<Expr> {
        let analyzer = self.analyzer;
        let mut reads: HashMap<ColumnId, usize> = HashMap::new();
        let has_subquery = analyzer.has_subquery(&body);
        let read = if has_subquery { analyzer.columns_through_subqueries(&body) } else { columns_of(&body) };
        read.iter().for_each(|column| *reads.entry(column.id).or_default() += 1);
        args.retain(|arg| reads.contains_key(&arg.column.id));
        let is_repeated = |arg: &&NamedExpr| has_subquery || reads[&arg.column.id] > 1;
        let is_random = args.iter().filter(is_repeated).any(|arg| !arg.expr.is_deterministic());
        let is_large = args.iter().filter(is_repeated).any(|arg| {
            let mut nodes = 0;
            arg.expr.visit(&mut |_| nodes += 1);
            nodes > MAX_COPIED_NODES
        });
        if (is_random || is_large) && !has_subquery && body.is_deterministic() {
            let lambda = Lambda { parameters: parameters_of(&args), body };
            return Ok(with_arguments(lambda, args.into_iter().map(|arg| arg.expr).collect()));
        } else if is_random {
            return Err(Error::unsupported(
                "a random argument of a SQL function that has a subquery or is itself random",
            ));
        } else if has_subquery && args.iter().any(|arg| analyzer.has_subquery(&arg.expr)) {
            let plan =
                analyzer.attach(analyzer.row_of(args)?, vec![&mut body])?.project(vec![NamedExpr::new("value", body)]);
            return self
                .bind(&ExprKind::Subquery { kind: ast::Subquery::Scalar, query: embed_plan(plan).into() }.into());
        }
        analyzer.rewrite_subqueries(&mut body, &|expr| {
            substitute(expr, &args);
            Ok(())
        })?;
        substitute(&mut body, &args);
        Ok(body)
    }

    /// The text of a call that [`Self::sql_function`] has bound.
    pub(super) fn sql_function_text(&self, call: &ast::Call) -> Result<Option<String>> {
        let parts = self.analyzer.name_parts.borrow();
        let Some(routine) = parts.routines.get(&std::ptr::from_ref(call)) else { return Ok(None) };
        let position = |name: &str| {
            routine.function.parameters.iter().position(|parameter| parameter.name.eq_ignore_ascii_case(name))
        };
        let mut args: Vec<_> = call.args.iter().map(split_name).collect();
        args.sort_by_key(|(name, _)| name.and_then(position));
        Ok(Some(format!(
            "{}({})",
            routine.name.join("."),
            self.texts(args.into_iter().map(|(_, value)| value))?.join(", ")
        )))
    }

    /// The variable that starts `name`, its value, and the struct fields that follow.
    fn find_variable<'n>(&self, name: &'n [String]) -> Option<(&'n str, Expr, &'n [String])> {
        (1..=name.len().min(3)).rev().find_map(|parts| {
            Some((name[parts - 1].as_str(), self.analyzer.catalog.variable(&name[..parts])?, &name[parts..]))
        })
    }

    pub(super) fn variable(&self, name: &[String]) -> Result<Option<Expr>> {
        let (typer, Some((_, value, fields))) = (&self.analyzer.typer, self.find_variable(name)) else {
            return Ok(None);
        };
        // The cast keeps an integer from counting as a literal, which would give it fewer digits as a decimal.
        let data_type = value.data_type.clone();
        let value = if data_type.is_integral() { typer.cast(value, &data_type)? } else { value };
        fields.iter().try_fold(value, |value, field| typer.extract_value(value, string(field))).map(Some)
    }

    /// Whether it is a name that only a variable has.
    pub(crate) fn is_variable(&self, expr: &ast::Expr) -> bool {
        let ExprKind::Column { name, plan_id } = &expr.kind else { return false };
        matches!(self.reference(name, *plan_id), Ok(None)) && self.find_variable(name).is_some()
    }

    pub(super) fn variable_text(&self, name: &[String]) -> Option<String> {
        let (variable, value, fields) = self.find_variable(name)?;
        let zone = self.analyzer.settings.text(&fulmen_common::settings::TIME_ZONE);
        let shown = typed_sql(value.as_literal()?, &value.data_type, zone);
        let reference = format!("variablereference(system.session.{}={shown})", variable.to_lowercase());
        Some(fields.iter().fold(reference, |text, field| format!("{text}.{field}")))
    }
}
