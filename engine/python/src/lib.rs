//! Runs Python functions in pooled worker processes, which are started when a query first needs them.
//!
//! A worker leads each conversation: it asks for the function if it does not have it, asks for input batches one at a
//! time, and sends output when it has some. So neither side ever writes while the other does.

mod errors;
mod pool;
mod task;
mod worker;

pub use pool::{program, shut_down};
pub use task::{Conversation, Event, Task};
