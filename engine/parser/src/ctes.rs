//! `WITH`.

use std::collections::HashSet;

use fulmen_ast::{Cte, Relation, RelationKind};
use fulmen_common::Result;

use crate::errors;
use crate::parser::Parser;

#[derive(Clone)]
pub(crate) struct WithClause(Vec<Cte>);

impl WithClause {
    pub fn around(self, body: Relation) -> Relation {
        RelationKind::With { ctes: self.0, body: body.into() }.into()
    }
}

impl Parser<'_> {
    pub fn with_clause(&mut self) -> Result<Option<WithClause>> {
        if !self.eat("WITH") {
            return Ok(None);
        }
        let recursive = self.ahead(1).is_identifier() && !self.at("RECURSIVE AS (") && self.eat("RECURSIVE");
        let mut names = HashSet::new();
        let ctes = self.list(|parser| {
            let start = parser.peek();
            let cte = parser.cte(recursive)?;
            if !names.insert(cte.name.to_lowercase()) {
                let message = format!("WITH defines `{}` twice.", cte.name);
                return Err(parser.error_at(start, errors::DUPLICATED_CTE_NAMES, message));
            }
            Ok(cte)
        })?;
        Ok(Some(WithClause(ctes)))
    }

    fn cte(&mut self, recursive: bool) -> Result<Cte> {
        let name = self.plain_identifier()?;
        let columns = if self.at("(") && !self.peek().opens_query { self.identifier_list()? } else { Vec::new() };
        let start = self.peek();
        let max_level = self.after("MAX RECURSION LEVEL", Self::unsigned)?;
        if max_level.is_some() && !recursive {
            return Err(self.error_at(start, errors::NOT_ALLOWED, "MAX RECURSION LEVEL needs WITH RECURSIVE."));
        }
        self.eat("AS");
        self.deepen()?;
        Ok(Cte { name, query: self.parenthesized(Self::query)?.with_names(columns), recursive, max_level })
    }
}
