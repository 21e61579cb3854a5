//! The window functions.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Float64Array, Int64Array, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, take};
use arrow::datatypes::DataType as Arrow;
use fulmen_common::{Error, Result};
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::kernels::slide;
use fulmen_plan::{AggregateFunction, FunctionLibrary, OrFulmen, WindowCall, WindowFunction};

use super::frames::{Layout, Place};
use super::library::{LibraryCall, once_per_frame};
use super::output::Results;
use crate::QueryContext;
use crate::aggregate::{bind_to_arrays, fold};
use crate::keys::comparable_rows;

/// Computes a call for whole, sorted partitions.
pub struct WindowKernel {
    pub(super) call: WindowCall,
    /// Set for an aggregate of the function library.
    pub(super) library_function: Option<LibraryCall>,
}

impl WindowKernel {
    pub fn new(call: &WindowCall, library: &dyn FunctionLibrary) -> Result<Self> {
        let library_function = match &call.function {
            WindowFunction::Aggregate(AggregateFunction::Library(function)) => Some(LibraryCall {
                function: bind_to_arrays(function, &call.args, &call.column.data_type, library)?,
                sliding: library.sliding(function, &call.args, &call.column.data_type)?,
            }),
            _ => None,
        };
        Ok(Self { call: call.clone(), library_function })
    }

    pub fn evaluate(&self, args: &[ArrayRef], layout: &Layout, context: &QueryContext) -> Result<Results> {
        match &self.library_function {
            Some(function) => {
                once_per_frame(&layout.frames(&self.call.frame)?, |frames| function.values(args, frames, context))
            }
            None => self.builtin(args, layout).map(Results::Each),
        }
    }

    fn builtin(&self, args: &[ArrayRef], layout: &Layout) -> Result<ArrayRef> {
        let integers = |of: &dyn Fn(Place) -> usize| {
            let longs = Int64Array::from_iter_values(layout.places().map(|place| of(place) as i64));
            cast(&longs, &to_arrow(&self.call.column.data_type)).or_fulmen()
        };
        let fractions = |of: &dyn Fn(Place) -> (usize, usize)| {
            let fractions = layout.places().map(of).map(|(part, whole)| part as f64 / whole.max(1) as f64);
            Ok(Arc::new(Float64Array::from_iter_values(fractions)) as ArrayRef)
        };
        let frames = || layout.frames(&self.call.frame);
        match &self.call.function {
            WindowFunction::RowNumber => integers(&|place| place.row - place.partition.start + 1),
            WindowFunction::Rank => integers(&|place| place.peers.start - place.partition.start + 1),
            WindowFunction::DenseRank => integers(&|place| place.dense_rank),
            WindowFunction::Ntile(tiles) => {
                integers(&|place| tile(place.row - place.partition.start, place.partition.len(), *tiles as usize))
            }
            WindowFunction::PercentRank => {
                fractions(&|place| (place.peers.start - place.partition.start, place.partition.len() - 1))
            }
            WindowFunction::CumeDist => {
                fractions(&|place| (place.peers.end - place.partition.start, place.partition.len()))
            }
            WindowFunction::Offset { offset, ignore_nulls } => shifted(args, layout, *offset, *ignore_nulls),
            WindowFunction::Nth { position, ignore_nulls } => {
                nth(&args[0], &frames()?, i64::from(*position), *ignore_nulls)
            }
            WindowFunction::Last { ignore_nulls } => nth(&args[0], &frames()?, -1, *ignore_nulls),
            WindowFunction::Aggregate(function) => self.aggregate(function, args, &frames()?),
        }
    }

    pub(super) fn aggregate(
        &self,
        function: &AggregateFunction,
        args: &[ArrayRef],
        frames: &[Range<usize>],
    ) -> Result<ArrayRef> {
        match function {
            AggregateFunction::Count => {
                let counted = Candidates::new(skipped_rows(&self.call.function, args), frames.len());
                Ok(Arc::new(Int64Array::from_iter_values(
                    frames.iter().map(|frame| counted.within(frame).len() as i64),
                )))
            }
            AggregateFunction::Sum(mode) => {
                fold::sum(&self.call.column.data_type, *mode)?.over_frames(&args[0], frames)
            }
            AggregateFunction::First { ignore_nulls } => nth(&args[0], frames, 1, *ignore_nulls),
            AggregateFunction::Min | AggregateFunction::Max => {
                let (keys, nulls) = (comparable_rows(args[0].clone())?, args[0].logical_nulls());
                let is_max = *function == AggregateFunction::Max;
                let better = |held: usize, new: usize| {
                    let order = keys.row(new).cmp(&keys.row(held));
                    if (is_max && order.is_gt()) || (!is_max && order.is_lt()) { new } else { held }
                };
                let row = |row: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(row);
                take_rows(&args[0], slide(frames, row, better))
            }
            AggregateFunction::Library(_) => Err(Error::internal("A window call is unbound")),
        }
    }
}

/// The first tiles are one row larger when the rows do not divide evenly.
pub(super) fn tile(row: usize, rows: usize, tiles: usize) -> usize {
    let (size, larger) = (rows / tiles.max(1), rows % tiles.max(1));
    match row.checked_sub(larger * (size + 1)) {
        None => row / (size + 1) + 1,
        Some(beyond) => larger + beyond / size + 1,
    }
}

/// The rows that a function neither counts nor chooses.
pub(super) fn skipped_rows(function: &WindowFunction, args: &[ArrayRef]) -> Option<NullBuffer> {
    match function {
        WindowFunction::Aggregate(AggregateFunction::Count) => {
            args.iter().fold(None, |nulls, arg| NullBuffer::union(nulls.as_ref(), arg.logical_nulls().as_ref()))
        }
        WindowFunction::Offset { ignore_nulls: true, .. }
        | WindowFunction::Nth { ignore_nulls: true, .. }
        | WindowFunction::Last { ignore_nulls: true }
        | WindowFunction::Aggregate(AggregateFunction::First { ignore_nulls: true }) => args[0].logical_nulls(),
        _ => None,
    }
}

/// The rows that a function may choose from.
pub(super) struct Candidates {
    pub rows: Vec<usize>,
    /// How many of them come before each row, and before the end.
    pub before: Vec<usize>,
}

impl Candidates {
    pub fn new(skipped: Option<NullBuffer>, rows: usize) -> Self {
        let mut candidates = Self { rows: Vec::with_capacity(rows), before: vec![0] };
        for row in 0..rows {
            if skipped.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                candidates.rows.push(row);
            }
            candidates.before.push(candidates.rows.len());
        }
        candidates
    }

    fn of(values: &ArrayRef, ignore_nulls: bool) -> Self {
        Self::new(values.logical_nulls().filter(|_| ignore_nulls), values.len())
    }

    fn within(&self, frame: &Range<usize>) -> &[usize] {
        &self.rows[self.before[frame.start]..self.before[frame.end]]
    }

    /// Counts from 1 at the frame's start, or from -1 at its end.
    fn nth(&self, frame: &Range<usize>, position: i64) -> Option<usize> {
        let (rows, steps) = (self.within(frame), usize::try_from(position.unsigned_abs()).ok()?);
        rows.get(if position < 0 { rows.len().checked_sub(steps)? } else { steps.checked_sub(1)? }).copied()
    }
}

pub(super) fn take_rows(values: &ArrayRef, rows: impl IntoIterator<Item = Option<usize>>) -> Result<ArrayRef> {
    take(values, &rows.into_iter().map(|row| row.map(|row| row as u64)).collect::<UInt64Array>(), None).or_fulmen()
}

fn nth(values: &ArrayRef, frames: &[Range<usize>], position: i64, ignore_nulls: bool) -> Result<ArrayRef> {
    let candidates = Candidates::of(values, ignore_nulls);
    take_rows(values, frames.iter().map(|frame| candidates.nth(frame, position)))
}

fn shifted(args: &[ArrayRef], layout: &Layout, offset: i64, ignore_nulls: bool) -> Result<ArrayRef> {
    let candidates = Candidates::of(&args[0], ignore_nulls);
    let source = |place: Place| match offset {
        0 => Some(place.row),
        1.. => candidates.nth(&(place.row + 1..place.partition.end), offset),
        _ => candidates.nth(&(place.partition.start..place.row), offset),
    };
    let rows: Vec<_> = layout.places().map(source).collect();
    with_default(take_rows(&args[0], rows.iter().copied())?, &rows, args.get(1))
}

/// `values`, with the default wherever no row was chosen.
pub(super) fn with_default(values: ArrayRef, rows: &[Option<usize>], default: Option<&ArrayRef>) -> Result<ArrayRef> {
    match default.filter(|default| *default.data_type() != Arrow::Null) {
        Some(default) => {
            zip(&rows.iter().map(|row| Some(row.is_some())).collect::<BooleanArray>(), &values, default).or_fulmen()
        }
        None => Ok(values),
    }
}
