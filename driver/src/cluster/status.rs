//! What the cluster is doing, for whoever adds and removes its executors.

use std::sync::Arc;

use fulmen_proto::cluster::cluster_status_server::{ClusterStatus, ClusterStatusServer};
use fulmen_proto::cluster::{DescribeRequest, Description, DrainReply, DrainRequest};
use tonic::{Request, Response, Status};

use super::scheduler::Scheduler;
use crate::connect::activity::idle_time;

pub(super) fn service(scheduler: Arc<Scheduler>) -> ClusterStatusServer<impl ClusterStatus> {
    ClusterStatusServer::new(Service(scheduler))
}

struct Service(Arc<Scheduler>);

#[tonic::async_trait]
impl ClusterStatus for Service {
    async fn describe(&self, _: Request<DescribeRequest>) -> Result<Response<Description>, Status> {
        Ok(Response::new(self.0.describe().await))
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Result<Response<DrainReply>, Status> {
        let executor = request.into_inner().executor;
        if !self.0.ledger.drain(&executor) {
            return Err(Status::not_found(format!("no executor has the id or name '{executor}'")));
        }
        Ok(Response::new(DrainReply {}))
    }
}

impl Scheduler {
    pub async fn describe(&self) -> Description {
        let (jobs, mut executors) = (self.ledger.jobs(), self.ledger.executors());
        let graphs = self.ballista.state.task_manager.get_running_job_cache();
        let mut waiting_tasks = 0;
        for job in &jobs {
            if let Some(cached) = graphs.get(&job.id) {
                waiting_tasks += cached.execution_graph.read().await.available_tasks() as u64;
            }
            for executor in &mut executors {
                let (outputs, bytes) = job.holds_on(&executor.id);
                executor.shuffle_outputs += outputs as u64;
                executor.shuffle_bytes += bytes;
            }
        }
        Description {
            queries: jobs.len() as u32,
            waiting_tasks,
            running_tasks: executors.iter().map(|executor| u64::from(executor.running_tasks)).sum(),
            idle_millis: idle_time().as_millis() as u64,
            executors,
        }
    }

    /// Whether losing a draining executor now would cost a query anything.
    pub async fn needs(&self, executor: &str) -> bool {
        let graphs = self.ballista.state.task_manager.get_running_job_cache();
        for job in self.ledger.jobs() {
            let Some(cached) = graphs.get(&job.id) else { continue };
            // A task counts as running here until its output has been recorded, long after its slot is free.
            let graph = cached.execution_graph.read().await;
            if graph.running_tasks().iter().any(|task| task.executor_id == executor) || job.holds_on(executor).0 > 0 {
                return true;
            }
        }
        self.ledger.may_use(executor)
    }
}
