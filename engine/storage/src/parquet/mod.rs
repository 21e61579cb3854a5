//! Parquet: footers, Spark's type mapping, pruning and the general reader.

mod calendar;
mod convert;
mod footer;
mod prune;
mod reader;
mod schema;
mod statistics;
pub mod thrift;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fulmen_common::Result;
use fulmen_plan::DataFile;

pub use footer::{Footer, footer, footers};
pub use prune::{RowGroupRef, row_groups};
pub use reader::{BATCH_ROWS, read_row_group};
pub(crate) use schema::{infer_fields, nullable_field};
pub use statistics::{ColumnStatistics, compare_values};

use crate::read_error;

/// Runs a decoder of the `parquet` crate, which may panic on corrupt bytes.
fn decode<T, E: std::fmt::Display>(file: &DataFile, decoder: impl FnOnce() -> Result<T, E>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(decoder)) {
        Ok(result) => result.map_err(|cause| read_error(file, cause)),
        Err(_) => Err(read_error(file, "it is corrupt")),
    }
}
