//! An operator's memory.
//!
//! A native operator takes what a batch needs, then asks whether it is over its allowance, and spills if so. It fails
//! only where nothing could be spilled.

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use fulmen_common::Result;
use fulmen_exec::QueryContext;
use fulmen_plan::OrFulmen;

/// An operator is sure of its query's share divided by this, whatever the others hold.
const GUARANTEE_DIVISOR: usize = 16;

/// Bytes taken from the query's share of the pool until this is dropped.
pub struct Reservation<'a> {
    bytes: MemoryReservation,
    context: &'a QueryContext,
}

impl<'a> Reservation<'a> {
    pub(super) fn new(purpose: &str, context: &'a QueryContext) -> Self {
        Self { bytes: MemoryConsumer::new(purpose).register(&context.memory), context }
    }

    pub fn size(&self) -> usize {
        self.bytes.size()
    }

    pub fn grow(&self, bytes: usize) {
        self.bytes.grow(bytes);
    }

    pub fn shrink(&self, bytes: usize) {
        self.bytes.shrink(bytes);
    }

    pub fn resize(&self, bytes: usize) {
        self.bytes.resize(bytes);
    }

    /// Grows by what cannot be spilled, or fails if the process has no room for it.
    pub fn require(&self, bytes: usize) -> Result<()> {
        self.bytes.try_grow(bytes).or_fulmen()
    }

    /// Two thirds of what the query's other operators leave, so that something is left for the next.
    pub fn allowance(&self) -> usize {
        let (share, others) = (self.context.memory_share(), self.context.memory.reserved().saturating_sub(self.size()));
        (share.saturating_sub(others) / 3 * 2).max(share / GUARANTEE_DIVISOR)
    }

    pub fn is_over(&self) -> bool {
        self.size() > self.allowance()
    }

    /// Whether the thread that holds `own` of these bytes should spill them. Spilling a small part would free little.
    pub fn calls_for_spilling(&self, own: usize) -> bool {
        own * self.context.threads.max(1) * 2 >= self.size() && self.is_over()
    }
}

/// What an operator needs for rows: room for them and for one copy, and some bytes more for each.
#[derive(Clone, Copy)]
pub struct Footprint {
    pub per_row: usize,
}

impl Footprint {
    pub fn of(self, rows: usize, bytes: usize) -> usize {
        2 * bytes + rows * self.per_row
    }
}
