//! Writes one task's rows to one file, grouped by partition.

use std::io;
use std::path::{Path, PathBuf};

use arrow::array::{Array, RecordBatch, RecordBatchOptions};
use arrow::compute::interleave;
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use fulmen_common::settings::SHUFFLE_COMPRESS;
use fulmen_common::{Error, Result};
use fulmen_exec::QueryContext;
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::compact::compact;
use fulmen_plan::{Column, OrFulmen};

use crate::file::{FileWriter, ShuffleFile};
use crate::partitioning::Partitioner;
use crate::segment::Encoder;
use crate::{Partitioning, WRITE_FAILED};

const BUFFER_BYTES: usize = 32 << 20;
const SEGMENT_ROWS: usize = 8192;
/// Keeps segments of long values from growing as large as the buffer.
const SEGMENT_BYTES: usize = 8 << 20;

/// A buffered row.
#[derive(Clone, Copy)]
struct Row {
    partition: u32,
    batch: u32,
    index: u32,
}

/// Buffers a bounded number of bytes and keeps one file open, whatever the number of partitions. The rows of a
/// partition keep their order.
pub struct Writer {
    schema: SchemaRef,
    partitioner: Partitioner,
    encoder: Encoder,
    batches: Vec<RecordBatch>,
    rows: Vec<Row>,
    buffered_bytes: usize,
    reservation: MemoryReservation,
    folder: PathBuf,
    file: Option<FileWriter>,
    total_rows: u64,
}

/// All that a task wrote. Dropping it deletes the file.
#[derive(Debug)]
pub struct MapOutput {
    pub rows: u64,
    /// There is none without rows.
    pub(crate) file: Option<ShuffleFile>,
}

impl MapOutput {
    pub fn bytes(&self) -> u64 {
        self.file.as_ref().map_or(0, |file| file.length)
    }
}

impl Writer {
    pub fn new(columns: &[Column], partitioning: &Partitioning, folder: &Path, context: &QueryContext) -> Result<Self> {
        Ok(Self {
            schema: to_schema(columns),
            partitioner: Partitioner::new(partitioning, columns, context.library)?,
            encoder: Encoder::new(context.settings.flag(&SHUFFLE_COMPRESS)).or_fulmen()?,
            batches: Vec::new(),
            rows: Vec::new(),
            buffered_bytes: 0,
            reservation: MemoryConsumer::new("ShuffleWriter").with_can_spill(true).register(&context.memory),
            folder: folder.to_owned(),
            file: None,
            total_rows: 0,
        })
    }

    pub fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let number = self.batches.len() as u32;
        let rows = self.partitioner.assign(&batch)?.zip(0..);
        self.rows.extend(rows.map(|(partition, index)| Row { partition, batch: number, index }));
        let bytes = batch.get_array_memory_size() + batch.num_rows() * size_of::<Row>();
        self.buffered_bytes += bytes;
        self.total_rows += batch.num_rows() as u64;
        self.batches.push(batch);
        // Rows are best written while they are in the cache, so only as many wait as make sizeable segments.
        let enough_rows = self.rows.len() >= self.partitioner.partitions as usize * SEGMENT_ROWS * 3 / 4;
        if enough_rows || self.buffered_bytes >= BUFFER_BYTES || self.reservation.try_grow(bytes).is_err() {
            self.write_run()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<MapOutput> {
        if !self.rows.is_empty() {
            self.write_run()?;
        }
        let file = self.file.map(FileWriter::finish).transpose().map_err(|error| failed(&self.folder, error))?;
        Ok(MapOutput { rows: self.total_rows, file })
    }

    fn write_run(&mut self) -> Result<()> {
        let failed = |error| failed(&self.folder, error);
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(FileWriter::create(&self.folder).map_err(failed)?),
        };
        self.rows.sort_by_key(|row| row.partition);
        let columns: Vec<Vec<&dyn Array>> = (0..self.schema.fields().len())
            .map(|column| self.batches.iter().map(|batch| batch.column(column).as_ref()).collect())
            .collect();
        let most_rows = (SEGMENT_BYTES / self.buffered_bytes.div_ceil(self.rows.len())).clamp(1, SEGMENT_ROWS);
        let mut indices = Vec::new();
        for partition in self.rows.chunk_by(|a, b| a.partition == b.partition) {
            let segments = partition.len().div_ceil(most_rows);
            for rows in partition.chunks(partition.len().div_ceil(segments)) {
                indices.clear();
                indices.extend(rows.iter().map(|row| (row.batch as usize, row.index as usize)));
                let arrays = columns.iter().map(|parts| interleave(parts, &indices).and_then(compact));
                let arrays = arrays.collect::<Result<_, _>>().or_fulmen()?;
                let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
                let batch = RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options).or_fulmen()?;
                file.append(rows[0].partition, &self.encoder.encode(&batch).or_fulmen()?).map_err(failed)?;
            }
        }
        file.end_run().map_err(failed)?;
        self.batches.clear();
        self.rows.clear();
        self.buffered_bytes = 0;
        self.reservation.free();
        Ok(())
    }
}

pub(crate) fn failed(folder: &Path, error: io::Error) -> Error {
    WRITE_FAILED.error(format!("Cannot write a temporary file in {}: {error}.", folder.display()))
}
