//! Hints, such as `/*+ REPARTITION(3) */`.

use fulmen_ast::Expr;
use fulmen_common::Result;

use crate::parser::Parser;

impl Parser<'_> {
    /// The names and parameters of the hints that follow `SELECT`.
    pub fn hints(&mut self) -> Result<Vec<(String, Vec<Expr>)>> {
        let mut hints = Vec::new();
        while self.eat("/*+") {
            loop {
                if self.at("IDENTIFIER (") {
                    return Err(self.expected("the name of a hint"));
                }
                let name = self.identifier()?;
                let parameters = if self.at("(") { self.parenthesized(Self::expressions)? } else { Vec::new() };
                self.deepen()?;
                hints.push((name, parameters));
                if !self.eat(",") && self.eat("*/") {
                    break;
                }
            }
        }
        Ok(hints)
    }
}
