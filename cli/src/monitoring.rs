//! Starts a process's logs, metrics and console.

use std::net::IpAddr;

use anyhow::Result;
use clap::Args;
use fulmen_common::Settings;
use fulmen_common::settings::CONSOLE;
use fulmen_driver::console;
use fulmen_exec::memory::{pool, process_pool};
use fulmen_net::Listener;
use fulmen_telemetry::metrics::watch;

use crate::access::Access;
use crate::lifetime::announce;

#[derive(Args)]
pub struct ConsoleOptions {
    /// The port for the web console and metrics, instead of the first free one from 4040 on; 0 picks any
    #[arg(long, value_name = "PORT")]
    console_port: Option<u16>,
}

impl ConsoleOptions {
    /// Serves until the process ends, with the token and certificate of the Spark Connect port.
    pub async fn serve(&self, host: IpAddr, settings: Settings, access: &Access) -> Result<()> {
        let listener = match self.console_port {
            Some(port) => access.listen((host, port).into()).await?,
            None if settings.flag(&CONSOLE) => console::listen(host, &settings, access.tls.as_ref()).await?,
            None => return Ok(()),
        };
        announce(format_args!("Console at {}", url(&listener)));
        tokio::spawn(console::serve(listener, settings, access.token.clone()));
        Ok(())
    }
}

pub fn url(listener: &Listener) -> String {
    format!("{}://{}", if listener.is_tls() { "https" } else { "http" }, listener.address())
}

/// `fulmen`, or the name of the server binary that started it.
pub fn program() -> String {
    let name = std::env::args_os().next().unwrap_or_default().into_string().ok();
    name.filter(|name| name.starts_with("fulmen-")).unwrap_or_else(|| "fulmen".to_owned())
}

/// For a driver or an executor.
pub fn start(settings: &Settings) -> Result<()> {
    fulmen_telemetry::logs::configure(settings.iter())?;
    watch("memory_limit_bytes", "The process's memory limit", || process_pool().limit() as u64);
    watch("memory_reserved_bytes", "What operators and caches hold", || pool().reserved() as u64);
    watch("memory_peak_bytes", "The most that they have held", || process_pool().usage.peak_bytes());
    watch("memory_spilled_bytes", "What has been written to spill files", || process_pool().usage.spilled_bytes());
    Ok(())
}
