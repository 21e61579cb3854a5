//! `SHOW` and `DESCRIBE`.

use fulmen_ast::{Describe, Name, Show};
use fulmen_common::Result;

use super::{DATABASE, errors};
use crate::lexer::{Kind, starts_query};
use crate::parser::Parser;

impl Parser<'_> {
    pub(super) fn show(&mut self) -> Result<Show> {
        self.advance();
        Ok(if self.eat("CATALOGS") {
            Show::Catalogs { pattern: self.name_pattern()? }
        } else if self.eat("COLLATIONS") {
            Show::Collations { pattern: self.name_pattern()? }
        } else if self.eat("CURRENT") {
            self.eat_any(DATABASE).ok_or_else(|| self.expected("'NAMESPACE'"))?;
            Show::CurrentDatabase
        } else if self.eat_any(&["DATABASES", "SCHEMAS", "NAMESPACES"]).is_some() {
            Show::Databases { parent: self.in_database()?, pattern: self.name_pattern()? }
        } else if self.eat("TABLES") {
            Show::Tables { database: self.in_database()?, pattern: self.name_pattern()?, json: self.eat("AS JSON") }
        } else if self.eat("VIEWS") {
            Show::Views { database: self.in_database()?, pattern: self.name_pattern()? }
        } else if self.eat("TABLE EXTENDED") {
            let database = self.in_database()?;
            self.expect("LIKE")?;
            Show::TableDetails { database, pattern: self.string()?, partition: self.partition_spec()? }
        } else if self.eat("COLUMNS") {
            let table = self.in_database()?.ok_or_else(|| self.expected("'FROM'"))?;
            Show::Columns { table, database: self.in_database()? }
        } else if self.eat("PARTITIONS") {
            Show::Partitions { table: self.object_name()?, partition: self.partition_spec()? }
        } else if self.eat("TBLPROPERTIES") {
            let table = self.object_name()?;
            Show::Properties { table, key: self.at("(").then(|| self.parenthesized(Self::property_key)).transpose()? }
        } else if self.eat("CREATE TABLE") {
            Show::CreateTable { table: self.object_name()?, as_serde: self.eat("AS SERDE") }
        } else if self.at("PROCEDURES") {
            return Err(self.error_at(self.peek(), errors::NO_PROCEDURES, "The catalog has no procedures."));
        } else {
            self.show_functions()?
        })
    }

    fn show_functions(&mut self) -> Result<Show> {
        let scope = self.eat_any(&["ALL", "USER", "SYSTEM"]);
        if self.ahead(1).is("FUNCTIONS") && !self.at("FUNCTIONS") {
            return Err(self.error_at(self.peek(), errors::SHOW_FUNCTIONS_SCOPE, "Write ALL, USER or SYSTEM here."));
        }
        if !self.eat("FUNCTIONS") {
            return Err(self.expected("what to show"));
        }
        let mut database = self.in_database()?;
        if self.ahead(1).is_identifier() {
            self.eat("LIKE");
        }
        let pattern = if self.peek().is_identifier() && !self.at("LIKE") {
            let mut name = self.name()?;
            let pattern = name.pop();
            database = database.or(Some(name).filter(|name| !name.is_empty()));
            pattern
        } else {
            self.name_pattern()?
        };
        Ok(Show::Functions { database, pattern, user: scope != Some("SYSTEM"), system: scope != Some("USER") })
    }

    pub(super) fn in_database(&mut self) -> Result<Option<Name>> {
        self.eat_any(&["FROM", "IN"]).map(|_| self.object_name()).transpose()
    }

    fn name_pattern(&mut self) -> Result<Option<String>> {
        (self.eat("LIKE") || self.peek().kind == Kind::String).then(|| self.string()).transpose()
    }

    pub(super) fn describe(&mut self) -> Result<Describe> {
        self.advance();
        if self.eat_before_name(DATABASE) {
            let extended = self.eat_before_name(&["EXTENDED"]);
            return Ok(Describe::Database { name: self.object_name()?, extended });
        }
        if self.eat_before_name(&["FUNCTION"]) {
            let extended = self.eat_before_name(&["EXTENDED"]);
            let name = match self.peek().kind {
                Kind::String => vec![self.string()?],
                Kind::Symbol => vec![self.remainder().to_owned()],
                _ => self.name()?,
            };
            return Ok(Describe::Function { name, extended });
        }
        if !self.eat_before_name(&["TABLE"])
            && (self.eat_before_name(&["QUERY"]) || self.at("(") || starts_query(&self.peek(), &self.ahead(1)))
        {
            return self.query().map(Describe::Query);
        }
        let extended = self.eat_before_name(&["EXTENDED", "FORMATTED"]);
        let (table, partition) = (self.object_name()?, self.partition_spec()?);
        let column = (self.peek().is_identifier() && !self.at("AS JSON")).then(|| self.name()).transpose()?;
        let (json, last) = (self.eat("AS JSON"), self.previous());
        match column {
            _ if json && !extended => Err(self.error_at(last, errors::JSON_NOT_EXTENDED, "AS JSON needs EXTENDED.")),
            Some(_) if json => Err(self.error_at(last, errors::COLUMN_JSON, "A column is not described as JSON.")),
            Some(_) if !partition.is_empty() => {
                Err(self.error_at(last, errors::COLUMN_PARTITION, "Describe a column or a partition, not both."))
            }
            Some(column) => Ok(Describe::Column { table, column, extended }),
            None => Ok(Describe::Table { table, partition, extended, json }),
        }
    }

    /// Reads one of the keywords, unless it is itself the name that ends the statement.
    fn eat_before_name(&mut self, keywords: &[&str]) -> bool {
        let next = self.ahead(1);
        next.kind != Kind::End && !next.is_any(&[";", "."]) && self.eat_any(keywords).is_some()
    }
}
