//! Which partition each row goes to.

use arrow::array::RecordBatch;
use fulmen_common::Result;
use fulmen_plan::eval::Evaluator;
use fulmen_plan::{Column, Expr, FunctionLibrary, hash};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Partitioning {
    /// A task's rows stay together, in order.
    Single,
    /// By Spark's Murmur3 of the keys, so a row lands in the partition where Spark puts it.
    Hash { keys: Vec<Expr>, partitions: u32 },
}

impl Partitioning {
    pub fn partitions(&self) -> u32 {
        match self {
            Self::Single => 1,
            Self::Hash { partitions, .. } => *partitions,
        }
    }
}

pub(crate) struct Partitioner {
    keys: Vec<Evaluator>,
    pub partitions: u32,
}

impl Partitioner {
    pub fn new(partitioning: &Partitioning, columns: &[Column], library: &dyn FunctionLibrary) -> Result<Self> {
        let ids: Vec<_> = columns.iter().map(|column| column.id).collect();
        let keys = match partitioning {
            Partitioning::Single => &[][..],
            Partitioning::Hash { keys, .. } => keys,
        };
        let keys = keys.iter().map(|key| Evaluator::new(key, &ids, library));
        Ok(Self { keys: keys.collect::<Result<_>>()?, partitions: partitioning.partitions().max(1) })
    }

    pub fn assign(&self, batch: &RecordBatch) -> Result<impl Iterator<Item = u32> + use<>> {
        let keys = self.keys.iter().map(|key| key.evaluate(batch.columns(), batch.num_rows()));
        let hashes = hash::hash_columns(&keys.collect::<Result<Vec<_>>>()?, batch.num_rows())?;
        let partitions = self.partitions as usize;
        Ok(hashes.into_iter().map(move |hash| hash::partition(hash, partitions) as u32))
    }
}
