//! `ALTER TABLE` and `ALTER VIEW`.

use fulmen_ast::{AlterTable, ColumnDefinition};
use fulmen_catalog::{Change, Files, ObjectName, Partition, Snapshot, Table, TableKind};
use fulmen_common::{Collation, Error, Result};
use fulmen_storage::format;
use fulmen_storage::store::{is_local, relative};

use super::views::stored_mode;
use crate::catalog::{Context, FileTable, Found, check_name, schema};
use crate::errors::{self, quoted};
use crate::reports::CLUSTERING_COLUMNS;

impl Context<'_> {
    pub(super) fn alter(&self, name: &[String], view: bool, action: AlterTable) -> Result<()> {
        use AlterTable::{Rename, SetProperties, UnsetProperties};
        let found = self.find(name)?;
        let suits_both = matches!(action, Rename(_) | SetProperties(_) | UnsetProperties(_));
        let mismatch = match (view, found.is_view()) {
            (true, false) if suits_both => Some((errors::EXPECT_VIEW_USE_ALTER_TABLE, "a table. Use ALTER TABLE")),
            (true, false) => Some((errors::EXPECT_VIEW, "a table")),
            (false, true) if suits_both => Some((errors::EXPECT_TABLE_USE_ALTER_VIEW, "a view. Use ALTER VIEW")),
            (false, true) => Some((errors::EXPECT_TABLE, "a view")),
            _ => None,
        };
        if let Some((condition, kind)) = mismatch {
            return Err(condition.error(format!("{} is {kind}.", quoted(name))));
        }
        match (action, &found) {
            (AlterTable::SetQuery(query), _) => self.set_view_query(&found, query),
            (Rename(to), Found::Temporary(from, _)) => self.rename_temporary_view(from, &to),
            (_, Found::Temporary(..)) => {
                Err(errors::EXPECT_PERMANENT_VIEW.error(format!("{} is temporary.", quoted(name))))
            }
            (Rename(to), Found::Stored(from, table)) => self.rename(from, table, &to),
            (SetProperties(mut properties), Found::Stored(name, _)) => {
                let comment = properties.remove("comment");
                self.edit_table(name, |table| {
                    table.properties.extend(properties.clone());
                    table.comment = comment.clone().or(table.comment.take());
                    Ok(())
                })
            }
            (UnsetProperties(keys), Found::Stored(name, _)) => self.edit_table(name, |table| {
                table.properties.retain(|key, _| !keys.contains(key));
                table.comment.take_if(|_| keys.iter().any(|key| key == "comment"));
                Ok(())
            }),
            (AlterTable::SetSchemaMode(mode), Found::Stored(name, _)) => self.edit_table(name, |table| {
                if let TableKind::View(view) = &mut table.kind {
                    view.schema_mode = stored_mode(mode);
                }
                Ok(())
            }),
            (action, Found::Stored(name, table)) => {
                self.alter_files(&FileTable::new(name.clone(), table.clone())?, action).map(|()| self.files_changed())
            }
        }
    }

    pub(super) fn edit_table(&self, name: &ObjectName, edit: impl Fn(&mut Table) -> Result<()>) -> Result<()> {
        self.commit(|snapshot| {
            let mut table = Table::clone(snapshot.table(name).ok_or_else(|| errors::no_table(name))?);
            edit(&mut table).map(|()| vec![Change::PutTable(name.clone(), table.into())])
        })
        .map(drop)
    }

    fn alter_files(&self, table: &FileTable, action: AlterTable) -> Result<()> {
        let name = &table.name;
        match action {
            AlterTable::SetComment(comment) => self.edit_table(name, |entry| {
                entry.comment.clone_from(&comment);
                Ok(())
            }),
            AlterTable::SetCollation(collation) => self.edit_table(name, |entry| {
                entry.collation = Some(Collation::parse(&collation)?.to_string());
                Ok(())
            }),
            _ if table.is_delta() => Err(Error::unsupported("this change to a Delta table")),
            AlterTable::SetOptions(options) => {
                let edit = |files: &mut Files| files.options.extend(options.clone());
                self.commit(|snapshot| Ok(table.edited(snapshot, edit)?.into_iter().collect())).map(drop)
            }
            AlterTable::ClusterBy(columns) => self.edit_table(name, |entry| {
                let columns = self.clustering(&table.fields, &columns)?.unwrap_or_else(|| "[]".into());
                entry.properties.insert(CLUSTERING_COLUMNS.into(), columns);
                Ok(())
            }),
            AlterTable::AddColumns(columns) => self.edit_table(name, |entry| self.add_columns(table, entry, &columns)),
            AlterTable::ChangeColumns(changes) => self.edit_table(name, |entry| {
                let mut fields = schema::fields_of(entry)?;
                changes.iter().try_for_each(|change| self.change_column(table, &mut fields, change))?;
                entry.schema = schema::to_json(&fields)?;
                Ok(())
            }),
            AlterTable::SetLocation { partition, location } if partition.is_empty() => {
                self.set_location(table, &self.location(&location)?)
            }
            AlterTable::SetLocation { partition, location } => {
                self.set_partition_location(table, &partition, &location)
            }
            AlterTable::AddPartitions { partitions, if_not_exists } => {
                self.add_partitions(table, &partitions, if_not_exists)
            }
            AlterTable::DropPartitions { partitions, if_exists } => self.drop_partitions(table, &partitions, if_exists),
            AlterTable::RenamePartition { from, to } => self.rename_partition(table, &from, &to),
            AlterTable::RepairPartitions { add, drop } => self.repair_partitions(table, add, drop),
            AlterTable::Unsupported("SET SERDE") => {
                Err(errors::SERDE.error(format!("{name} has a format, not a SerDe.")))
            }
            AlterTable::Unsupported(operation) => Err(errors::table_operation(name, operation)),
            _ => Err(errors::EXPECT_VIEW.error(format!("{name} is a table."))),
        }
    }

    /// They follow the other columns that the files hold.
    fn add_columns(&self, table: &FileTable, entry: &mut Table, columns: &[ColumnDefinition]) -> Result<()> {
        if columns.iter().any(|column| !column.field.nullable) {
            return Err(errors::table_operation(&table.name, "NOT NULL"));
        }
        let column = |column| self.column(column, &table.files.provider, entry.collation.as_deref());
        let added = columns.iter().map(column).collect::<Result<Vec<_>>>()?;
        format::check_types(
            format::named(&table.files.provider)?,
            &added.iter().map(schema::exposed).collect::<Vec<_>>(),
        )?;
        let mut fields = schema::fields_of(entry)?;
        let end = fields.len().saturating_sub(table.files.partition_by.len());
        fields.splice(end..end, added);
        self.check_distinct_fields(&fields)?;
        entry.schema = schema::to_json(&fields)?;
        Ok(())
    }

    /// The partitions stay where they are.
    fn set_location(&self, table: &FileTable, location: &str) -> Result<()> {
        self.commit(|snapshot| {
            let pinned = |(values, partition): (&Vec<_>, &Partition)| {
                (
                    values.clone(),
                    Partition { location: Some(table.partition_location(values, partition)), ..partition.clone() },
                )
            };
            let partitions = Change::PutPartitions(
                table.name.clone(),
                snapshot.partitions(&table.name).iter().map(pinned).collect(),
            );
            let moved = table.edited(snapshot, |files| (files.location, files.statistics) = (location.into(), None))?;
            Ok(moved.into_iter().chain([partitions]).collect())
        })
        .map(drop)
    }

    /// A managed table's folder follows its name, except in an object store, where that would copy every file.
    fn rename(&self, from: &ObjectName, entry: &Table, to: &[String]) -> Result<()> {
        let to = match to {
            [name] => ObjectName { database: from.database.clone(), name: self.normal(name) },
            _ => self.object_name(to)?,
        };
        if to.database != from.database {
            return Err(errors::RENAME_DATABASE.error(format!("{from} cannot move to the database `{}`.", to.database)));
        }
        check_name(&to.name)?;
        let check = |snapshot: &Snapshot| match (
            snapshot.table(from).filter(|table| table.id == entry.id),
            snapshot.table(&to),
        ) {
            (None, _) => Err(errors::no_table(from)),
            (_, Some(_)) => Err(errors::table_exists(&to)),
            _ => Ok(Change::RenameTable(from.clone(), to.clone())),
        };
        let snapshot = self.snapshot()?;
        check(&snapshot)?;
        let location = self.warehouse().table_location(&snapshot, &to)?;
        let moves = |files: &&Files| {
            files.managed && is_local(&files.location) && is_local(&location) && !self.holds_warehouse(&files.location)
        };
        let Some(files) = entry.files().filter(moves) else {
            return self.commit(|snapshot| Ok(vec![check(snapshot)?])).map(drop);
        };
        let table = FileTable::new(from.clone(), entry.clone().into())?;
        self.moving_folder(files, &files.location, &location, |snapshot| {
            let moved = |(values, partition): (&Vec<_>, &Partition)| {
                let inside = relative(partition.location.as_deref()?, &files.location)?;
                Some((
                    values.clone(),
                    Partition { location: Some(format!("{location}/{inside}")), ..partition.clone() },
                ))
            };
            let partitions =
                Change::PutPartitions(from.clone(), snapshot.partitions(from).iter().filter_map(moved).collect());
            let entry = table.edited(snapshot, |files| files.location.clone_from(&location))?;
            Ok(entry.into_iter().chain([partitions, check(snapshot)?]).collect())
        })
    }

    /// Renames a local folder and commits, or else renames it back.
    pub(super) fn moving_folder(
        &self,
        files: &Files,
        from: &str,
        to: &str,
        decide: impl FnMut(&Snapshot) -> Result<Vec<Change>>,
    ) -> Result<()> {
        let store = self.store(&files.options);
        if !store.list(to)?.is_empty() {
            return Err(errors::LOCATION_EXISTS.error(format!("The files cannot move to {to}, which holds others.")));
        }
        store.remove_all(to)?;
        store.create_directory(from)?;
        store.rename_directory(from, to)?;
        let committed = self.commit(decide).map(drop).or_else(|error| store.rename_directory(to, from).and(Err(error)));
        self.files_changed();
        committed
    }
}
