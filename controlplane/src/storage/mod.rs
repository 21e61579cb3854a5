//! The control plane's buckets: staged files, output, and whatever jobs write to `gs://`.
//!
//! The store has every object's name and size. It also has the bytes of small staged files and of the start of each
//! output, so that any replica can run a job. Other bytes are files with random names: no object's name is a path.

mod buckets;
mod location;
mod output;
mod upload;

use std::io::{ErrorKind, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::{Bytes, BytesMut};
use fulmen_dataproc::records::ObjectRecord;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tonic::Status;

pub use self::location::Location;
pub use self::upload::Upload;
use crate::Result;
use crate::state::{State, decode, now};
use crate::store::Transaction;

const CHUNK_BYTES: u64 = 256 << 10;
/// The largest object that the store holds itself. etcd takes requests of 1.5 MB.
const REPLICATED_BYTES: u64 = 1 << 20;

pub type Chunks = BoxStream<'static, Result<Bytes>>;

#[derive(Clone)]
pub struct Objects {
    state: State,
    contents: PathBuf,
    uploads: PathBuf,
    pub max_bytes: u64,
}

/// One version of an object, which stays readable whatever happens to its name.
pub struct Object {
    pub record: ObjectRecord,
    content: Content,
}

enum Content {
    Stored(Bytes),
    File(File),
}

fn disk_error(error: std::io::Error) -> Status {
    let message = format!("The control plane's data directory failed: {error}");
    if error.kind() == ErrorKind::StorageFull { Status::resource_exhausted(message) } else { Status::internal(message) }
}

fn file_chunks(file: File, length: u64) -> Chunks {
    let chunks = futures::stream::try_unfold(file.take(length), |mut rest| async move {
        let mut chunk = BytesMut::with_capacity(rest.limit().min(CHUNK_BYTES) as usize);
        let is_end = rest.limit() == 0 || rest.read_buf(&mut chunk).await.map_err(disk_error)? == 0;
        Ok((!is_end).then(|| (chunk.freeze(), rest)))
    });
    chunks.boxed()
}

impl Object {
    /// `range` must lie within the object.
    pub async fn range(self, range: Range<u64>) -> Result<Chunks> {
        match self.content {
            Content::Stored(bytes) => {
                Ok(futures::stream::iter([Ok(bytes.slice(range.start as usize..range.end as usize))]).boxed())
            }
            Content::File(mut file) => {
                file.seek(SeekFrom::Start(range.start)).await.map_err(disk_error)?;
                Ok(file_chunks(file, range.end - range.start))
            }
        }
    }

    pub async fn chunks(self) -> Result<Chunks> {
        let size = self.record.size;
        self.range(0..size).await
    }

    pub async fn bytes(self) -> Result<Bytes> {
        Ok(self.chunks().await?.try_collect::<BytesMut>().await?.freeze())
    }
}

impl Objects {
    pub fn new(state: State, data_dir: &Path, max_bytes: u64) -> std::io::Result<Self> {
        let (contents, uploads) = (data_dir.join("objects"), data_dir.join("uploads"));
        [&contents, &uploads].into_iter().try_for_each(std::fs::create_dir_all)?;
        Ok(Self { state, contents, uploads, max_bytes })
    }

    pub async fn stat(&self, location: &Location) -> Result<Option<ObjectRecord>> {
        Ok(self.state.read(&location.key()).await?.0)
    }

    pub async fn open(&self, location: &Location) -> Result<Option<Object>> {
        loop {
            let (Some(record), revision) = self.state.read::<ObjectRecord>(&location.key()).await? else {
                return Ok(None);
            };
            let content = if record.file.is_empty() {
                let entry = self.state.store.get(&location.content_key()).await?;
                entry.filter(|entry| entry.revision == revision).map(|entry| Content::Stored(entry.value.into()))
            } else {
                match File::open(self.contents.join(&record.file)).await {
                    Err(error) if error.kind() == ErrorKind::NotFound => None,
                    file => Some(Content::File(file.map_err(disk_error)?)),
                }
            };
            if let Some(content) = content {
                return Ok(Some(Object { record, content }));
            }
            // Unless it was replaced just now.
            if self.stat(location).await?.as_ref() == Some(&record) {
                return Err(Status::failed_precondition(format!(
                    "The bytes of {location} are not in this replica's data directory. Replicas must share that folder."
                )));
            }
        }
    }

    pub async fn read(&self, uri: &str) -> Result<Bytes> {
        let location = Location::parse(uri)?;
        self.open(&location).await?.ok_or_else(|| location.missing())?.bytes().await
    }

    pub async fn put(&self, uri: &str, bytes: Bytes) -> Result<()> {
        self.put_bytes(&Location::parse(uri)?, bytes, false).await.map(drop)
    }

    async fn put_bytes(&self, location: &Location, bytes: Bytes, is_replicated: bool) -> Result<ObjectRecord> {
        if is_replicated && bytes.len() as u64 <= REPLICATED_BYTES {
            return self.publish(location, bytes.len() as u64, &[], Ok(bytes), None).await;
        }
        let mut upload = self.begin_upload().await?;
        upload.write(&bytes).await?;
        upload.finish(location, false, None).await
    }

    /// Gives the name to some bytes, or else to a file of the contents folder. Generation 0 means that there is none.
    async fn publish(
        &self,
        location: &Location,
        size: u64,
        md5: &[u8],
        content: Result<Bytes, String>,
        if_generation: Option<i64>,
    ) -> Result<ObjectRecord> {
        let key = location.key();
        loop {
            let (old, revision) = self.state.read::<ObjectRecord>(&key).await?;
            let (old, time) = (old.unwrap_or_default(), now());
            if if_generation.is_some_and(|expected| expected != old.generation) {
                return Err(Status::already_exists(format!("{location} is not of the expected generation.")));
            }
            let generation = (time.seconds * 1_000_000 + i64::from(time.nanos / 1000)).max(old.generation + 1);
            let file = content.clone().err().unwrap_or_default();
            let record = ObjectRecord { size, generation, update_time: Some(time), file, md5: md5.to_vec() };
            let mut transaction = Transaction::default();
            match &content {
                Ok(bytes) => transaction.put(&location.content_key(), bytes.to_vec()),
                Err(_) => transaction.delete(&location.content_key()),
            };
            if self.state.commit(transaction.expect(&key, revision).put(&key, record.encode_to_vec())).await? {
                self.discard(&old.file).await;
                return Ok(record);
            }
        }
    }

    /// Whether it was there.
    pub async fn delete(&self, location: &Location) -> Result<bool> {
        let key = location.key();
        loop {
            let (Some(old), revision) = self.state.read::<ObjectRecord>(&key).await? else { return Ok(false) };
            let mut transaction = Transaction::default();
            if self
                .state
                .commit(transaction.expect(&key, revision).delete(&key).delete(&location.content_key()))
                .await?
            {
                self.discard(&old.file).await;
                return Ok(true);
            }
        }
    }

    pub async fn delete_folder(&self, uri: &str) -> Result<()> {
        let folder = Location::parse(uri)?;
        let prefix = format!("{}/", folder.name.trim_end_matches('/'));
        for (name, _) in self.scan(&folder.bucket, &prefix, "", usize::MAX).await? {
            self.delete(&Location { bucket: folder.bucket.clone(), name }).await?;
        }
        Ok(())
    }

    async fn discard(&self, file: &str) {
        if !file.is_empty()
            && let Err(error) = tokio::fs::remove_file(self.contents.join(file)).await
        {
            tracing::debug!(%error, file, "cannot remove an object's file");
        }
    }

    async fn scan(&self, bucket: &str, prefix: &str, from: &str, limit: usize) -> Result<Vec<(String, ObjectRecord)>> {
        let root = Location { bucket: bucket.to_owned(), name: String::new() }.key();
        let entries = self.state.store.scan(&format!("{root}{prefix}"), &format!("{root}{from}"), limit).await?;
        entries.iter().map(|entry| Ok((entry.key[root.len()..].to_owned(), decode(entry)?))).collect()
    }

    /// A page of the names from `from` on. Those with `delimiter` after the prefix are folded into folders.
    pub async fn list(&self, bucket: &str, prefix: &str, delimiter: &str, from: &str, limit: usize) -> Result<Listing> {
        let mut entries = self.scan(bucket, prefix, from, limit + 1).await?;
        let next = (entries.len() > limit).then(|| entries.pop()).flatten().map(|(name, _)| name);
        let mut listing = Listing { next, ..Listing::default() };
        for (name, record) in entries {
            match name[prefix.len()..].find(delimiter).filter(|_| !delimiter.is_empty()) {
                Some(at) => listing.folders.push(name[..prefix.len() + at + delimiter.len()].to_owned()),
                None => listing.objects.push((name, record)),
            }
        }
        listing.folders.dedup();
        if let (Some(next), Some(folder)) = (&mut listing.next, listing.folders.last())
            && next.starts_with(folder)
        {
            *next = format!("{folder}{}", char::MAX);
        }
        Ok(listing)
    }
}

#[derive(Default)]
pub struct Listing {
    pub objects: Vec<(String, ObjectRecord)>,
    pub folders: Vec<String>,
    /// Where the next page starts.
    pub next: Option<String>,
}
