//! Sorts, limits and windows.

use std::sync::atomic::{AtomicU64, Ordering};

use fulmen_plan::{Column, Plan, SortKey, Window};

use super::Region;
use crate::pipeline::{Emit, Flow, Halt, InOrder, Sink, Through, Transform};
use crate::sort::{self, Direction, Runs, TopRows, sort_rows};
use crate::vector::Batch;
use crate::window;

impl<'a> Region<'a> {
    pub(super) fn sort(
        &self,
        plan: &'a Plan,
        input: &'a Plan,
        keys: &[SortKey],
        limit: Option<u64>,
        sink: &dyn Sink,
    ) -> Flow {
        let (columns, memory) = (&self.layouts.of(plan).columns, self.workers.reserve("sort"));
        let (exprs, alone): (Vec<_>, _) = (keys.iter().map(|key| &key.expr).collect(), self.workers.alone());
        let merge = |runs: &Runs| {
            let output = &(0..columns.len()).collect::<Vec<_>>();
            let project = || Ok(|batch: Batch| Ok(batch.project(output)));
            let all = |sink: &dyn Sink| runs.merge(&memory, self.workers, &Through::new(sink, project));
            if limit.is_some() { limited(0, limit, sink, all) } else { all(sink) }
        };
        let mut sorted = match limit {
            _ if keys.is_empty() => return limited(0, limit, sink, |sink| self.produce(input, sink)),
            Some(0) => return Ok(()),
            Some(limit @ ..=sort::LARGEST_LIMIT) => {
                let top = TopRows::new(keys, columns.len(), limit, self.disk(plan), &memory, &alone);
                self.extend(input, columns, exprs.into_iter(), &top)?;
                match top.finish()? {
                    Some(best) => best,
                    None => return merge(&top.runs),
                }
            }
            _ => {
                let runs = Runs::new(self.disk(plan), columns.len(), keys, limit);
                let overflow = |batches| runs.add(batches, &alone);
                let Some(batches) = self.collect(input, columns, &exprs, &memory, runs.footprint(), &overflow)? else {
                    return merge(&runs);
                };
                if limit.is_none() && batches.iter().map(|batch| batch.rows).sum::<usize>() > sort::FEW_ROWS {
                    // Only a few ranges at a time are copied.
                    memory.shrink(batches.iter().map(Batch::size).sum());
                    return sort::sort_by_ranges(batches, columns.len(), keys, self.workers, sink);
                }
                let mut all = self.workers.concat(batches)?;
                let key_columns = all.columns.split_off(columns.len().min(all.columns.len()));
                let fields = sort::fields(&key_columns, keys.iter().map(Direction::of), self.workers)?;
                let order = sort_rows(&fields, all.rows, limit.unwrap_or(u64::MAX) as usize, Some(self.workers))?;
                memory.resize(all.size_with_dictionaries() + size_of_val(&order[..]));
                all.take(order)
            }
        };
        sorted.columns.truncate(columns.len());
        self.workers.run_rows(sorted.rows, |rows| Ok(sorted.slice(rows)), sink)
    }

    pub(super) fn window(&self, plan: &'a Plan, window: &'a Window, sink: &dyn Sink) -> Flow {
        let is_call = |column: &Column| window.calls.iter().any(|call| call.column == *column);
        let passed: Vec<_> = self.layouts.of(plan).columns.iter().filter(|column| !is_call(column)).cloned().collect();
        let (memory, alone) = (self.workers.reserve("window"), self.workers.alone());
        let runs = Runs::new(self.disk(plan), passed.len(), &window::sort_keys(window), None);
        let overflow = |batches| window::spill(window, batches, passed.len(), &runs, &alone);
        let footprint = window::footprint(window, &runs);
        let batches = self.collect(&window.input, &passed, &plan.expressions(), &memory, footprint, &overflow)?;
        let produced: Vec<_> =
            passed.iter().chain(window.calls.iter().map(|call| &call.column)).map(|c| c.id).collect();
        self.narrowed(plan, &produced, sink, |sink| match batches {
            Some(batches) => window::run(window, batches, passed.len(), self.workers, sink),
            None => window::run_spilled(plan, window, &passed, &runs, &memory, self.workers, sink),
        })
    }
}

/// Passes on some of the rows that `produce` pushes, and stops it after them.
pub(super) fn limited(
    offset: u64,
    limit: Option<u64>,
    sink: &dyn Sink,
    produce: impl FnOnce(&dyn Sink) -> Flow,
) -> Flow {
    struct Limit<'a> {
        wanted: std::ops::Range<u64>,
        seen: &'a AtomicU64,
    }
    impl Transform for Limit<'_> {
        fn apply(&mut self, batch: Batch, emit: Emit) -> Flow {
            let start = self.seen.fetch_add(batch.rows as u64, Ordering::Relaxed);
            let end = start + batch.rows as u64;
            let within = |row: u64| (row.clamp(start, end) - start) as usize;
            emit(batch.slice(within(self.wanted.start)..within(self.wanted.end)))?;
            if end >= self.wanted.end { Err(Halt::Enough) } else { Ok(()) }
        }
    }
    let (wanted, seen) = (offset..limit.map_or(u64::MAX, |limit| offset.saturating_add(limit)), AtomicU64::new(0));
    if wanted.is_empty() {
        return Ok(());
    }
    let limited = Through::new(sink, || Ok(Limit { wanted: wanted.clone(), seen: &seen }));
    match produce(&InOrder(&limited)) {
        Err(Halt::Enough) if seen.load(Ordering::Relaxed) >= wanted.end => Ok(()),
        outcome => outcome,
    }
}
