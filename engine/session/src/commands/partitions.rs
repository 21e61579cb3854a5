//! The partitions that the catalog lists for a table.

use std::collections::BTreeSet;

use fulmen_ast::PartitionSpec;
use fulmen_catalog::{Change, Partition, PartitionValues, Partitions, Snapshot};
use fulmen_common::{DataType, Error, Field, Result};
use fulmen_functions::{StorePolicy, without_lengths};
use fulmen_plan::{Expr, Value};
use fulmen_storage::format::Options;
use fulmen_storage::store::{is_local, join};
use fulmen_storage::{find_partitions, partition_path};

use crate::catalog::{Context, FileTable};
use crate::errors;

/// For each partition column, the value that a statement gives it, if any.
pub(crate) struct Selection(pub Vec<Option<Option<String>>>);

impl Selection {
    pub fn matches(&self, values: &[Option<String>]) -> bool {
        self.0.iter().zip(values).all(|(wanted, value)| wanted.as_ref().is_none_or(|wanted| wanted == value))
    }

    /// The values up to the first that is missing.
    pub fn prefix(&self) -> PartitionValues {
        self.0.iter().map_while(Clone::clone).collect()
    }

    pub fn is_prefix(&self) -> bool {
        self.prefix().len() == self.0.iter().flatten().count()
    }

    pub fn is_full(&self) -> bool {
        self.0.iter().all(Option::is_some)
    }
}

impl FileTable {
    pub(crate) fn no_partition(&self, values: &[Option<String>]) -> Error {
        let path = partition_path(&self.files.partition_by, values);
        errors::PARTITIONS_NOT_FOUND.error(format!("{} has no partition {path}.", self.name))
    }

    fn partition_exists(&self, values: &[Option<String>]) -> Error {
        let path = partition_path(&self.files.partition_by, values);
        errors::PARTITIONS_EXIST.error(format!("{} already has the partition {path}.", self.name))
    }

    fn check_partitioned(&self) -> Result<()> {
        match self.tracks_partitions() {
            true => Ok(()),
            false => Err(errors::NOT_PARTITIONED.error(format!("The catalog lists no partitions for {}.", self.name))),
        }
    }

    /// Changes to its partitions, which outdate its statistics.
    pub(super) fn repartitioned(
        &self,
        snapshot: &Snapshot,
        dropped: Vec<PartitionValues>,
        added: Vec<(PartitionValues, Partition)>,
    ) -> Result<Vec<Change>> {
        let dropped = (!dropped.is_empty()).then(|| Change::DropPartitions(self.name.clone(), dropped));
        let added = (!added.is_empty()).then(|| Change::PutPartitions(self.name.clone(), added));
        Ok([self.edited(snapshot, |files| files.statistics = None)?, dropped, added].into_iter().flatten().collect())
    }
}

impl Context<'_> {
    /// What a partition column holds in the partition that has this text.
    pub(super) fn partition_value(&self, field: &Field, text: Option<&str>) -> Result<Expr> {
        let text = Expr::literal(text.map_or(Value::Null, |text| Value::String(text.into())), DataType::String);
        let typer = self.store_typer()?;
        typer.store(typer.cast(text, &without_lengths(&field.data_type))?, field, StorePolicy::Ansi, false)
    }

    /// Values get the spelling that a write gives them, so that `01` and `1` are one integer.
    pub(crate) fn selection(
        &self,
        fields: &[Field],
        partition_by: &[String],
        spec: &PartitionSpec,
    ) -> Result<Selection> {
        let mut selection = vec![None; partition_by.len()];
        for (column, value) in spec {
            let place = partition_by.iter().position(|name| self.same(name, column)).zip(self.position(fields, column));
            let (slot, field) = place
                .ok_or_else(|| errors::PARTITIONS_NOT_FOUND.error(format!("`{column}` is not a partition column.")))?;
            let Some(value) = value else { continue };
            let given =
                self.text_of(self.constant(value.clone())?)?.filter(|text| text != "__HIVE_DEFAULT_PARTITION__");
            if given.as_deref() == Some("") {
                return Err(errors::INVALID_PARTITION_SPEC.error(format!("The value of `{column}` is empty.")));
            }
            selection[slot] = Some(self.text_of(self.partition_value(&fields[field], given.as_deref())?)?);
        }
        Ok(Selection(selection))
    }

    fn selected(&self, table: &FileTable, spec: &PartitionSpec) -> Result<Selection> {
        table.check_partitioned()?;
        self.selection(&table.fields, &table.files.partition_by, spec)
    }

    /// The values of the one partition that `spec` must name.
    pub(crate) fn full_values(&self, table: &FileTable, spec: &PartitionSpec) -> Result<PartitionValues> {
        let selection = self.selected(table, spec)?;
        if !selection.is_full() {
            let message =
                format!("Give a value to each of the partition columns {}.", table.files.partition_by.join(", "));
            return Err(errors::INVALID_PARTITION_SPEC.error(message));
        }
        Ok(selection.prefix())
    }

    /// A relative location lies in the table's.
    fn partition_folder(&self, table: &FileTable, given: &str) -> Result<String> {
        let is_absolute = given.trim().is_empty() || given.starts_with('/') || given.contains(":/");
        if is_absolute { self.location(given) } else { self.location(&join(&table.files.location, given)) }
    }

    pub(super) fn new_partition(&self, location: Option<String>) -> Partition {
        Partition { location, created_millis: self.now_millis(), statistics: None }
    }

    pub(super) fn add_partitions(
        &self,
        table: &FileTable,
        given: &[(PartitionSpec, Option<String>)],
        if_not_exists: bool,
    ) -> Result<()> {
        let mut wanted = Partitions::new();
        for (spec, location) in given {
            let location = location.as_ref().map(|given| self.partition_folder(table, given)).transpose()?;
            wanted.insert(self.full_values(table, spec)?, self.new_partition(location));
        }
        self.commit(|snapshot| {
            let existing = snapshot.partitions(&table.name);
            let (old, new): (Vec<_>, Vec<_>) =
                wanted.clone().into_iter().partition(|(values, _)| existing.contains_key(values));
            if let Some((values, _)) = old.first().filter(|_| !if_not_exists) {
                return Err(table.partition_exists(values));
            }
            let store = self.store(&table.files.options);
            new.iter().try_for_each(|(values, partition)| {
                store.create_directory(&table.partition_location(values, partition))
            })?;
            table.repartitioned(snapshot, Vec::new(), new)
        })
        .map(drop)
    }

    /// A spec may name only some of the columns. A managed table's files are deleted.
    pub(super) fn drop_partitions(&self, table: &FileTable, specs: &[PartitionSpec], if_exists: bool) -> Result<()> {
        let selections = specs.iter().map(|spec| self.selected(table, spec)).collect::<Result<Vec<_>>>()?;
        let is_dropped = |values: &PartitionValues| selections.iter().any(|selection| selection.matches(values));
        let before = self.commit(|snapshot| {
            let existing = snapshot.partitions(&table.name);
            match selections.iter().find(|selection| !existing.keys().any(|values| selection.matches(values))) {
                Some(missing) if !if_exists => Err(table.no_partition(&missing.prefix())),
                _ => table.repartitioned(
                    snapshot,
                    existing.keys().filter(|values| is_dropped(values)).cloned().collect(),
                    Vec::new(),
                ),
            }
        })?;
        let (store, partitions) = (self.store(&table.files.options), before.partitions(&table.name));
        let mut deleted = partitions.iter().filter(|(values, _)| table.files.managed && is_dropped(values));
        deleted.try_for_each(|(values, partition)| {
            self.remove_folder(&store, &table.partition_location(values, partition))
        })
    }

    pub(super) fn set_partition_location(&self, table: &FileTable, spec: &PartitionSpec, location: &str) -> Result<()> {
        let (values, location) = (self.full_values(table, spec)?, self.partition_folder(table, location)?);
        self.commit(|snapshot| {
            snapshot.partitions(&table.name).get(&values).ok_or_else(|| table.no_partition(&values))?;
            table.repartitioned(
                snapshot,
                Vec::new(),
                vec![(values.clone(), self.new_partition(Some(location.clone())))],
            )
        })
        .map(drop)
    }

    pub(super) fn rename_partition(&self, table: &FileTable, from: &PartitionSpec, to: &PartitionSpec) -> Result<()> {
        let (from, to) = (self.full_values(table, from)?, self.full_values(table, to)?);
        let renamed = |snapshot: &Snapshot| match snapshot.partitions(&table.name) {
            partitions if partitions.contains_key(&to) => Err(table.partition_exists(&to)),
            partitions => partitions.get(&from).cloned().ok_or_else(|| table.no_partition(&from)),
        };
        let decide = |snapshot: &Snapshot, location: Option<&String>| {
            let partition = Partition { location: location.cloned(), ..renamed(snapshot)? };
            table.repartitioned(snapshot, vec![from.clone()], vec![(to.clone(), partition)])
        };
        let old = table.partition_location(&from, &renamed(&*self.snapshot()?)?);
        if !table.files.managed || old != table.usual_location(&from) {
            self.commit(|snapshot| decide(snapshot, Some(&old))).map(drop)
        } else if is_local(&old) {
            self.moving_folder(&table.files, &old, &table.usual_location(&to), |snapshot| decide(snapshot, None))
        } else {
            Err(Error::unsupported("renaming a managed table's partition in an object store"))
        }
    }

    pub(super) fn repair_partitions(&self, table: &FileTable, add: bool, drop: bool) -> Result<()> {
        table.check_partitioned()?;
        let (files, store) = (&table.files, self.store(&table.files.options));
        let mut found = Partitions::new();
        if add {
            let fields = &table.fields[table.fields.len() - files.partition_by.len()..];
            for partition in
                find_partitions(&files.location, &files.partition_by, &Options::new(&files.options, &self.settings))?
            {
                let normal = |(field, text): (&Field, &Option<String>)| {
                    self.text_of(self.partition_value(field, text.as_deref())?)
                };
                let values = fields.iter().zip(&partition.values).map(normal).collect::<Result<Vec<_>>>()?;
                let location = Some(partition.location).filter(|location| *location != table.usual_location(&values));
                if found.insert(values.clone(), self.new_partition(location)).is_some() {
                    return Err(table.partition_exists(&values));
                }
            }
        }
        let mut gone = BTreeSet::new();
        for (values, partition) in self.snapshot()?.partitions(&table.name).iter().filter(|_| drop) {
            if !store.exists(&table.partition_location(values, partition))? {
                gone.insert(values.clone());
            }
        }
        self.commit(|snapshot| {
            let existing = snapshot.partitions(&table.name);
            let new =
                found.clone().into_iter().filter(|(values, _)| !existing.contains_key(values) || gone.contains(values));
            table.repartitioned(snapshot, gone.iter().cloned().collect(), new.collect())
        })
        .map(|_| ())
    }
}
