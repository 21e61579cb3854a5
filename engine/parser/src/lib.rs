//! Spark SQL text to the unresolved plan, by recursive descent without backtracking, so in linear time.
//!
//! A statement may have [`MAX_STATEMENT_BYTES`] bytes and nest [`MAX_DEPTH`](fulmen_ast::MAX_DEPTH) levels deep. Lists,
//! and chains of `AND`, `OR` or one set operator, do not nest.

mod bindings;
mod calls;
mod ctes;
mod errors;
mod expressions;
mod hints;
mod intervals;
mod keywords;
mod lexer;
mod literals;
mod organization;
mod parser;
mod pipes;
mod pivots;
mod primaries;
mod queries;
mod relations;
mod routines;
mod samples;
mod statements;
mod table_functions;
#[cfg(test)]
mod tests;
mod types;

use fulmen_ast::{Expr, Name, SqlFunction, Statement};
use fulmen_common::{DataType, Result, Settings};

pub use bindings::Bindings;
pub use lexer::split_statements;
use parser::Parser;

pub const MAX_STATEMENT_BYTES: usize = 16 << 20;

/// One statement, which may end with semicolons.
pub fn parse_statement(text: &str, settings: &Settings) -> Result<Statement> {
    Parser::parse(text, settings, Parser::whole_statement)
}

/// As [`parse_statement`], with values for its parameters.
pub fn parse_bound_statement(text: &str, settings: &Settings, bindings: Bindings<'_>) -> Result<Statement> {
    Parser::parse_bound(text, settings, bindings, Parser::whole_statement)
}

/// What follows the name in `CREATE FUNCTION`.
pub fn parse_function(text: &str, settings: &Settings) -> Result<SqlFunction> {
    Parser::parse(text, settings, Parser::sql_function)
}

/// An expression with an optional alias, as `selectExpr` takes.
pub fn parse_expression(text: &str, settings: &Settings) -> Result<Expr> {
    Parser::parse(text, settings, Parser::select_item)
}

/// A type such as `array<int>`, or a list of fields such as `a int, b string`, which gives a struct.
pub fn parse_data_type(text: &str) -> Result<DataType> {
    parse_session_type(text, &Settings::default())
}

/// As [`parse_data_type`], for text from a session, whose settings say what `TIMESTAMP` is.
pub fn parse_session_type(text: &str, settings: &Settings) -> Result<DataType> {
    Parser::parse(text, settings, Parser::type_or_schema)
}

/// A dotted name such as ``db.`my table` ``.
pub fn parse_name(text: &str) -> Result<Name> {
    Parser::parse(text, &Settings::default(), Parser::name)
}
