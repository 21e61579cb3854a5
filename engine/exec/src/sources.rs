//! Literal rows and ranges.

use std::sync::Arc;

use arrow::array::Int64Array;
use fulmen_common::{Error, Result};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::scalar::to_array;
use fulmen_plan::{Column, Value, new_batch};
use fulmen_storage::parquet::BATCH_ROWS;
use futures::{StreamExt, stream};

use crate::operator::{Exec, operator};

pub(crate) fn values(columns: &[Column], rows: &[Vec<Value>]) -> Result<Exec> {
    let schema = to_schema(columns);
    let batch = |rows: &[Vec<Value>]| {
        let array = |(index, column): (usize, &Column)| {
            to_array(&rows.iter().map(|row| row[index].clone()).collect::<Vec<_>>(), &column.data_type)
        };
        new_batch(&schema, columns.iter().enumerate().map(array).collect::<Result<_>>()?, rows.len())
    };
    let batches: Vec<_> = rows.chunks(BATCH_ROWS).map(batch).collect::<Result<_>>()?;
    Ok(operator("Values", schema, 1, Vec::new(), move |_, _, _| stream::iter(batches.clone()).map(Ok).boxed()))
}

pub(crate) fn range(column: &Column, start: i64, end: i64, step: i64, threads: usize) -> Result<Exec> {
    if step == 0 {
        return Err(Error::internal("A range has a step of zero"));
    }
    let distance = (i128::from(end) - i128::from(start)) * i128::from(step.signum());
    let rows = (distance.max(0) as u64).div_ceil(step.unsigned_abs());
    let partitions = rows.div_ceil(BATCH_ROWS as u64).clamp(1, threads as u64);
    let schema = to_schema(std::slice::from_ref(column));
    Ok(operator("Range", schema.clone(), partitions as usize, Vec::new(), move |_, partition, _| {
        let boundary = |partition: usize| (u128::from(rows) * partition as u128 / u128::from(partitions)) as u64;
        let (schema, last) = (schema.clone(), boundary(partition + 1));
        let batch = move |first: u64| {
            let rows = (last - first).min(BATCH_ROWS as u64) as usize;
            // Each value is in range, so the wrapping cancels out.
            let values = (0..rows).map(|row| start.wrapping_add(step.wrapping_mul((first + row as u64) as i64)));
            new_batch(&schema, vec![Arc::new(Int64Array::from_iter_values(values))], rows)
        };
        stream::iter((boundary(partition)..last).step_by(BATCH_ROWS)).map(batch).boxed()
    }))
}
