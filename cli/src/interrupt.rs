//! Ctrl-C.

use std::fmt;

use anyhow::Result;

#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cancelled")
    }
}

impl std::error::Error for Interrupted {}

pub async fn until_ctrl_c<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        // The handler is in place before the work begins.
        biased;
        Ok(()) = tokio::signal::ctrl_c() => Err(Interrupted.into()),
        outcome = work => outcome,
    }
}
