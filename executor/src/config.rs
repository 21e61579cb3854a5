//! How an executor finds its driver and what it offers.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use fulmen_common::Settings;
use fulmen_net::Peers;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug)]
pub struct ExecutorConfig {
    /// The scheduler's `host:port`.
    pub driver: String,
    /// Where shuffle blocks are served. Port 0 picks a free one.
    pub bind: SocketAddr,
    /// The host under which others reach `bind`. Needed when that is a wildcard address.
    pub advertised_host: Option<String>,
    pub peers: Peers,
    /// What the driver calls it; its address by default.
    pub name: Option<String>,
    /// How many tasks run at once; 0 means one for each core.
    pub cores: usize,
    /// The folder under which shuffle files are kept; the system's temporary folder by default.
    pub work_dir: Option<PathBuf>,
    /// For how long to try to reach the driver, at first and after losing it, before giving up.
    pub driver_timeout: Duration,
    /// Settings that are read at start-up, such as `spark.executor.memory`.
    pub settings: Settings,
    /// Cancelling this makes [`run`](crate::run) remove its files and return.
    pub shutdown: CancellationToken,
    /// Cancelling this does so once no query needs the executor, or after `drain_timeout`.
    pub drain: CancellationToken,
    pub drain_timeout: Duration,
    /// Is given the executor's id each time that it joins.
    pub on_join: fn(&str),
}

impl ExecutorConfig {
    pub fn new(driver: impl Into<String>) -> Self {
        Self {
            driver: driver.into(),
            bind: (Ipv4Addr::LOCALHOST, 0).into(),
            advertised_host: None,
            peers: Peers::default(),
            name: None,
            cores: 0,
            work_dir: None,
            driver_timeout: Duration::from_secs(60),
            settings: Settings::default(),
            shutdown: CancellationToken::new(),
            drain: CancellationToken::new(),
            drain_timeout: Duration::from_secs(60),
            on_join: |_| {},
        }
    }
}
