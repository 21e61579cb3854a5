//! `SET` and `RESET`.

use fulmen_ast::Statement;
use fulmen_common::Result;

use crate::errors::INVALID_SET_SYNTAX;
use crate::parser::Parser;

impl<'a> Parser<'a> {
    pub(super) fn setting_statement(&mut self) -> Result<Statement> {
        if self.eat("SET TIME ZONE") {
            return Ok(Statement::SetTimeZone(if self.eat("LOCAL") { None } else { Some(self.primary()?) }));
        }
        let start = self.advance();
        let text = self.remainder();
        let (key, value) = text.split_once('=').map_or((text, None), |(key, value)| (key, Some(unquoted(value))));
        let quoted = key.starts_with('`');
        let key = unquoted(key);
        let valid = quoted || !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_.:-\\".contains(c));
        match (start.is("RESET"), value) {
            (true, None) if valid || key.is_empty() => Ok(Statement::Reset { key: valid.then_some(key) }),
            (false, None) if key.is_empty() || key == "-v" => {
                Ok(Statement::ShowSettings { key: None, verbose: key == "-v" })
            }
            (false, None) if valid => Ok(Statement::ShowSettings { key: Some(key), verbose: false }),
            (false, Some(value)) if valid => Ok(Statement::Set { key, value }),
            _ => {
                let message = "Write SET key=value or RESET key, with an unusual key in backquotes.";
                Err(self.error_at(start, INVALID_SET_SYNTAX, message))
            }
        }
    }

    /// The text up to the end of the statement, which need not be made of tokens.
    pub(super) fn remainder(&mut self) -> &'a str {
        let start = self.peek().offset;
        let mut end = start;
        while !self.at_end() {
            end = self.advance().end();
        }
        self.text.get(start..end).unwrap_or_default().trim_end_matches(|c: char| c == ';' || c.is_whitespace())
    }
}

fn unquoted(text: &str) -> String {
    let text = text.trim();
    text.strip_prefix('`').and_then(|text| text.strip_suffix('`')).unwrap_or(text).to_owned()
}
