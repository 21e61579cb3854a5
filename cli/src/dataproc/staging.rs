//! Sends a job's local files to the control plane's buckets.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use fulmen_dataproc::files::UploadRequest;
use fulmen_dataproc::files::files_client::FilesClient;

use super::client::{Client, new_id};

const PIECE_BYTES: usize = 1 << 20;

pub struct Staging<'a> {
    client: &'a Client,
    /// `gs://BUCKET/FOLDER`
    folder: String,
}

impl<'a> Staging<'a> {
    /// Without a `bucket`, the project has one for the purpose.
    pub fn new(client: &'a Client, bucket: Option<&str>, folder: &str) -> Self {
        let own = || format!("fulmen-deps-{}", client.project.to_lowercase().replace(':', "."));
        let bucket = bucket.map_or_else(own, |bucket| bucket.trim_start_matches("gs://").trim_end_matches('/').into());
        Self { client, folder: format!("gs://{bucket}/{folder}") }
    }

    /// Where the job finds `file`, which is a URI or a path here, and may end in `#NAME`.
    pub async fn uri(&self, file: &str) -> Result<String> {
        if file.contains("://") || file.starts_with("file:/") {
            return Ok(file.to_owned());
        }
        let (path, alias) =
            file.split_at(file.rfind('#').filter(|at| !file[*at..].contains('/')).unwrap_or(file.len()));
        let read = async {
            ensure!(tokio::fs::metadata(path).await?.is_file(), "it is not a plain file");
            Ok(tokio::fs::read(path).await?)
        };
        let bytes = read.await.with_context(|| format!("cannot read {path}"))?;
        let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
        Ok(self.upload(&name, bytes.into()).await.with_context(|| format!("cannot upload {path}"))? + alias)
    }

    pub async fn uris(&self, files: &[String]) -> Result<Vec<String>> {
        let mut uris = Vec::new();
        for file in files {
            uris.push(self.uri(file).await?);
        }
        Ok(uris)
    }

    /// Each file has a folder of its own, so that none replaces another job's.
    pub async fn upload(&self, name: &str, bytes: Bytes) -> Result<String> {
        let uri = format!("{}/{}/{name}", self.folder, new_id());
        let first = UploadRequest { uri: uri.clone(), project: self.client.project.clone(), data: Vec::new() };
        let pieces = futures::stream::iter(Pieces { first: Some(first), rest: bytes });
        call!(self.client, FilesClient.upload, pieces).await.map(|()| uri)
    }
}

#[derive(Clone)]
struct Pieces {
    first: Option<UploadRequest>,
    rest: Bytes,
}

impl Iterator for Pieces {
    type Item = UploadRequest;

    fn next(&mut self) -> Option<UploadRequest> {
        let request = self.first.take().or_else(|| (!self.rest.is_empty()).then(UploadRequest::default))?;
        Some(UploadRequest { data: self.rest.split_to(self.rest.len().min(PIECE_BYTES)).into(), ..request })
    }
}
