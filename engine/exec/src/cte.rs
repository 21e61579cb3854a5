//! A subplan that is computed once and read many times.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use fulmen_common::Result;
use fulmen_plan::OrFulmen;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, stream};

use crate::operator::{Batches, compact, new_batch, operator, read};
use crate::relation::Relation;

pub(crate) struct Stored {
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
}

impl Stored {
    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }
}

pub(crate) fn replay(stored: Arc<Stored>) -> Batches {
    stream::iter(0..stored.batches.len()).map(move |index| Ok(stored.batches[index].clone())).boxed()
}

/// Any reader can drive it, so a reader that stops early holds up no other.
type Computation = Shared<BoxFuture<'static, Result<Arc<Stored>>>>;

/// An operator whose partitions can each be read any number of times.
pub(crate) fn materialize(definition: Relation) -> Relation {
    let computations: Vec<OnceLock<Computation>> = (0..definition.partitions()).map(|_| OnceLock::new()).collect();
    let pool = definition.context.memory.clone();
    let exec = operator(
        "Materialize",
        definition.exec.schema(),
        computations.len(),
        vec![definition.exec],
        move |inputs, partition, task| {
            let computation = computations[partition].get_or_init(|| {
                let memory = MemoryConsumer::new("common table expression").register(&pool);
                store(read(&inputs[0], partition, task), memory).boxed().shared()
            });
            computation.clone().map_ok(replay).try_flatten_stream().boxed()
        },
    );
    Relation { exec, ..definition }
}

pub(crate) async fn store(mut batches: Batches, memory: MemoryReservation) -> Result<Arc<Stored>> {
    let mut stored = Stored { batches: Vec::new(), memory };
    // Batches are often slices of one buffer, which must count once.
    let mut counter = RecordBatchMemoryCounter::new();
    while let Some(batch) = batches.next().await.transpose()? {
        let batch = new_batch(batch.schema_ref(), batch.columns().iter().map(compact).collect(), batch.num_rows())?;
        stored.memory.try_grow(counter.count_batch(&batch)).or_fulmen()?;
        stored.batches.push(batch);
    }
    Ok(Arc::new(stored))
}
