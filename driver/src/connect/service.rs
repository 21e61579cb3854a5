//! The RPCs of Spark Connect.

use std::sync::Arc;

use fulmen_common::{Error, Result};
use fulmen_session::off_thread;
use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::{Request, Response, Status, Streaming};
use uuid::Uuid;

use super::activity::Busy;
use super::conditions::{NOT_REATTACHABLE, OPERATION_NOT_FOUND, invalid_plan, required};
use super::generated::spark_connect_service_server::SparkConnectService;
use super::operation::{Operation, Reader};
use super::proto::execute_plan_request::request_option::RequestOption;
use super::proto::get_status_response::OperationStatus;
use super::proto::get_status_response::operation_status::OperationState;
use super::proto::interrupt_request::{Interrupt, InterruptType};
use super::proto::release_execute_request::Release;
use super::recording::Recording;
use super::sessions::{Client, SessionKey, Sessions, check_uuid};
use super::status::{to_details, to_status};
use super::{analyze, artifacts, config, execute, proto};

/// How PySpark introduces itself.
const PYSPARK: &str = "_SPARK_CONNECT_PYTHON";

type Reply<T> = Result<Response<T>, Status>;
type Responses = BoxStream<'static, Result<proto::ExecutePlanResponse, Status>>;

pub struct Service {
    sessions: Arc<Sessions>,
}

impl Service {
    pub fn new(sessions: Arc<Sessions>) -> Self {
        Self { sessions }
    }
}

fn refuse(error: Error) -> Status {
    to_status(&error, || None)
}

/// The session that a request names. Every request type has these fields, but no trait says so.
macro_rules! client {
    ($service:ident.$lookup:ident($request:ident)) => {{
        let key = SessionKey::new($request.user_context.as_ref(), &$request.session_id);
        $service.sessions.$lookup(key, $request.client_observed_server_side_session_id.as_deref()).map_err(refuse)?
    }};
}

/// A response with the given fields and the session's ids.
macro_rules! reply {
    ($client:ident, $type:ident { $($fields:tt)* }) => {
        Ok(Response::new(proto::$type {
            session_id: $client.id.clone(),
            server_side_session_id: $client.server_id.clone(),
            $($fields)*
        }))
    };
}

/// Holds an operation for as long as its response stream lives.
struct Attachment {
    client: Arc<Client>,
    operation: Arc<Operation>,
    reader: Reader,
    _busy: Busy,
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if self.operation.reattachable {
            self.operation.detach(self.reader);
        } else {
            self.client.release(&self.operation.id);
        }
    }
}

fn attach(client: Arc<Client>, operation: Arc<Operation>, last_response_id: Option<&str>) -> Reply<Responses> {
    let reader = operation.attach(last_response_id).map_err(refuse)?;
    let attachment = Attachment { client, operation, reader, _busy: Busy::begin() };
    let responses = futures::stream::try_unfold(attachment, |attachment| async move {
        let next = attachment.operation.next(attachment.reader).await;
        Ok(next.map_err(|error| attachment.client.status_of(&error))?.map(|response| (response, attachment)))
    });
    Ok(Response::new(responses.boxed()))
}

#[tonic::async_trait]
impl SparkConnectService for Service {
    type ExecutePlanStream = Responses;
    type ReattachExecuteStream = Responses;

    async fn execute_plan(&self, request: Request<proto::ExecutePlanRequest>) -> Reply<Responses> {
        let (metadata, _, request) = request.into_parts();
        let client = client!(self.find_or_open(request));
        let plan = required(request.plan.and_then(|plan| plan.op_type), "plan").map_err(refuse)?;
        let id = request.operation_id.unwrap_or_else(|| Uuid::new_v4().to_string());
        check_uuid(&id).map_err(refuse)?;
        let (mut reattachable, mut chunked) = (false, false);
        for option in request.request_options.into_iter().filter_map(|option| option.request_option) {
            match option {
                RequestOption::ReattachOptions(options) => reattachable = options.reattachable,
                RequestOption::ResultChunkingOptions(options) => chunked = options.allow_arrow_batch_chunking,
                RequestOption::Extension(_) => {}
            }
        }
        let operation = Arc::new(Operation::new(id, request.tags, reattachable));
        client.register(operation.clone()).map_err(refuse)?;
        let keeps_queries = request.client_type.is_some_and(|client| client.starts_with(PYSPARK));
        let recording = Recording::begin(&client, &operation, &plan, &metadata);
        let execution = execute::Execution {
            client: client.clone(),
            operation: operation.clone(),
            recording,
            chunked,
            keeps_queries,
        };
        tokio::spawn(execution.run(plan));
        attach(client, operation, None)
    }

    async fn reattach_execute(&self, request: Request<proto::ReattachExecuteRequest>) -> Reply<Responses> {
        let request = request.into_inner();
        let client = client!(self.find(request));
        let id = &request.operation_id;
        match client.operation(id) {
            Some(operation) if operation.reattachable => attach(client, operation, request.last_response_id.as_deref()),
            Some(_) => Err(refuse(NOT_REATTACHABLE.error(format!("The operation {id} is not reattachable.")))),
            None => Err(refuse(OPERATION_NOT_FOUND.error(format!("There is no operation {id}.")))),
        }
    }

    async fn release_execute(
        &self,
        request: Request<proto::ReleaseExecuteRequest>,
    ) -> Reply<proto::ReleaseExecuteResponse> {
        let request = request.into_inner();
        let key = SessionKey::new(request.user_context.as_ref(), &request.session_id);
        // Clients release in the background, so this may well arrive after the session's end.
        let Ok(client) = self.sessions.find(key, None) else {
            let session_id = request.session_id;
            return Ok(Response::new(proto::ReleaseExecuteResponse { session_id, ..Default::default() }));
        };
        let operation = client.operation(&request.operation_id);
        match (&operation, required(request.release, "kind of release").map_err(refuse)?) {
            (None, _) => {}
            (Some(operation), Release::ReleaseAll(_)) => client.release(&operation.id),
            (Some(operation), Release::ReleaseUntil(until)) => {
                operation.release_until(&until.response_id).map_err(refuse)?;
            }
        }
        reply!(client, ReleaseExecuteResponse { operation_id: operation.map(|operation| operation.id.clone()) })
    }

    async fn analyze_plan(&self, request: Request<proto::AnalyzePlanRequest>) -> Reply<proto::AnalyzePlanResponse> {
        let request = request.into_inner();
        let client = client!(self.find_or_open(request));
        let question = required(request.analyze, "analysis").map_err(refuse)?;
        let answer = analyze::answer(client.clone(), question).await.map_err(|error| client.status_of(&error))?;
        reply!(client, AnalyzePlanResponse { result: Some(answer) })
    }

    async fn config(&self, request: Request<proto::ConfigRequest>) -> Reply<proto::ConfigResponse> {
        let request = request.into_inner();
        let client = client!(self.find_or_open(request));
        let operation = required(request.operation.and_then(|operation| operation.op_type), "operation");
        let outcome = operation.and_then(|operation| config::apply(&client.session, operation));
        let config::Outcome { pairs, warnings } = outcome.map_err(|error| client.status_of(&error))?;
        reply!(client, ConfigResponse { pairs, warnings })
    }

    async fn interrupt(&self, request: Request<proto::InterruptRequest>) -> Reply<proto::InterruptResponse> {
        let request = request.into_inner();
        let client = client!(self.find_or_open(request));
        let mut operations = client.operations();
        match (request.interrupt_type(), &request.interrupt) {
            (InterruptType::All, _) => {}
            (InterruptType::Tag, Some(Interrupt::OperationTag(tag))) => operations.retain(|op| op.tags.contains(tag)),
            (InterruptType::OperationId, Some(Interrupt::OperationId(id))) => operations.retain(|op| op.id == *id),
            _ => return Err(refuse(invalid_plan("it does not say what to interrupt"))),
        }
        operations.retain(|operation| operation.interrupt());
        reply!(client, InterruptResponse { interrupted_ids: operations.iter().map(|op| op.id.clone()).collect() })
    }

    async fn release_session(
        &self,
        request: Request<proto::ReleaseSessionRequest>,
    ) -> Reply<proto::ReleaseSessionResponse> {
        let proto::ReleaseSessionRequest { session_id, user_context, allow_reconnect, .. } = request.into_inner();
        let client = self.sessions.close(SessionKey::new(user_context.as_ref(), &session_id), allow_reconnect);
        let server_side_session_id = client.map(|client| client.server_id.clone()).unwrap_or_default();
        Ok(Response::new(proto::ReleaseSessionResponse { session_id, server_side_session_id }))
    }

    async fn fetch_error_details(
        &self,
        request: Request<proto::FetchErrorDetailsRequest>,
    ) -> Reply<proto::FetchErrorDetailsResponse> {
        let request = request.into_inner();
        let client = client!(self.find(request));
        let error = client.long_error(&request.error_id);
        let (root_error_idx, errors) = (error.as_ref().map(|_| 0), error.iter().map(to_details).collect());
        reply!(client, FetchErrorDetailsResponse { root_error_idx, errors })
    }

    async fn clone_session(&self, request: Request<proto::CloneSessionRequest>) -> Reply<proto::CloneSessionResponse> {
        let request = request.into_inner();
        let client = client!(self.find_or_open(request));
        let id = request.new_session_id.unwrap_or_else(|| Uuid::new_v4().to_string());
        let key = SessionKey::new(request.user_context.as_ref(), &id);
        let new_server_side_session_id = self.sessions.open_copy(key, &client).map_err(refuse)?.server_id.clone();
        reply!(client, CloneSessionResponse { new_session_id: id, new_server_side_session_id })
    }

    async fn get_status(&self, request: Request<proto::GetStatusRequest>) -> Reply<proto::GetStatusResponse> {
        let request = request.into_inner();
        let client = client!(self.find(request));
        let known = client.operation_states();
        let state_of = |id: String| {
            let state = known.iter().find(|(known, _)| *known == id).map_or(OperationState::Unknown, |found| found.1);
            (id, state)
        };
        let states = match request.operation_status.map(|request| request.operation_ids) {
            None => Vec::new(),
            Some(ids) if ids.is_empty() => known,
            Some(ids) => ids.into_iter().map(state_of).collect(),
        };
        let status = |(operation_id, state)| OperationStatus { operation_id, state: state as i32, extensions: vec![] };
        let operation_statuses = states.into_iter().map(status).collect();
        reply!(client, GetStatusResponse { operation_statuses, extensions: Vec::new() })
    }

    async fn add_artifacts(
        &self,
        request: Request<Streaming<proto::AddArtifactsRequest>>,
    ) -> Reply<proto::AddArtifactsResponse> {
        let (mut messages, mut receiver) = (request.into_inner(), artifacts::Receiver::default());
        let first = required(messages.message().await?, "artifact").map_err(refuse)?;
        let (client, mut next) = (client!(self.find_or_open(first)), Some(first));
        while let Some(message) = next {
            let session = client.session.clone();
            let receive = move || receiver.receive(&session, message.payload).map(|()| receiver);
            receiver = off_thread(receive).await.map_err(refuse)?;
            next = messages.message().await?;
        }
        reply!(client, AddArtifactsResponse { artifacts: receiver.finish().map_err(refuse)? })
    }

    async fn artifact_status(
        &self,
        request: Request<proto::ArtifactStatusesRequest>,
    ) -> Reply<proto::ArtifactStatusesResponse> {
        let request = request.into_inner();
        let client = client!(self.find_or_open(request));
        let status = |name: String| {
            let exists = client.session.artifact(&name).is_some();
            (name, proto::artifact_statuses_response::ArtifactStatus { exists })
        };
        reply!(client, ArtifactStatusesResponse { statuses: request.names.into_iter().map(status).collect() })
    }
}
