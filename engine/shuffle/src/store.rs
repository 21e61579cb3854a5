//! The shuffle files that one executor holds.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use fulmen_common::Result;
use fulmen_common::folder::PrivateFolder;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::MapOutput;
use crate::file::{Segments, ShuffleFile};
use crate::writer::failed;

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
    folder: PrivateFolder,
}

impl Store {
    /// Makes a private folder under `parent`.
    pub fn create(parent: &Path) -> Result<Self> {
        let folder = fs::create_dir_all(parent).and_then(|()| PrivateFolder::new_in(parent, "shuffle"));
        Ok(Self { jobs: Mutex::default(), folder: folder.map_err(|error| failed(parent, error))? })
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
