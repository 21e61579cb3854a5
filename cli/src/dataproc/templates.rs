//! `fulmen session-templates`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use fulmen_dataproc::v1::session_template_controller_client::SessionTemplateControllerClient as Templates;
use fulmen_dataproc::v1::{
    CreateSessionTemplateRequest, DeleteSessionTemplateRequest, GetSessionTemplateRequest, ListSessionTemplatesRequest,
    SessionTemplate, UpdateSessionTemplateRequest,
};
use prost::Name;
use prost_reflect::DynamicMessage;

use super::batches;
use super::client::Client;
use super::flags::{Listing, name};
use super::print::{Columns, descriptor, to_json, write};

/// A template has no state.
const COLUMNS: Columns = batches::COLUMNS.split_at(4).0;

#[derive(Subcommand)]
pub enum Action {
    /// Create or replace a template from JSON, as `export` prints it
    #[command(after_help = "Examples:\n  fulmen session-templates import fast --source template.json")]
    Import {
        #[command(flatten)]
        target: Target,
        /// The file to read, instead of standard input
        #[arg(long, value_name = "FILE")]
        source: Option<PathBuf>,
    },
    /// Print a template's settings as JSON
    #[command(after_help = "Examples:\n  fulmen session-templates export fast > template.json")]
    Export(Target),
    /// Show all about a template
    #[command(after_help = "Examples:\n  fulmen session-templates describe fast")]
    Describe(Target),
    /// List the templates of the project and region
    #[command(after_help = "Examples:\n  fulmen session-templates list")]
    List(Listing),
    /// Delete a template
    #[command(after_help = "Examples:\n  fulmen session-templates delete fast")]
    Delete(Target),
}

#[derive(Args)]
pub struct Target {
    /// The template's id
    #[arg(value_parser = name)]
    template: String,
}

/// Of a template's id, or of its whole name.
pub fn path(client: &Client, id: &str) -> String {
    if id.contains('/') { id.to_owned() } else { format!("{}/sessionTemplates/{id}", client.parent()) }
}

async fn get(client: &Client, id: &str) -> Result<SessionTemplate> {
    call!(client, Templates.get_session_template, GetSessionTemplateRequest { name: path(client, id) }).await
}

impl Action {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Import { target: Target { template: id }, source } => {
                let template = SessionTemplate { name: path(client, &id), ..read(source)? };
                let (parent, session_template) = (client.parent(), Some(template));
                let template = if get(client, &id).await.is_ok() {
                    call!(client, Templates.update_session_template, UpdateSessionTemplateRequest { session_template })
                        .await?
                } else {
                    call!(
                        client,
                        Templates.create_session_template,
                        CreateSessionTemplateRequest { parent, session_template }
                    )
                    .await?
                };
                eprintln!("Imported template {id}.");
                client.print_if_asked(&to_json(&template)?)
            }
            Self::Export(Target { template }) => {
                let SessionTemplate { labels, runtime_config, environment_config, description, session_config, .. } =
                    get(client, &template).await?;
                let settings = SessionTemplate {
                    labels,
                    runtime_config,
                    environment_config,
                    description,
                    session_config,
                    ..Default::default()
                };
                write(&format!("{:#}\n", to_json(&settings)?))
            }
            Self::Describe(Target { template }) => client.print(&get(client, &template).await?, COLUMNS),
            Self::List(ref listing) => {
                let page = |page_token| async move {
                    let (parent, filter, page_size) = (client.parent(), listing.filter.clone(), listing.page_size);
                    let request = ListSessionTemplatesRequest { parent, filter, page_size, page_token };
                    let page = call!(client, Templates.list_session_templates, request).await;
                    page.map(|page| (page.session_templates, page.next_page_token))
                };
                client.print_list(&listing.collect(page).await?, COLUMNS)
            }
            Self::Delete(Target { template }) => {
                client.confirm(&format!("Delete the template {template}"))?;
                let request = DeleteSessionTemplateRequest { name: path(client, &template) };
                call!(client, Templates.delete_session_template, request).await?;
                eprintln!("Deleted template {template}.");
                Ok(())
            }
        }
    }
}

fn read(source: Option<PathBuf>) -> Result<SessionTemplate> {
    let source = source.unwrap_or_else(|| "/dev/stdin".into());
    let text = std::fs::read_to_string(&source).with_context(|| format!("cannot read {}", source.display()))?;
    let kind = descriptor(&SessionTemplate::full_name())?;
    let message =
        serde_json::from_str(&text).and_then(|json: serde_json::Value| DynamicMessage::deserialize(kind, json));
    Ok(message.with_context(|| format!("{} is not a session template in JSON", source.display()))?.transcode_to()?)
}
