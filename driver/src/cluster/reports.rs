//! What an executor says of a task that has ended, in Ballista's terms.

use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::serde::protobuf::failed_task::FailedReason;
use ballista_core::serde::protobuf::{
    FailedTask, FetchPartitionError, IoError, ShuffleWritePartition, SuccessfulTask, TaskStatus, task_status,
};
use ballista_core::serde::scheduler::TaskKey;
use fulmen_common::Error;
use fulmen_proto::cluster::task_report::Outcome;
use fulmen_proto::cluster::{FetchFailure, TaskReport};
use fulmen_shuffle::FETCH_FAILED;

use super::ledger::{Slot, location};
use super::member::Identity;
use super::placement::Placement;
use super::scheduler::Scheduler;

pub(super) async fn take_report(scheduler: Arc<Scheduler>, member: Arc<Identity>, report: TaskReport) {
    let executor = &member.metadata;
    let TaskReport { job_id, stage_id, task_id, outcome } = report;
    let key = TaskKey { job_id: JobId::new(&job_id), stage_id: stage_id as usize, task_id: task_id as usize };
    let learn = |placement: &mut Placement, is_map_task: bool| match &outcome {
        Some(Outcome::Written(_)) if is_map_task => placement.finish_map_task(key.stage_id, &executor.id),
        Some(Outcome::Failure(_)) => placement.blame(&executor.id),
        Some(Outcome::FetchFailure(failure)) => placement.blame(&failure.executor_id),
        _ => {}
    };
    let Some(Slot { job, task, attempt, .. }) = scheduler.ledger.release(&executor.id, &key, learn) else { return };
    attempt.end(outcome.as_ref());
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
                let location = location(executor, stage_id, task_id, written.rows);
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
            let output =
                ShuffleWritePartition { num_rows: written.rows, num_bytes: written.bytes, ..Default::default() };
            job.note(task, written);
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
