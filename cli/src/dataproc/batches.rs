//! `fulmen batches`.

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use fulmen_common::settings::ENGINE;
use fulmen_dataproc::longrunning::CancelOperationRequest;
use fulmen_dataproc::longrunning::operations_client::OperationsClient;
use fulmen_dataproc::v1::batch::{BatchConfig, State};
use fulmen_dataproc::v1::batch_controller_client::BatchControllerClient as Batches;
use fulmen_dataproc::v1::spark_batch::Driver;
use fulmen_dataproc::v1::{
    Batch, CreateBatchRequest, DeleteBatchRequest, GetBatchRequest, ListBatchesRequest, PySparkBatch, SparkBatch,
    SparkRBatch, SparkSqlBatch,
};

use super::client::{Client, new_id};
use super::flags::{Listing, Pairs, Serverless, merged, name};
use super::output::{Run, follow, poll};
use super::print::{Columns, is_native, property, short_name, text, time, to_json};
use super::program::{Dependencies, Jar, Python, R, Submit};
use super::staging::Staging;
use crate::interrupt::until_ctrl_c;
use crate::table::printable;

/// Sessions have the same.
pub const COLUMNS: Columns = &[
    ("ID", short_name),
    ("TIER", |batch| property(batch, "runtimeConfig.properties", "dataproc.tier")),
    ("ENGINE", |batch| property(batch, "runtimeConfig.properties", ENGINE.key)),
    ("NATIVE", |batch| is_native(batch, "runtimeConfig.properties")),
    ("STATUS", |batch| text(batch, "state")),
    ("CREATED", |batch| time(batch, "createTime")),
];

#[derive(Subcommand)]
pub enum Action {
    /// Run a batch, and show its output until it ends
    #[command(after_help = "\
Examples:
  fulmen batches submit spark-sql -e 'SELECT 1'
  fulmen batches submit pyspark job.py --version 2.3 --properties dataproc.tier=premium")]
    Submit {
        #[command(subcommand)]
        program: Box<Program>,
    },
    /// Show a batch's output from its start, until it ends
    #[command(after_help = "Examples:\n  fulmen batches wait nightly")]
    Wait(Target),
    /// Show all about a batch
    #[command(after_help = "Examples:\n  fulmen batches describe nightly --format json")]
    Describe(Target),
    /// List the batches of the project and region
    #[command(after_help = "Examples:\n  fulmen batches list --filter 'state = FAILED'")]
    List(Listing),
    /// Cancel a batch
    #[command(after_help = "Examples:\n  fulmen batches cancel nightly")]
    Cancel(Target),
    /// Forget a batch that has ended
    #[command(after_help = "Examples:\n  fulmen batches delete nightly")]
    Delete(Target),
}

#[derive(Args)]
pub struct Target {
    /// The batch's id
    #[arg(value_parser = name)]
    batch: String,
}

#[derive(Subcommand)]
pub enum Program {
    /// A PySpark script
    #[command(
        after_help = "Examples:\n  fulmen batches submit pyspark job.py --batch nightly --py-files helpers.zip -- 2024"
    )]
    Pyspark(Submit<Python, Options>),
    /// SQL statements
    #[command(after_help = "Examples:\n  fulmen batches submit spark-sql report.sql --vars day=2024-01-31")]
    SparkSql(Submit<Sql, Options>),
    /// A jar; the driver's host needs SPARK_HOME
    #[command(after_help = "Examples:\n  fulmen batches submit spark --class com.example.Main --jars app.jar")]
    Spark(Submit<Jar, Options>),
    /// A SparkR script; the driver's host needs SPARK_HOME
    #[command(after_help = "Examples:\n  fulmen batches submit spark-r model.R")]
    SparkR(Submit<R, Options>),
}

#[derive(Args)]
pub struct Sql {
    /// A file of statements: a path here, which is uploaded, or a gs:// or file:// URI
    #[arg(required_unless_present = "execute", conflicts_with = "execute")]
    sql_script: Option<String>,
    /// The statements themselves
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
    execute: Option<String>,
    /// The values of the statements' variables
    #[arg(long, value_name = "NAME=VALUE,...")]
    vars: Vec<Pairs>,
}

#[derive(Args)]
pub struct Options {
    /// The batch's id, instead of a random one
    #[arg(long, value_name = "ID", value_parser = name)]
    batch: Option<String>,
    /// The bucket for uploaded files
    #[arg(long, value_name = "BUCKET")]
    deps_bucket: Option<String>,
    /// A second request with the same id starts no second batch
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    #[command(flatten)]
    serverless: Serverless,
}

impl Run for Batch {
    fn output_uri(&self) -> &str {
        self.runtime_info.as_ref().map_or("", |info| &info.output_uri)
    }

    fn has_ended(&self) -> bool {
        matches!(self.state(), State::Succeeded | State::Failed | State::Cancelled)
    }
}

impl Action {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Submit { program } => program.submit(client).await,
            Self::Wait(Target { batch }) => wait(client, &batch).await,
            Self::Describe(Target { batch }) => client.print(&get(client, &batch).await?, COLUMNS),
            Self::List(ref listing) => {
                let page = |page_token| async move {
                    let (parent, filter, page_size) = (client.parent(), listing.filter.clone(), listing.page_size);
                    let request = ListBatchesRequest { parent, filter, page_size, page_token, ..Default::default() };
                    call!(client, Batches.list_batches, request).await.map(|page| (page.batches, page.next_page_token))
                };
                client.print_list(&listing.collect(page).await?, COLUMNS)
            }
            Self::Cancel(Target { batch: id }) => {
                client.confirm(&format!("Cancel the batch {id}"))?;
                let name = get(client, &id).await?.operation;
                call!(client, OperationsClient.cancel_operation, CancelOperationRequest { name }).await?;
                let batch = poll(|| get(client, &id), Batch::has_ended).await?;
                eprintln!("Batch {id} is {}.", batch.state().as_str_name());
                client.print_if_asked(&to_json(&batch)?)
            }
            Self::Delete(Target { batch }) => {
                client.confirm(&format!("Delete the batch {batch} and its output"))?;
                call!(client, Batches.delete_batch, DeleteBatchRequest { name: path(client, &batch) }).await?;
                eprintln!("Deleted batch {batch}.");
                Ok(())
            }
        }
    }
}

fn path(client: &Client, id: &str) -> String {
    format!("{}/batches/{id}", client.parent())
}

async fn get(client: &Client, id: &str) -> Result<Batch> {
    call!(client, Batches.get_batch, GetBatchRequest { name: path(client, id) }).await
}

async fn wait(client: &Client, id: &str) -> Result<()> {
    let batch = until_ctrl_c(follow(client, || get(client, id))).await;
    let batch =
        batch.with_context(|| format!("stopped waiting for batch {id}, which only `fulmen batches cancel` cancels"))?;
    client.print_if_asked(&to_json(&batch)?)?;
    match batch.state() {
        State::Succeeded => eprintln!("Batch {id} finished successfully."),
        State::Cancelled => bail!("batch {id} was cancelled"),
        _ => bail!("batch {id} failed: {}", printable(&batch.state_message)),
    }
    Ok(())
}

impl Program {
    async fn submit(self, client: &Client) -> Result<()> {
        let (config, options) = self.stage(client).await?;
        let is_async = options.serverless.waiting.is_async;
        let (runtime, environment, labels) = options.serverless.into_parts(None);
        let batch = Some(Batch {
            batch_config: Some(config),
            runtime_config: Some(runtime),
            environment_config: Some(environment),
            labels,
            ..Default::default()
        });
        let (batch_id, request_id) = (options.batch.unwrap_or_else(new_id), options.request_id.unwrap_or_else(new_id));
        let request = CreateBatchRequest { parent: client.parent(), batch, batch_id, request_id };
        let operation = call!(client, Batches.create_batch, request).await?;
        client.warn(&operation)?;
        // A request id that was used before stands for the batch that it made then.
        let name = text(&to_json(&operation)?, "metadata.batch");
        let id = name.rsplit('/').next().unwrap_or_default();
        eprintln!("Batch {id} submitted.");
        if is_async { client.print_if_asked(&to_json(&get(client, id).await?)?) } else { wait(client, id).await }
    }

    async fn stage(self, client: &Client) -> Result<(BatchConfig, Options)> {
        Ok(match self {
            Self::Pyspark(Submit { program, options }) => {
                let (main_python_file_uri, python_file_uris, rest) = program.stage(&options.staging(client)).await?;
                let Dependencies { jars: jar_file_uris, files: file_uris, archives: archive_uris, args } = rest;
                let batch = PySparkBatch {
                    main_python_file_uri,
                    args,
                    python_file_uris,
                    jar_file_uris,
                    file_uris,
                    archive_uris,
                };
                (BatchConfig::PysparkBatch(batch), options)
            }
            Self::Spark(Submit { program, options }) => {
                let staging = options.staging(client);
                let (driver, rest) = program.stage(&staging, Driver::MainJarFileUri, Driver::MainClass).await?;
                let Dependencies { jars: jar_file_uris, files: file_uris, archives: archive_uris, args } = rest;
                (BatchConfig::SparkBatch(SparkBatch { driver, args, jar_file_uris, file_uris, archive_uris }), options)
            }
            Self::SparkR(Submit { program, options }) => {
                let (main_r_file_uri, rest) = program.stage(&options.staging(client)).await?;
                let Dependencies { files: file_uris, archives: archive_uris, args, .. } = rest;
                (BatchConfig::SparkRBatch(SparkRBatch { main_r_file_uri, args, file_uris, archive_uris }), options)
            }
            Self::SparkSql(Submit { program, options }) => {
                let staging = options.staging(client);
                let query_file_uri = match program.sql_script {
                    Some(file) => staging.uri(&file).await?,
                    None => staging.upload("query.sql", program.execute.unwrap_or_default().into()).await?,
                };
                let batch =
                    SparkSqlBatch { query_file_uri, query_variables: merged(program.vars), ..Default::default() };
                (BatchConfig::SparkSqlBatch(batch), options)
            }
        })
    }
}

impl Options {
    fn staging<'a>(&self, client: &'a Client) -> Staging<'a> {
        Staging::new(client, self.deps_bucket.as_deref(), "dependencies")
    }
}
