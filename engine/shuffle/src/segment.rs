//! One encoded batch of a shuffle, as it is stored and sent.
//!
//! Partitions with few rows share a segment, so that their number costs nothing. Such a segment has one more column,
//! with the partition of each row, by which a reader trims it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, SchemaRef, UInt32Type};
use fulmen_common::Result;
use fulmen_exec::scatter::Stretch;
use fulmen_plan::block::{self, Columns};

/// Replaces what `out` holds with the rows of `batch`, which are `stretches`.
pub(crate) fn encode(batch: RecordBatch, stretches: &[Stretch], compress: bool, out: &mut Vec<u8>) -> Result<()> {
    let (_, mut columns, rows) = batch.into_parts();
    if stretches.len() > 1 {
        let numbers = stretches.iter().flat_map(|stretch| std::iter::repeat_n(stretch.partition, stretch.rows));
        columns.push(Arc::new(UInt32Array::from(numbers.collect::<Vec<_>>())));
    }
    out.clear();
    block::encode_columns(&columns, rows, compress, out)
}

/// Decodes some partitions of some columns.
pub(crate) struct Decoder {
    pub output: SchemaRef,
    /// The stored column of each output column.
    pub places: Vec<usize>,
    pub stored_columns: usize,
    pub partitions: Range<u32>,
}

impl Decoder {
    pub fn decode(&self, segment: &[u8]) -> Result<RecordBatch> {
        let columns = Columns::of(segment)?;
        let batch = columns.batch(&self.output, self.places.iter().copied())?;
        if columns.count() == self.stored_columns {
            return Ok(batch);
        }
        let numbers = columns.column(self.stored_columns, &DataType::UInt32)?;
        let before = |partition| numbers.as_primitive::<UInt32Type>().values().partition_point(|of| *of < partition);
        let start = before(self.partitions.start);
        Ok(batch.slice(start, before(self.partitions.end).saturating_sub(start)))
    }
}
