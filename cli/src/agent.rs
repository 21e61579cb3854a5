//! `fulmen agent`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::StatusCode;
use clap::{Args, ValueEnum};
use fulmen_controlplane::agent::{Agent, AgentConfig};
use fulmen_net::Listener;
use tokio::net::{UdpSocket, lookup_host};
use tokio::signal::unix::{SignalKind, signal};
use tonic::transport::Uri;

use crate::dataproc::Credentials;
use crate::lifetime::announce;

/// Long enough for the last reports to leave, which saves the control plane from waiting for the lease.
const FAREWELL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct NodeAgent {
    /// The gRPC port of each replica, as http://HOST:PORT or https://HOST:PORT, separated by commas
    #[arg(long, value_name = "URLS", value_delimiter = ',', required = true)]
    control_plane: Vec<String>,
    #[command(flatten)]
    credentials: Credentials,
    /// What runs here, separated by commas. A master's host also runs its jobs
    #[arg(long, value_enum, value_delimiter = ',', default_value = "master,worker")]
    roles: Vec<Role>,
    /// The address on which nodes listen, instead of the one by which this host reaches the control plane
    #[arg(long, value_name = "IP")]
    host: Option<IpAddr>,
    /// The folder for nodes' and jobs' files, instead of the system's temporary folder
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// A port on 127.0.0.1 at which GET /healthz succeeds while the agent is registered
    #[arg(long, value_name = "PORT")]
    health_port: Option<u16>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Role {
    Master,
    Worker,
}

impl NodeAgent {
    pub async fn run(self) -> Result<()> {
        let endpoints = self.credentials.endpoints(&self.control_plane)?;
        let agent = Agent::new(AgentConfig {
            channels: endpoints.iter().map(|endpoint| endpoint.connect_lazy()).collect(),
            bearer: self.credentials.bearer()?,
            host: match self.host {
                Some(host) => host,
                None => address_towards(endpoints[0].uri()).await.context("name this host's address with --host")?,
            },
            runs_masters: self.roles.contains(&Role::Master),
            runs_workers: self.roles.contains(&Role::Worker),
            work_dir: self.work_dir.unwrap_or_else(std::env::temp_dir),
        })?;
        if let Some(port) = self.health_port {
            serve_health(agent.clone(), port).await?;
        }
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let serve = async {
            tokio::select! {
                _ = agent.registered() => {
                    announce(format_args!("Registered as {}", agent.id()));
                    terminate.recv().await
                }
                signal = terminate.recv() => signal,
            };
            tokio::select! {
                () = agent.leave() => tokio::time::sleep(FAREWELL).await,
                _ = terminate.recv() => {}
            }
        };
        tokio::select! {
            refused = agent.clone().run() => refused,
            () = serve => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    }
}

/// Connecting a datagram socket chooses a route and sends nothing.
async fn address_towards(url: &Uri) -> Result<IpAddr> {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let peers =
        lookup_host((host, url.port_u16().unwrap_or(443))).await.with_context(|| format!("{host} is unknown"))?;
    let peer = peers.min_by_key(|peer| peer.is_ipv6()).with_context(|| format!("{host} has no address"))?;
    let any: IpAddr = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(peer).await?;
    Ok(socket.local_addr()?.ip())
}

async fn serve_health(agent: Arc<Agent>, port: u16) -> Result<()> {
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, port).into(), None).await?;
    let health =
        move || async move { if agent.is_registered() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE } };
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/healthz", axum::routing::get(health))).into_future(),
    );
    Ok(())
}
