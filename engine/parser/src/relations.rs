//! The `FROM` clause.

use fulmen_ast::{
    AsOf, Expr, ExprKind, Join, JoinCondition, JoinKind, Nearest, ROW, Relation, RelationKind, TableOptions,
};
use fulmen_common::settings::{ANSI, RELATION_PRECEDENCE};
use fulmen_common::{Condition, Result};

use crate::errors;
use crate::keywords::{JOIN_WORDS, SET_OPERATORS};
use crate::lexer::Kind;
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

/// Spark has these too, behind settings that are off or for tables that record their changes.
const REFUSED: &[(&str, Condition)] = &[
    ("ASOF JOIN", errors::ASOF_JOIN),
    ("INNER ASOF JOIN", errors::ASOF_JOIN),
    ("LEFT ASOF JOIN", errors::ASOF_JOIN),
    ("LEFT OUTER ASOF JOIN", errors::ASOF_JOIN),
    ("BIN BY", errors::BIN_BY),
    ("CHANGES FROM", errors::CHANGES),
];

impl Parser<'_> {
    /// As in Spark, a comma joins as `CROSS JOIN` does, so a later `ON` sees the tables before it.
    pub fn table_list(&mut self) -> Result<Relation> {
        self.nested(|parser| {
            let mut tables = parser.joined_tables()?;
            while parser.at(",") {
                parser.deepen()?;
                tables = parser.comma_join(tables)?;
            }
            tables = parser.lateral_views(tables)?;
            if parser.at_pivot() {
                let condition =
                    if parser.at("PIVOT") { errors::LATERAL_WITH_PIVOT } else { errors::LATERAL_WITH_UNPIVOT };
                return Err(parser.error_at(parser.peek(), condition, "Put the LATERAL VIEW in a subquery."));
            }
            Ok(tables)
        })
    }

    fn joined_tables(&mut self) -> Result<Relation> {
        // Nothing precedes the first table for it to read.
        let (_, table) = self.maybe_lateral()?;
        self.extensions(table)
    }

    fn comma_join(&mut self, left: Relation) -> Result<Relation> {
        let start = self.advance();
        let (lateral, mut right) = self.nested(Self::maybe_lateral)?;
        if self.settings.flag(&RELATION_PRECEDENCE) && self.settings.flag(&ANSI) {
            right = self.nested(|parser| parser.extensions(right))?;
        }
        let join = Join { kind: JoinKind::Inner, left, right, condition: JoinCondition::None, lateral };
        let joined = self.placed_relation(start, RelationKind::Join(join.into()));
        self.extensions(joined)
    }

    /// The joins and pivots that follow a table.
    fn extensions(&mut self, mut tables: Relation) -> Result<Relation> {
        while self.at_join() || self.at_pivot() {
            self.deepen()?;
            tables = if self.at_pivot() { self.pivot(tables)? } else { self.join(tables)? };
        }
        match REFUSED.iter().find(|(phrase, _)| self.at(phrase)) {
            Some((phrase, condition)) => {
                Err(self.error_at(self.peek(), condition.clone(), format!("Fulmen does not support {phrase}.")))
            }
            None => Ok(tables),
        }
    }

    fn maybe_lateral(&mut self) -> Result<(bool, Relation)> {
        let lateral = self.eat("LATERAL");
        let (start, table) = (self.peek(), self.table()?);
        let unaliased = match &table.kind {
            RelationKind::Alias { input, .. } => input,
            _ => &table,
        };
        if lateral && matches!(unaliased.kind, RelationKind::Table(_)) && !start.opens_query {
            return Err(self.error_at(start, errors::LATERAL_TABLE, "LATERAL takes a subquery or a table function."));
        }
        Ok((lateral, table))
    }

    pub fn at_join(&self) -> bool {
        self.at("NATURAL") || JOINS.iter().any(|(phrase, _)| self.at(phrase))
    }

    pub fn join(&mut self, left: Relation) -> Result<Relation> {
        let start = self.peek();
        let natural = self.eat("NATURAL");
        let Some(&(phrase, kind)) = JOINS.iter().find(|(phrase, _)| self.eat(phrase)) else {
            return Err(self.expected("a join"));
        };
        let (lateral, right) = self.nested(Self::maybe_lateral)?;
        let condition = if natural {
            JoinCondition::Natural
        } else if self.eat("ON") {
            JoinCondition::On(self.expression()?)
        } else if self.eat("USING") {
            JoinCondition::Using(self.identifier_list()?)
        } else {
            JoinCondition::None
        };
        let fault = match (&condition, kind) {
            (JoinCondition::Natural, _) if lateral || phrase == "CROSS JOIN" => {
                Some((errors::INCOMPATIBLE_JOIN_TYPES, "A natural join is neither lateral nor a cross join."))
            }
            (JoinCondition::Natural, JoinKind::Semi | JoinKind::Anti) => {
                Some((errors::NOT_ALLOWED, "A natural join is neither a semi join nor an anti join."))
            }
            (JoinCondition::Using(_), _) if lateral => Some((errors::LATERAL_USING, "A lateral join takes no USING.")),
            _ => None,
        };
        if let Some((condition, message)) = fault {
            return Err(self.error_at(start, condition, message));
        }
        let join = Join { kind, left, right, condition, lateral };
        let kind = match join.condition {
            JoinCondition::None if self.at_nearest() => self.nearest(join)?,
            _ => RelationKind::Join(join.into()),
        };
        Ok(self.placed_relation(start, kind))
    }

    fn at_nearest(&self) -> bool {
        self.at("APPROX NEAREST") || self.at("EXACT NEAREST")
    }

    fn nearest(&mut self, join: Join) -> Result<RelationKind> {
        let start = self.advance();
        self.advance();
        let count = if self.at("BY") { 1 } else { self.unsigned()? };
        self.expect("BY")?;
        let Some(measure) = self.eat_any(&["DISTANCE", "SIMILARITY"]) else {
            return Err(self.expected("DISTANCE or SIMILARITY"));
        };
        if join.lateral {
            return Err(self.error_at(start, errors::LATERAL_NEAREST, "A lateral join takes no NEAREST."));
        }
        let Join { kind, left, right, .. } = join;
        let nearest =
            Nearest { kind, left, right, count, ranking: self.expression()?, largest: measure == "SIMILARITY" };
        Ok(RelationKind::Nearest(nearest.into()))
    }

    fn table(&mut self) -> Result<Relation> {
        let start = self.peek();
        if start.is("STREAM") && self.ahead(1).is("(") {
            return Err(self.unsupported("streaming"));
        }
        let table = if start.opens_query {
            let query = self.parenthesized(Self::query)?;
            let query = self.sampled(query)?;
            // Without an alias of its own, the subquery still hides the names of its tables.
            if self.at_table_alias() { query } else { query.alias(Vec::new()) }
        } else if self.at("(") {
            let tables = self.parenthesized(|parser| parser.nested(Self::joined_tables))?;
            self.sampled(tables)?
        } else if self.at("VALUES") && !self.ends_item(1) && !self.ahead(1).is_any(&[".", "WHERE"]) {
            return self.values();
        } else {
            match self.table_name()? {
                Relation { kind: RelationKind::Table(name), .. } if self.at("(") => {
                    let function = self.table_function(&name)?;
                    self.placed_relation(start, function)
                }
                table => self.sampled(table)?,
            }
        };
        self.aliased(table)
    }

    /// A name, with any version and options.
    pub fn table_name(&mut self) -> Result<Relation> {
        let start = self.peek();
        let name = self.name()?;
        self.refuse_hyphen()?;
        let as_of = self.as_of()?;
        let mut options = Vec::new();
        if self.eat("WITH (") {
            options = self.list(Self::table_option)?;
            self.expect(")")?;
        }
        Ok(self.placed_relation(
            start,
            match as_of.is_none() && options.is_empty() {
                true => RelationKind::Table(name),
                false => RelationKind::TableOptions(TableOptions { name, options, as_of }.into()),
            },
        ))
    }

    fn table_option(&mut self) -> Result<(String, String)> {
        let key = if self.peek().kind == Kind::String { self.one_string()? } else { self.name()?.join(".") };
        self.eat("=");
        let bare = self.peek().kind == Kind::Number || self.peek().is_any(&["TRUE", "FALSE"]);
        Ok((key.to_lowercase(), if bare { self.advance().text.to_lowercase() } else { self.string()? }))
    }

    fn as_of(&mut self) -> Result<Option<AsOf>> {
        if self.at("@") && self.ahead(1).text.starts_with(['v', 'V']) {
            self.advance();
            return Ok(Some(AsOf::Version(self.advance().text[1..].to_owned())));
        }
        let mut eat = |words: [&str; 2]| {
            words.iter().any(|word| self.eat(&format!("{word} AS OF")) || self.eat(&format!("FOR {word} AS OF")))
        };
        if eat(["TIMESTAMP", "SYSTEM_TIME"]) {
            return Ok(Some(AsOf::Timestamp(self.nested(Self::value)?)));
        }
        if !eat(["VERSION", "SYSTEM_VERSION"]) {
            return Ok(None);
        }
        Ok(Some(AsOf::Version(if self.peek().kind == Kind::Number {
            self.advance().text.to_owned()
        } else {
            self.string()?
        })))
    }

    fn at_table_alias(&self) -> bool {
        self.at_bare_alias()
            && !self.at_join_word()
            && !self.at_pivot()
            && !self.at_nearest()
            && !self.at_sample()
            && !REFUSED.iter().any(|(phrase, _)| self.at(phrase))
    }

    fn at_join_word(&self) -> bool {
        self.peek().is_any(JOIN_WORDS) || self.peek().is_any(SET_OPERATORS)
    }

    /// A name for a table and any for its columns.
    fn table_alias(&mut self) -> Result<Option<(String, Vec<String>)>> {
        // In `AS (a, b)`, Spark takes the keyword for the alias.
        if !(self.at("AS (") && !self.ahead(1).opens_query || self.eat("AS") || self.at_table_alias()) {
            return Ok(None);
        }
        if self.at_join_word() {
            return Err(self.expected("an alias"));
        }
        let name = self.identifier()?;
        Ok(Some((name, if self.at("(") { self.identifier_list()? } else { Vec::new() })))
    }

    pub fn aliased(&mut self, table: Relation) -> Result<Relation> {
        let start = self.peek();
        Ok(match self.table_alias()? {
            Some((name, columns)) => self.placed_relation(start, table.with_names(columns).alias(vec![name])),
            None => table,
        })
    }

    /// An inline table and its alias.
    pub fn values(&mut self) -> Result<Relation> {
        let start = self.advance();
        let row = |row: Expr| match row.kind {
            ExprKind::Call(call) if call.name == ROW || call.name.eq_ignore_ascii_case("struct") => call.args,
            _ => vec![row],
        };
        let mut rows: Vec<Vec<_>> = self.expressions()?.into_iter().map(row).collect();
        for cell in rows.iter_mut().flatten() {
            if let ExprKind::Alias { input, .. } = &mut cell.kind {
                *cell = std::mem::replace(input, Expr::star());
            }
        }
        let alias = self.table_alias()?;
        if let (Some((_, names @ [_, ..])), Some(first)) =
            (alias.as_ref().map(|(name, columns)| (name, columns.as_slice())), rows.first_mut())
        {
            if first.len() != names.len() {
                let message = format!("{} names were given for {} columns.", names.len(), first.len());
                return Err(self.error_at(start, errors::VALUES_LENGTH, message));
            }
            *first = first.drain(..).zip(names).map(|(cell, name)| cell.alias(name)).collect();
        }
        let values = self.placed_relation(start, RelationKind::Values(rows));
        Ok(match alias {
            Some((name, _)) => values.alias(vec![name]),
            None => values,
        })
    }
}
