//! One executor, as the ledger knows it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use ballista_core::serde::protobuf::{ExecutorHeartbeat, ExecutorStatus, executor_status};
use ballista_core::serde::scheduler::{ExecutorMetadata, TaskKey};
use ballista_scheduler::scheduler_server::timestamp_secs;
use fulmen_proto::cluster::driver_message::Kind as Reply;
use fulmen_proto::cluster::{DriverMessage, ExecutorState, Hello};
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::ledger::Slot;

pub(super) struct Member {
    pub identity: Arc<Identity>,
    pub replies: Replies,
    pub slots: HashMap<TaskKey, Slot>,
    pub finished_tasks: u64,
    pub last_busy: Instant,
}

/// The way to an executor. Its call ends when the last of these is dropped.
#[derive(Clone)]
pub(super) struct Replies(pub UnboundedSender<Result<DriverMessage, Status>>);

impl Replies {
    pub fn send(&self, reply: Reply) {
        // One that no longer listens is noticed by the end of its messages.
        let _ = self.0.send(Ok(DriverMessage { kind: Some(reply) }));
    }
}

/// What the ledger shares with the call that the executor holds open.
pub(super) struct Identity {
    pub metadata: ExecutorMetadata,
    pub hello: Hello,
    pub draining: CancellationToken,
    pub removed: CancellationToken,
}

impl Identity {
    pub fn address(&self) -> String {
        format!("{}:{}", self.hello.host, self.hello.port)
    }
}

impl Member {
    pub fn new(identity: Arc<Identity>, replies: Replies) -> Self {
        Self { identity, replies, slots: HashMap::new(), finished_tasks: 0, last_busy: Instant::now() }
    }

    pub fn cores(&self) -> usize {
        self.identity.hello.cores as usize
    }

    pub fn free_slots(&self) -> usize {
        self.cores().saturating_sub(self.slots.len())
    }

    pub fn is_draining(&self) -> bool {
        self.identity.draining.is_cancelled()
    }

    /// An executor is alive for as long as it is a member, so its heartbeat is always fresh.
    pub fn heartbeat(&self) -> ExecutorHeartbeat {
        let status = ExecutorStatus { status: Some(executor_status::Status::Active(String::new())) };
        let executor_id = self.identity.metadata.id.clone();
        ExecutorHeartbeat { executor_id, timestamp: timestamp_secs(), status: Some(status), ..Default::default() }
    }

    /// Without what it holds, which the queries know.
    pub fn describe(&self) -> ExecutorState {
        ExecutorState {
            id: self.identity.metadata.id.clone(),
            name: self.identity.hello.name.clone(),
            address: self.identity.address(),
            cores: self.identity.hello.cores,
            running_tasks: self.slots.len() as u32,
            finished_tasks: self.finished_tasks,
            idle_millis: if self.slots.is_empty() { self.last_busy.elapsed().as_millis() as u64 } else { 0 },
            draining: self.is_draining(),
            ..ExecutorState::default()
        }
    }
}
