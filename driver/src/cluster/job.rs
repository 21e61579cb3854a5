//! One staged query: what has been computed, and how it ended.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::JobId;
use fulmen_common::{Error, Result, Settings};
use fulmen_exec::{Progress, QueryContext};
use fulmen_plan::{NodeId, NodeProfile, Profile};
use fulmen_planner::record::Run;
use fulmen_planner::stages::{StagedPlan, Task};
use fulmen_proto::cluster;
use fulmen_shuffle::{OutputId, Spool, Spooled};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::outputs::Outputs;

/// How much of a compressed result the driver keeps in memory before it uses a file.
const RESULT_MEMORY_BYTES: usize = 32 << 20;

const PROGRESS_PERIOD: Duration = Duration::from_millis(250);

/// A task of our plan, whichever attempt runs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct TaskRef {
    pub stage: usize,
    pub index: usize,
}

#[derive(Debug)]
pub(super) struct Job {
    pub id: JobId,
    pub plan: Arc<StagedPlan>,
    pub spool: Spool,
    pub state: Mutex<JobState>,
    pub record: Arc<Run>,
    settings: Settings,
    profile: Option<Arc<Profile>>,
    outcome: SetOnce<Result<()>>,
}

#[derive(Debug)]
pub(super) struct JobState {
    pub outputs: Outputs,
    pub round: Round,
    /// The copies of the last stage's outputs.
    pub results: HashMap<OutputId, Spooled>,
    /// The tasks whose work is in the profile.
    profiled: HashSet<TaskRef>,
}

/// The tasks that Ballista's current graph runs. Each recovery starts a round, whose stages have new ids, so that
/// news of an earlier round's task is never taken for news of this one's.
#[derive(Debug, Default)]
pub(super) struct Round {
    pub first_stage_id: usize,
    /// For each stage, the task that each of Ballista's partitions stands for.
    pub tasks: Vec<Vec<usize>>,
}

impl Round {
    pub fn task(&self, stage_id: usize, partition: usize) -> Option<TaskRef> {
        let stage = stage_id.checked_sub(self.first_stage_id)?;
        Some(TaskRef { stage, index: *self.tasks.get(stage)?.get(partition)? })
    }
}

impl Job {
    pub fn new(id: JobId, plan: Arc<StagedPlan>, context: &QueryContext, record: Arc<Run>) -> Self {
        let state = JobState {
            outputs: Outputs::new(&plan.stages),
            round: Round::default(),
            results: HashMap::new(),
            profiled: HashSet::new(),
        };
        Self {
            id,
            plan,
            spool: Spool::new(RESULT_MEMORY_BYTES),
            state: Mutex::new(state),
            settings: context.settings.clone(),
            profile: context.profile.clone(),
            record,
            outcome: SetOnce::new(),
        }
    }

    /// The task that a partition of one of Ballista's stages stands for.
    pub fn task(&self, stage_id: usize, partition: usize) -> Result<(TaskRef, Task)> {
        let state = self.state.lock();
        let task = state.round.task(stage_id, partition).ok_or_else(|| Error::internal("No such task."))?;
        Ok((task, self.plan.task(task.stage, task.index, &state.outputs.0, &self.settings, self.profile.is_some())?))
    }

    /// Keeps `progress` up to date for as long as it is polled.
    pub async fn report(&self, progress: &Progress) -> Infallible {
        let stages: Vec<_> = self.plan.stages.iter().map(|stage| progress.begin(stage.tasks)).collect();
        loop {
            tokio::time::sleep(PROGRESS_PERIOD).await;
            for (stage, outputs) in stages.iter().zip(&self.state.lock().outputs.0) {
                stage.set_completed(outputs.iter().flatten().count());
            }
        }
    }

    pub fn is_last(&self, task: TaskRef) -> bool {
        task.stage + 1 == self.plan.stages.len()
    }

    /// The first outcome stays.
    pub fn end(&self, outcome: Result<()>) {
        let _ = self.outcome.set(outcome);
    }

    pub fn has_ended(&self) -> bool {
        self.outcome.initialized()
    }

    pub async fn outcome(&self) -> Result<()> {
        self.outcome.wait().await.clone()
    }

    /// A task that is run again counts once.
    pub fn add_profile(&self, task: TaskRef, nodes: &[cluster::NodeProfile]) {
        let Some(profile) = self.profile.as_ref().filter(|_| self.state.lock().profiled.insert(task)) else { return };
        for node in nodes {
            profile.add(NodeId(node.node), NodeProfile { rows: node.rows, nanos: node.nanos });
            if node.spilled_bytes > 0 {
                profile.add_spilled(NodeId(node.node), node.spilled_bytes);
            }
        }
    }

    pub fn take_result(&self) -> Result<Vec<Spooled>> {
        let mut state = self.state.lock();
        let mut results = std::mem::take(&mut state.results);
        let last = state.outputs.0.last().into_iter().flatten();
        let parts = last.map(|location| results.remove(&location.as_ref()?.output));
        parts.collect::<Option<_>>().ok_or_else(|| Error::internal("A part of the result is missing."))
    }
}
