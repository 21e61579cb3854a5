//! Finds the files that paths, directories and globs stand for.

use std::collections::BTreeSet;

use fulmen_common::{Condition, Error, ErrorKind, Result};
use fulmen_plan::DataFile;
use glob::{MatchOptions, Pattern};

use crate::format::map_in_parallel;
use crate::globs::{SPECIAL, patterns};
use crate::store::{
    PARALLEL_REQUESTS, Store, ancestors, file_name, is_local, join, local, normalize, parent, relative, to_url, utf8,
};
use crate::write::journal::{self, Hidden};

const PATH_NOT_FOUND: Condition = Condition::new("PATH_NOT_FOUND", "42K03", ErrorKind::Analysis);

#[derive(Default)]
pub(crate) struct Listing {
    /// The named directories, and those that hold the named files.
    pub roots: Vec<String>,
    pub files: Vec<ListedFile>,
    /// The directories that have, or may have, journals of unfinished commits.
    journaled: BTreeSet<String>,
}

pub(crate) struct ListedFile {
    pub file: DataFile,
    /// Whether it lies in a subdirectory of the directory that was named.
    pub nested: bool,
}

/// Lists each location in turn, with the files under it sorted by name.
pub(crate) fn list(locations: &[String], store: &Store) -> Result<Listing> {
    let paths = locations.iter().map(|location| normalize(location)).collect::<Result<Vec<_>>>()?;
    let is_glob = |index: usize| locations[index].contains(SPECIAL);
    gather(&paths, store, |index, path| {
        let found = if is_glob(index) { expand(path, store) } else { list_one(path, store) }?;
        found.ok_or_else(|| PATH_NOT_FOUND.error(format!("Nothing exists at the path {}.", to_url(path))))
    })
}

/// Lists normalized paths that are not globs. One that is missing holds nothing.
pub(crate) fn list_existing(paths: &[String], store: &Store) -> Result<Listing> {
    gather(paths, store, |_, path| Ok(list_one(path, store)?.unwrap_or_default()))
}

fn gather(paths: &[String], store: &Store, list: impl Fn(usize, &str) -> Result<Listing> + Sync) -> Result<Listing> {
    let threads = if paths.iter().all(|path| is_local(path)) { 1 } else { PARALLEL_REQUESTS };
    let mut all = Listing::default();
    map_in_parallel(paths.iter().enumerate().collect(), threads, |(index, path)| list(index, path))?
        .into_iter()
        .for_each(|listing| all.extend(listing));
    all.roots.dedup();
    let hidden = Hidden::read(&all.journaled, store)?;
    all.files.retain(|listed| !hidden.contains(&listed.file.path));
    Ok(all)
}

fn list_one(path: &str, store: &Store) -> Result<Option<Listing>> {
    let mut listing = Listing::default();
    if is_local(path) {
        match local::metadata(path)? {
            None => return Ok(None),
            Some(metadata) if metadata.is_dir() => {
                listing.walk(path, false)?;
                listing.add_root(path);
            }
            Some(metadata) => listing.add_named_file(local::data_file(path, &metadata)),
        }
        return Ok(Some(listing));
    }
    let objects = store.list(path)?;
    if objects.is_empty() {
        let Some(file) = store.file(path)? else { return Ok(None) };
        listing.add_named_file(file);
    } else {
        objects.into_iter().for_each(|file| listing.add_object(path, file));
        listing.add_root(path);
    }
    Ok(Some(listing))
}

/// What a glob matches, if anything.
fn expand(glob: &str, store: &Store) -> Result<Option<Listing>> {
    let (patterns, mut listing) = (patterns(glob)?, Listing::default());
    let mut matches = BTreeSet::new();
    if is_local(glob) {
        for pattern in &patterns {
            for entry in glob::glob(pattern.as_str()).map_err(Error::internal)? {
                matches.insert(utf8(entry.map_err(|error| crate::store::access_error(glob, error))?)?);
            }
        }
        for path in matches.iter().filter(|path| !is_work_in_progress(file_name(path))) {
            listing.extend(list_one(path, store)?.unwrap_or_default());
        }
    } else {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let is_match = |path: &&str| patterns.iter().any(|pattern: &Pattern| pattern.matches_with(path, options));
        for file in store.list(ancestors(glob).find(|path| !path.contains(SPECIAL)).unwrap_or(glob))? {
            let Some(root) = ancestors(&file.path).find(is_match).map(str::to_owned) else { continue };
            if root == *file.path {
                listing.add_named_file(file);
            } else if !is_work_in_progress(file_name(&root)) {
                listing.add_object(&root, file);
                listing.add_root(&root);
            }
            matches.insert(root);
        }
    }
    listing.journaled.extend(matches.iter().filter_map(|path| parent(path)).map(str::to_owned));
    Ok((!matches.is_empty()).then_some(listing))
}

impl Listing {
    fn extend(&mut self, other: Self) {
        self.roots.extend(other.roots);
        self.files.extend(other.files);
        self.journaled.extend(other.journaled);
    }

    /// A directory that is a partition is subject to the commits of the table above it.
    fn add_root(&mut self, root: &str) {
        if self.roots.last().is_none_or(|last| last != root) {
            let partitions = ancestors(root).take_while(|path| file_name(path).contains('='));
            self.journaled.extend(partitions.filter_map(parent).map(str::to_owned));
            self.roots.push(root.to_owned());
        }
    }

    fn add_named_file(&mut self, file: DataFile) {
        if !is_hidden(file_name(&file.path)) {
            self.roots.extend(parent(&file.path).map(str::to_owned));
            self.files.push(ListedFile { file, nested: false });
        }
    }

    /// Tools mark directories with empty objects, so those are left out.
    fn add_object(&mut self, root: &str, file: DataFile) {
        let rest = relative(&file.path, root).unwrap_or_default();
        if let Some((before, _)) = rest.split_once(journal::DIRECTORY) {
            self.journaled.insert(join(root, before.trim_end_matches('/')));
        }
        if file.size > 0 && !rest.split('/').any(is_hidden) {
            self.files.push(ListedFile { nested: rest.contains('/'), file });
        }
    }

    #[recursive::recursive]
    fn walk(&mut self, directory: &str, nested: bool) -> Result<()> {
        for path in local::children(directory)? {
            if file_name(&path) == journal::DIRECTORY {
                self.journaled.insert(directory.to_owned());
            } else if !is_hidden(file_name(&path)) {
                match local::metadata(&path)? {
                    Some(metadata) if metadata.is_dir() => self.walk(&path, true)?,
                    Some(metadata) => self.files.push(ListedFile { file: local::data_file(&path, &metadata), nested }),
                    None => {}
                }
            }
        }
        Ok(())
    }
}

pub(crate) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('=')) || name.ends_with("._COPYING_")
}

/// As in Spark, a glob opens the hidden directories that it matches, but these hold what is not committed.
fn is_work_in_progress(name: &str) -> bool {
    name == journal::DIRECTORY || name.starts_with("_temporary")
}
