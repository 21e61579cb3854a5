//! How runtimes reach the function library without depending on it.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::logical_expr::AggregateUDF;
use fulmen_common::{DataType, Result};

use crate::{Expr, Function};

pub trait FunctionLibrary: Debug + Send + Sync {
    /// Prepares a call once. Literal arguments can be read from `args`.
    fn scalar(&self, function: &Function, args: &[Expr], result: &DataType) -> Result<Arc<dyn ScalarKernel>>;

    /// The implementation of an [`AggregateFunction::Library`](crate::AggregateFunction::Library), which takes and
    /// returns the Arrow types of `args` and `result`.
    fn aggregate(&self, function: &Function, args: &[Expr], result: &DataType) -> Result<Arc<AggregateUDF>>;

    /// A way to compute that aggregate over window frames in constant time per row, if it has one.
    fn sliding(&self, _: &Function, _args: &[Expr], _result: &DataType) -> Result<Option<Box<dyn FrameKernel>>> {
        Ok(None)
    }
}

pub trait FrameKernel: Send + Sync {
    /// A value for each frame. Neither end of the frames moves back.
    fn over_frames(&self, args: &[ArrayRef], frames: &[Range<usize>]) -> Result<ArrayRef>;

    /// As [`Self::over_frames`], with one more row before the row `gap`. That stands for many, by their `state`.
    fn over_frames_with_gap(
        &self,
        args: &[ArrayRef],
        gap: usize,
        state: &ArrayRef,
        frames: &[Range<usize>],
    ) -> Result<ArrayRef>;
}

pub trait ScalarKernel: Debug + Send + Sync {
    /// Returns `rows` values. Each argument has `rows` values, or one value that holds for every row.
    fn invoke(&self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef>;
}
