//! Reading and extending the log.
//!
//! Log files are never deleted: a driver that is far behind could otherwise create one of them again, and so believe
//! that it had committed. The checkpoint only spares a new driver from reading them all.

use std::fmt::Display;
use std::sync::Arc;

use fulmen_common::{Condition, Error, ErrorKind, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Change, Snapshot};

/// Stamped on every file. A driver refuses a catalog of any other version.
pub const FORMAT_VERSION: u32 = 1;

const CHECKPOINT: &str = "checkpoint.json";
const COMMITS_PER_CHECKPOINT: u64 = 32;

const UNREADABLE: Condition = Condition::new("CORRUPTED_CATALOG", "XX001", ErrorKind::Execution);

/// Where the catalog's files lie. Names are relative to it.
pub trait Folder: Display + Send + Sync {
    fn read(&self, name: &str) -> Result<Option<Vec<u8>>>;

    /// Makes the whole file appear at once, unless it exists. Says whether it did.
    fn create(&self, name: &str, bytes: Vec<u8>) -> Result<bool>;

    /// Makes the whole file appear at once.
    fn replace(&self, name: &str, bytes: Vec<u8>) -> Result<()>;
}

/// A log file, or the checkpoint, which repeats the number and id of the last commit that it includes.
#[derive(Serialize, Deserialize)]
struct Commit {
    format_version: u32,
    number: u64,
    id: String,
    changes: Vec<Change>,
}

#[derive(Clone, Default)]
struct Head {
    /// Of the last commit, counting from 1.
    number: u64,
    id: String,
    snapshot: Arc<Snapshot>,
}

pub struct Catalog {
    folder: Box<dyn Folder>,
    head: Mutex<Head>,
    /// Keeps one driver's sessions from racing each other.
    committing: Mutex<()>,
}

fn log_file(number: u64) -> String {
    format!("log/{number:020}.json")
}

impl Catalog {
    /// Touches no file.
    pub fn new(folder: Box<dyn Folder>) -> Self {
        Self { folder, head: Mutex::default(), committing: Mutex::default() }
    }

    /// Includes every commit that any driver has finished.
    pub fn snapshot(&self) -> Result<Arc<Snapshot>> {
        Ok(self.latest()?.snapshot)
    }

    /// Makes the changes that `decide` wants, all or none, and returns the snapshot that it saw. `decide` is called
    /// again whenever another driver commits first.
    pub fn commit(&self, mut decide: impl FnMut(&Snapshot) -> Result<Vec<Change>>) -> Result<Arc<Snapshot>> {
        let _turn = self.committing.lock();
        loop {
            let before = self.latest()?;
            let changes = decide(&before.snapshot)?;
            if changes.is_empty() {
                return Ok(before.snapshot);
            }
            let id = uuid::Uuid::new_v4().to_string();
            let commit = Commit { format_version: FORMAT_VERSION, number: before.number + 1, id, changes };
            let (name, bytes) = (log_file(commit.number), encode(&commit)?);
            let mut after = before.clone();
            self.advance(&mut after, commit, &name)?;
            // A store that repeats a request may report the file that it has just created as another's.
            if self.folder.create(&name, bytes)? || self.is_in_log(&after)? {
                if after.number.is_multiple_of(COMMITS_PER_CHECKPOINT) {
                    // The commit stands without it, and the next checkpoint makes up for this one.
                    let _ = self.write_checkpoint(&after);
                }
                *self.head.lock() = after;
                return Ok(before.snapshot);
            }
        }
    }

    fn latest(&self) -> Result<Head> {
        let mut head = self.head.lock().clone();
        // Somebody may have deleted the warehouse, or put another in its place.
        if head.number == 0 || !self.is_in_log(&head)? {
            head = self.read_checkpoint()?;
        }
        loop {
            let name = log_file(head.number + 1);
            match self.read(&name)? {
                Some(commit) if commit.number == head.number + 1 => self.advance(&mut head, commit, &name)?,
                Some(_) => return Err(self.unreadable(&name, "it holds another commit's number")),
                None => break,
            }
        }
        *self.head.lock() = head.clone();
        Ok(head)
    }

    /// Every statement asks this, so it does not parse what may be a large file.
    fn is_in_log(&self, head: &Head) -> Result<bool> {
        let bytes = self.folder.read(&log_file(head.number))?.unwrap_or_default();
        Ok(bytes.split(|&byte| byte == b'"').any(|text| text == head.id.as_bytes()))
    }

    fn advance(&self, head: &mut Head, commit: Commit, name: &str) -> Result<()> {
        let snapshot = Arc::make_mut(&mut head.snapshot);
        let applied = commit.changes.into_iter().try_for_each(|change| snapshot.apply(change));
        (head.number, head.id) = (commit.number, commit.id);
        applied.ok_or_else(|| self.unreadable(name, "it changes something that does not exist"))
    }

    fn read_checkpoint(&self) -> Result<Head> {
        let mut head = Head::default();
        if let Some(checkpoint) = self.read(CHECKPOINT)? {
            self.advance(&mut head, checkpoint, CHECKPOINT)?;
        }
        Ok(head)
    }

    fn write_checkpoint(&self, head: &Head) -> Result<()> {
        let Head { number, id, snapshot } = head.clone();
        let checkpoint = Commit { format_version: FORMAT_VERSION, number, id, changes: snapshot.as_changes() };
        self.folder.replace(CHECKPOINT, encode(&checkpoint)?)
    }

    fn read(&self, name: &str) -> Result<Option<Commit>> {
        #[derive(Deserialize)]
        struct Stamp {
            format_version: u32,
        }
        let Some(bytes) = self.folder.read(name)? else { return Ok(None) };
        let Stamp { format_version } = serde_json::from_slice(&bytes).map_err(|cause| self.unreadable(name, cause))?;
        if format_version != FORMAT_VERSION {
            return Err(Error::unsupported(format_args!(
                "the catalog in {}, which has format version {format_version}; this release reads version \
                 {FORMAT_VERSION}",
                self.folder
            )));
        }
        serde_json::from_slice(&bytes).map(Some).map_err(|cause| self.unreadable(name, cause))
    }

    fn unreadable(&self, name: &str, cause: impl Display) -> Error {
        UNREADABLE.error(format!("Cannot read the catalog's file {}/{name}: {cause}.", self.folder))
    }
}

/// Refuses what could not be read back, such as a type nested too deeply, which would lock everyone out.
fn encode(commit: &Commit) -> Result<Vec<u8>> {
    let bytes = serde_json::to_vec(commit).map_err(Error::internal)?;
    match serde_json::from_slice::<Commit>(&bytes) {
        Ok(_) => Ok(bytes),
        Err(cause) => Err(Error::unsupported(format_args!("storing this in the catalog: {cause}"))),
    }
}
