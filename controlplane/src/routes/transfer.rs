//! What Cloud Storage's JSON and XML APIs have in common.

use std::ops::Range;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use fulmen_dataproc::records::ObjectRecord;
use futures::{Stream, TryStreamExt};
use http::header::{ACCEPT_RANGES, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, IF_MATCH, RANGE};
use http::{HeaderMap, StatusCode};
use prost_types::Timestamp;
use tonic::{Code, Status};
use uuid::Uuid;

use super::{Parameters, Refusal};
use crate::Result;
use crate::rules::broken;
use crate::storage::{Location, Objects};

const MAX_PAGE: usize = 1000;

/// An error of either API. Cloud Storage answers an unmet condition with 412.
pub(super) struct StorageRefusal(Status);

impl From<Status> for StorageRefusal {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for StorageRefusal {
    fn into_response(self) -> Response {
        match self.0.code() {
            Code::AlreadyExists => Refusal(self.0).with_code(StatusCode::PRECONDITION_FAILED),
            _ => Refusal(self.0).into_response(),
        }
    }
}

pub(super) type Answer = Result<Response, StorageRefusal>;

pub(super) fn text<'a>(parameters: &'a Parameters, name: &str) -> &'a str {
    parameters.get(name).map_or("", String::as_str)
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// None for empty text.
pub(super) fn number<T: std::str::FromStr>(name: &str, text: &str) -> Result<Option<T>> {
    (!text.is_empty()).then(|| text.parse().map_err(|_| broken(name, text, "a whole number"))).transpose()
}

pub(super) fn page_size(parameters: &Parameters, name: &str) -> Result<usize> {
    Ok(number(name, text(parameters, name))?.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE))
}

pub(super) fn upload_id(text: &str) -> Result<Uuid> {
    text.parse().map_err(|_| broken("The upload's id", text, "one that this server gave"))
}

pub(super) fn time(time: Option<Timestamp>) -> DateTime<Utc> {
    time.and_then(|time| DateTime::from_timestamp(time.seconds, time.nanos.unsigned_abs())).unwrap_or_default()
}

pub(super) fn chunks(body: Body) -> impl Stream<Item = Result<Bytes>> {
    body.into_data_stream().map_err(|_| Status::invalid_argument("The upload was cut off."))
}

pub(super) fn etag(record: &ObjectRecord) -> String {
    format!("\"{}\"", record.generation)
}

pub(super) fn version_headers(record: &ObjectRecord) -> [(&'static str, String); 3] {
    let modified = time(record.update_time).format("%a, %d %b %Y %H:%M:%S GMT").to_string();
    [("etag", etag(record)), ("x-goog-generation", record.generation.to_string()), ("last-modified", modified)]
}

/// What `Range` asks for, cut to the object. It is empty if it lies outside, and none if it is not one range of bytes.
fn asked_range(header: &str, size: u64) -> Option<Range<u64>> {
    match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", length) => Some(size.saturating_sub(length.parse().ok()?)..size),
        (first, "") => Some(first.parse().ok()?..size),
        (first, last) => Some(first.parse().ok()?..last.parse::<u64>().ok()?.saturating_add(1).min(size)),
    }
}

/// An object's bytes. No browser shows them as a page, which would have this server's origin.
pub(super) async fn download(objects: &Objects, location: &Location, headers: &HeaderMap) -> Answer {
    let object = objects.open(location).await?.ok_or_else(|| location.missing())?;
    let (size, version) = (object.record.size, version_headers(&object.record));
    if !["", "*", &etag(&object.record)].contains(&header(headers, IF_MATCH.as_str())) {
        return Err(Status::already_exists(format!("{location} has been replaced.")).into());
    }
    let asked = asked_range(header(headers, RANGE.as_str()), size).filter(|_| size > 0);
    if asked.as_ref().is_some_and(Range::is_empty) {
        return Ok((StatusCode::RANGE_NOT_SATISFIABLE, [(CONTENT_RANGE, format!("bytes */{size}"))]).into_response());
    }
    let code = if asked.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let part = asked.as_ref().map(|range| [(CONTENT_RANGE, format!("bytes {}-{}/{size}", range.start, range.end - 1))]);
    let range = asked.unwrap_or(0..size);
    let kind =
        [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment"), (ACCEPT_RANGES, "bytes")];
    let length = [(CONTENT_LENGTH, range.end - range.start)];
    Ok((code, version, part, kind, length, Body::from_stream(object.range(range).await?)).into_response())
}

pub(super) async fn delete(objects: &Objects, location: &Location) -> Answer {
    match objects.delete(location).await? {
        true => Ok(StatusCode::NO_CONTENT.into_response()),
        false => Err(location.missing().into()),
    }
}
