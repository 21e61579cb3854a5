//! Reads chosen rows of a column that needs the general reader: nested, converted, missing or unusually encoded.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch};
use fulmen_common::{Error, Result};

use crate::vector::{Flat, Vector};

pub struct GeneralColumn {
    /// Of this column alone.
    batches: Box<dyn Iterator<Item = Result<RecordBatch>>>,
    current: Option<ArrayRef>,
    /// The row after `current`.
    end: usize,
}

impl GeneralColumn {
    pub fn new(batches: impl Iterator<Item = Result<RecordBatch>> + 'static) -> Self {
        Self { batches: Box::new(batches), current: None, end: 0 }
    }

    /// Each call must start at or after the end of the one before.
    pub fn read(&mut self, mut rows: Range<usize>, chosen: Option<&[u32]>) -> Result<Vector> {
        let mut pieces = Vec::new();
        while !rows.is_empty() {
            match &self.current {
                Some(array) if rows.start < self.end => {
                    let len = rows.end.min(self.end) - rows.start;
                    pieces.push(Flat::from_arrow(&array.slice(rows.start + array.len() - self.end, len)).into());
                    rows.start += len;
                }
                _ => {
                    let batch = self.batches.next().ok_or_else(|| Error::internal("A row group ended early."))??;
                    (self.current, self.end) = (Some(batch.column(0).clone()), self.end + batch.num_rows());
                }
            }
        }
        let all = Vector::concat(&pieces.iter().collect::<Vec<_>>())?;
        Ok(chosen.map(|chosen| all.base.gather(chosen).into()).unwrap_or(all))
    }
}
