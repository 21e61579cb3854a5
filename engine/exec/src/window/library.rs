//! The function library's aggregates over frames.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{concat, take};
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{Accumulator, EmitTo};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use fulmen_common::{Error, Result};
use fulmen_plan::{FrameKernel, OrFulmen};
use itertools::Itertools;

use super::output::Results;
use crate::QueryContext;

/// Longer frames that overlap are not each aggregated anew.
const SHORT_FRAME_ROWS: usize = 32;
/// About this many rows of frames are aggregated at once.
const STEP_ROWS: usize = 1 << 14;

pub(super) struct LibraryCall {
    pub function: AggregateFunctionExpr,
    pub sliding: Option<Box<dyn FrameKernel>>,
}

impl LibraryCall {
    /// A value for each frame, of which no two neighbours are equal.
    pub fn values(&self, args: &[ArrayRef], frames: &[Range<usize>], context: &QueryContext) -> Result<ArrayRef> {
        let overlap = frames.windows(2).any(|pair| pair[0].end > pair[1].start + SHORT_FRAME_ROWS);
        match &self.sliding {
            Some(sliding) if overlap => sliding.over_frames(args, frames),
            _ => self.each_frame(args, frames, &mut Spending::new(context)),
        }
    }

    fn each_frame(&self, args: &[ArrayRef], frames: &[Range<usize>], budget: &mut Spending) -> Result<ArrayRef> {
        let (mut parts, mut waiting, mut waiting_rows) = (Vec::new(), Vec::new(), 0);
        for run in frames.chunk_by(|left, right| left.start == right.start) {
            let is_growing = run.len() > 1 && run.last().is_some_and(|longest| longest.len() > 2 * SHORT_FRAME_ROWS);
            if !waiting.is_empty() && (is_growing || waiting_rows >= STEP_ROWS) {
                parts.push(self.as_groups(args, &std::mem::take(&mut waiting), budget)?);
                waiting_rows = 0;
            }
            if is_growing {
                parts.push(self.growing(args, run, budget)?);
            } else {
                waiting.extend_from_slice(run);
                waiting_rows += run.iter().map(|frame| frame.len() + 1).sum::<usize>();
            }
        }
        parts.push(self.as_groups(args, &waiting, budget)?);
        concat(&parts.iter().map(|part| &**part as &dyn Array).collect_vec()).or_fulmen()
    }

    /// Makes each frame a group of its own.
    fn as_groups(&self, args: &[ArrayRef], frames: &[Range<usize>], budget: &mut Spending) -> Result<ArrayRef> {
        let (mut rows, mut groups) = (Vec::new(), Vec::new());
        for (group, frame) in frames.iter().enumerate() {
            rows.extend(frame.start as u32..frame.end as u32);
            groups.resize(rows.len(), group);
        }
        let rows = UInt32Array::from(rows);
        let args = args.iter().map(|arg| take(arg, &rows, None)).collect::<Result<Vec<_>, _>>().or_fulmen()?;
        let mut accumulator = self.function.create_groups_accumulator().or_fulmen()?;
        accumulator.update_batch(&args, &groups, None, frames.len()).or_fulmen()?;
        let values = accumulator.evaluate(EmitTo::All).or_fulmen()?;
        budget.spend(
            values.get_array_memory_size(),
            values.as_list_opt::<i32>().map_or(0, |lists| lists.values().len()),
        )?;
        Ok(values)
    }

    fn growing(&self, args: &[ArrayRef], frames: &[Range<usize>], budget: &mut Spending) -> Result<ArrayRef> {
        let (mut accumulator, mut fed) = (self.function.create_accumulator().or_fulmen()?, frames[0].start);
        budget.growing(&mut *accumulator, frames, |accumulator, end| {
            let start = std::mem::replace(&mut fed, end);
            accumulator.update_batch(&args.iter().map(|arg| arg.slice(start, end - start)).collect_vec()).or_fulmen()
        })
    }
}

/// Has `values` compute each run of equal frames once.
pub(super) fn once_per_frame(
    frames: &[Range<usize>],
    values: impl FnOnce(&[Range<usize>]) -> Result<ArrayRef>,
) -> Result<Results> {
    let (mut distinct, mut value_of_row) = (Vec::new(), Vec::with_capacity(frames.len()));
    for frame in frames {
        distinct.extend((distinct.last() != Some(frame)).then(|| frame.clone()));
        value_of_row.push(distinct.len() as u32 - 1);
    }
    let values = values(&distinct)?;
    Ok(match distinct.len() == frames.len() {
        true => Results::Each(values),
        false => Results::Shared { values, value_of_row: value_of_row.into() },
    })
}

/// The results for overlapping frames, such as running lists, can be far larger than the input.
pub(super) struct Spending<'a> {
    context: &'a QueryContext,
    memory: MemoryReservation,
    elements: usize,
}

impl<'a> Spending<'a> {
    pub fn new(context: &'a QueryContext) -> Self {
        Self { context, memory: MemoryConsumer::new("window results").register(&context.memory), elements: 0 }
    }

    /// The values of frames with one start. `feed` extends the accumulator to the end of each in turn.
    pub fn growing(
        &mut self,
        accumulator: &mut dyn Accumulator,
        frames: &[Range<usize>],
        mut feed: impl FnMut(&mut dyn Accumulator, usize) -> Result<()>,
    ) -> Result<ArrayRef> {
        let extend = |frame: &Range<usize>| {
            feed(accumulator, frame.end)?;
            let value = accumulator.evaluate().or_fulmen()?;
            let elements = if let ScalarValue::List(list) = &value { list.values().len() } else { 0 };
            self.spend(value.size(), elements).map(|()| value)
        };
        ScalarValue::iter_to_array(frames.iter().map(extend).collect::<Result<Vec<_>>>()?).or_fulmen()
    }

    fn spend(&mut self, bytes: usize, elements: usize) -> Result<()> {
        self.context.check_cancelled()?;
        self.elements += elements;
        if self.elements > i32::MAX as usize {
            return Err(Error::unsupported("over 2^31 array elements in the results for one window partition"));
        }
        // The parts are later copied into one array.
        self.memory.try_grow(2 * bytes).or_fulmen()
    }
}
