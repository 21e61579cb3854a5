//! The sink that keeps its input, or hands it over to be spilled when it is too much.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fulmen_common::Result;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::{Chain, Consumer, Flow, Footprint, Reservation, Sink, Turn, Workers};
use crate::vector::{BATCH_ROWS, Batch, Flat};

/// A dictionary this small is kept alive without being counted.
const TINY_DICTIONARY: usize = 4 << 10;
/// Larger ones may take the allowance divided by this. Beyond it, strings are copied out of them.
const DICTIONARY_DIVISOR: usize = 8;

/// Batches that one thread collected, each with the sequence of its morsel, in the order of the input.
pub type Sequenced = Vec<(u64, Batch)>;

pub type Overflow<'a> = &'a (dyn Fn(Sequenced) -> Result<()> + Sync);

pub struct Collector<'a> {
    memory: &'a Reservation<'a>,
    footprint: Footprint,
    overflow: Overflow<'a>,
    has_overflowed: AtomicBool,
    /// What no thread is adding to. A union's next branch takes it up again.
    idle: Mutex<Vec<Held>>,
    dictionaries: Mutex<Dictionaries>,
}

#[derive(Default)]
struct Held {
    batches: Sequenced,
    reserved: usize,
}

#[derive(Default)]
struct Dictionaries {
    by_address: HashMap<usize, Arc<Flat>>,
    bytes: usize,
}

impl<'a> Collector<'a> {
    pub fn new(memory: &'a Reservation<'a>, footprint: Footprint, overflow: Overflow<'a>) -> Self {
        let (has_overflowed, idle, dictionaries) = Default::default();
        Self { memory, footprint, overflow, has_overflowed, idle, dictionaries }
    }

    /// The batches in the order of the input, unless they have all gone to the overflow.
    pub fn finish(self, workers: &Workers) -> Flow<Option<Vec<Batch>>> {
        if self.has_overflowed.load(Ordering::Relaxed) {
            return self.overflow_all(workers).map(|()| None);
        }
        let mut batches: Sequenced = self.idle.into_inner().into_iter().flat_map(|held| held.batches).collect();
        batches.sort_by_key(|(sequence, _)| *sequence);
        Ok(Some(batches.into_iter().map(|(_, batch)| batch).collect()))
    }

    pub fn overflow_all(self, workers: &Workers) -> Flow {
        let held = self.idle.into_inner().into_iter().filter(|held| !held.batches.is_empty());
        workers.map(held, usize::MAX, |held| (self.overflow)(held.batches))?;
        self.memory.resize(0);
        Ok(())
    }

    /// Whether rows may be kept as codes into `dictionary`, which is then accounted for.
    fn admits(&self, dictionary: &Arc<Flat>) -> bool {
        let (size, address) = (dictionary.size(), Arc::as_ptr(dictionary).addr());
        if size <= TINY_DICTIONARY {
            return true;
        }
        let mut kept = self.dictionaries.lock();
        if !kept.by_address.contains_key(&address) {
            if kept.bytes + size > self.memory.allowance() / DICTIONARY_DIVISOR {
                return false;
            }
            self.memory.grow(size);
            kept.bytes += size;
            kept.by_address.insert(address, dictionary.clone());
        }
        true
    }
}

impl Sink for Collector<'_> {
    fn chain(&self) -> Flow<Chain<'_>> {
        let held = self.idle.lock().pop().unwrap_or_default();
        Ok(Box::new(Collecting { collector: self, held, pending: Vec::new(), pending_rows: 0 }))
    }
}

struct Collecting<'a> {
    collector: &'a Collector<'a>,
    held: Held,
    /// Small batches are joined, so that later readers see full ones.
    pending: Vec<Batch>,
    pending_rows: usize,
}

impl Consumer for Collecting<'_> {
    fn push(&mut self, mut batch: Batch, turn: &Turn) -> Flow {
        if self.pending_rows + batch.rows > BATCH_ROWS {
            self.flush(turn)?;
        }
        for (at, original) in Batch::originals([&batch]).into_iter().enumerate() {
            let column = &batch.columns[original];
            let stays =
                original < at || column.dictionary().is_some_and(|dictionary| self.collector.admits(dictionary));
            batch.columns[at] = if stays { column.clone() } else { column.detached() };
        }
        self.pending_rows += batch.rows;
        self.pending.push(batch);
        Ok(())
    }

    fn flush(&mut self, turn: &Turn) -> Flow {
        if self.pending.is_empty() {
            return Ok(());
        }
        let (collector, batch) = (self.collector, Batch::concat(&take(&mut self.pending))?);
        let bytes = collector.footprint.of(take(&mut self.pending_rows), batch.size());
        collector.memory.grow(bytes);
        self.held.reserved += bytes;
        self.held.batches.push((turn.sequence, batch));
        if collector.memory.calls_for_spilling(self.held.reserved) {
            collector.has_overflowed.store(true, Ordering::Relaxed);
            (collector.overflow)(take(&mut self.held.batches))?;
            collector.memory.shrink(take(&mut self.held.reserved));
        }
        Ok(())
    }
}

impl Drop for Collecting<'_> {
    fn drop(&mut self) {
        self.collector.idle.lock().push(take(&mut self.held));
    }
}
