//! Dataproc's API, its state, and the nodes that make it real.
//!
//! The API's handlers only check a request and store the wanted state. The leader among the replicas makes it so.

pub mod access;
pub mod agent;
mod api;
pub mod console;
pub mod nodes;
mod plane;
mod reconcile;
mod routes;
mod rules;
pub mod server;
pub mod state;
pub mod storage;
pub mod store;

pub use plane::{Plane, XML_API};

pub type Result<T, E = tonic::Status> = std::result::Result<T, E>;
