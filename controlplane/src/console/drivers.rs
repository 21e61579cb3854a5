//! A resource's driver as the console sees it: the driver itself while it runs, and its stored history after that.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use fulmen_console::client::ARCHIVE_FORMAT;
use fulmen_dataproc::nodes::{self, GroupRecord, Wish};
use fulmen_dataproc::records::{BatchRecord, ClusterRecord, Driver, JobRecord, SessionRecord, Workload};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tonic::{Code, Status};

use super::{Reply, unknown_kind};
use crate::access::{Caller, Role};
use crate::nodes::{GROUPS, connect, driver_of, profile_uri, within};
use crate::state::{Id, Record};
use crate::{Plane, Result};

/// In a resource's folder.
const HISTORY: &str = "queries.json";

#[derive(Deserialize)]
pub(super) struct Target {
    kind: String,
    project: String,
    region: String,
    name: String,
    page: Option<String>,
    query: Option<u64>,
}

struct Found {
    workload: Workload,
    /// The key of the resource whose master it uses. A job that has ended uses none.
    owner: Option<String>,
}

impl Target {
    async fn find(&self, plane: &Plane, caller: &Caller, role: Role) -> Result<Found> {
        caller.require(role, &self.project)?;
        let (id, state) = (Id::new(&self.project, &self.region, &self.name), &plane.state);
        let mut owner = Some(format!("{}/{id}", self.kind));
        let workload = match &*self.kind {
            // A slash would let the parts of one key pass for those of another.
            _ if [&id.project, &id.region, &id.name].iter().any(|part| part.contains('/')) => None,
            ClusterRecord::KIND => state.get::<ClusterRecord>(&id).await?.and_then(|record| record.workload),
            BatchRecord::KIND => state.get::<BatchRecord>(&id).await?.and_then(|record| record.workload),
            SessionRecord::KIND => state.get::<SessionRecord>(&id).await?.and_then(|record| record.workload),
            JobRecord::KIND => state.get::<JobRecord>(&id).await?.and_then(|record| {
                let placement = record.job.filter(|job| !job.done).and_then(|job| job.placement);
                owner = placement.map(|placement| id.sibling(&placement.cluster_name).key::<ClusterRecord>());
                record.workload
            }),
            _ => return Err(unknown_kind()),
        };
        let workload = workload.ok_or_else(|| Status::not_found(format!("There is no {}/{id}.", self.kind)))?;
        Ok(Found { workload, owner })
    }
}

impl Found {
    async fn driver(&self, plane: &Plane) -> Result<Option<Driver>> {
        match &self.owner {
            Some(key) => driver_of(&plane.state, key).await,
            None => Ok(None),
        }
    }

    async fn read(&self, plane: &Plane, path: &str) -> Result<Response> {
        if let Some(driver) = self.driver(plane).await? {
            return call(&driver, Method::GET, path).await.map(reply);
        }
        let history = match plane.objects.read(&within(&self.workload.folder_uri, HISTORY)).await {
            Err(status) if status.code() == Code::NotFound => return Err(no_driver()),
            read => read?,
        };
        let pages: BTreeMap<String, &RawValue> =
            serde_json::from_slice(&history).map_err(|error| Status::data_loss(format!("{HISTORY}: {error}")))?;
        if pages.get("format").is_none_or(|format| format.get() != ARCHIVE_FORMAT.to_string()) {
            return Err(Status::failed_precondition(
                "The history was stored by a version of Fulmen with another format.",
            ));
        }
        let page = pages.get(path).ok_or_else(|| Status::not_found("The stored history has no such query."))?;
        Ok(reply((StatusCode::OK, history.slice_ref(page.get().as_bytes()))))
    }
}

fn no_driver() -> Status {
    Status::not_found("No driver is running, and none has left a history.")
}

async fn call(driver: &Driver, method: Method, path: &str) -> Result<(StatusCode, Bytes)> {
    let token = Some(&*driver.token).filter(|token| !token.is_empty());
    let reply = fulmen_console::client::call(connect(driver)?, token, method, path).await;
    reply.map_err(|error| Status::unavailable(error.message()))
}

fn reply((status, json): (StatusCode, Bytes)) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], json).into_response()
}

pub(super) async fn page(
    State(plane): State<Arc<Plane>>,
    Extension(caller): Extension<Caller>,
    Path(target): Path<Target>,
) -> Reply<Response> {
    let found = target.find(&plane, &caller, Role::Viewer).await?;
    let path = match (target.page.as_deref(), target.query) {
        (Some(page @ ("queries" | "driver" | "settings")), _) => page.to_owned(),
        (_, Some(query)) => format!("queries/{query}"),
        _ => return Err(Status::not_found("A driver has no such page.").into()),
    };
    Ok(found.read(&plane, &path).await?)
}

pub(super) async fn cancel(
    State(plane): State<Arc<Plane>>,
    Extension(caller): Extension<Caller>,
    Path(target): Path<Target>,
) -> Reply<Response> {
    let driver = target.find(&plane, &caller, Role::Editor).await?.driver(&plane).await?.ok_or_else(no_driver)?;
    let path = format!("queries/{}/cancel", target.query.unwrap_or_default());
    Ok(reply(call(&driver, Method::POST, &path).await?))
}

/// What a resource asked for, and what its nodes have. A job has no nodes.
pub(super) async fn sizes(
    State(plane): State<Arc<Plane>>,
    Extension(caller): Extension<Caller>,
    Path(target): Path<Target>,
) -> Reply<Json<Value>> {
    let Found { workload, owner } = target.find(&plane, &caller, Role::Viewer).await?;
    let Some(key) = owner.filter(|_| target.kind != JobRecord::KIND) else { return Ok(Json(Value::Null)) };
    let group = plane.state.read::<GroupRecord>(&format!("{GROUPS}{key}")).await?.0.unwrap_or_default();
    let nodes = |role| group.processes.iter().filter(move |node| node.role() == role && node.wish() == Wish::Run);
    let granted = |role| nodes(role).map(|node| (node.cores, node.memory_bytes)).min();
    let [driver, executor] = [workload.driver, workload.executor].map(|it| it.map(|it| (it.cores, it.memory_bytes)));
    let shape = |driver: Option<(u32, u64)>, executor: Option<(u32, u64)>, executors: usize| {
        let (driver, executor) = (driver.unzip(), executor.unzip());
        json!({
            "driverCores": driver.0,
            "driverMemoryBytes": driver.1,
            "executors": executors,
            "executorCores": executor.0,
            "executorMemoryBytes": executor.1,
        })
    };
    Ok(Json(json!({
        "requested": shape(driver, executor, workload.executors as usize),
        "real": shape(granted(nodes::Role::Master), granted(nodes::Role::Worker), nodes(nodes::Role::Worker).count()),
    })))
}

/// Stores what `driver` remembers in a resource's folder, and with its profile: all of it, or only the queries of one `job`.
pub(crate) async fn keep_history(plane: &Plane, driver: &Driver, job: Option<&str>, workload: &Workload) -> Result<()> {
    let scope = job.map(|job| format!("?job={}", utf8_percent_encode(job, NON_ALPHANUMERIC))).unwrap_or_default();
    let (status, history) = call(driver, Method::GET, &format!("archive{scope}")).await?;
    if status != StatusCode::OK {
        return Err(Status::unavailable(format!("The driver answered {status}.")));
    }
    for folder in [workload.folder_uri.clone()].into_iter().chain(profile_uri(workload)) {
        plane.objects.put(&within(&folder, HISTORY), history.clone()).await?;
    }
    Ok(())
}
