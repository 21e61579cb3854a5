//! Spark's types, error conditions and the settings table.

pub mod collation;
pub mod conditions;
mod error;
pub mod folder;
pub mod keywords;
pub mod settings;
pub mod simd;
mod spatial;
mod types;

pub use collation::Collation;
pub use error::{Condition, Error, ErrorKind, Result};
pub use settings::{Mode, Settings};
pub use spatial::Spatial;
pub use types::{DataType, DayTimeField, Field, MAX_DECIMAL_PRECISION, Metadata, YearMonthField};
