//! Sends spans to an OpenTelemetry collector, as the standard `OTEL_*` variables say.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::WithTonicConfig;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tokio::runtime::{Builder, Runtime};
use tonic::transport::{ClientTlsConfig, Endpoint};
use tracing::Level;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{LevelFilter, filter_fn};

use crate::variable;
use crate::zipkin::Zipkin;

/// How long a process that is ending waits for a collector.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Exporter {
    provider: SdkTracerProvider,
    /// Drives the connection, and outlives the process's other runtimes.
    _runtime: Runtime,
}

impl Exporter {
    pub fn from_environment(service: &str) -> Result<Option<Self>, Box<dyn Error>> {
        let named = variable("OTEL_TRACES_EXPORTER").map(|name| name.to_ascii_lowercase());
        let is_disabled = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let kind = named.as_deref().unwrap_or(if otlp_variable("ENDPOINT").is_some() { "otlp" } else { "none" });
        if is_disabled || kind == "none" {
            return Ok(None);
        }
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("traces").enable_all().build()?;
        let provider = SdkTracerProvider::builder().with_resource(resource(service));
        let provider = match kind {
            "otlp" => provider.with_batch_exporter(Reported::new(otlp(&runtime)?)),
            "zipkin" => {
                provider.with_batch_exporter(Reported::new(Zipkin::from_environment(runtime.handle().clone())?))
            }
            _ => return Err(format!("OTEL_TRACES_EXPORTER must be otlp, zipkin or none, not {kind}").into()),
        };
        Ok(Some(Self { provider: provider.build(), _runtime: runtime }))
    }

    /// Takes Fulmen's own spans, and the warnings and errors within them.
    pub fn layer(&self) -> crate::Layer {
        let ours = filter_fn(|metadata| {
            let least = if metadata.is_span() { Level::INFO } else { Level::WARN };
            metadata.target().starts_with("fulmen") && *metadata.level() <= least
        });
        tracing_opentelemetry::layer()
            .with_tracer(self.provider.tracer("fulmen"))
            .with_location(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(ours.with_max_level_hint(LevelFilter::INFO))
            .boxed()
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        if let Err(error) = self.provider.shutdown_with_timeout(FLUSH_TIMEOUT) {
            tracing::warn!(%error, "The last spans did not reach the collector");
        }
    }
}

/// Warns when a collector stops taking spans, and not again until it has taken some.
#[derive(Debug)]
struct Reported<E> {
    exporter: E,
    is_failing: AtomicBool,
}

impl<E> Reported<E> {
    fn new(exporter: E) -> Self {
        Self { exporter, is_failing: AtomicBool::new(false) }
    }
}

impl<E: SpanExporter> SpanExporter for Reported<E> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.exporter.export(batch).await;
        if let (false, Err(error)) = (self.is_failing.swap(outcome.is_err(), Ordering::Relaxed), outcome) {
            tracing::warn!(%error, "Spans are not reaching the collector");
        }
        Ok(())
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

fn otlp(runtime: &Runtime) -> Result<opentelemetry_otlp::SpanExporter, Box<dyn Error>> {
    if let Some(protocol) = otlp_variable("PROTOCOL").filter(|protocol| protocol != "grpc") {
        return Err(format!("the OTLP protocol must be grpc, not {protocol}").into());
    }
    let _entered = runtime.enter();
    let mut exporter = opentelemetry_otlp::SpanExporter::builder().with_tonic();
    if let Some(endpoint) = otlp_variable("ENDPOINT").filter(|endpoint| endpoint.starts_with("https://")) {
        exporter = exporter.with_channel(secure_endpoint(endpoint)?.connect_lazy());
    }
    Ok(exporter.build()?)
}

fn otlp_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn secure_endpoint(url: String) -> Result<Endpoint, Box<dyn Error>> {
    let tls = match otlp_variable("CERTIFICATE") {
        Some(path) => {
            let pem = std::fs::read(&path).map_err(|error| format!("cannot read {path}: {error}"))?;
            ClientTlsConfig::new().ca_certificate(tonic::transport::Certificate::from_pem(pem))
        }
        None => ClientTlsConfig::new().with_native_roots(),
    };
    Ok(Endpoint::from_shared(url)?.tls_config(tls)?.timeout(opentelemetry_otlp::OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT))
}

fn resource(service: &str) -> Resource {
    let resource = Resource::builder().with_attributes([
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("process.pid", i64::from(std::process::id())),
    ]);
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
    if is_named { resource.build() } else { resource.with_service_name(service.to_owned()).build() }
}
