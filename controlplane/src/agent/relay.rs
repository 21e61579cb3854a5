//! Lets a job reach a master that speaks TLS, so that neither Python nor a JVM has to be taught whom to trust.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use axum::extract::Request;
use axum::response::IntoResponse;
use fulmen_net::Listener;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tonic::transport::Channel;
use tower::ServiceExt;

/// Passes calls from a loopback port on as they are, so they still need the master's token.
pub(super) struct Relay {
    pub address: SocketAddr,
    _serving: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn start(master: Channel) -> Result<Self> {
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), None).await?;
        let address = listener.address();
        let pass_on = move |request: Request| async move {
            match master.oneshot(request.map(tonic::body::Body::new)).await {
                Ok(response) => response.into_response(),
                Err(error) => Status::unavailable(fulmen_net::root_cause(&error)).into_http(),
            }
        };
        let serve = async move { drop(axum::serve(listener, axum::Router::new().fallback(pass_on)).await) };
        Ok(Self { address, _serving: AbortOnDropHandle::new(tokio::spawn(serve)) })
    }
}
