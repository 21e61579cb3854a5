//! JSON, with the leniencies of Jackson, the parser in Spark.

mod copy;
mod infer;
mod lexer;
mod path;
mod plain;
mod read;
mod salvage;
mod stream;
mod variant;
mod write;

pub use infer::{Inference, schema_of};
pub use path::{Path, Paths, array_length, object_keys, tuple};
pub use read::{Parser, Source};
pub use variant::to_variant;
pub use write::Writer;
