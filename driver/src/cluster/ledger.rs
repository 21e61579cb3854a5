//! The executors, and the task in each of their slots.
//!
//! Ballista counts free slots, and refunds none for a task whose stage it has dropped, so a survivor with one core
//! can stay "busy" for ever. Here a slot names its task, and is free once that task reports or its job ends.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::error::{BallistaError, Result};
use ballista_core::serde::protobuf::{ExecutorHeartbeat, ExecutorStatus, MultiTaskDefinition, executor_status};
use ballista_core::serde::scheduler::{ExecutorData, ExecutorMetadata, TaskKey};
use ballista_scheduler::cluster::{BoundTask, ClusterState, ClusterStateEventStream, ExecutorSlot};
use ballista_scheduler::config::TaskDistributionPolicy;
use ballista_scheduler::scheduler_server::timestamp_secs;
use ballista_scheduler::state::execution_graph::{ExecutionGraphBox, TaskDescription, create_task_info};
use ballista_scheduler::state::executor_manager::ExecutorManager;
use ballista_scheduler::state::task_manager::{JobInfoCache, TaskLauncher};
use fulmen_planner::stages::Task;
use fulmen_shuffle::{Location, OutputId};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::envelope;
use super::job::{Job, TaskRef};

#[derive(Default)]
pub(super) struct Ledger {
    state: Mutex<State>,
    size: watch::Sender<Size>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub executors: usize,
    pub cores: usize,
}

#[derive(Default)]
struct State {
    members: BTreeMap<String, Member>,
    /// Those that were served longest ago come first.
    jobs: Vec<Arc<Job>>,
}

struct Member {
    metadata: ExecutorMetadata,
    slots: HashMap<TaskKey, Slot>,
    removed: CancellationToken,
}

pub(super) struct Slot {
    pub job: Arc<Job>,
    pub task: TaskRef,
    /// Until it is launched.
    payload: Option<Task>,
}

impl Member {
    fn free_slots(&self) -> usize {
        (self.metadata.specification.vcores as usize).saturating_sub(self.slots.len())
    }

    /// An executor is alive for as long as it is a member, so its heartbeat is always fresh.
    fn heartbeat(&self) -> ExecutorHeartbeat {
        let status = ExecutorStatus { status: Some(executor_status::Status::Active(String::new())) };
        let executor_id = self.metadata.id.clone();
        ExecutorHeartbeat { executor_id, timestamp: timestamp_secs(), status: Some(status), ..Default::default() }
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

    /// Ends once the executor is no member.
    pub async fn removed(&self, executor: &str) {
        let removed = self.state.lock().members.get(executor).map(|member| member.removed.clone());
        if let Some(removed) = removed {
            removed.cancelled().await;
        }
    }

    pub fn add_job(&self, job: Arc<Job>) {
        self.state.lock().jobs.insert(0, job);
    }

    /// Frees the job's slots, since a task that was never launched never reports.
    pub fn remove_job(&self, id: &JobId) {
        let mut state = self.state.lock();
        state.jobs.retain(|job| job.id != *id);
        state.members.values_mut().for_each(|member| member.slots.retain(|key, _| key.job_id != *id));
    }

    pub fn release(&self, executor: &str, task: &TaskKey) -> Option<Slot> {
        self.state.lock().members.get_mut(executor)?.slots.remove(task)
    }

    fn publish_size(&self, state: &State) {
        let cores = state.members.values().map(|member| member.metadata.specification.vcores as usize).sum();
        self.size.send_replace(Size { executors: state.members.len(), cores });
    }

    /// Gives one of the job's ready tasks to the executor with the most free slots.
    fn bind(&self, job: &Arc<Job>, graph: &mut ExecutionGraphBox) -> Option<BoundTask> {
        let mut state = self.state.lock();
        let State { members, jobs } = &mut *state;
        let place = jobs.iter().position(|listed| listed.id == job.id && !job.has_ended())?;
        let member = members.values_mut().filter(|member| member.free_slots() > 0).max_by_key(|m| m.free_slots())?;
        let stage = graph.fetch_running_stage(&[])?;
        let partitions = stage.pending.next_slice(1);
        let partition = *partitions.first()?;
        let (task, payload) = job.task(stage.stage_id, partition).map_err(|error| job.end(Err(error))).ok()?;

        let (executor, task_id) = (member.metadata.id.clone(), stage.task_infos.len());
        let mut info = create_task_info(executor.clone(), task_id);
        (info.global_input_partition_ids, info.vcores_consumed) = (partitions, 1);
        stage.task_infos.push(info);
        let key = TaskKey { job_id: job.id.clone(), stage_id: stage.stage_id, task_id };
        member.slots.insert(key.clone(), Slot { job: job.clone(), task, payload: Some(payload) });
        jobs[place..].rotate_left(1);
        let description = TaskDescription {
            session_id: String::new(),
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
    /// Jobs take turns, so a short query does not wait for all the tasks of a long one.
    async fn bind_schedulable_tasks(
        &self,
        _: TaskDistributionPolicy,
        graphs: Arc<HashMap<JobId, JobInfoCache>>,
        _: Option<HashSet<String>>,
    ) -> Result<Vec<BoundTask>> {
        let mut bound = Vec::new();
        let mut jobs = self.state.lock().jobs.clone();
        while !jobs.is_empty() {
            for job in std::mem::take(&mut jobs) {
                let Some(cached) = graphs.get(&job.id) else { continue };
                if let Some(task) = self.bind(&job, &mut *cached.execution_graph.write().await) {
                    bound.push(task);
                    jobs.push(job);
                }
            }
        }
        Ok(bound)
    }

    /// Ballista's refunds are not needed.
    async fn unbind_tasks(&self, _: Vec<ExecutorSlot>) -> Result<()> {
        Ok(())
    }

    async fn register_executor(&self, metadata: ExecutorMetadata, _: ExecutorData) -> Result<()> {
        let mut state = self.state.lock();
        let member = Member { metadata, slots: HashMap::new(), removed: CancellationToken::new() };
        state.members.insert(member.metadata.id.clone(), member);
        self.publish_size(&state);
        Ok(())
    }

    async fn remove_executor(&self, executor: &str) -> Result<()> {
        let mut state = self.state.lock();
        if let Some(member) = state.members.remove(executor) {
            member.removed.cancel();
            self.publish_size(&state);
        }
        Ok(())
    }

    async fn get_executor_metadata(&self, executor: &str) -> Result<ExecutorMetadata> {
        let metadata = self.state.lock().members.get(executor).map(|member| member.metadata.clone());
        metadata.ok_or_else(|| BallistaError::General(format!("executor {executor} has left")))
    }

    async fn registered_executor_metadata(&self) -> Vec<ExecutorMetadata> {
        self.state.lock().members.values().map(|member| member.metadata.clone()).collect()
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
            Some((slot.job.clone(), slot.payload.take()?))
        };
        definitions.retain_mut(|definition| {
            let Some((job, task)) = payload(definition) else { return false };
            definition.props.clear();
            task.encode().map(|bytes| definition.plan = bytes).map_err(|error| job.end(Err(error))).is_ok()
        });
        executors.launch_multi_task(&executor.id, definitions, String::new()).await
    }
}
