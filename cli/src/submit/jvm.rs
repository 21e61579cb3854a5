//! Jobs that need a JVM: as clients of Fulmen, or on the Apache Spark under `SPARK_HOME`.
//!
//! Spark's own launchers are shell scripts, so this starts Java itself.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fulmen_common::settings::{DRIVER_MEMORY, LOG_LEVEL};
use itertools::Itertools;
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::{Submit, run_to_end};
use crate::sql::remote::Remote;

/// The parts of Java's library into which Spark and Arrow reach.
const OPENED: [&str; 14] = [
    "java.lang",
    "java.lang.invoke",
    "java.lang.reflect",
    "java.io",
    "java.net",
    "java.nio",
    "java.util",
    "java.util.concurrent",
    "java.util.concurrent.atomic",
    "jdk.internal.ref",
    "sun.nio.ch",
    "sun.nio.cs",
    "sun.security.action",
    "sun.util.calendar",
];

/// Spark's engine, and what its client brings its own copy of.
const NOT_FOR_CLIENTS: [&str; 4] = ["spark-sql_", "spark-sql-api_", "spark-connect_", "spark-connect-common_"];

/// Spark refuses to start in much less.
const LEAST_HEAP_BYTES: i64 = 512 << 20;

impl Submit {
    /// The job's `SparkSession` is one that already has the job's settings.
    pub(super) async fn run_jar_as_client(&self, url: &str) -> Result<()> {
        let class = self.class.as_ref().context("name the jar's main class with --class")?;
        let jars = spark_home()?.join("jars");
        let client = jars.join("connect-repl");
        ensure!(client.is_dir(), "{} has no Spark Connect client; Spark 4.0 or later has one", jars.display());
        let mut class_path = vec![client.join("*")];
        for entry in jars.read_dir()? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.ends_with(".jar") && !NOT_FOR_CLIENTS.iter().any(|prefix| name.starts_with(prefix)) {
                class_path.push(path);
            }
        }
        class_path.extend([&self.job].into_iter().chain(&self.jars).cloned());
        let (mut java, _logging) = self.java(class_path)?;
        // Java would take it for an option, or for a file of them.
        ensure!(!class.starts_with(['-', '@']), "{class} is not the name of a class");
        let url = format!("{}{};user_id=fulmen", url.trim_end_matches('/'), if url.contains("/;") { "" } else { "/" });
        let remote = Remote::connect(&url, &self.session).await?;
        let url = format!("{url};session_id={}", remote.session_id);
        let outcome = run_to_end(java.env("SPARK_REMOTE", url).arg(class).args(&self.arguments)).await;
        remote.close().await;
        outcome
    }

    /// In Spark's local mode, with nothing listening beyond loopback.
    pub(super) async fn run_on_apache_spark(&self) -> Result<()> {
        let (home, settings) = (spark_home()?, self.session.conf.settings()?);
        let local = [("spark.driver.host", "127.0.0.1"), ("spark.ui.enabled", "false")];
        let heap = format!("{}m", settings.number(&DRIVER_MEMORY).max(LEAST_HEAP_BYTES) >> 20);
        let given = settings.iter().filter(|(key, _)| key.starts_with("spark.") && *key != "spark.submit.deployMode");
        let properties = properties_file(local.into_iter().chain(given).chain([(DRIVER_MEMORY.key, &*heap)]))?;
        let (mut java, _logging) = self.java(vec![home.join("jars/*")])?;
        java.env("SPARK_HOME", &home).env("SPARK_LOCAL_IP", "127.0.0.1").env_remove("SPARK_REMOTE");
        java.arg(format!("-Xmx{heap}")).arg("org.apache.spark.deploy.SparkSubmit");
        java.args(["--master", &format!("local[{}]", settings.threads()), "--properties-file"]).arg(properties.path());
        java.args(self.class.iter().flat_map(|class| ["--class", class]));
        let lists = [
            ("--jars", &self.jars),
            ("--py-files", &self.py_files),
            ("--files", &self.files),
            ("--archives", &self.archives),
        ];
        for (option, paths) in lists.into_iter().filter(|(_, paths)| !paths.is_empty()) {
            java.args([option, &paths.iter().map(|path| path.display()).join(",")]);
        }
        run_to_end(java.arg(std::path::absolute(&self.job)?).args(&self.arguments)).await
    }

    /// The file holds Log4j's settings, and must outlast the process.
    fn java(&self, class_path: Vec<PathBuf>) -> Result<(Command, NamedTempFile)> {
        let home = std::env::var_os("JAVA_HOME").filter(|home| !home.is_empty());
        let mut java = Command::new(home.map_or("java".into(), |home| Path::new(&home).join("bin/java")));
        let logging = self.log4j_file()?;
        java.args(OPENED.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")))
            .args(["-XX:+IgnoreUnrecognizedVMOptions", "-Dio.netty.tryReflectionSetAccessible=true"])
            .arg(format!("-Djava.io.tmpdir={}", std::env::temp_dir().display()))
            .arg(format!("-Dlog4j2.configurationFile={}", logging.path().display()))
            .arg("-cp")
            .arg(std::env::join_paths(class_path)?);
        if let Some(folder) = &self.profile {
            let recording = folder.join("java.jfr");
            java.arg(format!("-XX:StartFlightRecording=settings=profile,filename={}", recording.display()));
            java.arg("-Xlog:jfr+startup=off");
        }
        let options = self.session.conf.pairs.iter().rfind(|(key, _)| key == "spark.driver.extraJavaOptions");
        java.args(options.iter().flat_map(|(_, options)| options.split_whitespace()));
        Ok((java, logging))
    }

    fn log4j_file(&self) -> Result<NamedTempFile> {
        let fixed = [
            ("appender.out.type", "Console"),
            ("appender.out.name", "out"),
            ("appender.out.target", "SYSTEM_ERR"),
            ("appender.out.layout.type", "PatternLayout"),
            ("appender.out.layout.pattern", "%d{ISO8601} %p %c{1}: %m%n"),
            ("rootLogger.appenderRef.out.ref", "out"),
            ("rootLogger.level", "WARN"),
        ];
        let mut lines: Vec<_> = fixed.map(|(key, value)| (key.to_owned(), value)).into();
        for (index, (package, level)) in self.log_levels().enumerate() {
            match package {
                "" => lines.push(("rootLogger.level".to_owned(), level)),
                _ => lines
                    .extend([(format!("logger.l{index}.name"), package), (format!("logger.l{index}.level"), level)]),
            }
        }
        properties_file(lines.iter().map(|(key, value)| (key.as_str(), *value)))
    }

    /// By package; the root's is empty.
    pub(super) fn log_levels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.session
            .conf
            .pairs
            .iter()
            .filter_map(|(key, level)| Some((key.strip_prefix(LOG_LEVEL.key)?.trim_start_matches('.'), level.as_str())))
    }
}

fn spark_home() -> Result<PathBuf> {
    let home = std::env::var_os("SPARK_HOME").map(PathBuf::from).filter(|home| home.join("jars").is_dir());
    home.context("R scripts and jars need Apache Spark; name its folder in SPARK_HOME")
}

/// In Java's format, readable only by this user. A later key replaces an earlier one.
fn properties_file<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Result<NamedTempFile> {
    let escape = |text: &str| text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).join("");
    let mut file = tempfile::Builder::new().suffix(".properties").tempfile()?;
    file.write_all(pairs.map(|(key, value)| format!("{}={}\n", escape(key), escape(value))).join("").as_bytes())?;
    Ok(file)
}
