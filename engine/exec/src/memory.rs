//! The process's one memory pool.

use std::sync::{Arc, OnceLock};

use datafusion::execution::memory_pool::{FairSpillPool, MemoryPool};
use sysinfo::System;

/// The share of the machine's memory for the pool. The rest is for batches in flight, caches and the allocator.
const POOL_PERCENT: u64 = 70;
const ASSUMED_MACHINE_BYTES: u64 = 4 << 30;

static POOL: OnceLock<Arc<dyn MemoryPool>> = OnceLock::new();

/// Sizes the pool, unless it is already in use, and returns it. Without a positive size it gets [`default_bytes`].
pub fn init(bytes: i64) -> Arc<dyn MemoryPool> {
    let size = || usize::try_from(bytes).ok().filter(|&bytes| bytes > 0).unwrap_or_else(default_bytes);
    POOL.get_or_init(|| Arc::new(FairSpillPool::new(size()))).clone()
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
