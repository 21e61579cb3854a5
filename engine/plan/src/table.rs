//! A table of files, as listed when a query was planned.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use fulmen_common::Field;
use serde::{Deserialize, Serialize};

use crate::Value;

/// A data field of this name that a Parquet file lacks is each row's position in its file.
pub const ROW_INDEX: &str = "_tmp_metadata_row_index";

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Table {
    /// For plans and messages.
    pub name: Arc<str>,
    /// The paths or globs that were named, and then the version if there is a log.
    pub locations: Vec<String>,
    pub format: FileFormat,
    /// The fields that files hold, then those that their paths give.
    pub fields: Vec<Field>,
    /// How many of `fields` the files hold.
    pub data_fields: usize,
    /// Whether fields match the files' columns by exact letter case.
    pub case_sensitive: bool,
    /// Reader options, with lower-case keys. They may hold credentials.
    pub options: BTreeMap<String, String>,
    pub files: Vec<DataFile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileFormat {
    Parquet,
    Orc,
    Csv,
    Json,
    Xml,
    Text,
    BinaryFile,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DataFile {
    /// Absolute, or `scheme://bucket/key`.
    pub path: Arc<str>,
    pub size: u64,
    pub modified_nanos: i64,
    /// An object's entity tag.
    pub version: Option<Arc<str>>,
    /// A value for each field after the table's `data_fields`.
    pub partition_values: Vec<Value>,
    /// When set, only the row groups whose middle lies in this range are read, or the stripes or records that start in it.
    pub range: Option<Range<u64>>,
}

/// Where and how the tasks of one job write.
#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WriteTarget {
    pub format: FileFormat,
    /// The table's directory.
    pub root: String,
    /// Where local files wait for the commit.
    pub staging: String,
    /// A UUID.
    pub job: String,
    /// The fields that files hold, then those that name their directories.
    pub fields: Vec<Field>,
    pub data_fields: usize,
    /// The directories of partitions that are not in their usual place, by their values as strings.
    pub locations: BTreeMap<Vec<Option<String>>, String>,
    /// Writer options, with lower-case keys. They may hold credentials.
    pub options: BTreeMap<String, String>,
}

impl DataFile {
    pub fn new(path: &str, size: u64, modified_nanos: i64) -> Self {
        Self { path: path.into(), size, modified_nanos, version: None, partition_values: Vec::new(), range: None }
    }

    /// As Spark sees it, to the millisecond.
    pub fn modified_micros(&self) -> i64 {
        self.modified_nanos.div_euclid(1_000_000) * 1000
    }
}

/// A file's path as Java's URIs spell it, after `file_prefix` if it is local. Spark has both `file:` and `file://`.
pub fn to_uri(path: &str, file_prefix: &str) -> String {
    let mut uri = String::from(if path.starts_with('/') { file_prefix } else { "" });
    for character in path.chars() {
        match character.is_ascii_control() || " \"#%<>?[\\]^`{|}".contains(character) {
            true => uri += &format!("%{:02X}", character as u32),
            false => uri.push(character),
        }
    }
    uri
}

impl WriteTarget {
    pub fn partition_fields(&self) -> &[Field] {
        &self.fields[self.data_fields..]
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("name", &self.name).field("fields", &self.fields).finish_non_exhaustive()
    }
}

impl fmt::Debug for WriteTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteTarget").field("root", &self.root).finish_non_exhaustive()
    }
}

impl fmt::Display for FileFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Parquet => "Parquet",
            Self::Orc => "ORC",
            Self::Csv => "CSV",
            Self::Json => "JSON",
            Self::Xml => "XML",
            Self::Text => "Text",
            Self::BinaryFile => "binaryFile",
        })
    }
}
