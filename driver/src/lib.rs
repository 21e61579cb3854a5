//! The Spark Connect server and the stage scheduler.

pub mod cluster;
pub mod connect;
pub mod console;
