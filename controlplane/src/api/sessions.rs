//! `SessionController`.

use std::collections::BTreeMap;

use fulmen_dataproc::longrunning::Operation;
use fulmen_dataproc::records::SessionRecord;
use fulmen_dataproc::v1::session::{SessionConfig, State};
use fulmen_dataproc::v1::session_controller_server::SessionController;
use fulmen_dataproc::v1::*;
use prost::Message;
use tonic::{Request, Status};
use uuid::Uuid;

use super::change::Change;
use super::listing::{Listed, Query, time_value};
use super::{Api, Reply, found, open, reply, traceparent, vacant, wrong_state};
use crate::Result;
use crate::access::{Caller, Role};
use crate::rules::serverless::{TIER, Use};
use crate::rules::{self, Checked, names, required};
use crate::state::{Id, Resource, now};

impl Listed for SessionRecord {
    const FIELDS: &[&str] = &["session_id", "session_uuid", "state", "create_time"];
    const ORDER: &str = "create_time desc";

    fn values(&self, id: &Id, field: &str) -> Vec<String> {
        match field {
            "sessionid" => vec![id.name.clone()],
            "sessionuuid" => vec![self.uuid().into()],
            "state" => vec![self.state().as_str_name().into()],
            _ => time_value(self.session.as_ref().and_then(|session| session.create_time)),
        }
    }

    fn labelled(&self) -> Option<&BTreeMap<String, String>> {
        self.labels()
    }
}

/// Whether it was still to be ended.
pub(super) fn terminate(record: &mut SessionRecord) -> bool {
    matches!(record.state(), State::Creating | State::Active)
        .then(|| record.set_state(State::Terminating, ""))
        .is_some()
}

impl Api {
    /// The session, with its template's values for what it leaves open.
    async fn with_template(&self, caller: &Caller, id: &Id, session: Session) -> Result<Session> {
        let template = match &session.session_template {
            name if name.is_empty() => return Ok(session),
            name if !name.contains('/') => names::id(&id.project, &id.region, name)?,
            // It may be a whole URL. Templates hold secrets, so a session gets only those that its creator may edit.
            name => caller.reach_path::<SessionTemplate>(Role::Editor, &name[name.find("projects/").unwrap_or(0)..])?,
        };
        let mut template = self.load::<SessionTemplate>(&template).await?;
        template.runtime_config.get_or_insert_default().properties.remove(TIER);
        let mut merged = Session {
            labels: template.labels,
            runtime_config: template.runtime_config,
            environment_config: template.environment_config,
            session_config: template.session_config.map(|config| match config {
                session_template::SessionConfig::JupyterSession(config) => SessionConfig::JupyterSession(config),
                session_template::SessionConfig::SparkConnectSession(config) => {
                    SessionConfig::SparkConnectSession(config)
                }
            }),
            ..Session::default()
        };
        merged.merge(&*session.encode_to_vec()).map_err(|error| Status::internal(error.to_string()))?;
        Ok(merged)
    }
}

#[tonic::async_trait]
impl SessionController for Api {
    async fn create_session(&self, request: Request<CreateSessionRequest>) -> Reply<Operation> {
        let (caller, request) = open(request);
        let ((project, region), name) =
            (names::split_parent(&request.parent)?, names::or_generated(&request.session_id));
        names::check_serverless("sessionId", &name)?;
        let id = caller.reach(Role::Editor, project, region, &name)?;
        let mut change = Change::new(&id, "CREATE", &request.request_id)?;
        let given = self.with_template(&caller, &id, required("session", request.session)?).await?;
        names::check_labels(&given.labels)?;
        let kind = Use::Session { is_jupyter: matches!(given.session_config, Some(SessionConfig::JupyterSession(_))) };
        let (mut runtime, environment) = (given.runtime_config.unwrap_or_default(), given.environment_config);
        let Checked { mut workload, warnings } =
            rules::serverless::check(&name, kind, &mut runtime, environment.as_ref())?;

        let uuid = Uuid::new_v4().to_string();
        workload.folder_uri =
            self.serverless_folder(&caller, &id, environment.as_ref(), &format!("sessions/{uuid}")).await?;
        change.warnings = warnings;
        let session = Session {
            name: id.path::<SessionRecord>(),
            uuid,
            create_time: Some(now()),
            creator: caller.name,
            user: given.user,
            labels: given.labels,
            session_template: given.session_template,
            session_config: given.session_config.or(Some(SessionConfig::SparkConnectSession(SparkConnectConfig {}))),
            runtime_config: Some(runtime),
            environment_config: Some(environment.unwrap_or_default()),
            runtime_info: Some(RuntimeInfo::default()),
            ..Session::default()
        };
        let mut record = SessionRecord {
            session: Some(session),
            workload: Some(workload),
            traceparent: traceparent(),
            ..SessionRecord::default()
        };
        record.set_state(State::Creating, "");
        self.operate(change, |old| vacant(&id, old).map(|()| record.clone())).await
    }

    async fn get_session(&self, request: Request<GetSessionRequest>) -> Reply<Session> {
        let (caller, request) = open(request);
        let id = caller.reach_path::<SessionRecord>(Role::Viewer, &request.name)?;
        reply(self.load::<SessionRecord>(&id).await?.session.unwrap_or_default())
    }

    async fn list_sessions(&self, request: Request<ListSessionsRequest>) -> Reply<ListSessionsResponse> {
        let (caller, request) = open(request);
        let place = names::split_parent(&request.parent)?;
        let query = Query::new::<SessionRecord>(place, &request.filter, request.page_size, &request.page_token)?;
        let (records, next_page_token) = self.page::<SessionRecord>(&caller, query).await?;
        reply(ListSessionsResponse {
            sessions: records.into_iter().filter_map(|record| record.session).collect(),
            next_page_token,
        })
    }

    async fn terminate_session(&self, request: Request<TerminateSessionRequest>) -> Reply<Operation> {
        let (caller, request) = open(request);
        let id = caller.reach_path::<SessionRecord>(Role::Editor, &request.name)?;
        let apply = |old| {
            let mut record = found(&id, old)?;
            match !terminate(&mut record) && record.state() == State::Failed {
                true => Err(wrong_state::<SessionRecord>(&id, "FAILED", "must be ACTIVE to be terminated")),
                false => Ok(record),
            }
        };
        self.operate(Change::new(&id, "TERMINATE", &request.request_id)?, apply).await
    }

    async fn delete_session(&self, request: Request<DeleteSessionRequest>) -> Reply<Operation> {
        let (caller, request) = open(request);
        let id = caller.reach_path::<SessionRecord>(Role::Editor, &request.name)?;
        let mut ended = None;
        let apply = |old| {
            let mut record = SessionRecord { deleting: true, ..found(&id, old)? };
            terminate(&mut record);
            ended = record.workload.clone().filter(|_| record.state() != State::Terminating);
            Ok(record)
        };
        let operation = self.operate(Change::new(&id, "DELETE", &request.request_id)?, apply).await?;
        self.delete_output(ended.as_ref()).await;
        Ok(operation)
    }
}
