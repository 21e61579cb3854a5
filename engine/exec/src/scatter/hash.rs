//! A buffer for each partition, which is written out whenever it is full.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation, human_readable_size};
use fulmen_common::conditions::OUT_OF_MEMORY;
use fulmen_common::settings::{SHUFFLE_BUFFER, SHUFFLE_PARTITIONS, SHUFFLE_WRITER};
use fulmen_common::{Error, Result};
use fulmen_plan::{OrFulmen, new_batch};

use super::{Sink, Stretch};
use crate::QueryContext;

const MIN_BUFFER_BYTES: i64 = 1024;
const LENGTH_BYTES: usize = size_of::<usize>();

pub(super) struct HashBuffers {
    schema: SchemaRef,
    converter: RowConverter,
    /// Rows, each after its length.
    buffers: Vec<Vec<u8>>,
    capacity: usize,
    _reservation: MemoryReservation,
}

impl HashBuffers {
    pub fn new(schema: SchemaRef, partitions: u32, context: &QueryContext) -> Result<Self> {
        let capacity = context.settings.number(&SHUFFLE_BUFFER).max(MIN_BUFFER_BYTES) as usize;
        // It says that it can spill only so that it is held to the query's share.
        let reservation = MemoryConsumer::new("hash shuffle writer").with_can_spill(true).register(&context.memory);
        if reservation.try_grow(capacity.saturating_mul(partitions as usize)).is_err() {
            return Err(out_of_memory(partitions, capacity, context));
        }
        let fields = schema.fields().iter().map(|field| SortField::new(field.data_type().clone()));
        Ok(Self {
            converter: RowConverter::new(fields.collect()).or_fulmen()?,
            schema,
            buffers: (0..partitions).map(|_| Vec::with_capacity(capacity)).collect(),
            capacity,
            _reservation: reservation,
        })
    }

    pub fn push(&mut self, batch: &RecordBatch, numbers: &[u32], sink: Sink) -> Result<()> {
        let rows = self.converter.convert_columns(batch.columns()).or_fulmen()?;
        // Without columns there are no converted rows.
        let rows = rows.iter().map(|row| row.data()).chain(std::iter::repeat(&[][..]));
        for (&partition, row) in numbers.iter().zip(rows) {
            if self.buffers[partition as usize].len() + LENGTH_BYTES + row.len() > self.capacity {
                self.flush(partition, sink)?;
            }
            let buffer = &mut self.buffers[partition as usize];
            buffer.extend(row.len().to_ne_bytes());
            buffer.extend(row);
            if buffer.len() > self.capacity {
                self.flush(partition, sink)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, sink: Sink) -> Result<()> {
        (0..self.buffers.len() as u32).try_for_each(|partition| self.flush(partition, sink))
    }

    fn flush(&mut self, partition: u32, sink: Sink) -> Result<()> {
        let (buffer, parser) = (&mut self.buffers[partition as usize], self.converter.parser());
        let (mut rest, mut rows) = (&buffer[..], Vec::new());
        while let Some((length, after)) = rest.split_first_chunk() {
            let (row, after) = after.split_at(usize::from_ne_bytes(*length));
            rows.push(parser.parse(row));
            rest = after;
        }
        let count = rows.len();
        if count > 0 {
            let columns = self.converter.convert_rows(rows).or_fulmen()?;
            sink(new_batch(&self.schema, columns, count)?, &[Stretch { partition, rows: count }])?;
            buffer.clear();
            buffer.shrink_to(self.capacity);
        }
        Ok(())
    }
}

fn out_of_memory(partitions: u32, capacity: usize, context: &QueryContext) -> Error {
    let (share, held) = (context.memory_share(), context.memory.reserved());
    let available = share.saturating_sub(held);
    OUT_OF_MEMORY.error(format!(
        "OutOfMemoryException: the hash shuffle writer needs {} for {partitions} partitions, a buffer of {} for each, \
         but only {} of this query's {} are free, which is room for {} partitions. Use fewer partitions ({} or the \
         number given to repartition), raise spark.executor.memory or spark.driver.memory, or set {} to auto.",
        human_readable_size(capacity.saturating_mul(partitions as usize)),
        human_readable_size(capacity),
        human_readable_size(available),
        human_readable_size(share),
        available / capacity,
        SHUFFLE_PARTITIONS.key,
        SHUFFLE_WRITER.key,
    ))
}
