//! The lasting catalog: databases, tables, views, partitions and functions, kept as a log in the warehouse directory.
//!
//! A commit creates the log's next file, and only if that does not exist. So drivers share a catalog without a server
//! or a lock: one that loses the race reads what the winner wrote and decides again.

mod entries;
mod log;
mod snapshot;
#[cfg(test)]
mod tests;

pub use entries::{
    Buckets, ColumnStatistics, Database, Files, Function, Partition, PartitionValues, Properties, SchemaMode,
    Statistics, Table, TableKind, View,
};
pub use log::{Catalog, FORMAT_VERSION, Folder};
pub use snapshot::{Change, DEFAULT_DATABASE, ObjectName, Partitions, Snapshot};
