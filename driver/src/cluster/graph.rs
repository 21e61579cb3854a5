//! Ballista's execution graph, rebuilt from our record of outputs whenever some are lost.
//!
//! `StaticExecutionGraph` orders stages, tracks tasks and retries them. Its own rollback suits only trees: it
//! rejects the status of a stage that runs again while one of its readers is running or done, and keeps both the
//! old and the new output of a task that runs again. So it is told of no outputs, and never rolls back.
//!
//! Nor can it grow, so the stages that are planned while others run get a graph of their own.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::error::{BallistaError, Result};
use ballista_core::serde::protobuf::failed_task::FailedReason;
use ballista_core::serde::protobuf::task_status::Status;
use ballista_core::serde::protobuf::{FailedTask, JobStatus, TaskStatus};
use ballista_core::serde::scheduler::{ExecutorMetadata, PartitionLocation};
use ballista_scheduler::scheduler_server::event::QueryStageSchedulerEvent as Event;
use ballista_scheduler::scheduler_server::timestamp_millis;
use ballista_scheduler::state::execution_graph::{
    ExecutionGraph, ExecutionGraphBox, RunningTaskInfo, StaticExecutionGraph,
};
use ballista_scheduler::state::execution_stage::{ExecutionStage, RunningStage};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use fulmen_common::Error;

use super::STAGE_FAILED;
use super::envelope::{self, Envelope, Envelopes};
use super::job::{Job, JobState, Round, TaskRef};
use super::ledger::location;

/// Like Spark's `spark.task.maxFailures`: a task that keeps taking its executor down ends its query.
const MAX_LOSSES_PER_TASK: usize = 4;
/// Stands for the executor of a finished task, so that Ballista does not run it again when that one is lost.
const NO_EXECUTOR: &str = "";

#[derive(Clone, Debug)]
pub(super) struct JobGraph {
    job: Arc<Job>,
    /// It has succeeded only if all others have.
    inner: StaticExecutionGraph,
    /// The round's other graphs that still run, the oldest first.
    earlier: Vec<StaticExecutionGraph>,
    /// By the executor whose blocks could not be read.
    fetch_failures: HashMap<String, usize>,
    /// How often each task was running on an executor that was lost.
    losses: HashMap<TaskRef, usize>,
}

impl JobGraph {
    pub fn new(job: Arc<Job>, config: Arc<SessionConfig>) -> fulmen_common::Result<Self> {
        let inner = next_round(&job, config).map_err(Error::internal)?;
        Ok(Self { job, inner, earlier: Vec::new(), fetch_failures: HashMap::new(), losses: HashMap::new() })
    }

    fn graphs(&self) -> impl Iterator<Item = &StaticExecutionGraph> {
        self.earlier.iter().chain([&self.inner])
    }

    fn graphs_mut(&mut self) -> impl Iterator<Item = &mut StaticExecutionGraph> {
        self.earlier.iter_mut().chain([&mut self.inner])
    }

    /// The task that an attempt of this round stands for.
    fn task(&self, stage_id: usize, task_id: usize) -> Option<TaskRef> {
        let attempt = self.graphs().find_map(|graph| graph.stages().get(&stage_id))?.task_infos()?.get(task_id)?;
        self.job.state.lock().round.task(stage_id, *attempt.global_input_partition_ids.first()?)
    }

    /// Starts a round of what is missing now, and returns the old one's running tasks.
    fn restart(&mut self) -> Result<Vec<RunningTaskInfo>> {
        let abandoned = self.running_tasks();
        self.earlier.clear();
        self.inner = next_round(&self.job, self.inner.session_config())?;
        tracing::info!("Job {} lost outputs; their tasks will run again", self.job.id);
        Ok(abandoned)
    }

    /// Adds the stages that have just been planned. If what they read has been lost meanwhile, that takes a new round.
    fn grow(&mut self) -> Result<Vec<Event>> {
        let mut state = self.job.state.lock();
        let (known, missing) = (state.round.tasks.len(), state.outputs.missing());
        let mut inputs = state.outputs.stages[known..].iter().flat_map(|stage| &stage.inputs);
        if inputs.any(|input| !missing[input.stage].is_empty()) {
            drop(state);
            return Ok(vec![Event::CancelTasks(self.restart()?)]);
        }
        state.round.tasks.extend(missing.into_iter().skip(known));
        let graph = graph_from(known, &self.job, &state, self.inner.session_config())?;
        self.earlier.push(std::mem::replace(&mut self.inner, graph));
        Ok(Vec::new())
    }

    fn update(
        &mut self,
        executor: &ExecutorMetadata,
        mut status: TaskStatus,
        limits: (usize, usize),
    ) -> Result<Vec<Event>> {
        let Some(task) = self.task(status.stage_id as usize, status.task_id as usize) else { return Ok(Vec::new()) };
        let mut is_growing = false;
        match &mut status.status {
            Some(Status::Successful(success)) => {
                let rows = success.partitions.drain(..).map(|written| written.num_rows).sum();
                success.executor_id = NO_EXECUTOR.to_owned();
                let location = location(executor, status.stage_id, status.task_id, rows);
                match self.job.complete(task, location) {
                    Ok(has_new_stages) => is_growing = has_new_stages,
                    Err(error) => {
                        self.job.end(Err(error));
                        return Ok(Vec::new());
                    }
                }
            }
            Some(Status::Failed(FailedTask {
                failed_reason: Some(FailedReason::FetchPartitionError(lost)),
                error,
                ..
            })) => {
                let failures = self.fetch_failures.entry(lost.executor_id.clone()).or_default();
                *failures += 1;
                if *failures >= limits.1 {
                    self.job
                        .end(Err(STAGE_FAILED.error(format!("Stage {} failed {failures} times. {error}", task.stage))));
                    return Ok(Vec::new());
                }
                self.job.state.lock().outputs.forget(&lost.executor_id);
                return Ok(vec![Event::CancelTasks(self.restart()?)]);
            }
            _ => {}
        }
        let failure = match &status.status {
            Some(Status::Failed(failed)) => serde_json::from_str::<Error>(&failed.error).ok(),
            _ => None,
        };
        let stage_id = status.stage_id as usize;
        let Some(graph) = self.graphs_mut().find(|graph| graph.stages().contains_key(&stage_id)) else {
            return Ok(Vec::new());
        };
        let mut events = graph.update_task_status(executor, vec![status], limits.0, limits.1)?;
        for event in &events {
            if let Event::JobRunningFailed { fail_message, .. } = event {
                self.job.end(Err(failure.unwrap_or_else(|| STAGE_FAILED.error(fail_message))));
                // Whoever waits for the job cancels it.
                return Ok(Vec::new());
            }
        }
        if is_growing {
            events.extend(self.grow()?);
        }
        self.earlier.retain(|graph| !graph.is_successful());
        if self.inner.is_successful() {
            match self.earlier.pop() {
                Some(running) => self.inner = running,
                None => {
                    self.job.end(Ok(()));
                    return Ok(events);
                }
            }
        }
        events.retain(|event| !matches!(event, Event::JobFinished { .. }));
        Ok(events)
    }

    fn lose(&mut self, executor: &str) -> Result<(HashSet<usize>, Vec<RunningTaskInfo>)> {
        for running in self.running_tasks().into_iter().filter(|running| running.executor_id == executor) {
            let Some(task) = self.task(running.stage_id, running.task_id) else { continue };
            let losses = self.losses.entry(task).or_default();
            *losses += 1;
            if *losses >= MAX_LOSSES_PER_TASK {
                let message = format!("Task {} of stage {} lost its executor {losses} times.", task.index, task.stage);
                self.job.end(Err(STAGE_FAILED.error(message)));
            }
        }
        let loses_needed_outputs = {
            let outputs = &mut self.job.state.lock().outputs;
            let before = outputs.missing();
            outputs.forget(executor);
            outputs.missing() != before
        };
        if !loses_needed_outputs {
            let (mut stages, mut abandoned) = (HashSet::new(), Vec::new());
            for graph in self.graphs_mut() {
                let reset = graph.reset_stages_on_lost_executor(executor)?;
                stages.extend(reset.0);
                abandoned.extend(reset.1);
            }
            return Ok((stages, abandoned));
        }
        let mut abandoned = self.restart()?;
        abandoned.retain(|running| running.executor_id != executor);
        Ok((self.inner.stages().keys().copied().collect(), abandoned))
    }

    /// Ballista only logs an error of a graph, which would leave the query waiting.
    fn or_end_job<T: Default>(&self, result: Result<T>) -> Result<T> {
        Ok(result.unwrap_or_else(|error: BallistaError| {
            self.job.end(Err(Error::internal(error)));
            T::default()
        }))
    }
}

/// A graph of the tasks whose outputs are missing.
fn next_round(job: &Job, config: Arc<SessionConfig>) -> Result<StaticExecutionGraph> {
    let mut state = job.state.lock();
    let first_stage_id = state.round.first_stage_id + state.round.tasks.len();
    state.round = Round { first_stage_id, tasks: state.outputs.missing() };
    graph_from(0, job, &state, config)
}

/// A graph of the round's stages from `first` on.
fn graph_from(first: usize, job: &Job, state: &JobState, config: Arc<SessionConfig>) -> Result<StaticExecutionGraph> {
    let Round { first_stage_id, tasks } = &state.round;
    let is_included = |stage: &usize| *stage >= first && !tasks[*stage].is_empty();
    let envelope = |stage: usize| {
        let inputs = state.outputs.stages[stage].inputs.iter().map(|input| input.stage).filter(is_included);
        let waits_for = inputs.map(|input| first_stage_id + input).collect();
        Envelope { id: first_stage_id + stage, tasks: tasks[stage].len(), waits_for }
    };
    let mut envelopes = Envelopes((first..tasks.len()).filter(is_included).map(envelope).collect());
    let now = timestamp_millis();
    let mut graph =
        StaticExecutionGraph::new("driver", &job.id, "", "", envelope::empty(1), now, config, &mut envelopes, None)?;
    graph.revive();
    Ok(graph)
}

macro_rules! delegate {
    ($(fn $name:ident($this:ident: $receiver:ty $(, $arg:ident: $kind:ty)*) $(-> $result:ty)?;)*) => {
        $(fn $name($this: $receiver $(, $arg: $kind)*) $(-> $result)? { $this.inner.$name($($arg),*) })*
    };
}

impl ExecutionGraph for JobGraph {
    fn update_task_status(
        &mut self,
        executor: &ExecutorMetadata,
        statuses: Vec<TaskStatus>,
        max_task_failures: usize,
        max_stage_failures: usize,
    ) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        for status in statuses {
            if !self.job.has_ended() {
                let updated = self.update(executor, status, (max_task_failures, max_stage_failures));
                events.extend(self.or_end_job(updated)?);
            }
        }
        Ok(events)
    }

    fn reset_stages_on_lost_executor(&mut self, executor: &str) -> Result<(HashSet<usize>, Vec<RunningTaskInfo>)> {
        let reset = if self.job.has_ended() { Ok(Default::default()) } else { self.lose(executor) };
        self.or_end_job(reset)
    }

    fn fail_job(&mut self, error: String) {
        self.job.end(Err(STAGE_FAILED.error(&error)));
        self.inner.fail_job(error);
    }

    /// None, since all of a job's files are removed together.
    fn intermediate_stage_ids(&self) -> Vec<u32> {
        Vec::new()
    }

    /// Ballista keeps the copy as history, which must not hold on to the job.
    fn cloned(&self) -> ExecutionGraphBox {
        self.inner.cloned()
    }

    fn running_tasks(&self) -> Vec<RunningTaskInfo> {
        self.graphs().flat_map(|graph| graph.running_tasks()).collect()
    }

    fn available_tasks(&self) -> usize {
        self.graphs().map(|graph| graph.available_tasks()).sum()
    }

    fn fetch_running_stage(&mut self, black_list: &[usize]) -> Option<&mut RunningStage> {
        self.graphs_mut().find_map(|graph| graph.fetch_running_stage(black_list))
    }

    delegate! {
        fn job_id(self: &Self) -> &JobId;
        fn job_name(self: &Self) -> &str;
        fn session_id(self: &Self) -> &str;
        fn scheduler_id(self: &Self) -> Option<&str>;
        fn session_config(self: &Self) -> Arc<SessionConfig>;
        fn status(self: &Self) -> &JobStatus;
        fn logical_plan(self: &Self) -> Option<&str>;
        fn physical_plan(self: &Self) -> Arc<dyn ExecutionPlan>;
        fn start_time(self: &Self) -> u64;
        fn end_time(self: &Self) -> u64;
        fn completed_stages(self: &Self) -> usize;
        fn is_successful(self: &Self) -> bool;
        fn revive(self: &mut Self) -> bool;
        fn running_stages(self: &Self) -> Vec<usize>;
        fn update_status(self: &mut Self, status: JobStatus);
        fn output_locations(self: &Self) -> Vec<PartitionLocation>;
        fn resolve_stage(self: &mut Self, stage: usize) -> Result<bool>;
        fn succeed_stage(self: &mut Self, stage: usize) -> bool;
        fn fail_stage(self: &mut Self, stage: usize, error: String) -> bool;
        fn rollback_running_stage(self: &mut Self, stage: usize, reasons: HashSet<String>) -> Result<Vec<RunningTaskInfo>>;
        fn rollback_resolved_stage(self: &mut Self, stage: usize) -> Result<bool>;
        fn rerun_successful_stage(self: &mut Self, stage: usize) -> bool;
        fn succeed_job(self: &mut Self) -> Result<()>;
        fn stages(self: &Self) -> &HashMap<usize, ExecutionStage>;
        fn stage_count(self: &Self) -> usize;
    }
}
