//! `fulmen jobs`.

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand, ValueEnum};
use fulmen_dataproc::v1::job::TypeJob;
use fulmen_dataproc::v1::job_controller_client::JobControllerClient as Jobs;
use fulmen_dataproc::v1::job_status::State;
use fulmen_dataproc::v1::logging_config::Level;
use fulmen_dataproc::v1::spark_job::Driver;
use fulmen_dataproc::v1::spark_sql_job::Queries;
use fulmen_dataproc::v1::{
    CancelJobRequest, DeleteJobRequest, GetJobRequest, Job, JobPlacement, JobReference, JobScheduling, ListJobsRequest,
    LoggingConfig, PySparkJob, QueryList, SparkJob, SparkRJob, SparkSqlJob, SubmitJobRequest,
};
use itertools::Itertools;
use serde_json::Value;

use super::client::{Client, new_id};
use super::clusters;
use super::flags::{Listing, Pairs, Waiting, merged, name};
use super::output::{Run, follow, poll};
use super::print::{Columns, is_native, text, time, to_json};
use super::program::{Dependencies, Jar, Python, R, Submit};
use super::staging::Staging;
use crate::interrupt::until_ctrl_c;
use crate::table::printable;

const COLUMNS: Columns = &[
    ("JOB_ID", |job| text(job, "reference.jobId")),
    ("TYPE", |job| kind(job).1.to_owned()),
    ("CLUSTER", |job| text(job, "placement.clusterName")),
    ("NATIVE", |job| is_native(&job[kind(job).0], "properties")),
    ("STATUS", |job| text(job, "status.state")),
    ("SINCE", |job| time(job, "status.stateStartTime")),
];

/// The field that holds the job, and the command that submits such a one.
fn kind(job: &Value) -> (&'static str, &'static str) {
    let kinds =
        [("pysparkJob", "pyspark"), ("sparkSqlJob", "spark-sql"), ("sparkJob", "spark"), ("sparkRJob", "spark-r")];
    kinds.into_iter().find(|(field, _)| job.get(field).is_some()).unwrap_or_default()
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a job, and show its output until it ends
    #[command(after_help = "\
Examples:
  fulmen jobs submit spark-sql --cluster etl -e 'SELECT 1'
  fulmen jobs submit pyspark job.py --cluster etl")]
    Submit {
        #[command(subcommand)]
        program: Box<Program>,
    },
    /// Show a job's output from its start, until it ends
    #[command(after_help = "Examples:\n  fulmen jobs wait nightly")]
    Wait(Target),
    /// Show all about a job
    #[command(after_help = "Examples:\n  fulmen jobs describe nightly --format json")]
    Describe(Target),
    /// List the jobs of the project and region
    #[command(after_help = "Examples:\n  fulmen jobs list --cluster etl --state-filter active")]
    List {
        /// Only this cluster's
        #[arg(long, value_parser = name)]
        cluster: Option<String>,
        /// Only those that have ended, or have not
        #[arg(long, value_enum)]
        state_filter: Option<Activity>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Cancel a job
    #[command(alias = "cancel", after_help = "Examples:\n  fulmen jobs kill nightly")]
    Kill {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Forget a job that has ended
    #[command(after_help = "Examples:\n  fulmen jobs delete nightly")]
    Delete(Target),
}

#[derive(Args)]
pub struct Target {
    /// The job's id
    #[arg(value_parser = name)]
    job: String,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Activity {
    Active,
    Inactive,
}

#[derive(Subcommand)]
pub enum Program {
    /// A PySpark script
    #[command(
        after_help = "Examples:\n  fulmen jobs submit pyspark job.py --cluster etl --py-files helpers.zip -- 2024"
    )]
    Pyspark(Submit<Python, Options>),
    /// SQL statements
    #[command(
        after_help = "Examples:\n  fulmen jobs submit spark-sql --cluster etl -f report.sql --params day=2024-01-31"
    )]
    SparkSql(Submit<Sql, Options>),
    /// A jar; the master's host needs SPARK_HOME
    #[command(
        after_help = "Examples:\n  fulmen jobs submit spark --cluster etl --class com.example.Main --jars app.jar"
    )]
    Spark(Submit<Jar, Options>),
    /// A SparkR script; the master's host needs SPARK_HOME
    #[command(after_help = "Examples:\n  fulmen jobs submit spark-r model.R --cluster etl")]
    SparkR(Submit<R, Options>),
}

#[derive(Args)]
pub struct Sql {
    /// The statements
    #[arg(long, short, value_name = "TEXT", required_unless_present = "file", conflicts_with = "file")]
    #[arg(allow_hyphen_values = true)]
    execute: Vec<String>,
    /// A file of statements: a path here, which is uploaded, or a gs:// or file:// URI
    #[arg(long, short)]
    file: Option<String>,
    /// The values of the statements' variables
    #[arg(long, value_name = "NAME=VALUE,...")]
    params: Vec<Pairs>,
}

#[derive(Args)]
pub struct Options {
    /// The cluster to run on
    #[arg(long, value_parser = name, required_unless_present = "cluster_labels", conflicts_with = "cluster_labels")]
    cluster: Option<String>,
    /// Run on any cluster that has these labels
    #[arg(long, value_name = "KEY=VALUE,...")]
    cluster_labels: Vec<Pairs>,
    /// The job's id, instead of a random one
    #[arg(long, value_parser = name)]
    id: Option<String>,
    /// Spark properties, such as spark.dataproc.lightningEngine.runtime=native
    #[arg(long, value_name = "KEY=VALUE,...")]
    properties: Vec<Pairs>,
    /// Labels to find it by
    #[arg(long, value_name = "KEY=VALUE,...")]
    labels: Vec<Pairs>,
    /// Log levels, such as root=WARN
    #[arg(long, value_name = "PACKAGE=LEVEL,...")]
    driver_log_levels: Vec<Pairs>,
    /// How often in an hour it may fail and be run again
    #[arg(long, value_name = "N")]
    max_failures_per_hour: Option<i32>,
    /// How often in all
    #[arg(long, value_name = "N")]
    max_failures_total: Option<i32>,
    /// The bucket for uploaded files, instead of the cluster's
    #[arg(long)]
    bucket: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
}

impl Run for Job {
    fn output_uri(&self) -> &str {
        &self.driver_output_resource_uri
    }

    fn has_ended(&self) -> bool {
        self.done
    }
}

impl Action {
    pub async fn run(self, client: &Client) -> Result<()> {
        let (project_id, region) = (client.project.clone(), client.region.clone());
        match self {
            Self::Submit { program } => program.submit(client).await,
            Self::Wait(Target { job }) => wait(client, &job).await,
            Self::Describe(Target { job }) => client.print(&get(client, &job).await?, COLUMNS),
            Self::List { cluster, state_filter, listing } => {
                // The API ignores its own field for this beside a filter.
                let state = state_filter.map(|activity| match activity {
                    Activity::Active => "status.state = ACTIVE",
                    Activity::Inactive => "status.state = NON_ACTIVE",
                });
                let filter = state.into_iter().chain([&*listing.filter]).filter(|term| !term.is_empty()).join(" AND ");
                let (cluster_name, page_size) = (cluster.unwrap_or_default(), listing.page_size);
                let first =
                    &ListJobsRequest { project_id, region, cluster_name, filter, page_size, ..Default::default() };
                let page = |page_token| async move {
                    let page = call!(client, Jobs.list_jobs, ListJobsRequest { page_token, ..first.clone() }).await;
                    page.map(|page| (page.jobs, page.next_page_token))
                };
                client.print_list(&listing.collect(page).await?, COLUMNS)
            }
            Self::Kill { target: Target { job: id }, waiting } => {
                client.confirm(&format!("Cancel the job {id}"))?;
                let request = CancelJobRequest { project_id, region, job_id: id.clone() };
                let mut job = call!(client, Jobs.cancel_job, request).await?;
                if !waiting.is_async {
                    job = poll(|| get(client, &id), Job::has_ended).await?;
                }
                eprintln!("Job {id} is {}.", job.status.clone().unwrap_or_default().state().as_str_name());
                client.print_if_asked(&to_json(&job)?)
            }
            Self::Delete(Target { job }) => {
                client.confirm(&format!("Delete the job {job} and its output"))?;
                call!(client, Jobs.delete_job, DeleteJobRequest { project_id, region, job_id: job.clone() }).await?;
                eprintln!("Deleted job {job}.");
                Ok(())
            }
        }
    }
}

async fn get(client: &Client, id: &str) -> Result<Job> {
    let (project_id, region) = (client.project.clone(), client.region.clone());
    call!(client, Jobs.get_job, GetJobRequest { project_id, region, job_id: id.to_owned() }).await
}

async fn wait(client: &Client, id: &str) -> Result<()> {
    let job = until_ctrl_c(follow(client, || get(client, id))).await;
    let job = job.with_context(|| format!("stopped waiting for job {id}, which only `fulmen jobs kill` cancels"))?;
    client.print_if_asked(&to_json(&job)?)?;
    let status = job.status.unwrap_or_default();
    match status.state() {
        State::Done => eprintln!("Job {id} finished successfully."),
        State::Cancelled => bail!("job {id} was cancelled"),
        _ => bail!("job {id} failed: {}", printable(&status.details)),
    }
    Ok(())
}

impl Program {
    fn options(&self) -> &Options {
        match self {
            Self::Pyspark(Submit { options, .. })
            | Self::SparkSql(Submit { options, .. })
            | Self::Spark(Submit { options, .. })
            | Self::SparkR(Submit { options, .. }) => options,
        }
    }

    async fn submit(self, client: &Client) -> Result<()> {
        let options = self.options();
        let (id, is_async) = (options.id.clone().unwrap_or_else(new_id), options.waiting.is_async);
        let staging = options.staging(client, &id).await?;
        let mut job = options.job(client, &id);
        job.type_job = Some(self.stage(&staging).await?);
        let (project_id, region) = (client.project.clone(), client.region.clone());
        let request = SubmitJobRequest { project_id, region, job: Some(job), request_id: new_id() };
        let job = call!(client, Jobs.submit_job, request).await?;
        // A job has no other place for warnings.
        if let Some(first) =
            job.status_history.iter().chain(&job.status).next().filter(|first| !first.details.is_empty())
        {
            eprintln!("warning: {}", printable(&first.details));
        }
        eprintln!("Job {id} submitted.");
        if is_async { client.print_if_asked(&to_json(&job)?) } else { wait(client, &id).await }
    }

    async fn stage(self, staging: &Staging<'_>) -> Result<TypeJob> {
        let (properties, logging_config) = (merged(self.options().properties.clone()), self.options().logging()?);
        Ok(match self {
            Self::Pyspark(Submit { program, .. }) => {
                let (main_python_file_uri, python_file_uris, rest) = program.stage(staging).await?;
                let Dependencies { jars: jar_file_uris, files: file_uris, archives: archive_uris, args } = rest;
                TypeJob::PysparkJob(PySparkJob {
                    main_python_file_uri,
                    args,
                    python_file_uris,
                    jar_file_uris,
                    file_uris,
                    archive_uris,
                    properties,
                    logging_config,
                })
            }
            Self::Spark(Submit { program, .. }) => {
                let (driver, rest) = program.stage(staging, Driver::MainJarFileUri, Driver::MainClass).await?;
                let Dependencies { jars: jar_file_uris, files: file_uris, archives: archive_uris, args } = rest;
                TypeJob::SparkJob(SparkJob {
                    driver,
                    args,
                    jar_file_uris,
                    file_uris,
                    archive_uris,
                    properties,
                    logging_config,
                })
            }
            Self::SparkR(Submit { program, .. }) => {
                let (main_r_file_uri, rest) = program.stage(staging).await?;
                let Dependencies { files: file_uris, archives: archive_uris, args, .. } = rest;
                TypeJob::SparkRJob(SparkRJob {
                    main_r_file_uri,
                    args,
                    file_uris,
                    archive_uris,
                    properties,
                    logging_config,
                })
            }
            Self::SparkSql(Submit { program, .. }) => {
                let queries = Some(match program.file {
                    Some(file) => Queries::QueryFileUri(staging.uri(&file).await?),
                    None => Queries::QueryList(QueryList { queries: program.execute }),
                });
                let (script_variables, jar_file_uris) = (merged(program.params), Vec::new());
                TypeJob::SparkSqlJob(SparkSqlJob {
                    queries,
                    script_variables,
                    properties,
                    logging_config,
                    jar_file_uris,
                })
            }
        })
    }
}

impl Options {
    async fn staging<'a>(&self, client: &'a Client, id: &str) -> Result<Staging<'a>> {
        let Some(cluster) = &self.cluster else {
            return Ok(Staging::new(client, self.bucket.as_deref(), "dependencies"));
        };
        let cluster = clusters::get(client, cluster).await?;
        let bucket = self.bucket.clone().or(cluster.config.map(|config| config.config_bucket));
        let folder = format!("google-cloud-dataproc-metainfo/{}/jobs/{id}/staging", cluster.cluster_uuid);
        Ok(Staging::new(client, bucket.as_deref(), &folder))
    }

    /// All but what it runs.
    fn job(&self, client: &Client, id: &str) -> Job {
        let scheduling = self.max_failures_per_hour.or(self.max_failures_total).map(|_| JobScheduling {
            max_failures_per_hour: self.max_failures_per_hour.unwrap_or_default(),
            max_failures_total: self.max_failures_total.unwrap_or_default(),
        });
        let (cluster_name, cluster_labels) =
            (self.cluster.clone().unwrap_or_default(), merged(self.cluster_labels.clone()));
        Job {
            reference: Some(JobReference { project_id: client.project.clone(), job_id: id.to_owned() }),
            placement: Some(JobPlacement { cluster_name, cluster_labels, ..Default::default() }),
            labels: merged(self.labels.clone()),
            scheduling,
            ..Default::default()
        }
    }

    fn logging(&self) -> Result<Option<LoggingConfig>> {
        let mut config = LoggingConfig::default();
        for (package, level) in merged(self.driver_log_levels.clone()) {
            let known = Level::from_str_name(&level.to_uppercase());
            let level = known
                .with_context(|| format!("{level} is none of ALL, TRACE, DEBUG, INFO, WARN, ERROR, FATAL and OFF"))?;
            config.driver_log_levels.insert(package, level.into());
        }
        Ok(Some(config).filter(|config| !config.driver_log_levels.is_empty()))
    }
}
