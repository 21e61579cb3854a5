//! Tests that run SQL through the whole engine. They share one binary because each takes long to link.
#![cfg(test)]

mod engine;
mod files;
mod fuzz;
mod large_inputs;
mod sql_files;
