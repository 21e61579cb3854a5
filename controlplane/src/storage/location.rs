//! Names of buckets and objects.

use std::fmt;

use tonic::Status;

use crate::Result;

const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Location {
    pub bucket: String,
    pub name: String,
}

impl Location {
    pub fn check_bucket(bucket: &str) -> Result<()> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_allowed = bucket.chars().all(|c| is_plain(c) || "-_.".contains(c));
        if is_allowed && bucket.len() <= 222 && bucket.starts_with(is_plain) && bucket.ends_with(is_plain) {
            return Ok(());
        }
        Err(Status::invalid_argument(format!(
            "The bucket name {bucket:?} is not valid: it must be up to 222 of a-z, 0-9, '-', '_' and '.', with a letter or \
             digit at each end."
        )))
    }

    /// Whoever copies an object to a disk may use its name there, so nothing that climbs out of a folder is let in.
    pub fn new(bucket: &str, name: &str) -> Result<Self> {
        Self::check_bucket(bucket)?;
        let climbs = name.starts_with('/') || name.split('/').any(|part| matches!(part, "." | ".."));
        if climbs || name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(Status::invalid_argument(format!(
                "The object name {name:.200?} is not valid: it must be 1 to {MAX_NAME_BYTES} bytes, without control \
                 characters, a leading '/', or a part that is '.' or '..'."
            )));
        }
        Ok(Self { bucket: bucket.to_owned(), name: name.to_owned() })
    }

    pub fn parse(uri: &str) -> Result<Self> {
        let parts = uri.strip_prefix("gs://").and_then(|rest| rest.split_once('/'));
        let (bucket, name) =
            parts.ok_or_else(|| Status::invalid_argument(format!("{uri:?} is not gs://BUCKET/NAME.")))?;
        Self::new(bucket, name)
    }

    pub fn missing(&self) -> Status {
        Status::not_found(format!("There is no object {self}."))
    }

    pub(super) fn key(&self) -> String {
        format!("objects/{}/{}", self.bucket, self.name)
    }

    pub(super) fn content_key(&self) -> String {
        format!("contents/{}/{}", self.bucket, self.name)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gs://{}/{}", self.bucket, self.name)
    }
}
