//! Where a keyword is a keyword. Spark lets nearly all of them be names, so the words around one decide.

use fulmen_common::keywords::RESERVED;
use fulmen_common::settings::{ANSI, RESERVED_KEYWORDS};

use crate::lexer::{Kind, Token, starts_query};
use crate::parser::Parser;

pub(crate) const SET_OPERATORS: &[&str] = &["UNION", "EXCEPT", "MINUS", "INTERSECT"];

/// With the set operators, the words that are never a table's alias.
pub(crate) const JOIN_WORDS: &[&str] =
    &["JOIN", "INNER", "CROSS", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI", "NATURAL", "ON", "USING", "LATERAL"];

const CLAUSE_PHRASES: &[&str] = &[
    "GROUP BY",
    "ORDER BY",
    "SORT BY",
    "CLUSTER BY",
    "DISTRIBUTE BY",
    "LATERAL VIEW",
    "INSERT INTO",
    "INSERT OVERWRITE",
];

/// The words of clauses that an expression or a table follows.
const CLAUSE_WORDS: &[&str] = &["SELECT", "FROM", "WHERE", "HAVING", "QUALIFY", "LIMIT", "OFFSET"];

impl Parser<'_> {
    pub fn reserves_keywords(&self) -> bool {
        self.settings.flag(&RESERVED_KEYWORDS) && self.settings.flag(&ANSI)
    }

    pub fn is_reserved(&self, token: Token<'_>) -> bool {
        self.reserves_keywords() && RESERVED.split(' ').any(|word| token.is(word))
    }

    /// Whether the token at `distance` ends a select item or a table, so that the word before it is a name.
    pub fn ends_item(&self, distance: usize) -> bool {
        let (token, next) = (self.ahead(distance), self.ahead(distance + 1));
        let names_a_table = next.is_identifier() || next.is("(");
        token.kind == Kind::End
            || token.is_any(&[",", ")", ";", "|>"])
            || token.is_any(&["FROM", "JOIN", "WHERE"]) && names_a_table && !self.at_clause_phrase(distance + 1)
    }

    fn at_clause_phrase(&self, distance: usize) -> bool {
        CLAUSE_PHRASES.iter().any(|phrase| self.at_distance(distance, phrase))
    }

    pub fn at_set_operator(&self) -> bool {
        let next = self.ahead(1);
        self.peek().is_any(SET_OPERATORS)
            && (next.is_any(&["ALL", "DISTINCT", "("]) || starts_query(&next, &self.ahead(2)))
    }

    pub fn at_window_clause(&self) -> bool {
        self.at("WINDOW") && self.ahead(1).is_identifier() && self.ahead(2).is_any(&["AS", "(", "-"])
    }

    /// Whether a clause of a query starts here.
    fn at_clause(&self) -> bool {
        self.peek().is_any(CLAUSE_WORDS) && !self.ends_item(1)
            || self.at_clause_phrase(0)
            || self.at_set_operator()
            || self.at_window_clause()
    }

    /// Whether the next word names what precedes it, although no `AS` says so.
    pub fn at_bare_alias(&self) -> bool {
        self.peek().is_identifier() && !self.at_clause() && !self.is_reserved(self.peek())
    }
}
