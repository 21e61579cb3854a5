//! The driver's Prometheus metrics.

use std::sync::LazyLock;

use axum::response::Response;

use fulmen_planner::record::{TaskEnd, TaskWork};
use fulmen_telemetry::metrics::{self, Counter, Gauge, Histogram, Labelled, register, watch};

use super::history::{self, State};

struct Metrics {
    queries: Labelled<Counter>,
    query_seconds: Histogram,
    tasks: Labelled<Counter>,
    shuffle_bytes: Counter,
    executors: Gauge,
    executor_cores: Gauge,
    running_tasks: Gauge,
    waiting_tasks: Gauge,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let running = || history::all().iter().filter(|query| query.state() == State::Running).count() as u64;
    watch("queries_running", "Queries that have not ended", running);

    Metrics {
        queries: register("queries", "Queries that have ended", Labelled::default()),
        query_seconds: register("query_seconds", "The time from a query's request to its end", metrics::seconds()),
        tasks: register("tasks", "Attempts at tasks that have ended", Labelled::default()),
        shuffle_bytes: register("shuffle_written_bytes", "What tasks have written", Counter::default()),
        executors: register("executors", "Executors that have joined", Gauge::default()),
        executor_cores: register("executor_cores", "The cores of all executors", Gauge::default()),
        running_tasks: register("tasks_running", "Tasks that are on an executor", Gauge::default()),
        waiting_tasks: register("tasks_waiting", "Tasks that wait for a core", Gauge::default()),
    }
});

pub(super) fn query_ended(state: State, seconds: f64) {
    let state = match state {
        State::Running | State::Succeeded => "succeeded",
        State::Failed => "failed",
        State::Cancelled => "cancelled",
    };
    METRICS.queries.get_or_create(&[("state", state)]).inc();
    METRICS.query_seconds.observe(seconds);
}

pub(super) fn task_ended(end: TaskEnd, work: TaskWork) {
    let state = match end {
        TaskEnd::Succeeded => "succeeded",
        TaskEnd::Failed => "failed",
        TaskEnd::Cancelled => "cancelled",
    };
    METRICS.tasks.get_or_create(&[("state", state)]).inc();
    METRICS.shuffle_bytes.inc_by(work.bytes);
}

pub(super) async fn scrape() -> Response {
    let cluster = super::api::describe_cluster().await.unwrap_or_default();
    METRICS.executors.set(cluster.executors.len() as i64);
    METRICS.executor_cores.set(cluster.executors.iter().map(|executor| i64::from(executor.cores)).sum());
    METRICS.running_tasks.set(cluster.running_tasks as i64);
    METRICS.waiting_tasks.set(cluster.waiting_tasks as i64);
    metrics::scrape().await
}
