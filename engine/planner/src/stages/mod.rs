//! Cuts a plan into stages that executors run, each planned when the sizes of those that it reads are known.
//!
//! A stage is a fragment of the plan whose leaves are scans, literal rows or the outputs of earlier stages. Its
//! tasks all run that fragment, each on its share of the leaves. A session calls [`choose`], and if that gives a
//! [`StagedPlan`] hands it to a [`StageRunner`].
//!
//! ```text
//! walk ─► join, aggregate, unary ─► cut: a draft ─► release: a Stage ─► executors
//!   ▲                                                                       │
//!   └────────────────────────────── sizes ◄─────────────────────────────────┘
//! ```
//! A stage never changes once it is listed, so a task that runs again after a fault reads what it read before.

mod aggregate;
mod cut;
mod distinct;
mod explain;
mod filters;
mod fragment;
mod join;
mod keys;
mod partitions;
mod release;
mod runner;
mod sharing;
mod sizes;
mod sizing;
mod slices;
mod task;
#[cfg(test)]
mod tests;
mod unary;
mod walk;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use fulmen_common::{Error, Result, Settings};
use fulmen_plan::stored::RowStore;
use fulmen_plan::{Column, FilterId, Node, NodeId, Plan};
use fulmen_shuffle::Partitioning;
use parking_lot::Mutex;

pub use explain::explain;
pub(crate) use explain::{adaptations, output, reading};
pub use runner::{StageRunner, choose};
pub use sharing::Sharing;
pub use sizes::TaskSizes;
pub(crate) use sizing::{extent, range_rows, stored_bytes};
pub use slices::Slice;
pub use task::{Task, TaskFilter, TaskInput};
use walk::Walk;

/// The stages of one run of a query.
pub struct StagedPlan {
    /// Of the result.
    pub columns: Vec<Column>,
    cores: usize,
    settings: Settings,
    state: Mutex<State>,
}

enum State {
    Unstarted(Box<Plan>),
    Started(Box<Walk>),
}

impl StagedPlan {
    /// For an optimised plan, and executors with `cores` cores in all.
    pub fn new(plan: Plan, cores: usize, settings: &Settings) -> Self {
        Self {
            columns: plan.output(),
            cores,
            settings: settings.clone(),
            state: Mutex::new(State::Unstarted(plan.into())),
        }
    }

    /// Plans the stages that read no others, and returns them.
    pub fn start(&self) -> Result<Vec<Arc<Stage>>> {
        let mut state = self.state.lock();
        let State::Unstarted(plan) = &mut *state else { return Err(Error::internal("Stages can run only once.")) };
        let walk = Walk::start(plan.take(), self.cores, &self.settings)?;
        let stages = walk.stages().to_vec();
        *state = State::Started(walk.into());
        Ok(stages)
    }

    /// Takes what each task of a stage wrote, and returns the stages that this adds.
    pub fn advance(&self, stage: usize, tasks: Vec<TaskSizes>) -> Result<Vec<Arc<Stage>>> {
        let State::Started(walk) = &mut *self.state.lock() else { return Err(Error::internal("No stage has run.")) };
        let known = walk.stages().len();
        walk.resume(stage, tasks)?;
        Ok(walk.stages()[known..].to_vec())
    }

    /// The stages so far, each after those that it reads. Before the start, those that the estimates would lead to.
    pub fn stages(&self) -> Result<Vec<Arc<Stage>>> {
        let plan = match &*self.state.lock() {
            State::Started(walk) => return Ok(walk.stages().to_vec()),
            State::Unstarted(plan) => Plan::clone(plan),
        };
        let (mut walk, mut next) = (Walk::start(plan, self.cores, &self.settings)?, 0);
        while next < walk.stages().len() {
            walk.resume(next, Vec::new())?;
            next += 1;
        }
        Ok(walk.stages().to_vec())
    }
}

impl fmt::Debug for StagedPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StagedPlan").field("cores", &self.cores).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub plan: Plan,
    pub tasks: usize,
    pub role: Role,
    /// What the `Input` nodes of the plan and of the filters read, by their index.
    pub inputs: Vec<StageInput>,
    /// The runtime filters that joins of other stages have left for its scans, each as a plan of its keys.
    pub filters: Vec<(FilterId, Plan)>,
    /// For each union whose inputs run in tasks of their own, how many tasks each input has.
    pub unions: BTreeMap<NodeId, Vec<usize>>,
    pub partitioning: Partitioning,
    /// The plan's output.
    pub columns: Vec<Column>,
    /// Whether a task that runs again is sure to write the same rows, though perhaps in another order.
    pub repeatable: bool,
}

impl Stage {
    /// The stores that its tasks fetch rows from.
    pub fn replicated_stores(&self) -> Vec<Arc<RowStore>> {
        let plans = self.filters.iter().map(|(_, keys)| keys).chain([&self.plan]);
        plans.flat_map(replicated_stores).collect()
    }
}

fn replicated_stores(plan: &Plan) -> Vec<Arc<RowStore>> {
    let mut stores = Vec::new();
    plan.visit(&mut |plan| {
        if let Node::Stored(stored) = &plan.node
            && stored.is_replicated()
        {
            stores.push(stored.store.clone());
        }
    });
    stores
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Later stages read it.
    Source,
    /// Only the number of its rows matters.
    Trial,
    /// The outputs of its tasks, in order, are the query's.
    Result,
}

#[derive(Clone, Debug)]
pub struct StageInput {
    pub stage: usize,
    pub read: Read,
    /// The place of each of the `Input` node's columns among that stage's.
    pub projection: Vec<usize>,
    /// What real sizes have changed about it, for `EXPLAIN ANALYZE`.
    pub adapted: Vec<String>,
}

/// Which part of a stage's output task `n` of its reader gets.
#[derive(Clone, Debug)]
pub enum Read {
    /// Partition `n` of every task: a shuffle.
    Partition,
    /// Slice `n`: a shuffle whose partitions are coalesced or split.
    Slices(Arc<[Slice]>),
    /// All that task `n` wrote.
    SameTask,
    /// Everything: a broadcast, or a gather if the reader has one task.
    All,
}
