//! `fulmen-executor`.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use fulmen_common::settings::EXECUTOR_MEMORY;
use fulmen_executor::ExecutorConfig;
use tokio::signal::unix::{SignalKind, signal};

use crate::access::peers;
use crate::lifetime::{Lifeline, announce, sweep_leftovers};
use crate::options::{Conf, limit_memory};

/// Runs the stages of a Fulmen driver's queries
#[derive(Parser)]
#[command(
    name = "fulmen-executor",
    version = crate::VERSION,
    after_help = "\
Examples:
  fulmen-executor --driver 127.0.0.1:15003
  fulmen-executor --driver 10.0.0.1:15003 --host 10.0.0.2 --certs certs"
)]
pub struct Executor {
    /// The driver's scheduler
    #[arg(long, value_name = "HOST:PORT")]
    driver: String,
    /// The address on which to take tasks and serve their output
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    /// The port on that address; 0 picks a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// The name under which others reach this executor, if not --host
    #[arg(long, value_name = "HOST")]
    advertise_host: Option<String>,
    /// The cluster's certificates from `fulmen certs`, for mutual TLS. A --host beyond loopback needs them
    #[arg(long, value_name = "DIR")]
    certs: Option<PathBuf>,
    /// What `fulmen executors` calls it, instead of its address
    #[arg(long)]
    name: Option<String>,
    /// How many tasks run at once; 0 means one for each core
    #[arg(long, value_name = "N", default_value_t = 0)]
    cores: usize,
    /// The folder for shuffle files, instead of the system's temporary folder
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// For how long to try to reach the driver, at first and after losing it, before exiting
    #[arg(long, value_name = "SECONDS", default_value_t = ExecutorConfig::new("").driver_timeout.as_secs())]
    driver_wait: u64,
    /// For how long to go on serving running queries after SIGTERM or a request to drain
    #[arg(long, value_name = "SECONDS", default_value_t = ExecutorConfig::new("").drain_timeout.as_secs())]
    drain_timeout: u64,
    /// Serve Prometheus metrics on this port of --host; 0 picks a free one
    #[arg(long, value_name = "PORT")]
    metrics_port: Option<u16>,
    #[command(flatten)]
    lifeline: Lifeline,
    #[command(flatten)]
    conf: Conf,
}

impl Executor {
    pub async fn run(self) -> Result<()> {
        let settings = self.conf.settings()?;
        limit_memory(settings.number(&EXECUTOR_MEMORY));
        crate::monitoring::start(&settings)?;
        sweep_leftovers(self.work_dir.clone());
        let config = ExecutorConfig {
            bind: (self.host, self.port).into(),
            advertised_host: self.advertise_host,
            peers: peers(self.certs.as_deref(), &settings)?,
            name: self.name,
            cores: self.cores,
            work_dir: self.work_dir,
            driver_timeout: Duration::from_secs(self.driver_wait),
            drain_timeout: Duration::from_secs(self.drain_timeout),
            on_join: |id| announce(format_args!("Joined as executor {id}")),
            settings,
            ..ExecutorConfig::new(self.driver)
        };
        if let Some(port) = self.metrics_port {
            let listener = config.peers.listen((self.host, port).into()).await?;
            announce(format_args!("Metrics at {}/metrics", crate::monitoring::url(&listener)));
            fulmen_executor::serve_metrics(listener);
        }
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (drain, shutdown, lifeline) = (config.drain.clone(), config.shutdown.clone(), self.lifeline);
        tokio::spawn(async move {
            let terminated_twice = async {
                terminate.recv().await;
                drain.cancel();
                terminate.recv().await
            };
            tokio::select! {
                _ = terminated_twice => {}
                _ = interrupt.recv() => {}
                () = lifeline.cut() => {}
            }
            shutdown.cancel();
        });
        Ok(fulmen_executor::run(config, crate::VERSION).await?)
    }
}
