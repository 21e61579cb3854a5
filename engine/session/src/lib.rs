//! Session state and commands, and the path from a statement to its rows.
//!
//! Whatever parses, analyzes or plans may block and may recurse deeply, so async callers wrap it in [`off_thread`].

mod artifacts;
mod cache;
mod catalog;
mod checked;
mod commands;
mod crowd;
mod errors;
mod held;
mod python;
mod query;
mod reports;
mod result_size;
mod routines;
mod session;
pub mod show;
pub mod text;
mod threads;
mod validation;

pub use artifacts::Upload;
pub use cache::StorageLevel;
pub use catalog::{CURRENT_CATALOG, GLOBAL_NAMESPACE};
pub use commands::{Outcome, SaveMode, SaveTarget, Writer};
pub use query::{Batches, Query, values};
pub use reports::{Inquiry, identifier, schema_tree};
pub use result_size::ResultSize;
pub use routines::Arguments;
pub use session::Session;
pub use threads::{catch_panics, off_thread};
