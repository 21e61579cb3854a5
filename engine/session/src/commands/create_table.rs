//! `CREATE TABLE`, from columns, a query or another table.

use std::sync::Arc;

use fulmen_ast::{self as ast, CreateTable, TableClauses, TableContents};
use fulmen_catalog::{Buckets, Change, Files, ObjectName, Partition, Snapshot, Table, TableKind};
use fulmen_common::settings::{DEFAULT_SOURCE, OVERWRITING_CTAS};
use fulmen_common::{Collation, DataType, Field, Result};
use fulmen_plan::{Column, NamedExpr, Plan};
use fulmen_storage::store::relative;
use fulmen_storage::write::{Destination, SaveMode};
use fulmen_storage::{TableSource, can_partition_by, format};

use super::views::check_binary_collation;
use crate::catalog::{Context, Found, check_name, schema};
use crate::errors;
use crate::reports::CLUSTERING_COLUMNS;

const MAX_BUCKETS: i64 = 100_000;

impl Context<'_> {
    pub(super) fn create_table_statement(&self, table: CreateTable) -> Result<()> {
        let is_delta = table.clauses.provider.as_ref().is_some_and(|provider| provider.eq_ignore_ascii_case("delta"));
        if table.replace && !is_delta {
            return Err(errors::table_operation(self.object_name(&table.name)?, "REPLACE TABLE"));
        }
        self.create_table(table)
    }

    pub(super) fn create_table(&self, table: CreateTable) -> Result<()> {
        let CreateTable { name, if_not_exists, replace, contents, mut clauses } = table;
        let (name, snapshot) = (self.object_name(&name)?, self.snapshot()?);
        let database = snapshot.database(&name.database).ok_or_else(|| errors::no_database(&name.database))?;
        check_name(&name.name)?;
        let collation = clauses.collation.take().or_else(|| database.collation.clone());
        let collation = collation.map(|name| Collation::parse(&name)).transpose()?.map(|normal| normal.to_string());
        let like =
            if let TableContents::Like(source) = &contents { self.copy_clauses(source, &mut clauses)? } else { vec![] };
        let provider = clauses.provider.take().unwrap_or_else(|| self.settings.text(&DEFAULT_SOURCE).to_owned());
        let is_delta = provider.eq_ignore_ascii_case("delta");
        let format = (!is_delta).then(|| format::named(&provider)).transpose()?;
        let location = match &clauses.location {
            Some(location) => self.location(location)?,
            None => self.warehouse().table_location(&snapshot, &name)?,
        };
        let (managed, options) = (clauses.location.is_none(), std::mem::take(&mut clauses.options));
        let mut files = Files { provider, location, managed, options, ..Files::default() };
        let is_taken = |snapshot: &Snapshot| match snapshot.table(&name) {
            Some(old) if replace && old.files().is_some() => Ok(false),
            Some(_) if !if_not_exists => Err(errors::table_exists(&name)),
            old => Ok(old.is_some()),
        };

        let (mut fields, mut rows) = match contents {
            TableContents::Like(_) => (like, None),
            TableContents::Columns(_) if if_not_exists && is_taken(&snapshot)? => return Ok(()),
            TableContents::Columns(columns) if columns.is_empty() => (self.inferred(&files, &mut clauses)?, None),
            TableContents::Columns(columns) => {
                let column = |column| self.column(column, &files.provider, collation.as_deref());
                (columns.iter().map(column).collect::<Result<_>>()?, None)
            }
            TableContents::Query(query) => {
                check_binary_collation(collation.as_deref())?;
                let plan = self.plan(&query)?;
                let field = |column: &Column| schema::nullable(&schema::declared(&column.field()));
                (plan.output().iter().map(field).collect(), Some(plan))
            }
        };
        self.check_distinct_fields(&fields)?;
        self.lay_out(&mut files, &fields, &clauses)?;
        let rank = |name: &str| files.partition_by.iter().position(|column| column == name).filter(|_| !is_delta);
        fields.sort_by_key(|field| rank(&field.name));
        if let Some(format) = format {
            let data = fields.iter().filter(|field| rank(&field.name).is_none() && field.data_type != DataType::Null);
            format::check_types(format, &data.map(schema::exposed).collect::<Vec<_>>())?;
        }
        if is_taken(&snapshot)? {
            return Ok(());
        }
        let old = snapshot.table(&name).and_then(|old| old.files());
        let is_vacant = self.is_vacant(&files)?;
        if !is_vacant
            && (managed && old.is_none_or(|old| old.location != files.location)
                || rows.is_some() && !replace && !self.settings.flag(&OVERWRITING_CTAS))
        {
            // They may be those of a table that another driver has created meanwhile.
            if is_taken(&*self.warehouse().catalog.snapshot()?)? {
                return Ok(());
            }
            let message = format!("The table {name} cannot be created in {}, which holds files.", files.location);
            return Err(errors::LOCATION_EXISTS.error(message));
        }
        if is_delta && rows.is_none() && (is_vacant || replace) {
            rows = Some(Plan::empty(fields.iter().map(|field| Column::of(&schema::exposed(field))).collect()));
        }
        let mut properties = clauses.properties;
        properties.extend(self.clustering(&fields, &clauses.cluster_by)?.map(|json| (CLUSTERING_COLUMNS.into(), json)));
        let entry = Table {
            id: Table::fresh_id(),
            schema: schema::to_json(&fields)?,
            comment: clauses.comment,
            collation,
            properties,
            created_millis: self.now_millis(),
            kind: TableKind::Files(files.clone()),
        };
        let register = |entry: Table| {
            let entry = Arc::new(entry);
            let before = self.commit(|snapshot| {
                snapshot.database(&name.database).ok_or_else(|| errors::no_database(&name.database))?;
                Ok(if is_taken(snapshot)? { Vec::new() } else { vec![Change::PutTable(name.clone(), entry.clone())] })
            })?;
            is_taken(&before).map(|taken| !taken)
        };
        let Some(rows) = rows else {
            return if register(entry)? && managed {
                self.store(&files.options).create_directory(&files.location)
            } else {
                Ok(())
            };
        };
        if old.is_some() && !is_delta && self.tables_read_by(&rows).contains(&name) {
            return Err(errors::OVERWRITE_TABLE.error(format!("The query reads {name}, and so cannot replace it.")));
        }
        // Taking the name first keeps two drivers from writing into one folder. A table that is replaced has it already.
        let incomplete = Table { kind: TableKind::Files(Files { incomplete: true, ..files.clone() }), ..entry.clone() };
        if old.is_none() && !register(incomplete)? {
            return Ok(());
        }
        let holder = snapshot.table(&name).map_or(&entry.id, |old| &old.id).clone();
        match self.fill(&name, &holder, entry, &fields, rows) {
            Ok(before) if old.is_some_and(|old| old.location != files.location) => {
                self.delete_files_apart_from(Some(&files.location), &before, &name)
            }
            Ok(_) => Ok(()),
            Err(error) if old.is_none() => self.release(&name, &holder).and(Err(error)),
            Err(error) => Err(error),
        }
    }

    /// Writes a new table's rows, and puts it in the place of the entry whose id is `holder`.
    fn fill(
        &self,
        name: &ObjectName,
        holder: &str,
        entry: Table,
        fields: &[Field],
        rows: Plan,
    ) -> Result<Arc<Snapshot>> {
        let (entry, output) = (Arc::new(entry), rows.output());
        let files = entry.files().cloned().unwrap_or_default();
        let column =
            |field: &Field| output.iter().find(|column| column.name == field.name).map(NamedExpr::pass_through);
        let tracks_partitions = !files.partition_by.is_empty() && !files.provider.eq_ignore_ascii_case("delta");
        let mut destination = Destination {
            format: files.provider,
            location: files.location,
            options: files.options,
            mode: SaveMode::Overwrite,
            fields: Some(fields.iter().map(schema::exposed).collect()),
            partition_by: files.partition_by,
            dynamic_overwrite: Some(false),
            ..Destination::default()
        };
        destination.options.insert("overwriteSchema".into(), "true".into());
        let written = self.write(rows.project(fields.iter().filter_map(column).collect()), &destination)?;
        let partition = Partition { created_millis: self.now_millis(), ..Partition::default() };
        let partitions: Vec<_> = written.partitions.into_iter().map(|values| (values, partition.clone())).collect();
        self.commit(|snapshot| {
            snapshot.table(name).filter(|table| table.id == holder).ok_or_else(|| errors::no_table(name))?;
            let added = tracks_partitions.then(|| Change::PutPartitions(name.clone(), partitions.clone()));
            Ok([Change::PutTable(name.clone(), entry.clone())].into_iter().chain(added).collect())
        })
    }

    /// Gives up the name that a failed statement took.
    fn release(&self, name: &ObjectName, id: &str) -> Result<()> {
        let holds = |snapshot: &Snapshot| snapshot.table(name).is_some_and(|table| table.id == id);
        let before =
            self.commit(|snapshot| Ok(holds(snapshot).then(|| Change::DropTable(name.clone())).into_iter().collect()))?;
        if holds(&before) { self.delete_files(&before, name) } else { Ok(()) }
    }

    /// Whether the location holds no data.
    pub(super) fn is_vacant(&self, files: &Files) -> Result<bool> {
        let is_marker = |path: &str| {
            relative(path, &files.location).is_some_and(|name| name == "_SUCCESS" || name.starts_with('.'))
        };
        Ok(self.store(&files.options).list(&files.location)?.iter().all(|file| is_marker(&file.path)))
    }

    /// The columns of the files that lie at a new table's location.
    fn inferred(&self, files: &Files, clauses: &mut TableClauses) -> Result<Vec<Field>> {
        if !clauses.partition_by.is_empty() || clauses.buckets.is_some() {
            return Err(
                errors::NOT_ALLOWED.error("A table that is given no columns is given no partitions or buckets.")
            );
        }
        let paths = if files.managed { Vec::new() } else { vec![files.location.clone()] };
        let source =
            TableSource { format: files.provider.clone(), paths, options: files.options.clone(), schema: None };
        let table = fulmen_storage::open_table(&source, &self.settings, fulmen_functions::library())?;
        clauses.partition_by = table.fields[table.data_fields..].iter().map(|field| field.name.to_string()).collect();
        Ok(fulmen_analyzer::scan(table.into())
            .output()
            .iter()
            .map(|column| schema::declared(&column.field()))
            .collect())
    }

    /// The columns for `CREATE TABLE .. LIKE`.
    fn copy_clauses(&self, source: &[String], clauses: &mut TableClauses) -> Result<Vec<Field>> {
        let source = self.find(source)?;
        if let Found::Stored(_, table) = &source
            && let Some(files) = table.files().cloned()
        {
            if clauses.provider.is_none() {
                (clauses.provider, clauses.options) = (Some(files.provider), files.options);
            }
            clauses.partition_by = files.partition_by;
            clauses.buckets = files.buckets.map(|Buckets { count, columns, sort_by }| ast::Buckets {
                count: count.into(),
                columns,
                sort_by,
            });
        }
        Ok(self.fields_of(&source)?.iter().map(schema::nullable).collect())
    }

    fn defined_columns(&self, fields: &[Field], names: &[String]) -> Result<Vec<String>> {
        self.check_distinct(names.iter().map(String::as_str))?;
        let defined =
            |name: &String| match self.position(fields, name) {
                Some(position) => Ok(fields[position].name.to_string()),
                None => Err(errors::COLUMN_NOT_DEFINED
                    .error(format!("The table has no column `{name}` to arrange its rows by."))),
            };
        names.iter().map(defined).collect()
    }

    /// Checks and sets the partition and bucket columns.
    fn lay_out(&self, files: &mut Files, fields: &[Field], clauses: &TableClauses) -> Result<()> {
        if !clauses.cluster_by.is_empty() && (!clauses.partition_by.is_empty() || clauses.buckets.is_some()) {
            let condition = if clauses.partition_by.is_empty() {
                errors::CLUSTERED_AND_BUCKETED
            } else {
                errors::CLUSTERED_AND_PARTITIONED
            };
            return Err(condition.error("CLUSTER BY goes with neither partitions nor buckets."));
        }
        files.partition_by = self.defined_columns(fields, &clauses.partition_by)?;
        let is_partition = |name: &str| files.partition_by.iter().any(|column| column == name);
        if !fields.is_empty() && files.partition_by.len() == fields.len() {
            return Err(errors::ALL_PARTITION_COLUMNS.error("A table needs a column that is not a partition column."));
        }
        if let Some(Field { name, data_type, .. }) =
            fields.iter().find(|field| is_partition(&field.name) && !can_partition_by(&field.data_type))
        {
            return Err(
                errors::PARTITION_TYPE.error(format!("`{name}`, a {}, cannot be a partition column.", data_type.sql()))
            );
        }
        let Some(ast::Buckets { count, columns, sort_by }) = &clauses.buckets else { return Ok(()) };
        if !(1..=MAX_BUCKETS).contains(count) {
            return Err(errors::BUCKET_COUNT.error(format!("A table has 1 to {MAX_BUCKETS} buckets, not {count}.")));
        }
        let (columns, sort_by) = (self.defined_columns(fields, columns)?, self.defined_columns(fields, sort_by)?);
        if let Some(name) = columns.iter().chain(&sort_by).find(|name| is_partition(name)) {
            return Err(
                errors::NOT_ALLOWED.error(format!("The partition column `{name}` cannot also arrange buckets."))
            );
        }
        files.buckets = Some(Buckets { count: *count as u32, columns, sort_by });
        Ok(())
    }

    /// The value of the property that holds the `CLUSTER BY` columns.
    pub(super) fn clustering(&self, fields: &[Field], columns: &[ast::Name]) -> Result<Option<String>> {
        let mut columns = columns.to_vec();
        for top in columns.iter_mut().filter_map(|column| column.first_mut()) {
            *top = self.defined_columns(fields, std::slice::from_ref(top))?.concat();
        }
        Ok((!columns.is_empty()).then(|| serde_json::json!(columns).to_string()))
    }
}
