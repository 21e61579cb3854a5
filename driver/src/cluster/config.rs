//! How a driver's scheduler listens and waits.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use fulmen_net::Peers;

#[derive(Clone, Debug)]
pub struct ClusterConfig {
    /// Where executors reach the scheduler. Port 0 picks a free one.
    pub bind: SocketAddr,
    pub peers: Peers,
    /// A staged query fails when there has been no executor for this long.
    pub no_executor_timeout: Duration,
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            bind: (Ipv4Addr::LOCALHOST, 0).into(),
            peers: Peers::default(),
            no_executor_timeout: Duration::from_secs(30),
        }
    }
}
