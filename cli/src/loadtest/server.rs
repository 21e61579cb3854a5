//! A server for one run, so that no run inherits another's memory.

use std::process::Stdio;

use anyhow::{Context, Result, bail};
use fulmen_common::settings::CONSOLE;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

pub struct Server {
    pub url: String,
    /// It stops when its standard input closes.
    process: Child,
    /// Its own, and those of its executors.
    pids: Vec<u32>,
}

impl Server {
    pub async fn start(executors: u16, settings: &[(String, String)]) -> Result<Self> {
        let mut process = Command::new(std::env::current_exe()?)
            .args(["serve", "--port=0", "--exit-with-stdin", &format!("--executors={executors}")])
            .arg(format!("--conf={}=false", CONSOLE.key))
            .args(settings.iter().map(|(key, value)| format!("--conf={key}={value}")))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C must not look like a failure of the server.
            .process_group(0)
            .spawn()
            .context("cannot start a server")?;
        let mut lines = BufReader::new(process.stdout.take().context("the server has no output")?).lines();
        let mut pids = Vec::from_iter(process.id());
        while let Some(line) = lines.next_line().await? {
            pids.extend(line.strip_prefix("Started executor with pid ").and_then(|pid| pid.parse::<u32>().ok()));
            if let Some(url) = line.strip_prefix("Listening on ") {
                // A client that has a token from its environment would otherwise expect TLS.
                return Ok(Self { url: format!("{url}/;use_ssl=false"), process, pids });
            }
        }
        bail!("the server ended at start-up with {}", process.wait().await?)
    }

    /// Of the largest process. Only Linux tells.
    pub fn peak_resident_bytes(&self) -> Option<u64> {
        let peak = |pid: &u32| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
            Some(kilobytes.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
        };
        self.pids.iter().filter_map(peak).max()
    }

    pub async fn stop(mut self) -> Result<()> {
        drop(self.process.stdin.take());
        self.process.wait().await?;
        Ok(())
    }
}
