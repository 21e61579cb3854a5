//! The Spark Connect server and the stage scheduler.
