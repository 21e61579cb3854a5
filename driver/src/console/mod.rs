//! What the driver remembers of its queries, and the pages and metrics that show it.
//!
//! ```text
//! connect::recording ─► history ◄─ api ◄─ the console's port, under /api
//!        tasks ─► planner's record ─┘  └─ the Spark Connect port, for the control plane
//! ```

mod api;
pub(crate) mod history;
mod metrics;
mod tasks;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};

use axum::Router;
use axum::routing::get;
use fulmen_common::settings::CONSOLE_PORT;
use fulmen_common::{Error, Result, Settings};
use fulmen_console::{Home, confined, guarded, locked, pages};
use fulmen_net::{Listener, ServerTls, Token};

pub(crate) use self::tasks::Attempt;
use crate::cluster::Cluster;

/// As many as Spark tries.
const PORTS_TRIED: usize = 17;

static CLUSTER: OnceLock<Weak<Cluster>> = OnceLock::new();

/// Lets the console and the metrics see the process's executors.
pub fn watch(cluster: &Arc<Cluster>) {
    let _ = CLUSTER.set(Arc::downgrade(cluster));
}

fn cluster() -> Option<Arc<Cluster>> {
    CLUSTER.get()?.upgrade()
}

/// Listens on the first free port from `spark.ui.port` on, or else on any, so that drivers can share a host.
pub async fn listen(host: std::net::IpAddr, settings: &Settings, tls: Option<&ServerTls>) -> Result<Listener> {
    let first = u16::try_from(settings.number(&CONSOLE_PORT)).unwrap_or(0);
    for port in (first..=u16::MAX).take(PORTS_TRIED) {
        if let Ok(listener) = Listener::bind(SocketAddr::new(host, port), tls).await {
            return Ok(listener);
        }
    }
    Listener::bind(SocketAddr::new(host, 0), tls).await
}

/// Serves the pages, their JSON and the metrics until the future is dropped.
pub async fn serve(listener: Listener, settings: Settings, token: Option<Token>) -> Result<()> {
    let open = token.is_none();
    let data = Router::new().nest("/api", api::routes(settings)).route("/metrics", get(metrics::scrape));
    let routes = confined(guarded(pages(Home::Driver).merge(locked(data, token)), open));
    axum::serve(listener, routes).await.map_err(Error::internal)
}

/// The same JSON and metrics, for the Spark Connect port.
pub(crate) fn routes(settings: Settings, token: Option<Token>) -> Router {
    let open = token.is_none();
    let data = api::routes(settings).route("/metrics", get(metrics::scrape));
    Router::new().nest(fulmen_console::client::PREFIX, confined(guarded(locked(data, token), open)))
}
