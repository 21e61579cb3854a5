//! Calls of Python functions within expressions.

use std::sync::Arc;

use fulmen_ast::{self as ast, Literal};
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, Error, Result};
use fulmen_functions::Modifiers;
use fulmen_plan::python::{PythonArgument, PythonCall, PythonFunction, PythonShape};
use fulmen_plan::{Expr, Frame, FrameBound, FrameUnits, SortKey};
use itertools::Itertools;

use super::{Binder, Calls};
use crate::errors;
use crate::python::{check_key, keyword};

const KEYWORD_FIRST: Condition = Condition::new("UNEXPECTED_POSITIONAL_ARGUMENT", "4274K", Analysis);
const KEYWORD_TWICE: Condition =
    Condition::new("DUPLICATE_ROUTINE_PARAMETER_ASSIGNMENT.DOUBLE_NAMED_ARGUMENT_REFERENCE", "4274K", Analysis);

pub(crate) fn check_keywords(function: &str, arguments: &[ast::Expr]) -> Result<()> {
    let keywords: Vec<_> = arguments.iter().map(|argument| keyword(argument).0).collect();
    if !keywords.is_sorted_by_key(Option::is_some) {
        return Err(KEYWORD_FIRST.error(format!("An argument of `{function}` without a name follows one with a name.")));
    }
    match keywords.iter().flatten().duplicates().next() {
        Some(name) => Err(KEYWORD_TWICE.error(format!("`{function}` is given the argument `{name}` twice."))),
        None => Ok(()),
    }
}

impl Binder<'_> {
    pub(super) fn python(&self, function: Arc<PythonFunction>, call: &ast::Call) -> Result<Expr> {
        let environment = self.analyzer.python_environment()?;
        let (arguments, args) = match function.shape {
            PythonShape::Scalar if call.filter.is_none() => self.python_arguments(&function, call)?,
            PythonShape::Aggregate => {
                check_call(&function, call)?;
                let (keywords, values): (Vec<_>, Vec<_>) = call.args.iter().map(keyword).unzip();
                let field =
                    |(index, value): (usize, &ast::Expr)| [Literal::String(format!("_{index}")).into(), value.clone()];
                let row = ast::Expr::call("named_struct", values.into_iter().enumerate().flat_map(field).collect());
                let name = "collect_list".to_owned();
                let rows = self.aggregate(&ast::Call {
                    name,
                    args: vec![row],
                    filter: call.filter.clone(),
                    ..Default::default()
                })?;
                (vec![PythonArgument::Group(keywords)], vec![rows])
            }
            _ => return Err(Error::unsupported(format_args!("this use of the Python function `{}`", function.name))),
        };
        Ok(self.analyzer.python_marker(PythonCall::new(function, environment, arguments), args))
    }

    /// Ordinary window calls number the rows and find each frame's ends, for the worker to cut the frames out.
    pub(super) fn python_window(
        &self,
        function: Arc<PythonFunction>,
        call: &ast::Call,
        (partition_by, order_by, frame): (Vec<Expr>, Vec<SortKey>, Frame),
        calls: &Calls,
    ) -> Result<Expr> {
        if function.shape != PythonShape::Aggregate || call.filter.is_some() {
            return Err(errors::NOT_A_WINDOW_FUNCTION.error("OVER follows only a Python aggregate without FILTER."));
        }
        partition_by.iter().try_for_each(check_key)?;
        let over = |name: &str, args: Vec<Expr>, frame: &Frame| {
            let windowing = self.analyzer.typer.window(name, args, Modifiers::default(), frame)?;
            Ok::<_, Error>(calls.add_window(partition_by.clone(), order_by.clone(), windowing))
        };
        let running = Frame { units: FrameUnits::Rows, start: FrameBound::Unbounded, end: FrameBound::CurrentRow };
        let number = over("row_number", Vec::new(), &running)?;
        let ends = [over("min", vec![number.clone()], &frame)?, over("max", vec![number.clone()], &frame)?];
        let (mut arguments, values) = self.python_arguments(&function, call)?;
        arguments.extend([PythonArgument::FrameStart, PythonArgument::FrameEnd]);
        let values = values.into_iter().map(|value| self.grouped(value)).collect::<Result<Vec<_>>>()?;
        let plain = PythonCall::new(function, self.analyzer.python_environment()?, arguments);
        let call = PythonCall { group_keys: Some(partition_by.len()), order: vec![(false, true)], ..plain };
        Ok(self
            .analyzer
            .python_marker(call, partition_by.into_iter().chain([number]).chain(values).chain(ends).collect()))
    }

    fn python_arguments(
        &self,
        function: &PythonFunction,
        call: &ast::Call,
    ) -> Result<(Vec<PythonArgument>, Vec<Expr>)> {
        check_call(function, call)?;
        let mut bound = (Vec::new(), Vec::new());
        for (keyword, value) in call.args.iter().map(keyword) {
            let role = keyword.map_or(PythonArgument::Positional, PythonArgument::Named);
            bound.extend(self.arguments(std::slice::from_ref(value))?.into_iter().map(|value| (role.clone(), value)));
        }
        Ok(bound)
    }

    pub(super) fn python_text(&self, function: &PythonFunction, call: &ast::Call) -> Result<String> {
        let text = |(keyword, value): (Option<String>, &ast::Expr)| {
            let text = self.texts([value])?.join(", ");
            Ok(keyword.map_or_else(|| text.clone(), |keyword| format!("{keyword} => {text}")))
        };
        let texts = call.args.iter().map(keyword).map(text).collect::<Result<Vec<_>>>()?;
        Ok(format!("{}({})", function.name, texts.join(", ")))
    }
}

fn check_call(function: &PythonFunction, call: &ast::Call) -> Result<()> {
    if call.distinct || call.ignore_nulls.is_some() || !call.order_by.is_empty() {
        let message = format!("`{}` takes no DISTINCT, IGNORE NULLS or WITHIN GROUP.", function.name);
        return Err(errors::UNSUPPORTED_CLAUSE.error(message));
    }
    check_keywords(&function.name, &call.args)
}
