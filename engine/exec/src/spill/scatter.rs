//! Divides rows among parts of a spill file by the hash of their keys. Each part keeps its rows in order.

use arrow::array::RecordBatch;
use fulmen_common::Result;
use fulmen_plan::OrFulmen;
use fulmen_plan::compact::detach;

use super::{Budget, Scope, Spool, rows_within};
use crate::batch::{columns_at, interleaved};
use crate::keys::parts_of_rows;
use crate::sink::Sink;

/// More would not stay in the processor's cache while it is sorted out.
const MAX_BUFFERED_BYTES: usize = 8 << 20;

pub(crate) struct Scatter {
    keys: Vec<usize>,
    /// How often these rows have been divided before. Each level hashes differently.
    level: u32,
    batches: Vec<RecordBatch>,
    /// The batch and row of each part's buffered rows.
    waiting: Vec<Vec<(usize, usize)>>,
    parts: Vec<Spool>,
    capacity: usize,
    budget: Budget,
}

impl Scatter {
    /// The number of parts that suits the operator's memory.
    pub fn fan_out(scope: &Scope) -> usize {
        (scope.allowance() >> 18).clamp(8, 64)
    }

    pub fn new(scope: &Scope, keys: &[usize], parts: usize, level: u32) -> Result<Self> {
        let file = scope.spill_file()?;
        Ok(Self {
            keys: keys.to_vec(),
            level,
            batches: Vec::new(),
            waiting: vec![Vec::new(); parts],
            parts: (0..parts).map(|_| Spool::on_disk(scope, &file)).collect(),
            capacity: (scope.working_bytes() / 4).min(MAX_BUFFERED_BYTES),
            budget: scope.budget("spill buffer"),
        })
    }

    fn flush(&mut self) -> Result<()> {
        let step = rows_within(self.capacity / 8, self.waiting.iter().map(Vec::len).sum(), self.budget.size());
        for (waiting, part) in self.waiting.iter_mut().zip(&mut self.parts) {
            std::mem::take(waiting).chunks(step).try_for_each(|rows| part.push(interleaved(&self.batches, rows)?))?;
        }
        self.batches.clear();
        self.budget.free();
        Ok(())
    }
}

impl Sink for Scatter {
    type Output = Vec<Spool>;

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if let [only] = &mut self.parts[..] {
            return only.push(batch);
        }
        let parts = parts_of_rows(&columns_at(&batch, &self.keys), batch.num_rows(), self.level + 1, self.parts.len())?;
        parts.enumerate().for_each(|(row, part)| self.waiting[part].push((self.batches.len(), row)));
        let (batch, bytes) = detach(&batch).or_fulmen()?;
        self.budget.hold(self.budget.size() + bytes + batch.num_rows() * size_of::<(usize, usize)>());
        self.batches.push(batch);
        if self.budget.size() >= self.capacity { self.flush() } else { Ok(()) }
    }

    fn finish(mut self) -> Result<Vec<Spool>> {
        self.flush()?;
        Ok(self.parts)
    }
}
