//! `INSERT` and `TRUNCATE`.

use std::collections::BTreeSet;

use fulmen_analyzer::Catalog;
use fulmen_ast::{self as ast, Insert, InsertTable, InsertTarget, PartitionSpec};
use fulmen_common::settings::PARTITION_OVERWRITE_MODE;
use fulmen_common::{Field, Result};
use fulmen_plan::{Column, Plan};
use fulmen_storage::write::{self, Destination, SaveMode, Written};

use super::partitions::Selection;
use crate::catalog::{Body, Context, FileTable, Found, schema};
use crate::errors::{self, quoted};

/// An `INSERT` that has been analyzed.
struct Prepared {
    rows: Plan,
    destination: Destination,
    target: Target,
}

enum Target {
    Table { table: Box<FileTable>, selection: Selection, if_not_exists: bool },
    FileView(Found),
    Directory,
}

impl Context<'_> {
    pub(super) fn write(&self, rows: Plan, destination: &Destination) -> Result<Written> {
        if matches!(destination.mode, SaveMode::Overwrite)
            && !destination.format.eq_ignore_ascii_case("noop")
            && self.holds_warehouse(&self.location(&destination.location)?)
        {
            return Err(
                errors::NOT_ALLOWED.error(format!("Overwriting {} would delete the warehouse.", destination.location))
            );
        }
        let run = |plan| self.query(plan).collect(&self.cancel);
        let written = write::write(rows, destination, &self.settings, fulmen_functions::library(), run);
        self.files_changed();
        written
    }

    /// Nothing is written unless all of them are valid.
    pub(super) fn insert_all(&self, inserts: Vec<Insert>) -> Result<()> {
        let prepared = inserts.into_iter().map(|insert| self.prepare(insert)).collect::<Result<Vec<_>>>()?;
        prepared.into_iter().try_for_each(|insert| self.run_insert(insert))
    }

    pub(super) fn inserted_rows(&self, insert: Insert) -> Result<Plan> {
        self.prepare(insert).map(|prepared| prepared.rows)
    }

    fn prepare(&self, Insert { target, query }: Insert) -> Result<Prepared> {
        let insert = match target {
            InsertTarget::Table(insert) => insert,
            InsertTarget::Directory { location, format, options } => {
                let destination =
                    Destination { format, location, options, mode: SaveMode::Overwrite, ..Destination::default() };
                return Ok(Prepared { rows: self.plan(&query)?, destination, target: Target::Directory });
            }
        };
        let found = self.find(&insert.name)?;
        if let Found::Temporary(_, view) = &found
            && let Body::Fixed { read: Some(read), .. } = &view.body
        {
            let (rows, destination) = self.insert_into_files(&insert, query, read, &view.fields)?;
            return Ok(Prepared { rows, destination, target: Target::FileView(found) });
        }
        let table = self.file_table(&insert.name, "INSERT")?;
        let fields = self.fields_of(&found)?;
        let (rows, selection) = self.conform(&insert, query, &fields, &table.files.partition_by)?;
        let mut destination = self.destination(&table, &fields, &selection, insert.overwrite)?;
        destination.options.extend(insert.options);
        let option = destination.options.iter().find(|(key, _)| key.eq_ignore_ascii_case("partitionOverwriteMode"));
        let mode = option.map_or(self.settings.text(&PARTITION_OVERWRITE_MODE), |(_, mode)| mode);
        let dynamic = mode.eq_ignore_ascii_case("dynamic") && !selection.is_full();
        destination.dynamic_overwrite = Some(dynamic);
        if insert.overwrite && !dynamic && !table.is_delta() && self.tables_read_by(&rows).contains(&table.name) {
            return Err(
                errors::OVERWRITE_TABLE.error(format!("The query reads {}, and so cannot overwrite it.", table.name))
            );
        }
        let target = Target::Table { table: table.into(), selection, if_not_exists: insert.if_not_exists };
        Ok(Prepared { rows, destination, target })
    }

    fn insert_into_files(
        &self,
        insert: &InsertTable,
        query: ast::Relation,
        read: &ast::Read,
        fields: &[Field],
    ) -> Result<(Plan, Destination)> {
        let [location] = &read.paths[..] else {
            return Err(errors::UNSUPPORTED_INSERT.error(format!("{} does not read one folder.", quoted(&insert.name))));
        };
        let listed = self.names().read(&ast::Read { schema: Some(fields.to_vec()), ..read.clone() })?;
        let partition_by: Vec<_> =
            listed.fields[listed.data_fields..].iter().map(|field| field.name.to_string()).collect();
        let (rows, selection) = self.conform(insert, query, fields, &partition_by)?;
        let destination = Destination {
            format: read.format.clone(),
            location: location.clone(),
            options: read.options.clone(),
            mode: if insert.overwrite { SaveMode::Overwrite } else { SaveMode::Append },
            partition_by,
            static_partition: selection.prefix(),
            ..Destination::default()
        };
        Ok((rows, destination))
    }

    fn destination(
        &self,
        table: &FileTable,
        fields: &[Field],
        selection: &Selection,
        overwrite: bool,
    ) -> Result<Destination> {
        let files = table.files.clone();
        Ok(Destination {
            format: files.provider,
            location: files.location,
            options: files.options,
            mode: if overwrite { SaveMode::Overwrite } else { SaveMode::Append },
            fields: Some(fields.iter().map(schema::exposed).collect()),
            partition_by: files.partition_by,
            static_partition: selection.prefix(),
            dynamic_overwrite: Some(false),
            partitions: table.located(&self.snapshot()?.partitions(&table.name)),
        })
    }

    fn run_insert(&self, Prepared { rows, destination, target }: Prepared) -> Result<()> {
        let (table, selection) = match target {
            Target::Directory => return self.write(rows, &destination).map(drop),
            Target::FileView(view) => return self.write(rows, &destination).and_then(|_| self.refresh_view(&view)),
            Target::Table { table, selection, if_not_exists } => {
                if if_not_exists && self.snapshot()?.partitions(&table.name).contains_key(&selection.prefix()) {
                    return Ok(());
                }
                (table, selection)
            }
        };
        let listed = self.snapshot()?.partitions(&table.name);
        let written = self.write(rows, &destination)?;
        // A partition that the statement names in full exists even without rows.
        let named = selection.is_full().then(|| selection.prefix());
        let filled: BTreeSet<_> =
            written.partitions.into_iter().chain(named).filter(|_| table.tracks_partitions()).collect();
        let empties = matches!(destination.mode, SaveMode::Overwrite) && !written.dynamic;
        self.commit(|snapshot| {
            let existing = snapshot.partitions(&table.name);
            let emptied =
                listed.keys().filter(|values| empties && selection.matches(values) && !filled.contains(*values));
            let added = filled.iter().filter_map(|values| match existing.get(values) {
                Some(old) => {
                    old.statistics.as_ref().map(|_| (values.clone(), self.new_partition(old.location.clone())))
                }
                None => Some((values.clone(), self.new_partition(None))),
            });
            table.repartitioned(snapshot, emptied.cloned().collect(), added.collect())
        })?;
        self.files_changed();
        Ok(())
    }

    /// The partitions stay, without rows.
    pub(super) fn truncate(&self, name: &[String], spec: &PartitionSpec) -> Result<()> {
        let table = self.file_table(name, "TRUNCATE TABLE")?;
        if !table.files.managed && !table.is_delta() {
            return Err(
                errors::TRUNCATE_EXTERNAL.error(format!("The external table {} cannot be truncated.", table.name))
            );
        }
        let selection = self.selection(&table.fields, &table.files.partition_by, spec)?;
        let partitions = self.snapshot()?.partitions(&table.name);
        if table.tracks_partitions() && selection.is_full() && !partitions.contains_key(&selection.prefix()) {
            return Err(table.no_partition(&selection.prefix()));
        }
        let whole = |values: &Vec<Option<String>>| Selection(values.iter().cloned().map(Some).collect());
        let parts = match selection.is_prefix() {
            true => vec![selection],
            false => partitions.keys().filter(|values| selection.matches(values)).map(whole).collect(),
        };
        let fields = self.fields_of(&Found::Stored(table.name.clone(), table.entry.clone()))?;
        for part in &parts {
            let nothing = Plan::empty(fields.iter().map(|field| Column::of(&schema::exposed(field))).collect());
            self.write(nothing, &self.destination(&table, &fields, part, true)?)?;
        }
        self.commit(|snapshot| table.repartitioned(snapshot, Vec::new(), Vec::new())).map(drop)
    }
}
