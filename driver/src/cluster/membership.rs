//! The call that each executor holds open. It carries the executor's reports, and its end is the executor's.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ballista_core::JobId;
use ballista_core::serde::protobuf::failed_task::FailedReason;
use ballista_core::serde::protobuf::{
    FailedTask, FetchPartitionError, IoError, ShuffleWritePartition, SuccessfulTask, TaskStatus, task_status,
};
use ballista_core::serde::scheduler::{ExecutorData, ExecutorMetadata, ExecutorSpecification, TaskKey};
use fulmen_common::Error;
use fulmen_proto::cluster::executor_message::Kind;
use fulmen_proto::cluster::membership_server::{Membership, MembershipServer};
use fulmen_proto::cluster::task_report::Outcome;
use fulmen_proto::cluster::{ExecutorMessage, FetchFailure, Hello, TaskReport, VERSION, Welcome};
use fulmen_shuffle::FETCH_FAILED;
use fulmen_shuffle::network::{MAX_MESSAGE_BYTES, SILENCE, root_cause};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::ledger::{Slot, location};
use super::scheduler::Scheduler;

pub(super) fn service(scheduler: Arc<Scheduler>) -> MembershipServer<impl Membership> {
    MembershipServer::new(Service { scheduler, joined: AtomicU64::new(0) }).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

struct Service {
    scheduler: Arc<Scheduler>,
    joined: AtomicU64,
}

#[tonic::async_trait]
impl Membership for Service {
    type AttachStream = ReceiverStream<Result<Welcome, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<ExecutorMessage>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let mut messages = request.into_inner();
        let Some(ExecutorMessage { kind: Some(Kind::Hello(hello)) }) = messages.message().await? else {
            return Err(Status::failed_precondition("the first message must introduce the executor"));
        };
        let executor = Arc::new(self.describe(hello)?);
        let (replies, stream) = mpsc::channel(1);
        let scheduler = self.scheduler.clone();
        // Spawned, so that an executor which hangs up halfway is still removed.
        tokio::spawn(async move {
            let admitted = admit(&scheduler, &executor).await;
            let is_member = admitted.is_ok();
            let _ = replies.send(admitted).await;
            if is_member {
                let reason = tokio::select! {
                    reason = read_reports(&scheduler, &executor, messages) => reason,
                    () = scheduler.ledger.removed(&executor.id) => "it did not take a task".to_owned(),
                };
                tracing::warn!("Executor {} at {}:{} is gone: {reason}", executor.id, executor.host, executor.port);
                scheduler.executor_lost(&executor.id, reason).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}

impl Service {
    /// An executor that joins again has lost its files, so it gets a new id.
    fn describe(&self, hello: Hello) -> Result<ExecutorMetadata, Status> {
        if hello.version != VERSION {
            return Err(Status::failed_precondition(format!("it runs version {VERSION}, not {}", hello.version)));
        }
        let port = u16::try_from(hello.port).ok().filter(|_| hello.cores > 0);
        let port = port.ok_or_else(|| Status::failed_precondition("an executor needs a port and at least one core"))?;
        Ok(ExecutorMetadata {
            id: (self.joined.fetch_add(1, Ordering::Relaxed) + 1).to_string(),
            host: hello.host,
            port,
            grpc_port: port,
            specification: ExecutorSpecification { vcores: hello.cores },
            os_info: Default::default(),
        })
    }
}

/// Ballista checks that the executor's address can be reached.
async fn admit(scheduler: &Scheduler, executor: &ExecutorMetadata) -> Result<Welcome, Status> {
    let ExecutorMetadata { id, host, port, specification, .. } = executor;
    let cores = specification.vcores;
    let data = ExecutorData { executor_id: id.clone(), total_vcores: cores, available_vcores: cores };
    let registered = scheduler.ballista.state.executor_manager.register_executor(executor.clone(), data);
    if !matches!(tokio::time::timeout(SILENCE, registered).await, Ok(Ok(()))) {
        return Err(Status::failed_precondition(format!("it cannot reach this executor at {host}:{port}")));
    }
    tracing::info!("Executor {id} at {host}:{port} joined with {cores} cores");
    scheduler.offer_slots().await;
    Ok(Welcome { executor_id: id.clone() })
}

/// Returns why there are no more.
async fn read_reports(
    scheduler: &Arc<Scheduler>,
    executor: &Arc<ExecutorMetadata>,
    mut messages: Streaming<ExecutorMessage>,
) -> String {
    loop {
        match messages.message().await {
            Ok(Some(ExecutorMessage { kind: Some(Kind::Report(report)) })) => {
                tokio::spawn(take_report(scheduler.clone(), executor.clone(), report));
            }
            Ok(Some(_)) => return "it sent something other than a report".to_owned(),
            Ok(None) => return "it left".to_owned(),
            Err(status) => return root_cause(&status),
        }
    }
}

async fn take_report(scheduler: Arc<Scheduler>, executor: Arc<ExecutorMetadata>, report: TaskReport) {
    let TaskReport { job_id, stage_id, task_id, outcome } = report;
    let key = TaskKey { job_id: JobId::new(&job_id), stage_id: stage_id as usize, task_id: task_id as usize };
    let Some(Slot { job, task, .. }) = scheduler.ledger.release(&executor.id, &key) else { return };
    let failed = |error, reason, count_to_failures| {
        task_status::Status::Failed(FailedTask {
            error,
            retryable: true,
            count_to_failures,
            failed_reason: Some(reason),
        })
    };
    let unreadable = |FetchFailure { executor_id, reason }| {
        failed(
            reason,
            FailedReason::FetchPartitionError(FetchPartitionError { executor_id, ..Default::default() }),
            false,
        )
    };
    let status = match outcome {
        Some(Outcome::Written(written)) => 'written: {
            if job.is_last(task) {
                // The task counts as done only when its executor can no longer lose the rows.
                let location = location(&executor, stage_id, task_id, written.rows);
                let output = location.output;
                match job.spool.fetch(scheduler.fetcher.clone(), job_id.as_str().into(), location).await {
                    Ok(copy) => drop(job.state.lock().results.insert(output, copy)),
                    Err(error) if *error.condition() == FETCH_FAILED => {
                        let (executor_id, reason) = (executor.id.clone(), error.message().to_owned());
                        break 'written unreadable(FetchFailure { executor_id, reason });
                    }
                    Err(error) => return job.end(Err(error)),
                }
            }
            job.state.lock().profiles.insert(task, written.profile);
            let output =
                ShuffleWritePartition { num_rows: written.rows, num_bytes: written.bytes, ..Default::default() };
            task_status::Status::Successful(SuccessfulTask { partitions: vec![output], ..Default::default() })
        }
        Some(Outcome::Failure(failure)) if failure.retryable => {
            failed(failure.error, FailedReason::IoError(IoError {}), true)
        }
        Some(Outcome::Failure(failure)) => {
            return job.end(Err(serde_json::from_str(&failure.error).unwrap_or_else(Error::internal)));
        }
        Some(Outcome::FetchFailure(failure)) => unreadable(failure),
        Some(Outcome::Cancelled(_)) | None => failed(String::new(), FailedReason::IoError(IoError {}), false),
    };
    let status = TaskStatus { job_id, stage_id, task_id, status: Some(status), ..Default::default() };
    scheduler.update(&executor.id, vec![status]).await;
}
