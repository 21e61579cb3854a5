//! Connects the process's settings and its memory pool to logs and metrics.

use anyhow::Result;
use fulmen_common::Settings;
use fulmen_exec::memory::{pool, process_pool};
use fulmen_telemetry::metrics::watch;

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
