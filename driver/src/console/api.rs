//! The JSON behind the driver's pages. Times are microseconds since 1970.

use std::collections::BTreeMap;

use axum::extract::{self, Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use fulmen_common::settings::{self, CONSOLE_CANCELS};
use fulmen_common::{Mode, Settings};
use fulmen_console::client::ARCHIVE_FORMAT;
use fulmen_console::{redact, refusal};
use fulmen_exec::memory::{pool, process_pool};
use fulmen_planner::record::{Totals, now, shortened};
use fulmen_proto::cluster::{Description, ExecutorState};
use fulmen_session::off_thread;
use fulmen_telemetry::metrics::Process;
use serde_json::{Value, json};

use super::history::{self, Query};
use super::tasks;

/// How much of a query's text a list shows.
const PREVIEW_BYTES: usize = 300;

pub(super) fn routes(settings: Settings) -> Router {
    Router::new()
        .route("/queries", get(async || drawn(|| list(history::all().iter().map(|query| preview(query)))).await))
        .route("/queries/{id}", get(query))
        .route("/queries/{id}/cancel", post(cancel))
        .route("/driver", get(async || Json(driver().await)))
        .route("/settings", get(async |State(settings): State<Settings>| Json(shown_settings(&settings))))
        .route("/archive", get(archive))
        .with_state(settings)
}

/// Putting a running plan into words may take long and recurse deeply.
async fn drawn(draw: impl FnOnce() -> Value + Send + 'static) -> Response {
    match off_thread(|| Ok(Json(draw()).into_response())).await {
        Ok(response) => response,
        Err(error) => refusal(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}

fn unknown(id: &str) -> Response {
    refusal(StatusCode::NOT_FOUND, format!("The driver does not remember a query {id}."))
}

async fn query(Path(id): Path<String>) -> Response {
    match history::find(&id) {
        Some(query) => drawn(move || details(&query)).await,
        None => unknown(&id),
    }
}

async fn cancel(State(settings): State<Settings>, Path(id): Path<String>) -> Response {
    if !settings.flag(&CONSOLE_CANCELS) {
        return refusal(StatusCode::FORBIDDEN, format!("{} is false.", CONSOLE_CANCELS.key));
    }
    match history::find(&id) {
        Some(query) => Json(json!({ "cancelled": (query.request.cancel)() })).into_response(),
        None => unknown(&id),
    }
}

#[derive(serde::Deserialize)]
struct Scope {
    job: Option<String>,
}

/// The answer to each path, by path, to be kept after the driver or a job has ended.
async fn archive(State(settings): State<Settings>, extract::Query(scope): extract::Query<Scope>) -> Response {
    let driver = joined(driver().await, json!({ "stored": true }));
    drawn(move || {
        let mut kept = history::all();
        kept.retain(|query| scope.job.is_none() || query.request.job == scope.job);
        let pages = [
            ("format", ARCHIVE_FORMAT.into()),
            ("queries", list(kept.iter().map(|query| stored(preview(query))))),
            ("driver", driver),
            ("settings", shown_settings(&settings)),
        ];
        let each = kept.iter().map(|query| (format!("queries/{}", query.id), stored(details(query))));
        let pages = pages.into_iter().map(|(path, page)| (path.to_owned(), page));
        Value::Object(pages.chain(each).collect())
    })
    .await
}

/// A query that runs when it is archived is never seen to end.
fn stored(mut query: Value) -> Value {
    if query["ended"].is_null() {
        query["state"] = "UNFINISHED".into();
    }
    query
}

fn list(queries: impl Iterator<Item = Value>) -> Value {
    json!({ "now": now(), "queries": queries.collect::<Value>() })
}

/// Without the comments that a script may begin with.
fn preview(query: &Query) -> Value {
    let start = |mut sql: &str| {
        while let Some((_, rest)) = sql.strip_prefix("--").and_then(|comment| comment.split_once('\n')) {
            sql = rest.trim_start();
        }
        shortened(sql, PREVIEW_BYTES)
    };
    summary(query, query.request.sql.as_deref().map(start).as_deref())
}

fn summary(query: &Query, sql: Option<&str>) -> Value {
    let (request, end) = (&query.request, query.end.get());
    let totals = query.recorder.runs().iter().map(|run| run.totals()).fold(Totals::default(), Totals::plus);
    let summary = json!({
        "id": query.id,
        "operationId": request.operation_id,
        "sessionId": request.session_id,
        "job": request.job,
        "tags": request.tags,
        "sql": sql.map(redact::text),
        "steps": request.steps,
        "lightning": request.mode != Mode::Standard,
        "native": request.mode == Mode::Native,
        "state": query.state(),
        "began": query.began,
        "ended": end.map(|end| end.time),
    });
    joined(summary, json!(totals))
}

fn details(query: &Query) -> Value {
    let mut runs = json!(query.recorder.runs().iter().map(|run| run.view()).collect::<Vec<_>>());
    redact_strings(&mut runs);
    let details = json!({
        "now": now(),
        "error": query.end.get().and_then(|end| end.error.as_deref()).map(redact::text),
        "traceId": query.request.trace_id,
        "runCount": query.recorder.count(),
        "runs": runs,
    });
    joined(summary(query, query.request.sql.as_deref()), details)
}

fn redact_strings(value: &mut Value) {
    match value {
        Value::String(text) => *text = redact::text(text),
        Value::Array(items) => items.iter_mut().for_each(redact_strings),
        Value::Object(fields) => fields.values_mut().for_each(redact_strings),
        _ => {}
    }
}

/// The fields of two objects.
fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut first, second) {
        fields.extend(more);
    }
    first
}

pub(super) async fn describe_cluster() -> Option<Description> {
    Some(super::cluster()?.describe().await)
}

async fn driver() -> Value {
    let (cluster, process, memory) = (describe_cluster().await, Process::read(), process_pool());
    let executor = |executor: &ExecutorState| {
        let state = json!({
            "id": executor.id,
            "name": executor.name,
            "address": executor.address,
            "cores": executor.cores,
            "runningTasks": executor.running_tasks,
            "finishedTasks": executor.finished_tasks,
            "heldBytes": executor.shuffle_bytes,
            "draining": executor.draining,
        });
        joined(state, json!(tasks::totals(&executor.id)))
    };
    json!({
        "now": now(),
        "began": process.start_time * 1_000_000,
        "residentBytes": process.resident_bytes,
        "limitBytes": memory.limit(),
        "reservedBytes": pool().reserved(),
        "peakMemoryBytes": memory.usage.peak_bytes(),
        "spilledBytes": memory.usage.spilled_bytes(),
        "waitingTasks": cluster.as_ref().map_or(0, |cluster| cluster.waiting_tasks),
        "executors": cluster.map(|cluster| cluster.executors.iter().map(executor).collect::<Vec<_>>()),
    })
}

/// Those that new sessions start with.
fn shown_settings(given: &Settings) -> Value {
    let defaults = settings::ALL.iter().map(|setting| (setting.key, (setting.default, false)));
    let all: BTreeMap<_, _> = defaults.chain(given.iter().map(|(key, value)| (key, (value, true)))).collect();
    let row = |(key, (value, is_set)): (&str, (&str, bool))| {
        let doc = settings::declared(key).map(|setting| setting.doc);
        json!({ "key": key, "value": redact::value(key, value), "set": is_set, "doc": doc })
    };
    json!({ "settings": all.into_iter().map(row).collect::<Vec<_>>() })
}
