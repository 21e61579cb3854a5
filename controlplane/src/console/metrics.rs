//! The gauges of the stored state, which are the same on every replica.

use std::sync::{Arc, LazyLock};

use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use fulmen_dataproc::records::{BatchRecord, ClusterRecord, JobRecord, SessionRecord};
use fulmen_dataproc::v1::{batch, cluster_status, job_status, session};
use fulmen_telemetry::metrics::{self, Gauge, Labelled, register};

use super::Reply;
use crate::access::{ANY_PROJECT, Caller, Role};
use crate::nodes::agents;
use crate::state::Resource;
use crate::{Plane, Result};

type Labels = [(&'static str, &'static str); 2];

/// Held for a whole scrape, so that none sees another's half-made counts.
static GAUGES: LazyLock<tokio::sync::Mutex<(Labelled<Gauge, 2>, Gauge)>> = LazyLock::new(|| {
    let resources = register("resources", "Clusters, jobs, batches and sessions", Labelled::default());
    (resources, register("agents", "Node agents that are registered", Gauge::default())).into()
});

async fn states<R: Resource>(plane: &Plane, name: fn(&R::State) -> &'static str) -> Result<Vec<Labels>> {
    let records = plane.state.list::<R>().await?;
    Ok(records.iter().map(|(_, record)| [("kind", R::KIND), ("state", name(&record.state()))]).collect())
}

pub(super) async fn scrape(State(plane): State<Arc<Plane>>, Extension(caller): Extension<Caller>) -> Reply<Response> {
    caller.require(Role::Viewer, ANY_PROJECT)?;
    let all = [
        states::<ClusterRecord>(&plane, cluster_status::State::as_str_name).await?,
        states::<JobRecord>(&plane, job_status::State::as_str_name).await?,
        states::<BatchRecord>(&plane, batch::State::as_str_name).await?,
        states::<SessionRecord>(&plane, session::State::as_str_name).await?,
    ];
    let registered = agents(&plane.state).await?.len();
    let (resources, agents) = &*GAUGES.lock().await;
    agents.set(registered as i64);
    resources.clear();
    for labels in all.iter().flatten() {
        resources.get_or_create(labels).inc();
    }
    Ok(metrics::scrape().await)
}
