//! Python functions. A call within an expression is bound as a marker, which becomes an operator of its own once the
//! whole plan stands.

mod extract;
mod maps;
mod tables;

use std::sync::Arc;

use fulmen_ast as ast;
use fulmen_common::{DataType, Error, Field, Result};
use fulmen_plan::python::{PythonCall, PythonEnvironment, PythonFunction};
use fulmen_plan::{Column, EvalMode, Expr, ExprKind, Function, Value};

use crate::analyzer::Analyzer;
use crate::expressions::check_groupable;

const MARKER: &str = "a Python function in this position";

/// What a session offers to Python functions.
pub trait PythonHost {
    fn registered(&self, name: &str, is_table: bool) -> Option<Arc<PythonFunction>>;

    fn environment(&self) -> Result<Arc<PythonEnvironment>>;

    /// Asks a table function what it gives for these arguments, of which the constant ones have values.
    fn analyze(&self, call: &PythonCall, arguments: &[(DataType, Option<Value>)]) -> Result<TableAnalysis>;
}

/// The expressions are over the function's table argument.
#[derive(Default)]
pub struct TableAnalysis {
    pub fields: Vec<Field>,
    pub single_partition: bool,
    pub partition_by: Vec<ast::Expr>,
    pub order_by: Vec<ast::SortOrder>,
    pub select: Vec<ast::Expr>,
    pub pickled: Option<String>,
}

/// Lets a function stand in an unresolved plan.
pub fn embed_python(function: PythonFunction) -> ast::Analyzed {
    Arc::new(function)
}

pub(crate) fn embedded(function: &ast::Analyzed) -> Result<Arc<PythonFunction>> {
    function.clone().downcast().map_err(|_| Error::internal("An embedded Python function is not one"))
}

impl Analyzer<'_> {
    /// The Python function that `call` carries or names, if any.
    pub fn python_function(&self, call: &ast::Call) -> Option<Arc<PythonFunction>> {
        match &call.python {
            Some(function) => embedded(function).ok(),
            None => self.catalog.python()?.registered(&call.name, false),
        }
    }

    fn python_host(&self) -> Result<&dyn PythonHost> {
        self.catalog.python().ok_or_else(|| Error::unsupported("Python functions here"))
    }

    pub fn python_environment(&self) -> Result<Arc<PythonEnvironment>> {
        self.python_host()?.environment()
    }

    /// Stands for the call's result. Equal calls get equal markers, so that one can be grouped by.
    pub fn python_marker(&self, call: PythonCall, args: Vec<Expr>) -> Expr {
        let (result, deterministic) = (call.function.result.clone(), call.function.deterministic);
        let mut calls = self.python_calls.borrow_mut();
        let index = calls.iter().position(|known| *known == call).unwrap_or(calls.len());
        if index == calls.len() {
            calls.push(call);
        }
        let function = Function {
            name: MARKER.into(),
            mode: EvalMode::Legacy,
            time_zone: None,
            deterministic,
            propagates_null: false,
            fallible: true,
            lambdas: Vec::new(),
        };
        let args = [Expr::long(index as i64)].into_iter().chain(args).collect();
        Expr::new(ExprKind::Call { function, args }, result.unwrap_or(DataType::Null), true)
    }
}

pub(crate) fn check_key(key: &Expr) -> Result<()> {
    if key.data_type.has_collations() {
        return Err(Error::unsupported("grouping a Python function's rows by a string with a collation"));
    }
    check_groupable(key)
}

/// The keyword of an argument, and its value.
pub(crate) fn keyword(argument: &ast::Expr) -> (Option<String>, &ast::Expr) {
    match &argument.kind {
        ast::ExprKind::Named { name, value } => (Some(name.clone()), value),
        _ => (None, argument),
    }
}

fn result_columns(function: &PythonFunction) -> Result<Vec<Column>> {
    match &function.result {
        Some(DataType::Struct(fields)) => Ok(fields.iter().map(Column::of).collect()),
        _ => Err(Error::unsupported(format_args!("a result of `{}` that is not a struct", function.name))),
    }
}
