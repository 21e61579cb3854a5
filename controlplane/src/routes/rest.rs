//! REST: a request becomes the message of a gRPC method, which is then called within the process.

use std::sync::LazyLock;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use fulmen_dataproc::DESCRIPTORS;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http_body_util::BodyExt;
use percent_encoding::percent_decode_str;
use prost::{Message, Name};
use prost_reflect::{DescriptorPool, DeserializeOptions, DynamicMessage, Kind, MessageDescriptor, MethodDescriptor};
use serde_json::{Map, Value, json};
use tonic::service::Routes;
use tonic::{Code, Status};
use tower::ServiceExt;

use super::{Refusal, internal, no_route, whole_body};
use crate::Result;
use crate::access::Caller;
use crate::api::MAX_REQUEST_BYTES;
use crate::rules::broken;

/// Names and white space make JSON larger than the message.
const MAX_JSON_BYTES: usize = 4 * MAX_REQUEST_BYTES;
/// A byte for compression, and the length.
pub(super) const FRAME_HEAD: usize = 5;

const EMPTY: &str = "type.googleapis.com/google.protobuf.Empty";

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).unwrap_or_default());

/// Each has the HTTP method, the path after `/v1/projects/P/regions/R/` or `locations/R/`, the gRPC method, and the
/// field that the body is: `*` for the whole request.
const ROUTES: &[(&str, &str, &str, &str)] = &[
    ("POST", "clusters", "CreateCluster", "cluster"),
    ("GET", "clusters", "ListClusters", ""),
    ("GET", "clusters/*", "GetCluster", ""),
    ("PATCH", "clusters/*", "UpdateCluster", "cluster"),
    ("DELETE", "clusters/*", "DeleteCluster", ""),
    ("POST", "clusters/*:stop", "StopCluster", "*"),
    ("POST", "clusters/*:start", "StartCluster", "*"),
    ("POST", "clusters/*:diagnose", "DiagnoseCluster", "*"),
    ("POST", "jobs:submit", "SubmitJob", "*"),
    ("POST", "jobs:submitAsOperation", "SubmitJobAsOperation", "*"),
    ("GET", "jobs", "ListJobs", ""),
    ("GET", "jobs/*", "GetJob", ""),
    ("PATCH", "jobs/*", "UpdateJob", "job"),
    ("DELETE", "jobs/*", "DeleteJob", ""),
    ("POST", "jobs/*:cancel", "CancelJob", "*"),
    ("POST", "batches", "CreateBatch", "batch"),
    ("GET", "batches", "ListBatches", ""),
    ("GET", "batches/*", "GetBatch", ""),
    ("DELETE", "batches/*", "DeleteBatch", ""),
    ("POST", "sessions", "CreateSession", "session"),
    ("GET", "sessions", "ListSessions", ""),
    ("GET", "sessions/*", "GetSession", ""),
    ("DELETE", "sessions/*", "DeleteSession", ""),
    ("POST", "sessions/*:terminate", "TerminateSession", "*"),
    ("POST", "sessionTemplates", "CreateSessionTemplate", "sessionTemplate"),
    ("GET", "sessionTemplates", "ListSessionTemplates", ""),
    ("GET", "sessionTemplates/*", "GetSessionTemplate", ""),
    ("PATCH", "sessionTemplates/*", "UpdateSessionTemplate", "sessionTemplate"),
    ("DELETE", "sessionTemplates/*", "DeleteSessionTemplate", ""),
    ("GET", "operations", "ListOperations", ""),
    ("GET", "operations/*", "GetOperation", ""),
    ("DELETE", "operations/*", "DeleteOperation", ""),
    ("POST", "operations/*:cancel", "CancelOperation", "*"),
    ("POST", "operations/*:wait", "WaitOperation", "*"),
];

struct Route {
    method: MethodDescriptor,
    body_field: &'static str,
    /// What the path says, under every name that a request may have for it.
    named: Vec<(&'static str, String)>,
}

fn route(request: &Parts) -> Option<Route> {
    let decoded = percent_decode_str(request.uri.path()).decode_utf8().ok()?;
    let ["", "v1", "projects", project, level @ ("regions" | "locations"), region, rest] =
        decoded.splitn(7, '/').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let (resource, verb) = rest.split_at(rest.find(':').unwrap_or(rest.len()));
    let (collection, id) = resource.split_once('/').map_or((resource, None), |(collection, id)| (collection, Some(id)));
    let pattern = format!("{collection}{}{verb}", id.map_or("", |_| "/*"));
    let (.., name, body_field) =
        ROUTES.iter().find(|(method, path, ..)| request.method == *method && *path == pattern)?;
    let method = POOL.services().find_map(|service| service.methods().find(|method| method.name() == *name))?;
    let parent = format!("projects/{project}/{level}/{region}");
    let mut named =
        vec![("projectId", project.into()), ("region", region.into()), ("name", format!("{parent}/{resource}"))];
    named.push(("parent", parent));
    named.extend(id.into_iter().flat_map(|id| [("clusterName", id.into()), ("jobId", id.into())]));
    Some(Route { method, body_field, named })
}

pub(super) async fn serve(State(services): State<Routes>, request: Request) -> Result<Response, Refusal> {
    let (mut request, body) = request.into_parts();
    request.extensions.get::<Caller>().cloned().unwrap_or_default().require_token()?;
    let route = route(&request).ok_or_else(|| no_route(&request))?;
    let body = json_of(&request, &whole_body(body, MAX_JSON_BYTES).await?)?;
    let message = message_of(&route, request.uri.query().unwrap_or_default(), body)?.encode_to_vec();

    let path = format!("/{}/{}", route.method.parent_service().full_name(), route.method.name());
    (request.method, request.uri) = (http::Method::POST, path.parse().map_err(internal)?);
    request.headers.insert(CONTENT_TYPE, http::HeaderValue::from_static("application/grpc"));
    let frame = [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat();
    let Ok(response) = services.oneshot(Request::from_parts(request, Body::from(frame))).await;
    let (response, body) = response.into_parts();
    let body = body.collect().await?;
    let status = [Some(&response.headers), body.trailers()].into_iter().flatten().find_map(Status::from_header_map);
    if let Some(status) = status.filter(|status| status.code() != Code::Ok) {
        return Err(status.into());
    }
    let json = render(route.method.output(), body.to_bytes().get(FRAME_HEAD..).unwrap_or_default())?;
    Ok(([(CONTENT_TYPE, "application/json; charset=UTF-8")], json).into_response())
}

fn json_of(request: &Parts, body: &[u8]) -> Result<Map<String, Value>> {
    if body.trim_ascii().is_empty() {
        return Ok(Map::new());
    }
    // A page can send any other type without the browser asking first.
    let kind = request.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    if !kind.to_ascii_lowercase().starts_with("application/json") {
        return Err(broken("Content-Type", kind, "application/json"));
    }
    serde_json::from_slice(body)
        .map_err(|error| Status::invalid_argument(format!("The body is no JSON object: {error}.")))
}

fn message_of(route: &Route, query: &str, mut body: Map<String, Value>) -> Result<DynamicMessage> {
    let descriptor = route.method.input();
    match route.method.name() {
        // Google's sample has the engine beside the config.
        "CreateCluster" => {
            if let Some(engine) = body.remove("engine")
                && let Value::Object(config) = body.entry("config").or_insert(json!({}))
            {
                config.entry("engine").or_insert(engine);
            }
        }
        "UpdateSessionTemplate" => body.extend(
            route
                .named
                .iter()
                .filter(|(field, _)| *field == "name")
                .map(|(field, name)| (field.to_string(), json!(name))),
        ),
        _ => {}
    }
    let mut fields = match route.body_field {
        "*" => body,
        "" => Map::new(),
        field => Map::from_iter([(field.to_owned(), body.into())]),
    };
    let parameters =
        url::form_urlencoded::parse(query.as_bytes()).map(|(name, value)| (name.into_owned(), value.into_owned()));
    for (name, text) in parameters.chain(route.named.iter().map(|(name, text)| (name.to_string(), text.clone()))) {
        let Some(field) = field_of(&descriptor, &name) else { continue };
        let value = match field.kind() {
            Kind::Enum(_) => text.parse::<i32>().map_or(json!(text), Value::from),
            // A mask's JSON may have no underscore, and the handlers do without.
            Kind::Message(kind) if kind.name() == "FieldMask" => json!(text.replace('_', "")),
            _ => json!(text),
        };
        fields.remove(field.name());
        fields.insert(field.json_name().to_owned(), value);
    }
    let fields = Value::Object(fields);
    check_enums(&Kind::Message(descriptor.clone()), "", &fields)?;
    // gcloud may know fields that are newer than these messages.
    let options = DeserializeOptions::new().deny_unknown_fields(false);
    DynamicMessage::deserialize_with_options(descriptor, fields, &options)
        .map_err(|error| Status::invalid_argument(format!("The request is not valid: {:.300}.", error.to_string())))
}

fn field_of(message: &MessageDescriptor, name: &str) -> Option<prost_reflect::FieldDescriptor> {
    message.get_field_by_json_name(name).or_else(|| message.get_field_by_name(name))
}

/// A parser that skips unknown fields would also take a misspelt engine for the default one.
fn check_enums(kind: &Kind, name: &str, value: &Value) -> Result<()> {
    match (kind, value) {
        (_, Value::Array(items)) => items.iter().try_for_each(|item| check_enums(kind, name, item)),
        (Kind::Enum(kind), Value::String(text)) if kind.get_value_by_name(text).is_none() => {
            let names: Vec<_> = kind.values().map(|value| value.name().to_owned()).collect();
            Err(broken(name, text, format!("one of {}", names.join(", "))))
        }
        (Kind::Message(message), Value::Object(fields)) => fields.iter().try_for_each(|(key, value)| {
            let field =
                if message.is_map_entry() { Some(message.map_entry_value_field()) } else { field_of(message, key) };
            field.map_or(Ok(()), |field| check_enums(&field.kind(), key, value))
        }),
        _ => Ok(()),
    }
}

fn render(descriptor: MessageDescriptor, bytes: &[u8]) -> Result<String> {
    let message = DynamicMessage::decode(descriptor, bytes).map_err(internal)?;
    let mut json = serde_json::to_value(&message).map_err(internal)?;
    mend_empty(&mut json);
    serde_json::to_string_pretty(&json).map_err(internal)
}

/// The library gives a packed `Empty` a `value`, which Google's Python client refuses.
fn mend_empty(json: &mut Value) {
    match json {
        Value::Object(fields) if fields.get("@type").is_some_and(|kind| kind == EMPTY) => drop(fields.remove("value")),
        Value::Object(fields) => fields.values_mut().for_each(mend_empty),
        Value::Array(items) => items.iter_mut().for_each(mend_empty),
        _ => {}
    }
}

/// As REST shows it.
pub fn to_json<M: Name>(message: &M) -> Result<String> {
    let descriptor =
        POOL.get_message_by_name(&M::full_name()).ok_or_else(|| internal("the message has no descriptor"))?;
    render(descriptor, &message.encode_to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_method_of_dataproc_has_one_route() {
        for service in POOL.services().filter(|service| service.package_name().starts_with("google.")) {
            for method in service.methods() {
                assert_eq!(
                    ROUTES.iter().filter(|(_, _, name, _)| *name == method.name()).count(),
                    1,
                    "{}",
                    method.name()
                );
            }
        }
    }
}
