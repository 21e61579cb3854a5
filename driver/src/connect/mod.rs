//! The Spark Connect server.
//!
//! ```text
//! request ─ service ─ sessions ─ execute ─ commands ─ lower ─► fulmen_session ─ batches ─ operation ─► response stream
//! ```

mod access;
pub(crate) mod activity;
mod analyze;
mod artifacts;
pub mod batches;
mod catalog;
mod codec;
mod commands;
mod conditions;
mod config;
mod execute;
mod lower;
mod operation;
mod recording;
mod service;
mod sessions;
pub mod status;
pub mod types;
mod writes;

use std::sync::Arc;

use fulmen_common::{Error, Result};
use fulmen_net::{Listener, Token};
use fulmen_session::Session;
use spark_connect_proto as proto;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;

use self::generated::spark_connect_service_server::SparkConnectServiceServer;
use self::service::Service;
use self::sessions::Sessions;

mod generated {
    #![allow(clippy::unwrap_used)]
    include!(concat!(env!("OUT_DIR"), "/spark.connect.SparkConnectService.rs"));
}

/// The limit that Spark's clients put on messages in both directions.
pub const MAX_MESSAGE_BYTES: usize = 128 << 20;

/// Connections may outlive the server, but the sessions' files must not.
struct Closing<'a>(&'a Sessions);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.close_all();
    }
}

/// Serves clients until the future is dropped. Each new session starts as a copy of `template`. The runtime's threads
/// need stacks of 64 MB, on which requests are decoded.
pub async fn serve(listener: Listener, template: Arc<Session>, token: Option<Token>) -> Result<()> {
    let console = crate::console::routes(template.settings(), token.clone());
    let sessions = Arc::new(Sessions::new(template));
    let service =
        SparkConnectServiceServer::new(Service::new(sessions.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let service = InterceptedService::new(service, access::Guard(token));
    let routes = Routes::new(service).add_service(fulmen_telemetry::health()).into_axum_router().merge(console);
    let _closing = Closing(&sessions);
    let connections = listener.incoming();
    tokio::select! {
        served = Server::builder().add_routes(routes.into()).serve_with_incoming(connections) => served.map_err(Error::internal),
        never = sessions.expire_idle() => match never {},
    }
}
