//! `fulmen submit`.

mod jvm;

use std::net::Ipv4Addr;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use fulmen_common::settings::WORKER_ENVIRONMENT;
use fulmen_net::Listener;
use fulmen_session::Session;
use serde_json::json;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use crate::options::SessionOptions;
use crate::sql::Sql;

const LAUNCHER: &str = include_str!("launcher.py");

#[derive(Args)]
pub struct Submit {
    /// A PySpark script (.py), SQL statements (.sql), or with SPARK_HOME a jar (.jar) or a SparkR script (.R)
    job: PathBuf,
    /// Run on a Spark Connect server, such as sc://localhost:15002, instead of in this process
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
    /// Modules (.py, .zip or .egg) for the script and its functions, separated by commas
    #[arg(long, value_name = "FILES", value_delimiter = ',')]
    py_files: Vec<PathBuf>,
    /// Files for the working directory of the script's functions, separated by commas
    #[arg(long, value_name = "FILES", value_delimiter = ',')]
    files: Vec<PathBuf>,
    /// Archives to unpack there, each perhaps followed by #FOLDER, separated by commas
    #[arg(long, value_name = "FILES", value_delimiter = ',')]
    archives: Vec<PathBuf>,
    /// A jar's main class
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    /// Further jars for a JVM's class path, separated by commas
    #[arg(long, value_name = "FILES", value_delimiter = ',')]
    jars: Vec<PathBuf>,
    /// Run on the Apache Spark under SPARK_HOME instead, as RDDs and JVM functions must
    #[arg(long, conflicts_with_all = ["remote", "tables"])]
    apache_spark: bool,
    /// Write a profile of the script or the JVM to this folder
    #[arg(long, value_name = "DIR")]
    profile: Option<PathBuf>,
    /// Serve the web console on this port while a script or a jar runs; 0 picks a free one
    #[arg(long, value_name = "PORT", conflicts_with_all = ["remote", "apache_spark"])]
    console_port: Option<u16>,
    #[command(flatten)]
    session: SessionOptions,
    /// The script's arguments
    #[arg(last = true)]
    arguments: Vec<String>,
}

/// The script has said why itself.
#[derive(Debug)]
pub struct JobFailed(pub u8);

impl std::fmt::Display for JobFailed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the job ended with the status {}", self.0)
    }
}

impl Submit {
    pub async fn run(mut self) -> Result<()> {
        let extension = self.job.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        ensure!(
            ["py", "sql", "jar", "r"].contains(&&*extension),
            "{} is no .py, .sql, .jar or .R file",
            self.job.display()
        );
        self.profile.iter().try_for_each(std::fs::create_dir_all).context("cannot make the folder for the profile")?;
        if self.remote.is_some() {
            // The server has read these already.
            self.session.conf.pairs.retain(|(key, _)| !Session::is_static(key));
        }
        match &*extension {
            "sql" => {
                let has_extras = [&self.py_files, &self.files, &self.archives].iter().any(|paths| !paths.is_empty());
                ensure!(!has_extras && self.arguments.is_empty(), "a SQL job takes no files and no arguments");
                ensure!(
                    !self.apache_spark && self.profile.is_none() && self.console_port.is_none(),
                    "--apache-spark, --profile and --console-port are not for SQL jobs"
                );
                Sql::of_file(self.job, self.remote, self.session).run().await
            }
            _ if self.apache_spark || extension == "r" => self.run_on_apache_spark().await,
            "jar" => {
                let url = self.server().await?;
                self.session.conf.pairs.retain(|(key, _)| !Session::is_static(key));
                self.session.tables.clear();
                self.run_jar_as_client(&url).await
            }
            _ => self.run_python().await,
        }
    }

    async fn server(&mut self) -> Result<String> {
        if let Some(url) = self.remote.clone() {
            ensure!(self.session.tables.is_empty(), "give --tables to the server, not beside --remote");
            return Ok(url);
        }
        let script = std::path::absolute(&self.job)?;
        self.start_driver(script.parent().unwrap_or(&script)).await
    }

    async fn run_python(mut self) -> Result<()> {
        self.job.metadata().with_context(|| format!("cannot read {}", self.job.display()))?;
        let program = fulmen_python::program(&self.session.conf.settings()?);
        let remote = self.server().await?;
        let conf = if self.remote.is_some() { &self.session.conf.pairs[..] } else { &[] };
        let absolute = |paths: &[PathBuf]| paths.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>();
        let (pyfile, file, archive) = (absolute(&self.py_files)?, absolute(&self.files)?, absolute(&self.archives)?);
        let options = json!({
            "conf": conf,
            "artifacts": { "pyfile": pyfile, "file": file, "archive": archive },
            "log_levels": self.log_levels().collect::<Vec<_>>(),
            "profile": absolute(self.profile.as_slice())?.first(),
        });
        let mut python = Command::new(&program);
        python.args(["-c", LAUNCHER]).arg(&self.job).args(&self.arguments);
        // Settings may hold keys, which other users could see among the arguments.
        run_to_end(python.env("FULMEN_SUBMIT", options.to_string()).env("SPARK_REMOTE", remote)).await
    }

    /// Serves on a free port until the process ends. Functions can import the modules beside the script.
    async fn start_driver(&mut self, script_folder: &Path) -> Result<String> {
        let inherited = std::env::var_os("PYTHONPATH");
        let paths = [script_folder.to_owned()].into_iter().chain(inherited.iter().flat_map(std::env::split_paths));
        let paths = std::env::join_paths(paths)?.to_string_lossy().into_owned();
        self.session.conf.pairs.insert(0, (format!("{WORKER_ENVIRONMENT}PYTHONPATH"), paths));
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), None).await?;
        let url = format!("sc://{}", listener.address());
        let template = self.session.open(None).await?;
        if let Some(port) = self.console_port {
            let console = Listener::bind((Ipv4Addr::LOCALHOST, port).into(), None).await?;
            // Standard output is the job's.
            eprintln!("Console at {}", crate::monitoring::url(&console));
            tokio::spawn(fulmen_driver::console::serve(console, template.settings(), None));
        }
        tokio::spawn(fulmen_driver::connect::serve(listener, template, None));
        Ok(url)
    }
}

async fn run_to_end(command: &mut Command) -> Result<()> {
    // Ctrl-C reaches the job too, which decides what comes of it.
    let (_interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let job = command.env_remove("MASTER").env_remove("FULMEN_CONF").kill_on_drop(true).spawn();
    let program = command.as_std().get_program().display();
    let mut job = job.with_context(|| {
        format!("cannot start `{program}`; PYSPARK_PYTHON names a Python with pyspark, and JAVA_HOME names Java")
    })?;
    let status = tokio::select! {
        status = job.wait() => status?,
        _ = terminate.recv() => bail!(JobFailed(128 + SignalKind::terminate().as_raw_value() as u8)),
    };
    match status.code().or(status.signal().map(|signal| 128 + signal)) {
        Some(0) => Ok(()),
        code => bail!(JobFailed(code.unwrap_or(1) as u8)),
    }
}
