//! Statements with parameters or `IDENTIFIER`, and `EXECUTE IMMEDIATE`.

use fulmen_analyzer::embed_literal;
use fulmen_ast::{self as ast, ExprKind, Literal, RoutineStatement, Statement};
use fulmen_common::{DataType, Result};
use fulmen_functions::fold;
use fulmen_parser::Bindings;
use fulmen_plan::Value;
use itertools::Itertools;
use tokio_util::sync::CancellationToken;

use super::substitution::substituted;
use super::*;
use crate::{Outcome, Session};

const MAX_NESTED_EXECUTIONS: usize = 32;
const CONSTRUCTORS: &[&str] = &["array", "map", "map_from_arrays", "map_from_entries", "named_struct", "struct"];

/// The values of a statement's parameters: literals, or arrays, maps and structs of them.
#[derive(Clone, Default)]
pub struct Arguments {
    pub named: Vec<(String, ast::Expr)>,
    pub positional: Vec<ast::Expr>,
}

#[recursive::recursive]
fn is_literal(expr: &ast::Expr) -> bool {
    let is_allowed = match &expr.kind {
        ExprKind::Call(call) => CONSTRUCTORS.iter().any(|name| call.name.eq_ignore_ascii_case(name)),
        kind => matches!(kind, ExprKind::Literal(_) | ExprKind::Alias { .. } | ExprKind::Cast { .. }),
    };
    is_allowed && expr.children().into_iter().all(is_literal)
}

#[recursive::recursive]
pub(super) fn has_subquery(expr: &ast::Expr) -> bool {
    matches!(expr.kind, ExprKind::Subquery { .. }) || expr.children().into_iter().any(has_subquery)
}

impl Session {
    pub fn parse(&self, text: &str, arguments: &Arguments) -> Result<Statement> {
        let Arguments { named, positional } = arguments;
        let positions = positional.iter().enumerate().map(|(position, value)| (position.to_string(), value));
        let mut all = named.iter().map(|(name, value)| (name.clone(), value)).chain(positions);
        if let Some((name, _)) = all.find(|(_, value)| !is_literal(value)) {
            let message = format!("The argument `{name}` must be a literal, or an array, map or struct of literals.");
            return Err(INVALID_ARGUMENT.error(message));
        }
        self.context(&CancellationToken::new()).parse(text, Bindings { named, positional, ..Bindings::default() })
    }
}

impl Context<'_> {
    fn parse(&self, text: &str, bindings: Bindings<'_>) -> Result<Statement> {
        let speller = |argument: &ast::Expr| self.spell(argument);
        let bindings = Bindings { speller: Some(&speller), ..bindings };
        fulmen_parser::parse_bound_statement(&substituted(text, &self.settings)?, &self.settings, bindings)
    }

    /// The value and the type of an expression that is constant.
    fn folded(&self, expr: &ast::Expr) -> Result<Option<(Value, DataType)>> {
        let Some(typed) = (!has_subquery(expr)).then(|| self.typed(expr.clone())).transpose()?.flatten() else {
            return Ok(None);
        };
        Ok(fold(&typed)?.map(|value| (value, typed.data_type)))
    }

    fn spell(&self, argument: &ast::Expr) -> Result<String> {
        let condition = match self.folded(argument)? {
            Some((Value::String(text), _)) => return Ok(text.to_string()),
            Some((_, data_type)) if data_type.is_string() => IDENTIFIER_NULL,
            Some(_) => IDENTIFIER_TYPE,
            None => IDENTIFIER_NOT_CONSTANT,
        };
        Err(condition.error("IDENTIFIER takes a constant string that is not null."))
    }

    fn constant_argument(&self, expr: &ast::Expr) -> Result<(Value, DataType)> {
        self.folded(expr)?
            .ok_or_else(|| UNSUPPORTED_ARGUMENT.error("EXECUTE IMMEDIATE takes only constants and variables."))
    }

    /// An argument's name, if it has one, and its value as a literal.
    fn argument(&self, arg: ast::Expr) -> Result<(Option<String>, ast::Expr)> {
        let (name, expr) = match arg.kind {
            ExprKind::Alias { input, name } => (Some(name), *input),
            ExprKind::Column { ref name, .. } => (name.last().cloned(), arg),
            _ => (None, arg),
        };
        let literal = match self.constant_argument(&expr)? {
            _ if is_literal(&expr) => expr,
            (Value::String(text), DataType::String) => Literal::String(text.to_string()).into(),
            (Value::Integer(value), DataType::Int) => Literal::Int(value as i32).into(),
            (value, data_type) => embed_literal(value, data_type),
        };
        Ok((name, literal))
    }

    pub(super) fn execute_immediate(
        &self,
        text: ast::Expr,
        into: Vec<ast::Name>,
        using: Vec<ast::Expr>,
        depth: usize,
    ) -> Result<Query> {
        if depth > MAX_NESTED_EXECUTIONS {
            return Err(TOO_COMPLEX.error(format!("EXECUTE IMMEDIATE nests more than {MAX_NESTED_EXECUTIONS} deep.")));
        }
        let text = match self.constant_argument(&text)? {
            (Value::String(text), _) => text,
            (_, given) if given.is_string() => return Err(NULL_STATEMENT.error("The statement to execute is null.")),
            (_, given) => return Err(STATEMENT_TYPE.error(format!("The statement to execute is a {}.", given.sql()))),
        };
        let (names, positional): (Vec<_>, Vec<_>) =
            using.into_iter().map(|arg| self.argument(arg)).collect::<Result<_>>()?;
        if let Some(name) = names.iter().flatten().duplicates().next() {
            return Err(DUPLICATE_ALIASES.error(format!("Two arguments have the name `{name}`.")));
        }
        let named: Vec<_> =
            names.into_iter().zip(&positional).filter_map(|(name, value)| Some((name?, value.clone()))).collect();
        match self.parse(&text, Bindings { named: &named, positional: &positional, names_all: true, speller: None })? {
            Statement::Query(query) if !into.is_empty() => {
                self.routine_statement(RoutineStatement::Assign { names: into, query })
            }
            _ if !into.is_empty() => Err(INTO_WITHOUT_QUERY.error("EXECUTE IMMEDIATE with INTO takes a query.")),
            Statement::Routine(RoutineStatement::Execute { text, into, using }) => {
                self.execute_immediate(text, into, using, depth + 1)
            }
            statement => self.session.execute(statement, &self.cancel).map(Outcome::into_query),
        }
    }
}
