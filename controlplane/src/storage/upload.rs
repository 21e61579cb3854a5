//! Objects on their way in.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use fulmen_dataproc::records::ObjectRecord;
use futures::{Stream, TryStreamExt};
use md5::{Digest, Md5};
use tokio::fs::{File, OpenOptions};
use tokio::io::AsyncWriteExt;
use tonic::Status;
use uuid::Uuid;

use super::{Location, Objects, REPLICATED_BYTES, disk_error, file_chunks};
use crate::Result;

/// How long an unfinished upload is kept.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);

/// A file in the uploads folder, which goes when this is dropped.
pub struct Upload {
    objects: Objects,
    path: Option<PathBuf>,
    file: File,
    pub size: u64,
}

impl Objects {
    pub fn check_size(&self, bytes: u64) -> Result<()> {
        if bytes > self.max_bytes {
            let limit = self.max_bytes >> 20;
            return Err(Status::out_of_range(format!("An object may have at most {limit} MiB (--max-object-mb).")));
        }
        Ok(())
    }

    pub async fn begin_upload(&self) -> Result<Upload> {
        self.resume_upload(Uuid::new_v4(), 0, true).await
    }

    /// Opens a part of the upload `id` to add to it, after emptying or making it if `is_new`.
    pub async fn resume_upload(&self, id: Uuid, part: u32, is_new: bool) -> Result<Upload> {
        let path = self.uploads.join(format!("{id}.{part}"));
        let opened = OpenOptions::new().write(true).append(!is_new).create(is_new).truncate(is_new).open(&path).await;
        let file = opened.map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => Status::not_found(format!("There is no upload {id}.")),
            _ => disk_error(error),
        })?;
        let size = file.metadata().await.map_err(disk_error)?.len();
        Ok(Upload { objects: self.clone(), path: Some(path), file, size })
    }

    /// Removes the unfinished uploads that are old, and the parts of `id`.
    pub async fn drop_uploads(&self, id: Option<Uuid>) -> Result<()> {
        let prefix = id.map(|id| id.to_string());
        let mut files = tokio::fs::read_dir(&self.uploads).await.map_err(disk_error)?;
        while let Some(file) = files.next_entry().await.map_err(disk_error)? {
            let written = file.metadata().await.and_then(|metadata| metadata.modified());
            let is_old = written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > PATIENCE));
            if is_old || prefix.as_ref().is_some_and(|id| file.file_name().to_string_lossy().starts_with(id)) {
                let _ = tokio::fs::remove_file(file.path()).await;
            }
        }
        Ok(())
    }
}

impl Upload {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.size += bytes.len() as u64;
        self.objects.check_size(self.size)?;
        self.file.write_all(bytes).await.map_err(disk_error)
    }

    pub async fn write_all(&mut self, chunks: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        let mut chunks = std::pin::pin!(chunks);
        while let Some(chunk) = chunks.try_next().await? {
            self.write(&chunk).await?;
        }
        Ok(())
    }

    pub async fn append_part(&mut self, id: Uuid, part: u32) -> Result<()> {
        let file = File::open(self.objects.uploads.join(format!("{id}.{part}"))).await;
        let file = file.map_err(|_| Status::invalid_argument(format!("The upload {id} has no part {part}.")))?;
        self.write_all(file_chunks(file, u64::MAX)).await
    }

    /// Leaves the file for a later request.
    pub async fn suspend(mut self) -> Result<()> {
        self.file.flush().await.map_err(disk_error)?;
        self.path = None;
        Ok(())
    }

    /// A staged file is kept in the store, if it is small.
    pub async fn finish(
        mut self,
        location: &Location,
        is_staged: bool,
        if_generation: Option<i64>,
    ) -> Result<ObjectRecord> {
        self.file.flush().await.map_err(disk_error)?;
        let (objects, path) = (&self.objects, self.path.clone().unwrap_or_default());
        let md5 = if is_staged { md5_of(&path).await? } else { Vec::new() };
        if is_staged && self.size <= REPLICATED_BYTES {
            let bytes = tokio::fs::read(&path).await.map_err(disk_error)?;
            return objects.publish(location, bytes.len() as u64, &md5, Ok(bytes.into()), if_generation).await;
        }
        let name = Uuid::new_v4().to_string();
        self.file.sync_all().await.map_err(disk_error)?;
        tokio::fs::rename(&path, objects.contents.join(&name)).await.map_err(disk_error)?;
        File::open(&objects.contents).await.map_err(disk_error)?.sync_all().await.map_err(disk_error)?;
        let published = objects.publish(location, self.size, &md5, Err(name.clone()), if_generation).await;
        // After any other failure the store may have taken it all the same.
        if published.as_ref().is_err_and(|error| error.code() == tonic::Code::AlreadyExists) {
            objects.discard(&name).await;
        }
        published
    }
}

/// From the file, since an upload may have come in several requests.
async fn md5_of(path: &Path) -> Result<Vec<u8>> {
    let chunks = file_chunks(File::open(path).await.map_err(disk_error)?, u64::MAX);
    let hasher =
        chunks.try_fold(Md5::new(), |hasher, chunk| std::future::ready(Ok(hasher.chain_update(chunk)))).await?;
    Ok(hasher.finalize().to_vec())
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            let _ = std::fs::remove_file(path);
        }
    }
}
