//! Which partition each row goes to.

use arrow::array::RecordBatch;
use fulmen_common::Result;
use fulmen_exec::ranges::{Key, KeySample, RangeKeys};
use fulmen_plan::eval::Evaluator;
use fulmen_plan::kernels::primitive_values;
use fulmen_plan::{Column, Expr, FunctionLibrary, SortKey, hash};
use serde::{Deserialize, Serialize};

use crate::spread::Spread;

/// A task's sample has from this many keys to twice as many.
const SAMPLE_KEYS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Partitioning {
    /// A task's rows stay together, in order.
    Single,
    /// As `Single`, and the output has a sample of the keys for [`crate::range_bounds`].
    Sampled { keys: Vec<SortKey> },
    /// Rows with equal keys land in one partition.
    Hash { keys: Vec<Expr>, partitions: u32 },
    /// In the order of the keys. Each partition but the last ends with its bound.
    Range { keys: Vec<SortKey>, bounds: Vec<Key> },
    /// The key is a number below `of`, and each partition gets an adjacent stretch of those.
    Stretches { key: Expr, of: u32, partitions: u32 },
}

impl Partitioning {
    pub fn partitions(&self) -> u32 {
        match self {
            Self::Single | Self::Sampled { .. } => 1,
            Self::Range { bounds, .. } => bounds.len() as u32 + 1,
            Self::Hash { partitions, .. } | Self::Stretches { partitions, .. } => (*partitions).max(1),
        }
    }
}

pub(crate) enum Partitioner {
    Single,
    Sampled(RangeKeys, KeySample),
    Hash { keys: Vec<Evaluator>, partitions: usize },
    Range(RangeKeys, Vec<Key>),
    Stretches { key: Box<Evaluator>, of: u64, partitions: u64 },
}

impl Partitioner {
    pub fn new(partitioning: &Partitioning, columns: &[Column], library: &dyn FunctionLibrary) -> Result<Self> {
        let ids: Vec<_> = columns.iter().map(|column| column.id).collect();
        let (evaluator, partitions) = (|key| Evaluator::new(key, &ids, library), partitioning.partitions());
        Ok(match partitioning {
            Partitioning::Sampled { keys } => {
                Self::Sampled(RangeKeys::new(keys, columns, library)?, KeySample::new(SAMPLE_KEYS))
            }
            Partitioning::Single => Self::Single,
            _ if partitions == 1 => Self::Single,
            Partitioning::Hash { keys, .. } => {
                Self::Hash { keys: keys.iter().map(evaluator).collect::<Result<_>>()?, partitions: partitions as usize }
            }
            Partitioning::Range { keys, bounds } => {
                Self::Range(RangeKeys::new(keys, columns, library)?, bounds.clone())
            }
            Partitioning::Stretches { key, of, .. } => {
                Self::Stretches { key: evaluator(key)?.into(), of: (*of).into(), partitions: partitions.into() }
            }
        })
    }

    /// The partition of each row, or nothing if there is only one.
    pub fn assign(&mut self, batch: &RecordBatch) -> Result<Vec<u32>> {
        let evaluate = |key: &Evaluator| key.evaluate(batch.columns(), batch.num_rows());
        match self {
            Self::Single => Ok(Vec::new()),
            Self::Sampled(keys, sample) => sample.add(keys, batch).map(|()| Vec::new()),
            Self::Hash { keys, partitions } => {
                let keys = keys.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
                let hashes = hash::hash_with::<Spread>(&keys, batch.num_rows())?;
                Ok(hashes.into_iter().map(|hash| hash::partition(hash, *partitions) as u32).collect())
            }
            Self::Range(keys, bounds) => keys.assign(batch, bounds),
            Self::Stretches { key, of, partitions } => {
                let numbers = primitive_values::<u32>(&evaluate(key)?)?;
                Ok(numbers.iter().map(|&number| (u64::from(number) * *partitions / *of) as u32).collect())
            }
        }
    }

    pub fn into_sample(self) -> Vec<Key> {
        if let Self::Sampled(_, sample) = self { sample.keys } else { Vec::new() }
    }
}
