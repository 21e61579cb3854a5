//! Calls of generators, such as `explode`.

use fulmen_ast::{self as ast, ExprKind};
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, Error, Result};
use fulmen_functions::{Generator, arrange_arguments, is_generator};
use fulmen_plan::Expr;

use super::{Binder, Clause};
use crate::errors;

const NESTED: Condition = Condition::new("UNSUPPORTED_GENERATOR.NESTED_IN_EXPRESSIONS", "42K0E", Analysis);
const OUTSIDE_SELECT: Condition = Condition::new("UNSUPPORTED_GENERATOR.OUTSIDE_SELECT", "42K0E", Analysis);

/// The call, if the expression is one of a generator.
pub(crate) fn as_generator(expr: &ast::Expr) -> Option<&ast::Call> {
    if let ExprKind::Call(call) = &expr.kind { is_generator(&call.name).then_some(call) } else { None }
}

/// The arguments in the order of the function's parameters.
pub(crate) fn positional<'e>(name: &str, args: &'e [ast::Expr]) -> Result<Vec<&'e ast::Expr>> {
    let split = |arg: &'e ast::Expr| match &arg.kind {
        ExprKind::Named { name, value } => (Some(name.as_str()), Some(&**value)),
        _ => (None, Some(arg)),
    };
    Ok(arrange_arguments(name, args.iter().map(split).collect(), |_| None)?.into_iter().flatten().collect())
}

impl Binder<'_> {
    pub fn generator(&self, name: &str, args: &[ast::Expr]) -> Result<Generator> {
        let bound = positional(name, args)?.into_iter().map(|arg| self.arguments(std::slice::from_ref(arg)));
        self.analyzer.typer.generator(name, bound.collect::<Result<Vec<Vec<Expr>>>>()?.concat())
    }

    pub(super) fn misplaced_generator(&self, name: &str) -> Error {
        let condition = match self.clause {
            Clause::Select => NESTED,
            Clause::GroupBy => errors::MISPLACED_EXPRESSION,
            _ => OUTSIDE_SELECT,
        };
        condition.error(format!("`{name}` must be a whole select item, a LATERAL VIEW or a table function."))
    }
}
