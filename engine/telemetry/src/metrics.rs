//! The process's Prometheus metrics. Each gets the prefix `fulmen_`, and a counter the suffix `_total`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
pub use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
pub use prometheus_client::metrics::gauge::Gauge;
pub use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::histogram::exponential_buckets;
use prometheus_client::registry::{Metric, Registry};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// A metric with a series for each set of labels. Their values are fixed words, so that the series stay few.
pub type Labelled<M, const N: usize = 1> = Family<[(&'static str, &'static str); N], M>;

type Reading = (&'static str, Box<dyn Fn() -> u64 + Send>);

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| {
    let mut registry = Registry::with_prefix("fulmen");
    registry.register_collector(Box::new(Readings));
    Mutex::new(registry)
});

static READINGS: Mutex<BTreeMap<&str, Reading>> = Mutex::new(BTreeMap::new());

/// For a `static` in a `LazyLock`.
pub fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().register(name, help, metric.clone());
    metric
}

/// A histogram of seconds, from a millisecond to over an hour.
pub fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 4.0, 12))
}

/// A gauge that is read at each scrape.
pub fn watch(name: &'static str, help: &'static str, read: impl Fn() -> u64 + Send + 'static) {
    READINGS.lock().insert(name, (help, Box::new(read)));
}

/// The handler of `GET /metrics`.
pub async fn scrape() -> Response {
    let mut text = String::new();
    match prometheus_client::encoding::text::encode(&mut text, &REGISTRY.lock()) {
        Ok(()) => {
            ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response()
        }
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// What the operating system says of this process.
#[derive(Default)]
pub struct Process {
    pub resident_bytes: u64,
    pub cpu_millis: u64,
    /// In seconds since 1970.
    pub start_time: u64,
}

impl Process {
    pub fn read() -> Self {
        let (mut system, pid) = (System::new(), sysinfo::Pid::from_u32(std::process::id()));
        let wanted = ProcessRefreshKind::nothing().with_memory().with_cpu();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted.without_tasks());
        system.process(pid).map_or_else(Self::default, |process| Self {
            resident_bytes: process.memory(),
            cpu_millis: process.accumulated_cpu_time(),
            start_time: process.start_time(),
        })
    }
}

#[derive(Debug)]
struct Readings;

impl Collector for Readings {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let process = Process::read();
        let mut gauge = |name: &str, help: &str, value: u64| {
            encoder.encode_descriptor(name, &format!("{help}."), None, MetricType::Gauge)?.encode_gauge(&value)
        };
        READINGS.lock().iter().try_for_each(|(name, (help, read))| gauge(name, help, read()))?;
        gauge("process_resident_memory_bytes", "The memory that the process has in RAM", process.resident_bytes)?;
        gauge("process_start_time_seconds", "When the process started", process.start_time)?;
        let help = "The processor time that the process has used.";
        let mut cpu = encoder.encode_descriptor("process_cpu_seconds", help, None, MetricType::Counter)?;
        cpu.encode_counter::<prometheus_client::encoding::NoLabelSet, _, u64>(&(process.cpu_millis as f64 / 1e3), None)
    }
}
