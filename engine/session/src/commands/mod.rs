//! Statements other than queries.

mod alter_table;
mod analyze;
mod caching;
mod columns;
mod create_table;
mod databases;
mod drop;
mod insert;
mod insert_columns;
mod partitions;
mod settings;
mod views;
mod writer;

use fulmen_ast::{ExplainMode, Statement};
use fulmen_common::{DataType, Error, Field, Result};
use tokio_util::sync::CancellationToken;
pub use writer::{SaveMode, SaveTarget, Writer};

use crate::catalog::Context;
use crate::reports::text;
use crate::{Query, Session, errors};

pub enum Outcome {
    /// Analyzed, and not yet run.
    Query(Query),
    /// The rows that a command gave. It has taken effect.
    Command(Query),
}

impl Outcome {
    pub fn into_query(self) -> Query {
        let (Self::Query(query) | Self::Command(query)) = self;
        query
    }
}

impl Session {
    /// Analyzes a query, or carries out a command.
    pub fn sql(&self, statement: &str, cancel: &CancellationToken) -> Result<Outcome> {
        self.execute(self.parse(statement, &crate::Arguments::default())?, cancel)
    }

    pub fn execute(&self, statement: Statement, cancel: &CancellationToken) -> Result<Outcome> {
        let context = self.context(cancel);
        let done = |outcome: Result<()>| outcome.map(|()| Query::constant(&[], Vec::new()));
        let rows = match statement {
            Statement::Query(relation) => return Ok(Outcome::Query(context.query(context.plan(&relation)?))),
            Statement::Routine(statement) => context.routine_statement(statement),
            Statement::Database(statement) => done(context.database_statement(statement)),
            Statement::CreateTable(table) => done(context.create_table_statement(*table)),
            Statement::CreateView(view) => done(context.create_view(*view)),
            Statement::CreateFileView { name, or_replace, global, format, options, schema } => {
                done(context.create_file_view(&name, (format, options, schema), global, or_replace))
            }
            Statement::Alter { name, view, action } => done(context.alter(&name, view, *action)),
            Statement::Drop { name, view, if_exists } => done(context.drop_table(&name, view, if_exists)),
            Statement::Insert(inserts) => done(context.insert_all(inserts)),
            Statement::Truncate { table, partition } => done(context.truncate(&table, &partition)),
            Statement::RowOperation { table, operation } => match context.find(&table)? {
                crate::catalog::Found::Stored(_, entry)
                    if entry.files().is_some_and(|files| files.provider.eq_ignore_ascii_case("delta")) =>
                {
                    Err(Error::unsupported(format_args!("{operation} on a Delta table")))
                }
                _ => Err(errors::table_operation(errors::quoted(&table), operation)),
            },
            Statement::Analyze { table, partition, scope } => done(context.analyze_table(&table, &partition, &scope)),
            Statement::AnalyzeTables { database, scope } => done(context.analyze_tables(database.as_deref(), &scope)),
            Statement::Cache(statement) => done(context.cache_statement(statement)),
            Statement::Show(show) => context.show(show),
            Statement::Describe(describe) => context.describe(describe),
            Statement::Set { key, value } => context
                .check_not_variable(&key)
                .and_then(|()| self.set_and_show(key.strip_prefix("hivevar:").unwrap_or(&key), &value)),
            Statement::SetTimeZone(zone) => context.set_time_zone(zone),
            Statement::ShowSettings { verbose: true, .. } => Ok(self.describe_settings()),
            Statement::ShowSettings { key, verbose: false } => Ok(self.show_settings(key.as_deref())),
            Statement::Reset { key } => done(self.reset(key.as_deref())),
            Statement::Explain { mode, statement } => {
                let plan = context.explain(*statement, mode)?;
                Ok(Query::constant(&[Field::new("plan", DataType::String, true)], vec![vec![text(plan)]]))
            }
        };
        rows.map(Outcome::Command)
    }
}

impl Context<'_> {
    /// A command is not carried out. Its name comes first, and then the plans of its queries.
    fn explain(&self, statement: Statement, mode: ExplainMode) -> Result<String> {
        let (command, queries) = match statement {
            Statement::Query(relation) => return self.query(self.plan(&relation)?).explain(mode, &self.cancel),
            _ if mode == ExplainMode::Analyze => return Err(Error::unsupported("EXPLAIN ANALYZE of a command")),
            Statement::Insert(inserts) => (
                "Insert".to_owned(),
                inserts.into_iter().map(|insert| self.inserted_rows(insert)).collect::<Result<_>>()?,
            ),
            Statement::CreateTable(table) => match &table.contents {
                fulmen_ast::TableContents::Query(query) => ("CreateTableAsSelect".to_owned(), vec![self.plan(query)?]),
                _ => ("CreateTable".to_owned(), Vec::new()),
            },
            Statement::CreateView(view) => ("CreateView".to_owned(), vec![self.plan(&view.query.relation)?]),
            other => (format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect(), Vec::new()),
        };
        let mut text = format!("== Command ==\n{command}\n");
        for plan in queries {
            text = text + "\n" + &self.query(plan).explain(mode, &self.cancel)?;
        }
        Ok(text)
    }
}
