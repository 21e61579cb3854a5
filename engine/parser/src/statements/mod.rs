//! Statements other than queries.

mod alter;
mod clauses;
mod create;
mod databases;
mod errors;
mod hive;
mod insert;
mod maintenance;
mod settings;
mod show;

use fulmen_ast::{ExplainMode, Statement};
use fulmen_common::Result;

use crate::parser::Parser;

/// The first words of Spark's other statements.
const UNSUPPORTED: &[&str] = &[
    "ADD",
    "BEGIN",
    "CALL",
    "CREATE FLOW",
    "CREATE INDEX",
    "CREATE MATERIALIZED VIEW",
    "CREATE STREAMING TABLE",
    "DROP INDEX",
    "LIST",
    "SET PATH",
];

const DATABASE: &[&str] = &["DATABASE", "SCHEMA", "NAMESPACE"];

impl Parser<'_> {
    pub fn whole_statement(&mut self) -> Result<Statement> {
        let statement = self.statement()?;
        while self.eat(";") {}
        Ok(statement)
    }

    fn statement(&mut self) -> Result<Statement> {
        let is_setting = self.at("SET") && self.ahead(2).is_any(&["=", "."]);
        if let Some(words) = UNSUPPORTED.iter().find(|words| self.at(words) && !is_setting) {
            return Err(self.unsupported(&format!("the statement {words}")));
        }
        if let Some(statement) = self.routine_statement()? {
            return Ok(Statement::Routine(statement));
        }
        let of_database = self.ahead(1).is_any(DATABASE);
        match self.peek().text.to_ascii_uppercase().as_str() {
            "CREATE" | "ALTER" | "DROP" if of_database => self.database_statement().map(Statement::Database),
            "USE" => self.database_statement().map(Statement::Database),
            "SET" if self.at("SET CATALOG") && !is_setting => self.database_statement().map(Statement::Database),
            "SET" | "RESET" => self.setting_statement(),
            "CREATE" | "REPLACE" => self.create(),
            "ALTER" => self.alter(),
            "COMMENT" => self.comment_on(),
            "DROP" => self.drop_statement(),
            "SHOW" => self.show().map(Statement::Show),
            "DESC" | "DESCRIBE" => self.describe().map(Statement::Describe),
            "ANALYZE" => self.analyze(),
            "CACHE" | "UNCACHE" | "CLEAR" | "REFRESH" => self.cache_statement().map(Statement::Cache),
            "MSCK" | "REPAIR" => self.repair(),
            "TRUNCATE" => self.truncate(),
            "EXPLAIN" => self.explain(),
            _ if self.at_write() => self.write(),
            _ => Ok(Statement::Query(self.query()?)),
        }
    }

    fn drop_statement(&mut self) -> Result<Statement> {
        self.advance();
        let view = self.table_or_view()?;
        let (if_exists, name) = (self.eat("IF EXISTS"), self.object_name()?);
        if !view {
            // No trash keeps deleted files.
            self.eat("PURGE");
        }
        Ok(Statement::Drop { name, view, if_exists })
    }

    /// Whether the word is `VIEW`.
    fn table_or_view(&mut self) -> Result<bool> {
        Ok(self.eat_any(&["TABLE", "VIEW"]).ok_or_else(|| self.expected("TABLE, VIEW or DATABASE"))? == "VIEW")
    }

    fn explain(&mut self) -> Result<Statement> {
        self.advance();
        let mode = match self.peek().text.to_ascii_uppercase().as_str() {
            "ANALYZE" if self.ahead(1).is("TABLES") || self.ahead(3).is_any(&["COMPUTE", "PARTITION"]) => None,
            "ANALYZE" => Some(ExplainMode::Analyze),
            "EXTENDED" => Some(ExplainMode::Extended),
            "FORMATTED" => Some(ExplainMode::Formatted),
            "COST" => Some(ExplainMode::Cost),
            "CODEGEN" => Some(ExplainMode::Codegen),
            _ => None,
        };
        if mode.is_some() {
            self.advance();
        }
        let mode = mode.unwrap_or(ExplainMode::Simple);
        Ok(Statement::Explain { mode, statement: self.nested(Self::statement)?.into() })
    }
}
