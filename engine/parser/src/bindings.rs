//! Parameter markers and `IDENTIFIER(..)`, which stand for things from outside the text.

use fulmen_ast::{Expr, ExprKind, Literal, Name};
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, Result};

use crate::lexer::{Kind, Token};
use crate::parser::Parser;

const UNBOUND: Condition = Condition::new("UNBOUND_SQL_PARAMETER", "42P02", Analysis);
const MIXED: Condition = Condition::new("INVALID_QUERY_MIXED_QUERY_PARAMETERS", "42613", Analysis);
const UNNAMED: Condition = Condition::new("ALL_PARAMETERS_MUST_BE_NAMED", "07001", Analysis);

/// Evaluates the argument of an `IDENTIFIER`.
pub type Speller<'a> = &'a dyn Fn(&Expr) -> Result<String>;

#[derive(Clone, Copy, Default)]
pub struct Bindings<'a> {
    /// For `:name`.
    pub named: &'a [(String, Expr)],
    /// For each `?` in turn.
    pub positional: &'a [Expr],
    /// The named values are among the positional ones, and must be all of those if a name is used.
    pub names_all: bool,
    /// Without it, `IDENTIFIER` takes only string literals.
    pub speller: Option<Speller<'a>>,
}

impl Bindings<'_> {
    /// Makes each `?` that stands for a string count as one wherever the grammar looks ahead. Returns the offsets of all.
    pub(crate) fn mark_positions(&self, tokens: &mut [Token<'_>]) -> Vec<usize> {
        let markers = tokens.iter_mut().filter(|token| token.text == "?").enumerate();
        let offset = |(position, token): (usize, &mut Token<'_>)| {
            if let Some(ExprKind::Literal(Literal::String(_))) = self.positional.get(position).map(|value| &value.kind)
            {
                token.kind = Kind::String;
            }
            token.offset
        };
        markers.map(offset).collect()
    }
}

#[recursive::recursive]
fn literal_text(expr: &Expr) -> Option<String> {
    match &expr.kind {
        ExprKind::Literal(Literal::String(text)) => Some(text.clone()),
        ExprKind::Call(call) if call.name == "||" => call.args.iter().map(literal_text).collect(),
        _ => None,
    }
}

impl<'a> Parser<'a> {
    pub fn at_marker(&self) -> bool {
        self.at("?") || self.at(":") && self.ahead(1).is_identifier()
    }

    /// The value of a parameter.
    pub fn marker(&mut self) -> Result<&'a Expr> {
        let (start, Bindings { named, positional, .. }) = (self.advance(), self.bindings);
        if let Ok(position) = self.positions.binary_search(&start.offset) {
            let message = format!("The parameter at position {} has no value.", position + 1);
            return positional.get(position).ok_or_else(|| self.error_at(start, UNBOUND, message));
        }
        let name = self.advance().text.trim_matches('`');
        if !self.positions.is_empty() && !positional.is_empty() {
            return Err(self.error_at(start, MIXED, "A statement has either named or positional parameters."));
        } else if self.bindings.names_all && positional.len() > named.len() {
            return Err(self.error_at(
                start,
                UNNAMED,
                "The statement has named parameters, so each argument needs a name.",
            ));
        }
        let value = named.iter().find(|(known, _)| known == name).map(|(_, value)| value);
        value.ok_or_else(|| self.error_at(start, UNBOUND, format!("The parameter `{name}` has no value.")))
    }

    /// A parameter where the grammar takes only a literal, from which `pick` gets what is `expected`.
    pub fn marked_literal<T>(&mut self, expected: &str, pick: fn(&Literal) -> Option<T>) -> Result<T> {
        let start = self.peek();
        let picked = if let ExprKind::Literal(literal) = &self.marker()?.kind { pick(literal) } else { None };
        picked.ok_or_else(|| self.error_at(start, crate::errors::SYNTAX, format!("This parameter must be {expected}.")))
    }

    /// The name that `IDENTIFIER('a.b')` spells.
    pub fn identifier_clause(&mut self) -> Result<Name> {
        let start = self.advance();
        let argument = self.parenthesized(Self::expression)?;
        let text = match (literal_text(&argument), self.bindings.speller) {
            (Some(text), _) => Ok(text),
            (None, Some(speller)) => speller(&argument),
            (None, None) => return Err(self.unsupported("IDENTIFIER of anything but string literals here")),
        };
        text.and_then(|text| crate::parse_name(&text)).map_err(|error| self.origin(start).locate(error))
    }
}
