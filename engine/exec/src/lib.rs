//! The memory pool and the default runtime.
//!
//! The default runtime's operators pass Arrow batches, and spill when they have used their query's share of the pool.
//! A table's rows are in order when its partitions are read one after another, and operators that do not regroup
//! rows keep that order.

mod aggregate;
mod batch;
mod context;
mod cte;
mod expr;
mod join;
mod keys;
pub mod memory;
mod operator;
mod partitions;
mod progress;
mod python;
pub mod ranges;
mod recursion;
mod regroup;
mod relation;
mod runtime;
mod runtime_filter;
mod scan;
pub mod scatter;
pub mod shared;
mod sink;
mod sort;
mod sources;
pub mod spill;
#[cfg(test)]
mod tests;
mod unnest;
mod watch;
mod window;
mod write;

pub use aggregate::{bind_to_arrays, parks_values};
pub use context::QueryContext;
pub use join::JoinAlgorithm;
pub use operator::{Batches, Exec, operator};
pub use progress::{Progress, StageProgress};
pub use recursion::NextLevel;
pub use runtime::{DefaultRuntime, execute};
pub use runtime_filter::filter_of_keys;
pub use unnest::Elements;
pub use window::{Layout as WindowLayout, Results as WindowResults, SortedWindow, WindowKernel};
