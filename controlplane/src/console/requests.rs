//! Counts the calls of Dataproc's API. One that changes something is also logged, and starts or joins a trace.

use std::sync::LazyLock;
use std::time::Instant;

use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use fulmen_telemetry::metrics::{self, Counter, Histogram, Labelled, register};
use fulmen_telemetry::trace;
use tonic::{Code, Status};
use tracing::{Instrument, Span};

use crate::access::Caller;

const MAX_PATH_BYTES: usize = 256;

static CALLS: LazyLock<Labelled<Counter, 2>> =
    LazyLock::new(|| register("api_requests", "Calls of Dataproc's API", Labelled::default()));
static SECONDS: LazyLock<Histogram> =
    LazyLock::new(|| register("api_request_seconds", "The time until a call is answered", metrics::seconds()));

/// Middleware for either port, within the one that gives a request its [`Caller`].
pub async fn observe(request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let path = &path[..path.floor_char_boundary(MAX_PATH_BYTES)];
    let (protocol, change) = if path.starts_with("/google.") {
        let method = path.rsplit('/').next().unwrap_or_default();
        ("grpc", ["Get", "List", "Wait"].iter().all(|verb| !method.starts_with(verb)).then(|| method.to_owned()))
    } else if path.starts_with("/v1/") {
        let collection = path.split('/').nth(6).unwrap_or_default();
        ("rest", (request.method() != Method::GET).then(|| format!("{} {collection}", request.method())))
    } else {
        return next.run(request).await;
    };
    let caller = request.extensions().get::<Caller>().map(|caller| caller.name.clone()).unwrap_or_default();
    let change = change.filter(|_| !caller.is_empty()).map(|name| (name, path.to_owned()));
    let span = change.as_ref().map_or_else(Span::none, |(name, path)| {
        let parent = request.headers().get(trace::HEADER).and_then(|value| value.to_str().ok());
        trace::child_of(tracing::info_span!("request", otel.name = name, path, caller), parent)
    });

    let began = Instant::now();
    let response = next.run(request).instrument(span.clone()).await;
    let (outcome, seconds) = (outcome(&response), began.elapsed().as_secs_f64());
    CALLS.get_or_create(&[("protocol", protocol), ("outcome", outcome)]).inc();
    SECONDS.observe(seconds);
    if outcome != "ok" {
        trace::fail(&span, outcome);
    }
    if let Some((method, path)) = change {
        tracing::info!(method, path, caller, outcome, seconds, trace = trace::id_of(&span), "A request was answered");
    }
    response
}

/// A unary gRPC call that fails has its status among the headers.
fn outcome(response: &Response) -> &'static str {
    let code = Status::from_header_map(response.headers()).map_or(Code::Ok, |status| status.code());
    match (code, response.status()) {
        (Code::Unauthenticated | Code::PermissionDenied, _) | (_, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            "denied"
        }
        (Code::Internal | Code::Unknown | Code::Unavailable | Code::DataLoss, _) => "failed",
        (_, status) if status.is_server_error() => "failed",
        (Code::Ok, status) if status.is_success() => "ok",
        _ => "refused",
    }
}
