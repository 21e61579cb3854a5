//! `fulmen submit`.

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
    /// A PySpark script (.py), or SQL statements (.sql)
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
    pub async fn run(self) -> Result<()> {
        let extension = self.job.extension().unwrap_or_default().to_ascii_lowercase();
        if extension == "py" {
            return self.run_python().await;
        }
        ensure!(extension == "sql", "{} is neither a .py nor a .sql file; jars need Apache Spark", self.job.display());
        let has_extras = [&self.py_files, &self.files, &self.archives].iter().any(|paths| !paths.is_empty());
        ensure!(!has_extras && self.arguments.is_empty(), "a SQL job takes no files and no arguments");
        Sql::of_file(self.job, self.remote, self.session).run().await
    }

    async fn run_python(mut self) -> Result<()> {
        let script = self.job.canonicalize().with_context(|| format!("cannot read {}", self.job.display()))?;
        let program = fulmen_python::program(&self.session.conf.settings()?);
        let (remote, conf) = match self.remote.take() {
            Some(_) if !self.session.tables.is_empty() => bail!("give --tables to the server, not beside --remote"),
            Some(url) => (url, self.session.conf.pairs.iter().filter(|(key, _)| !Session::is_static(key)).collect()),
            None => (self.start_driver(script.parent().unwrap_or(&script)).await?, Vec::new()),
        };
        let absolute = |paths: &[PathBuf]| paths.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>();
        let (pyfile, file, archive) = (absolute(&self.py_files)?, absolute(&self.files)?, absolute(&self.archives)?);
        let options = json!({ "conf": conf, "artifacts": { "pyfile": pyfile, "file": file, "archive": archive } });
        // Ctrl-C reaches the script too, which decides what comes of it.
        let (_interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut job = Command::new(&program)
            .args(["-c", LAUNCHER, &options.to_string()])
            .arg(&self.job)
            .args(&self.arguments)
            .env("SPARK_REMOTE", remote)
            .env_remove("MASTER")
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start `{program}`; name a Python with pyspark in PYSPARK_PYTHON"))?;
        let status = tokio::select! {
            status = job.wait() => status?,
            _ = terminate.recv() => bail!(JobFailed(128 + SignalKind::terminate().as_raw_value() as u8)),
        };
        match status.code().or(status.signal().map(|signal| 128 + signal)) {
            Some(0) => Ok(()),
            code => bail!(JobFailed(code.unwrap_or(1) as u8)),
        }
    }

    /// Serves on a free port until the process ends. Functions can import the modules beside the script.
    async fn start_driver(&mut self, script_folder: &Path) -> Result<String> {
        let inherited = std::env::var_os("PYTHONPATH");
        let paths = [script_folder.to_owned()].into_iter().chain(inherited.iter().flat_map(std::env::split_paths));
        let paths = std::env::join_paths(paths)?.to_string_lossy().into_owned();
        self.session.conf.pairs.insert(0, (format!("{WORKER_ENVIRONMENT}PYTHONPATH"), paths));
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), None).await?;
        let url = format!("sc://{}", listener.address());
        tokio::spawn(fulmen_driver::connect::serve(listener, self.session.open(None).await?, None));
        Ok(url)
    }
}
