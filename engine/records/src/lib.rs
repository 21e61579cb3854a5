//! JSON, CSV and XML text, to and from Arrow, as Spark reads and writes it. Functions and files share this code.
//!
//! ```text
//! bytes ── Chunks ──► whole lines ── a format's parser ──► Columns ── Faults ──► Rows
//! ```

mod charset;
mod column;
pub mod csv;
mod faults;
pub mod json;
mod legacy_charset;
mod lines;
mod options;
mod render;
mod scalars;
mod shape;
pub mod spark_json;
mod strings;
#[cfg(test)]
mod tests;
pub mod variant;
pub mod xml;

use fulmen_common::Result;

pub use charset::Charset;
pub use faults::{Rows, check_fields};
pub use lines::{Chunks, LineEnd};
pub use options::{Mode, Options};
pub use render::BinaryStyle;
pub use scalars::{decimal_digits, float, integer};
pub use shape::{nullable_field, nullable_type, wider};
pub use strings::{Format, parse_strings};

/// Turns records, given one by one, into rows.
pub trait RowParser: Send {
    /// Returns how many rows the record gave. Those that the parse mode drops are counted too.
    fn push(&mut self, record: &str) -> Result<usize>;

    /// Adds a row of nulls that is not malformed.
    fn push_null(&mut self);

    /// Takes the rows added so far.
    fn finish(&mut self) -> Result<Rows>;
}
