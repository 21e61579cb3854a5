//! Fulmen's wire messages.

/// Between a driver and its executors.
pub mod cluster {
    tonic::include_proto!("fulmen.cluster");
}
