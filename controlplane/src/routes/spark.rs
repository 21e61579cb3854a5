//! Passes Spark Connect calls on to the session whose UUID is their `session_id`.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::BytesMut;
use fulmen_dataproc::records::{Driver, SessionRecord};
use fulmen_dataproc::v1::session;
use futures::{StreamExt, TryStreamExt};
use http::header::AUTHORIZATION;
use parking_lot::Mutex;
use tonic::Status;
use tonic::transport::Channel;
use tower::ServiceExt;

use super::internal;
use super::rest::FRAME_HEAD;
use crate::access::{Caller, Role};
use crate::state::{Id, Resource};
use crate::{Plane, Result};

/// Every request starts with its session's id: field 1, of 36 bytes.
const ID_HEAD: [u8; 2] = [0x0a, 36];
const ID_END: usize = FRAME_HEAD + 2 + 36;
const MAX_REMEMBERED: usize = 1024;

pub(super) struct SparkRelay {
    plane: Arc<Plane>,
    /// By UUID, where a session is stored and the way to the master that it last had.
    known: Mutex<HashMap<String, (Id, Driver, Channel)>>,
}

impl SparkRelay {
    /// Each request must have its [`Caller`].
    pub fn routes(plane: &Arc<Plane>) -> Router {
        let relay = Arc::new(Self { plane: plane.clone(), known: Mutex::default() });
        let serve = |State(relay): State<Arc<Self>>, request: Request| async move {
            relay.pass_on(request).await.unwrap_or_else(Status::into_http)
        };
        Router::new().route("/spark.connect.SparkConnectService/{method}", post(serve).with_state(relay))
    }

    async fn pass_on(&self, request: Request) -> Result<Response> {
        let (mut request, body) = request.into_parts();
        let caller = request.extensions.remove::<Caller>().unwrap_or_default();
        caller.require_token()?;
        let (mut rest, mut start) = (body.into_data_stream(), BytesMut::new());
        while start.len() < ID_END
            && let Some(chunk) = rest.try_next().await.map_err(internal)?
        {
            start.extend_from_slice(&chunk);
        }
        let uuid = start.get(FRAME_HEAD..ID_END).and_then(|field| field.strip_prefix(&ID_HEAD)).unwrap_or_default();
        let (driver, channel) = self.master(&caller, &String::from_utf8_lossy(uuid)).await?;

        request.headers.remove(AUTHORIZATION);
        if !driver.token.is_empty() {
            request.headers.insert(AUTHORIZATION, format!("Bearer {}", driver.token).parse().map_err(internal)?);
        }
        let body = Body::from_stream(futures::stream::iter([Ok(start.freeze())]).chain(rest));
        let response = channel.oneshot(http::Request::from_parts(request, tonic::body::Body::new(body))).await;
        Ok(response.map_err(|error| Status::unavailable(fulmen_net::root_cause(&error)))?.into_response())
    }

    async fn master(&self, caller: &Caller, uuid: &str) -> Result<(Driver, Channel)> {
        let (state, known) = (&self.plane.state, self.known.lock().get(uuid).cloned());
        let candidates = match &known {
            Some((id, ..)) => Vec::from_iter(state.get::<SessionRecord>(id).await?.map(|record| (id.clone(), record))),
            None => state.list::<SessionRecord>().await?,
        };
        let Some((id, record)) = candidates.into_iter().find(|(_, record)| record.uuid() == uuid) else {
            let hint = "Connect to sc://HOST:PORT/;session_id=UUID, with the uuid that describing the session shows";
            return Err(Status::not_found(format!("No session has the UUID '{uuid}'. {hint}.")));
        };
        caller.require(Role::Editor, &id.project)?;
        let driver = match (record.state(), record.driver) {
            (session::State::Active, Some(driver)) => driver,
            (session::State::Active | session::State::Creating, _) => {
                return Err(Status::unavailable("The session's master is starting."));
            }
            (state, _) => return Err(Status::failed_precondition(format!("The session is {}.", state.as_str_name()))),
        };
        if let Some((_, _, channel)) = known.filter(|(_, last, _)| *last == driver) {
            return Ok((driver, channel));
        }
        let (channel, mut known) = (crate::nodes::connect(&driver)?, self.known.lock());
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        known.insert(uuid.to_owned(), (id, driver.clone(), channel.clone()));
        Ok((driver, channel))
    }
}
