//! `fulmen serve` and `fulmen-driver`.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, Parser};
use fulmen_common::settings::EXECUTOR_MEMORY;
use fulmen_driver::cluster::{Cluster, ClusterConfig};
use fulmen_planner::stages::StageRunner;
use tokio::net::TcpListener;
use tokio::process::{Child, ChildStdin, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use crate::options::{Conf, SessionOptions};

const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(60);
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
struct ServerOptions {
    /// The address on which to listen
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    /// The port for Spark Connect; 0 picks a free one
    #[arg(long, default_value_t = 15002)]
    port: u16,
    /// Permit a --host beyond loopback. Anyone who reaches the port can then read this user's files
    #[arg(long)]
    allow_insecure_network: bool,
    #[command(flatten)]
    session: SessionOptions,
}

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    server: ServerOptions,
    /// How many executor processes to start on this host; they end with the server
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u16).range(..=256))]
    executors: u16,
    /// The cores of each executor, instead of an equal share of the host's
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    executor_cores: Option<u16>,
}

/// Serves Spark Connect clients, and runs their queries on the executors that register with it
#[derive(Parser)]
#[command(
    name = "fulmen-driver",
    version,
    after_help = "\
Examples:
  fulmen-driver
  fulmen-driver --host 10.0.0.1 --allow-insecure-network"
)]
pub struct Driver {
    #[command(flatten)]
    server: ServerOptions,
    /// The port at which executors register; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 15003)]
    scheduler_port: u16,
    /// For how long a staged query waits while there is no executor
    #[arg(long, value_name = "SECONDS", default_value_t = ClusterConfig::default().no_executor_timeout.as_secs())]
    executor_wait: u64,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let listener = self.server.listen().await?;
        if self.executors == 0 {
            return self.server.serve(listener, None).await;
        }
        let conf = &self.server.session.conf;
        let share = (conf.settings()?.threads() / usize::from(self.executors)).max(1);
        let cores = self.executor_cores.map_or(share, usize::from);
        let memory = fulmen_exec::memory::default_bytes() / usize::from(self.executors);
        let cluster = start_cluster(ClusterConfig::default()).await?;
        let start = |_| LocalExecutor::start(cluster.address(), cores, memory, conf);
        let mut executors = (0..self.executors).map(start).collect::<Result<Vec<_>>>()?;
        wait_until_registered(&cluster, &mut executors).await?;
        let served = self.server.serve(listener, Some(cluster.clone())).await;
        futures::future::join_all(executors.into_iter().map(LocalExecutor::stop)).await;
        cluster.shutdown();
        served
    }
}

impl Driver {
    pub async fn run(self) -> Result<()> {
        let listener = self.server.listen().await?;
        let bind = (self.server.host, self.scheduler_port).into();
        let allow_insecure_network = self.server.allow_insecure_network;
        let no_executor_timeout = Duration::from_secs(self.executor_wait);
        let config = ClusterConfig { bind, allow_insecure_network, no_executor_timeout, ..Default::default() };
        let cluster = start_cluster(config).await?;
        let served = self.server.serve(listener, Some(cluster.clone())).await;
        cluster.shutdown();
        served
    }
}

impl ServerOptions {
    async fn listen(&self) -> Result<TcpListener> {
        let address = SocketAddr::new(self.host, self.port);
        ensure!(
            self.host.is_loopback() || self.allow_insecure_network,
            "Fulmen has no authentication or encryption, so listening on {address} needs --allow-insecure-network"
        );
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
    }

    /// Serves until SIGINT or SIGTERM.
    async fn serve(&self, listener: TcpListener, stages: Option<Arc<dyn StageRunner>>) -> Result<()> {
        let template = self.session.open(stages).await?;
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        announce(format_args!("Listening on sc://{}", listener.local_addr()?));
        tokio::select! {
            served = fulmen_driver::connect::serve(listener, template) => Ok(served?),
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    }
}

/// A server goes on when nobody reads its output.
fn announce(line: std::fmt::Arguments) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

async fn start_cluster(config: ClusterConfig) -> Result<Arc<Cluster>> {
    let cluster = Cluster::start(config).await?;
    announce(format_args!("Executors register at {}", cluster.address()));
    Ok(cluster)
}

async fn wait_until_registered(cluster: &Cluster, executors: &mut [LocalExecutor]) -> Result<()> {
    let registered = timeout(REGISTRATION_TIMEOUT, cluster.wait_for_executors(executors.len()));
    let exits = executors.iter_mut().map(|executor| Box::pin(executor.process.wait()));
    tokio::select! {
        registered = registered => {
            registered.map_err(|_| anyhow!("the executors did not register within {REGISTRATION_TIMEOUT:?}"))
        }
        (status, ..) = futures::future::select_all(exits) => bail!("an executor ended at start-up with {}", status?),
    }
}

struct LocalExecutor {
    process: Child,
    /// The executor stops when this closes, which the kernel sees to however this process ends.
    lifeline: Option<ChildStdin>,
}

impl LocalExecutor {
    /// `conf` may override `memory`.
    fn start(scheduler: SocketAddr, cores: usize, memory: usize, conf: &Conf) -> Result<Self> {
        let program = std::env::current_exe()?.with_file_name("fulmen-executor");
        let mut process = Command::new(&program)
            .args(["--driver", &scheduler.to_string(), "--cores", &cores.to_string(), "--exit-with-stdin"])
            .arg(format!("--conf={}={memory}", EXECUTOR_MEMORY.key))
            .args(conf.pairs.iter().map(|(key, value)| format!("--conf={key}={value}")))
            .stdin(Stdio::piped())
            // Ctrl-C goes to the server alone, which then stops its executors.
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        announce(format_args!("Started executor with pid {}", process.id().unwrap_or_default()));
        Ok(Self { lifeline: process.stdin.take(), process })
    }

    async fn stop(mut self) {
        drop(self.lifeline);
        if timeout(EXIT_TIMEOUT, self.process.wait()).await.is_err()
            && let Err(error) = self.process.kill().await
        {
            tracing::warn!(%error, "cannot stop an executor");
        }
    }
}
