//! The local file system.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use fulmen_common::Result;
use fulmen_plan::DataFile;

use super::{access_error, join, parent, utf8, write_error};

/// Turns the absence of a file into `None`.
pub(crate) fn found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub(crate) fn metadata(path: &str) -> Result<Option<Metadata>> {
    found(fs::metadata(path)).map_err(|cause| access_error(path, cause))
}

pub(super) fn file(path: &str) -> Result<Option<DataFile>> {
    Ok(metadata(path)?.filter(|metadata| !metadata.is_dir()).map(|metadata| data_file(path, &metadata)))
}

pub(crate) fn data_file(path: &str, metadata: &Metadata) -> DataFile {
    DataFile::new(path, metadata.len(), modified_nanos(metadata))
}

pub(crate) fn modified_nanos(metadata: &Metadata) -> i64 {
    let since_epoch = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since_epoch.map_or(0, |duration| duration.as_nanos() as i64)
}

pub(super) fn read(path: &str) -> Result<Option<Bytes>> {
    Ok(found(fs::read(path)).map_err(|cause| access_error(path, cause))?.map(Bytes::from))
}

/// The paths of what a directory holds, in order. A missing one holds nothing.
pub(crate) fn children(directory: &str) -> Result<Vec<String>> {
    let entries = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let paths: Vec<_> = found(entries).map_err(|cause| access_error(directory, cause))?.unwrap_or_default();
    let mut paths = paths.into_iter().map(utf8).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

pub(super) fn list(directory: &str) -> Result<Vec<DataFile>> {
    let (mut files, mut pending) = (Vec::new(), children(directory)?);
    while let Some(path) = pending.pop() {
        match found(fs::symlink_metadata(&path)).map_err(|cause| access_error(&path, cause))? {
            Some(metadata) if metadata.is_dir() => pending.extend(children(&path)?),
            metadata => files.extend(metadata.map(|metadata| data_file(&path, &metadata))),
        }
    }
    files.reverse();
    Ok(files)
}

/// Does something in the directory of `path`, which another job may remove while it is empty.
pub(super) fn in_directory(path: &str, action: impl Fn() -> io::Result<()>) -> io::Result<()> {
    const RETRIES: usize = 8;
    let mut outcome = action();
    for _ in 0..RETRIES {
        if outcome.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::NotFound) {
            outcome = fs::create_dir_all(parent(path).unwrap_or(path)).and_then(|()| action());
        }
    }
    outcome
}

pub(super) fn put(path: &str, bytes: &[u8], replace: bool) -> io::Result<bool> {
    let temporary = join(parent(path).unwrap_or(path), &format!(".{}.tmp", uuid::Uuid::new_v4()));
    // A new file is an entry of a log, which could not be read any more if a power cut left that entry empty.
    let write = || {
        let mut file = File::create(&temporary)?;
        file.write_all(bytes)?;
        if replace { Ok(()) } else { file.sync_data() }
    };
    let outcome = in_directory(path, write)
        .and_then(|()| if replace { fs::rename(&temporary, path) } else { fs::hard_link(&temporary, path) });
    // After a rename there is nothing to remove.
    let _ = fs::remove_file(&temporary);
    match outcome {
        Err(cause) if !replace && cause.kind() == ErrorKind::AlreadyExists => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

pub(super) fn remove(path: &str) -> Result<()> {
    found(fs::remove_file(path)).map(drop).map_err(|cause| write_error(path, cause))
}

pub(super) fn remove_all(directory: &str) -> Result<()> {
    found(fs::remove_dir_all(directory)).map(drop).map_err(|cause| write_error(directory, cause))
}

/// Removes the directories below `directory` that hold no files, as far as it can.
#[recursive::recursive]
pub(crate) fn prune(directory: &str) {
    for child in children(directory).unwrap_or_default() {
        if fs::symlink_metadata(&child).is_ok_and(|metadata| metadata.is_dir()) {
            prune(&child);
            let _ = fs::remove_dir(&child);
        }
    }
}
