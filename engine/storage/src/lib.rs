//! File formats, listings and footers.

mod listing;
pub mod parquet;
mod partitions;
pub mod spark_json;
mod table;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::fs::File;
use std::io;

use fulmen_common::conditions::{FAILED_READ_FILE, FILE_NOT_EXIST};
use fulmen_common::{Error, Result};
use fulmen_plan::DataFile;

pub use table::{TableSource, open_table};

/// The error for a file whose bytes cannot be read or understood.
pub fn read_error(file: &DataFile, cause: impl Display) -> Error {
    FAILED_READ_FILE.error(format!("Cannot read the file {}: {cause}.", file.path))
}

/// Opens a listed file.
pub fn open_file(file: &DataFile) -> Result<File> {
    File::open(&*file.path).map_err(|cause| io_error(file, cause))
}

fn io_error(file: &DataFile, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => FILE_NOT_EXIST.error(format!(
            "The file {} no longer exists. If the table was rewritten, define its view or DataFrame again.",
            file.path
        )),
        _ => read_error(file, cause),
    }
}

fn names_match(left: &str, right: &str, case_sensitive: bool) -> bool {
    match (case_sensitive, left.is_ascii() && right.is_ascii()) {
        (true, _) => left == right,
        (false, true) => left.eq_ignore_ascii_case(right),
        (false, false) => left.to_lowercase() == right.to_lowercase(),
    }
}
