//! What each node of a plan did, for `EXPLAIN ANALYZE`.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::NodeId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeProfile {
    pub rows: u64,
    /// Time in this node alone, summed over threads and tasks.
    pub nanos: u64,
}

#[derive(Debug, Default)]
pub struct Profile {
    nodes: Mutex<BTreeMap<NodeId, NodeProfile>>,
}

impl Profile {
    pub fn add(&self, node: NodeId, work: NodeProfile) {
        let mut nodes = self.nodes.lock();
        let total = nodes.entry(node).or_default();
        total.rows += work.rows;
        total.nanos += work.nanos;
    }

    pub fn snapshot(&self) -> BTreeMap<NodeId, NodeProfile> {
        self.nodes.lock().clone()
    }
}
