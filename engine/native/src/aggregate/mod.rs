//! Hash aggregation.
//!
//! ```text
//! thread: keys ─► GroupTable ─► accumulators ─► parts ─┐
//! thread: keys ─► GroupTable ─► accumulators ─► parts ─┴─► merge ─► output
//! ```
//! A distinct call first groups by the keys and its arguments, and is then fed those groups.

mod accumulator;
mod epoch;
mod groups;
mod key_codec;
mod key_column;
mod library;
mod lookup;
mod merge;
mod partial;
mod pick;
mod sum;

use std::mem::take;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

pub use accumulator::{Accumulator, Groups, accumulator};
use fulmen_common::Result;
use fulmen_plan::{Aggregate, AggregateCall, AggregateFunction, ColumnId, Expr, NamedExpr, NodeId, Plan};
use parking_lot::Mutex;

use self::epoch::Epoch;
use self::key_codec::KeyCodec;
use self::lookup::MOST_TABLES;
use self::merge::Merger;
use self::partial::{CallInput, Partial};
use crate::expr::{Expression, ExpressionList, Library};
use crate::pipeline::{Chain, Consumer, Flow, Reservation, Sink, Turn, Workers};
use crate::spill::{Disk, Partitions};
use crate::vector::{BATCH_ROWS, Batch, Codes, Layout};

/// What the threads that group rows by one set of keys share.
struct Grouping<'a> {
    keys: Vec<Layout>,
    threads: usize,
    /// Of the input.
    estimated_rows: Option<f64>,
    /// The optimizer expects few rows to a group.
    seems_futile: bool,
    calls: &'a [AggregateCall],
    library: Library,
    /// A call's result depends on the order of rows other than each group's first.
    is_order_sensitive: bool,
    /// Rows must then be grouped, which keeps each group's first row first.
    has_first: bool,
    /// Partials that no thread is using. A union's next branch takes them up again.
    idle: Mutex<Vec<Partial>>,
    /// The first epoch, until it is closed.
    shared: Mutex<Option<Arc<Epoch>>>,
    epochs: AtomicU64,
    spilled: Partitions<'a>,
    /// The columns of each call's state.
    state_widths: OnceLock<Vec<usize>>,
    memory: Reservation<'a>,
}

impl<'a> Grouping<'a> {
    fn new<'k>(
        node: NodeId,
        keys: impl Iterator<Item = &'k Expr>,
        calls: &'a [AggregateCall],
        estimated_rows: Option<f64>,
        workers: &Workers<'a>,
    ) -> Self {
        let is_order_sensitive = |call: &AggregateCall| match call.function {
            AggregateFunction::First { ignore_nulls } => ignore_nulls || call.filter.is_some(),
            AggregateFunction::Library(_) => true,
            _ => false,
        };
        let keys: Vec<_> = keys.map(|key| Layout::of(&key.data_type)).collect();
        let mut grouping = Self {
            spilled: Partitions::new(Disk::new(workers.context, node), 0..keys.len()),
            keys,
            threads: workers.threads(),
            estimated_rows,
            seems_futile: false,
            calls,
            library: workers.context.library,
            has_first: calls.iter().any(|call| matches!(call.function, AggregateFunction::First { .. })),
            is_order_sensitive: calls.iter().any(is_order_sensitive),
            idle: Mutex::default(),
            shared: Mutex::default(),
            epochs: AtomicU64::new(0),
            state_widths: OnceLock::new(),
            memory: workers.reserve("aggregate"),
        };
        grouping.shared = Mutex::new(Some(grouping.new_epoch(workers.threads())));
        grouping
    }

    fn codecs(&self, threads: usize) -> Vec<KeyCodec> {
        self.keys.iter().map(|&layout| KeyCodec::new(layout, threads)).collect()
    }

    fn new_epoch(&self, threads: usize) -> Arc<Epoch> {
        Arc::new(Epoch::new(self.epochs.fetch_add(1, Ordering::Relaxed), self.codecs(threads)))
    }

    fn accumulators(&self) -> Result<Vec<Box<dyn Accumulator>>> {
        let make = |call: &AggregateCall| accumulator(&call.function, &call.args, &call.column.data_type, self.library);
        self.calls.iter().map(make).collect()
    }

    /// Merges the states that follow the keys in `batch` into `accumulators`.
    fn absorb(&self, accumulators: &mut [Box<dyn Accumulator>], batch: &Batch, groups: Groups) -> Result<()> {
        let Some(widths) = self.state_widths.get().filter(|_| batch.rows > 0) else {
            return accumulators.iter_mut().try_for_each(|accumulator| accumulator.grow(groups.total));
        };
        let mut start = self.keys.len();
        accumulators.iter_mut().zip(widths).try_for_each(|(accumulator, width)| {
            start += width;
            accumulator.merge(groups, &batch.columns[start - width..start])
        })
    }

    /// Without keys there is one group, and spilling it would not help.
    fn reserve(&self, bytes: usize) -> Result<()> {
        if self.keys.is_empty() {
            return self.memory.require(bytes);
        }
        self.memory.grow(bytes);
        Ok(())
    }

    fn lease(&self) -> Result<Lease<'_>> {
        let idle = self.idle.lock().pop();
        Ok(Lease { grouping: self, partial: Some(idle.map_or_else(|| Partial::new(self), Ok)?) })
    }

    fn finish(self, is_read: &[bool], workers: &Workers, sink: &dyn Sink) -> Flow {
        let (partials, shared) = (take(&mut *self.idle.lock()), self.shared.lock().take());
        let Some(epoch) = shared else {
            workers.map(partials, usize::MAX, |mut partial| partial.leave_epoch(&self))?;
            return self.merge_spilled(workers, sink);
        };
        let groups = partials.iter().map(Partial::groups).sum();
        let merger = Merger { grouping: &self, epoch: &epoch, is_read };
        let are_tables_whole = epoch.is_empty() && partials.iter().all(Partial::is_grouping);
        if are_tables_whole && groups > BATCH_ROWS && (2..=MOST_TABLES).contains(&partials.len()) {
            let parts = workers.map(partials, groups, |partial| partial.into_indexed(&self))?;
            return merger.merge_by_lookup(&parts, workers, sink);
        }
        workers.map(partials, groups, |mut partial| partial.leave_epoch(&self))?;
        merger.merge(workers, sink)
    }
}

/// A thread's use of a [`Partial`].
struct Lease<'a> {
    grouping: &'a Grouping<'a>,
    partial: Option<Partial>,
}

impl Lease<'_> {
    fn update(&mut self, keys: Batch, inputs: &[CallInput], turn: &Turn) -> Result<()> {
        self.partial
            .iter_mut()
            .try_for_each(|partial| partial.update(self.grouping, keys.clone(), inputs, turn.sequence))
    }

    fn end_morsel(&mut self) -> Result<()> {
        self.partial.iter_mut().try_for_each(|partial| partial.end_morsel(self.grouping))
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.grouping.idle.lock().extend(self.partial.take());
    }
}

/// The sink of an aggregate's input.
pub struct Aggregation<'a> {
    keys: &'a [NamedExpr],
    layout: &'a [ColumnId],
    main: Grouping<'a>,
    /// For each distinct call, its index and the grouping that removes its duplicates.
    distinct: Vec<(usize, Grouping<'a>)>,
}

impl<'a> Aggregation<'a> {
    /// Groups `node`'s calls by `named`, which need not be its own keys.
    pub fn new(
        plan: &Plan,
        node: &'a Aggregate,
        named: &'a [NamedExpr],
        layout: &'a [ColumnId],
        workers: &Workers<'a>,
    ) -> Self {
        let (id, keys, rows) = (plan.id, || named.iter().map(|key| &key.expr), node.input.estimated_rows);
        let seems_futile = plan.estimated_rows.zip(rows).is_some_and(|(groups, rows)| groups > 0.9 * rows);
        let distinct = node.calls.iter().enumerate().filter(|(_, call)| call.distinct);
        let distinct =
            distinct.map(|(index, call)| (index, Grouping::new(id, keys().chain(&call.args), &[], rows, workers)));
        Self {
            keys: named,
            layout,
            main: Grouping { seems_futile, ..Grouping::new(id, keys(), &node.calls, rows, workers) },
            distinct: distinct.collect(),
        }
    }

    /// Keys that are not among the columns `read` are output as anything.
    pub fn finish(self, read: &[ColumnId], workers: &Workers, sink: &dyn Sink) -> Flow {
        for (call, grouping) in self.distinct {
            let mut is_read = vec![true; self.keys.len()];
            is_read.resize(grouping.keys.len(), !matches!(self.main.calls[call].function, AggregateFunction::Count));
            grouping.finish(&is_read, workers, &DistinctFeed { main: &self.main, call })?;
        }
        let is_read: Vec<_> = self.keys.iter().map(|key| read.contains(&key.column.id)).collect();
        self.main.finish(&is_read, workers, sink)
    }
}

impl Sink for Aggregation<'_> {
    fn chain(&self) -> Flow<Chain<'_>> {
        let (calls, library) = (self.main.calls, self.main.library);
        // One list for everything that all rows need, so that what it has in common is computed once.
        let is_eager = |call: &AggregateCall| call.filter.is_none();
        let eager_args = calls.iter().filter(|call| is_eager(call)).flat_map(|call| &call.args);
        let eager = ExpressionList::new(self.keys.iter().map(|key| &key.expr).chain(eager_args), self.layout, library)?;
        let mut filters: Vec<&Expr> = Vec::new();
        let mut filtered = Vec::new();
        for call in calls {
            filtered.push(match &call.filter {
                None => None,
                Some(filter) => {
                    let index = filters.iter().position(|&known| known == filter).unwrap_or(filters.len());
                    filters.extend((index == filters.len()).then_some(filter));
                    let args = call.args.iter().map(|arg| Expression::new(arg, self.layout, library));
                    Some((index, args.collect::<Result<_>>()?))
                }
            });
        }
        Ok(Box::new(Aggregating {
            eager,
            filters: filters
                .iter()
                .map(|filter| Expression::new(filter, self.layout, library))
                .collect::<Result<_>>()?,
            filtered,
            main: self.main.lease()?,
            distinct: self.distinct.iter().map(|(_, grouping)| grouping.lease()).collect::<Result<_>>()?,
        }))
    }
}

struct Aggregating<'a> {
    /// The keys, then the arguments of the calls that have no filter.
    eager: ExpressionList,
    filters: Vec<Expression>,
    /// For each call that has one, its filter and its arguments.
    filtered: Vec<Option<(usize, Vec<Expression>)>>,
    main: Lease<'a>,
    distinct: Vec<Lease<'a>>,
}

impl Consumer for Aggregating<'_> {
    fn push(&mut self, batch: Batch, turn: &Turn) -> Flow {
        let (grouping, mut eager) = (self.main.grouping, self.eager.evaluate(&batch)?.into_iter());
        let keys = Batch::new(eager.by_ref().take(grouping.keys.len()).collect(), batch.rows);
        let chosen = self.filters.iter_mut().map(|filter| filter.select(&batch).map(Codes::from));
        let chosen = chosen.collect::<Result<Vec<_>>>()?;
        let (mut inputs, mut distinct) = (Vec::with_capacity(self.filtered.len()), self.distinct.iter_mut());
        for (call, filtered) in grouping.calls.iter().zip(&mut self.filtered) {
            let input = match filtered {
                None => CallInput::All(eager.by_ref().take(call.args.len()).collect()),
                Some((filter, _)) if chosen[*filter].is_empty() => CallInput::Nothing,
                Some((filter, args)) => {
                    let args = args.iter_mut().map(|arg| arg.evaluate_rows(&batch, &chosen[*filter]));
                    CallInput::Rows(chosen[*filter].clone(), args.collect::<Result<_>>()?)
                }
            };
            let Some(lease) = call.distinct.then(|| distinct.next()).flatten() else {
                inputs.push(input);
                continue;
            };
            inputs.push(CallInput::Nothing);
            let (mut keys, args) = match input {
                CallInput::Nothing => continue,
                CallInput::All(args) => (keys.clone(), args),
                CallInput::Rows(rows, args) => (keys.take(rows), args),
            };
            keys.columns.extend(args);
            lease.update(keys, &[], turn)?;
        }
        let calls = grouping.calls;
        let all_come_later = calls.iter().all(|call| call.distinct) && calls.iter().any(|call| call.filter.is_none());
        if all_come_later { Ok(()) } else { Ok(self.main.update(keys, &inputs, turn)?) }
    }

    fn flush(&mut self, _: &Turn) -> Flow {
        Ok(self.distinct.iter_mut().chain([&mut self.main]).try_for_each(Lease::end_morsel)?)
    }
}

/// Gives one call its distinct keys and arguments.
struct DistinctFeed<Main> {
    main: Main,
    call: usize,
}

impl Sink for DistinctFeed<&Grouping<'_>> {
    fn chain(&self) -> Flow<Chain<'_>> {
        Ok(Box::new(DistinctFeed { main: self.main.lease()?, call: self.call }))
    }
}

impl Consumer for DistinctFeed<Lease<'_>> {
    fn push(&mut self, mut batch: Batch, turn: &Turn) -> Flow {
        let grouping = self.main.grouping;
        let mut inputs: Vec<_> = grouping.calls.iter().map(|_| CallInput::Nothing).collect();
        inputs[self.call] = CallInput::All(batch.columns.split_off(grouping.keys.len()));
        Ok(self.main.update(batch, &inputs, turn)?)
    }

    fn flush(&mut self, _: &Turn) -> Flow {
        Ok(self.main.end_morsel()?)
    }
}
