//! `fulmen serve` and `fulmen-driver`.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Parser};
use fulmen_driver::cluster::{Cluster, ClusterConfig};
use fulmen_net::Listener;
use tokio::signal::unix::{SignalKind, signal};

use crate::access::{Access, AccessOptions, peers};
use crate::lifetime::{Lifeline, announce, sweep_leftovers};
use crate::local_executors::LocalCluster;
use crate::monitoring::ConsoleOptions;
use crate::options::SessionOptions;

#[derive(Args)]
struct ServerOptions {
    /// The address on which to listen
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    /// The port for Spark Connect; 0 picks a free one
    #[arg(long, default_value_t = 15002)]
    port: u16,
    #[command(flatten)]
    console: ConsoleOptions,
    #[command(flatten)]
    access: AccessOptions,
    #[command(flatten)]
    lifeline: Lifeline,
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
    version = crate::VERSION,
    after_help = "\
Examples:
  fulmen-driver
  fulmen-driver --host 10.0.0.1 --certs certs"
)]
pub struct Driver {
    #[command(flatten)]
    server: ServerOptions,
    /// The port at which executors register; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 15003)]
    scheduler_port: u16,
    /// The address at which they do, if not --host
    #[arg(long, value_name = "IP")]
    scheduler_host: Option<IpAddr>,
    /// The certificates for mutual TLS with executors, if not those of --certs
    #[arg(long, value_name = "DIR")]
    cluster_certs: Option<PathBuf>,
    /// For how long a staged query waits while there is no executor
    #[arg(long, value_name = "SECONDS", default_value_t = ClusterConfig::default().no_executor_timeout.as_secs())]
    executor_wait: u64,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let (listener, access) = self.server.listen().await?;
        if self.executors == 0 {
            return self.server.serve(listener, access, None).await;
        }
        // Other users of this host must not get round the token by going to the executors.
        let is_guarded = access.token.is_some();
        let local =
            LocalCluster::start(self.executors, self.executor_cores, is_guarded, &self.server.session.conf).await?;
        let served = self.server.serve(listener, access, Some(local.cluster.clone())).await;
        local.stop().await;
        served
    }
}

impl Driver {
    pub async fn run(self) -> Result<()> {
        let (listener, access) = self.server.listen().await?;
        let certs = self.cluster_certs.as_ref().or(self.server.access.certs.as_ref());
        let cluster = start_cluster(ClusterConfig {
            bind: (self.scheduler_host.unwrap_or(self.server.host), self.scheduler_port).into(),
            peers: peers(certs.map(PathBuf::as_path), &self.server.session.conf.settings()?)?,
            no_executor_timeout: Duration::from_secs(self.executor_wait),
        })
        .await?;
        let served = self.server.serve(listener, access, Some(cluster.clone())).await;
        cluster.shutdown();
        served
    }
}

impl ServerOptions {
    async fn listen(&self) -> Result<(Listener, Access)> {
        let access = self.access.read()?;
        Ok((access.listen((self.host, self.port).into()).await?, access))
    }

    /// Serves until SIGINT or SIGTERM.
    async fn serve(&self, listener: Listener, access: Access, cluster: Option<Arc<Cluster>>) -> Result<()> {
        sweep_leftovers(None);
        cluster.iter().for_each(fulmen_driver::console::watch);
        let template = self.session.open(cluster.map(|cluster| cluster as _)).await?;
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        self.console.serve(self.host, template.settings(), &access).await?;
        let parameters = if listener.is_tls() { "/;use_ssl=true" } else { "" };
        announce(format_args!("Listening on sc://{}{parameters}", listener.address()));
        tokio::select! {
            served = fulmen_driver::connect::serve(listener, template, access.token) => Ok(served?),
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            () = self.lifeline.cut() => Ok(()),
        }
    }
}

pub async fn start_cluster(config: ClusterConfig) -> Result<Arc<Cluster>> {
    let cluster = Cluster::start(config, crate::VERSION).await?;
    announce(format_args!("Executors register at {}", cluster.address()));
    Ok(cluster)
}
