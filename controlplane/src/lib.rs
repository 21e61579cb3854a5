//! Dataproc's API, its state, and the nodes that make it real.
//!
//! The API's handlers only check a request and store the wanted state. The leader among the replicas makes it so.

mod access;
pub mod agent;
mod api;
mod console;
mod nodes;
mod plane;
mod reconcile;
mod routes;
mod rules;
pub mod server;
mod state;
mod storage;
mod store;

use plane::{Plane, XML_API};

type Result<T, E = tonic::Status> = std::result::Result<T, E>;
