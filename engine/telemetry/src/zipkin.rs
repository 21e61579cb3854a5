//! Sends spans as Zipkin's JSON, for collectors that do not take OTLP, such as Jaeger before 1.35.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Request, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use opentelemetry::trace::{SpanId, Status};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use serde_json::{Value, json};
use tokio::runtime::Handle;

const DEFAULT_ENDPOINT: &str = "http://localhost:9411/api/v2/spans";
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Zipkin {
    endpoint: Uri,
    client: Client<HttpConnector, Body>,
    runtime: Handle,
    /// The resource's attributes, since Zipkin has only tags.
    tags: BTreeMap<String, String>,
}

impl Zipkin {
    pub fn from_environment(runtime: Handle) -> Result<Self, Box<dyn Error>> {
        let endpoint = crate::variable("OTEL_EXPORTER_ZIPKIN_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into());
        if !endpoint.starts_with("http://") {
            return Err("OTEL_EXPORTER_ZIPKIN_ENDPOINT must start with http://".into());
        }
        let client = Client::builder(TokioExecutor::new()).build_http();
        Ok(Self { endpoint: endpoint.parse()?, client, runtime, tags: BTreeMap::new() })
    }

    fn encode(&self, span: &SpanData) -> Value {
        let micros = |time: SystemTime| time.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as u64);
        let mut tags = self.tags.clone();
        let service = tags.remove("service.name");
        tags.extend(span.attributes.iter().map(|pair| (pair.key.to_string(), pair.value.to_string())));
        if let Status::Error { description } = &span.status {
            tags.insert("error".into(), description.to_string());
        }
        let events =
            span.events.iter().map(|event| json!({ "timestamp": micros(event.timestamp), "value": event.name }));
        json!({
            "traceId": span.span_context.trace_id().to_string(),
            "id": span.span_context.span_id().to_string(),
            "parentId": (span.parent_span_id != SpanId::INVALID).then(|| span.parent_span_id.to_string()),
            "name": span.name,
            "timestamp": micros(span.start_time),
            "duration": micros(span.end_time).saturating_sub(micros(span.start_time)).max(1),
            "localEndpoint": { "serviceName": service },
            "annotations": events.collect::<Vec<_>>(),
            "tags": tags,
        })
    }

    async fn send(&self, spans: Value) -> Result<(), Box<dyn Error + Send + Sync>> {
        let request = Request::post(&self.endpoint).header(CONTENT_TYPE, "application/json");
        let reply = self.client.request(request.body(spans.to_string().into())?);
        // The caller is a thread without a runtime.
        let reply = self.runtime.spawn(async { tokio::time::timeout(TIMEOUT, reply).await }).await???;
        match reply.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("the collector answered {status}").into()),
        }
    }
}

impl SpanExporter for Zipkin {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let spans = batch.iter().map(|span| self.encode(span)).collect();
        self.send(spans).await.map_err(|error| OTelSdkError::InternalFailure(error.to_string()))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.tags = resource.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    }
}
