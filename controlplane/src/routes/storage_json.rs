//! As much of Cloud Storage's JSON API as gcloud needs to stage files, copy them and read output.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use chrono::SecondsFormat;
use fulmen_dataproc::records::{BucketRecord, ObjectRecord};
use http::header::{LOCATION, RANGE};
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use memchr::memmem;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use prost_types::Timestamp;
use serde_json::{Value, json};
use tonic::Status;
use uuid::Uuid;

use super::transfer::{Answer, chunks, delete, download, header, number, page_size, text, time, upload_id};
use super::{Parameters, Refusal, whole_body};
use crate::access::Caller;
use crate::rules::broken;
use crate::storage::{Location, Upload};
use crate::{Plane, Result};

/// A multipart upload is held in memory. Clients send larger files in a resumable one.
const MAX_MULTIPART_BYTES: usize = 32 << 20;
const MAX_METADATA_BYTES: usize = 64 << 10;

type Shared = State<Arc<Plane>>;

pub(super) fn routes(plane: &Arc<Plane>) -> Router {
    let uploads = post(begin_upload).put(continue_upload);
    Router::new()
        .route("/storage/v1/b", get(list_buckets).post(create_bucket))
        .route("/storage/v1/b/{bucket}", get(get_bucket))
        .route("/storage/v1/b/{bucket}/o", get(list_objects))
        .route("/storage/v1/b/{bucket}/o/{*name}", get(get_object).delete(delete_object))
        .route("/download/storage/v1/b/{bucket}/o/{*name}", get(get_object))
        .route("/upload/storage/v1/b/{bucket}/o", uploads.clone())
        .route("/resumable/upload/storage/v1/b/{bucket}/o", uploads)
        .with_state(plane.clone())
}

/// This server as the client names it, which may not be how its nodes do.
struct Origin(String);

impl FromRequestParts<Arc<Plane>> for Origin {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, plane: &Arc<Plane>) -> Result<Self, Infallible> {
        let scheme = plane.grpc_url.split(':').next().unwrap_or_default();
        let host = request.uri.authority().map_or(header(&request.headers, "host"), |authority| authority.as_str());
        Ok(Self(format!("{scheme}://{host}")))
    }
}

fn time_text(at: Option<Timestamp>) -> String {
    time(at).to_rfc3339_opts(SecondsFormat::Millis, true)
}

fn bucket_json(name: &str, record: &BucketRecord) -> Value {
    json!({"kind": "storage#bucket", "id": name, "name": name, "timeCreated": time_text(record.create_time)})
}

fn object_json(Origin(origin): &Origin, bucket: &str, name: &str, record: &ObjectRecord) -> Value {
    let escaped = utf8_percent_encode(name, NON_ALPHANUMERIC);
    json!({
        "kind": "storage#object",
        "bucket": bucket,
        "name": name,
        "size": record.size.to_string(),
        "generation": record.generation.to_string(),
        "md5Hash": (!record.md5.is_empty()).then(|| BASE64_STANDARD.encode(&record.md5)),
        "mediaLink": format!("{origin}/download/storage/v1/b/{bucket}/o/{escaped}?alt=media"),
        "metageneration": "1",
        "etag": record.generation.to_string(),
        "contentType": "application/octet-stream",
        "timeCreated": time_text(record.update_time),
        "updated": time_text(record.update_time),
    })
}

fn answer(value: Value) -> Answer {
    Ok(Json(value).into_response())
}

/// The name in the JSON that describes a bucket or an object.
fn name_in(metadata: &[u8]) -> String {
    let metadata = serde_json::from_slice::<Value>(metadata).unwrap_or_default();
    metadata["name"].as_str().unwrap_or_default().to_owned()
}

async fn list_buckets(
    State(plane): Shared,
    Extension(caller): Extension<Caller>,
    Query(query): Query<Parameters>,
) -> Answer {
    let buckets = plane.objects.buckets(&caller, text(&query, "project"), text(&query, "prefix")).await?;
    let items: Vec<_> = buckets.iter().map(|(name, record)| bucket_json(name, record)).collect();
    answer(json!({"kind": "storage#buckets", "items": items}))
}

async fn create_bucket(
    State(plane): Shared,
    Extension(caller): Extension<Caller>,
    Query(query): Query<Parameters>,
    body: Body,
) -> Result<Json<Value>, Refusal> {
    caller.require_token()?;
    let name = name_in(&whole_body(body, MAX_METADATA_BYTES).await?);
    if plane.objects.bucket(&name).await?.is_some() {
        return Err(Status::already_exists(format!("There is a bucket gs://{name} already.")).into());
    }
    Ok(Json(bucket_json(&name, &plane.objects.writable(&caller, &name, Some(text(&query, "project"))).await?)))
}

async fn get_bucket(State(plane): Shared, Extension(caller): Extension<Caller>, Path(bucket): Path<String>) -> Answer {
    answer(bucket_json(&bucket, &plane.objects.readable(&caller, &bucket).await?))
}

async fn list_objects(
    State(plane): Shared,
    origin: Origin,
    Extension(caller): Extension<Caller>,
    Path(bucket): Path<String>,
    Query(query): Query<Parameters>,
) -> Answer {
    plane.objects.readable(&caller, &bucket).await?;
    let [prefix, delimiter, from] = ["prefix", "delimiter", "pageToken"].map(|name| text(&query, name));
    let listing = plane.objects.list(&bucket, prefix, delimiter, from, page_size(&query, "maxResults")?).await?;
    let items: Vec<_> =
        listing.objects.iter().map(|(name, record)| object_json(&origin, &bucket, name, record)).collect();
    let mut page = json!({"kind": "storage#objects", "items": items, "prefixes": listing.folders});
    if let Some(next) = listing.next {
        page["nextPageToken"] = next.into();
    }
    answer(page)
}

async fn get_object(
    State(plane): Shared,
    origin: Origin,
    Extension(caller): Extension<Caller>,
    Path((bucket, name)): Path<(String, String)>,
    Query(query): Query<Parameters>,
    headers: HeaderMap,
) -> Answer {
    plane.objects.readable(&caller, &bucket).await?;
    let location = Location::new(&bucket, &name)?;
    if text(&query, "alt") == "media" {
        return download(&plane.objects, &location, &headers).await;
    }
    answer(object_json(
        &origin,
        &bucket,
        &name,
        &plane.objects.stat(&location).await?.ok_or_else(|| location.missing())?,
    ))
}

async fn delete_object(
    State(plane): Shared,
    Extension(caller): Extension<Caller>,
    Path((bucket, name)): Path<(String, String)>,
) -> Answer {
    plane.objects.readable(&caller, &bucket).await?;
    plane.objects.writable(&caller, &bucket, None).await?;
    delete(&plane.objects, &Location::new(&bucket, &name)?).await
}

async fn finish(origin: &Origin, upload: Upload, location: &Location, query: &Parameters) -> Answer {
    let record = upload.finish(location, true, number("ifGenerationMatch", text(query, "ifGenerationMatch"))?).await?;
    answer(object_json(origin, &location.bucket, &location.name, &record))
}

async fn begin_upload(
    State(plane): Shared,
    origin: Origin,
    Extension(caller): Extension<Caller>,
    Path(bucket): Path<String>,
    Query(query): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    plane.objects.writable(&caller, &bucket, None).await?;
    let locate =
        |metadata: &[u8]| Location::new(&bucket, &query.get("name").cloned().unwrap_or_else(|| name_in(metadata)));
    match text(&query, "uploadType") {
        "media" | "" => {
            let (location, mut upload) = (locate(&[])?, plane.objects.begin_upload().await?);
            upload.write_all(chunks(body)).await?;
            finish(&origin, upload, &location, &query).await
        }
        "multipart" => {
            let body = whole_body(body, MAX_MULTIPART_BYTES).await?;
            let parts = two_parts(header(&headers, "content-type"), &body);
            let (metadata, content) =
                parts.ok_or_else(|| Status::invalid_argument("The upload must have two MIME parts."))?;
            let (location, mut upload) = (locate(&metadata)?, plane.objects.begin_upload().await?);
            upload.write(&content).await?;
            finish(&origin, upload, &location, &query).await
        }
        "resumable" => {
            let (location, id) = (locate(&whole_body(body, MAX_METADATA_BYTES).await?)?, Uuid::new_v4());
            let announced = number("X-Upload-Content-Length", header(&headers, "x-upload-content-length"))?;
            plane.objects.check_size(announced.unwrap_or_default())?;
            plane.objects.resume_upload(id, 0, true).await?.suspend().await?;
            let query = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs([("name", &*location.name), ("upload_id", &id.to_string())])
                .extend_pairs(query.get_key_value("ifGenerationMatch"))
                .finish();
            Ok([(LOCATION, format!("{}/upload/storage/v1/b/{bucket}/o?{query}", origin.0))].into_response())
        }
        other => Err(broken("uploadType", other, "media, multipart or resumable").into()),
    }
}

async fn continue_upload(
    State(plane): Shared,
    origin: Origin,
    Extension(caller): Extension<Caller>,
    Path(bucket): Path<String>,
    Query(query): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    plane.objects.writable(&caller, &bucket, None).await?;
    let location = Location::new(&bucket, text(&query, "name"))?;
    // `bytes FIRST-LAST/TOTAL`, with a star for no bytes or for a total that is not known yet.
    let range = header(&headers, "content-range");
    let (span, total) = range.trim_start_matches("bytes ").split_once('/').unwrap_or(("0-", ""));
    let first = number::<u64>("Content-Range", span.split_once('-').map_or("", |(first, _)| first))?;
    let total = number::<u64>("Content-Range", total.trim_matches('*'))?;
    let mut upload = plane.objects.resume_upload(upload_id(text(&query, "upload_id"))?, 0, false).await?;
    // Any other piece is answered with where the next must start.
    let is_next = first == Some(upload.size);
    if is_next {
        upload.write_all(chunks(body)).await?;
    }
    if total == Some(upload.size) || (is_next && range.is_empty()) {
        return finish(&origin, upload, &location, &query).await;
    }
    let held = upload.size.checked_sub(1).map(|last| [(RANGE, format!("bytes=0-{last}"))]);
    upload.suspend().await?;
    Ok::<Response, _>((StatusCode::PERMANENT_REDIRECT, held, ()).into_response())
}

/// The metadata and the content. gcloud puts the boundary in single quotes and ends lines without a carriage return,
/// which MIME parsers refuse.
fn two_parts(content_type: &str, body: &Bytes) -> Option<(Bytes, Bytes)> {
    let boundary = content_type.split_once("boundary=")?.1.split(';').next()?.trim().trim_matches(['"', '\'']);
    let opening = format!("--{boundary}");
    let mut at = memmem::find(body, opening.as_bytes())? + opening.len();
    let newline = if body.get(at) == Some(&b'\r') { "\r\n" } else { "\n" };
    let (blank, closing) = (newline.repeat(2), format!("{newline}{opening}"));
    let mut part = || {
        let start = at + memmem::find(&body[at..], blank.as_bytes())? + blank.len();
        let end = start + memmem::find(&body[start..], closing.as_bytes())?;
        at = end + closing.len();
        Some(body.slice(start..end))
    };
    Some((part()?, part()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_keeps_its_own_line_ends() {
        for (newline, quote) in [("\n", "'"), ("\r\n", "\""), ("\r\n", "")] {
            for content in ["", "\n", "a\r\n", "\r", "\n\n--other\n"] {
                let lines =
                    ["--==b==", "Content-Type: a", "", "{}", "--==b==", "Content-Type: b", "", content, "--==b==--"];
                let (kind, body) =
                    (format!("multipart/related; boundary={quote}==b=={quote}"), Bytes::from(lines.join(newline)));
                assert_eq!(two_parts(&kind, &body), Some(("{}".into(), content.into())), "{body:?}");
                (0..body.len() - 2).for_each(|end| assert_eq!(two_parts(&kind, &body.slice(..end)), None));
            }
        }
    }
}
