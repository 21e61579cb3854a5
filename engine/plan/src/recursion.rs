//! A recursive CTE.

use serde::{Deserialize, Serialize};

use crate::{Apply, Node, Operation, Plan};

/// Outputs its arguments as the first level, and then the step's rows for each level until one is empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recursion {
    /// A plan of its own, which reads the level before as its `Node::Input`.
    pub step: Plan,
    pub max_levels: Option<u64>,
    pub rows: RowBound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RowBound {
    Unbounded,
    /// No more are read.
    StopAt(u64),
    FailAt(u64),
}

impl Plan {
    pub fn recursion_mut(&mut self) -> Option<&mut Recursion> {
        match &mut self.node {
            Node::Apply(Apply { operation: Operation::Recurse(recursion), .. }) => Some(recursion),
            _ => None,
        }
    }
}

impl Recursion {
    /// Uses the fact that only the first `rows` rows are read.
    pub fn stop_at(&mut self, rows: u64) {
        self.rows = RowBound::StopAt(match self.rows {
            RowBound::StopAt(earlier) => earlier.min(rows),
            _ => rows,
        });
    }
}
