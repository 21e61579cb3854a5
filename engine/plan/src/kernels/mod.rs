//! Spark's arithmetic, comparison and casts on Arrow arrays.
//!
//! An operand has a value for each row, or one value that holds for every row.

mod arithmetic;
mod batch;
pub mod calendar;
mod cast;
mod compare;
pub mod cursor;
pub mod decimal;
mod digits;
pub mod errors;
mod like;
pub mod parse;
pub mod pattern;
pub mod rebase;
mod repeats;
mod slide;
#[cfg(test)]
mod tests;
pub mod text;
pub mod variant;
mod views;
pub mod wkb;
mod zone;
mod zone_rules;

pub use arithmetic::arithmetic;
pub use batch::{Arguments, Batch, Input, Output, Reader, broadcast, primitive_array, primitive_values};
pub use cast::cast;
pub use compare::{compare, compare_values, normalize_f32, normalize_f64, normalize_floats};
pub use digits::Digits;
pub use errors::sum_overflow;
pub use like::LikePattern;
pub use repeats::{Repeats, views_of};
pub use slide::slide;
pub use views::{Bytes, Slicer, Writer, view_of};
pub use zone::Zone;
