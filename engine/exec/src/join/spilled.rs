//! Joins whose build side does not fit in memory.
//!
//! Both sides are divided by the hash of their keys, again and again, until a part's build rows fit. Where dividing
//! does not help, because one key has most rows or there is no key, the probe rows pass each memoryful of build rows.

use std::iter::empty;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use fulmen_common::Result;
use fulmen_plan::OrFulmen;
use fulmen_plan::compact::detach;

use super::table::{Alone, Joiner, Probe, Table};
use crate::sink::{BatchIter, Sink, lazily, produce};
use crate::spill::{Budget, Scatter, Spool};

const MAX_LEVELS: u32 = 6;

pub(super) enum Built {
    Table(Arc<Table>),
    Parts(Vec<Spool>),
}

/// Gathers the build side, in memory for as long as its table would fit.
pub(super) struct Builder {
    joiner: Arc<Joiner>,
    held: Held,
    /// How many parts it is spilled to.
    parts: usize,
    spilled: Option<Scatter>,
}

struct Held {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
    budget: Budget,
}

impl Held {
    fn new(joiner: &Joiner) -> Self {
        Self { batches: Vec::new(), rows: 0, bytes: 0, budget: joiner.scope.budget("join") }
    }

    /// Returns what a table of all the rows would take.
    fn push(&mut self, batch: &RecordBatch) -> Result<usize> {
        let (batch, bytes) = detach(batch).or_fulmen()?;
        self.rows += batch.num_rows();
        self.bytes += bytes;
        self.batches.push(batch);
        Ok(Table::bytes_for(self.rows, self.bytes))
    }
}

impl Builder {
    pub fn new(joiner: &Arc<Joiner>, parts: usize) -> Self {
        Self { joiner: joiner.clone(), held: Held::new(joiner), parts, spilled: None }
    }
}

impl Sink for Builder {
    type Output = Built;

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if let Some(scatter) = &mut self.spilled {
            return scatter.push(batch);
        }
        let bytes = self.held.push(&batch)?;
        if !self.held.budget.admit(bytes) {
            let scatter =
                self.spilled.insert(Scatter::new(&self.joiner.scope, &self.joiner.build_keys, self.parts, 0)?);
            self.held.batches.drain(..).try_for_each(|batch| scatter.push(batch))?;
            self.held.budget.free();
        }
        Ok(())
    }

    fn finish(self) -> Result<Built> {
        match self.spilled {
            Some(scatter) => scatter.finish().map(Built::Parts),
            None => Table::new(&self.joiner, self.held.batches, self.held.budget).map(Built::Table),
        }
    }
}

/// All the output for a table that has every build row that the probe rows might match.
pub(super) fn join_whole(table: Arc<Table>, probe: BatchIter) -> BatchIter {
    let probed = table.clone();
    Box::new(probe.flat_map(move |batch| probed.clone().probe(batch)).chain(table.rest()))
}

/// Joins parts of the two sides that have been divided `level` times, the last time from `whole_rows` build rows.
pub(super) fn join_part(joiner: Arc<Joiner>, build: Spool, probe: Spool, level: u32, whole_rows: usize) -> BatchIter {
    let is_needless = |own: &Spool, other: Alone| own.rows == 0 && matches!(other, Alone::None | Alone::Matched);
    if is_needless(&build, joiner.probe_alone) || is_needless(&probe, joiner.build_alone) {
        return Box::new(empty());
    }
    lazily(move || {
        let (scope, needed) = (&joiner.scope, Table::bytes_for(build.rows, build.bytes));
        let mut trial = scope.budget("join");
        let can_divide =
            !joiner.build_keys.is_empty() && level < MAX_LEVELS && build.rows <= whole_rows - whole_rows / 8;
        // Passing the probe rows twice costs less than writing both sides again.
        let nearly_fits = trial.admit_again(needed / 2);
        trial.free();
        if nearly_fits || !can_divide {
            return Ok(join_in_passes(&joiner, build, probe));
        }
        let (count, rows) = (Scatter::fan_out(scope), build.rows);
        let builds = Scatter::new(scope, &joiner.build_keys, count, level)?.consume(build.drain())?;
        let probes = Scatter::new(scope, &joiner.probe_keys, count, level)?.consume(probe.drain())?;
        let parts = builds.into_iter().zip(probes);
        Ok(Box::new(parts.flat_map(move |(build, probe)| join_part(joiner.clone(), build, probe, level + 1, rows))))
    })
}

pub(super) fn join_in_passes(joiner: &Arc<Joiner>, build: Spool, probe: Spool) -> BatchIter {
    let mut passes = Passes {
        joiner: joiner.clone(),
        build,
        probe,
        matched: Vec::new(),
        table: None,
        next: 0,
        probing: None,
        rest: None,
    };
    produce(move || passes.next())
}

struct Passes {
    joiner: Arc<Joiner>,
    /// The rows that have not yet been in a table.
    build: Spool,
    probe: Spool,
    /// For each probe batch, the rows that earlier tables have matched.
    matched: Vec<BooleanBuffer>,
    table: Option<Arc<Table>>,
    /// The probe batch that is next, or that is `probing`.
    next: usize,
    probing: Option<Probe>,
    /// The end of the last pass.
    rest: Option<BatchIter>,
}

impl Passes {
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(rest) = &mut self.rest {
                let batch = rest.next();
                if batch.is_some() || self.build.len() == 0 {
                    return batch.transpose();
                }
                self.rest = None;
            }
            if let Some(probing) = &mut self.probing {
                if let Some(batch) = probing.next()? {
                    return Ok(Some(batch));
                }
                if self.joiner.probe_alone != Alone::None && self.build.len() > 0 {
                    self.matched.resize(self.probe.len(), BooleanBuffer::new_unset(0));
                    self.matched[self.next] = probing.matched[..].into();
                }
                (self.probing, self.next) = (None, self.next + 1);
            }
            let table = match self.table.take() {
                Some(table) => table,
                None => self.next_table()?,
            };
            if self.next == self.probe.len() {
                (self.rest, self.next) = (Some(table.rest()), 0);
                continue;
            }
            let batch = self.probe.read(self.next)?;
            let mut matched: Vec<bool> = self.matched.get(self.next).into_iter().flatten().collect();
            matched.resize(batch.num_rows(), false);
            self.probing = Some(Probe::new(table.clone(), batch, matched, self.build.len() == 0)?);
            self.table = Some(table);
        }
    }

    /// As many build rows as fit, and at least a batch.
    fn next_table(&mut self) -> Result<Arc<Table>> {
        let mut held = Held::new(&self.joiner);
        while let Some(batch) = self.build.pop()? {
            let bytes = held.push(&batch)?;
            if !held.budget.admit_again(bytes) {
                held.budget.hold(held.bytes.max(held.budget.size()));
                break;
            }
        }
        Table::new(&self.joiner, held.batches, held.budget)
    }
}
