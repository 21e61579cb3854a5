//! What functions do to variants: follow paths, edit, and find schemas. Their encoding is in `fulmen_plan`.

mod edit;
mod path;
mod schema;

pub use edit::{Edit, MISMATCH};
pub use path::Path;
pub use schema::Schema;
