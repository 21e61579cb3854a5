//! The order of morsels.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use fulmen_exec::QueryContext;
use parking_lot::{Condvar, Mutex};

use super::{Flow, Halt};

/// Tracks which morsels of one source are done.
#[derive(Default)]
pub(super) struct Turnstile {
    /// The first morsel that is not done. Changed only while `done_early` is locked.
    current: AtomicUsize,
    done_early: Mutex<BTreeSet<usize>>,
    moved: Condvar,
    halted: AtomicBool,
}

impl Turnstile {
    pub fn complete(&self, morsel: usize) {
        let mut done = self.done_early.lock();
        done.insert(morsel);
        while done.remove(&self.current.load(Ordering::Relaxed)) {
            self.current.fetch_add(1, Ordering::Release);
        }
        self.moved.notify_all();
    }

    pub fn halt(&self) {
        let _guard = self.done_early.lock();
        self.halted.store(true, Ordering::Relaxed);
        self.moved.notify_all();
    }
}

/// A thread's hold on one morsel.
pub struct Turn<'a> {
    pub(super) turnstile: &'a Turnstile,
    pub(super) context: &'a QueryContext,
    pub(super) morsel: usize,
    /// Rises with the morsel, and from each source to the next, so sorting by it restores the input's order.
    pub sequence: u64,
}

impl Turn<'_> {
    /// Ends the pipeline if the query was cancelled or another thread has halted.
    pub fn check(&self) -> Flow {
        if self.turnstile.halted.load(Ordering::Relaxed) {
            Err(Halt::Enough)
        } else {
            Ok(self.context.check_cancelled()?)
        }
    }

    /// Whether all earlier morsels are done.
    pub(super) fn has_come(&self) -> bool {
        self.turnstile.current.load(Ordering::Acquire) == self.morsel
    }

    pub(super) fn wait(&self) -> Flow {
        let mut guard = self.turnstile.done_early.lock();
        while !self.has_come() {
            self.check()?;
            self.turnstile.moved.wait(&mut guard);
        }
        Ok(())
    }
}
