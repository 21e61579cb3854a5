//! Makes a commit of many files atomic for Fulmen's readers.
//!
//! ```text
//! journal: pending ─► publish the new files ─► journal: committed ─► remove the old files ─► remove the journal
//!          readers skip the new files                   readers skip the old files
//! ```

use std::collections::{BTreeSet, HashSet};

use fulmen_common::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::listing::is_hidden;
use crate::store::{Store, access_error, ancestors, file_name, is_local, join, relative};

/// In the table's directory, and only while a commit is unfinished.
pub(crate) const DIRECTORY: &str = "_fulmen_commits";
const FORMAT_VERSION: u32 = 1;

/// Paths are relative to the table's directory if they lie in it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Journal {
    version: u32,
    pub committed: bool,
    added: Vec<String>,
    removed: Vec<String>,
}

impl Journal {
    pub fn new(root: &str, added: &[String], removed: &[String]) -> Self {
        let shorten =
            |paths: &[String]| paths.iter().map(|path| relative(path, root).unwrap_or(path).to_owned()).collect();
        Self { version: FORMAT_VERSION, committed: false, added: shorten(added), removed: shorten(removed) }
    }

    pub fn save(&self, path: &str, store: &Store) -> Result<()> {
        store.put(path, serde_json::to_vec(self).map_err(Error::internal)?)
    }

    /// The journals of a table, each with its path.
    fn all(root: &str, store: &Store) -> Result<Vec<(String, Self)>> {
        let mut journals = Vec::new();
        for file in store.list(&join(root, DIRECTORY))?.iter().filter(|file| !is_hidden(file_name(&file.path))) {
            let Some(bytes) = store.read(&file.path)?.filter(|bytes| !bytes.is_empty()) else { continue };
            let journal: Self = serde_json::from_slice(&bytes).map_err(|cause| access_error(&file.path, cause))?;
            if journal.version != FORMAT_VERSION {
                return Err(Error::unsupported(format_args!(
                    "version {} of the journal {}",
                    journal.version, file.path
                )));
            }
            journals.push((file.path.to_string(), journal));
        }
        Ok(journals)
    }

    fn hidden(&self, root: &str) -> impl Iterator<Item = String> {
        let paths = if self.committed { &self.removed } else { &self.added };
        paths.iter().map(move |path| if is_absolute(path) { path.clone() } else { join(root, path) })
    }
}

fn is_absolute(path: &str) -> bool {
    is_local(path) || path.contains("://")
}

/// Finishes the commits that were cut short after their decisive step. A journal never has a file outside its table
/// removed: such a one stays, and goes on hiding it.
pub(super) fn recover(root: &str, store: &Store) -> Result<()> {
    for (path, journal) in Journal::all(root, store)?.into_iter().filter(|(_, journal)| journal.committed) {
        let hidden: HashSet<_> = journal.hidden(root).collect();
        let inside = store.list(root)?.into_iter().map(|file| file.path.to_string());
        store.remove(&inside.filter(|path| hidden.contains(path)).collect::<Vec<_>>())?;
        if !journal.removed.iter().any(|path| is_absolute(path)) {
            remove(&path, store)?;
        }
    }
    Ok(())
}

pub(super) fn remove(path: &str, store: &Store) -> Result<()> {
    store.remove(&[path.to_owned()])?;
    if let Some(directory) = crate::store::parent(path).filter(|directory| is_local(directory)) {
        // It stays if another job has a journal.
        let _ = std::fs::remove_dir(directory);
    }
    Ok(())
}

/// The files that unfinished commits keep from readers.
pub(crate) struct Hidden(HashSet<String>);

impl Hidden {
    pub fn read(roots: &BTreeSet<String>, store: &Store) -> Result<Self> {
        let mut hidden = HashSet::new();
        for root in roots {
            Journal::all(root, store)?.iter().for_each(|(_, journal)| hidden.extend(journal.hidden(root)));
        }
        Ok(Self(hidden))
    }

    pub fn contains(&self, path: &str) -> bool {
        !self.0.is_empty() && ancestors(path).any(|path| self.0.contains(path))
    }
}
