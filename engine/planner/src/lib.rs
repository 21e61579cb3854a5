//! Physical planning, choice of runtime and stages.

mod explain;
mod lower;
mod optimize;
mod partitions;
mod placement;
pub mod record;
pub mod stages;

pub use explain::{Explainer, explain, explain_logical};
pub use fulmen_exec::execute;
pub use lower::lower;
pub use optimize::optimize;
pub use partitions::with_partition_numbers;
