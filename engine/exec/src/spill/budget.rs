//! How much memory one operator may hold.

use std::sync::Arc;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use fulmen_common::Result;
use fulmen_plan::{NodeId, OrFulmen};
use fulmen_storage::parquet::BATCH_ROWS;

use super::SpillFile;
use crate::QueryContext;

/// Rows that have been spilled once are not divided any further than this, whatever the share is.
const LEAST_WORKING_BYTES: usize = 256 << 10;

/// Where an operator runs.
#[derive(Clone)]
pub(crate) struct Scope {
    pub context: Arc<QueryContext>,
    pub node: NodeId,
    /// How many copies of it run side by side.
    pub peers: usize,
}

impl Scope {
    pub fn among(&self, peers: usize) -> Self {
        Self { peers: peers.clamp(1, self.context.threads.max(1)), ..self.clone() }
    }

    /// The most that it should hold just now. A third of the query's share is left for the operators around it.
    pub fn allowance(&self) -> usize {
        self.context.memory_share() / 3 * 2 / self.peers
    }

    /// What it can count on for work that it has spilled.
    pub fn working_bytes(&self) -> usize {
        self.allowance().max(LEAST_WORKING_BYTES)
    }

    /// The size of a spilled batch, such that hundreds can be held at once.
    pub fn piece_bytes(&self) -> usize {
        (self.allowance() / 256).clamp(8 << 10, 512 << 10)
    }

    pub fn budget(&self, purpose: &str) -> Budget {
        let memory = MemoryConsumer::new(purpose).with_can_spill(true).register(&self.context.memory);
        Budget { scope: self.clone(), memory, required: None }
    }

    pub fn spill_file(&self) -> Result<Arc<SpillFile>> {
        SpillFile::create(&self.context, self.node).map(Arc::new)
    }
}

/// How many rows take about `wanted` bytes, if `rows` take `bytes`.
pub(crate) fn rows_within(wanted: usize, rows: usize, bytes: usize) -> usize {
    (wanted / (bytes / rows.max(1)).max(1)).clamp(1, BATCH_ROWS)
}

/// What an operator holds. Each method sets the total.
pub(crate) struct Budget {
    scope: Scope,
    memory: MemoryReservation,
    required: Option<MemoryReservation>,
}

impl Budget {
    /// Says whether it may hold so much. If not, it must spill.
    pub fn admit(&self, bytes: usize) -> bool {
        bytes <= self.memory.size() || (bytes <= self.scope.allowance() && self.memory.try_resize(bytes).is_ok())
    }

    /// As [`Self::admit`], for rows that come from a spill file.
    pub fn admit_again(&self, bytes: usize) -> bool {
        if bytes <= LEAST_WORKING_BYTES {
            self.hold(bytes);
        }
        self.admit(bytes)
    }

    /// Records memory that is small, or that was admitted before.
    pub fn hold(&self, bytes: usize) {
        self.memory.resize(bytes);
    }

    /// For what cannot be divided, such as one value. It fails if that would not fit even in an idle process.
    pub fn require(&mut self, bytes: usize) -> Result<()> {
        let register = || MemoryConsumer::new(self.memory.consumer().name()).register(&self.scope.context.memory);
        self.memory.free();
        self.required.get_or_insert_with(register).try_resize(bytes).or_fulmen()
    }

    pub fn size(&self) -> usize {
        self.memory.size()
    }

    pub fn free(&mut self) {
        self.memory.free();
        self.required = None;
    }

    /// Moves what it holds to a new budget.
    pub fn take(&mut self) -> Self {
        Self { scope: self.scope.clone(), memory: self.memory.take(), required: self.required.take() }
    }
}
