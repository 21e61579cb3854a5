//! Spark's function library: the typing rules that the analyzer calls, and the kernels that runtimes call.
//!
//! The analyzer makes one [`Typer`] per statement. Function names are matched in any letter case.

mod aggregates;
mod call;
mod coercion;
pub mod collation;
mod errors;
mod kernel;
mod naming;
mod occasion;
mod parameters;
mod prepared;
mod registry;
mod scalars;
mod shared_arguments;
mod sketches;
mod stored;
#[cfg(test)]
mod tests;
mod typer;
mod windows;

pub use coercion::{contains, has_maps, is_orderable};
pub use naming::{call_text, literal_text};
pub use occasion::{Occasion, reads_occasion};
pub use parameters::{arrange_arguments, assign_arguments};
pub use registry::{FunctionKind, kind_of, library, names, suggestions};
pub use scalars::collections::generators::{Generator, is_generator};
pub use scalars::collections::higher_order;
pub use scalars::java_regex::JavaRegex;
pub use shared_arguments::with_arguments;
pub use stored::{StorePolicy, without_lengths};
pub use typer::{Aggregation, Modifiers, Typer, Windowing, fold};
