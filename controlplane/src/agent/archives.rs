//! Unpacks users' archives, none of whose entries may land outside its folder.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Component, Path};

use anyhow::{Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use tar::EntryType;
use zip::ZipArchive;
use zip::read::ExtractOptions;

const MAX_UNPACKED_BYTES: u64 = 16 << 30;
const MAX_ENTRIES: usize = 1 << 20;

pub(super) fn unpack(archive: &Path, folder: &Path) -> Result<()> {
    let name = archive.to_string_lossy().to_ascii_lowercase();
    let is = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let file = BufReader::new(File::open(archive)?);
    std::fs::create_dir(folder)?;
    if is(&[".zip", ".jar"]) {
        unpack_zip(file, folder)
    } else if is(&[".tar.gz", ".tgz"]) {
        unpack_tar(MultiGzDecoder::new(file), folder)
    } else if is(&[".tar"]) {
        unpack_tar(file, folder)
    } else {
        bail!("an archive's name ends in .zip, .jar, .tar, .tar.gz or .tgz")
    }
}

fn unpack_zip(file: BufReader<File>, folder: &Path) -> Result<()> {
    let mut zip = ZipArchive::new(file)?;
    ensure!(zip.len() <= MAX_ENTRIES, "it has over {MAX_ENTRIES} entries");
    zip.file_names().try_for_each(|name| check_inside(Path::new(&*name?)))?;
    Ok(zip.extract_with_options(folder, ExtractOptions::default().with_size_limit(MAX_UNPACKED_BYTES))?)
}

/// A link may point anywhere, as those of a packed Python environment do, but nothing is written through one that
/// leads outside.
fn unpack_tar(file: impl Read, folder: &Path) -> Result<()> {
    let mut bytes = 0u64;
    for (count, entry) in tar::Archive::new(file).entries()?.enumerate() {
        let mut entry = entry?;
        check_inside(&entry.path()?)?;
        let is_device = matches!(entry.header().entry_type(), EntryType::Char | EntryType::Block | EntryType::Fifo);
        ensure!(!is_device, "the entry {} is a device or a pipe", entry.path()?.display());
        bytes = bytes.saturating_add(entry.size());
        ensure!(bytes <= MAX_UNPACKED_BYTES, "it unpacks to over {} GiB", MAX_UNPACKED_BYTES >> 30);
        ensure!(count < MAX_ENTRIES, "it has over {MAX_ENTRIES} entries");
        entry.unpack_in(folder)?;
    }
    Ok(())
}

fn check_inside(path: &Path) -> Result<()> {
    let is_inside = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(is_inside, "the entry {} leads outside the archive's folder", path.display());
    Ok(())
}
