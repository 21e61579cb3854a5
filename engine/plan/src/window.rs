//! Window calls and their frames.

use serde::{Deserialize, Serialize};

use crate::{AggregateFunction, Column, Expr, Value};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(u32),
    /// `lead`, or `lag` for a negative offset. The arguments are the value and its default.
    Offset {
        offset: i64,
        ignore_nulls: bool,
    },
    /// The frame's nth value, from 1.
    Nth {
        position: u32,
        ignore_nulls: bool,
    },
    Last {
        ignore_nulls: bool,
    },
    Aggregate(AggregateFunction),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WindowCall {
    /// The result.
    pub column: Column,
    pub function: WindowFunction,
    pub args: Vec<Expr>,
    /// Ignored by the ranking functions and by `Offset`.
    pub frame: Frame,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub units: FrameUnits,
    pub start: FrameBound,
    pub end: FrameBound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FrameUnits {
    Rows,
    Range,
}

/// A distance is never negative. It counts rows, or is in the units of the one sort key's own values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FrameBound {
    /// The partition's first row as a start, and its last as an end.
    Unbounded,
    Preceding(Value),
    CurrentRow,
    Following(Value),
    /// The sort key, a date or a timestamp, moved by the calendar of a zone. The amounts may be negative.
    Calendar {
        months: i32,
        days: i64,
        micros: i64,
        time_zone: Option<std::sync::Arc<str>>,
    },
}
