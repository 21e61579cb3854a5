//! The tasks that are running: starting, cancelling and reporting them.

use std::collections::{HashMap, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use fulmen_common::{Error, Result};
use fulmen_planner::stages::Sharing;
use fulmen_proto::cluster::task_report::Outcome;
use fulmen_proto::cluster::{Cancelled, Failure, FetchFailure, TaskReport};
use fulmen_shuffle::{Blame, Fetcher, OutputId, Store, WRITE_FAILED};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use crate::ExecutorConfig;
use crate::replicas::{CACHE_FETCH_FAILED, Replicas};
use crate::task::Resources;
use crate::telemetry::Watched;

/// Plans are decoded and dropped by recursion. Only the pages that are touched cost memory.
const STACK_BYTES: usize = 256 << 20;
const MAX_CORES: usize = 1024;
/// How many ended jobs are remembered, to turn away a task that the news of its job's end has overtaken.
const ENDED_JOBS: usize = 1024;

pub(crate) struct Worker {
    pub cores: usize,
    resources: Resources,
    /// The driver refills a cancelled task's slot at once, and the next task waits here until that one has stopped.
    slots: Semaphore,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    runtime: Option<Runtime>,
    attachment: Option<Attachment>,
    running: HashMap<(Arc<str>, OutputId), CancellationToken>,
    sharing: HashMap<Arc<str>, Arc<Sharing>>,
    ended_jobs: VecDeque<Arc<str>>,
}

/// The call to the driver, and what lasts as long as it does.
#[derive(Clone)]
pub(crate) struct Attachment {
    pub name: String,
    pub reports: UnboundedSender<TaskReport>,
    pub replicas: Arc<Replicas>,
}

impl Worker {
    pub fn new(config: &ExecutorConfig, address: String, store: Arc<Store>) -> Result<Self> {
        let cores = match config.cores {
            0 => std::thread::available_parallelism().map_or(1, usize::from),
            cores => cores.min(MAX_CORES),
        };
        let fetcher = Arc::new(Fetcher::new(Some((address, store.clone())), Handle::current(), config.peers.clone()));
        let resources = Resources::new(&config.settings, store, fetcher);
        let runtime = Builder::new_multi_thread()
            .worker_threads(cores)
            .thread_name("task")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()
            .map_err(Error::internal)?;
        let state = State { runtime: Some(runtime), ..State::default() };
        Ok(Self { cores, resources, slots: Semaphore::new(cores), state: Mutex::new(state) })
    }

    pub fn attach(&self, attachment: Attachment) {
        self.state.lock().attachment = Some(attachment);
    }

    /// Drops all work and files, since the driver has forgotten them.
    pub fn detach(&self) {
        let mut state = self.state.lock();
        state.attachment = None;
        state.sharing.clear();
        state.running.values().for_each(CancellationToken::cancel);
        drop(state);
        self.resources.store.clear();
    }

    pub fn stop(&self) {
        self.detach();
        let runtime = self.state.lock().runtime.take();
        if let Some(runtime) = runtime {
            runtime.shutdown_background();
        }
    }

    pub fn launch(
        self: &Arc<Self>,
        attachment: &str,
        job: Arc<str>,
        id: OutputId,
        task: Vec<u8>,
        traceparent: Option<String>,
    ) {
        let mut state = self.state.lock();
        let (Some(runtime), Some(current)) = (&state.runtime, state.attachment.clone()) else { return };
        if attachment != current.name || state.ended_jobs.contains(&job) {
            return;
        }
        let (worker, key, cancel) = (self.clone(), (job.clone(), id), CancellationToken::new());
        let token = cancel.clone();
        runtime.spawn(async move {
            let outcome = worker.run(&job, id, task, &current.replicas, traceparent, cancel).await;
            let report =
                TaskReport { job_id: job.to_string(), stage_id: id.stage, task_id: id.task, outcome: Some(outcome) };
            // Without a driver nobody waits for it.
            let _ = current.reports.send(report);
        });
        state.sharing.entry(key.0.clone()).or_default();
        state.running.insert(key, token);
    }

    pub fn cancel(&self, job: Arc<str>, id: OutputId) {
        if let Some(task) = self.state.lock().running.get(&(job, id)) {
            task.cancel();
        }
    }

    pub fn end_job(self: &Arc<Self>, job: Arc<str>) {
        let mut state = self.state.lock();
        state.running.iter().filter(|((of, _), _)| *of == job).for_each(|(_, task)| task.cancel());
        state.sharing.remove(&job);
        state.ended_jobs.truncate(ENDED_JOBS - 1);
        state.ended_jobs.push_front(job.clone());
        drop(state);
        // A slow disk must not hold up the threads that answer pings.
        let worker = self.clone();
        tokio::task::spawn_blocking(move || worker.resources.store.remove_job(&job));
    }

    pub fn drop_replica(&self, store: u64) {
        let replica = self.state.lock().attachment.as_ref().and_then(|current| current.replicas.remove(store));
        tokio::task::spawn_blocking(move || drop(replica));
    }

    async fn run(
        &self,
        job: &Arc<str>,
        id: OutputId,
        task: Vec<u8>,
        replicas: &Replicas,
        traceparent: Option<String>,
        cancel: CancellationToken,
    ) -> Outcome {
        let blame = Blame::default();
        // However the task ends, the threads that it started stop too.
        let stop = cancel.child_token().drop_guard();
        let work = async {
            let _slot = self.slots.acquire().await;
            let watched = Watched::begin(traceparent.as_deref());
            let sharing = self.state.lock().sharing.get(job).cloned().unwrap_or_default();
            let work = self.resources.run(job, task, &sharing, replicas, stop.token().clone(), &blame);
            let result =
                AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|payload| Err(Error::from_panic(&*payload)));
            watched.end(result.as_ref().map(|(_, written)| written));
            result
        };
        let result = cancel.run_until_cancelled(work).await;

        // Under the lock, so that no file is stored after its job's were removed.
        let mut state = self.state.lock();
        state.running.remove(&(job.clone(), id));
        match (result.filter(|_| !cancel.is_cancelled()), blame.get()) {
            (None, _) => Outcome::Cancelled(Cancelled {}),
            (Some(Ok((output, written))), _) => {
                self.resources.store.insert(job, id, output);
                Outcome::Written(written)
            }
            (Some(Err(_)), Some((executor, error))) => {
                tracing::warn!("{}", error.message());
                Outcome::FetchFailure(FetchFailure {
                    executor_id: executor.to_string(),
                    reason: error.message().to_owned(),
                })
            }
            (Some(Err(error)), None) => Outcome::Failure(Failure {
                error: serde_json::to_string(&error).unwrap_or_default(),
                retryable: [WRITE_FAILED, CACHE_FETCH_FAILED].contains(error.condition()),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use fulmen_common::{DataType, Settings};
    use fulmen_plan::{Column, Node, Value};
    use fulmen_planner::stages::Task;
    use fulmen_shuffle::Partitioning;
    use tonic::transport::Endpoint;

    use super::*;

    fn task(row: Vec<Value>) -> Vec<u8> {
        let plan = Node::Values { columns: vec![Column::new("a", DataType::Long, true)], rows: [row].into() }.into();
        let mut settings = Settings::default();
        settings.set("spark.dataproc.engine", "default").unwrap();
        let (inputs, filters, shared_tables) = Default::default();
        Task { plan, inputs, filters, shared_tables, partitioning: Partitioning::Single, settings, profiled: false }
            .encode()
            .unwrap()
    }

    #[tokio::test]
    async fn a_task_that_panics_is_garbled_or_comes_too_late_spares_the_next() {
        let folder = tempfile::tempdir().unwrap();
        let config = ExecutorConfig { cores: 1, ..ExecutorConfig::new("") };
        let store = Arc::new(Store::create(folder.path()).unwrap());
        let worker = Arc::new(Worker::new(&config, String::new(), store).unwrap());
        let (sender, mut reports) = tokio::sync::mpsc::unbounded_channel();
        let replicas = Replicas::new(Endpoint::from_static("http://127.0.0.1:1").connect_lazy()).into();
        worker.attach(Attachment { name: "now".into(), reports: sender, replicas });
        let id = OutputId { stage: 0, task: 0 };

        // A row that is shorter than its columns breaks an invariant of plans.
        for (task, message) in [(task(Vec::new()), "panicked"), (vec![255; 40], "Cannot decode")] {
            worker.launch("now", "bad".into(), id, task, None);
            let Some(Outcome::Failure(failure)) = reports.recv().await.unwrap().outcome else { panic!() };
            let error: Error = serde_json::from_str(&failure.error).unwrap();
            assert!(error.message().contains(message) && !failure.retryable, "{error}");
        }
        worker.end_job("ended".into());
        worker.launch("now", "ended".into(), id, task(vec![Value::Null]), None);
        worker.launch("earlier", "stale".into(), id, task(vec![Value::Null]), None);
        worker.launch("now", "good".into(), id, task(vec![Value::Null]), None);
        let report = reports.recv().await.unwrap();
        assert_eq!(report.job_id, "good");
        assert!(matches!(report.outcome, Some(Outcome::Written(written)) if written.rows == 1));
        worker.stop();
    }
}
