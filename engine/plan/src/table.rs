//! A table of files, as listed when a query was planned.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fulmen_common::Field;
use serde::{Deserialize, Serialize};

use crate::Value;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Table {
    /// For plans and messages.
    pub name: Arc<str>,
    pub format: FileFormat,
    /// The fields that files hold, then those that their paths give.
    pub fields: Vec<Field>,
    /// How many of `fields` the files hold.
    pub data_fields: usize,
    /// Whether fields match the files' columns by exact letter case.
    pub case_sensitive: bool,
    /// Reader options, with lower-case keys.
    pub options: BTreeMap<String, String>,
    pub files: Vec<DataFile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileFormat {
    Parquet,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DataFile {
    /// Absolute.
    pub path: Arc<str>,
    pub size: u64,
    pub modified_nanos: i64,
    /// A value for each field after the table's `data_fields`.
    pub partition_values: Vec<Value>,
    /// When set, only the row groups whose first byte lies in this range are read.
    pub range: Option<Range<u64>>,
}
