//! A window partition that does not fit in memory.
//!
//! It is written to disk in chunks, with a lane for the columns that are passed on, one for the order and one for each
//! call's arguments. Results are made a chunk at a time. Neither end of a frame moves back, so each call needs only a
//! few readers that move forward, however far apart they are.

mod aggregates;
mod edges;
mod lanes;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use arrow::compute::cast;
use fulmen_common::Result;
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::compact::batch_bytes;
use fulmen_plan::{AggregateFunction, FrameBound, FrameUnits, OrFulmen, WindowCall, WindowFunction};

use self::aggregates::Aggregating;
use self::edges::Frames;
use self::lanes::{Chooser, Lane, Reader};
use super::calls::{skipped_rows, tile, with_default};
use super::output::{Output, Results};
use super::sorted::{Definition, Runs, arguments, keys};
use crate::sink::{BatchIter, or_error};
use crate::spill::{Scope, rows_within};

pub(super) struct Giant {
    definition: Arc<Definition>,
    scope: Scope,
    passed: Lane,
    /// Each row's dense rank, and its first order key if some frame is measured by that.
    order: Lane,
    has_ranks: bool,
    has_key: bool,
    args: Vec<Lane>,
    peers: Runs,
    rank: i64,
}

impl Giant {
    pub fn new(definition: Arc<Definition>, scope: Scope) -> Result<Self> {
        let file = scope.spill_file()?;
        let calls = || definition.calls.iter().map(|(kernel, _)| &kernel.call);
        let bounds = || {
            calls()
                .filter(|call| has_frame(call) && call.frame.units == FrameUnits::Range)
                .flat_map(|call| [&call.frame.start, &call.frame.end])
        };
        Ok(Self {
            passed: Lane::new(&scope, &file),
            order: Lane::new(&scope, &file),
            has_ranks: calls().any(is_about_peers) || bounds().any(|bound| *bound != FrameBound::Unbounded),
            has_key: bounds().any(|bound| !matches!(bound, FrameBound::Unbounded | FrameBound::CurrentRow)),
            args: calls().map(|_| Lane::new(&scope, &file)).collect(),
            peers: Runs::default(),
            rank: 0,
            definition: definition.clone(),
            scope,
        })
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let step = rows_within(2 * self.scope.piece_bytes(), batch.num_rows(), batch_bytes(batch));
        for start in (0..batch.num_rows()).step_by(step) {
            let rows = step.min(batch.num_rows() - start);
            let chunk = batch.slice(start, rows);
            self.passed.push(chunk.columns()[..self.definition.passed].to_vec(), rows, 0)?;
            let mut order = Vec::new();
            if self.has_ranks {
                let keys = keys(&chunk, &self.definition.order_by)?;
                order.push(self.peers.numbers(&keys, rows, &mut self.rank)?);
                order.extend(keys.into_iter().take(usize::from(self.has_key)));
            }
            self.order.push(order, rows, 0)?;
            for (lane, (kernel, args)) in self.args.iter_mut().zip(&self.definition.calls) {
                let args = arguments(args, &chunk)?;
                let skipped = skipped_rows(&kernel.call.function, &args).map_or(0, |nulls| nulls.null_count());
                lane.push(args, rows, skipped)?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<BatchIter> {
        let Self { definition, scope, passed, order, args, .. } = self;
        let (mut passed, mut order) = (Reader::new(passed.into()), Reader::new(order.into()));
        let start =
            |(index, args): (usize, Lane)| Call::new(&definition, index, &order, Reader::new(args.into()), &scope);
        let mut calls = args.into_iter().enumerate().map(start).collect::<Result<Vec<_>>>()?;
        // Each call has up to four readers.
        let budget = scope.budget("window");
        budget.hold(scope.piece_bytes() * (4 + 4 * calls.len()));
        let chunks = (0..passed.lane.chunks()).map(move |chunk| -> Result<BatchIter> {
            let (_held, rows, order) = (&budget, passed.lane.rows(chunk), order.chunk(chunk)?);
            let mut columns: Vec<_> = passed.chunk(chunk)?.into_iter().map(Results::Each).collect();
            for (call, (kernel, _)) in calls.iter_mut().zip(&definition.calls) {
                columns.push(call.evaluate(&kernel.call, chunk, rows.clone(), &order)?);
            }
            Ok(Box::new(Output { schema: definition.schema.clone(), columns, rows: rows.len() }.batches()))
        });
        Ok(Box::new(chunks.flat_map(or_error)))
    }
}

fn has_frame(call: &WindowCall) -> bool {
    matches!(call.function, WindowFunction::Nth { .. } | WindowFunction::Last { .. } | WindowFunction::Aggregate(_))
}

fn is_about_peers(call: &WindowCall) -> bool {
    use WindowFunction::{CumeDist, DenseRank, PercentRank, Rank};
    matches!(call.function, Rank | DenseRank | PercentRank | CumeDist)
}

/// How far one call has read.
struct Call {
    /// For a function of peers, the frames are those.
    frames: Option<Frames>,
    /// At the frames' starts, at their ends, and at the rows that are chosen.
    first: Chooser,
    last: Chooser,
    chosen: Chooser,
    own: Reader,
    aggregating: Option<Aggregating>,
}

impl Call {
    fn new(definition: &Arc<Definition>, index: usize, order: &Reader, args: Reader, scope: &Scope) -> Result<Self> {
        let (call, descending) = (&definition.calls[index].0.call, definition.descending);
        let peers =
            fulmen_plan::Frame { units: FrameUnits::Range, start: FrameBound::CurrentRow, end: FrameBound::CurrentRow };
        let frame = if has_frame(call) { Some(&call.frame) } else { is_about_peers(call).then_some(&peers) };
        let chooser = || Chooser::new(args.clone(), call.function.clone());
        Ok(Self {
            frames: frame.map(|frame| Frames::new(frame, order, descending)).transpose()?,
            first: chooser(),
            last: chooser(),
            chosen: chooser(),
            aggregating: Aggregating::new(definition, index, &args, scope),
            own: args,
        })
    }

    fn evaluate(&mut self, call: &WindowCall, chunk: usize, rows: Range<usize>, order: &[ArrayRef]) -> Result<Results> {
        let frames = self.frames.as_mut().map(|frames| frames.of(rows.clone(), order)).transpose()?.unwrap_or_default();
        if let Some(aggregating) = &mut self.aggregating {
            return aggregating.over_frames(&frames);
        }
        let (total, result) = (self.own.lane.total(), to_arrow(&call.column.data_type));
        let integers = |values: &mut dyn Iterator<Item = usize>| {
            cast(&Int64Array::from_iter_values(values.map(|value| value as i64)), &result).or_fulmen()
        };
        let fractions = |part: fn(&Range<usize>) -> usize, whole: usize| {
            Ok(Arc::new(Float64Array::from_iter_values(
                frames.iter().map(|peers| part(peers) as f64 / whole.max(1) as f64),
            )) as ArrayRef)
        };
        let values = match &call.function {
            WindowFunction::RowNumber => integers(&mut rows.map(|row| row + 1)),
            WindowFunction::Rank => integers(&mut frames.iter().map(|peers| peers.start + 1)),
            WindowFunction::DenseRank => cast(&order[0], &result).or_fulmen(),
            WindowFunction::Ntile(tiles) => integers(&mut rows.map(|row| tile(row, total, *tiles as usize))),
            WindowFunction::PercentRank => fractions(|peers| peers.start, total - 1),
            WindowFunction::CumeDist => fractions(|peers| peers.end, total),
            WindowFunction::Offset { offset: 0, .. } => Ok(self.own.chunk(chunk)?.swap_remove(0)),
            WindowFunction::Offset { offset, .. } => {
                let frames: Vec<_> = rows.map(|row| if *offset > 0 { row + 1..total } else { 0..row }).collect();
                let chosen = self.nth(&frames, *offset)?;
                with_default(self.chosen.values(&chosen)?, &chosen, self.own.chunk(chunk)?.get(1))
            }
            WindowFunction::Nth { position, .. } => self.nth_values(&frames, i64::from(*position)),
            WindowFunction::Last { .. } => self.nth_values(&frames, -1),
            WindowFunction::Aggregate(AggregateFunction::First { .. }) => self.nth_values(&frames, 1),
            WindowFunction::Aggregate(_) => {
                integers(&mut self.candidates(&frames)?.into_iter().map(|counted| counted.len()))
            }
        };
        values.map(Results::Each)
    }

    /// The numbers of each frame's rows among those that are not skipped.
    fn candidates(&mut self, frames: &[Range<usize>]) -> Result<Vec<Range<usize>>> {
        frames.iter().map(|frame| Ok(self.first.before(frame.start)?..self.last.before(frame.end)?)).collect()
    }

    /// Counts from 1 at a frame's start, or from -1 at its end.
    fn nth(&mut self, frames: &[Range<usize>], position: i64) -> Result<Vec<Option<usize>>> {
        let skipped = (position.unsigned_abs() as usize).checked_sub(1);
        let nth = |mut rows: Range<usize>| if position < 0 { rows.nth_back(skipped?) } else { rows.nth(skipped?) };
        Ok(self.candidates(frames)?.into_iter().map(nth).collect())
    }

    fn nth_values(&mut self, frames: &[Range<usize>], position: i64) -> Result<ArrayRef> {
        let chosen = self.nth(frames, position)?;
        self.chosen.values(&chosen)
    }
}
