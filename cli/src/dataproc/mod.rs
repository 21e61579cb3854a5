//! The control plane's own client: `fulmen clusters`, `jobs`, `batches`, `sessions` and `session-templates`.
//! Commands and flags have gcloud's names.

/// `call!(client, SomeClient.method, request)` is the future of that method's reply.
macro_rules! call {
    ($client:expr, $stub:ident.$method:ident, $request:expr) => {{
        let request = $request;
        $client.call(move |service| {
            let (request, limit) = (request.clone(), fulmen_net::MAX_MESSAGE_BYTES);
            async move { $stub::new(service).max_decoding_message_size(limit).$method(request).await }
        })
    }};
}

mod batches;
mod client;
mod clusters;
mod flags;
mod jobs;
mod output;
mod print;
mod program;
mod sessions;
mod staging;
mod templates;

use anyhow::Result;
use clap::{Args, Subcommand};

pub use self::client::Credentials;
use self::client::{Client, ClientOptions};

#[derive(Subcommand)]
pub enum Dataproc {
    /// Create, change and delete clusters
    #[command(after_help = "\
Examples:
  fulmen clusters create etl --engine lightning --num-workers 2
  fulmen clusters list")]
    Clusters(Connected<clusters::Action>),
    /// Run jobs on a cluster
    #[command(after_help = "\
Examples:
  fulmen jobs submit pyspark job.py --cluster etl -- 2024-01-31
  fulmen jobs list --format json")]
    Jobs(Connected<jobs::Action>),
    /// Run jobs that each get a driver and executors of their own
    #[command(after_help = "\
Examples:
  fulmen batches submit pyspark job.py --version 2.3 --properties dataproc.tier=premium
  fulmen batches list")]
    Batches(Connected<batches::Action>),
    /// Start and end Spark Connect servers for interactive work
    #[command(after_help = "\
Examples:
  fulmen sessions create spark notebook --max-idle 1h
  fulmen sessions list")]
    Sessions(Connected<sessions::Action>),
    /// Keep settings that sessions start from
    #[command(after_help = "\
Examples:
  fulmen session-templates import fast --source template.json
  fulmen session-templates list")]
    SessionTemplates(Connected<templates::Action>),
}

#[derive(Args)]
pub struct Connected<A: Subcommand> {
    #[command(subcommand)]
    action: A,
    #[command(flatten)]
    client: ClientOptions,
}

impl Dataproc {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Clusters(command) => command.action.run(&Client::connect(command.client).await?).await,
            Self::Jobs(command) => command.action.run(&Client::connect(command.client).await?).await,
            Self::Batches(command) => command.action.run(&Client::connect(command.client).await?).await,
            Self::Sessions(command) => command.action.run(&Client::connect(command.client).await?).await,
            Self::SessionTemplates(command) => command.action.run(&Client::connect(command.client).await?).await,
        }
    }
}
