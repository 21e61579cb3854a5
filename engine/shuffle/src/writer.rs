//! Writes one task's rows to one file, grouped by partition.

use std::io;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use fulmen_common::settings::SHUFFLE_COMPRESS;
use fulmen_common::{Error, Result};
use fulmen_exec::QueryContext;
use fulmen_exec::ranges::Key;
use fulmen_exec::scatter::{Scatter, Stretch};
use fulmen_plan::Column;
use fulmen_plan::arrow_types::to_schema;

use crate::file::{FileWriter, ShuffleFile};
use crate::partitioning::Partitioner;
use crate::{Partitioning, WRITE_FAILED, segment};

const SEGMENT_ROWS: usize = 8192;
/// Keeps segments of long values from growing as large as the buffer.
const SEGMENT_BYTES: usize = 4 << 20;
/// Partitions share a segment while it stays below a full one divided by this.
const SHARED_DIVISOR: usize = 16;

/// Keeps one file open, whatever the number of partitions. The rows of a partition keep their order.
pub struct Writer {
    partitioner: Partitioner,
    scatter: Scatter,
    output: Output,
}

struct Output {
    folder: PathBuf,
    compress: bool,
    file: Option<FileWriter>,
    encoded: Vec<u8>,
    partition_rows: Vec<u64>,
}

/// All that a task wrote. Dropping it deletes the file.
#[derive(Debug)]
pub struct MapOutput {
    pub rows: u64,
    /// Empty unless the partitioning is [`Partitioning::Sampled`].
    pub sample: Vec<Key>,
    partition_rows: Vec<u64>,
    /// There is none without rows.
    pub(crate) file: Option<ShuffleFile>,
}

impl MapOutput {
    pub fn bytes(&self) -> u64 {
        self.file.as_ref().map_or(0, |file| file.length)
    }

    pub fn partition_rows(&self) -> &[u64] {
        &self.partition_rows
    }
}

impl Writer {
    pub fn new(columns: &[Column], partitioning: &Partitioning, folder: &Path, context: &QueryContext) -> Result<Self> {
        Ok(Self {
            partitioner: Partitioner::new(partitioning, columns, context.library)?,
            scatter: Scatter::new(to_schema(columns), partitioning.partitions(), context)?,
            output: Output {
                folder: folder.to_owned(),
                compress: context.settings.flag(&SHUFFLE_COMPRESS),
                file: None,
                encoded: Vec::new(),
                partition_rows: vec![0; partitioning.partitions() as usize],
            },
        })
    }

    pub fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let numbers = self.partitioner.assign(&batch)?;
        self.scatter.push(batch, &numbers, &mut |batch, stretches| self.output.append(&batch, stretches))
    }

    pub fn finish(mut self) -> Result<MapOutput> {
        self.scatter.finish(&mut |batch, stretches| self.output.append(&batch, stretches))?;
        let Output { folder, file, partition_rows, .. } = self.output;
        let file = file.map(FileWriter::finish).transpose().map_err(|error| failed(&folder, error))?;
        Ok(MapOutput {
            rows: partition_rows.iter().sum(),
            sample: self.partitioner.into_sample(),
            partition_rows,
            file,
        })
    }
}

impl Output {
    fn append(&mut self, batch: &RecordBatch, mut stretches: &[Stretch]) -> Result<()> {
        let failed = |error| failed(&self.folder, error);
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(FileWriter::create(&self.folder).map_err(failed)?),
        };
        stretches.iter().for_each(|stretch| self.partition_rows[stretch.partition as usize] += stretch.rows as u64);
        let row_bytes = fulmen_plan::compact::batch_bytes(batch).div_ceil(batch.num_rows()).max(1);
        let most_rows = (SEGMENT_BYTES / row_bytes).clamp(1, SEGMENT_ROWS);
        let mut end = 0;
        while let Some(first) = stretches.first() {
            let (mut count, mut rows) = (1, first.rows);
            while let Some(next) = stretches.get(count).filter(|next| rows + next.rows <= most_rows / SHARED_DIVISOR) {
                (count, rows) = (count + 1, rows + next.rows);
            }
            let (shared, rest) = stretches.split_at(count);
            let (first_row, step) = (end, rows.div_ceil(rows.div_ceil(most_rows)));
            (end, stretches) = (end + rows, rest);
            for start in (first_row..end).step_by(step) {
                segment::encode(batch.slice(start, step.min(end - start)), shared, self.compress, &mut self.encoded)?;
                file.append(first.partition, shared[count - 1].partition, &self.encoded).map_err(failed)?;
            }
        }
        Ok(())
    }
}

pub(crate) fn failed(folder: &Path, error: io::Error) -> Error {
    WRITE_FAILED.error(format!("Cannot write a temporary file in {}: {error}.", folder.display()))
}
