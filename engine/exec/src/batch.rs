//! Small operations on Arrow batches.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, interleave};
use arrow::datatypes::SchemaRef;
use fulmen_common::{Error, Result};
use fulmen_plan::compact::batch_bytes;
use fulmen_plan::{OrFulmen, new_batch};

use crate::sink::BatchIter;
use crate::spill::rows_within;

/// Operators that choose the size of their batches put fewer rows in them rather than exceed this.
pub(crate) const OUTPUT_BYTES: usize = 4 << 20;

pub(crate) fn relabel(schema: &SchemaRef, batch: RecordBatch) -> Result<RecordBatch> {
    if Arc::ptr_eq(schema, batch.schema_ref()) {
        return Ok(batch);
    }
    let (_, columns, rows) = batch.into_parts();
    new_batch(schema, columns, rows)
}

pub(crate) fn columns_at(batch: &RecordBatch, positions: &[usize]) -> Vec<ArrayRef> {
    positions.iter().map(|&position| batch.column(position).clone()).collect()
}

/// The rows at `places`, each a batch and a row of it.
pub(crate) fn interleaved(batches: &[RecordBatch], places: &[(usize, usize)]) -> Result<RecordBatch> {
    let column = |index: usize| {
        interleave(&batches.iter().map(|batch| batch.column(index).as_ref()).collect::<Vec<_>>(), places)
    };
    let columns = (0..batches[0].num_columns()).map(column).collect::<Result<_, _>>().or_fulmen()?;
    new_batch(batches[0].schema_ref(), columns, places.len())
}

/// Slices of the usual size.
pub(crate) fn cut(batch: RecordBatch) -> BatchIter {
    let (rows, step) = (batch.num_rows(), rows_within(OUTPUT_BYTES, batch.num_rows(), batch_bytes(&batch)));
    Box::new((0..rows).step_by(step).map(move |start| Ok(batch.slice(start, step.min(rows - start)))))
}

/// The rows for which `passes` is true.
pub(crate) fn keep_rows(batch: RecordBatch, passes: &BooleanArray) -> Result<RecordBatch> {
    let kept = passes.true_count();
    if kept == batch.num_rows() {
        return Ok(batch);
    }
    let filtered = filter_record_batch(&batch, passes).or_fulmen()?;
    if kept * 4 > batch.num_rows() {
        return Ok(filtered);
    }
    new_batch(filtered.schema_ref(), filtered.columns().iter().map(compact).collect(), kept)
}

/// Stops a few strings from keeping the buffers of many alive.
pub(crate) fn compact(array: &ArrayRef) -> ArrayRef {
    match (array.as_string_view_opt(), array.as_binary_view_opt()) {
        (Some(strings), _) => Arc::new(strings.gc()),
        (_, Some(binaries)) => Arc::new(binaries.gc()),
        _ => array.clone(),
    }
}

pub(crate) fn as_booleans(array: &ArrayRef) -> Result<&BooleanArray> {
    array.as_boolean_opt().ok_or_else(|| Error::internal(format_args!("A predicate gave {}", array.data_type())))
}
