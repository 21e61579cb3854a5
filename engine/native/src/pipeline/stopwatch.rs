//! Charges each thread's time to the plan node that it is working for.

use std::cell::Cell;
use std::time::Instant;

use fulmen_plan::{NodeId, NodeProfile, Profile};

use super::{Chain, Consumer, Flow, Sink, Turn};
use crate::vector::Batch;

thread_local! {
    static RUNNING: Cell<Option<(NodeId, Instant)>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
pub struct Stopwatch<'a>(pub Option<&'a Profile>);

impl<'a> Stopwatch<'a> {
    /// The node that this thread is working for.
    pub fn running(self) -> Option<NodeId> {
        RUNNING.get().map(|(node, _)| node)
    }

    /// Charges `work` to `node`, or to nobody.
    pub fn charge<T>(self, node: Option<NodeId>, work: impl FnOnce() -> T) -> T {
        let Some(profile) = self.0 else { return work() };
        let switch = |node: Option<NodeId>| {
            let now = Instant::now();
            let (previous, since) = RUNNING.replace(node.map(|node| (node, now)))?;
            profile.add(previous, NodeProfile { rows: 0, nanos: (now - since).as_nanos() as u64 });
            Some(previous)
        };
        let previous = switch(node);
        let result = work();
        switch(previous);
        result
    }

    /// Runs `produce` for `node`, counting the rows that it gives to `sink`, whose time stays with the caller's node.
    pub fn measure(self, node: NodeId, sink: &dyn Sink, produce: impl FnOnce(&dyn Sink) -> Flow) -> Flow {
        if self.0.is_none() {
            return produce(sink);
        }
        let edge = Edge { stopwatch: self, producer: node, consumer: self.running(), next: sink };
        self.charge(Some(node), || produce(&edge))
    }
}

struct Edge<'a, Next> {
    stopwatch: Stopwatch<'a>,
    producer: NodeId,
    consumer: Option<NodeId>,
    next: Next,
}

impl Sink for Edge<'_, &dyn Sink> {
    fn chain(&self) -> Flow<Chain<'_>> {
        let Self { stopwatch, producer, consumer, next } = *self;
        Ok(Box::new(Edge { stopwatch, producer, consumer, next: next.chain()? }))
    }
}

impl Consumer for Edge<'_, Chain<'_>> {
    fn push(&mut self, batch: Batch, turn: &Turn) -> Flow {
        if let Some(profile) = self.stopwatch.0 {
            profile.add(self.producer, NodeProfile { rows: batch.rows as u64, nanos: 0 });
        }
        self.stopwatch.charge(self.consumer, || self.next.push(batch, turn))
    }

    fn flush(&mut self, turn: &Turn) -> Flow {
        self.stopwatch.charge(self.consumer, || self.next.flush(turn))
    }
}
