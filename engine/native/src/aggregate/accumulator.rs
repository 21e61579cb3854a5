//! The state of one aggregate call, for all groups.

use fulmen_common::{DataType, Result};
use fulmen_plan::{AggregateFunction, Expr};

use super::library::LibraryAccumulator;
use super::pick::{Choice, Pick};
use super::sum::{Count, Sum};
use crate::expr::Library;
use crate::vector::{Layout, Vector};

/// Where a batch's rows go.
#[derive(Clone, Copy)]
pub struct Groups<'a> {
    /// `None` if there is only group 0.
    pub ids: Option<&'a [u32]>,
    pub rows: usize,
    pub total: usize,
    /// Every group that this accumulator has not met yet has a row here.
    pub covers_new: bool,
}

impl Groups<'_> {
    /// Visits each row that is not null, with its group.
    #[inline(always)]
    pub fn for_each(&self, valid: Option<&[bool]>, mut visit: impl FnMut(usize, usize)) {
        let group = |row: usize| self.ids.map_or(0, |ids| ids[row] as usize);
        match valid {
            None => (0..self.rows).for_each(|row| visit(row, group(row))),
            Some(valid) => (0..self.rows).filter(|&row| valid[row]).for_each(|row| visit(row, group(row))),
        }
    }
}

pub trait Accumulator: Send {
    /// Makes room for `total` groups; new ones have no values.
    fn grow(&mut self, total: usize) -> Result<()>;

    fn update(&mut self, groups: Groups, args: &[Vector]) -> Result<()>;

    /// Takes in what `state` gave.
    fn merge(&mut self, groups: Groups, state: &[Vector]) -> Result<()>;

    /// Gives up the state of all groups.
    fn state(&mut self) -> Result<Vec<Vector>>;

    /// Gives up the result of all groups.
    fn finish(&mut self) -> Result<Vector>;

    /// For running totals: adds to each group that does not start a run all of the run's earlier groups.
    fn carry(&mut self, starts_run: &[bool]) -> Result<()>;

    fn size(&self) -> usize;
}

pub fn accumulator(
    function: &AggregateFunction,
    args: &[Expr],
    result: &DataType,
    library: Library,
) -> Result<Box<dyn Accumulator>> {
    let choice = match function {
        AggregateFunction::Count => return Ok(Box::<Count>::default()),
        AggregateFunction::Sum(mode) => return Ok(Box::new(Sum::new(result, *mode))),
        AggregateFunction::Library(function) => {
            return Ok(Box::new(LibraryAccumulator::new(function, args, result, library)?));
        }
        AggregateFunction::Min => Choice::Min,
        AggregateFunction::Max => Choice::Max,
        AggregateFunction::First { ignore_nulls } => Choice::First { ignore_nulls: *ignore_nulls },
    };
    Ok(match Layout::of(result) {
        Layout::Int | Layout::Opaque => Box::new(Pick::<i64>::new(choice)),
        Layout::Wide => Box::new(Pick::<i128>::new(choice)),
        Layout::Float => Box::new(Pick::<f64>::new(choice)),
        Layout::Text => Box::new(Pick::<Vec<u8>>::new(choice)),
    })
}
