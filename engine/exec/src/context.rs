//! What the operators of one query, or of one task of it, share.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use fulmen_common::conditions::OPERATION_CANCELED;
use fulmen_common::settings::QUERY_MEMORY;
use fulmen_common::{Result, Settings};
use fulmen_plan::{FunctionLibrary, OrFulmen, Profile};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::memory::{Usage, process_pool};

#[derive(Clone, Debug)]
pub struct QueryContext {
    pub settings: Settings,
    pub library: &'static dyn FunctionLibrary,
    /// Its view of the process's pool. Only a consumer that can spill is held to the query's share.
    pub memory: Arc<dyn MemoryPool>,
    pub usage: Arc<Usage>,
    /// The cores that it may use.
    pub threads: usize,
    /// Set for `EXPLAIN ANALYZE`.
    pub profile: Option<Arc<Profile>>,
    pub cancel: CancellationToken,
    pub progress: Arc<crate::Progress>,
    /// Keeps the busy Python workers to one for each thread.
    pub python_slots: Arc<Semaphore>,
    pub shared: Arc<crate::shared::Shared>,
}

impl QueryContext {
    /// A context on the process's pool, with as many threads as `settings` allow and no profile.
    pub fn new(settings: Settings, library: &'static dyn FunctionLibrary) -> Self {
        let threads = settings.threads();
        let ceiling = usize::try_from(settings.number(&QUERY_MEMORY)).ok().filter(|bytes| *bytes > 0);
        let usage = Arc::<Usage>::default();
        Self {
            settings,
            library,
            memory: process_pool().view(ceiling, usage.clone()),
            usage,
            threads,
            profile: None,
            cancel: CancellationToken::new(),
            progress: crate::Progress::current(),
            python_slots: Arc::new(Semaphore::new(threads)),
            shared: Arc::default(),
        }
    }

    /// How many bytes the query may hold in all just now. It changes as other queries come and go.
    pub fn memory_share(&self) -> usize {
        match self.memory.memory_limit() {
            MemoryLimit::Finite(bytes) => bytes,
            _ => usize::MAX,
        }
    }

    pub fn check_cancelled(&self) -> Result<()> {
        match self.cancel.is_cancelled() {
            true => Err(OPERATION_CANCELED.error("The query was cancelled.")),
            false => Ok(()),
        }
    }

    /// What DataFusion's operators need to run this query.
    pub fn task_context(&self) -> Result<Arc<TaskContext>> {
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(self.memory.clone()).build_arc().or_fulmen()?;
        Ok(Arc::new(TaskContext::default().with_runtime(runtime)))
    }
}
