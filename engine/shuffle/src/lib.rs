//! Partitioning, shuffle files and their transfer.
//!
//! ```text
//! map task ─ Writer ─► one file ─ Store ─┬─ flight_service ═══ Fetcher ─ reader ─► task on another executor
//!                                        └───────────────────── Fetcher ─ reader ─► task on this one
//! ```
//!
//! Batches are encoded once, as [blocks](fulmen_plan::block), and those bytes are what is stored and sent.

mod fetch;
mod file;
mod flight;
mod partitioning;
mod reader;
mod segment;
mod spool;
mod spread;
mod store;
#[cfg(test)]
mod tests;
mod writer;

use fulmen_common::Condition;
use fulmen_common::ErrorKind::Execution;

pub use fetch::{Fetcher, Location};
pub use flight::flight_service;
pub use fulmen_exec::ranges::range_bounds;
pub use partitioning::Partitioning;
pub use reader::{Blame, Source, reader};
pub use spool::{Spool, Spooled};
pub use store::{ALL_PARTITIONS, Block, OutputId, Store};
pub use writer::{MapOutput, Writer};

/// A block is missing, corrupt or out of reach. Running its task again repairs that.
pub const FETCH_FAILED: Condition = Condition::new("SHUFFLE_FETCH_FAILED", "58030", Execution);
/// A local disk is full or broken.
pub const WRITE_FAILED: Condition = Condition::new("SHUFFLE_WRITE_FAILED", "58030", Execution);
