//! The `fulmen` command and the server binaries.

mod access;
mod agent;
mod completions;
mod controlplane;
mod datagen;
mod dataproc;
mod executor;
mod executors;
mod interrupt;
mod lifetime;
mod loadtest;
mod local_executors;
mod monitoring;
mod options;
mod qualify;
mod serve;
mod sql;
mod submit;
mod table;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: fulmen_native::Allocator = fulmen_native::Allocator;

/// Deep plans and types are encoded and dropped recursively. Untouched pages take no memory.
const STACK_BYTES: usize = 64 << 20;

/// The package's version, with a checksum of the engine's sources.
const VERSION: &str = env!("FULMEN_VERSION");

/// Spark SQL and PySpark without a JVM
#[derive(Parser)]
#[command(
    name = "fulmen",
    version = VERSION,
    after_help = "\
Examples:
  fulmen datagen tpch --scale 1 --out data/tpch
  fulmen sql --tables data/tpch -e 'SELECT count(*) FROM lineitem'
  fulmen serve --executors 2"
)]
struct Fulmen {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run SQL from the arguments, a file or standard input, or open a shell
    #[command(after_help = "\
Examples:
  fulmen sql
  fulmen sql -e 'SELECT * FROM parquet.`data/tpch/nation`'
  fulmen sql --tables data/tpch -f report.sql --format csv
  fulmen sql --remote sc://localhost:15002 -e 'SHOW TABLES'")]
    Sql(sql::Sql),
    /// Serve Spark Connect clients such as PySpark
    #[command(after_help = "\
Examples:
  fulmen serve
  fulmen serve --port 0 --tables data/tpch
  fulmen serve --executors 2 --conf spark.fulmen.execution=staged")]
    Serve(serve::Serve),
    /// Run a PySpark script or a file of SQL, and exit with its status
    #[command(after_help = "\
Examples:
  fulmen submit job.py -- 2024-01-31
  fulmen submit job.py --py-files helpers.zip --conf spark.sql.ansi.enabled=false
  fulmen submit report.sql --remote sc://localhost:15002")]
    Submit(submit::Submit),
    /// Report how much of an application Fulmen can run, from its Spark event log or its SQL
    #[command(after_help = "\
Examples:
  fulmen qualify /var/log/spark-events
  fulmen qualify gs://bucket/spark-job-history --output report
  fulmen qualify nightly.sql")]
    Qualify(qualify::Qualify),
    #[command(flatten)]
    Dataproc(dataproc::Dataproc),
    /// Print a script with which a shell completes commands and options
    #[command(after_help = "\
Examples:
  source <(fulmen completions bash)
  fulmen completions fish > ~/.config/fish/completions/fulmen.fish
  fulmen completions zsh fulmen-driver")]
    Completions(completions::Completions),
    /// Offer this host to a control plane, which then runs masters, workers and jobs on it
    #[command(after_help = "\
Examples:
  fulmen agent --control-plane http://127.0.0.1:8081
  fulmen agent --control-plane https://plane:8081 --token-file token --tls-ca ca.pem --roles worker")]
    Agent(agent::NodeAgent),
    /// Write the TPC-H or TPC-DS tables as Parquet
    #[command(after_help = "\
Examples:
  fulmen datagen tpch --scale 0.1 --out data/tpch
  fulmen datagen tpcds --scale 10 --out data/tpcds")]
    Datagen(datagen::Datagen),
    /// Measure time, memory and spill under a load, for each of several settings
    #[command(subcommand)]
    #[command(after_help = "\
Examples:
  fulmen loadtest shuffle --partitions 200,20000 --writer auto,hash")]
    Loadtest(loadtest::Loadtest),
    /// Make the certificates and the token with which servers may listen beyond loopback
    #[command(after_help = "\
Examples:
  fulmen certs certs
  fulmen certs certs --host driver.example.com --host 10.0.0.1")]
    Certs(access::Certs),
    /// List a driver's executors, or drain one
    #[command(after_help = "\
Examples:
  fulmen executors list
  fulmen executors drain 2 --driver 10.0.0.1:15003 --certs certs")]
    Executors(executors::Executors),
}

/// The server binaries start this program under their own names.
pub fn main() -> ExitCode {
    exit_code(match std::env::args_os().next().unwrap_or_default().to_str() {
        Some("fulmen-controlplane") => block_on(controlplane::ControlPlane::parse().run()),
        Some("fulmen-driver") => block_on(serve::Driver::parse().run()),
        Some("fulmen-executor") => block_on(executor::Executor::parse().run()),
        _ => Fulmen::parse().command.run(),
    })
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Self::Sql(sql) => block_on(sql.run()),
            Self::Serve(serve) => block_on(serve.run()),
            Self::Submit(submit) => block_on(submit.run()),
            Self::Qualify(qualify) => block_on(qualify.run()),
            Self::Dataproc(command) => block_on(command.run()),
            Self::Completions(completions) => completions.run(vec![
                Fulmen::command(),
                controlplane::ControlPlane::command(),
                serve::Driver::command(),
                executor::Executor::command(),
            ]),
            Self::Agent(agent) => block_on(agent.run()),
            Self::Datagen(datagen) => block_on(datagen.run()),
            Self::Loadtest(loadtest) => block_on(loadtest.run()),
            Self::Certs(certs) => certs.run(),
            Self::Executors(executors) => block_on(executors.run()),
        }
    }
}

fn block_on(work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
    fulmen_native::Allocator::keep_memory_between_queries();
    let _telemetry = fulmen_telemetry::init(&monitoring::program());
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let outcome = runtime.block_on(runtime.spawn(work));
    fulmen_python::shut_down();
    // Nothing that still runs matters, and a thread that reads standard input may never return.
    runtime.shutdown_background();
    outcome?
}

fn exit_code(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if let Some(submit::JobFailed(status)) = error.downcast_ref() {
        return ExitCode::from(*status);
    }
    // A reader such as `head` has had all that it wants.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    if error.is::<interrupt::Interrupted>() { ExitCode::from(130) } else { ExitCode::FAILURE }
}
