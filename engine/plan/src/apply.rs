//! Operators of one input that the optimizer knows only by their traits.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::partitions::{Arrangement, Step};
use crate::python::PythonCall;
use crate::{Column, Expr, Node, Plan, WriteTarget};

/// Outputs the input's columns, if the operation keeps them, and then `columns`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Apply {
    pub input: Box<Plan>,
    pub operation: Operation,
    /// All that the operation reads from its input. The optimizer may drop or reorder the input's columns.
    pub args: Vec<Expr>,
    /// All are defined here.
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operation {
    /// The planner carries it out, or drops it if nothing could tell.
    Arrange(Arrangement),
    Partitionwise(Step),
    Recurse(Box<crate::Recursion>),
    Python(PythonCall),
    /// Writes the arguments, which are the target's fields and then perhaps the number of the row's partition. Each
    /// partition, or else each stream of each `task`, makes files of its own. The one column is their manifests.
    Write {
        target: Arc<WriteTarget>,
        task: usize,
    },
    /// Computes the arguments and outputs nothing.
    Discard,
    /// A row for each element of the one argument, an array or a map. The columns are the position from 0 if asked
    /// for, then the element, or the key and the value. `outer` gives a row of nulls for a null or empty argument.
    Unnest {
        position: bool,
        outer: bool,
    },
}

impl Operation {
    /// Whether the output begins with the input's columns.
    pub fn keeps_input(&self) -> bool {
        match self {
            Self::Arrange(_) | Self::Partitionwise(_) => true,
            Self::Recurse(_) => false,
            Self::Python(call) => call.keeps_input(),
            Self::Write { .. } | Self::Discard => false,
            Self::Unnest { .. } => true,
        }
    }

    /// Whether each input row gives the same output whatever rows stand beside it. Such an operation may run on any
    /// split of its input, and after a filter that follows it.
    pub fn is_row_wise(&self) -> bool {
        match self {
            Self::Recurse(_) => false,
            Self::Arrange(_) | Self::Discard => true,
            Self::Write { .. } => false,
            Self::Python(call) => call.is_row_wise(),
            Self::Partitionwise(step) => matches!(step, Step::Align { .. } | Step::Regroup { .. }),
            Self::Unnest { .. } => true,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Arrange(arrangement) => arrangement.fmt(f),
            Self::Partitionwise(step) => step.fmt(f),
            Self::Recurse(_) => f.write_str("Recurse"),
            Self::Python(call) => call.fmt(f),
            Self::Write { target, .. } => write!(f, "Write {} {}", target.format, target.root),
            Self::Discard => f.write_str("Discard"),
            Self::Unnest { outer: true, .. } => f.write_str("OuterUnnest"),
            Self::Unnest { outer: false, .. } => f.write_str("Unnest"),
        }
    }
}

impl Apply {
    pub fn output(&self) -> Vec<Column> {
        let mut output = if self.operation.keeps_input() { self.input.output() } else { Vec::new() };
        output.extend(self.columns.iter().cloned());
        output
    }
}

impl Plan {
    pub fn apply(self, operation: Operation, args: Vec<Expr>, columns: Vec<Column>) -> Self {
        Node::Apply(Apply { input: self.into(), operation, args, columns }).into()
    }
}
