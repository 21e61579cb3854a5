//! The warehouse directory: the catalog's files, and the folders of databases and managed tables.

use std::collections::BTreeMap;
use std::fmt;

use fulmen_catalog::{Catalog, Folder, ObjectName, Snapshot, Table};
use fulmen_common::settings::WAREHOUSE;
use fulmen_common::{Result, Settings};
use fulmen_storage::format::Options;
use fulmen_storage::store::{Store, join, normalize};

use crate::errors;

/// No table can have this name, and readers of the warehouse pass over it.
const CATALOG_FOLDER: &str = "_fulmen-catalog";
const MAX_NAME_BYTES: usize = 200;

pub(crate) struct Warehouse {
    pub location: String,
    pub catalog: Catalog,
}

struct CatalogFolder {
    store: Store,
    location: String,
}

impl Warehouse {
    /// Touches no file.
    pub fn new(settings: &Settings) -> Result<Self> {
        let location = normalize(settings.text(&WAREHOUSE))?;
        let store = Store::new(&Options::new(&BTreeMap::new(), settings));
        let folder = CatalogFolder { store, location: join(&location, CATALOG_FOLDER) };
        Ok(Self { location, catalog: Catalog::new(Box::new(folder)) })
    }

    pub fn database_location<'a>(&'a self, snapshot: &'a Snapshot, database: &str) -> Result<&'a str> {
        let database = snapshot.database(database).ok_or_else(|| errors::no_database(database))?;
        Ok(database.location.as_deref().unwrap_or(&self.location))
    }

    /// A folder for a managed table. Its usual one may still belong to a table that was renamed but not moved.
    pub fn table_location(&self, snapshot: &Snapshot, name: &ObjectName) -> Result<String> {
        let usual = join(self.database_location(snapshot, &name.database)?, &name.name);
        let holds = |table: &Table| table.files().is_some_and(|files| files.managed && files.location == usual);
        let taken = snapshot.tables(&name.database).any(|(other, table)| other != name.name && holds(table));
        Ok(if taken { format!("{usual}-{}", Table::fresh_id()) } else { usual })
    }
}

/// Names become folders, so these characters also keep them inside the warehouse.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(errors::INVALID_NAME.error(format!(
        "`{name}` cannot name a database or a table. Use up to {MAX_NAME_BYTES} ASCII letters, digits and underscores."
    )))
}

impl fmt::Display for CatalogFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.location)
    }
}

impl Folder for CatalogFolder {
    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.store.read(&join(&self.location, name))?.map(Vec::from))
    }

    fn create(&self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        self.store.put_new(&join(&self.location, name), bytes)
    }

    fn replace(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.store.put(&join(&self.location, name), bytes)
    }
}
