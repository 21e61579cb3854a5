//! Runs stage tasks and serves their output.
