//! Which partition each row goes to.

use arrow::array::RecordBatch;
use fulmen_common::Result;
use fulmen_plan::eval::Evaluator;
use fulmen_plan::kernels::primitive_values;
use fulmen_plan::{Column, Expr, FunctionLibrary, hash};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Partitioning {
    /// A task's rows stay together, in order.
    Single,
    /// By Spark's Murmur3 of the keys, so a row lands in the partition where Spark puts it.
    Hash { keys: Vec<Expr>, partitions: u32 },
    /// The key is a number below `of`, and each partition gets an adjacent stretch of those.
    Stretches { key: Expr, of: u32, partitions: u32 },
}

impl Partitioning {
    pub fn partitions(&self) -> u32 {
        match self {
            Self::Single => 1,
            Self::Hash { partitions, .. } | Self::Stretches { partitions, .. } => *partitions,
        }
    }
}

pub(crate) struct Partitioner {
    keys: Vec<Evaluator>,
    /// How many values the key has, if it is not hashed.
    key_values: Option<u32>,
    pub partitions: u32,
}

impl Partitioner {
    pub fn new(partitioning: &Partitioning, columns: &[Column], library: &dyn FunctionLibrary) -> Result<Self> {
        let ids: Vec<_> = columns.iter().map(|column| column.id).collect();
        let (keys, key_values) = match partitioning {
            Partitioning::Single => (&[][..], None),
            Partitioning::Hash { keys, .. } => (&keys[..], None),
            Partitioning::Stretches { key, of, .. } => (std::slice::from_ref(key), Some(*of)),
        };
        let keys = keys.iter().map(|key| Evaluator::new(key, &ids, library));
        Ok(Self { keys: keys.collect::<Result<_>>()?, key_values, partitions: partitioning.partitions().max(1) })
    }

    pub fn assign(&self, batch: &RecordBatch) -> Result<impl Iterator<Item = u32> + use<>> {
        let keys = self.keys.iter().map(|key| key.evaluate(batch.columns(), batch.num_rows()));
        let (keys, partitions, key_values) =
            (keys.collect::<Result<Vec<_>>>()?, self.partitions as usize, self.key_values);
        let values = match key_values {
            Some(_) => primitive_values::<i32>(&keys[0])?.to_vec(),
            None => hash::hash_columns(&keys, batch.num_rows())?,
        };
        Ok(values.into_iter().map(move |value| match key_values {
            Some(count) => (value as usize * partitions / count as usize) as u32,
            None => hash::partition(value, partitions) as u32,
        }))
    }
}
