//! `SessionTemplateController`.

use std::collections::BTreeMap;

use fulmen_console::redact;
use fulmen_dataproc::v1::session_template::SessionConfig;
use fulmen_dataproc::v1::session_template_controller_server::SessionTemplateController;
use fulmen_dataproc::v1::*;
use prost::Message;
use tonic::Request;
use uuid::Uuid;

use super::listing::{Listed, Query, time_value};
use super::{Api, Reply, found, open, reply, vacant};
use crate::Result;
use crate::access::{Caller, Role};
use crate::rules::serverless::Use;
use crate::rules::{self, broken, names, required};
use crate::state::{Id, Record, now};
use crate::store::Transaction;

impl Listed for SessionTemplate {
    const FIELDS: &[&str] = &["name", "create_time"];
    const ORDER: &str = "name";

    fn values(&self, id: &Id, field: &str) -> Vec<String> {
        if field == "name" { vec![self.name.clone(), id.name.clone()] } else { time_value(self.create_time) }
    }

    fn labelled(&self) -> Option<&BTreeMap<String, String>> {
        Some(&self.labels)
    }
}

/// A template is stored as it was given, so that it can be exported, edited and imported.
fn check(id: &Id, template: &SessionTemplate) -> Result<()> {
    names::check_template(&id.name)?;
    names::check_labels(&template.labels)?;
    let kind = Use::Template { is_jupyter: matches!(template.session_config, Some(SessionConfig::JupyterSession(_))) };
    let mut runtime = template.runtime_config.clone().unwrap_or_default();
    rules::serverless::check(&id.name, kind, &mut runtime, template.environment_config.as_ref()).map(drop)
}

/// Only those who may edit it see its secrets.
fn shown_to(caller: &Caller, mut template: SessionTemplate) -> SessionTemplate {
    if caller.reach_path::<SessionTemplate>(Role::Editor, &template.name).is_err() {
        let properties = template.runtime_config.iter_mut().flat_map(|runtime| &mut runtime.properties);
        properties.for_each(|(key, value)| *value = redact::value(key, value));
    }
    template
}

#[tonic::async_trait]
impl SessionTemplateController for Api {
    async fn create_session_template(&self, request: Request<CreateSessionTemplateRequest>) -> Reply<SessionTemplate> {
        let (caller, request) = open(request);
        let ((project, region), given) =
            (names::split_parent(&request.parent)?, required("sessionTemplate", request.session_template)?);
        let id = caller.reach(Role::Editor, project, region, given.name.rsplit('/').next().unwrap_or_default())?;
        if given.name != id.name && names::parse(SessionTemplate::KIND, &given.name)? != id {
            return Err(broken("name", &given.name, format!("under {}", request.parent)));
        }
        check(&id, &given)?;
        let (name, uuid, time) = (id.path::<SessionTemplate>(), Uuid::new_v4().to_string(), Some(now()));
        let template =
            SessionTemplate { name, uuid, creator: caller.name, create_time: time, update_time: time, ..given };
        let key = id.key::<SessionTemplate>();
        let is_new =
            self.0.state.commit(Transaction::default().expect(&key, 0).put(&key, template.encode_to_vec())).await?;
        vacant(&id, (!is_new).then(SessionTemplate::default))?;
        reply(template)
    }

    async fn update_session_template(&self, request: Request<UpdateSessionTemplateRequest>) -> Reply<SessionTemplate> {
        let (caller, request) = open(request);
        let given = required("sessionTemplate", request.session_template)?;
        let id = caller.reach_path::<SessionTemplate>(Role::Editor, &given.name)?;
        check(&id, &given)?;
        let replace = |stored: &mut SessionTemplate| {
            let SessionTemplate { name, uuid, creator, create_time, .. } = std::mem::take(stored);
            *stored = SessionTemplate { name, uuid, creator, create_time, update_time: Some(now()), ..given.clone() };
            true
        };
        reply(found(&id, self.0.state.update(&id, replace).await?)?)
    }

    async fn get_session_template(&self, request: Request<GetSessionTemplateRequest>) -> Reply<SessionTemplate> {
        let (caller, request) = open(request);
        let id = caller.reach_path::<SessionTemplate>(Role::Viewer, &request.name)?;
        reply(shown_to(&caller, self.load(&id).await?))
    }

    async fn list_session_templates(
        &self,
        request: Request<ListSessionTemplatesRequest>,
    ) -> Reply<ListSessionTemplatesResponse> {
        let (caller, request) = open(request);
        let place = names::split_parent(&request.parent)?;
        let query = Query::new::<SessionTemplate>(place, &request.filter, request.page_size, &request.page_token)?;
        let (templates, next_page_token) = self.page(&caller, query).await?;
        let session_templates = templates.into_iter().map(|template| shown_to(&caller, template)).collect();
        reply(ListSessionTemplatesResponse { session_templates, next_page_token })
    }

    async fn delete_session_template(&self, request: Request<DeleteSessionTemplateRequest>) -> Reply<()> {
        let (caller, request) = open(request);
        let id = caller.reach_path::<SessionTemplate>(Role::Editor, &request.name)?;
        found(&id, self.0.state.remove(&id, |_: &SessionTemplate| true).await?)?;
        reply(())
    }
}
