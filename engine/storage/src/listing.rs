//! Finds the files that paths, `file:` URLs, directories and globs stand for.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::UNIX_EPOCH;

use fulmen_common::conditions::FAILED_READ_FILE;
use fulmen_common::{Condition, Error, ErrorKind, Result};
use fulmen_plan::DataFile;
use glob::Pattern;

const PATH_NOT_FOUND: Condition = Condition::new("PATH_NOT_FOUND", "42K03", ErrorKind::Analysis);
const INVALID_GLOB: Condition = Condition::new("INVALID_PARAMETER_VALUE.PATTERN", "22023", ErrorKind::IllegalArgument);
const MAX_GLOB_ALTERNATIVES: usize = 10_000;

pub(crate) struct Listing {
    /// The named directories, and those that hold the named files.
    pub roots: Vec<PathBuf>,
    pub files: Vec<ListedFile>,
}

pub(crate) struct ListedFile {
    pub file: DataFile,
    /// Whether it lies in a subdirectory of the directory that was named.
    pub nested: bool,
}

/// Lists each path in turn, with the files under it sorted by name.
pub(crate) fn list(locations: &[String]) -> Result<Listing> {
    let mut listing = Listing { roots: Vec::new(), files: Vec::new() };
    for location in locations {
        for path in resolve(location)? {
            let metadata = fs::metadata(&path).map_err(|cause| listing_error(&path, cause))?;
            if metadata.is_dir() {
                walk(&path, false, &mut listing.files)?;
                listing.roots.push(path);
            } else if !is_hidden(&path) {
                listing.files.push(ListedFile { file: data_file(&path, &metadata)?, nested: false });
                listing.roots.extend(path.parent().map(Path::to_owned));
            }
        }
    }
    listing.roots.dedup();
    Ok(listing)
}

/// The absolute path of a location, without `.` and `..`.
pub(crate) fn local_path(location: &str) -> Result<PathBuf> {
    let is_scheme = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    let path = match location.split_once(':') {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("file") => match rest.strip_prefix("//") {
            Some(rest) if rest.starts_with('/') => rest,
            Some(rest) => rest
                .strip_prefix("localhost")
                .filter(|path| path.starts_with('/'))
                .ok_or_else(|| Error::unsupported(format_args!("a host name in the file URL {location}")))?,
            None => rest,
        },
        Some((scheme, rest)) if is_scheme(scheme) && rest.starts_with('/') => {
            return Err(Error::unsupported(format_args!("the file system {scheme}: of {location}")));
        }
        _ => location,
    };
    let mut normal = PathBuf::new();
    for component in std::path::absolute(path).map_err(|_| not_found(Path::new(path)))?.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            component => normal.push(component),
        }
    }
    Ok(normal)
}

/// The patterns of a Hadoop glob, one for each choice of its `{a,b}` alternatives.
pub(crate) fn patterns(glob: &str) -> Result<Vec<Pattern>> {
    let invalid = |reason: &str| INVALID_GLOB.error(format!("The glob {glob} is invalid: {reason}."));
    let mut pending = vec![without_escapes(glob)];
    let mut patterns = Vec::new();
    while let Some(text) = pending.pop() {
        let group = text.match_indices('}').map(|(at, _)| at).find(|&at| !is_quoted(&text, at)).and_then(|close| {
            let open = text[..close].rmatch_indices('{').map(|(at, _)| at).find(|&at| !is_quoted(&text, at))?;
            Some((open, close))
        });
        match group {
            Some((open, close)) => pending.extend(
                text[open + 1..close].split(',').map(|choice| [&text[..open], choice, &text[close + 1..]].concat()),
            ),
            None => patterns.push(Pattern::new(&text).map_err(|error| invalid(error.msg))?),
        }
        if pending.len() + patterns.len() > MAX_GLOB_ALTERNATIVES {
            return Err(invalid(&format!("it has more than {MAX_GLOB_ALTERNATIVES} alternatives")));
        }
    }
    Ok(patterns)
}

fn is_quoted(text: &str, at: usize) -> bool {
    text[..at].ends_with('[') && text[at + 1..].starts_with(']')
}

/// Respells Hadoop's `\x`, `[^x]` and `**` for the `glob` crate.
fn without_escapes(glob: &str) -> String {
    let mut text = String::new();
    let mut chars = glob.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next() {
                Some(special @ ('*' | '?' | '[' | ']' | '{' | '}')) => text.extend(['[', special, ']']),
                plain => text.extend(plain),
            },
            '^' if text.ends_with('[') => text.push('!'),
            '*' if text.ends_with('*') => {}
            c => text.push(c),
        }
    }
    text
}

fn resolve(location: &str) -> Result<Vec<PathBuf>> {
    let path = local_path(location)?;
    if !location.contains(['*', '?', '[', '{', '\\']) {
        return Ok(vec![path]);
    }
    let mut matches = Vec::new();
    for pattern in patterns(&path.to_string_lossy())? {
        for entry in glob::glob(pattern.as_str()).map_err(Error::internal)? {
            matches.push(entry.map_err(|error| listing_error(&path, error.into()))?);
        }
    }
    if matches.is_empty() {
        return Err(not_found(&path));
    }
    matches.retain(|path| !is_hidden(path));
    matches.sort();
    matches.dedup();
    Ok(matches)
}

#[recursive::recursive]
fn walk(directory: &Path, nested: bool, files: &mut Vec<ListedFile>) -> Result<()> {
    let entries = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(|cause| listing_error(directory, cause))?;
    paths.retain(|path| !is_hidden(path));
    paths.sort();
    for path in paths {
        let metadata = fs::metadata(&path).map_err(|cause| listing_error(&path, cause))?;
        if metadata.is_dir() {
            walk(&path, true, files)?;
        } else {
            files.push(ListedFile { file: data_file(&path, &metadata)?, nested });
        }
    }
    Ok(())
}

fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.') || (name.starts_with('_') && !name.contains('=')) || name.ends_with("._COPYING_")
}

fn data_file(path: &Path, metadata: &Metadata) -> Result<DataFile> {
    let unsupported = || Error::unsupported(format_args!("the path {}, which is not UTF-8", path.display()));
    Ok(DataFile {
        path: path.to_str().ok_or_else(unsupported)?.into(),
        size: metadata.len(),
        modified_nanos: modified_nanos(metadata),
        partition_values: Vec::new(),
        range: None,
    })
}

pub(crate) fn modified_nanos(metadata: &Metadata) -> i64 {
    let since_epoch = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since_epoch.map_or(0, |duration| duration.as_nanos() as i64)
}

fn not_found(path: &Path) -> Error {
    PATH_NOT_FOUND.error(format!("Nothing exists at the path file:{}.", path.display()))
}

fn listing_error(path: &Path, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => not_found(path),
        _ => FAILED_READ_FILE.error(format!("Cannot list {}: {cause}.", path.display())),
    }
}
