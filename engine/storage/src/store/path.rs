//! The one spelling of a location: an absolute path, or `scheme://bucket/key`, without a final slash.

use std::path::{Component, PathBuf};

use fulmen_common::{Condition, Error, ErrorKind, Result};

const INVALID_PATH: Condition = Condition::new("INVALID_EMPTY_LOCATION", "42K05", ErrorKind::IllegalArgument);
const SCHEMES: [&str; 4] = ["gs", "s3", "s3a", "s3n"];

/// Resolves `file:`, the working directory, `.` and `..`. As in Hadoop, `%` is an ordinary character.
pub fn normalize(location: &str) -> Result<String> {
    let is_scheme = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    match location.split_once(':') {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("file") => local(match rest.strip_prefix("//") {
            Some(rest) if rest.starts_with('/') => rest,
            Some(rest) => rest
                .strip_prefix("localhost")
                .filter(|path| path.starts_with('/'))
                .ok_or_else(|| Error::unsupported(format_args!("a host name in the file URL {location}")))?,
            None => rest,
        }),
        Some((scheme, rest)) if is_scheme(scheme) && rest.starts_with('/') => remote(&scheme.to_lowercase(), rest),
        _ => local(location),
    }
}

fn local(path: &str) -> Result<String> {
    let absolute = std::path::absolute(path).map_err(|_| INVALID_PATH.error("A path cannot be empty."))?;
    let mut normal = PathBuf::new();
    for component in absolute.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            component => normal.push(component),
        }
    }
    utf8(normal)
}

pub(crate) fn utf8(path: PathBuf) -> Result<String> {
    let refuse = |path: std::ffi::OsString| Error::unsupported(format_args!("the path {path:?}, which is not UTF-8"));
    path.into_os_string().into_string().map_err(refuse)
}

fn remote(scheme: &str, rest: &str) -> Result<String> {
    if !SCHEMES.contains(&scheme) {
        return Err(Error::unsupported(format_args!("the file system {scheme}:")));
    }
    let mut segments = rest.strip_prefix("//").unwrap_or_default().split('/');
    let bucket = segments.next().unwrap_or_default();
    // The text is not repeated, since it may be a key and its secret.
    if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
        return Err(
            INVALID_PATH.error(format!("A location must begin {scheme}://bucket, where a bucket's name stands alone."))
        );
    }
    let mut key = Vec::new();
    for segment in segments {
        match segment {
            "" | "." => {}
            ".." => drop(key.pop()),
            segment => key.push(segment),
        }
    }
    Ok(key.into_iter().fold(format!("{scheme}://{bucket}"), |path, segment| join(&path, segment)))
}

pub fn is_local(path: &str) -> bool {
    path.starts_with('/')
}

/// The `scheme://bucket` and the key of a path that is not local.
pub(crate) fn bucket_and_key(path: &str) -> (&str, &str) {
    match path.match_indices('/').nth(2) {
        Some((at, _)) => (&path[..at], &path[at + 1..]),
        None => (path, ""),
    }
}

/// How Hadoop prints a path.
pub fn to_url(path: &str) -> String {
    if is_local(path) { format!("file:{path}") } else { path.to_owned() }
}

pub fn join(directory: &str, name: &str) -> String {
    if name.is_empty() { directory.to_owned() } else { format!("{}/{name}", directory.trim_end_matches('/')) }
}

/// None for the root directory and for a bucket.
pub fn parent(path: &str) -> Option<&str> {
    match path.rsplit_once('/')? {
        (_, "") => None,
        ("", _) => Some("/"),
        (parent, _) => (!parent.ends_with(":/")).then_some(parent),
    }
}

/// The path itself, and then each directory above it.
pub(crate) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| parent(path))
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// What follows `directory` in a path that is, or lies under, it.
pub fn relative<'a>(path: &'a str, directory: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(directory.trim_end_matches('/'))?;
    rest.strip_prefix('/').or(rest.is_empty().then_some(rest))
}
