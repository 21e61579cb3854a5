//! Cuts a plan into stages that executors run.
//!
//! A stage is a fragment of the plan whose leaves are scans, literal rows or the outputs of earlier stages. Its
//! tasks all run that fragment, each on its share of the leaves. A session calls [`choose`], and if that gives a
//! [`StagedPlan`] hands it to a [`StageRunner`].

mod aggregate;
mod cut;
mod explain;
mod filters;
mod fragment;
mod join;
mod partitions;
mod runner;
mod sizing;
mod task;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use fulmen_plan::{Column, NodeId, Plan};
use fulmen_shuffle::Partitioning;

pub use cut::cut;
pub use explain::explain;
pub(crate) use explain::{output, reading};
pub use runner::{StageRunner, choose};
pub(crate) use sizing::{extent, range_rows, stored_bytes};
pub use task::Task;

#[derive(Debug)]
pub struct StagedPlan {
    /// Each stage comes after those that it reads. The outputs of the last one's tasks, in order, are the result.
    pub stages: Vec<Stage>,
    /// For each union whose inputs run in tasks of their own, how many tasks each input has.
    unions: BTreeMap<NodeId, Vec<usize>>,
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub plan: Plan,
    pub tasks: usize,
    /// What the plan's `Input` nodes read, by their index.
    pub inputs: Vec<StageInput>,
    pub partitioning: Partitioning,
    /// The plan's output.
    pub columns: Vec<Column>,
    /// Whether a task that runs again is sure to write the same rows, though perhaps in another order.
    pub repeatable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StageInput {
    pub stage: usize,
    pub read: Read,
    /// The place of each of the `Input` node's columns among that stage's.
    pub projection: Vec<usize>,
}

/// Which part of a stage's output task `n` of its reader gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// Partition `n` of every task: a shuffle.
    Partition,
    /// All that task `n` wrote.
    SameTask,
    /// Everything: a broadcast, or a gather if the reader has one task.
    All,
}
