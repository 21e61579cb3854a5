//! `fulmen-controlplane`.

use anyhow::Result;
use clap::Parser;
use fulmen_controlplane::server::{self, Addresses};
use tokio::signal::unix::{SignalKind, signal};

use crate::lifetime::{Lifeline, announce};

/// Serves Dataproc's API over gRPC and REST, and runs its clusters, jobs, batches and sessions
#[derive(Parser)]
#[command(
    name = "fulmen-controlplane",
    version = crate::VERSION,
    after_help = "\
Examples:
  fulmen-controlplane
  fulmen-controlplane --data-dir /var/lib/fulmen --etcd http://127.0.0.1:2379
  fulmen-controlplane --host 10.0.0.1 --certs certs --access-file access.txt"
)]
pub struct ControlPlane {
    #[command(flatten)]
    options: server::Options,
    #[command(flatten)]
    lifeline: Lifeline,
}

impl ControlPlane {
    pub async fn run(self) -> Result<()> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let serve = async {
            let Addresses { grpc, http, bridge, scheme } = server::start(self.options).await?;
            if let Some(bridge) = bridge {
                announce(format_args!("Bridge proxy on http://{bridge}"));
            }
            announce(format_args!("Dataproc gRPC on {grpc}"));
            announce(format_args!("Dataproc REST on {scheme}://{http}"));
            std::future::pending().await
        };
        tokio::select! {
            failed = serve => failed,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            () = self.lifeline.cut() => Ok(()),
        }
    }
}
