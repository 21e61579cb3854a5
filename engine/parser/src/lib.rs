//! Spark SQL text to the unresolved plan, by recursive descent without backtracking, so in linear time.
//!
//! A statement may have [`MAX_STATEMENT_BYTES`] bytes and nest [`MAX_DEPTH`](fulmen_ast::MAX_DEPTH) levels deep. Lists,
//! and chains of `AND`, `OR` or one set operator, do not nest.

mod calls;
mod errors;
mod expressions;
mod intervals;
mod lexer;
mod literals;
mod parser;
mod pipes;
mod pivots;
mod primaries;
mod queries;
mod relations;
mod statements;
#[cfg(test)]
mod tests;
mod types;

use fulmen_ast::{Expr, Name, Statement};
use fulmen_common::{DataType, Result};

pub use lexer::split_statements;
use parser::Parser;

pub const MAX_STATEMENT_BYTES: usize = 16 << 20;

/// One statement, which may end with semicolons.
pub fn parse_statement(text: &str) -> Result<Statement> {
    Parser::parse(text, Parser::whole_statement)
}

/// An expression with an optional alias, as `selectExpr` takes.
pub fn parse_expression(text: &str) -> Result<Expr> {
    Parser::parse(text, Parser::named_expression)
}

/// A type such as `array<int>`, or a list of fields such as `a int, b string`, which gives a struct.
pub fn parse_data_type(text: &str) -> Result<DataType> {
    Parser::parse(text, Parser::type_or_schema)
}

/// A dotted name such as ``db.`my table` ``.
pub fn parse_name(text: &str) -> Result<Name> {
    Parser::parse(text, Parser::name)
}
