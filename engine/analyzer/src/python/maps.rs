//! `mapInPandas`, `applyInPandas` and their kin, which turn frames into frames.

use std::sync::Arc;

use fulmen_ast as ast;
use fulmen_common::ErrorKind::IllegalArgument;
use fulmen_common::{Condition, Error, Result};
use fulmen_plan::partitions::partition_id;
use fulmen_plan::python::{PythonArgument, PythonCall, PythonFunction, PythonShape};
use fulmen_plan::{Column, Expr, NamedExpr, Node, Operation, Plan};

use super::{check_key, embedded, result_columns};
use crate::analyzer::{Analyzer, Environment};
use crate::expressions::{Binder, Clause};
use crate::scope::Bound;

const KEYS_DIFFER: Condition = Condition::new("COGROUP_KEYS_MISMATCH", "42K0E", IllegalArgument);

/// A frame's rows, the keys that group them, and its columns.
struct Frame {
    plan: Plan,
    keys: Vec<Expr>,
    columns: Vec<Column>,
}

impl Frame {
    fn names(&self) -> impl Iterator<Item = String> {
        self.columns.iter().map(|column| column.name.to_string())
    }

    fn values(&self) -> impl Iterator<Item = Expr> {
        self.columns.iter().map(Column::expr)
    }

    fn nulls(&self) -> impl Iterator<Item = Expr> {
        self.columns.iter().map(|column| Expr::null(column.data_type.clone()))
    }
}

impl Analyzer<'_> {
    pub fn python_relation(&self, relation: &ast::PythonRelation, environment: Environment<'_>) -> Result<Bound> {
        let function = embedded(&relation.function)?;
        if function.shape == PythonShape::Table {
            return self.python_table(function, &relation.arguments, environment);
        }
        let frame = |(input, keys): &(ast::Relation, Vec<ast::Expr>)| {
            let Bound { plan, scope } = self.relation(input, environment)?;
            let binder = Binder::new(self, environment, &scope, Clause::Other);
            let mut keys = keys.iter().map(|key| binder.bind(key)).collect::<Result<Vec<_>>>()?;
            keys.iter().try_for_each(check_key)?;
            let plan = self.attach(plan, keys.iter_mut().collect())?;
            Ok(Frame { plan, keys, columns: scope.columns().cloned().collect() })
        };
        let mut frames = relation.inputs.iter().map(frame).collect::<Result<Vec<_>>>()?.into_iter();
        let columns = result_columns(&function)?;
        let (plan, call, args) = match (function.shape, frames.next(), frames.next()) {
            (PythonShape::Map, Some(frame), None) => {
                let arguments = frame.names().map(PythonArgument::Named).chain([PythonArgument::Partition]).collect();
                let args = frame.values().chain([partition_id()]).collect();
                (frame.plan, PythonCall::new(function, self.python_environment()?, arguments), args)
            }
            (PythonShape::GroupMap, Some(frame), None) => {
                let call = self.on_groups(function, frame.keys.len(), frame.names().map(PythonArgument::Named))?;
                let args = frame.keys.iter().cloned().chain(frame.values()).collect();
                (frame.plan, call, args)
            }
            (PythonShape::CogroupMap, Some(first), Some(second)) => self.cogroup(function, first, second)?,
            _ => return Err(Error::unsupported(format_args!("this use of the Python function `{}`", function.name))),
        };
        Ok(plan.apply(Operation::Python(call), args, columns).into())
    }

    fn on_groups(
        &self,
        function: Arc<PythonFunction>,
        keys: usize,
        arguments: impl Iterator<Item = PythonArgument>,
    ) -> Result<PythonCall> {
        let call = PythonCall::new(function, self.python_environment()?, arguments.collect());
        Ok(PythonCall { group_keys: Some(keys), ..call })
    }

    /// Stacks the rows of both frames, each with nulls in the other's columns.
    fn cogroup(
        &self,
        function: Arc<PythonFunction>,
        first: Frame,
        second: Frame,
    ) -> Result<(Plan, PythonCall, Vec<Expr>)> {
        let common = |(own, other): (&Expr, &Expr)| self.typer.wider_type([&own.data_type, &other.data_type]);
        let types: Option<Vec<_>> = first.keys.iter().zip(&second.keys).map(common).collect();
        let types = types
            .filter(|_| first.keys.len() == second.keys.len())
            .ok_or_else(|| KEYS_DIFFER.error("Both frames of a cogroup need as many keys, of matching types."))?;
        let keys = |frame: &Frame| {
            frame.keys.iter().zip(&types).map(|(key, to)| self.typer.coerce(key.clone(), to)).collect::<Vec<_>>()
        };
        let named =
            |exprs: Vec<Expr>| exprs.into_iter().map(|expr| NamedExpr::new("cogrouped", expr)).collect::<Vec<_>>();
        let upper = keys(&first).into_iter().chain(first.values()).chain(second.nulls()).chain([Expr::boolean(false)]);
        let lower = keys(&second).into_iter().chain(first.nulls()).chain(second.values()).chain([Expr::boolean(true)]);
        let (upper, lower) = (named(upper.collect()), named(lower.collect()));
        let columns: Vec<_> = upper.iter().map(|named| Column { nullable: true, ..named.column.renewed() }).collect();
        let arguments = first.names().map(PythonArgument::Named).chain(second.names().map(PythonArgument::Other));
        let call = self.on_groups(function, types.len(), arguments.chain([PythonArgument::IsOther]))?;
        let args = columns.iter().map(Column::expr).collect();
        let inputs = vec![first.plan.project(upper), second.plan.project(lower)];
        Ok((Node::Union { inputs, columns }.into(), call, args))
    }
}
