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

const UNSUPPORTED: &[&str] = &["PIVOT (", "UNPIVOT (", "UNPIVOT INCLUDE", "UNPIVOT EXCLUDE", "TABLESAMPLE ("];

impl Parser<'_> {
    /// As in Spark, a comma joins as `CROSS JOIN` does, so a later `ON` sees the tables before it.
    pub fn table_list(&mut self) -> Result<Relation> {
        self.nested(|parser| {
            let mut left = parser.table()?;
            loop {
                let start = parser.peek();
                let natural = parser.eat("NATURAL");
                let comma = !natural && parser.eat(",");
                let cross = parser.at("CROSS");
                let found = if comma {
                    Some(JoinKind::Inner)
                } else {
                    JOINS.iter().find(|join| parser.eat(join.0)).map(|join| join.1)
                };
                let kind = match found {
                    Some(_) if natural && cross => {
                        return Err(parser.error_at(
                            start,
                            errors::INCOMPATIBLE_JOIN_TYPES,
                            "A cross join cannot be natural.",
                        ));
                    }
                    Some(kind) => kind,
                    None if natural => return Err(parser.expected("a join")),
                    None => return parser.refuse(UNSUPPORTED).map(|()| left),
                };
                parser.refuse(&["LATERAL VIEW"])?;
                let lateral = parser.eat("LATERAL");
                parser.deepen()?;
                let right = parser.nested(Self::table)?;
                let condition = if natural {
                    JoinCondition::Natural
                } else if !comma && parser.eat("ON") {
                    JoinCondition::On(parser.expression()?)
                } else if !comma && parser.eat("USING") {
                    JoinCondition::Using(parser.identifier_list()?)
                } else {
                    JoinCondition::None
                };
                left = parser
                    .placed_relation(start, RelationKind::Join(Join { kind, left, right, condition, lateral }.into()));
            }
        })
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
        self.at_bare_alias() && !self.peek().is_any(AFTER_TABLE)
    }

    pub fn aliased(&mut self, table: Relation) -> Result<Relation> {
        self.refuse(UNSUPPORTED)?;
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
