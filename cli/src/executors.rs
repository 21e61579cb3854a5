//! `fulmen executors`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use fulmen_common::Settings;
use fulmen_net::root_cause;
use fulmen_proto::cluster::cluster_status_client::ClusterStatusClient;
use fulmen_proto::cluster::{DescribeRequest, Description, DrainRequest, ExecutorState};
use serde_json::{Value, json};

use crate::access::peers;
use crate::table::table;

const POLL_PERIOD: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Executors {
    /// The driver's scheduler
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:15003", global = true)]
    driver: String,
    /// The cluster's certificates, if it uses them
    #[arg(long, value_name = "DIR", global = true)]
    certs: Option<PathBuf>,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Show each executor's tasks and the shuffle output that it holds
    #[command(
        after_help = "Examples:\n  fulmen executors list\n  fulmen executors list --driver 10.0.0.1:15003 --certs certs"
    )]
    List {
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Let an executor finish what running queries need of it, and wait until it has left
    #[command(after_help = "Examples:\n  fulmen executors drain 2")]
    Drain {
        /// Its id or name
        executor: String,
    },
}

impl Executors {
    pub async fn run(self) -> Result<()> {
        let endpoint = peers(self.certs.as_deref(), &Settings::default())?.endpoint(&self.driver)?;
        let mut client = ClusterStatusClient::new(endpoint.connect_lazy());
        let failed = |status| anyhow!("the request to the driver at {} failed: {}", self.driver, root_cause(&status));
        let executor = match self.action {
            Action::Drain { executor } => executor,
            Action::List { json } => {
                let cluster = client.describe(DescribeRequest {}).await.map_err(failed)?.into_inner();
                let text = if json { format!("{:#}", to_json(&cluster)) } else { to_table(&cluster) };
                return Ok(writeln!(std::io::stdout(), "{text}")?);
            }
        };
        client.drain(DrainRequest { executor: executor.clone() }).await.map_err(failed)?;
        let is_leaving = |member: &ExecutorState| member.draining && (member.id == executor || member.name == executor);
        while client.describe(DescribeRequest {}).await.map_err(failed)?.get_ref().executors.iter().any(is_leaving) {
            tokio::time::sleep(POLL_PERIOD).await;
        }
        Ok(())
    }
}

fn columns(executor: &ExecutorState) -> [(&'static str, Value); 10] {
    [
        ("id", json!(executor.id)),
        ("name", json!(executor.name)),
        ("address", json!(executor.address)),
        ("cores", json!(executor.cores)),
        ("running_tasks", json!(executor.running_tasks)),
        ("finished_tasks", json!(executor.finished_tasks)),
        ("idle_millis", json!(executor.idle_millis)),
        ("shuffle_outputs", json!(executor.shuffle_outputs)),
        ("shuffle_bytes", json!(executor.shuffle_bytes)),
        ("draining", json!(executor.draining)),
    ]
}

fn to_json(cluster: &Description) -> Value {
    let executors: Vec<_> = cluster.executors.iter().map(|executor| Value::from_iter(columns(executor))).collect();
    json!({
        "queries": cluster.queries,
        "running_tasks": cluster.running_tasks,
        "waiting_tasks": cluster.waiting_tasks,
        "executors": executors,
    })
}

fn to_table(cluster: &Description) -> String {
    let header = columns(&ExecutorState::default()).map(|(name, _)| name.to_uppercase());
    let text = |(_, value): (_, Value)| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let rows = [header].into_iter().chain(cluster.executors.iter().map(|row| columns(row).map(text)));
    let table = table(rows.map(Vec::from));
    let Description { queries, running_tasks, waiting_tasks, .. } = cluster;
    format!("{table}Staged queries: {queries}. Tasks: {running_tasks} running, {waiting_tasks} waiting.")
}
