//! Tracing set-up for the binaries.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// Logs to standard error at the levels in `FULMEN_LOG`, or at `default_filter` without it.
pub fn init(default_filter: &str) {
    let filter = EnvFilter::try_from_env("FULMEN_LOG").unwrap_or_else(|_| EnvFilter::new(default_filter));
    // A second call keeps the first subscriber.
    let _ = tracing_subscriber::fmt()
        .with_ansi(std::io::stderr().is_terminal())
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .try_init();
}
