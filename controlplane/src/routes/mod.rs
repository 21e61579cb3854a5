//! What the two ports serve, and the guard in front of both.

mod bridge;
mod rest;
mod spark;
mod storage_json;
mod storage_xml;
mod transfer;

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};
use serde_json::json;
use tonic::{Code, Status};

pub use self::bridge::proxy;
pub use self::rest::to_json;
use self::spark::SparkRelay;
use crate::api::Api;
use crate::{Plane, Result};

type Parameters = HashMap<String, String>;

pub fn grpc(plane: &Arc<Plane>) -> Router {
    let services = Api(plane.clone()).routes().add_service(crate::nodes::service(plane.state.clone()));
    let router = services.add_service(fulmen_telemetry::health()).into_axum_router();
    guarded(plane, router.merge(SparkRelay::routes(plane)))
}

pub fn http(plane: &Arc<Plane>) -> Router {
    let router = Router::new()
        .route("/v1/{*path}", any(rest::serve).with_state(Api(plane.clone()).routes().prepare()))
        .route("/healthz", get(health).with_state(plane.clone()))
        .merge(crate::console::routes(plane.clone()))
        .merge(storage_json::routes(plane))
        .merge(storage_xml::routes(plane))
        .merge(bridge::routes(plane))
        .fallback(async |request: Request| Refusal(no_route(&request.into_parts().0)));
    guarded(plane, router)
}

/// Only what jobs need to reach `gs://`.
pub fn storage(plane: &Arc<Plane>) -> Router {
    guarded(plane, storage_xml::routes(plane))
}

async fn health(State(plane): State<Arc<Plane>>) -> Result<&'static str, Refusal> {
    plane.state.leader().await?;
    Ok("ok\n")
}

fn guarded(plane: &Arc<Plane>, router: Router) -> Router {
    router.layer(from_fn(crate::console::observe)).layer(from_fn_with_state(plane.clone(), guard))
}

/// Turns web pages away and says who is calling. Each handler asks for the role that it needs.
async fn guard(State(plane): State<Arc<Plane>>, mut request: Request, next: Next) -> Response {
    let headers = request.headers();
    if let Err(reason) = fulmen_net::check_browser(request.method(), request.uri(), headers, !plane.access.has_tokens) {
        let status = Status::permission_denied(format!("The request is refused: {reason}."));
        let is_grpc = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        return if is_grpc { status.into_http() } else { Refusal(status).into_response() };
    }
    let caller = plane.access.identify(fulmen_net::bearer(headers));
    request.extensions_mut().insert(caller);
    let mut response = next.run(request).await;
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// An error, in the JSON of Google's APIs.
pub struct Refusal(pub Status);

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl Refusal {
    fn with_code(self, code: StatusCode) -> Response {
        let (_, name) = http_form(self.0.code());
        let error = json!({"error": {"code": code.as_u16(), "message": self.0.message(), "status": name}});
        let challenge = (code == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (code, challenge, Json(error)).into_response()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (code, _) = http_form(self.0.code());
        self.with_code(code)
    }
}

fn http_form(code: Code) -> (StatusCode, &'static str) {
    match code {
        Code::InvalidArgument => (StatusCode::BAD_REQUEST, "INVALID_ARGUMENT"),
        Code::FailedPrecondition => (StatusCode::BAD_REQUEST, "FAILED_PRECONDITION"),
        // Only sizes are ever out of range here.
        Code::OutOfRange => (StatusCode::PAYLOAD_TOO_LARGE, "OUT_OF_RANGE"),
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "UNAUTHENTICATED"),
        Code::PermissionDenied => (StatusCode::FORBIDDEN, "PERMISSION_DENIED"),
        Code::NotFound => (StatusCode::NOT_FOUND, "NOT_FOUND"),
        Code::AlreadyExists => (StatusCode::CONFLICT, "ALREADY_EXISTS"),
        Code::Aborted => (StatusCode::CONFLICT, "ABORTED"),
        Code::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, "RESOURCE_EXHAUSTED"),
        Code::Unimplemented => (StatusCode::NOT_IMPLEMENTED, "UNIMPLEMENTED"),
        Code::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE"),
        Code::DeadlineExceeded => (StatusCode::GATEWAY_TIMEOUT, "DEADLINE_EXCEEDED"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL"),
    }
}

fn no_route(request: &http::request::Parts) -> Status {
    Status::not_found(format!("This server has no {} {:.300}.", request.method, request.uri.path()))
}

fn internal(error: impl std::fmt::Display) -> Status {
    Status::internal(error.to_string())
}

async fn whole_body(body: Body, limit: usize) -> Result<Bytes> {
    axum::body::to_bytes(body, limit).await.map_err(|error| {
        match error.into_inner().is::<http_body_util::LengthLimitError>() {
            true => Status::out_of_range(format!("The request's body may have at most {limit} bytes.")),
            false => Status::invalid_argument("The request's body was cut off."),
        }
    })
}
