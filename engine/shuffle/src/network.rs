//! How the processes of a cluster listen and connect.

use std::net::SocketAddr;
use std::time::Duration;

use fulmen_common::ErrorKind::{Execution, IllegalArgument};
use fulmen_common::{Condition, Result};
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};

pub const INVALID_ADDRESS: Condition = Condition::new("INVALID_CLUSTER_ADDRESS", "42616", IllegalArgument);
const CANNOT_LISTEN: Condition = Condition::new("CANNOT_LISTEN", "58000", Execution);

/// Tasks carry literal rows, and a segment holds at least one row however long.
pub const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;
/// How long a peer may stay silent, unless it is configured.
pub const SILENCE: Duration = Duration::from_secs(10);

const PING_INTERVAL: Duration = Duration::from_secs(1);
const STREAM_WINDOW: u32 = 2 << 20;
/// As large as it can be, so that streams which wait their turn never starve the one being read.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;

/// Refuses an address beyond loopback unless `allow_insecure_network` is set.
pub async fn listen(address: SocketAddr, allow_insecure_network: bool) -> Result<(TcpIncoming, SocketAddr)> {
    if !address.ip().is_loopback() && !allow_insecure_network {
        return Err(INVALID_ADDRESS.error(format!(
            "{address} is not a loopback address, and traffic inside the cluster is neither authenticated nor \
             encrypted. Pass --allow-insecure-network if only trusted hosts can reach it."
        )));
    }
    let failed = |error| CANNOT_LISTEN.error(format!("Cannot listen on {address}: {error}."));
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    let bound = listener.local_addr().map_err(failed)?;
    Ok((TcpIncoming::from(listener).with_nodelay(Some(true)), bound))
}

/// A server that hangs up on a client that has not answered a ping within `silence`.
pub fn server(silence: Duration) -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(silence))
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_concurrent_streams(u32::MAX)
}

/// The way to `host:port`. Calls fail when the server has not answered a ping within [`SILENCE`].
pub fn endpoint(address: &str) -> Result<Endpoint> {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .ok()
        .filter(|endpoint| endpoint.uri().port().is_some() && endpoint.uri().path() == "/")
        .ok_or_else(|| INVALID_ADDRESS.error(format!("'{address}' is not of the form host:port.")))?;
    Ok(endpoint
        .connect_timeout(SILENCE)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(SILENCE)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(256 << 10))
}

/// The innermost cause, which is the one that says what happened.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    root.downcast_ref::<tonic::Status>().map_or_else(|| root.to_string(), |status| status.message().to_owned())
}
