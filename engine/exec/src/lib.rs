//! Memory pool, the default runtime's own operators and the codec registry.

mod context;

pub use context::QueryContext;
