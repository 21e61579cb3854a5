//! `DataFrame.write`.

use fulmen_ast::{CreateTable, Insert, InsertTable, InsertTarget, Name, Relation, TableClauses, TableContents};
use fulmen_common::settings::DEFAULT_SOURCE;
use fulmen_common::{Condition, ErrorKind, Result};
use fulmen_storage::write::Destination;
pub use fulmen_storage::write::SaveMode;
use tokio_util::sync::CancellationToken;

use crate::catalog::{Context, FileTable};
use crate::{CURRENT_CATALOG, Session, errors};

const NO_PATH: Condition = Condition::new("PATH_NOT_SPECIFIED", "42K05", ErrorKind::IllegalArgument);

pub struct Writer {
    pub rows: Relation,
    pub target: SaveTarget,
    pub mode: SaveMode,
    pub clauses: TableClauses,
}

pub enum SaveTarget {
    /// The clauses' location.
    Files,
    /// `saveAsTable`, which matches columns by name.
    Table(Name),
    /// `insertInto`, which matches them by position.
    ExistingTable(Name),
}

impl Session {
    pub fn save(&self, writer: Writer, cancel: &CancellationToken) -> Result<()> {
        let (context, Writer { rows, target, mode, mut clauses }) = (self.context(cancel), writer);
        let overwrite = matches!(mode, SaveMode::Overwrite);
        match target {
            SaveTarget::Files if clauses.buckets.is_some() => {
                Err(errors::NOT_ALLOWED.error("bucketBy and sortBy need saveAsTable."))
            }
            SaveTarget::Files => {
                let format = clauses.provider.unwrap_or_else(|| context.settings.text(&DEFAULT_SOURCE).to_owned());
                let location = clauses.location.or_else(|| format.eq_ignore_ascii_case("noop").then(String::new));
                let location = location.ok_or_else(|| NO_PATH.error("Give save a path, or set the option `path`."))?;
                let TableClauses { options, partition_by, .. } = clauses;
                let destination =
                    Destination { format, location, options, mode, partition_by, ..Destination::default() };
                context.write(context.plan(&rows)?, &destination).map(drop)
            }
            SaveTarget::ExistingTable(_) if clauses.buckets.is_some() || !clauses.partition_by.is_empty() => {
                Err(errors::PARTITION_BY_INSERT_INTO.error("insertInto uses the table's own partitions and buckets."))
            }
            SaveTarget::ExistingTable(name) => {
                // As in Spark, only a Delta table takes notice of the writer's options.
                if !context.file_table(&name, "insertInto").is_ok_and(|table| table.is_delta()) {
                    clauses.options.clear();
                }
                let table = InsertTable { name, overwrite, options: clauses.options, ..InsertTable::default() };
                context.insert_all(vec![Insert { target: InsertTarget::Table(table), query: rows }])
            }
            SaveTarget::Table(name) => {
                let stored = context.object_name(&name)?;
                let entry = context.snapshot()?.table(&stored).filter(|entry| entry.files().is_some()).cloned();
                let replaces_schema = clauses
                    .options
                    .extract_if(.., |key, _| key.eq_ignore_ascii_case("overwriteSchema"))
                    .any(|(_, value)| value.eq_ignore_ascii_case("true"));
                if let (SaveMode::Append | SaveMode::Overwrite, Some(entry)) = (mode, entry) {
                    let table = FileTable::new(stored, entry)?;
                    let stays_delta = clauses.provider.as_ref().is_none_or(|given| given.eq_ignore_ascii_case("delta"));
                    if table.is_delta() && stays_delta && !(overwrite && replaces_schema) {
                        return context.write_delta(table, &rows, mode, clauses);
                    } else if !overwrite {
                        return context.append(&table, rows, clauses);
                    }
                }
                let (if_not_exists, contents) = (matches!(mode, SaveMode::Ignore), TableContents::Query(rows));
                context.create_table(CreateTable { name, if_not_exists, replace: overwrite, contents, clauses })
            }
        }
    }
}

impl Context<'_> {
    /// The table's own log decides which columns and partitions it takes.
    fn write_delta(&self, table: FileTable, rows: &Relation, mode: SaveMode, clauses: TableClauses) -> Result<()> {
        let fulmen_catalog::Files { provider: format, location, mut options, .. } = table.files;
        options.extend(clauses.options);
        let destination = Destination {
            format,
            location,
            options,
            mode,
            partition_by: clauses.partition_by,
            ..Destination::default()
        };
        self.write(self.plan(rows)?, &destination).map(drop)
    }

    /// The writer must describe the table as it is.
    fn append(&self, table: &FileTable, rows: Relation, clauses: TableClauses) -> Result<()> {
        let (plan, files) = (self.plan(&rows)?, &table.files);
        let same = |left: &[String], right: &[String]| {
            left.iter().map(|name| self.normal(name)).eq(right.iter().map(|name| self.normal(name)))
        };
        let same_buckets = match (&clauses.buckets, &files.buckets) {
            (Some(given), Some(own)) => {
                given.count == i64::from(own.count)
                    && same(&given.columns, &own.columns)
                    && same(&given.sort_by, &own.sort_by)
            }
            (given, own) => given.is_none() && own.is_none(),
        };
        let provider = clauses.provider.as_deref().unwrap_or(self.settings.text(&DEFAULT_SOURCE));
        let differences = [
            (!provider.eq_ignore_ascii_case(&files.provider), "format"),
            (
                clauses
                    .location
                    .as_ref()
                    .map(|given| self.location(given))
                    .transpose()?
                    .is_some_and(|given| given != files.location),
                "location",
            ),
            (plan.output().len() != table.fields.len(), "number of columns"),
            (!same(&clauses.partition_by, &files.partition_by), "partition columns"),
            (!same_buckets, "buckets"),
        ];
        if let Some((_, what)) = differences.iter().find(|(differs, _)| *differs) {
            return Err(
                errors::NOT_ALLOWED.error(format!("The rows to append and {} differ in their {what}.", table.name))
            );
        }
        let name = vec![CURRENT_CATALOG.into(), table.name.database.clone(), table.name.name.clone()];
        let target = InsertTarget::Table(InsertTable {
            name,
            by_name: true,
            options: clauses.options,
            ..InsertTable::default()
        });
        self.insert_all(vec![Insert { target, query: fulmen_analyzer::embed_plan(plan) }])
    }
}
