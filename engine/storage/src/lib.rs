//! File formats, stores, listings and the committer.

mod binary;
mod delta;
pub mod format;
mod globs;
mod listing;
mod orc;
pub mod parquet;
mod partition_types;
mod partitions;
pub mod scan;
pub mod store;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod types;
pub mod write;

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fulmen_common::conditions::{FAILED_READ_FILE, FILE_NOT_EXIST};
use fulmen_common::{Condition, Error, ErrorKind, Result};
use fulmen_plan::DataFile;
use fulmen_records::spark_json;

pub use delta::is_delta;
pub use partitions::{Partition, can_partition_by, find_partitions, partition_path};
pub use table::{TableSource, open_partitioned, open_table};

const UNREADABLE_FOOTER: Condition =
    Condition::new("FAILED_READ_FILE.CANNOT_READ_FILE_FOOTER", "KD001", ErrorKind::Execution);

/// The error for a file whose bytes cannot be read or understood.
pub fn read_error(file: &DataFile, cause: impl Display) -> Error {
    FAILED_READ_FILE.error(format!("Cannot read the file {}: {cause}.", file.path))
}

fn missing_error(file: &DataFile) -> Error {
    FILE_NOT_EXIST.error(format!(
        "The file {} no longer exists. If the table was rewritten, define its view or DataFrame again.",
        file.path
    ))
}

fn changed_error(file: &DataFile) -> Error {
    read_error(file, "it has changed since it was listed, so define its view or DataFrame again")
}

/// Runs another crate's decoder, which may panic on corrupt bytes.
fn decode<T, E: Display>(input: &store::InputFile, decoder: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(decoder)).map_err(|_| input.error("it is corrupt"))?;
    outcome.map_err(|cause| input.blame(cause))
}

fn names_match(left: &str, right: &str, case_sensitive: bool) -> bool {
    match (case_sensitive, left.is_ascii() && right.is_ascii()) {
        (true, _) => left == right,
        (false, true) => left.eq_ignore_ascii_case(right),
        (false, false) => left.to_lowercase() == right.to_lowercase(),
    }
}
