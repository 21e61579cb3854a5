//! `fulmen sessions`.

use anyhow::Result;
use clap::{Args, Subcommand};
use fulmen_dataproc::v1::session::SessionConfig;
use fulmen_dataproc::v1::session_controller_client::SessionControllerClient as Sessions;
use fulmen_dataproc::v1::{
    CreateSessionRequest, DeleteSessionRequest, GetSessionRequest, ListSessionsRequest, Session, SparkConnectConfig,
    TerminateSessionRequest,
};
use prost_types::Duration;
use serde_json::Value;

use super::batches::COLUMNS;
use super::client::{Client, new_id};
use super::flags::{Listing, Serverless, Waiting, duration, name};
use super::print::{text, write};
use super::templates;

#[derive(Subcommand)]
pub enum Action {
    /// Start a session
    #[command(after_help = "Examples:\n  fulmen sessions create spark notebook")]
    Create {
        #[command(subcommand)]
        kind: Box<Kind>,
    },
    /// Show all about a session
    #[command(after_help = "Examples:\n  fulmen sessions describe notebook --format json")]
    Describe {
        #[arg(value_parser = name)]
        session: String,
    },
    /// List the sessions of the project and region
    #[command(after_help = "Examples:\n  fulmen sessions list --filter 'state = ACTIVE'")]
    List(Listing),
    /// End a session
    #[command(after_help = "Examples:\n  fulmen sessions terminate notebook")]
    Terminate(Target),
    /// End a session and forget it
    #[command(after_help = "Examples:\n  fulmen sessions delete notebook")]
    Delete(Target),
}

#[derive(Args)]
pub struct Target {
    /// The session's id
    #[arg(value_parser = name)]
    session: String,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(Subcommand)]
pub enum Kind {
    /// Start a Spark Connect server with executors, and print its URL
    #[command(after_help = "\
Examples:
  fulmen sessions create spark notebook --version 2.3 --properties spark.dataproc.engine=lightningEngine
  fulmen sessions create spark notebook --session-template fast --max-idle 1h")]
    Spark(Create),
}

#[derive(Args)]
pub struct Create {
    /// The session's id
    #[arg(value_parser = name)]
    session: String,
    /// The template with the settings that are not given here
    #[arg(long, alias = "session_template", value_name = "TEMPLATE")]
    session_template: Option<String>,
    /// End it when it has been idle for this long, as in 1h
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    max_idle: Option<Duration>,
    #[command(flatten)]
    serverless: Serverless,
}

impl Action {
    pub async fn run(self, client: &Client) -> Result<()> {
        let path = |id: &str| format!("{}/sessions/{id}", client.parent());
        let (operation, target, done) = match self {
            Self::Create { kind } => {
                let Kind::Spark(create) = *kind;
                return create.run(client).await;
            }
            Self::Describe { session } => {
                let session = call!(client, Sessions.get_session, GetSessionRequest { name: path(&session) }).await?;
                return client.print(&session, COLUMNS);
            }
            Self::List(ref listing) => {
                let page = |page_token| async move {
                    let (parent, filter, page_size) = (client.parent(), listing.filter.clone(), listing.page_size);
                    let request = ListSessionsRequest { parent, filter, page_size, page_token };
                    call!(client, Sessions.list_sessions, request)
                        .await
                        .map(|page| (page.sessions, page.next_page_token))
                };
                return client.print_list(&listing.collect(page).await?, COLUMNS);
            }
            Self::Terminate(target) => {
                client.confirm(&format!("End the session {}", target.session))?;
                let request = TerminateSessionRequest { name: path(&target.session), request_id: new_id() };
                (call!(client, Sessions.terminate_session, request).await?, target, "Terminated")
            }
            Self::Delete(target) => {
                client.confirm(&format!("End and delete the session {}", target.session))?;
                let request = DeleteSessionRequest { name: path(&target.session), request_id: new_id() };
                (call!(client, Sessions.delete_session, request).await?, target, "Deleted")
            }
        };
        client.finish(operation, target.waiting.is_async, &format!("{done} session {}", target.session)).await.map(drop)
    }
}

impl Create {
    async fn run(self, client: &Client) -> Result<()> {
        let (is_async, done) = (self.serverless.waiting.is_async, format!("Created session {}", self.session));
        let (runtime, environment, labels) = self.serverless.into_parts(self.max_idle);
        let session = Some(Session {
            name: format!("{}/sessions/{}", client.parent(), self.session),
            session_config: Some(SessionConfig::SparkConnectSession(SparkConnectConfig {})),
            session_template: self.session_template.map(|id| templates::path(client, &id)).unwrap_or_default(),
            runtime_config: Some(runtime),
            environment_config: Some(environment),
            labels,
            ..Default::default()
        });
        let request =
            CreateSessionRequest { parent: client.parent(), session, session_id: self.session, request_id: new_id() };
        let session = client.finish(call!(client, Sessions.create_session, request).await?, is_async, &done).await?;
        if is_async || client.format.is_some() {
            return Ok(());
        }
        write(&(connect_url(client, &session) + "\n"))
    }
}

/// A session that is not open to all is reached through the control plane, which routes by its UUID.
fn connect_url(client: &Client, session: &Value) -> String {
    let (published, plane) = (text(session, "runtimeInfo.endpoints.Spark Connect Server"), client.address());
    let routing = format!("/;session_id={}", text(session, "uuid"));
    match (plane.scheme_str(), plane.authority()) {
        (Some("https"), Some(authority)) => format!("sc://{authority}{routing};use_ssl=true"),
        _ if plane.port().is_some_and(|port| published.ends_with(&format!(":{port}"))) => published + &routing,
        _ => published,
    }
}
