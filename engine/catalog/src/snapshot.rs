//! The catalog's contents at one version, and the changes that lead to the next.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Database, Function, Partition, PartitionValues, Table};

/// It exists from the start.
pub const DEFAULT_DATABASE: &str = "default";

pub type Partitions = BTreeMap<PartitionValues, Partition>;

/// The name of a table, a view or a function.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectName {
    pub database: String,
    pub name: String,
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`.`{}`", self.database, self.name)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// One that exists keeps its contents.
    PutDatabase(String, Database),
    DropDatabase(String),
    /// The partitions stay if the id does.
    PutTable(ObjectName, Arc<Table>),
    DropTable(ObjectName),
    RenameTable(ObjectName, ObjectName),
    PutPartitions(ObjectName, Vec<(PartitionValues, Partition)>),
    DropPartitions(ObjectName, Vec<PartitionValues>),
    PutFunction(ObjectName, Arc<Function>),
    DropFunction(ObjectName),
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    databases: BTreeMap<String, Arc<Contents>>,
}

#[derive(Clone, Debug, Default)]
struct Contents {
    database: Database,
    tables: BTreeMap<String, (Arc<Table>, Arc<Partitions>)>,
    functions: BTreeMap<String, Arc<Function>>,
}

impl Default for Snapshot {
    fn default() -> Self {
        let database = Database { comment: Some("default database".into()), ..Database::default() };
        Self { databases: [(DEFAULT_DATABASE.into(), Contents { database, ..Contents::default() }.into())].into() }
    }
}

impl Snapshot {
    pub fn databases(&self) -> impl Iterator<Item = (&str, &Database)> {
        self.databases.iter().map(|(name, contents)| (name.as_str(), &contents.database))
    }

    pub fn database(&self, name: &str) -> Option<&Database> {
        self.databases.get(name).map(|contents| &contents.database)
    }

    pub fn tables(&self, database: &str) -> impl Iterator<Item = (&str, &Arc<Table>)> {
        let tables = self.databases.get(database).into_iter().flat_map(|contents| &contents.tables);
        tables.map(|(name, (table, _))| (name.as_str(), table))
    }

    pub fn table(&self, name: &ObjectName) -> Option<&Arc<Table>> {
        self.entry(name).map(|(table, _)| table)
    }

    pub fn partitions(&self, table: &ObjectName) -> Arc<Partitions> {
        self.entry(table).map(|(_, partitions)| partitions.clone()).unwrap_or_default()
    }

    pub fn functions(&self, database: &str) -> impl Iterator<Item = (&str, &Arc<Function>)> {
        let functions = self.databases.get(database).into_iter().flat_map(|contents| &contents.functions);
        functions.map(|(name, function)| (name.as_str(), function))
    }

    pub fn function(&self, name: &ObjectName) -> Option<&Arc<Function>> {
        self.databases.get(&name.database)?.functions.get(&name.name)
    }

    fn entry(&self, name: &ObjectName) -> Option<&(Arc<Table>, Arc<Partitions>)> {
        self.databases.get(&name.database)?.tables.get(&name.name)
    }

    fn contents_mut(&mut self, name: &ObjectName) -> Option<&mut Contents> {
        self.databases.get_mut(&name.database).map(Arc::make_mut)
    }

    fn partitions_mut(&mut self, name: &ObjectName) -> Option<&mut Partitions> {
        Some(Arc::make_mut(&mut self.contents_mut(name)?.tables.get_mut(&name.name)?.1))
    }

    /// `None` if the change needs something that is missing.
    pub(crate) fn apply(&mut self, change: Change) -> Option<()> {
        match change {
            Change::PutDatabase(name, database) => {
                Arc::make_mut(self.databases.entry(name).or_default()).database = database;
            }
            Change::DropDatabase(name) => drop(self.databases.remove(&name)?),
            Change::PutTable(name, table) => {
                let tables = &mut self.contents_mut(&name)?.tables;
                let partitions = tables.remove(&name.name).filter(|(old, _)| old.id == table.id).map(|old| old.1);
                tables.insert(name.name, (table, partitions.unwrap_or_default()));
            }
            Change::DropTable(name) => drop(self.contents_mut(&name)?.tables.remove(&name.name)?),
            Change::RenameTable(from, to) => {
                let entry = self.contents_mut(&from)?.tables.remove(&from.name)?;
                self.contents_mut(&to)?.tables.insert(to.name, entry);
            }
            Change::PutPartitions(name, added) => self.partitions_mut(&name)?.extend(added),
            Change::DropPartitions(name, dropped) => {
                let partitions = self.partitions_mut(&name)?;
                for values in &dropped {
                    partitions.remove(values);
                }
            }
            Change::PutFunction(name, function) => {
                drop(self.contents_mut(&name)?.functions.insert(name.name, function))
            }
            Change::DropFunction(name) => drop(self.contents_mut(&name)?.functions.remove(&name.name)?),
        }
        Some(())
    }

    /// The changes that make this from an empty catalog.
    pub(crate) fn as_changes(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        for (database, contents) in &self.databases {
            let named = |name: &String| ObjectName { database: database.clone(), name: name.clone() };
            changes.push(Change::PutDatabase(database.clone(), contents.database.clone()));
            for (name, (table, partitions)) in &contents.tables {
                changes.push(Change::PutTable(named(name), table.clone()));
                if !partitions.is_empty() {
                    changes.push(Change::PutPartitions(named(name), (**partitions).clone().into_iter().collect()));
                }
            }
            let functions = contents.functions.iter();
            changes.extend(functions.map(|(name, function)| Change::PutFunction(named(name), function.clone())));
        }
        changes
    }
}
