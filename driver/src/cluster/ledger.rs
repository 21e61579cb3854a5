//! The executors, and the task in each of their slots.
//!
//! Ballista counts free slots, and refunds none for a task whose stage it has dropped, so a survivor with one core
//! can stay "busy" for ever. Here a slot names its task, and is free once that task reports or its job ends.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use ballista_core::JobId;
use ballista_core::error::{BallistaError, Result};
use ballista_core::serde::protobuf::{ExecutorHeartbeat, KeyValuePair, MultiTaskDefinition};
use ballista_core::serde::scheduler::{ExecutorData, ExecutorMetadata, TaskKey};
use ballista_scheduler::cluster::{BoundTask, ClusterState, ClusterStateEventStream, ExecutorSlot};
use ballista_scheduler::config::TaskDistributionPolicy;
use ballista_scheduler::state::execution_graph::{ExecutionGraphBox, TaskDescription, create_task_info};
use ballista_scheduler::state::executor_manager::ExecutorManager;
use ballista_scheduler::state::task_manager::{JobInfoCache, TaskLauncher};
use fulmen_common::Settings;
use fulmen_planner::stages::Task;
use fulmen_proto::cluster::ExecutorState;
use fulmen_proto::cluster::driver_message::Kind as Reply;
use fulmen_shuffle::{Location, OutputId};
use fulmen_telemetry::trace;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::envelope;
use super::job::{Job, TaskRef};
use super::member::{Identity, Member, Replies};
use super::placement::{Candidate, Placement, nearest_first};
use super::stores::Stores;
use crate::console::Attempt;

#[derive(Default)]
pub(super) struct Ledger {
    state: Mutex<State>,
    size: watch::Sender<Size>,
    pub stores: Stores,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub executors: usize,
    /// Of those that are not draining.
    pub cores: usize,
}

#[derive(Default)]
struct State {
    members: BTreeMap<String, Member>,
    /// Those that were served longest ago come first.
    jobs: Vec<Entry>,
}

struct Entry {
    job: Arc<Job>,
    placement: Placement,
    running_tasks: usize,
    /// The executors that began to drain during this job. They finish it if no other executor is left.
    leavers: Vec<String>,
    /// The executors that have had a task of it.
    used: HashSet<String>,
}

pub(super) struct Slot {
    pub job: Arc<Job>,
    pub task: TaskRef,
    pub attempt: Attempt,
    /// Until it is launched.
    payload: Option<Task>,
}

impl State {
    fn entry(&mut self, job: &JobId) -> Option<&mut Entry> {
        self.jobs.iter_mut().find(|entry| entry.job.id == *job)
    }

    fn count_out(&mut self, task: &TaskKey) {
        if let Some(entry) = self.entry(&task.job_id) {
            entry.running_tasks -= 1;
        }
    }

    fn candidates(&self, entry: &Entry) -> Vec<Candidate<'_>> {
        let has_stayers = self.members.values().any(|member| !member.is_draining());
        let serving = self
            .members
            .iter()
            .filter(|(id, member)| if has_stayers { !member.is_draining() } else { entry.leavers.contains(id) });
        serving.map(|(id, member)| Candidate { id, free_slots: member.free_slots() }).collect()
    }

    /// With all cores in a row, how far along it the middle of the executor's is, from 0 to 1.
    fn position(&self, executor: &str) -> f64 {
        let (mut before, mut middle) = (0.0, 0.0);
        for (id, member) in &self.members {
            if id == executor {
                middle = before + member.cores() as f64 / 2.0;
            }
            before += member.cores() as f64;
        }
        middle / before
    }
}

/// Where an attempt's output is.
pub(super) fn location(executor: &ExecutorMetadata, stage: u32, task: u32, rows: u64) -> Location {
    let address = format!("{}:{}", executor.host, executor.port).into();
    Location { executor: executor.id.as_str().into(), address, output: OutputId { stage, task }, rows }
}

impl Ledger {
    pub fn size(&self) -> watch::Receiver<Size> {
        self.size.subscribe()
    }

    pub fn any_executor(&self) -> Option<String> {
        self.state.lock().members.keys().next().cloned()
    }

    pub fn admit(&self, identity: Arc<Identity>, replies: Replies) {
        let mut state = self.state.lock();
        state.members.insert(identity.metadata.id.clone(), Member::new(identity, replies));
        self.publish_size(&state);
    }

    pub fn tell_all(&self, reply: &Reply) {
        self.state.lock().members.values().for_each(|member| member.replies.send(reply.clone()));
    }

    /// Takes an id, or else a name. Returns whether a member has it.
    pub fn drain(&self, executor: &str) -> bool {
        let mut state = self.state.lock();
        let State { members, jobs } = &mut *state;
        let by_id = members.contains_key(executor);
        let mut found = false;
        for (id, member) in &*members {
            let is_meant = executor == if by_id { id } else { &member.identity.hello.name };
            found |= is_meant;
            if is_meant && !member.is_draining() {
                member.identity.draining.cancel();
                jobs.iter_mut().for_each(|entry| entry.leavers.push(id.clone()));
            }
        }
        self.publish_size(&state);
        found
    }

    /// Whether some job may yet give the executor a task.
    pub fn may_use(&self, executor: &str) -> bool {
        let state = self.state.lock();
        state.jobs.iter().any(|entry| state.candidates(entry).iter().any(|candidate| candidate.id == executor))
    }

    pub fn executors(&self) -> Vec<ExecutorState> {
        self.state.lock().members.values().map(Member::describe).collect()
    }

    pub fn jobs(&self) -> Vec<Arc<Job>> {
        self.state.lock().jobs.iter().map(|entry| entry.job.clone()).collect()
    }

    pub fn add_job(&self, job: Arc<Job>, settings: &Settings) {
        let entry = Entry {
            job,
            placement: Placement::new(settings),
            running_tasks: 0,
            leavers: Vec::new(),
            used: HashSet::new(),
        };
        self.state.lock().jobs.insert(0, entry);
    }

    /// Has executors drop the job, and frees its slots, since a task that was never launched never reports.
    pub fn remove_job(&self, id: &JobId) {
        let mut state = self.state.lock();
        let Some(place) = state.jobs.iter().position(|entry| entry.job.id == *id) else { return };
        for executor in state.jobs.remove(place).used {
            let Some(member) = state.members.get_mut(&executor) else { continue };
            member.replies.send(Reply::JobEnded(id.to_string()));
            if member.slots.extract_if(|key, _| key.job_id == *id).count() > 0 {
                member.last_busy = Instant::now();
            }
        }
    }

    /// Frees the task's slot, which is not filled before `learn` has been told whether it was a map task.
    pub fn release(&self, executor: &str, task: &TaskKey, learn: impl FnOnce(&mut Placement, bool)) -> Option<Slot> {
        let mut state = self.state.lock();
        let member = state.members.get_mut(executor)?;
        let slot = member.slots.remove(task)?;
        member.finished_tasks += 1;
        member.last_busy = Instant::now();
        state.count_out(task);
        learn(&mut state.entry(&task.job_id)?.placement, !slot.job.is_last(slot.task));
        Some(slot)
    }

    fn publish_size(&self, state: &State) {
        let cores = state.members.values().filter(|member| !member.is_draining()).map(Member::cores).sum();
        self.size.send_replace(Size { executors: state.members.len(), cores });
    }

    /// The job that holds the fewest slots, if one is free.
    fn next_job(&self, passed: &HashSet<JobId>) -> Option<Arc<Job>> {
        let state = self.state.lock();
        state.members.values().find(|member| member.free_slots() > 0)?;
        let waiting = state.jobs.iter().filter(|entry| !passed.contains(&entry.job.id));
        waiting.min_by_key(|entry| entry.running_tasks).map(|entry| entry.job.clone())
    }

    /// Gives one of the job's ready tasks to an executor.
    fn bind(&self, job: &Arc<Job>, graph: &mut ExecutionGraphBox) -> Option<BoundTask> {
        let stage = graph.fetch_running_stage(&[])?;
        let mut state = self.state.lock();
        let place = state.jobs.iter().position(|entry| entry.job.id == job.id && !job.has_ended())?;
        let entry = &state.jobs[place];
        let executor =
            entry.placement.choose(stage.stage_id, state.candidates(entry), entry.running_tasks > 0)?.to_owned();
        let stores = job.replicated_stores(stage.stage_id);
        if !stores.is_empty() {
            self.stores.offer(&stores);
            nearest_first(&mut stage.pending, state.position(&executor));
        }
        let State { members, jobs } = &mut *state;
        let member = members.get_mut(&executor)?;
        let partitions = stage.pending.next_slice(1);
        let partition = *partitions.first()?;
        let (task, payload) = job.task(stage.stage_id, partition).map_err(|error| job.end(Err(error))).ok()?;

        let task_id = stage.task_infos.len();
        let mut info = create_task_info(executor.clone(), task_id);
        (info.global_input_partition_ids, info.vcores_consumed) = (partitions, 1);
        stage.task_infos.push(info);
        let key = TaskKey { job_id: job.id.clone(), stage_id: stage.stage_id, task_id };
        let attempt = Attempt::begin(&job.record, task.stage, job.tasks_of(task.stage), task.index, &executor);
        member.slots.insert(key.clone(), Slot { job: job.clone(), task, attempt, payload: Some(payload) });
        jobs[place].running_tasks += 1;
        jobs[place].used.insert(executor.clone());
        jobs[place..].rotate_left(1);
        let description = TaskDescription {
            session_id: member.identity.hello.attachment.clone(),
            key,
            stage_attempt_num: stage.stage_attempt_num,
            task_attempt: stage.task_failure_numbers[partition],
            global_input_partition_ids: vec![0],
            vcores_consumed: 1,
            plan: envelope::empty(1),
            session_config: stage.session_config.clone(),
        };
        Some((executor, description))
    }
}

#[tonic::async_trait]
impl ClusterState for Ledger {
    /// Jobs get equal numbers of slots, however long their tasks are, and equals take turns.
    async fn bind_schedulable_tasks(
        &self,
        _: TaskDistributionPolicy,
        graphs: Arc<HashMap<JobId, JobInfoCache>>,
        _: Option<HashSet<String>>,
    ) -> Result<Vec<BoundTask>> {
        let (mut bound, mut passed) = (Vec::new(), HashSet::new());
        while let Some(job) = self.next_job(&passed) {
            let task = match graphs.get(&job.id) {
                Some(cached) => self.bind(&job, &mut *cached.execution_graph.write().await),
                None => None,
            };
            match task {
                Some(task) => bound.push(task),
                None => drop(passed.insert(job.id.clone())),
            }
        }
        Ok(bound)
    }

    /// Ballista's refunds are not needed.
    async fn unbind_tasks(&self, _: Vec<ExecutorSlot>) -> Result<()> {
        Ok(())
    }

    async fn register_executor(&self, _: ExecutorMetadata, _: ExecutorData) -> Result<()> {
        Err(only_for_ballista_executors())
    }

    async fn remove_executor(&self, executor: &str) -> Result<()> {
        let mut state = self.state.lock();
        if let Some(member) = state.members.remove(executor) {
            member.identity.removed.cancel();
            member.slots.keys().for_each(|task| state.count_out(task));
            self.publish_size(&state);
        }
        Ok(())
    }

    async fn get_executor_metadata(&self, executor: &str) -> Result<ExecutorMetadata> {
        let metadata = self.state.lock().members.get(executor).map(|member| member.identity.metadata.clone());
        metadata.ok_or_else(|| BallistaError::General(format!("executor {executor} has left")))
    }

    async fn registered_executor_metadata(&self) -> Vec<ExecutorMetadata> {
        self.state.lock().members.values().map(|member| member.identity.metadata.clone()).collect()
    }

    fn executor_heartbeats(&self) -> HashMap<String, ExecutorHeartbeat> {
        self.state.lock().members.iter().map(|(id, member)| (id.clone(), member.heartbeat())).collect()
    }

    fn get_executor_heartbeat(&self, executor: &str) -> Option<ExecutorHeartbeat> {
        self.state.lock().members.get(executor).map(Member::heartbeat)
    }

    async fn save_executor_metadata(&self, _: ExecutorMetadata) -> Result<()> {
        Err(only_for_ballista_executors())
    }

    async fn save_executor_heartbeat(&self, _: ExecutorHeartbeat) -> Result<()> {
        Err(only_for_ballista_executors())
    }

    async fn cluster_state_events(&self) -> Result<ClusterStateEventStream> {
        Err(only_for_ballista_executors())
    }
}

fn only_for_ballista_executors() -> BallistaError {
    BallistaError::NotImplemented("executors join through the membership service".to_owned())
}

#[tonic::async_trait]
impl TaskLauncher for Ledger {
    /// Puts our tasks where Ballista has encoded their empty stand-ins.
    async fn launch_tasks(
        &self,
        executor: &ExecutorMetadata,
        mut definitions: Vec<MultiTaskDefinition>,
        executors: &ExecutorManager,
    ) -> Result<HashSet<JobId>> {
        let payload = |definition: &MultiTaskDefinition| {
            let (stage_id, task_id) = (definition.stage_id as usize, definition.task_ids.first()?.task_id as usize);
            let key = TaskKey { job_id: JobId::new(&definition.job_id), stage_id, task_id };
            let mut state = self.state.lock();
            let slot = state.members.get_mut(&executor.id)?.slots.get_mut(&key)?;
            Some((slot.job.clone(), slot.payload.take()?, slot.attempt.traceparent()))
        };
        definitions.retain_mut(|definition| {
            let Some((job, task, parent)) = payload(definition) else { return false };
            definition.props =
                Vec::from_iter(parent.map(|parent| KeyValuePair { key: trace::HEADER.into(), value: Some(parent) }));
            task.encode().map(|bytes| definition.plan = bytes).map_err(|error| job.end(Err(error))).is_ok()
        });
        executors.launch_multi_task(&executor.id, definitions, String::new()).await
    }
}
