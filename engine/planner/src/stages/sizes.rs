//! How much a stage has written. Bytes are those that the rows take in memory.

use fulmen_common::{Error, Result};
use fulmen_shuffle::{MapOutput, Partitioning, range_bounds};
use serde::{Deserialize, Serialize};

use super::cut::Draft;
use super::sizing::value_bytes;

/// Adjacent partitions are counted together beyond this many, so that the driver's memory does not grow with them.
const MAX_BUCKETS: usize = 1024;

/// What one task reports.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskSizes {
    pub(super) rows: u64,
    /// The bytes of each bucket of partitions.
    pub(super) buckets: Vec<u64>,
    /// The bytes of each column.
    pub(super) columns: Vec<u64>,
    pub(super) sample: Vec<Vec<u8>>,
    /// The limit of its executor.
    pub(super) memory: u64,
}

impl TaskSizes {
    /// Takes the output's sample.
    pub fn new(output: &mut MapOutput, columns: Vec<u64>, memory: usize) -> Self {
        let row_bytes = (columns.iter().sum::<u64>() as f64 / output.rows.max(1) as f64).max(1.0);
        let buckets = output.partition_rows().chunks(bucket_width(output.partition_rows().len()));
        let buckets = buckets.map(|rows| (rows.iter().sum::<u64>() as f64 * row_bytes) as u64).collect();
        Self { rows: output.rows, buckets, columns, sample: std::mem::take(&mut output.sample), memory: memory as u64 }
    }

    pub(super) fn bucket(&self, bucket: usize) -> f64 {
        self.buckets.get(bucket).map_or(0.0, |bytes| *bytes as f64)
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        postcard::to_extend(self, Vec::new()).map_err(Error::internal)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes(bytes).map_err(Error::internal)
    }
}

fn bucket_width(partitions: usize) -> usize {
    partitions.div_ceil(MAX_BUCKETS).max(1)
}

pub(super) struct Sizes {
    pub rows: f64,
    pub columns: Vec<f64>,
    pub buckets: Vec<f64>,
    /// Whether those were measured, and are not estimates.
    pub is_real: bool,
    pub partitions: u32,
    pub maps: usize,
    /// Empty if the stage is only explained.
    pub tasks: Vec<TaskSizes>,
}

impl Sizes {
    pub fn new(draft: &Draft, tasks: Vec<TaskSizes>, adapts: bool) -> Self {
        let (stage, is_real) = (&draft.stage, adapts && !tasks.is_empty());
        let partitions = stage.partitioning.partitions();
        let count = (partitions as usize).div_ceil(bucket_width(partitions as usize));
        let sums = |count: usize, of: fn(&TaskSizes) -> &[u64]| {
            let mut sums = vec![0.0; count];
            tasks.iter().for_each(|task| sums.iter_mut().zip(of(task)).for_each(|(sum, part)| *sum += *part as f64));
            sums
        };
        let (rows, columns, buckets) = if is_real {
            let rows = tasks.iter().map(|task| task.rows as f64).sum();
            (rows, sums(stage.columns.len(), |task| &task.columns), sums(count, |task| &task.buckets))
        } else {
            let columns: Vec<_> =
                stage.columns.iter().map(|column| value_bytes(&column.data_type) * draft.rows).collect();
            let bytes = columns.iter().sum::<f64>().max(draft.rows);
            (draft.rows, columns, vec![bytes / count as f64; count])
        };
        Self { rows, columns, buckets, is_real, partitions, maps: stage.tasks, tasks }
    }

    pub fn bytes(&self) -> f64 {
        self.columns.iter().sum::<f64>().max(self.rows)
    }

    /// The first partition of a bucket, or the number of partitions for the bucket after the last.
    pub fn start_of(&self, bucket: usize) -> u32 {
        ((bucket * bucket_width(self.partitions as usize)) as u32).min(self.partitions)
    }

    /// For a stage that was `Sampled`: up to `partitions` equally full ranges of its keys.
    pub fn ranges(&self, sampled: &Partitioning, partitions: usize) -> Option<Partitioning> {
        let Partitioning::Sampled { keys } = sampled else { return None };
        let bounds = match self.tasks.is_empty() {
            true => vec![Vec::new(); partitions - 1],
            false => range_bounds(self.tasks.iter().map(|task| (task.sample.clone(), task.rows)), partitions),
        };
        (!bounds.is_empty()).then(|| Partitioning::Range { keys: keys.clone(), bounds })
    }
}
