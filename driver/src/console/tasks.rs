//! Records each attempt at a task, for its query's timeline and its executor's totals.

use std::collections::BTreeMap;
use std::sync::Arc;

use fulmen_planner::record::{self, Run, TaskEnd, TaskWork, now};
use fulmen_proto::cluster::task_report::Outcome;
use parking_lot::Mutex;
use serde::Serialize;

/// Ids only grow, so the lowest are those of executors that are long gone.
const MAX_EXECUTORS: usize = 4096;

static TOTALS: Mutex<BTreeMap<u64, ExecutorTotals>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ExecutorTotals {
    failed_tasks: u64,
    task_micros: u64,
    #[serde(flatten)]
    work: TaskWork,
}

pub(super) fn totals(executor: &str) -> ExecutorTotals {
    executor.parse().ok().and_then(|id| TOTALS.lock().get(&id).copied()).unwrap_or_default()
}

/// One that is dropped without a report counts as cancelled.
#[derive(Debug)]
pub(crate) struct Attempt {
    record: record::Attempt,
    executor: u64,
}

impl Attempt {
    pub fn begin(run: &Arc<Run>, stage: usize, stage_tasks: usize, index: usize, executor: &str) -> Self {
        let record = record::Attempt::begin(run, stage, stage_tasks, index, executor);
        Self { record, executor: executor.parse().unwrap_or_default() }
    }

    /// Makes the executor's span a child of the stage's.
    pub fn traceparent(&self) -> Option<String> {
        fulmen_telemetry::trace::parent_of(&self.record.span)
    }

    pub fn end(mut self, outcome: Option<&Outcome>) {
        match outcome {
            Some(Outcome::Written(written)) => {
                self.record.end = TaskEnd::Succeeded;
                self.record.work = TaskWork {
                    rows: written.rows,
                    bytes: written.bytes,
                    peak_memory_bytes: written.peak_memory_bytes,
                    spilled_bytes: written.spilled_bytes,
                };
            }
            Some(Outcome::Cancelled(_)) | None => {}
            Some(_) => self.record.end = TaskEnd::Failed,
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let (end, work, micros) = (self.record.end, self.record.work, now().saturating_sub(self.record.began));
        super::metrics::task_ended(end, work);
        let mut all = TOTALS.lock();
        let totals = all.entry(self.executor).or_default();
        totals.failed_tasks += u64::from(end == TaskEnd::Failed);
        totals.task_micros += micros;
        totals.work = totals.work.plus(work);
        if all.len() > MAX_EXECUTORS {
            all.pop_first();
        }
    }
}
