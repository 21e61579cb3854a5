//! The SIMD runtime: push pipelines over vectors of its own, behind one DataFusion operator per region of a plan.

mod aggregate;
mod allocator;
mod exec;
mod expr;
mod interner;
mod join;
mod layouts;
mod pipeline;
mod radix;
mod region;
mod sample;
mod scan;
mod simd;
#[cfg(target_os = "linux")]
mod small_pages;
mod sort;
mod spill;
mod support;
mod vector;
mod window;
mod word_table;

pub use allocator::Allocator;
pub use exec::native_exec;
pub use join::filter_of_keys;
pub use sample::sample;
pub use support::supports;
