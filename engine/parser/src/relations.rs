//! The `FROM` clause.

use fulmen_ast::{Expr, ExprKind, Join, JoinCondition, JoinKind, Relation, RelationKind};
use fulmen_common::Result;

use crate::errors;
use crate::parser::Parser;

const JOINS: &[(&str, JoinKind)] = &[
    ("JOIN", JoinKind::Inner),
    ("INNER JOIN", JoinKind::Inner),
    ("CROSS JOIN", JoinKind::Inner),
    ("LEFT JOIN", JoinKind::Left),
    ("LEFT OUTER JOIN", JoinKind::Left),
    ("RIGHT JOIN", JoinKind::Right),
    ("RIGHT OUTER JOIN", JoinKind::Right),
    ("FULL JOIN", JoinKind::Full),
    ("FULL OUTER JOIN", JoinKind::Full),
    ("SEMI JOIN", JoinKind::Semi),
    ("LEFT SEMI JOIN", JoinKind::Semi),
    ("ANTI JOIN", JoinKind::Anti),
    ("LEFT ANTI JOIN", JoinKind::Anti),
];

/// Words that follow a table and are not its alias.
const AFTER_TABLE: &[&str] =
    &["JOIN", "INNER", "CROSS", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI", "NATURAL", "ON", "USING", "SELECT"];

impl Parser<'_> {
    /// As in Spark, a comma joins as `CROSS JOIN` does, so a later `ON` sees the tables before it.
    pub fn table_list(&mut self) -> Result<Relation> {
        self.nested(|parser| {
            // Nothing precedes the first table for it to read.
            parser.eat("LATERAL");
            let mut tables = parser.table()?;
            while parser.at(",") || parser.at_join() || parser.at_pivot() {
                parser.deepen()?;
                tables = if parser.at_pivot() { parser.pivot(tables)? } else { parser.join(tables)? };
            }
            parser.refuse(&["LATERAL VIEW"])?;
            Ok(tables)
        })
    }

    pub fn at_join(&self) -> bool {
        self.at("NATURAL") || JOINS.iter().any(|(phrase, _)| self.at(phrase))
    }

    pub fn join(&mut self, left: Relation) -> Result<Relation> {
        let start = self.peek();
        let (comma, natural) = (start.is(","), self.eat("NATURAL"));
        if natural && self.at("CROSS") {
            return Err(self.error_at(start, errors::INCOMPATIBLE_JOIN_TYPES, "A cross join cannot be natural."));
        }
        let kind = match JOINS.iter().find(|(phrase, _)| self.eat(phrase)) {
            Some(&(_, kind)) => kind,
            None if comma && self.eat(",") => JoinKind::Inner,
            None => return Err(self.expected("a join")),
        };
        self.refuse(&["LATERAL VIEW"])?;
        let lateral = self.eat("LATERAL");
        let right = self.nested(Self::table)?;
        let condition = if natural {
            JoinCondition::Natural
        } else if !comma && self.eat("ON") {
            JoinCondition::On(self.expression()?)
        } else if !comma && self.eat("USING") {
            JoinCondition::Using(self.identifier_list()?)
        } else {
            JoinCondition::None
        };
        Ok(self.placed_relation(start, RelationKind::Join(Join { kind, left, right, condition, lateral }.into())))
    }

    fn table(&mut self) -> Result<Relation> {
        let start = self.peek();
        let table = if start.opens_query {
            // Without an alias of its own, the subquery still hides the names of its tables.
            let query = self.parenthesized(Self::query)?;
            if self.at_table_alias() { query } else { query.alias(Vec::new()) }
        } else if self.at("(") {
            self.parenthesized(Self::table_list)?
        } else if self.at("VALUES") && !self.ahead(1).is_any(&[",", ")", ".", "", "WHERE"]) {
            self.values()?
        } else {
            match self.table_name()? {
                Relation { kind: RelationKind::Table(name), .. } if self.eat("(") => {
                    let args = if self.at(")") { Vec::new() } else { self.list(Self::argument)? };
                    self.expect(")")?;
                    self.placed_relation(start, RelationKind::TableFunction { name: name.join("."), args })
                }
                table => table,
            }
        };
        self.aliased(table)
    }

    pub fn table_name(&mut self) -> Result<Relation> {
        let start = self.peek();
        let name = self.name()?;
        self.refuse(&["VERSION AS OF", "TIMESTAMP AS OF", "FOR VERSION", "FOR TIMESTAMP", "FOR SYSTEM_TIME"])?;
        Ok(self.placed_relation(start, RelationKind::Table(name)))
    }

    fn at_table_alias(&self) -> bool {
        self.at_bare_alias() && !self.peek().is_any(AFTER_TABLE) && !self.at_pivot()
    }

    pub fn aliased(&mut self, table: Relation) -> Result<Relation> {
        self.refuse(&["TABLESAMPLE ("])?;
        if !self.at_table_alias() {
            return Ok(table);
        }
        let start = self.peek();
        self.eat("AS");
        let name = self.identifier()?;
        let columns = if self.at("(") { self.identifier_list()? } else { Vec::new() };
        Ok(self.placed_relation(start, table.with_names(columns).alias(vec![name])))
    }

    pub fn values(&mut self) -> Result<Relation> {
        let start = self.advance();
        let row = |row: Expr| match row.kind {
            ExprKind::Call(call) if call.name.eq_ignore_ascii_case("struct") => call.args,
            _ => vec![row],
        };
        let rows = self.expressions()?.into_iter().map(row).collect();
        Ok(self.placed_relation(start, RelationKind::Values(rows)))
    }
}
