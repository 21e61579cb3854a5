//! Restores the order of a source that many threads read.

use super::{Chain, Consumer, Flow, Sink, Turn};
use crate::vector::Batch;

/// A thread that is ahead holds back at most this many rows before it waits.
const HELD_ROWS: usize = 1 << 18;
/// Or, with the other threads, the query's share of memory divided by this.
const SHARE_DIVISOR: usize = 8;

/// Passes batches on from one thread at a time, in the order of their morsels.
pub struct InOrder<'a>(pub &'a dyn Sink);

impl Sink for InOrder<'_> {
    fn chain(&self) -> Flow<Chain<'_>> {
        Ok(Box::new(Gate { held: Vec::new(), held_rows: 0, held_bytes: 0, next: self.0.chain()? }))
    }
}

struct Gate<'a> {
    held: Vec<Batch>,
    held_rows: usize,
    held_bytes: usize,
    next: Chain<'a>,
}

impl Gate<'_> {
    fn release(&mut self, turn: &Turn) -> Flow {
        if !self.held.is_empty() {
            turn.wait()?;
        }
        (self.held_rows, self.held_bytes) = (0, 0);
        self.held.drain(..).try_for_each(|batch| self.next.push(batch, turn))
    }
}

impl Consumer for Gate<'_> {
    fn push(&mut self, batch: Batch, turn: &Turn) -> Flow {
        self.held_rows += batch.rows;
        self.held_bytes += batch.typical_size();
        self.held.push(batch);
        let most_bytes = || turn.context.memory_share() / SHARE_DIVISOR / turn.context.threads.max(1);
        let is_due = turn.has_come() || self.held_rows > HELD_ROWS || self.held_bytes > most_bytes();
        if is_due { self.release(turn) } else { Ok(()) }
    }

    fn flush(&mut self, turn: &Turn) -> Flow {
        self.release(turn)?;
        self.next.flush(turn)
    }
}
