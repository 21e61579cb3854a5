//! Starts Ballista's scheduler, and takes a job through it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ballista_core::JobId;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::BallistaCodec;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpc;
use ballista_core::serde::protobuf::{ExecutorStoppedParams, TaskStatus, UpdateTaskStatusParams};
use ballista_core::utils::{default_config_producer, default_session_builder};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::cluster::memory::InMemoryJobState;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::metrics::NoopMetricsCollector;
use ballista_scheduler::scheduler_server::{JobIdGenerator, SchedulerServer, timestamp_millis};
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use fulmen_common::conditions::OPERATION_CANCELED;
use fulmen_common::{Error, Result, Settings};
use fulmen_exec::QueryContext;
use fulmen_net::{MAX_MESSAGE_BYTES, Peers};
use fulmen_planner::record::Run;
use fulmen_planner::stages::StagedPlan;
use fulmen_shuffle::{Fetcher, Spooled};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tonic::Request;
use tonic::transport::Endpoint;

use super::graph::JobGraph;
use super::job::Job;
use super::ledger::Ledger;
use super::{ClusterConfig, NO_EXECUTORS, envelope};

/// For Ballista's timers that ours replace.
const NEVER_SECONDS: u64 = 365 * 24 * 3600;

pub(super) struct Scheduler {
    pub ballista: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>,
    pub ledger: Arc<Ledger>,
    pub fetcher: Arc<Fetcher>,
    pub peers: Peers,
    /// The loss of an executor is no news from then on.
    pub is_closing: AtomicBool,
    /// Ballista wants one with each job. Nothing is planned with it.
    session: Arc<SessionContext>,
    no_executor_timeout: Duration,
}

/// Replaces Ballista's generator, whose clock is a thread that wakes every millisecond.
struct RandomIds;

#[tonic::async_trait]
impl JobIdGenerator for RandomIds {
    async fn next_id(&self) -> String {
        uuid::Uuid::new_v4().simple().to_string()
    }
}

impl Scheduler {
    pub async fn start(cluster: ClusterConfig) -> Result<Arc<Self>> {
        let ClusterConfig { peers, no_executor_timeout, .. } = cluster;
        let callers = peers.clone();
        let config = SchedulerConfig {
            scheduling_policy: TaskSchedulingPolicy::PushStaged,
            grpc_client_max_message_size: MAX_MESSAGE_BYTES as u32,
            // `run` removes a job's files the moment that it ends.
            finished_job_data_clean_up_interval_seconds: 0,
            finished_job_state_clean_up_interval_seconds: 1,
            expire_dead_executor_interval_seconds: NEVER_SECONDS,
            no_executors_grace_period_seconds: NEVER_SECONDS,
            job_id_generator: Some(Arc::new(RandomIds)),
            override_create_grpc_client_endpoint: Some(Arc::new(move |plain: Endpoint| {
                Ok(callers.endpoint(plain.uri().authority().map_or("", |address| address.as_str()))?)
            })),
            ..SchedulerConfig::default()
        };
        let ledger = Arc::new(Ledger::default());
        let jobs =
            InMemoryJobState::new("driver", Arc::new(default_session_builder), Arc::new(default_config_producer));
        let mut ballista = SchedulerServer::new_with_task_launcher(
            String::new(),
            BallistaCluster::new(ledger.clone(), Arc::new(jobs)),
            BallistaCodec::default(),
            Arc::new(config),
            Arc::new(NoopMetricsCollector::default()),
            ledger.clone(),
        );
        ballista.init().await.map_err(Error::internal)?;
        let fetcher = Arc::new(Fetcher::new(None, Handle::current(), peers.clone()));
        let session = Arc::new(SessionContext::new_with_state(SessionStateBuilder::new().build()));
        Ok(Arc::new(Self { ballista, ledger, fetcher, peers, is_closing: false.into(), session, no_executor_timeout }))
    }

    /// Returns the outputs of the last stage's tasks, once the driver holds them all.
    pub async fn run(
        self: Arc<Self>,
        plan: Arc<StagedPlan>,
        context: Arc<QueryContext>,
        record: Arc<Run>,
        cancel: CancellationToken,
    ) -> Result<Vec<Spooled>> {
        let job = Arc::new(Job::new(JobId::new(RandomIds.next_id().await), plan, &context, record)?);
        let outcome = match self.submit(&job, &context.settings).await {
            Ok(()) => tokio::select! {
                outcome = job.outcome() => outcome,
                () = cancel.cancelled() => Err(OPERATION_CANCELED.error("The query was cancelled.")),
                error = self.starved() => Err(error),
                never = job.report() => match never {},
            },
            Err(error) => Err(error),
        };
        self.ledger.remove_job(&job.id);
        if outcome.is_err() {
            self.ballista.cancel_job(job.id.clone()).await.map_err(Error::internal)?;
        }
        self.offer_slots().await;
        outcome?;
        job.take_result()
    }

    /// Ballista plans what it is given by its own rules, so it gets an empty plan whose graph is then replaced.
    /// The ledger binds no task of a job until it is added.
    async fn submit(&self, job: &Arc<Job>, settings: &Settings) -> Result<()> {
        let graph = JobGraph::new(job.clone(), Arc::new(self.session.copied_config()))?;
        let (tasks, now) = (&self.ballista.state.task_manager, timestamp_millis());
        tasks.queue_job(&job.id, "", now).map_err(Error::internal)?;
        let submitted = tasks.submit_physical_plan(&job.id, "", self.session.clone(), envelope::empty(1), now, None);
        submitted.await.map_err(Error::internal)?;
        let cached = self.graph_of(&job.id).ok_or_else(|| Error::internal("The scheduler dropped a new job."))?;
        *cached.execution_graph.write().await = Box::new(graph);
        self.ledger.add_job(job.clone(), settings);
        self.offer_slots().await;
        Ok(())
    }

    fn graph_of(&self, job: &JobId) -> Option<ballista_scheduler::state::task_manager::JobInfoCache> {
        self.ballista.state.task_manager.get_running_job_cache().get(job).cloned()
    }

    /// Ends once there has been no executor for too long.
    async fn starved(&self) -> Error {
        let mut size = self.ledger.size();
        loop {
            let _ = size.wait_for(|size| size.executors == 0).await;
            let joined = size.wait_for(|size| size.executors > 0);
            if tokio::time::timeout(self.no_executor_timeout, joined).await.is_err() {
                return NO_EXECUTORS.error(format!(
                    "The query needs executors, and there has been none for {:?}. Start one, or set \
                     spark.fulmen.execution to auto or local.",
                    self.no_executor_timeout
                ));
            }
        }
    }

    /// Has Ballista bind tasks to free slots, which it does after every update, even an empty one. Should this
    /// executor be lost first, it does so after that.
    pub async fn offer_slots(&self) {
        if let Some(executor) = self.ledger.any_executor() {
            self.update(&executor, Vec::new()).await;
        }
    }

    pub async fn update(&self, executor: &str, task_status: Vec<TaskStatus>) {
        let request = Request::new(UpdateTaskStatusParams { executor_id: executor.to_owned(), task_status });
        if let Err(status) = SchedulerGrpc::update_task_status(&self.ballista, request).await {
            tracing::error!("The scheduler refused a task's status: {status}");
        }
    }

    pub async fn executor_lost(&self, executor: &str, reason: String) {
        let request = Request::new(ExecutorStoppedParams { executor_id: executor.to_owned(), reason });
        if let Err(status) = self.ballista.executor_stopped(request).await {
            tracing::error!("The scheduler refused to remove executor {executor}: {status}");
        }
    }
}
