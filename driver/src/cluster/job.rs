//! One staged query: what has been computed, and how it ended.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::JobId;
use fulmen_common::{Error, Result, Settings};
use fulmen_exec::{Progress, QueryContext, StageProgress};
use fulmen_plan::stored::RowStore;
use fulmen_plan::{NodeId, NodeProfile, Profile};
use fulmen_planner::record::Run;
use fulmen_planner::stages::{Role, Stage, StagedPlan, Task, TaskSizes};
use fulmen_proto::cluster::Written;
use fulmen_shuffle::{Location, OutputId, Spool, Spooled};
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
    plan: Arc<StagedPlan>,
    pub record: Arc<Run>,
    pub spool: Spool,
    pub state: Mutex<JobState>,
    settings: Settings,
    profile: Option<Arc<Profile>>,
    progress: Arc<Progress>,
    outcome: SetOnce<Result<()>>,
}

#[derive(Debug, Default)]
pub(super) struct JobState {
    pub outputs: Outputs,
    pub round: Round,
    /// The copies of the last stage's outputs.
    pub results: HashMap<OutputId, Spooled>,
    /// Of each task's latest attempt.
    reports: HashMap<TaskRef, Written>,
    progress: Vec<Arc<StageProgress>>,
}

/// The tasks that Ballista's current graphs run. Each recovery starts a round, whose stages have new ids, so that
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
    pub fn new(id: JobId, plan: Arc<StagedPlan>, context: &QueryContext, record: Arc<Run>) -> Result<Self> {
        let first = plan.start()?;
        let job = Self {
            id,
            plan,
            record,
            spool: Spool::new(RESULT_MEMORY_BYTES),
            state: Mutex::default(),
            settings: context.settings.clone(),
            profile: context.profile.clone(),
            progress: context.progress.clone(),
            outcome: SetOnce::new(),
        };
        job.add(first);
        Ok(job)
    }

    fn add(&self, stages: Vec<Arc<Stage>>) {
        let mut state = self.state.lock();
        for stage in stages {
            state.progress.push(self.progress.begin(stage.tasks));
            state.outputs.add(stage);
        }
        drop(state);
        self.record.replan(self.plan.clone());
    }

    /// The task that a partition of one of Ballista's stages stands for.
    pub fn task(&self, stage_id: usize, partition: usize) -> Result<(TaskRef, Task)> {
        let state = self.state.lock();
        let task = state.round.task(stage_id, partition).ok_or_else(|| Error::internal("No such task."))?;
        let Outputs { stages, locations, .. } = &state.outputs;
        Ok((task, Task::new(stages, (task.stage, task.index), locations, &self.settings, self.profile.is_some())?))
    }

    /// The stores that the tasks of one of Ballista's stages fetch rows from.
    pub fn replicated_stores(&self, stage_id: usize) -> Vec<Arc<RowStore>> {
        let state = self.state.lock();
        state.round.task(stage_id, 0).map_or_else(Vec::new, |task| state.outputs.stages[task.stage].replicated_stores())
    }

    /// Records where a task's output is. If its stage has now run for the first time, plans what follows from that, and
    /// says whether there are new stages.
    pub fn complete(&self, task: TaskRef, location: Location) -> Result<bool> {
        let mut state = self.state.lock();
        if !state.outputs.complete(task, location) {
            return Ok(false);
        }
        let tasks = state.outputs.stages[task.stage].tasks;
        state.progress[task.stage].set_completed(tasks);
        let sizes = (0..tasks).map(|index| {
            let report = state.reports.get_mut(&TaskRef { index, ..task });
            TaskSizes::decode(&report.map(|report| std::mem::take(&mut report.sizes)).unwrap_or_default())
        });
        let sizes = sizes.collect::<Result<_>>()?;
        drop(state);
        let stages = self.plan.advance(task.stage, sizes)?;
        let is_growing = !stages.is_empty();
        self.add(stages);
        Ok(is_growing)
    }

    /// Keeps the query's progress up to date for as long as it is polled.
    pub async fn report(&self) -> Infallible {
        loop {
            tokio::time::sleep(PROGRESS_PERIOD).await;
            let state = self.state.lock();
            for (stage, outputs) in state.progress.iter().zip(&state.outputs.locations) {
                stage.set_completed(outputs.iter().flatten().count());
            }
        }
    }

    pub fn tasks_of(&self, stage: usize) -> usize {
        self.state.lock().outputs.stages[stage].tasks
    }

    /// Whether the task writes a part of the result.
    pub fn is_last(&self, task: TaskRef) -> bool {
        self.state.lock().outputs.stages[task.stage].role == Role::Result
    }

    /// How many outputs only that executor has, and their bytes.
    pub fn holds_on(&self, executor: &str) -> (usize, u64) {
        let state = self.state.lock();
        let bytes = state.outputs.held_by(executor).map(|task| state.reports.get(&task).map_or(0, |it| it.bytes));
        bytes.fold((0, 0), |(count, sum), bytes| (count + 1, sum + bytes))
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
    pub fn note(&self, task: TaskRef, mut written: Written) {
        let nodes = std::mem::take(&mut written.profile);
        let is_first = self.state.lock().reports.insert(task, written).is_none();
        let Some(profile) = self.profile.as_ref().filter(|_| is_first) else { return };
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
        let part = |location: &Option<Location>| results.remove(&location.as_ref()?.output);
        state
            .outputs
            .result()
            .and_then(|last| last.iter().map(part).collect())
            .ok_or_else(|| Error::internal("A part of the result is missing."))
    }
}
