//! The local file system and object stores behind one blocking interface. All paths are [`normalize`]d.

mod bucket;
mod config;
mod input;
pub(crate) mod local;
mod output;
mod path;
pub(crate) mod runtime;

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use fulmen_common::conditions::FAILED_READ_FILE;
use fulmen_common::{Condition, Error, ErrorKind, Result};
use fulmen_plan::DataFile;
pub use fulmen_plan::to_uri;
use parking_lot::Mutex;

use self::bucket::Bucket;
pub(crate) use self::config::hadoop_properties;
pub use self::input::InputFile;
pub use self::output::Output;
pub(crate) use self::output::Staged;
pub(crate) use self::path::{ancestors, bucket_and_key, utf8};
pub use self::path::{file_name, is_local, join, normalize, parent, relative, to_url};
use crate::format::{Options, map_in_parallel};

const WRITE_FAILED: Condition = Condition::new("TASK_WRITE_FAILED", "58030", ErrorKind::Execution);

/// How many requests of one kind a query has under way at an object store.
pub(crate) const PARALLEL_REQUESTS: usize = 64;

/// Cheap to clone.
#[derive(Clone)]
pub struct Store {
    options: Options,
    /// By `scheme://bucket`.
    buckets: Arc<Mutex<HashMap<String, Arc<Bucket>>>>,
}

impl Store {
    /// Object stores are reached with the Hadoop properties among `options`.
    pub fn new(options: &Options) -> Self {
        Self { options: options.clone(), buckets: Arc::default() }
    }

    /// None for a local path.
    fn bucket(&self, path: &str) -> Result<Option<Arc<Bucket>>> {
        if is_local(path) {
            return Ok(None);
        }
        let (name, mut buckets) = (bucket_and_key(path).0, self.buckets.lock());
        if !buckets.contains_key(name) {
            buckets.insert(name.to_owned(), config::connect(name, &self.options)?);
        }
        Ok(buckets.get(name).cloned())
    }

    /// The client behind a path that is not local.
    pub(crate) fn objects(&self, path: &str) -> Result<Option<Arc<dyn object_store::ObjectStore>>> {
        Ok(self.bucket(path)?.map(|bucket| bucket.objects.clone()))
    }

    /// What another library says of a failure at `path`, without any credentials.
    pub(crate) fn explain(&self, path: &str, fault: &dyn Display) -> String {
        self.bucket(path).ok().flatten().map_or_else(|| fault.to_string(), |bucket| bucket.explain(fault))
    }

    pub fn input(&self, file: &DataFile) -> Result<InputFile> {
        Ok(InputFile::new(file, self.bucket(&file.path)?))
    }

    /// The file at `path`, if there is one that is not a directory.
    pub fn file(&self, path: &str) -> Result<Option<DataFile>> {
        self.bucket(path)?.map_or_else(|| local::file(path), |bucket| bucket.file(path))
    }

    /// Whether there is a file or a directory.
    pub fn exists(&self, path: &str) -> Result<bool> {
        self.bucket(path)?.map_or_else(|| Ok(local::metadata(path)?.is_some()), |bucket| bucket.exists(path))
    }

    /// A whole file, if it exists.
    pub fn read(&self, path: &str) -> Result<Option<Bytes>> {
        self.bucket(path)?.map_or_else(|| local::read(path), |bucket| bucket.read(path))
    }

    /// All files under a directory, hidden ones too, in order. A link to a directory counts as a file.
    pub fn list(&self, directory: &str) -> Result<Vec<DataFile>> {
        self.bucket(directory)?.map_or_else(|| local::list(directory), |bucket| bucket.list(directory))
    }

    /// Creates or replaces a file, all at once.
    pub fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.put_whole(path, bytes, true).map(drop)
    }

    /// Creates a file all at once, or says that it exists.
    pub fn put_new(&self, path: &str, bytes: Vec<u8>) -> Result<bool> {
        self.put_whole(path, bytes, false)
    }

    fn put_whole(&self, path: &str, bytes: Vec<u8>, replace: bool) -> Result<bool> {
        match self.bucket(path)? {
            Some(bucket) => bucket.put(path, bytes, replace),
            None => local::put(path, &bytes, replace).map_err(|cause| write_error(path, cause)),
        }
    }

    /// Removes those of the files that exist.
    pub fn remove(&self, paths: &[String]) -> Result<()> {
        let site = |path: &str| (!is_local(path)).then(|| bucket_and_key(path).0.to_owned());
        paths.chunk_by(|left, right| site(left) == site(right)).try_for_each(|paths| match self.bucket(&paths[0])? {
            Some(bucket) => bucket.remove(paths),
            None => paths.iter().try_for_each(|path| local::remove(path)),
        })
    }

    /// Removes a directory and all that it holds, if it exists.
    pub fn remove_all(&self, directory: &str) -> Result<()> {
        match is_local(directory) {
            true => local::remove_all(directory),
            false => self.remove(&self.list(directory)?.iter().map(|file| file.path.to_string()).collect::<Vec<_>>()),
        }
    }

    /// Object stores have no directories, so this does nothing there.
    pub fn create_directory(&self, directory: &str) -> Result<()> {
        match is_local(directory) {
            true => std::fs::create_dir_all(directory).map_err(|cause| write_error(directory, cause)),
            false => Ok(()),
        }
    }

    pub fn rename_directory(&self, from: &str, to: &str) -> Result<()> {
        if !is_local(from) || !is_local(to) {
            return Err(Error::unsupported(format_args!("moving {from} to {to} on an object store")));
        }
        parent(to).map(|parent| self.create_directory(parent)).transpose()?;
        std::fs::rename(from, to).map_err(|cause| write_error(to, cause))
    }

    /// Begins a file that appears at `path` only when it is published. Until then a local one is in `staging`.
    pub(crate) fn create(&self, path: String, staging: &str) -> Result<Output> {
        Ok(Output::new(self.bucket(&path)?, path, staging))
    }

    pub(crate) fn publish(&self, files: &[&Staged]) -> Result<()> {
        let threads = if files.iter().all(|file| is_local(&file.path)) { 1 } else { PARALLEL_REQUESTS };
        map_in_parallel(files.to_vec(), threads, |file| file.publish(self.bucket(&file.path)?)).map(drop)
    }

    /// Frees the space of files that will not be published, as far as it can.
    pub(crate) fn discard<'a>(&self, files: impl IntoIterator<Item = &'a Staged>) {
        for file in files {
            if let Ok(bucket) = self.bucket(&file.path) {
                file.discard(bucket);
            }
        }
    }
}

pub(crate) fn write_error(path: &str, cause: impl Display) -> Error {
    WRITE_FAILED.error(format!("Cannot write {}: {cause}.", to_url(path)))
}

pub(crate) fn access_error(path: &str, cause: impl Display) -> Error {
    FAILED_READ_FILE.error(format!("Cannot read {}: {cause}.", to_url(path)))
}
