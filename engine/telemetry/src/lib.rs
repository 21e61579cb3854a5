//! Logs, traces, metrics and health checks.
//!
//! Code logs and opens spans with `tracing`. A span of level `info` in one of Fulmen's crates is exported when a
//! collector is configured, and is not even made otherwise.

mod export;
pub mod logs;
pub mod metrics;
pub mod trace;
mod zipkin;

use tonic_health::pb::health_server::{Health, HealthServer};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::export::Exporter;

/// Dropping it sends the spans that are still waiting.
#[must_use]
pub struct Telemetry {
    _exporter: Option<Exporter>,
}

/// Call it once, outside any async runtime. `service` names this kind of process in traces.
pub fn init(service: &str) -> Telemetry {
    let exporter = Exporter::from_environment(service).unwrap_or_else(|reason| {
        eprintln!("warning: no traces are exported: {reason}");
        None
    });
    let layers = std::iter::once(logs::layer()).chain(exporter.as_ref().map(Exporter::layer));
    // A second call keeps the first subscriber.
    let _ = tracing_subscriber::registry().with(layers.collect::<Vec<_>>()).try_init();
    Telemetry { _exporter: exporter }
}

/// The `grpc.health.v1.Health` service of a server that is well for as long as it answers.
pub fn health() -> HealthServer<impl Health> {
    tonic_health::server::health_reporter().1
}

type Layer = Box<dyn tracing_subscriber::Layer<tracing_subscriber::Registry> + Send + Sync>;

/// An empty variable counts as unset, as in OpenTelemetry's specification.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
