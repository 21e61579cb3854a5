//! As much of Cloud Storage's XML API as drivers and executors need for `gs://`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use axum::routing::{any, get};
use axum::{Extension, Router};
use http::header::{CONTENT_TYPE, ETAG};
use http::{HeaderMap, Method, StatusCode};
use tonic::{Code, Status};
use uuid::Uuid;

use super::transfer::{
    Answer, chunks, delete, download, etag, header, number, page_size, text, time, upload_id, version_headers,
};
use super::{Parameters, whole_body};
use crate::access::Caller;
use crate::rules::broken;
use crate::storage::Location;
use crate::{Plane, Result, XML_API};

const MAX_PARTS: u32 = 10_000;
const MAX_PART_LIST_BYTES: usize = 2 << 20;

pub(super) fn routes(plane: &Arc<Plane>) -> Router {
    Router::new()
        .route(&format!("{XML_API}/{{bucket}}"), get(list))
        .route(&format!("{XML_API}/{{bucket}}/{{*name}}"), any(object))
        .with_state(plane.clone())
}

fn element(name: &str, text: &str) -> String {
    format!("<{name}>{}</{name}>", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

fn document(name: &str, content: &str) -> impl IntoResponse + use<> {
    (
        [(CONTENT_TYPE, "application/xml")],
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?><{name}>{content}</{name}>"),
    )
}

async fn list(
    State(plane): State<Arc<Plane>>,
    Extension(caller): Extension<Caller>,
    Path(bucket): Path<String>,
    Query(query): Query<Parameters>,
) -> Answer {
    match plane.objects.readable(&caller, &bucket).await {
        // A job looks before it writes, and its first write makes the bucket.
        Err(status) if status.code() == Code::NotFound => return Ok(document("ListBucketResult", "").into_response()),
        allowed => allowed?,
    };
    let after = query.get("start-after").map(|name| format!("{name}\0")).unwrap_or_default();
    let [prefix, delimiter, from] = ["prefix", "delimiter", "continuation-token"].map(|name| text(&query, name));
    let listing =
        plane.objects.list(&bucket, prefix, delimiter, from.max(&after), page_size(&query, "max-keys")?).await?;
    let mut content = String::new();
    for (name, record) in &listing.objects {
        let (key, modified) = (element("Key", name), time(record.update_time).to_rfc3339());
        let facts = format!("<Size>{}</Size><LastModified>{modified}</LastModified>", record.size);
        content += &format!("<Contents>{key}{facts}{}</Contents>", element("ETag", &etag(record)));
    }
    content.extend(
        listing.folders.iter().map(|folder| format!("<CommonPrefixes>{}</CommonPrefixes>", element("Prefix", folder))),
    );
    content.extend(listing.next.map(|next| element("NextContinuationToken", &next)));
    Ok(document("ListBucketResult", &content).into_response())
}

fn part_number(text: &str) -> Result<u32> {
    let part = text.trim().parse().ok().filter(|part| (1..=MAX_PARTS).contains(part));
    part.ok_or_else(|| broken("partNumber", text, format!("from 1 to {MAX_PARTS}")))
}

async fn object(
    State(plane): State<Arc<Plane>>,
    Extension(caller): Extension<Caller>,
    Path((bucket, name)): Path<(String, String)>,
    Query(query): Query<Parameters>,
    method: Method,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let (objects, location) = (&plane.objects, Location::new(&bucket, &name)?);
    if matches!(method, Method::GET | Method::HEAD) {
        objects.readable(&caller, &bucket).await?;
        return download(objects, &location, &headers).await;
    }
    objects.writable(&caller, &bucket, None).await?;
    if headers.contains_key("x-goog-copy-source") {
        return Err(Status::invalid_argument("Copying an object within the server is not supported.").into());
    }
    let if_generation = number("x-goog-if-generation-match", header(&headers, "x-goog-if-generation-match"))?;
    match (method, query.get("uploadId").map(|id| upload_id(id)).transpose()?) {
        (Method::PUT, None) => {
            let mut upload = objects.begin_upload().await?;
            upload.write_all(chunks(body)).await?;
            Ok(version_headers(&upload.finish(&location, false, if_generation).await?).into_response())
        }
        (Method::DELETE, None) => delete(objects, &location).await,
        (Method::POST, None) if query.contains_key("uploads") => {
            Ok(document("InitiateMultipartUploadResult", &element("UploadId", &Uuid::new_v4().to_string()))
                .into_response())
        }
        (Method::PUT, Some(id)) => {
            let number = part_number(text(&query, "partNumber"))?;
            let mut part = objects.resume_upload(id, number, true).await?;
            part.write_all(chunks(body)).await?;
            part.suspend().await?;
            Ok([(ETAG, format!("\"{number}\""))].into_response())
        }
        (Method::POST, Some(id)) => {
            let (parts, mut upload) = (whole_body(body, MAX_PART_LIST_BYTES).await?, objects.begin_upload().await?);
            for rest in String::from_utf8_lossy(&parts).split("<PartNumber>").skip(1) {
                upload.append_part(id, part_number(rest.split('<').next().unwrap_or_default())?).await?;
            }
            let record = upload.finish(&location, false, if_generation).await?;
            objects.drop_uploads(Some(id)).await?;
            let result = document("CompleteMultipartUploadResult", &element("ETag", &etag(&record)));
            Ok((version_headers(&record), result).into_response())
        }
        (Method::DELETE, Some(id)) => {
            Ok(objects.drop_uploads(Some(id)).await.map(|()| StatusCode::NO_CONTENT)?.into_response())
        }
        _ => Ok(StatusCode::METHOD_NOT_ALLOWED.into_response()),
    }
}
