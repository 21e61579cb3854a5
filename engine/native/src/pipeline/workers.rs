//! A query's threads and memory.

use std::cmp::Reverse;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use fulmen_common::{Error, Result};
use fulmen_exec::QueryContext;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::threads::broadcast;
use super::turn::Turnstile;
use super::{Flow, Halt, Reservation, Sink, Stopwatch, Turn};
use crate::simd::Level;
use crate::vector::{BATCH_ROWS, Batch, Vector, ranges};

/// The most rows of a materialised source that a thread takes at a time.
const MORSEL_ROWS: usize = 8 * BATCH_ROWS;

pub type Emit<'a> = &'a mut dyn FnMut(Batch) -> Flow;

pub struct Workers<'a> {
    pub context: &'a QueryContext,
    level: Level,
    threads: usize,
    sources_run: AtomicU64,
}

impl<'a> Workers<'a> {
    /// The calling thread is one of them.
    pub fn new(context: &'a QueryContext) -> Self {
        let level = Level::allowed_by(&context.settings);
        level.apply();
        Self { context, level, threads: context.threads.max(1), sources_run: AtomicU64::new(0) }
    }

    /// For work inside a pipeline, whose other threads are busy already.
    pub fn alone(&self) -> Self {
        Self { threads: 1, sources_run: AtomicU64::new(0), ..*self }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn stopwatch(&self) -> Stopwatch<'a> {
        Stopwatch(self.context.profile.as_deref())
    }

    pub fn reserve(&self, purpose: &str) -> Reservation<'a> {
        Reservation::new(purpose, self.context)
    }

    /// Runs `work` on up to `wanted` threads. The first halt is the outcome, and `on_halt` stops the others.
    fn on_threads(&self, wanted: usize, on_halt: &(dyn Fn() + Sync), work: &(dyn Fn() -> Flow + Sync)) -> Flow {
        let (stopwatch, outcome) = (self.stopwatch(), Mutex::new(Ok(())));
        let node = stopwatch.running();
        let guarded = || {
            self.level.apply();
            let result = catch_unwind(AssertUnwindSafe(|| stopwatch.charge(node, work)));
            if let Err(halt) = result.unwrap_or_else(|panic| Err(Error::from_panic(&*panic).into())) {
                let mut outcome = outcome.lock();
                if outcome.is_ok() {
                    *outcome = Err(halt);
                }
                on_halt();
            }
        };
        stopwatch.charge(None, || broadcast(wanted.clamp(1, self.threads()) - 1, &guarded));
        outcome.into_inner()
    }

    /// Maps `items` in parallel if there are enough `rows` behind them to pay for a thread.
    pub fn map<T: Send, R: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        rows: usize,
        work: impl Fn(T) -> Result<R> + Sync,
    ) -> Flow<Vec<R>> {
        let items: Vec<T> = items.into_iter().collect();
        let threads = if rows < MORSEL_ROWS { 1 } else { items.len() };
        let (queue, results) = (Mutex::new(items.into_iter().enumerate()), Mutex::new(Vec::new()));
        let next = || queue.lock().next();
        self.on_threads(threads, &|| queue.lock().by_ref().for_each(drop), &|| {
            while let Some((index, item)) = next() {
                let result = work(item)?;
                results.lock().push((index, result));
            }
            Ok(())
        })?;
        let mut results = results.into_inner();
        results.sort_by_key(|(index, _)| *index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    /// All threads clear them, since the first touch of fresh memory is slow.
    pub fn zeros(&self, count: usize) -> Flow<Vec<u64>> {
        const SHARE: usize = 1 << 18;
        let mut words = Vec::with_capacity(count);
        self.map(words.spare_capacity_mut()[..count].chunks_mut(SHARE), count, |share| {
            share.fill(MaybeUninit::new(0));
            Ok(())
        })?;
        // SAFETY: `map` has succeeded, so it has filled every share.
        unsafe { words.set_len(count) };
        Ok(words)
    }

    /// Runs a pipeline. Each thread makes a reader, which turns the morsels that it is given into batches.
    pub fn run<M, R: FnMut(M, Emit) -> Flow>(
        &self,
        morsels: impl Iterator<Item = M> + Send,
        make_reader: impl Fn() -> Result<R> + Sync,
        sink: &dyn Sink,
    ) -> Flow {
        let threads = morsels.size_hint().1.unwrap_or(usize::MAX);
        if threads == 0 {
            return Ok(());
        }
        let progress = self.context.progress.begin(morsels.size_hint().1.unwrap_or(0));
        let source = self.sources_run.fetch_add(1, Ordering::Relaxed);
        let (queue, turnstile) = (Mutex::new(morsels.fuse().enumerate()), Turnstile::default());
        let next = || queue.lock().next();
        self.on_threads(threads, &|| turnstile.halt(), &|| {
            let (mut reader, mut chain) = (make_reader()?, sink.chain()?);
            while let Some((morsel, work)) = next() {
                let sequence = (source << 40) + morsel as u64;
                let turn = Turn { turnstile: &turnstile, context: self.context, morsel, sequence };
                turn.check()?;
                reader(work, &mut |batch| {
                    turn.check()?;
                    if batch.rows == 0 { Ok(()) } else { chain.push(batch, &turn) }
                })?;
                chain.flush(&turn)?;
                turnstile.complete(morsel);
                progress.complete_one();
            }
            Ok(())
        })
    }

    /// Runs a pipeline over the rows `0..rows`, which `batch` makes a range at a time.
    pub fn run_rows(
        &self,
        rows: usize,
        batch: impl Fn(std::ops::Range<usize>) -> Result<Batch> + Sync,
        sink: &dyn Sink,
    ) -> Flow {
        let read = |morsel: std::ops::Range<usize>, emit: Emit| {
            ranges(morsel.len(), BATCH_ROWS)
                .try_for_each(|rows| emit(batch(morsel.start + rows.start..morsel.start + rows.end)?))
        };
        self.run(ranges(rows, self.morsel_batches(rows) * BATCH_ROWS), || Ok(&read), sink)
    }

    /// Runs a pipeline over batches of at most [`BATCH_ROWS`].
    pub fn run_batches(&self, batches: &[Batch], sink: &dyn Sink) -> Flow {
        let read = |morsel: &[Batch], emit: Emit| morsel.iter().cloned().try_for_each(emit);
        let step = match batches.iter().map(|batch| batch.rows).sum() {
            ..=BATCH_ROWS => usize::MAX,
            _ => self.morsel_batches(batches.len() * BATCH_ROWS),
        };
        self.run(batches.chunks(step), || Ok(&read), sink)
    }

    /// Few rows may still make much work further on, so each thread gets some.
    fn morsel_batches(&self, rows: usize) -> usize {
        let morsels = if self.threads == 1 { 1 } else { 2 * self.threads };
        rows.div_ceil(morsels * BATCH_ROWS).clamp(1, MORSEL_ROWS / BATCH_ROWS)
    }

    /// Joins `batches` into one, a column per thread.
    pub fn concat(&self, batches: Vec<Batch>) -> Flow<Batch> {
        let rows: usize = batches.iter().map(|batch| batch.rows).sum();
        if rows >= u32::MAX as usize {
            return Err(Halt::Failed(Error::unsupported("holding over four billion rows in one operator")));
        }
        // Each column's pieces are freed as soon as they are joined.
        let originals = Batch::originals(&batches);
        let mut columns = vec![Vec::new(); originals.len()];
        for batch in batches {
            let own = columns.iter_mut().zip(batch.columns);
            own.filter(|(pieces, piece)| pieces.is_empty() || piece.len() > 0)
                .for_each(|(pieces, piece)| pieces.push(piece));
        }
        let mut distinct: Vec<_> = columns.into_iter().enumerate().filter(|(at, _)| originals[*at] == *at).collect();
        // A large column that came last would leave the other threads idle.
        distinct.sort_by_cached_key(|(_, pieces)| Reverse(pieces.iter().map(Vector::size).sum::<usize>()));
        let join = |(at, pieces): (usize, Vec<Vector>)| Ok((at, Vector::concat(&pieces.iter().collect::<Vec<_>>())?));
        let joined: HashMap<_, _> = self.map(distinct, rows, join)?.into_iter().collect();
        Ok(Batch::of_originals(&originals, rows, |at| Ok(joined[&at].clone()))?)
    }
}
