//! The process's one memory pool, and each query's view of it.
//!
//! Nobody ever waits for memory, so nothing can deadlock. A consumer that can spill is refused beyond its query's
//! share, and spills. One that cannot is refused only if its query would not fit in the pool alone, so that no query
//! fails because of another.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::error::{DataFusionError, Result};
pub use datafusion::execution::memory_pool::human_readable_size;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;
use sysinfo::System;

/// The default limit, as a share of the machine's memory.
const MACHINE_PERCENT: u64 = 70;
const ASSUMED_MACHINE_BYTES: u64 = 4 << 30;
/// The part of the limit that is shared out. The rest is for batches in flight and for guarantees.
const SHARED_PERCENT: usize = 75;
/// However much others hold, a query or an operator is sure of an equal share divided by this.
const GUARANTEE_DIVISOR: usize = 4;

static POOL: OnceLock<Arc<Pool>> = OnceLock::new();

/// Sets the process's limit, unless the pool is already in use. Without a positive size it gets [`default_bytes`].
pub fn init(bytes: i64) -> Arc<Pool> {
    let size = || usize::try_from(bytes).ok().filter(|&bytes| bytes > 0).unwrap_or_else(default_bytes);
    let create = || {
        let pool = Pool::new(size());
        fulmen_plan::scratch::set_memory_limit(pool.limit);
        Arc::new(pool)
    };
    POOL.get_or_init(create).clone()
}

pub fn process_pool() -> Arc<Pool> {
    init(0)
}

/// The pool for rows that outlive a query, such as caches. Its `reserved` counts the whole process.
pub fn pool() -> Arc<dyn MemoryPool> {
    process_pool()
}

/// The limit that suits the host, or its cgroup if that allows less.
pub fn default_bytes() -> usize {
    let mut system = System::new();
    system.refresh_memory();
    let machine = match system.total_memory() {
        0 => ASSUMED_MACHINE_BYTES,
        host => system.cgroup_limits().map_or(host, |limits| limits.total_memory.min(host)),
    };
    (machine / 100 * MACHINE_PERCENT) as usize
}

/// What one query or task has used, or the whole process.
#[derive(Debug, Default)]
pub struct Usage {
    peak: AtomicU64,
    spilled: AtomicU64,
}

impl Usage {
    /// The most bytes that were reserved at once.
    pub fn peak_bytes(&self) -> u64 {
        self.peak.load(Ordering::Relaxed)
    }

    /// The bytes written to spill files.
    pub fn spilled_bytes(&self) -> u64 {
        self.spilled.load(Ordering::Relaxed)
    }

    pub fn raise_peak(&self, bytes: u64) {
        self.peak.fetch_max(bytes, Ordering::Relaxed);
    }

    pub fn add_spilled(&self, bytes: u64) {
        self.spilled.fetch_add(bytes, Ordering::Relaxed);
    }
}

#[derive(Debug)]
pub struct Pool {
    limit: usize,
    next_query: AtomicU64,
    state: Mutex<State>,
    /// Since the process started.
    pub usage: Usage,
}

#[derive(Debug, Default)]
struct State {
    /// Held beyond any query.
    retained: usize,
    /// Held in all.
    reserved: usize,
    /// The queries that have a consumer.
    queries: HashMap<u64, Account>,
}

#[derive(Debug, Default)]
struct Account {
    held: usize,
    /// The most that it has held or asked to hold.
    wanted: usize,
    /// What each consumer holds, by its id.
    consumers: HashMap<usize, usize>,
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self { limit, next_query: AtomicU64::new(0), state: Mutex::default(), usage: Usage::default() }
    }

    /// The process's limit, of which only a part is shared out.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The view of a new query or task, which spills beyond `ceiling` even if the pool has more.
    pub fn view(self: &Arc<Self>, ceiling: Option<usize>, usage: Arc<Usage>) -> Arc<dyn MemoryPool> {
        let id = self.next_query.fetch_add(1, Ordering::Relaxed);
        Arc::new(View { pool: self.clone(), id, ceiling: ceiling.unwrap_or(usize::MAX), usage })
    }

    fn shared(&self) -> usize {
        self.limit / 100 * SHARED_PERCENT
    }

    /// A query may have what the others neither hold nor are due. Only one that has shown an appetite is due an equal
    /// share, so small queries do not make a large one spill.
    fn share(&self, state: &State, query: u64) -> usize {
        let total = self.shared().saturating_sub(state.retained);
        let others = || state.queries.iter().filter(|(id, _)| **id != query).map(|(_, account)| account);
        let appetite = total / (others().count() + 1) / GUARANTEE_DIVISOR / 2;
        let is_hungry = |account: &Account| account.wanted > appetite;
        let equal = total / (others().filter(|account| is_hungry(account)).count() + 1);
        let held: usize = others().map(|account| account.held).sum();
        let due: usize = others().map(|other| other.held.max(if is_hungry(other) { equal } else { 0 })).sum();
        total.saturating_sub(due).max(equal.min(total.saturating_sub(held))).max(equal / GUARANTEE_DIVISOR)
    }

    fn add(&self, state: &mut State, bytes: usize) {
        state.reserved += bytes;
        self.usage.raise_peak(state.reserved as u64);
    }
}

/// Rows that outlive a query may fill half of what is shared.
impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "process"
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        let mut state = self.state.lock();
        state.retained += bytes;
        self.add(&mut state, bytes);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        let mut state = self.state.lock();
        state.retained -= bytes;
        state.reserved -= bytes;
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let mut state = self.state.lock();
        let available =
            (self.shared() / 2).saturating_sub(state.retained).min(self.shared().saturating_sub(state.reserved));
        if bytes > available {
            return Err(exhausted(reservation, bytes, available, self));
        }
        state.retained += bytes;
        self.add(&mut state, bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.state.lock().reserved
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.shared())
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the process's {}", human_readable_size(self.limit))
    }
}

/// One query's part of the pool. Its `reserved` is what the query holds, and its `memory_limit` the present share.
#[derive(Debug)]
struct View {
    pool: Arc<Pool>,
    id: u64,
    ceiling: usize,
    usage: Arc<Usage>,
}

impl View {
    fn add(&self, state: &mut State, reservation: &MemoryReservation, bytes: usize) {
        let account = state.queries.entry(self.id).or_default();
        account.held += bytes;
        account.wanted = account.wanted.max(account.held);
        *account.consumers.entry(reservation.consumer().id()).or_default() += bytes;
        self.usage.raise_peak(account.held as u64);
        self.pool.add(state, bytes);
    }
}

impl MemoryPool for View {
    fn name(&self) -> &str {
        "query"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.state.lock().queries.entry(self.id).or_default().consumers.insert(consumer.id(), 0);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        let mut state = self.pool.state.lock();
        let consumers = &mut state.queries.entry(self.id).or_default().consumers;
        consumers.remove(&consumer.id());
        if consumers.is_empty() {
            state.queries.remove(&self.id);
        }
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.add(&mut self.pool.state.lock(), reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        let mut state = self.pool.state.lock();
        state.reserved -= bytes;
        let account = state.queries.entry(self.id).or_default();
        account.held -= bytes;
        account.consumers.entry(reservation.consumer().id()).and_modify(|held| *held -= bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let mut state = self.pool.state.lock();
        let (share, retained) = (self.pool.share(&state, self.id).min(self.ceiling), state.retained);
        let account = state.queries.entry(self.id).or_default();
        account.wanted = account.wanted.max(account.held.saturating_add(bytes).min(self.ceiling));
        let available = if reservation.consumer().can_spill() {
            // An operator must not starve because an earlier one of its query still holds the whole share.
            let holders = account.consumers.values().filter(|held| **held > 0).count();
            let own = account.consumers.get(&reservation.consumer().id()).copied().unwrap_or(0);
            share.saturating_sub(account.held).max((share / (holders + 1) / GUARANTEE_DIVISOR).saturating_sub(own))
        } else {
            self.pool.limit.saturating_sub(retained + account.held)
        };
        if bytes > available {
            return Err(exhausted(reservation, bytes, available, &self.pool));
        }
        self.add(&mut state, reservation, bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.pool.state.lock().queries.get(&self.id).map_or(0, |account| account.held)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.pool.share(&self.pool.state.lock(), self.id).min(self.ceiling))
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a query's share of {}", self.pool)
    }
}

fn exhausted(reservation: &MemoryReservation, bytes: usize, available: usize, pool: &Pool) -> DataFusionError {
    DataFusionError::ResourcesExhausted(format!(
        "The operator \"{}\" holds {} and needs {} more, but can have only {} more of {pool}. Raise \
         spark.driver.memory or spark.executor.memory.",
        reservation.consumer().name(),
        human_readable_size(reservation.size()),
        human_readable_size(bytes),
        human_readable_size(available),
    ))
}
