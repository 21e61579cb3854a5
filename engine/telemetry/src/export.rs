//! Sends spans to an OpenTelemetry collector, as the standard `OTEL_*` variables say.

use std::error::Error;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::runtime::{Builder, Runtime};
use tonic::transport::{ClientTlsConfig, Endpoint};
use tracing::Level;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{LevelFilter, filter_fn};

use crate::variable;

/// How long a process that is ending waits for a collector.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Exporter {
    provider: SdkTracerProvider,
    /// Drives the connection, and outlives the process's other runtimes.
    _runtime: Runtime,
}

impl Exporter {
    pub fn from_environment(service: &str) -> Result<Option<Self>, Box<dyn Error>> {
        let is = |name, value: &str| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
        let endpoint = otlp_variable("ENDPOINT");
        let wanted = endpoint.is_some() || is("OTEL_TRACES_EXPORTER", "otlp");
        if !wanted || is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
            return Ok(None);
        }
        if let Some(protocol) = otlp_variable("PROTOCOL").filter(|protocol| protocol != "grpc") {
            return Err(format!("the OTLP protocol must be grpc, not {protocol}").into());
        }
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("traces").enable_all().build()?;
        let exporter = {
            let _entered = runtime.enter();
            let mut exporter = SpanExporter::builder().with_tonic();
            if let Some(endpoint) = endpoint.filter(|endpoint| endpoint.starts_with("https://")) {
                exporter = exporter.with_channel(secure_endpoint(endpoint)?.connect_lazy());
            }
            exporter.build()?
        };
        let provider = SdkTracerProvider::builder().with_resource(resource(service)).with_batch_exporter(exporter);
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
