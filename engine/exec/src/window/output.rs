//! The results for whole window partitions, cut into batches.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use fulmen_common::Result;
use fulmen_plan::{OrFulmen, new_batch};
use fulmen_storage::parquet::BATCH_ROWS;

/// About the most elements of shared arrays that one batch repeats.
const BATCH_ELEMENTS: usize = 1 << 22;

/// A value for each row. Rows that share a large value get their copies only when they are output.
pub enum Results {
    Each(ArrayRef),
    Shared { values: ArrayRef, value_of_row: UInt32Array },
}

impl Results {
    /// How many rows fit into a batch.
    fn batch_rows(&self) -> usize {
        let Self::Shared { values, .. } = self else { return BATCH_ROWS };
        let longest = values.as_list_opt::<i32>().and_then(|lists| lists.offsets().lengths().max()).unwrap_or(0);
        (BATCH_ELEMENTS / longest.max(1)).clamp(1, BATCH_ROWS)
    }

    fn slice(&self, start: usize, rows: usize) -> Result<ArrayRef> {
        match self {
            Self::Each(values) => Ok(values.slice(start, rows)),
            Self::Shared { values, value_of_row } => take(values, &value_of_row.slice(start, rows), None).or_fulmen(),
        }
    }
}

pub(super) struct Output {
    pub schema: SchemaRef,
    pub columns: Vec<Results>,
    pub rows: usize,
}

impl Output {
    pub fn batches(self) -> impl Iterator<Item = Result<RecordBatch>> {
        let step = self.columns.iter().map(Results::batch_rows).min().unwrap_or(BATCH_ROWS);
        (0..self.rows).step_by(step).map(move |start| {
            let rows = step.min(self.rows - start);
            new_batch(
                &self.schema,
                self.columns.iter().map(|column| column.slice(start, rows)).collect::<Result<_>>()?,
                rows,
            )
        })
    }
}
