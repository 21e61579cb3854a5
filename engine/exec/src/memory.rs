//! The process's one memory pool.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation, human_readable_size,
};
use parking_lot::Mutex;
use sysinfo::System;

/// The share of the machine's memory for the pool. The rest is for batches in flight, caches and the allocator.
const POOL_PERCENT: u64 = 70;
const ASSUMED_MACHINE_BYTES: u64 = 4 << 30;

static POOL: OnceLock<Arc<dyn MemoryPool>> = OnceLock::new();

/// Sizes the pool, unless it is already in use, and returns it. Without a positive size it gets [`default_bytes`].
pub fn init(bytes: i64) -> Arc<dyn MemoryPool> {
    let size = || usize::try_from(bytes).ok().filter(|&bytes| bytes > 0).unwrap_or_else(default_bytes);
    POOL.get_or_init(|| Arc::new(Pool::new(size()))).clone()
}

pub fn pool() -> Arc<dyn MemoryPool> {
    init(0)
}

/// The pool size that suits the host, or its cgroup if that allows less.
pub fn default_bytes() -> usize {
    let mut system = System::new();
    system.refresh_memory();
    let machine = match system.total_memory() {
        0 => ASSUMED_MACHINE_BYTES,
        host => system.cgroup_limits().map_or(host, |limits| limits.total_memory.min(host)),
    };
    (machine / 100 * POOL_PERCENT) as usize
}

/// Consumers that can spill each get an equal share of half of what the others leave. The other half stays free,
/// because a sort needs about as much again to merge its rows before it can write them out.
#[derive(Debug)]
pub struct Pool {
    limit: usize,
    usage: Mutex<Usage>,
}

#[derive(Debug, Default)]
struct Usage {
    spillers: usize,
    spillable: usize,
    unspillable: usize,
}

impl Usage {
    fn of(&mut self, reservation: &MemoryReservation) -> &mut usize {
        if reservation.consumer().can_spill() { &mut self.spillable } else { &mut self.unspillable }
    }
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self { limit, usage: Mutex::default() }
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "fulmen"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.usage.lock().spillers += usize::from(consumer.can_spill());
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.usage.lock().spillers -= usize::from(consumer.can_spill());
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        *self.usage.lock().of(reservation) += bytes;
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        *self.usage.lock().of(reservation) -= bytes;
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let mut usage = self.usage.lock();
        let shared = self.limit.saturating_sub(usage.unspillable);
        let mut available = shared.saturating_sub(usage.spillable);
        if reservation.consumer().can_spill() {
            available = available.min((shared / 2 / usage.spillers.max(1)).saturating_sub(reservation.size()));
        }
        if bytes > available {
            return Err(DataFusionError::ResourcesExhausted(format!(
                "The operator \"{}\" holds {} and needs {} more, but can have only {} more of {self}. Raise \
                 spark.driver.memory or spark.executor.memory.",
                reservation.consumer().name(),
                human_readable_size(reservation.size()),
                human_readable_size(bytes),
                human_readable_size(available),
            )));
        }
        *usage.of(reservation) += bytes;
        Ok(())
    }

    fn reserved(&self) -> usize {
        let usage = self.usage.lock();
        usage.spillable + usage.unspillable
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the pool of {}", human_readable_size(self.limit))
    }
}
