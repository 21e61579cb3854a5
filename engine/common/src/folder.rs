//! Temporary folders that do not outlive their process for long, even if it is killed.
//!
//! The owner holds a lock on the folder, which the kernel drops with the process. Any other process can therefore tell
//! an abandoned folder from one in use.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

const PREFIX: &str = "fulmen-";
const SUFFIX: &str = ".scratch";
/// A link to a folder elsewhere, which is deleted with the abandoned one.
const WARD: &str = "ward";

/// Only its user can enter it, and dropping it deletes it.
#[derive(Debug)]
pub struct PrivateFolder {
    path: PathBuf,
    _lock: File,
}

impl PrivateFolder {
    /// In the system's temporary folder. `purpose` is a part of its name.
    pub fn new(purpose: &str) -> io::Result<Self> {
        Self::new_in(&std::env::temp_dir(), purpose)
    }

    pub fn new_in(parent: &Path, purpose: &str) -> io::Result<Self> {
        let (prefix, private) = (format!("{PREFIX}{purpose}-"), PermissionsExt::from_mode(0o700));
        let new = tempfile::Builder::new().prefix(&prefix).rand_bytes(12).permissions(private).tempdir_in(parent)?;
        let lock = File::open(new.path())?;
        // Where folders cannot be locked, nobody can take this one for abandoned either.
        let _ = lock.lock();
        // Only now does it get the name that others look for.
        let mut path = new.path().as_os_str().to_owned();
        path.push(SUFFIX);
        fs::rename(new.path(), &path)?;
        Ok(Self { path: path.into(), _lock: lock })
    }

    /// For a temporary folder that must lie elsewhere, at the absolute path `ward`. That is deleted too if this
    /// process is killed before it drops the result.
    pub fn guarding(ward: &Path) -> io::Result<Self> {
        let guard = Self::new("guard")?;
        std::os::unix::fs::symlink(ward, guard.path.join(WARD))?;
        Ok(guard)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for PrivateFolder {
    fn drop(&mut self) {
        // What stays is abandoned, and so tried again later.
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// Deletes this user's folders in `parent` whose processes have ended.
pub fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX));
        let is_folder = || entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw());
        if is_ours && is_folder() && File::open(entry.path()).is_ok_and(|lock| lock.try_lock().is_ok()) {
            // Another process may be removing them too.
            let _ = fs::read_link(entry.path().join(WARD)).and_then(fs::remove_dir_all);
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_abandoned_folders_are_removed() {
        let parent = tempfile::tempdir().unwrap();
        let live = PrivateFolder::new_in(parent.path(), "test").unwrap();
        let [abandoned, unrelated] =
            ["fulmen-test-x.scratch", "fulmen-test-notes"].map(|name| parent.path().join(name));
        for folder in [&abandoned, &unrelated] {
            fs::create_dir_all(folder.join("inner")).unwrap();
        }
        std::os::unix::fs::symlink(&unrelated, parent.path().join("fulmen-link.scratch")).unwrap();
        remove_abandoned(parent.path());
        assert_eq!([live.path(), &abandoned, &unrelated.join("inner")].map(Path::exists), [true, false, true]);
        let path = live.path().to_owned();
        drop(live);
        assert!(!path.exists());
    }
}
