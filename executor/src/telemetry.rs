//! The executor's spans and Prometheus metrics.

use std::sync::LazyLock;
use std::time::Instant;

use axum::Router;
use axum::routing::get;
use fulmen_common::Result;
use fulmen_net::Listener;
use fulmen_proto::cluster::Written;
use fulmen_telemetry::metrics::{self, Counter, Gauge, Histogram, Labelled, register};
use fulmen_telemetry::trace;
use tracing::Span;
use tracing::field::Empty;

struct Metrics {
    tasks: Labelled<Counter>,
    running: Gauge,
    seconds: Histogram,
    shuffle_bytes: Counter,
    fetched_bytes: Counter,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    tasks: register("executor_tasks", "Tasks that have ended here", Labelled::default()),
    running: register("executor_tasks_running", "Tasks that have a core", Gauge::default()),
    seconds: register("executor_task_seconds", "The time that a task has had a core", metrics::seconds()),
    shuffle_bytes: register("executor_shuffle_written_bytes", "What tasks have written", Counter::default()),
    fetched_bytes: register("executor_cache_fetched_bytes", "Cached rows from the driver", Counter::default()),
});

pub(crate) fn count_fetched(bytes: usize) {
    METRICS.fetched_bytes.inc_by(bytes as u64);
}

/// Serves `/metrics` until the process ends. Only a plain listener can be reached by a browser.
pub fn serve_metrics(listener: Listener) {
    LazyLock::force(&METRICS);
    let routes = fulmen_console::guarded(Router::new().route("/metrics", get(metrics::scrape)), !listener.is_tls());
    tokio::spawn(axum::serve(listener, routes).into_future());
}

/// A task while it runs. One that is dropped before its end counts as cancelled.
pub(crate) struct Watched {
    span: Span,
    began: Instant,
    state: &'static str,
}

impl Watched {
    pub fn begin(traceparent: Option<&str>) -> Self {
        METRICS.running.inc();
        let span = tracing::info_span!("task", rows = Empty, written_bytes = Empty, spilled_bytes = Empty);
        Self { span: trace::child_of(span, traceparent), began: Instant::now(), state: "cancelled" }
    }

    pub fn end(mut self, outcome: Result<&Written, &fulmen_common::Error>) {
        self.state = if outcome.is_ok() { "succeeded" } else { "failed" };
        match outcome {
            Ok(written) => {
                METRICS.shuffle_bytes.inc_by(written.bytes);
                self.span.record("rows", written.rows as i64).record("written_bytes", written.bytes as i64);
                self.span.record("spilled_bytes", written.spilled_bytes as i64);
            }
            Err(error) => trace::fail(&self.span, &error.condition().name),
        }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let seconds = self.began.elapsed().as_secs_f64();
        METRICS.running.dec();
        METRICS.tasks.get_or_create(&[("state", self.state)]).inc();
        METRICS.seconds.observe(seconds);
        tracing::debug!(parent: &self.span, state = self.state, seconds, "A task ended");
    }
}
