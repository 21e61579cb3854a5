//! What each node of a plan did, for `EXPLAIN ANALYZE`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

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
    /// Each thread adds to one of these, so that threads seldom meet.
    shards: [Shard; SHARDS],
    spills: Mutex<BTreeMap<NodeId, u64>>,
}

#[derive(Debug, Default)]
#[repr(align(128))]
struct Shard(Mutex<BTreeMap<NodeId, NodeProfile>>);

const SHARDS: usize = 16;

thread_local! {
    static SHARD: usize = {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        NEXT.fetch_add(1, Ordering::Relaxed) % SHARDS
    };
}

fn add_to(nodes: &mut BTreeMap<NodeId, NodeProfile>, node: NodeId, work: NodeProfile) {
    let total = nodes.entry(node).or_default();
    total.rows += work.rows;
    total.nanos += work.nanos;
}

impl Profile {
    pub fn add(&self, node: NodeId, work: NodeProfile) {
        add_to(&mut self.shards[SHARD.with(|shard| *shard)].0.lock(), node, work);
    }

    pub fn add_spilled(&self, node: NodeId, bytes: u64) {
        *self.spills.lock().entry(node).or_default() += bytes;
    }

    /// The bytes that each node has written to spill files.
    pub fn spills(&self) -> BTreeMap<NodeId, u64> {
        self.spills.lock().clone()
    }

    pub fn snapshot(&self) -> BTreeMap<NodeId, NodeProfile> {
        let mut nodes = BTreeMap::new();
        for shard in &self.shards {
            shard.0.lock().iter().for_each(|(node, work)| add_to(&mut nodes, *node, *work));
        }
        nodes
    }
}
