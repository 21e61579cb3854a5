//! Brings a process's files into its folder, and takes a job's profile out of it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fulmen_dataproc::files::{Location, UploadRequest};
use tokio::io::AsyncWriteExt;
use tonic::Status;

use super::archives;
use super::process::Task;
use crate::nodes::profile_uri;

pub(super) const PROFILE_FOLDER: &str = "profile";
const UPLOAD_PIECE_BYTES: usize = 1 << 20;

/// The files of one process. It runs in `work`, and the archives that are unpacked there lie in `archives`.
pub(super) struct Staging<'a> {
    task: &'a Task,
    pub work: PathBuf,
    archives: PathBuf,
    /// The URI behind each name in `work`.
    sources: HashMap<String, String>,
}

impl<'a> Staging<'a> {
    pub fn new(task: &'a Task, folder: &Path) -> Result<Self> {
        let (work, archives) = (folder.join("work"), folder.join("archives"));
        [&work, &archives].into_iter().try_for_each(std::fs::create_dir_all)?;
        Ok(Self { task, work, archives, sources: HashMap::new() })
    }

    /// Each may end in `#NAME`, and is then given that name.
    pub async fn files<'u>(&mut self, uris: impl IntoIterator<Item = &'u String>) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for uri in uris {
            let (source, _, name) = names(uri)?;
            let path = self.work.join(name);
            if self.claim(name, source)? {
                self.task.fetch(source, &path).await?;
            }
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
        Ok(paths)
    }

    /// Unpacks each into a folder of its name, or of its `#NAME`. Returns them as `PATH#FOLDER`.
    pub async fn archives(&mut self, uris: &[String]) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for (index, uri) in uris.iter().enumerate() {
            let (source, file_name, name) = names(uri)?;
            if !self.claim(name, source)? {
                continue;
            }
            let (archive, folder) = (self.archives.join(format!("{index}-{file_name}")), self.work.join(name));
            self.task.fetch(source, &archive).await?;
            paths.push(self.archives.join(format!("{index}-{file_name}#{name}")));
            let unpacked = tokio::task::spawn_blocking(move || archives::unpack(&archive, &folder)).await?;
            unpacked.with_context(|| format!("the archive {source} cannot be unpacked"))?;
        }
        Ok(paths)
    }

    /// Whether the name is new.
    fn claim(&mut self, name: &str, source: &str) -> Result<bool> {
        match self.sources.insert(name.to_owned(), source.to_owned()) {
            Some(other) if other != source => bail!("both {other} and {source} would be named {name}"),
            earlier => Ok(earlier.is_none()),
        }
    }
}

/// The URI without its fragment, its last part, and the name that the process sees.
fn names(uri: &str) -> Result<(&str, &str, &str)> {
    let (source, alias) = uri.split_once('#').map_or((uri, None), |(source, alias)| (source, Some(alias)));
    let file_name = source.rsplit('/').next().unwrap_or(source);
    let name = alias.unwrap_or(file_name);
    // Commas and colons part the lists in which paths are passed on.
    let is_plain = |name: &str| !matches!(name, "" | "." | "..") && !name.contains(['/', '\0', ',', ':', '#']);
    ensure!(is_plain(file_name) && is_plain(name), "{uri} must end in the name of a file, without a comma or a colon");
    Ok((source, file_name, name))
}

impl Task {
    async fn fetch(&self, uri: &str, path: &Path) -> Result<()> {
        let fetched = if uri.starts_with("gs://") {
            self.patiently(|| self.download(uri, path)).await.map_err(|status| anyhow!(status.message().to_owned()))
        } else {
            copy_local(uri, path).await
        };
        fetched.with_context(|| format!("{uri} cannot be read"))
    }

    async fn download(&self, uri: &str, path: &Path) -> Result<(), Status> {
        let local = |error: std::io::Error| Status::resource_exhausted(error.to_string());
        let location = Location { uri: uri.to_owned() };
        let mut chunks = self.files().await.download(location).await?.into_inner();
        let mut file = tokio::fs::File::create(path).await.map_err(local)?;
        while let Some(chunk) = chunks.message().await? {
            file.write_all(&chunk.data).await.map_err(local)?;
        }
        file.flush().await.map_err(local)
    }

    pub async fn upload_profile(&self, folder: &Path) {
        let (Some(target), Ok(files)) = (profile_uri(self.workload()), folder.join(PROFILE_FOLDER).read_dir()) else {
            return;
        };
        for file in files.flatten() {
            let uri = format!("{target}/{}", file.file_name().display());
            let Ok(bytes) = tokio::fs::read(file.path()).await else { continue };
            let piece = |data: &[u8]| UploadRequest {
                uri: uri.clone(),
                data: data.to_vec(),
                project: self.setup.project.clone(),
            };
            let pieces: Vec<_> = bytes.chunks(UPLOAD_PIECE_BYTES).map(piece).collect();
            let upload = || async { self.files().await.upload(tokio_stream::iter(pieces.clone())).await.map(drop) };
            if let Err(status) = self.patiently(upload).await {
                tracing::warn!("{uri} cannot be written: {}", status.message());
            }
        }
    }
}

async fn copy_local(uri: &str, path: &Path) -> Result<()> {
    let source = match url::Url::parse(uri) {
        Ok(url) if url.scheme() == "file" => url.to_file_path().ok(),
        _ => Some(PathBuf::from(uri)).filter(|path| path.is_absolute()),
    };
    let source = source.context("a job's files are named by gs:// URIs, or by file:// URIs on its master's host")?;
    ensure!(tokio::fs::metadata(&source).await?.is_file(), "it is not a plain file");
    tokio::fs::copy(source, path).await?;
    Ok(())
}
