//! The way in for `DataprocSparkSession`, which sends Spark Connect's HTTP/2 as hexadecimal text over a websocket.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Form, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use futures::{SinkExt, StreamExt};
use http::{Method, StatusCode};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::spark::SparkRelay;
use super::transfer::text;
use super::{Parameters, Refusal, no_route};
use crate::access::Caller;
use crate::{Plane, Result};

const PATH: &str = "/tcp-over-websocket-bridge/35218cb7-1201-4940-89e8-48d8f03fed96";
/// The client takes messages of 1 MiB, and a byte is sent as two.
const PIECE_BYTES: usize = 64 << 10;
const MAX_MESSAGE_BYTES: usize = 1 << 20;

pub(super) fn routes(plane: &Arc<Plane>) -> Router {
    Router::new()
        .route(PATH, get(open).with_state(SparkRelay::routes(plane)))
        .route("/token", post(token).with_state(plane.clone()))
}

/// The client always dials port 443 unless it has a proxy. Whatever `CONNECT` names, this one leads only to `http_port`.
pub fn proxy(http_port: SocketAddr) -> Router {
    Router::new().fallback(move |request| tunnel(http_port, request))
}

/// Google's libraries trade a JWT that a service account has signed for a token. Here that JWT is one already.
async fn token(State(plane): State<Arc<Plane>>, Form(form): Form<Parameters>) -> Result<Json<Value>, Refusal> {
    let assertion = text(&form, "assertion");
    plane.access.identify(Some(assertion)).require_token()?;
    Ok(Json(json!({"access_token": assertion, "expires_in": 3600, "token_type": "Bearer"})))
}

async fn tunnel(http_port: SocketAddr, request: Request) -> Result<StatusCode, Refusal> {
    if request.method() != Method::CONNECT {
        return Err(no_route(&request.into_parts().0).into());
    }
    tokio::spawn(async move {
        let mut client = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
        let mut server = TcpStream::connect(http_port).await.ok()?;
        server.set_nodelay(true).ok()?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await.ok()
    });
    Ok(StatusCode::OK)
}

async fn open(
    State(relay): State<Router>,
    Extension(caller): Extension<Caller>,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Refusal> {
    caller.require_token()?;
    let relay = relay.layer(Extension(caller));
    Ok(upgrade.max_message_size(MAX_MESSAGE_BYTES).on_upgrade(|socket| bridge(socket, relay)).into_response())
}

async fn bridge(socket: WebSocket, relay: Router) {
    let ((mut sender, mut messages), (near, far)) = (socket.split(), tokio::io::duplex(PIECE_BYTES));
    let (mut from_server, mut to_server) = tokio::io::split(near);
    let inward = async {
        while let Some(Ok(message)) = messages.next().await {
            if let Message::Text(text) = message {
                to_server.write_all(&hex::decode(text.as_str()).ok()?).await.ok()?;
            }
        }
        Some(())
    };
    let outward = async {
        let mut piece = vec![0; PIECE_BYTES];
        while let Ok(length @ 1..) = from_server.read(&mut piece).await {
            sender.send(Message::text(hex::encode(&piece[..length]))).await.ok()?;
        }
        Some(())
    };
    let serve =
        http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(far), TowerToHyperService::new(relay));
    tokio::select! {
        _ = inward => {}
        _ = outward => {}
        _ = serve => {}
    }
}
