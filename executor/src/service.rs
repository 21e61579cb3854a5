//! The calls that Ballista's scheduler makes.

use std::sync::Arc;

use ballista_core::serde::protobuf::executor_grpc_server::{ExecutorGrpc, ExecutorGrpcServer};
use ballista_core::serde::protobuf::{
    CancelTasksParams, CancelTasksResult, LaunchMultiTaskParams, LaunchMultiTaskResult, LaunchTaskParams,
    LaunchTaskResult, RemoveJobDataParams, RemoveJobDataResult, StopExecutorParams, StopExecutorResult,
};
use fulmen_net::MAX_MESSAGE_BYTES;
use fulmen_shuffle::OutputId;
use fulmen_telemetry::trace;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use crate::worker::Worker;

pub(crate) fn service(worker: Arc<Worker>, shutdown: CancellationToken) -> ExecutorGrpcServer<impl ExecutorGrpc> {
    ExecutorGrpcServer::new(Service { worker, shutdown }).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

struct Service {
    worker: Arc<Worker>,
    shutdown: CancellationToken,
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl ExecutorGrpc for Service {
    async fn launch_multi_task(&self, request: Request<LaunchMultiTaskParams>) -> Reply<LaunchMultiTaskResult> {
        for definition in request.into_inner().multi_tasks {
            let [id] = &definition.task_ids[..] else {
                return Err(Status::invalid_argument("each task needs a definition of its own"));
            };
            let id = OutputId { stage: definition.stage_id, task: id.task_id };
            let parent =
                definition.props.into_iter().find(|pair| pair.key == trace::HEADER).and_then(|pair| pair.value);
            self.worker.launch(&definition.session_id, definition.job_id.into(), id, definition.plan, parent);
        }
        Ok(Response::new(LaunchMultiTaskResult::default()))
    }

    async fn launch_task(&self, _: Request<LaunchTaskParams>) -> Reply<LaunchTaskResult> {
        Err(Status::unimplemented("tasks arrive through LaunchMultiTask"))
    }

    async fn cancel_tasks(&self, request: Request<CancelTasksParams>) -> Reply<CancelTasksResult> {
        for task in request.into_inner().task_infos {
            self.worker.cancel(task.job_id.into(), OutputId { stage: task.stage_id, task: task.task_id });
        }
        Ok(Response::new(CancelTasksResult { cancelled: true }))
    }

    async fn remove_job_data(&self, request: Request<RemoveJobDataParams>) -> Reply<RemoveJobDataResult> {
        self.worker.end_job(request.into_inner().job_id.into());
        Ok(Response::new(RemoveJobDataResult {}))
    }

    async fn stop_executor(&self, request: Request<StopExecutorParams>) -> Reply<StopExecutorResult> {
        tracing::warn!("The driver stops this executor: {}", request.get_ref().reason);
        self.shutdown.cancel();
        Ok(Response::new(StopExecutorResult {}))
    }
}
