//! Tables of files, and the plans that read them.

use std::sync::Arc;

use fulmen_catalog::{Change, Files, ObjectName, Partition, Partitions, Properties, Snapshot, Table, TableKind};
use fulmen_common::settings::READ_SIDE_PADDING;
use fulmen_common::{Error, Field, Result};
use fulmen_functions::{fold, without_lengths};
use fulmen_plan::{Column, NamedExpr, Node, Plan, Value, absent};
use fulmen_storage::store::join;
use fulmen_storage::{TableSource, open_partitioned, open_table, partition_path};

use super::{CURRENT_CATALOG, Context, Found, Names, schema};
use crate::errors::{self, quoted};

/// A table of the catalog, as a statement found it.
pub(crate) struct FileTable {
    pub name: ObjectName,
    pub entry: Arc<Table>,
    pub files: Files,
    /// With their declared types.
    pub fields: Vec<Field>,
}

impl FileTable {
    pub fn new(name: ObjectName, entry: Arc<Table>) -> Result<Self> {
        let files = entry.files().cloned().ok_or_else(|| errors::EXPECT_TABLE.error(format!("{name} is a view.")))?;
        if files.incomplete {
            return Err(errors::INCOMPLETE_TABLE.error(format!(
                "The statement that creates {name} has not finished. If its driver has died, drop the table."
            )));
        }
        Ok(Self { fields: schema::fields_of(&entry)?, name, entry, files })
    }

    /// Such a table has a log of its own, which knows its columns and partitions.
    pub fn is_delta(&self) -> bool {
        self.files.provider.eq_ignore_ascii_case("delta")
    }

    pub fn tracks_partitions(&self) -> bool {
        !self.files.partition_by.is_empty() && !self.is_delta()
    }

    pub fn usual_location(&self, values: &[Option<String>]) -> String {
        join(&self.files.location, &partition_path(&self.files.partition_by, values))
    }

    pub fn partition_location(&self, values: &[Option<String>], partition: &Partition) -> String {
        partition.location.clone().unwrap_or_else(|| self.usual_location(values))
    }

    pub fn located(&self, partitions: &Partitions) -> Vec<fulmen_storage::Partition> {
        let located = |(values, partition): (&Vec<_>, _)| fulmen_storage::Partition {
            location: self.partition_location(values, partition),
            values: values.clone(),
        };
        partitions.iter().map(located).collect()
    }

    /// Its entry in a later snapshot, unless it has been dropped or replaced since.
    pub fn entry_in<'s>(&self, snapshot: &'s Snapshot) -> Result<&'s Table> {
        let current = snapshot.table(&self.name).filter(|table| table.id == self.entry.id);
        current.map(|table| &**table).ok_or_else(|| errors::no_table(&self.name))
    }

    /// The change, if any, that `edit` makes to its entry in a snapshot.
    pub fn edited(&self, snapshot: &Snapshot, edit: impl FnOnce(&mut Files)) -> Result<Option<Change>> {
        let current = self.entry_in(snapshot)?;
        let mut table = current.clone();
        if let TableKind::Files(files) = &mut table.kind {
            edit(files);
        }
        Ok((table != *current).then(|| Change::PutTable(self.name.clone(), table.into())))
    }
}

fn scan_name(name: &ObjectName) -> String {
    format!("{CURRENT_CATALOG}.{}.{}", name.database, name.name)
}

/// The catalog's table that a scan reads.
fn scanned(plan: &Plan) -> Option<ObjectName> {
    let Node::Scan(scan) = &plan.node else { return None };
    let (database, name) = scan.table.name.strip_prefix(CURRENT_CATALOG)?.strip_prefix('.')?.split_once('.')?;
    Some(ObjectName { database: database.into(), name: name.into() })
}

impl Context<'_> {
    /// The table that a statement needs, where a view will not do.
    pub fn file_table(&self, name: &[String], statement: &str) -> Result<FileTable> {
        match self.find(name)? {
            Found::Stored(name, table) if table.files().is_some() => FileTable::new(name, table),
            _ => Err(errors::EXPECT_TABLE.error(format!("{statement} needs a table, but {} is a view.", quoted(name)))),
        }
    }

    pub fn tables_read_by(&self, plan: &Plan) -> Vec<ObjectName> {
        let mut tables = Vec::new();
        plan.visit(&mut |plan| tables.extend(scanned(plan)));
        tables
    }
}

impl Names<'_> {
    /// Lists the table's files as they are now.
    pub fn open(&self, table: &FileTable) -> Result<Arc<fulmen_plan::Table>> {
        let Files { provider, location, options, partition_by, .. } = table.files.clone();
        let mut source = TableSource { format: provider, paths: vec![location], options, schema: None };
        let mut opened = if table.is_delta() {
            open_table(&source, self.settings, fulmen_functions::library())?
        } else {
            source.schema = Some(table.fields.iter().map(|field| self.field_to_read(field)).collect::<Result<_>>()?);
            let partitions = table.located(&self.context.snapshot()?.partitions(&table.name));
            open_partitioned(&source, &partition_by, &partitions, self.settings, fulmen_functions::library())?
        };
        opened.name = scan_name(&table.name).into();
        Ok(opened.into())
    }

    fn field_to_read(&self, declared: &Field) -> Result<Field> {
        let mut field = schema::exposed(declared);
        if let Some(text) = schema::fact(declared, schema::EXISTS_DEFAULT) {
            let default = self.context.constant(self.context.parse_default(declared, &text)?)?;
            absent::declare(&mut field, &fold(&default)?.unwrap_or(Value::Null))?;
        }
        Ok(field)
    }

    /// Options that name a version are for Delta tables only.
    pub fn table_plan_with(&self, mut table: FileTable, options: &Properties) -> Result<Plan> {
        let travels = options.keys().any(|key| ["versionasof", "timestampasof"].contains(&key.to_lowercase().as_str()));
        if travels && !table.is_delta() {
            return Err(errors::TIME_TRAVEL.error(format!("{} keeps no earlier versions.", table.name)));
        }
        table.files.options.retain(|own, _| !options.keys().any(|key| key.eq_ignore_ascii_case(own)));
        table.files.options.extend(options.clone());
        let mut plan = self.table_plan(&table)?;
        // Under the table's own name, a DataFrame's view would list it again without the options.
        plan.rewrite(&mut |plan| {
            if let Node::Scan(scan) = &mut plan.node {
                Arc::make_mut(&mut scan.table).name = table.name.name.as_str().into();
            }
            Ok(())
        })?;
        Ok(plan)
    }

    pub fn table_plan(&self, table: &FileTable) -> Result<Plan> {
        let scan = fulmen_analyzer::scan(self.open(table)?);
        let (columns, typer) = (scan.output(), self.context.typer());
        let as_declared = |field: &Field| {
            field.data_type == without_lengths(&field.data_type)
                && schema::fact(field, schema::EXISTS_DEFAULT).is_none()
        };
        let names = columns.iter().map(|column| &column.name);
        if table.is_delta()
            || names.eq(table.fields.iter().map(|field| &field.name)) && table.fields.iter().all(as_declared)
        {
            return Ok(scan);
        }
        let column = |field: &Field| {
            let column = columns.iter().rfind(|column| self.context.same(&column.name, &field.name));
            let column = column.ok_or_else(|| Error::internal(format_args!("The files lack `{}`", field.name)))?;
            let padded = match self.settings.flag(&READ_SIDE_PADDING) {
                true => typer.pad_stored(column.expr(), &field.data_type),
                false => column.expr(),
            };
            Ok(NamedExpr { column: Column::of(&schema::exposed(field)), expr: padded })
        };
        Ok(scan.project(table.fields.iter().map(column).collect::<Result<_>>()?))
    }

    /// Makes an analyzed plan read the files that its tables have now.
    pub fn relist(&self, plan: &mut Plan) -> Result<()> {
        plan.rewrite(&mut |plan| {
            let (Some(name), Node::Scan(scan)) = (scanned(plan), &mut plan.node) else { return Ok(()) };
            let entry = self.context.snapshot()?.table(&name).cloned().ok_or_else(|| errors::no_table(&name))?;
            let opened = self.open(&FileTable::new(name.clone(), entry)?)?;
            for column in &mut scan.columns {
                let old = &scan.table.fields[column.field];
                column.field = opened.fields.iter().position(|field| field == old).ok_or_else(|| {
                    errors::VIEW_SCHEMA_CHANGED.error(format!("{name} no longer has the view's column `{}`.", old.name))
                })?;
            }
            scan.table = opened;
            Ok(())
        })
    }
}
