//! The sink that keeps its input.

use parking_lot::Mutex;

use super::{Chain, Consumer, Flow, Reservation, Sink, Turn};
use crate::vector::{BATCH_ROWS, Batch};

pub struct Collector<'a> {
    batches: Mutex<Vec<(u64, Batch)>>,
    memory: &'a Reservation,
}

impl<'a> Collector<'a> {
    pub fn new(memory: &'a Reservation) -> Self {
        Self { batches: Mutex::default(), memory }
    }

    /// The batches, in the order of the input.
    pub fn finish(self) -> Vec<Batch> {
        let mut batches = self.batches.into_inner();
        batches.sort_by_key(|(sequence, _)| *sequence);
        batches.into_iter().map(|(_, batch)| batch).collect()
    }
}

impl Sink for Collector<'_> {
    fn chain(&self) -> Flow<Chain<'_>> {
        Ok(Box::new(Collecting { collector: self, pending: Vec::new(), pending_rows: 0 }))
    }
}

struct Collecting<'a> {
    collector: &'a Collector<'a>,
    /// Small batches are joined, so that later readers see full ones.
    pending: Vec<Batch>,
    pending_rows: usize,
}

impl Consumer for Collecting<'_> {
    fn push(&mut self, batch: Batch, turn: &Turn) -> Flow {
        if self.pending_rows + batch.rows > BATCH_ROWS {
            self.flush(turn)?;
        }
        self.pending_rows += batch.rows;
        self.pending.push(batch.compacted());
        Ok(())
    }

    fn flush(&mut self, turn: &Turn) -> Flow {
        if !self.pending.is_empty() {
            let batch = Batch::concat(&self.pending)?;
            self.pending.clear();
            self.pending_rows = 0;
            self.collector.memory.grow(batch.size())?;
            self.collector.batches.lock().push((turn.sequence, batch));
        }
        Ok(())
    }
}
