//! Requests to one bucket of an object store.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use fulmen_common::{Condition, Error, ErrorKind, Result};
use fulmen_plan::DataFile;
use futures::{StreamExt, TryStreamExt};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{Error as Fault, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};

use super::runtime::{Pending, runtime, wait};
use super::{bucket_and_key, join, write_error};

/// A store that cannot be reached says nothing about a file, so `ignoreCorruptFiles` does not pass over this.
const UNREACHABLE: Condition = Condition::new("FAILED_READ_FILE", "KD001", ErrorKind::Execution);

pub(crate) struct Bucket {
    /// As `scheme://bucket`.
    pub name: String,
    pub objects: Arc<dyn ObjectStore>,
    pub uploads: Arc<dyn MultipartStore>,
    /// What no message may hold.
    pub secrets: Vec<String>,
}

impl Bucket {
    /// A server's reply may repeat parts of the signed request, so only its error code is kept.
    pub fn explain(&self, fault: &dyn std::fmt::Display) -> String {
        let text = fault.to_string();
        let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map_or("", |(code, _)| code);
        let kept = format!("{}{code}", text.split('<').next().unwrap_or_default());
        self.secrets.iter().fold(kept, |text, secret| text.replace(secret, "[redacted]"))
    }

    fn read_error(&self, path: &str, fault: &Fault) -> Error {
        UNREACHABLE.error(format!("Cannot read {path}: {}.", self.explain(fault)))
    }

    fn key(path: &str) -> Result<Path, Fault> {
        Ok(Path::parse(bucket_and_key(path).1)?)
    }

    /// Makes a request about `path`, and waits for it.
    fn call<T: Send + 'static, F: Future<Output = Result<T, Fault>> + Send + 'static>(
        &self,
        path: &str,
        request: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Result<Result<T, Fault>> {
        match Self::key(path).map(|key| request(self.objects.clone(), key)) {
            Ok(response) => wait(async move { Ok(response.await) }),
            Err(fault) => Ok(Err(fault)),
        }
    }

    fn found<T>(&self, path: &str, response: Result<T, Fault>) -> Result<Option<T>> {
        match response {
            Err(Fault::NotFound { .. }) => Ok(None),
            response => response.map(Some).map_err(|fault| self.read_error(path, &fault)),
        }
    }

    fn data_file(&self, object: ObjectMeta) -> DataFile {
        let modified = object.last_modified.timestamp_nanos_opt().unwrap_or_default();
        let file = DataFile::new(&join(&self.name, object.location.as_ref()), object.size, modified);
        DataFile { version: object.e_tag.map(Arc::from), ..file }
    }

    pub fn file(&self, path: &str) -> Result<Option<DataFile>> {
        if path == self.name {
            return Ok(None);
        }
        let response = self.call(path, |objects, key| async move { objects.head(&key).await })?;
        Ok(self.found(path, response)?.map(|object| self.data_file(object)))
    }

    pub fn exists(&self, path: &str) -> Result<bool> {
        let response = self.call(path, |objects, key| async move { objects.list(Some(&key)).try_next().await })?;
        Ok(self.found(path, response)?.flatten().is_some() || self.file(path)?.is_some())
    }

    pub fn read(&self, path: &str) -> Result<Option<Bytes>> {
        self.found(path, self.call(path, |objects, key| async move { objects.get(&key).await?.bytes().await })?)
    }

    /// One flat listing, however many directories there are.
    pub fn list(&self, directory: &str) -> Result<Vec<DataFile>> {
        let response = self.call(directory, |objects, key| objects.list(Some(&key)).try_collect::<Vec<_>>())?;
        let objects = self.found(directory, response)?.unwrap_or_default();
        let mut files: Vec<_> = objects.into_iter().map(|object| self.data_file(object)).collect();
        files.sort_by(|left, right| left.path.split('/').cmp(right.path.split('/')));
        Ok(files)
    }

    /// Begins to read a part of the listed version of a file.
    pub fn fetch(self: &Arc<Self>, file: &DataFile, range: Range<u64>) -> Result<Pending<Bytes>> {
        let (bucket, file) = (self.clone(), file.clone());
        Pending::start(async move {
            let options = GetOptions::new().with_range(Some(range.clone())).with_if_match(file.version.as_deref());
            let request = async { bucket.objects.get_opts(&Self::key(&file.path)?, options).await?.bytes().await };
            match request.await {
                Ok(bytes) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
                Ok(_) | Err(Fault::Precondition { .. }) => Err(crate::changed_error(&file)),
                Err(Fault::NotFound { .. }) => Err(crate::missing_error(&file)),
                Err(fault) => Err(bucket.read_error(&file.path, &fault)),
            }
        })
    }

    pub fn put(&self, path: &str, bytes: Vec<u8>, replace: bool) -> Result<bool> {
        let mode = if replace { PutMode::Overwrite } else { PutMode::Create };
        match self.call(path, |objects, key| async move { objects.put_opts(&key, bytes.into(), mode.into()).await })? {
            Ok(_) => Ok(true),
            Err(Fault::AlreadyExists { .. } | Fault::Precondition { .. }) if !replace => Ok(false),
            Err(fault) => Err(write_error(path, self.explain(&fault))),
        }
    }

    pub fn remove(&self, paths: &[String]) -> Result<()> {
        let keys = futures::stream::iter(paths.iter().map(|path| Self::key(path)).collect::<Vec<_>>()).boxed();
        let outcomes = self.objects.delete_stream(keys).collect::<Vec<_>>();
        let mut faults = wait(async move { Ok(outcomes.await) })?.into_iter().filter_map(Result::err);
        match faults.find(|fault| !matches!(fault, Fault::NotFound { .. })) {
            Some(fault) => Err(write_error(&paths[0], self.explain(&fault))),
            None => Ok(()),
        }
    }

    /// Begins a request about the upload to `path`.
    fn upload<T: Send + 'static, F: Future<Output = Result<T, Fault>> + Send + 'static>(
        self: &Arc<Self>,
        path: &str,
        request: impl FnOnce(Arc<dyn MultipartStore>, Path) -> F,
    ) -> Result<Pending<T>> {
        let (bucket, path) = (self.clone(), path.to_owned());
        let response = request(self.uploads.clone(), Self::key(&path).map_err(|fault| write_error(&path, fault))?);
        Pending::start(async move { response.await.map_err(|fault| write_error(&path, bucket.explain(&fault))) })
    }

    pub fn begin_upload(self: &Arc<Self>, path: &str) -> Result<String> {
        self.upload(path, |uploads, key| async move { uploads.create_multipart(&key).await })?.wait()
    }

    pub fn upload_part(
        self: &Arc<Self>,
        path: &str,
        id: String,
        index: usize,
        bytes: Vec<u8>,
    ) -> Result<Pending<String>> {
        self.upload(path, |uploads, key| async move {
            Ok(uploads.put_part(&key, &id, index, bytes.into()).await?.content_id)
        })
    }

    pub fn complete_upload(self: &Arc<Self>, path: &str, id: String, parts: &[String]) -> Result<()> {
        let parts: Vec<_> = parts.iter().map(|part| PartId { content_id: part.clone() }).collect();
        self.upload(path, |uploads, key| async move { uploads.complete_multipart(&key, &id, parts).await })?.wait()?;
        Ok(())
    }

    /// Does not wait, and does not mind a failure: the upload stays invisible either way.
    pub fn abort_upload(&self, path: &str, id: String) {
        if let (Ok(runtime), Ok(key), uploads) = (runtime(), Self::key(path), self.uploads.clone()) {
            runtime.spawn(async move { uploads.abort_multipart(&key, &id).await });
        }
    }
}
