//! Writes a file that stays invisible until the driver publishes it: a local one waits in a hidden directory, and
//! an object is a multipart upload that is not yet completed.

use std::collections::VecDeque;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::sync::Arc;

use fulmen_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::bucket::Bucket;
use super::runtime::Pending;
use super::{join, local, write_error};

/// A local file is open only while this much is added, so a task can write to any number of them.
const LOCAL_BUFFER_BYTES: usize = 1 << 20;
/// A piece of this size goes to a local file without a copy into the buffer.
const UNBUFFERED_BYTES: usize = 128 << 10;
/// An upload has at most 10,000 parts.
const PART_BYTES: usize = 16 << 20;
const PARALLEL_PARTS: usize = 4;

/// A file that was written and is not yet visible.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Staged {
    pub path: String,
    pub size: u64,
    /// The path of the local file, or the upload's id; empty until there is one.
    holder: String,
    parts: Vec<String>,
}

impl Staged {
    pub(super) fn publish(&self, bucket: Option<Arc<Bucket>>) -> Result<()> {
        match bucket {
            Some(bucket) => bucket.complete_upload(&self.path, self.holder.clone(), &self.parts),
            None => local::in_directory(&self.path, || fs::rename(&self.holder, &self.path))
                .map_err(|cause| write_error(&self.path, cause)),
        }
    }

    pub(super) fn discard(&self, bucket: Option<Arc<Bucket>>) {
        match bucket {
            _ if self.holder.is_empty() => {}
            Some(bucket) => bucket.abort_upload(&self.path, self.holder.clone()),
            None => drop(fs::remove_file(&self.holder)),
        }
    }
}

/// Dropping it unfinished discards the file.
pub struct Output {
    bucket: Option<Arc<Bucket>>,
    staged: Staged,
    buffer: Vec<u8>,
    uploading: VecDeque<Pending<String>>,
    /// Whether some bytes have been passed on.
    is_begun: bool,
}

impl Output {
    pub(super) fn new(bucket: Option<Arc<Bucket>>, path: String, staging: &str) -> Self {
        let holder = if bucket.is_some() { String::new() } else { join(staging, &uuid::Uuid::new_v4().to_string()) };
        let staged = Staged { path, holder, ..Staged::default() };
        Self { bucket, staged, buffer: Vec::new(), uploading: VecDeque::new(), is_begun: false }
    }

    /// How many bytes have been appended.
    pub fn position(&self) -> u64 {
        self.staged.size
    }

    pub fn buffered_bytes(&self) -> usize {
        self.buffer.len() + self.uploading.len() * PART_BYTES
    }

    pub fn path(&self) -> &str {
        &self.staged.path
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.staged.size += bytes.len() as u64;
        if self.bucket.is_none() && bytes.len() >= UNBUFFERED_BYTES {
            return self.write_locally(bytes);
        }
        self.buffer.extend_from_slice(bytes);
        let limit = if self.bucket.is_some() { PART_BYTES } else { LOCAL_BUFFER_BYTES };
        if self.buffer.len() >= limit { self.pass_on() } else { Ok(()) }
    }

    /// Adds the buffer to the local file, and then `more`.
    fn write_locally(&mut self, more: &[u8]) -> Result<()> {
        let is_new = !std::mem::replace(&mut self.is_begun, true);
        let file = OpenOptions::new().append(true).create_new(is_new).open(&self.staged.holder);
        let outcome = file.and_then(|mut file| file.write_all(&self.buffer).and_then(|()| file.write_all(more)));
        self.buffer.clear();
        outcome.map_err(|cause| write_error(&self.staged.path, cause))
    }

    fn pass_on(&mut self) -> Result<()> {
        let Some(bucket) = self.bucket.clone() else { return self.write_locally(&[]) };
        if !std::mem::replace(&mut self.is_begun, true) {
            self.staged.holder = bucket.begin_upload(&self.staged.path)?;
        }
        self.await_parts(PARALLEL_PARTS - 1)?;
        let (index, bytes) = (self.staged.parts.len() + self.uploading.len(), std::mem::take(&mut self.buffer));
        self.uploading.push_back(bucket.upload_part(&self.staged.path, self.staged.holder.clone(), index, bytes)?);
        Ok(())
    }

    fn await_parts(&mut self, left: usize) -> Result<()> {
        while self.uploading.len() > left {
            self.staged.parts.extend(self.uploading.pop_front().map(Pending::wait).transpose()?);
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Staged> {
        if !self.buffer.is_empty() || !self.is_begun {
            self.pass_on()?;
        }
        self.await_parts(0)?;
        Ok(std::mem::take(&mut self.staged))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len()).map_err(io::Error::other::<Error>)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.staged.discard(self.bucket.take());
    }
}
