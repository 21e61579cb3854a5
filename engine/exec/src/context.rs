//! What the operators of one query, or of one task of it, share.

use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryPool;
use fulmen_common::Settings;
use fulmen_plan::{FunctionLibrary, Profile};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug)]
pub struct QueryContext {
    pub settings: Settings,
    pub library: &'static dyn FunctionLibrary,
    /// The process's one pool.
    pub memory: Arc<dyn MemoryPool>,
    /// The cores that it may use.
    pub threads: usize,
    /// Set for `EXPLAIN ANALYZE`.
    pub profile: Option<Arc<Profile>>,
    pub cancel: CancellationToken,
}
