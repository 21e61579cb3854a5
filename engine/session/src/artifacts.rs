//! The files that a client has sent. They lie in a private folder, which goes when its session does.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use fulmen_common::ErrorKind::{IllegalArgument, Runtime};
use fulmen_common::folder::PrivateFolder;
use fulmen_common::{Condition, Error, Result};
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use crate::Session;

const ALREADY_EXISTS: Condition = Condition::new("ARTIFACT_ALREADY_EXISTS", "42713", Runtime);
const CANNOT_STORE: Condition = Condition::new("CANNOT_STORE_ARTIFACT", "58030", Runtime);
const INVALID_PATH: Condition = Condition::new("INVALID_ARTIFACT_PATH", "22023", IllegalArgument);

/// Local data and other blocks, named by their hashes.
const BLOCKS: &str = "cache/";

#[derive(Default)]
pub(crate) struct Artifacts {
    folder: Mutex<Option<Arc<PrivateFolder>>>,
    /// The folder of each name. A session's copy reads the original's files where they are.
    files: Mutex<BTreeMap<String, Arc<PrivateFolder>>>,
}

/// A file that is still arriving. Dropping it deletes it.
pub struct Upload {
    name: String,
    file: NamedTempFile,
    folder: Arc<PrivateFolder>,
}

fn cannot_store(error: std::io::Error) -> Error {
    CANNOT_STORE.error(format!("Cannot keep an artifact in {}: {error}.", std::env::temp_dir().display()))
}

fn check_name(name: &str) -> Result<()> {
    if name.split('/').any(|part| matches!(part, "" | "." | "..") || part.contains(['\\', '\0'])) {
        return Err(INVALID_PATH.error(format!("An artifact's name is a relative path without `..`, unlike '{name}'.")));
    }
    match name.split_once('/') {
        Some(("cache" | "pyfiles" | "files" | "archives", _)) => Ok(()),
        Some(("jars" | "classes", _)) => {
            Err(Error::unsupported("jars and classes, because it has no JVM; write the function in Python or SQL"))
        }
        Some(("forward_to_fs", _)) => Err(Error::unsupported("copying a client's file to the server's file system")),
        _ => Err(INVALID_PATH.error(format!("The artifact '{name}' is not in cache, pyfiles, files or archives."))),
    }
}

impl Artifacts {
    pub fn copy(&self) -> Self {
        Self { folder: Mutex::default(), files: Mutex::new(self.files.lock().clone()) }
    }
}

impl Upload {
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(cannot_store)
    }
}

impl Session {
    pub fn begin_upload(&self, name: String) -> Result<Upload> {
        check_name(&name)?;
        let folder = match &mut *self.artifacts.folder.lock() {
            Some(folder) => folder.clone(),
            none => none.insert(Arc::new(PrivateFolder::new("session").map_err(cannot_store)?)).clone(),
        };
        Ok(Upload { name, file: NamedTempFile::new_in(folder.path()).map_err(cannot_store)?, folder })
    }

    /// A name may be sent again only with the same bytes.
    pub fn finish_upload(&self, Upload { name, file, folder }: Upload) -> Result<()> {
        let mut files = self.artifacts.files.lock();
        if let Some(earlier) = files.get(&name) {
            let read = |path: &std::path::Path| std::fs::read(path).map_err(cannot_store);
            return match name.starts_with(BLOCKS) || read(&earlier.path().join(&name))? == read(file.path())? {
                true => Ok(()),
                false => Err(ALREADY_EXISTS.error(format!("The session has another artifact named '{name}'."))),
            };
        }
        let path = folder.path().join(&name);
        path.parent().map(std::fs::create_dir_all).transpose().map_err(cannot_store)?;
        file.persist(path).map_err(|failure| cannot_store(failure.error))?;
        files.insert(name, folder);
        Ok(())
    }

    pub fn artifact(&self, name: &str) -> Option<PathBuf> {
        self.artifacts.files.lock().get(name).map(|folder| folder.path().join(name))
    }

    /// The names and paths of the artifacts in `pyfiles/`, `files/` and `archives/`. An archive's name may end with
    /// `#` and the folder to unpack it into.
    pub fn artifacts(&self) -> Vec<(String, PathBuf)> {
        let files = self.artifacts.files.lock();
        let added = files.iter().filter(|(name, _)| !name.starts_with(BLOCKS));
        added.map(|(name, folder)| (name.clone(), folder.path().join(name))).collect()
    }
}
