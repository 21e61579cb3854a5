//! Aggregates over the frames of a giant partition.
//!
//! A frame is the end of one chunk, some whole chunks, and the start of another. The whole chunks are folded into one
//! state, which then stands for them as a single row between the other two.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use fulmen_common::{Error, Result};
use fulmen_plan::compact::shown_bytes;
use fulmen_plan::{AggregateFunction, FrameBound, OrFulmen, WindowFunction};

use super::lanes::{Reader, joined, joined_columns};
use crate::aggregate::fold;
use crate::aggregate::pick::{Pick, Rule};
use crate::spill::{Budget, Scope};
use crate::window::library::{LibraryCall, Spending, once_per_frame};
use crate::window::sorted::Definition;
use crate::window::{Results, WindowKernel};

/// The columns of an accumulator's state.
type State = Vec<ArrayRef>;

pub(super) struct Aggregating {
    definition: Arc<Definition>,
    index: usize,
    function: AggregateFunction,
    scope: Scope,
    /// At the frames' starts and at their ends.
    head: Reader,
    tail: Reader,
    /// The state of each chunk, once frames are found to span some.
    summaries: Option<State>,
    /// For frames that start with the partition: the state of its first chunks, and their number.
    running: Option<(State, usize)>,
    /// Or an accumulator of its first rows, and their number.
    growing: Option<(Box<dyn Accumulator>, usize)>,
    /// The last frame, with its value.
    last: Option<(Range<usize>, ArrayRef)>,
    budget: Budget,
}

impl Aggregating {
    /// `None` for a function that only counts or chooses rows.
    pub fn new(definition: &Arc<Definition>, index: usize, args: &Reader, scope: &Scope) -> Option<Self> {
        let WindowFunction::Aggregate(function) = &definition.calls[index].0.call.function else { return None };
        (!matches!(function, AggregateFunction::Count | AggregateFunction::First { .. })).then(|| Self {
            definition: definition.clone(),
            index,
            function: function.clone(),
            scope: scope.clone(),
            head: args.clone(),
            tail: args.clone(),
            summaries: None,
            running: None,
            growing: None,
            last: None,
            budget: scope.budget("a window frame"),
        })
    }

    pub fn over_frames(&mut self, frames: &[Range<usize>]) -> Result<Results> {
        let definition = self.definition.clone();
        once_per_frame(frames, |mut frames| {
            let mut pieces = Vec::new();
            if let Some((_, value)) = self.last.take().filter(|(last, _)| *last == frames[0]) {
                pieces.push(value);
            }
            let last = frames[frames.len() - 1].clone();
            frames = &frames[pieces.len()..];
            while let Some(first) = frames.first() {
                let lane = &self.head.lane;
                let head = lane.chunk_of(first.start);
                let tail = lane.chunk_of(first.end.saturating_sub(1)).max(head);
                let count = frames
                    .partition_point(|frame| frame.start <= lane.rows(head).end && frame.end <= lane.rows(tail).end);
                pieces.push(self.between(&definition.calls[self.index].0, head, tail, &frames[..count])?);
                frames = &frames[count..];
            }
            let values = joined(&pieces)?;
            self.last = Some((last, values.slice(values.len() - 1, 1)));
            Ok(values)
        })
    }

    /// For frames that start in the chunk `head` and end in the chunk `tail`.
    fn between(
        &mut self,
        kernel: &WindowKernel,
        head: usize,
        tail: usize,
        frames: &[Range<usize>],
    ) -> Result<ArrayRef> {
        let (frame, span) = (&kernel.call.frame, frames[0].start..frames[frames.len() - 1].end);
        let is_running = frame.start == FrameBound::Unbounded;
        match &kernel.library_function {
            Some(library) if is_running && (library.sliding.is_none() || frame.end == FrameBound::Unbounded) => {
                return self.grow(library, frames);
            }
            Some(library) if library.sliding.is_none() => return self.load(library, head..tail + 1, frames),
            _ => {}
        }
        let (after, tail_start) =
            (self.tail.slice(tail, span.clone())?, self.tail.lane.rows(tail).start.max(span.start));
        let nothing: Vec<_> = after.iter().map(|column| column.slice(0, 0)).collect();
        let (before, state) = match is_running {
            true => (nothing, self.first_chunks(kernel, tail)?),
            false if head == tail => (nothing.clone(), self.fold(kernel, None, Some(&nothing))?),
            false => (self.head.slice(head, span.clone())?, self.whole_chunks(kernel, head + 1..tail)?),
        };
        let (gap, starts_before_gap) = (before[0].len(), is_running || head < tail);
        let shifted = |frame: &Range<usize>| {
            frame.start - span.start + usize::from(!starts_before_gap)..gap + 1 + frame.end - tail_start
        };
        let frames: Vec<_> = frames.iter().map(shifted).collect();
        match (&self.function, kernel.library_function.as_ref().and_then(|library| library.sliding.as_ref())) {
            (_, Some(sliding)) => {
                sliding.over_frames_with_gap(&joined_columns(&[before, after])?, gap, &state[0], &frames)
            }
            (AggregateFunction::Sum(mode), _) => {
                let values = joined(&[before, after].concat())?;
                fold::sum(&kernel.call.column.data_type, *mode)?.over_frames_with_gap(&values, gap, &state[0], &frames)
            }
            // The least or the greatest value is its own state.
            _ => kernel.aggregate(&self.function, &[joined(&[&before[..], &state[..1], &after].concat())?], &frames),
        }
    }

    /// One state for some `states` and the `rows` that follow them.
    fn fold(&self, kernel: &WindowKernel, states: Option<&[ArrayRef]>, rows: Option<&[ArrayRef]>) -> Result<State> {
        let (result, arrow_type) =
            (&kernel.call.column.data_type, fulmen_plan::arrow_types::to_arrow(&kernel.call.column.data_type));
        let mut accumulator: Box<dyn GroupsAccumulator> = match (&self.function, &kernel.library_function) {
            (_, Some(library)) => library.function.create_groups_accumulator().or_fulmen()?,
            (AggregateFunction::Sum(mode), _) => fold::sum(result, *mode)?.accumulator(),
            (AggregateFunction::Min, _) => Box::new(Pick::new(Rule::Least, &arrow_type)),
            (AggregateFunction::Max, _) => Box::new(Pick::new(Rule::Greatest, &arrow_type)),
            _ => return Err(Error::internal("A window call has no state")),
        };
        if let Some(states) = states {
            accumulator.merge_batch(states, &vec![0; states[0].len()], 1).or_fulmen()?;
        }
        if let Some(rows) = rows {
            accumulator.update_batch(rows, &vec![0; rows[0].len()], None, 1).or_fulmen()?;
        }
        accumulator.state(EmitTo::All).or_fulmen()
    }

    /// The state of the first `count` chunks. Rows are added in order, so a sum of doubles is that of a plain loop.
    fn first_chunks(&mut self, kernel: &WindowKernel, count: usize) -> Result<State> {
        let (mut state, folded) = match self.running.take() {
            Some(running) => running,
            None => {
                let nothing = self.head.slice(0, 0..0)?;
                (self.fold(kernel, None, Some(&nothing))?, 0)
            }
        };
        for chunk in folded..count {
            let rows = self.head.chunk(chunk)?;
            state = self.fold(kernel, Some(&state), Some(&rows))?;
        }
        self.running = Some((state.clone(), count));
        Ok(state)
    }

    fn whole_chunks(&mut self, kernel: &WindowKernel, chunks: Range<usize>) -> Result<State> {
        let mut reader = self.tail.clone();
        if chunks.is_empty() {
            return self.fold(kernel, None, Some(&reader.slice(chunks.end, 0..0)?));
        }
        if self.summaries.is_none() {
            let states = (0..reader.lane.chunks()).map(|chunk| self.fold(kernel, None, Some(&reader.chunk(chunk)?)));
            let states = joined_columns(&states.collect::<Result<Vec<_>>>()?)?;
            self.budget.require(states.iter().map(|state| shown_bytes(state)).sum())?;
            self.summaries = Some(states);
        }
        let states: Vec<_> =
            self.summaries.iter().flatten().map(|states| states.slice(chunks.start, chunks.len())).collect();
        self.fold(kernel, Some(&states), None)
    }

    /// Extends one accumulator from each frame to the next.
    fn grow(&mut self, library: &LibraryCall, frames: &[Range<usize>]) -> Result<ArrayRef> {
        let (accumulator, fed) = match &mut self.growing {
            Some(growing) => growing,
            none => none.insert((library.function.create_accumulator().or_fulmen()?, 0)),
        };
        Spending::new(&self.scope.context).growing(&mut **accumulator, frames, |accumulator, end| {
            while *fed < end {
                let rows = self.tail.slice(self.tail.lane.chunk_of(*fed), *fed..end)?;
                *fed += rows[0].len();
                accumulator.update_batch(&rows).or_fulmen()?;
                self.budget.require(accumulator.size())?;
            }
            Ok(())
        })
    }

    /// The function needs every row of a frame, so those must fit in memory.
    fn load(&mut self, library: &LibraryCall, chunks: Range<usize>, frames: &[Range<usize>]) -> Result<ArrayRef> {
        let (span, mut pieces, mut bytes) = (frames[0].start..frames[frames.len() - 1].end, Vec::new(), 0);
        for chunk in chunks {
            let piece = self.tail.slice(chunk, span.clone())?;
            bytes += 2 * piece.iter().map(|column| shown_bytes(column)).sum::<usize>();
            self.budget.require(bytes)?;
            pieces.push(piece);
        }
        let frames: Vec<_> = frames.iter().map(|frame| frame.start - span.start..frame.end - span.start).collect();
        library.values(&joined_columns(&pieces)?, &frames, &self.scope.context)
    }
}
