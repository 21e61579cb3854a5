//! Runs stage tasks and serves their output.
//!
//! One port takes tasks from the driver's scheduler and serves shuffle blocks over Flight. The executor reports on
//! a call that it holds open to the driver.

mod config;
mod membership;
mod replicas;
mod service;
mod task;
mod telemetry;
mod worker;

use std::net::SocketAddr;
use std::sync::Arc;

use fulmen_common::{Error, Result};
use fulmen_net::INVALID_ADDRESS;
use fulmen_proto::cluster::Hello;
use fulmen_shuffle::{Store, flight_service};

pub use config::ExecutorConfig;
pub use telemetry::serve_metrics;
use worker::Worker;

/// Serves until it is told to stop, or fails when the driver has been out of reach for too long. Tasks run on
/// threads of their own; the caller's runtime does only network traffic.
pub async fn run(config: ExecutorConfig, version: &str) -> Result<()> {
    let driver = config.peers.endpoint(&config.driver)?;
    let listener = config.peers.listen(config.bind).await?;
    let (host, port) = (advertised_host(&config, listener.address())?, listener.address().port());
    let address = format!("{host}:{port}");
    config.peers.endpoint(&address)?;
    let name = config.name.clone().unwrap_or_else(|| address.clone());

    let store = Arc::new(Store::create(&config.work_dir.clone().unwrap_or_else(std::env::temp_dir))?);
    let worker = Arc::new(Worker::new(&config, address, store.clone())?);
    let (version, cores) = (version.to_owned(), worker.cores as u32);
    let hello = Hello { version, host, port: port.into(), cores, name, attachment: String::new() };
    let server = (config.peers.server())
        .add_service(service::service(worker.clone(), config.shutdown.clone()))
        .add_service(flight_service(store.clone()))
        .add_service(fulmen_telemetry::health())
        .serve_with_incoming(listener.incoming());
    let outcome = tokio::select! {
        served = server => served.map_err(Error::internal),
        left = membership::stay_attached(&config, driver, hello, &worker) => left,
        () = config.shutdown.cancelled() => Ok(()),
        () = drain_timeout(&config) => Ok(()),
    };
    worker.stop();
    // Connections may still hold the store, and the process may exit before they let go of it.
    let _ = std::fs::remove_dir_all(store.folder());
    outcome
}

async fn drain_timeout(config: &ExecutorConfig) {
    config.drain.cancelled().await;
    tokio::time::sleep(config.drain_timeout).await;
    tracing::warn!("Queries still need this executor after {:?}; they will repeat its work", config.drain_timeout);
}

fn advertised_host(config: &ExecutorConfig, bound: SocketAddr) -> Result<String> {
    let host = match &config.advertised_host {
        Some(host) => host.clone(),
        None if bound.ip().is_unspecified() => {
            return Err(INVALID_ADDRESS
                .error(format!("Others cannot connect to {}. Name this host with --advertise-host.", bound.ip())));
        }
        None => bound.ip().to_string(),
    };
    Ok(if host.parse::<std::net::Ipv6Addr>().is_ok() { format!("[{host}]") } else { host })
}
