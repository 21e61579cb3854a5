//! The function library's aggregates over frames.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{concat, take};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use fulmen_common::Result;
use fulmen_plan::OrFulmen;
use itertools::Itertools;

use crate::QueryContext;

/// Frames that start together and grow beyond this are not each aggregated anew.
const LONG_FRAME_ROWS: usize = 64;
/// About this many rows of frames are aggregated at once.
const STEP_ROWS: usize = 1 << 14;

pub(super) fn over_frames(
    function: &AggregateFunctionExpr,
    args: &[ArrayRef],
    frames: &[Range<usize>],
    context: &QueryContext,
) -> Result<ArrayRef> {
    let (mut distinct, mut result_of_row) = (Vec::new(), Vec::with_capacity(frames.len()));
    for frame in frames {
        distinct.extend((distinct.last() != Some(frame)).then(|| frame.clone()));
        result_of_row.push(distinct.len() as u32 - 1);
    }
    let (mut parts, mut waiting, mut waiting_rows) = (Vec::new(), Vec::new(), 0);
    for run in distinct.chunk_by(|left, right| left.start == right.start) {
        let is_growing = run.len() > 1 && run.last().is_some_and(|longest| longest.len() > LONG_FRAME_ROWS);
        if !waiting.is_empty() && (is_growing || waiting_rows >= STEP_ROWS) {
            context.check_cancelled()?;
            parts.push(as_groups(function, args, &std::mem::take(&mut waiting))?);
            waiting_rows = 0;
        }
        if is_growing {
            parts.push(growing(function, args, run, context)?);
        } else {
            waiting.extend_from_slice(run);
            waiting_rows += run.iter().map(|frame| frame.len() + 1).sum::<usize>();
        }
    }
    parts.push(as_groups(function, args, &waiting)?);
    let results = concat(&parts.iter().map(|part| &**part as &dyn Array).collect_vec()).or_fulmen()?;
    take(&results, &UInt32Array::from(result_of_row), None).or_fulmen()
}

/// Makes each frame a group of its own.
fn as_groups(function: &AggregateFunctionExpr, args: &[ArrayRef], frames: &[Range<usize>]) -> Result<ArrayRef> {
    let rows = UInt32Array::from_iter_values(frames.iter().cloned().flatten().map(|row| row as u32));
    let groups =
        frames.iter().enumerate().flat_map(|(group, frame)| std::iter::repeat_n(group, frame.len())).collect_vec();
    let args = args.iter().map(|arg| take(arg, &rows, None)).collect::<Result<Vec<_>, _>>().or_fulmen()?;
    let mut accumulator = function.create_groups_accumulator().or_fulmen()?;
    accumulator.update_batch(&args, &groups, None, frames.len()).or_fulmen()?;
    accumulator.evaluate(EmitTo::All).or_fulmen()
}

/// Extends one accumulator from each frame to the next.
fn growing(
    function: &AggregateFunctionExpr,
    args: &[ArrayRef],
    frames: &[Range<usize>],
    context: &QueryContext,
) -> Result<ArrayRef> {
    let (mut accumulator, mut end) = (function.create_accumulator().or_fulmen()?, frames[0].start);
    let extend = |frame: &Range<usize>| {
        context.check_cancelled()?;
        accumulator.update_batch(&args.iter().map(|arg| arg.slice(end, frame.end - end)).collect_vec()).or_fulmen()?;
        end = frame.end;
        accumulator.evaluate().or_fulmen()
    };
    ScalarValue::iter_to_array(frames.iter().map(extend).collect::<Result<Vec<_>>>()?).or_fulmen()
}
