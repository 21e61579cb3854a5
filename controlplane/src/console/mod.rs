//! What the web console needs besides Dataproc's REST API, and this replica's metrics and spans.

mod drivers;
mod metrics;
mod requests;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use fulmen_console::{Home, confined, pages};
use fulmen_dataproc::records::{BatchRecord, ClusterRecord, JobRecord, SessionRecord};
use fulmen_dataproc::v1::SessionTemplate;
use serde_json::{Value, json};
use tonic::Status;

pub(crate) use self::drivers::keep_history;
pub use self::requests::observe;
use crate::Plane;
use crate::access::{Caller, Role};
use crate::routes::Refusal;
use crate::state::{Id, Record};

/// Each request must have its [`Caller`].
pub fn routes(plane: Arc<Plane>) -> Router {
    const RESOURCE: &str = "/console/api/{kind}/{project}/{region}/{name}";
    let data = Router::new()
        .route("/console/api/caller", get(caller))
        .route("/console/api/{kind}", get(places))
        .route(RESOURCE, get(drivers::sizes))
        .route(&format!("{RESOURCE}/driver/{{page}}"), get(drivers::page))
        .route(&format!("{RESOURCE}/driver/queries/{{query}}"), get(drivers::page))
        .route(&format!("{RESOURCE}/driver/queries/{{query}}/cancel"), post(drivers::cancel))
        .route("/metrics", get(metrics::scrape));
    confined(pages(Home::ControlPlane).merge(data.with_state(plane)))
}

async fn caller(Extension(caller): Extension<Caller>) -> Reply<Json<Value>> {
    caller.require_token()?;
    Ok(Json(json!({ "name": caller.name, "editable": caller.projects(Role::Editor).collect::<Vec<_>>() })))
}

/// The projects and regions that have resources of a kind. Forms offer the names of clusters and templates.
async fn places(
    State(plane): State<Arc<Plane>>,
    Extension(caller): Extension<Caller>,
    Path(kind): Path<String>,
) -> Reply<Json<Value>> {
    caller.require_token()?;
    let is_offered = match &*kind {
        ClusterRecord::KIND | SessionTemplate::KIND => true,
        JobRecord::KIND | BatchRecord::KIND | SessionRecord::KIND => false,
        _ => return Err(unknown_kind().into()),
    };
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for entry in plane.state.store.scan(&format!("{kind}/"), "", usize::MAX).await? {
        let Id { project, region, name } = Id::from_key(&entry.key);
        if caller.has(Role::Viewer, &project) {
            places.entry((project, region)).or_default().extend(is_offered.then_some(name));
        }
    }
    let place = |((project, region), names)| json!({ "project": project, "region": region, "names": names });
    Ok(Json(places.into_iter().map(place).collect()))
}

type Reply<T> = Result<T, Refusal>;

fn unknown_kind() -> Status {
    Status::not_found("There is no such kind of resource.")
}
