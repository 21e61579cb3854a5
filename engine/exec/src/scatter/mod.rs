//! The two ways in which a shuffle brings the rows of each partition together, in the driver and on executors.

mod hash;
mod sort;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use fulmen_common::Result;
use fulmen_common::settings::SHUFFLE_WRITER;

use self::hash::HashBuffers;
use self::sort::SortBuffer;
pub(crate) use self::sort::stable_order;
use crate::QueryContext;

/// Adjacent rows of one partition.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub partition: u32,
    pub rows: usize,
}

/// Takes rows, and the stretches that they consist of, in ascending order of partitions.
pub type Sink<'a> = &'a mut dyn FnMut(RecordBatch, &[Stretch]) -> Result<()>;

/// The rows of a partition reach the sink in the order in which they were pushed.
pub struct Scatter(Buffers);

enum Buffers {
    Sort(SortBuffer),
    Hash(HashBuffers),
}

impl Scatter {
    /// Sorting always fits and is never the slower one, so it is what `auto` chooses.
    pub fn wants_hash(context: &QueryContext) -> bool {
        context.settings.is(&SHUFFLE_WRITER, "hash")
    }

    /// The one that the settings choose.
    pub fn new(schema: SchemaRef, partitions: u32, context: &QueryContext) -> Result<Self> {
        match partitions > 1 && Self::wants_hash(context) {
            true => Ok(Self(Buffers::Hash(HashBuffers::new(schema, partitions, context)?))),
            false => Ok(Self::sorting(schema, partitions, context)),
        }
    }

    pub(crate) fn sorting(schema: SchemaRef, partitions: u32, context: &QueryContext) -> Self {
        Self(Buffers::Sort(SortBuffer::new(schema, partitions, context)))
    }

    /// `numbers` has the partition of each row. It may be empty if there is only one.
    pub fn push(&mut self, batch: RecordBatch, numbers: &[u32], sink: Sink) -> Result<()> {
        match &mut self.0 {
            _ if batch.num_rows() == 0 => Ok(()),
            Buffers::Sort(buffer) => buffer.push(batch, numbers, sink),
            Buffers::Hash(buffers) => buffers.push(&batch, numbers, sink),
        }
    }

    pub fn finish(self, sink: Sink) -> Result<()> {
        match self.0 {
            Buffers::Sort(mut buffer) => buffer.flush(sink),
            Buffers::Hash(buffers) => buffers.finish(sink),
        }
    }
}
