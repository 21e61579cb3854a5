//! How a driver's scheduler listens and waits.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct ClusterConfig {
    /// Where executors reach the scheduler. Port 0 picks a free one.
    pub bind: SocketAddr,
    /// Permits a `bind` beyond loopback, where anyone who reaches the port can join as an executor.
    pub allow_insecure_network: bool,
    /// An executor that stays silent for this long is lost. A closed connection is noticed at once.
    pub executor_timeout: Duration,
    /// A staged query fails when there has been no executor for this long.
    pub no_executor_timeout: Duration,
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            bind: (Ipv4Addr::LOCALHOST, 0).into(),
            allow_insecure_network: false,
            executor_timeout: Duration::from_secs(10),
            no_executor_timeout: Duration::from_secs(30),
        }
    }
}
