//! The arguments and environment of each kind of process. No shell is involved, and no secret is among the arguments.

use std::collections::BTreeMap;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use fulmen_common::settings::{DETACHED_TIMEOUT, DRIVER_MEMORY, EXECUTOR_MEMORY, LOG_LEVEL, THREADS, WAREHOUSE};
use fulmen_console::client::JOB_HEADER;
use fulmen_dataproc::nodes::Role;
use fulmen_dataproc::records::program::Kind;
use fulmen_dataproc::records::{Program, Workload};
use fulmen_net::{Certificates, Token};
use fulmen_telemetry::trace;
use tokio::process::Command;

use super::inspect::{Jars, feature_of_script};
use super::process::Task;
use super::relay::Relay;
use super::staging::{PROFILE_FOLDER, Staging};
use super::supervisor;
use crate::nodes::{NO_SPARK_HOME, RUN_ON, connect, driver_at, warehouse_uri};

/// All that processes get of the agent's environment, besides its settings for logs and traces.
const INHERITED: [&str; 17] = [
    "PATH",
    "HOME",
    "USER",
    "LANG",
    "LC_ALL",
    "TZ",
    "LD_LIBRARY_PATH",
    "JAVA_HOME",
    "PYSPARK_PYTHON",
    "PYTHONPATH",
    "VIRTUAL_ENV",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    // These keep clients away from a cloud's metadata server.
    "NO_GCE_CHECK",
    "GCE_METADATA_HOST",
    "GCE_METADATA_IP",
    "AWS_EC2_METADATA_DISABLED",
];

/// Properties that name files, which are staged and passed on as paths.
const FILE_PROPERTIES: [&str; 4] = ["spark.archives", "spark.jars", "spark.files", "spark.submit.pyFiles"];

pub(super) struct Launch {
    pub command: Command,
    pub relay: Option<Relay>,
    /// What a script seems to use, and only Apache Spark has. It may never reach that line, so it runs all the same.
    pub lacks: Option<&'static str>,
}

impl Task {
    pub fn workload(&self) -> &Workload {
        static NONE: LazyLock<Workload> = LazyLock::new(Workload::default);
        self.setup.workload.as_ref().unwrap_or(&NONE)
    }

    pub async fn prepare(&self, folder: &Path) -> Result<Launch> {
        let temporary = folder.join("tmp");
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&temporary)?;
        let mut staging = Staging::new(self, folder)?;
        let mut command = Command::from(supervisor::command(folder)?);
        command.current_dir(&staging.work);
        self.set_environment(command.env_clear().env("TMPDIR", temporary));
        let (mut relay, mut lacks) = (None, None);
        match (self.process.role(), &self.setup.program) {
            (Role::Job, Some(program)) => {
                let url = self.master_url(&mut relay).await?;
                lacks = self.job(&mut command, program, &url, &mut staging, folder).await?;
            }
            _ => self.node(&mut command, &mut staging, folder).await?,
        }
        Ok(Launch { command, relay, lacks })
    }

    fn set_environment(&self, command: &mut Command) {
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        // A collector's headers hold its credentials.
        let is_job = self.process.role() == Role::Job;
        command.envs(trace::environment().filter(|(name, _)| !(is_job && name.ends_with("_HEADERS"))));
        command.envs(self.setup.traceparent.iter().map(|parent| (trace::VARIABLE, parent)));
        let is_worker = self.process.role() == Role::Worker;
        command.envs(if is_worker { &self.workload().executor_env } else { &self.workload().driver_env });
        if !self.setup.token.is_empty() && !is_worker {
            command.env("SPARK_CONNECT_AUTHENTICATE_TOKEN", &self.setup.token);
        }
        command.env("PYTHONUNBUFFERED", "1").env("FULMEN_CONF", self.settings());
    }

    /// In the form of `FULMEN_CONF`.
    fn settings(&self) -> String {
        let (workload, process) = (self.workload(), &self.process);
        let mut settings = BTreeMap::from([(THREADS.key.to_owned(), process.cores.to_string())]);
        if process.role() == Role::Master {
            // The queries of a job that was killed end soon after it.
            settings.insert(DETACHED_TIMEOUT.key.into(), "30s".into());
            settings.insert("spark.ui.enabled".into(), "false".into());
            if !workload.own_storage {
                settings.insert(WAREHOUSE.key.into(), warehouse_uri(workload));
            }
        }
        settings.extend(workload.properties.clone());
        settings.retain(|key, _| !FILE_PROPERTIES.contains(&key.as_str()));
        for (package, level) in &workload.log_levels {
            settings.insert(format!("{}.{package}", LOG_LEVEL.key).trim_end_matches('.').into(), level.clone());
        }
        let memory = if process.role() == Role::Worker { &EXECUTOR_MEMORY } else { &DRIVER_MEMORY };
        settings.insert(memory.key.into(), format!("{}m", process.memory_bytes >> 20));
        if let Some(program) = self.setup.program.as_ref().filter(|_| process.role() == Role::Job) {
            settings.extend(program.variables.clone());
        }
        serde_json::Value::from_iter(settings.iter().map(|(key, value)| format!("{key}={value}"))).to_string()
    }

    fn listed(&self, property: &str) -> Vec<String> {
        let list = self.workload().properties.get(property).map_or("", String::as_str);
        list.split(',').map(str::trim).filter(|uri| !uri.is_empty()).map(str::to_owned).collect()
    }

    async fn node(&self, command: &mut Command, staging: &mut Staging<'_>, folder: &Path) -> Result<()> {
        let (process, host) = (&self.process, self.agent.config.host.to_string());
        match process.role() {
            Role::Worker => command
                .args(["fulmen-executor", "--driver", &process.master_address, "--cores", &process.cores.to_string()])
                .arg(format!("--name={}", process.name)),
            _ => command.args(["fulmen-driver", "--port", "0", "--scheduler-port", "0"]),
        };
        command.args(["--host", &host]);
        if let Some(pem) = self.setup.certificates.clone() {
            let certificates = Certificates {
                authority: pem.authority,
                server_certificate: pem.server_certificate,
                server_key: pem.server_key,
                cluster_certificate: pem.cluster_certificate,
                cluster_key: pem.cluster_key,
                token: Token::new(&self.setup.token)?,
            };
            certificates.write(&folder.join("certs"))?;
            command.arg("--certs").arg(folder.join("certs"));
        }
        // A job sends its own files. Clients of a session do not, so its Python functions are shown the node's.
        if self.setup.program.is_none() {
            let files = staging.files(&self.listed("spark.files")).await?;
            if staging.archives(&self.workload().archives).await?.len() + files.len() > 0 {
                command.env("FULMEN_NODE_FILES", &staging.work);
            }
        }
        Ok(())
    }

    async fn master_url(&self, relay: &mut Option<Relay>) -> Result<String> {
        let mut address = self.process.master_address.clone();
        if self.setup.certificates.is_some() {
            let master = connect(&driver_at(&address, &self.setup))?;
            address = relay.insert(Relay::start(master).await?).address.to_string();
        }
        // Clients send a token without TLS only to this name.
        if !self.setup.token.is_empty() {
            address = address.replace("127.0.0.1:", "localhost:");
        }
        let parent = self.setup.traceparent.as_ref().map(|parent| format!(";{}={parent}", trace::HEADER));
        Ok(format!("sc://{address}/;{JOB_HEADER}={}{}", self.process.name, parent.unwrap_or_default()))
    }

    /// Returns what the job [lacks](Launch::lacks).
    async fn job(
        &self,
        command: &mut Command,
        program: &Program,
        url: &str,
        staging: &mut Staging<'_>,
        folder: &Path,
    ) -> Result<Option<&'static str>> {
        let workload = self.workload();
        let main = staging.files(&Vec::from_iter(Some(program.main_uri.clone()).filter(|uri| !uri.is_empty()))).await?;
        command.args(["fulmen", "submit"]);
        if program.kind() == Kind::Sql {
            let script = folder.join("job.sql");
            match main.first() {
                Some(file) => std::fs::rename(file, &script)?,
                // A query may end in a comment.
                None => std::fs::write(&script, program.queries.join("\n;\n"))?,
            }
            command.arg(script).args(["--remote", url]);
            return Ok(None);
        }
        let jars = staging.files(&[&program.jars[..], &workload.jars].concat()).await?;
        let modules =
            staging.files(&[&program.python_files[..], &self.listed("spark.submit.pyFiles")].concat()).await?;
        let files = staging.files(&[&program.files[..], &self.listed("spark.files")].concat()).await?;
        let archives = staging.archives(&[&program.archives[..], &workload.archives].concat()).await?;
        let main = main.first().or(jars.first()).context("the job names no jar that holds its main class")?.clone();
        command.arg(&main);

        let (kind, named_class, all_jars) =
            (program.kind(), program.main_class.clone(), [std::slice::from_ref(&main), &jars[..]].concat());
        let (class, feature) = tokio::task::spawn_blocking(move || inspect(kind, named_class, &all_jars)).await??;
        let mut feature = match workload.properties.get(RUN_ON).map(String::as_str) {
            Some("apacheSpark") => Some(RUN_ON),
            Some("fulmen") if kind != Kind::R => None,
            _ => feature,
        };
        let lacks = feature.take_if(|_| kind == Kind::Python && self.agent.spark_home.is_none());
        if feature.is_some() || kind == Kind::Jar {
            command.env("SPARK_HOME", self.agent.spark_home.as_ref().context(NO_SPARK_HOME)?);
        }
        self.agent.report(&self.process.id, |report| report.jvm_feature = feature.unwrap_or_default().to_owned());
        match feature {
            Some(_) => command.arg("--apache-spark"),
            None => command.args(["--remote", url]),
        };
        command.args(class.map(|class| format!("--class={class}")));
        for (option, paths) in [("--jars", jars), ("--py-files", modules), ("--files", files), ("--archives", archives)]
        {
            for path in paths.iter().filter(|path| **path != main) {
                command.arg(option).arg(path);
            }
        }
        if workload.profile.is_some() {
            command.arg("--profile").arg(folder.join(PROFILE_FOLDER));
        }
        command.arg("--").args(&program.args);
        Ok(lacks)
    }
}

/// A jar's main class, and what the program needs Apache Spark for. The first of `files` is the main one.
fn inspect(kind: Kind, class: String, files: &[PathBuf]) -> Result<(Option<String>, Option<&'static str>)> {
    let is = |endings: &[&str]| {
        endings.iter().any(|ending| files[0].extension().is_some_and(|is| is.eq_ignore_ascii_case(ending)))
    };
    match kind {
        Kind::Jar => {
            ensure!(is(&["jar"]), "the name of the main jar must end in .jar");
            let mut jars = Jars::open(files)?;
            let class = if class.is_empty() { jars.main_class()? } else { class };
            let feature = jars.feature_of(&class)?;
            Ok((Some(class), feature))
        }
        Kind::R => {
            ensure!(is(&["r"]), "the name of the main R file must end in .R");
            Ok((None, Some("SparkR")))
        }
        Kind::Python | Kind::Sql => {
            ensure!(is(&["py"]), "the name of the main Python file must end in .py");
            Ok((None, feature_of_script(&String::from_utf8_lossy(&std::fs::read(&files[0])?))))
        }
    }
}
