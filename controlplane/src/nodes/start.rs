//! Starts a replica's own agent, and its bid for leadership.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use fulmen_dataproc::files::files_server::{Files, FilesServer};
use fulmen_dataproc::nodes::nodes_server::NodesServer;
use fulmen_net::Bearer;
use futures::StreamExt;
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Request;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint, Server};

use super::service::Service;
use crate::agent::{Agent, AgentConfig};
use crate::{Plane, reconcile};

#[derive(clap::Args)]
#[group(id = "nodes")]
pub struct Options {
    /// Start no process on this host, and leave them all to `fulmen agent`
    #[arg(long)]
    no_local_nodes: bool,
    /// The address on which this host's masters and workers listen
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into(), conflicts_with = "no_local_nodes")]
    node_host: IpAddr,
}

/// Returns when this host is ready to run nodes. They end with this process, however that ends.
pub async fn start(plane: Arc<Plane>, options: Options, files: impl Files) -> anyhow::Result<()> {
    let mut own_agent = String::new();
    if !options.no_local_nodes {
        let agent = Agent::new(AgentConfig {
            channels: vec![channel_within_process(plane.clone(), files)],
            bearer: Bearer::default(),
            host: options.node_host,
            runs_masters: true,
            runs_workers: true,
            work_dir: plane.data_dir.join("nodes"),
        })?;
        let running = tokio::spawn(agent.clone().run());
        tokio::select! {
            refused = running => return refused?,
            _ = agent.registered() => own_agent = agent.id(),
        }
    }
    tokio::spawn(reconcile::lead_when_elected(plane, own_agent));
    Ok(())
}

fn channel_within_process(plane: Arc<Plane>, files: impl Files) -> Channel {
    let nodes = NodesServer::new(Service { state: plane.state.clone(), is_built_in: true });
    let files = InterceptedService::new(FilesServer::new(files), move |mut request: Request<()>| {
        let caller = plane.access.identify(fulmen_net::bearer(request.metadata().as_ref()));
        request.extensions_mut().insert(caller);
        Ok(request)
    });
    let (connections, incoming) = mpsc::unbounded_channel();
    let incoming = UnboundedReceiverStream::new(incoming).map(Ok::<_, Infallible>);
    tokio::spawn(Server::builder().add_service(nodes).add_service(files).serve_with_incoming(incoming));
    Endpoint::from_static("http://localhost").connect_with_connector_lazy(tower::service_fn(move |_| {
        let (near, far) = tokio::io::duplex(1 << 20);
        std::future::ready(connections.send(far).map(|()| TokioIo::new(near)).map_err(std::io::Error::other))
    }))
}
