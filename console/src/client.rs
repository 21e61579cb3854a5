//! Reads a driver's history through its Spark Connect port.

use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::http::header::AUTHORIZATION;
use axum::http::{Method, Request, StatusCode};
use fulmen_common::ErrorKind::Execution;
use fulmen_common::{Condition, Error, Result};
use fulmen_net::root_cause;
use serde::Deserialize;
use tonic::transport::Channel;
use tower::ServiceExt;

/// Where that port has the JSON that the console's own port has under `/api`.
pub const PREFIX: &str = "/fulmen.console";

/// The gRPC metadata, or the parameter of an `sc://` URL, that names the job to which a query belongs.
pub const JOB_HEADER: &str = "x-fulmen-job";

/// Raised whenever the pages could no longer read an archive that is already stored.
pub const ARCHIVE_FORMAT: u32 = 1;

const UNAVAILABLE: Condition = Condition::new("DRIVER_HISTORY_UNAVAILABLE", "08006", Execution);
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// The most that the driver, or any one task, had reserved.
    pub peak_memory_bytes: u64,
    pub spilled_bytes: u64,
    pub shuffle_bytes: u64,
}

/// `path` is one such as `queries/7`.
pub async fn call(channel: Channel, token: Option<&str>, method: Method, path: &str) -> Result<(StatusCode, Bytes)> {
    let mut request = Request::builder().method(method).uri(format!("{PREFIX}/{path}"));
    if let Some(token) = token {
        request = request.header(AUTHORIZATION, format!("Bearer {token}"));
    }
    let request = request.body(tonic::body::Body::empty()).map_err(|error| unavailable(&error))?;
    let exchange = async {
        let response = channel.oneshot(request).await.map_err(|error| unavailable(&error))?;
        let status = response.status();
        let body = to_bytes(Body::new(response.into_body()), MAX_REPLY_BYTES).await;
        Ok((status, body.map_err(|error| unavailable(&error))?))
    };
    tokio::time::timeout(TIMEOUT, exchange).await.map_err(|error| unavailable(&error))?
}

/// What the query with this Spark Connect operation id has used, however it ended.
pub async fn usage(channel: Channel, token: Option<&str>, operation_id: &str) -> Result<Usage> {
    let (_, body) = call(channel, token, Method::GET, &format!("queries/{operation_id}")).await?;
    serde_json::from_slice(&body)
        .map_err(|_| UNAVAILABLE.error(format!("The server has no record of the operation {operation_id}.")))
}

fn unavailable(error: &(dyn std::error::Error + 'static)) -> Error {
    UNAVAILABLE.error(format!("The driver does not answer: {}.", root_cause(error)))
}
