//! Push pipelines.
//!
//! ```text
//! source ─ morsel ─► thread 1: filter ► probe ► project ► sink
//!        └ morsel ─► thread 2: filter ► probe ► project ► sink
//! ```
//! Threads take morsels of a source as they become free, and each pushes batches through a chain of its own.

mod collect;
mod cores;
mod in_order;
mod reservation;
mod stopwatch;
mod threads;
mod turn;
mod workers;

pub use collect::{Collector, Overflow, Sequenced};
use fulmen_common::Error;
pub use in_order::InOrder;
pub use reservation::{Footprint, Reservation};
pub use stopwatch::Stopwatch;
pub use threads::spawn;
pub use turn::Turn;
pub use workers::{Emit, Workers};

use crate::vector::Batch;

/// Why a pipeline ends early.
#[derive(Debug)]
pub enum Halt {
    Failed(Error),
    /// A limit has all its rows, or nobody reads the result any more.
    Enough,
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Halt {
    /// For work that feeds no sink, and so is never told that it has done enough.
    pub fn into_error(self) -> Error {
        match self {
            Self::Failed(error) => error,
            Self::Enough => Error::internal("Work without a sink was stopped."),
        }
    }
}

pub type Flow<T = ()> = Result<T, Halt>;

/// One thread's part of an operator.
pub trait Consumer {
    /// Takes a batch, which is never empty.
    fn push(&mut self, batch: Batch, turn: &Turn) -> Flow;

    /// The morsel is at its end: whatever was held back must be passed on.
    fn flush(&mut self, turn: &Turn) -> Flow;
}

pub type Chain<'a> = Box<dyn Consumer + 'a>;

/// Makes the rest of a pipeline, once for each thread.
pub trait Sink: Sync {
    fn chain(&self) -> Flow<Chain<'_>>;
}

/// An operator that holds nothing back between batches.
pub trait Transform {
    fn apply(&mut self, batch: Batch, emit: Emit) -> Flow;
}

impl<F: FnMut(Batch) -> fulmen_common::Result<Batch>> Transform for F {
    fn apply(&mut self, batch: Batch, emit: Emit) -> Flow {
        emit(self(batch)?)
    }
}

/// Puts a [`Transform`] in front of a sink.
pub struct Through<'a, F> {
    make: F,
    next: &'a dyn Sink,
}

impl<'a, T: Transform, F: Fn() -> fulmen_common::Result<T> + Sync> Through<'a, F> {
    pub fn new(next: &'a dyn Sink, make: F) -> Self {
        Self { make, next }
    }
}

impl<'a, T: Transform + 'a, F: Fn() -> fulmen_common::Result<T> + Sync> Sink for Through<'a, F> {
    #[recursive::recursive]
    fn chain(&self) -> Flow<Chain<'_>> {
        Ok(Box::new(Link { transform: (self.make)()?, next: self.next.chain()? }))
    }
}

struct Link<'a, T> {
    transform: T,
    next: Chain<'a>,
}

impl<T: Transform> Consumer for Link<'_, T> {
    #[recursive::recursive]
    fn push(&mut self, batch: Batch, turn: &Turn) -> Flow {
        let mut is_first = true;
        let outcome = self.transform.apply(batch, &mut |batch| {
            // The check takes a lock that all threads share, and one was made for the input.
            if !std::mem::take(&mut is_first) {
                turn.check()?;
            }
            if batch.rows == 0 { Ok(()) } else { self.next.push(batch, turn) }
        });
        // The morsel ends here, so the rest of the chain gets no other flush.
        if matches!(outcome, Err(Halt::Enough)) {
            self.next.flush(turn)?;
        }
        outcome
    }

    #[recursive::recursive]
    fn flush(&mut self, turn: &Turn) -> Flow {
        self.next.flush(turn)
    }
}

/// Ends a chain whose last [`Transform`] emits nothing.
pub struct Discard;

impl Sink for Discard {
    fn chain(&self) -> Flow<Chain<'_>> {
        Ok(Box::new(Self))
    }
}

impl Consumer for Discard {
    fn push(&mut self, _: Batch, _: &Turn) -> Flow {
        Ok(())
    }

    fn flush(&mut self, _: &Turn) -> Flow {
        Ok(())
    }
}
