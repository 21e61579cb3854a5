//! Fulmen's wire messages.

/// Between a driver and its executors.
pub mod cluster {
    tonic::include_proto!("fulmen.cluster");

    /// The version in a [`Hello`].
    pub const VERSION: &str = env!("CARGO_PKG_VERSION");
}
