//! `ANALYZE`, `TRUNCATE`, `REPAIR`, and caching.

use fulmen_ast::{AlterTable, AnalyzeScope, CacheStatement, CreateView, Statement, ViewScope};
use fulmen_common::Result;

use super::errors;
use crate::parser::Parser;

impl Parser<'_> {
    pub(super) fn analyze(&mut self) -> Result<Statement> {
        if self.eat("ANALYZE TABLES") {
            return Ok(Statement::AnalyzeTables { database: self.in_database()?, scope: self.analyze_scope()? });
        }
        self.expect("ANALYZE TABLE")?;
        let (table, partition) = (self.object_name()?, self.open_partition_spec()?);
        Ok(Statement::Analyze { table, partition, scope: self.analyze_scope()? })
    }

    fn analyze_scope(&mut self) -> Result<AnalyzeScope> {
        self.expect("COMPUTE STATISTICS")?;
        Ok(match self.eat_any(&["NOSCAN", "FOR ALL COLUMNS", "FOR COLUMNS"]) {
            Some("NOSCAN") => AnalyzeScope::Size,
            Some("FOR COLUMNS") => AnalyzeScope::Columns(self.list(Self::plain_identifier)?),
            Some(_) => AnalyzeScope::Columns(Vec::new()),
            None if self.peek().is_identifier() => {
                return Err(self.error_at(self.peek(), errors::NOSCAN, "Only NOSCAN or FOR COLUMNS can follow."));
            }
            None => AnalyzeScope::Rows,
        })
    }

    pub(super) fn truncate(&mut self) -> Result<Statement> {
        self.expect("TRUNCATE TABLE")?;
        Ok(Statement::Truncate { table: self.object_name()?, partition: self.partition_spec()? })
    }

    pub(super) fn repair(&mut self) -> Result<Statement> {
        self.eat("MSCK");
        self.expect("REPAIR TABLE")?;
        let name = self.object_name()?;
        let (add, drop) = match self.eat_any(&["ADD PARTITIONS", "DROP PARTITIONS", "SYNC PARTITIONS"]) {
            Some("DROP PARTITIONS") => (false, true),
            mode => (true, mode == Some("SYNC PARTITIONS")),
        };
        Ok(Statement::Alter { name, view: false, action: AlterTable::RepairPartitions { add, drop }.into() })
    }

    pub(super) fn cache_statement(&mut self) -> Result<CacheStatement> {
        Ok(if self.eat("CLEAR CACHE") {
            CacheStatement::Clear
        } else if self.eat("UNCACHE TABLE") {
            CacheStatement::Uncache { if_exists: self.eat("IF EXISTS"), table: self.object_name()? }
        } else if self.eat("REFRESH TABLE") {
            CacheStatement::RefreshTable(self.object_name()?)
        } else if self.eat("REFRESH FUNCTION") {
            CacheStatement::RefreshFunction(self.object_name()?)
        } else if self.eat("REFRESH") {
            if self.remainder().is_empty() {
                return Err(self.expected("a path"));
            }
            CacheStatement::RefreshPath
        } else {
            self.expect("CACHE")?;
            let lazy = self.eat("LAZY");
            self.expect("TABLE")?;
            let (table, options) = (self.object_name()?, self.after("OPTIONS", Self::properties)?.unwrap_or_default());
            let has_query = self.eat("AS") || !self.at_end() && !self.at(";");
            if has_query && table.len() > 1 {
                return Err(self.not_allowed("CACHE TABLE .. AS makes a temporary view, whose name has one part."));
            }
            let query = has_query.then(|| self.view_query()).transpose()?;
            let view = query.map(|query| CreateView::new(table.clone(), ViewScope::Session, query).into());
            CacheStatement::Cache { table, lazy, options, view }
        })
    }
}
