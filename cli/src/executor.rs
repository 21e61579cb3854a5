//! `fulmen-executor`.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use fulmen_executor::ExecutorConfig;

use crate::options::Conf;

/// Runs the stages of a Fulmen driver's queries
#[derive(Parser)]
#[command(
    name = "fulmen-executor",
    version,
    after_help = "\
Examples:
  fulmen-executor --driver 127.0.0.1:15003
  fulmen-executor --driver 10.0.0.1:15003 --host 10.0.0.2 --allow-insecure-network"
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
    /// Permit a --host beyond loopback. Anyone who reaches the port can then read this user's files
    #[arg(long)]
    allow_insecure_network: bool,
    /// How many tasks run at once; 0 means one for each core
    #[arg(long, value_name = "N", default_value_t = 0)]
    cores: usize,
    /// The folder for shuffle files, instead of the system's temporary folder
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// For how long to try to reach the driver, at first and after losing it, before exiting
    #[arg(long, value_name = "SECONDS", default_value_t = ExecutorConfig::new("").driver_timeout.as_secs())]
    driver_wait: u64,
    /// Stop when standard input closes, as it does when the process that holds it dies
    #[arg(long)]
    exit_with_stdin: bool,
    #[command(flatten)]
    conf: Conf,
}

impl Executor {
    pub async fn run(self) -> Result<()> {
        let config = ExecutorConfig {
            bind: (self.host, self.port).into(),
            advertised_host: self.advertise_host,
            allow_insecure_network: self.allow_insecure_network,
            cores: self.cores,
            work_dir: self.work_dir,
            driver_timeout: Duration::from_secs(self.driver_wait),
            settings: self.conf.settings()?,
            ..ExecutorConfig::new(self.driver)
        };
        if self.exit_with_stdin {
            let shutdown = config.shutdown.clone();
            std::thread::spawn(move || {
                // An error ends the input just as its end does.
                let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
                shutdown.cancel();
            });
        }
        Ok(fulmen_executor::run(config).await?)
    }
}
