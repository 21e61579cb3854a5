//! `DROP TABLE` and `DROP VIEW`.

use fulmen_catalog::{Change, ObjectName, Snapshot};
use fulmen_common::Result;
use fulmen_storage::store::{Store, relative};

use crate::catalog::{Context, Found};
use crate::errors::{self, quoted};

impl Context<'_> {
    /// As in Spark, `DROP TABLE` also drops a view.
    pub(super) fn drop_table(&self, name: &[String], view: bool, if_exists: bool) -> Result<()> {
        let missing = || if if_exists { Ok(()) } else { Err(errors::no_table(quoted(name))) };
        let Some(found) = self.names().find(name)? else { return missing() };
        if view && !found.is_view() {
            return Err(errors::WRONG_COMMAND.error(format!("{} is a table. Use DROP TABLE.", quoted(name))));
        }
        self.forget_cached(name);
        match found {
            Found::Temporary(address, _) => {
                self.session.change_views(address.global, |views| views.remove(&address.name));
                Ok(())
            }
            Found::Stored(name, _) => {
                let before = self.commit(|snapshot| match snapshot.table(&name) {
                    Some(table) if !view || table.view().is_some() => Ok(vec![Change::DropTable(name.clone())]),
                    _ => missing().map(|()| Vec::new()),
                })?;
                if view { Ok(()) } else { self.delete_files(&before, &name) }
            }
        }
    }

    /// Deletes the files of a table that has left the catalog, if it was managed.
    pub(super) fn delete_files(&self, before: &Snapshot, name: &ObjectName) -> Result<()> {
        self.delete_files_apart_from(None, before, name)
    }

    /// Leaves the folders that hold `kept` or lie in it.
    pub(super) fn delete_files_apart_from(
        &self,
        kept: Option<&str>,
        before: &Snapshot,
        name: &ObjectName,
    ) -> Result<()> {
        let Some(files) = before.table(name).and_then(|table| table.files()).filter(|files| files.managed) else {
            return Ok(());
        };
        let (store, partitions) = (self.store(&files.options), before.partitions(name));
        let elsewhere = partitions.values().filter_map(|partition| partition.location.as_ref());
        let is_apart =
            |folder: &&String| kept.is_none_or(|kept| relative(kept, folder).or(relative(folder, kept)).is_none());
        let mut folders = elsewhere.chain([&files.location]).filter(is_apart);
        let removed = folders.try_for_each(|folder| self.remove_folder(&store, folder));
        self.files_changed();
        removed
    }

    /// Never the warehouse or a folder around it, wherever a table has been pointed.
    pub(super) fn remove_folder(&self, store: &Store, folder: &str) -> Result<()> {
        if self.holds_warehouse(folder) { Ok(()) } else { store.remove_all(folder) }
    }

    pub(super) fn holds_warehouse(&self, folder: &str) -> bool {
        relative(&self.warehouse().location, folder).is_some()
    }
}
