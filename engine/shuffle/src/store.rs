//! The shuffle files that one executor holds.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use fulmen_common::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::MapOutput;
use crate::file::{Segments, ShuffleFile};
use crate::writer::failed;

const FOLDER_PREFIX: &str = "fulmen-shuffle-";
/// Locked for as long as the folder's owner lives.
const LOCK_FILE: &str = "owner.lock";

pub const ALL_PARTITIONS: Range<u32> = 0..u32::MAX;

/// Names one attempt of one task within its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OutputId {
    pub stage: u32,
    pub task: u32,
}

/// Some partitions of one task's output. It is a key into a [`Store`], and no part of it ever reaches a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub job: Arc<str>,
    pub output: OutputId,
    pub partitions: Range<u32>,
}

#[derive(Debug)]
pub struct Store {
    jobs: Mutex<HashMap<String, HashMap<OutputId, Arc<ShuffleFile>>>>,
    folder: TempDir,
    _lock: File,
}

impl Store {
    /// Makes a private folder under `parent`, and removes those that killed processes left there.
    pub fn create(parent: &Path) -> Result<Self> {
        let create = || {
            fs::create_dir_all(parent)?;
            remove_abandoned(parent)?;
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix(FOLDER_PREFIX).permissions(private).tempdir_in(parent)?;
            // The file gets its name once it is locked, or an executor that starts now could find it free.
            let lock = tempfile::NamedTempFile::new_in(&folder)?;
            lock.as_file().lock()?;
            let lock = lock.persist(folder.path().join(LOCK_FILE))?;
            Ok(Self { jobs: Mutex::default(), folder, _lock: lock })
        };
        create().map_err(|error| failed(parent, error))
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn insert(&self, job: &str, id: OutputId, output: MapOutput) {
        if let Some(file) = output.file {
            self.jobs.lock().entry(job.to_owned()).or_default().insert(id, Arc::new(file));
        }
    }

    /// Deletes the job's files, each as soon as its last reader is done.
    pub fn remove_job(&self, job: &str) {
        let files = self.jobs.lock().remove(job);
        drop(files);
    }

    pub fn clear(&self) {
        let files = std::mem::take(&mut *self.jobs.lock());
        drop(files);
    }

    pub(crate) fn open(&self, block: &Block) -> io::Result<Segments> {
        let file = self.jobs.lock().get(&*block.job).and_then(|outputs| outputs.get(&block.output)).cloned();
        let file = file.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "there is no such block"))?;
        Segments::open(file, block.partitions.clone())
    }
}

fn remove_abandoned(parent: &Path) -> io::Result<()> {
    for entry in fs::read_dir(parent)?.flatten() {
        let is_store = entry.file_name().to_string_lossy().starts_with(FOLDER_PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_dir());
        if is_store && File::open(entry.path().join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            // Another executor may be removing it too.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(())
}
