//! Runs stage tasks and serves their output.
//!
//! One port takes tasks from the driver's scheduler and serves shuffle blocks over Flight. The executor reports on
//! a call that it holds open to the driver.

mod config;
mod membership;
mod service;
mod task;
mod worker;

use std::net::SocketAddr;
use std::sync::Arc;

use fulmen_common::{Error, Result};
use fulmen_proto::cluster::{Hello, VERSION};
use fulmen_shuffle::network::{self, INVALID_ADDRESS, SILENCE};
use fulmen_shuffle::{Store, flight_service};
use tokio::signal::unix::{SignalKind, signal};

pub use config::ExecutorConfig;
use worker::Worker;

/// Serves until it is told to stop, or fails when the driver has been out of reach for too long. Tasks run on
/// threads of their own; the caller's runtime does only network traffic.
pub async fn run(config: ExecutorConfig) -> Result<()> {
    let driver = network::endpoint(&config.driver)?;
    let (incoming, bound) = network::listen(config.bind, config.allow_insecure_network).await?;
    let host = advertised_host(&config, bound)?;
    let address = format!("{host}:{}", bound.port());
    network::endpoint(&address)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::internal)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::internal)?;

    let store = Arc::new(Store::create(&config.work_dir.clone().unwrap_or_else(std::env::temp_dir))?);
    let worker = Arc::new(Worker::new(&config, address, store.clone())?);
    let hello = Hello { version: VERSION.to_owned(), host, port: bound.port().into(), cores: worker.cores as u32 };
    let server = network::server(SILENCE)
        .add_service(service::service(worker.clone(), config.shutdown.clone()))
        .add_service(flight_service(store.clone()))
        .serve_with_incoming(incoming);
    let outcome = tokio::select! {
        served = server => served.map_err(Error::internal),
        error = membership::stay_attached(&config, driver, hello, &worker) => Err(error),
        () = config.shutdown.cancelled() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    worker.stop();
    // Connections may still hold the store, and the process may exit before they let go of it.
    let _ = std::fs::remove_dir_all(store.folder());
    outcome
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
