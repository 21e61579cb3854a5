//! Finds the groups of sorted rows, and keeps each in one batch.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::{concat, concat_batches, partition};
use arrow::datatypes::Int64Type;
use datafusion::execution::memory_pool::MemoryConsumer;
use fulmen_common::{DataType, Result};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::{Column, OrFulmen};
use futures::{StreamExt, TryStreamExt, future, stream};

use super::flattened;
use crate::QueryContext;
use crate::keys::KeyForm;
use crate::operator::{Batches, new_batch, pipe};
use crate::relation::{Relation, scratch_column};

/// Appends a column that rises wherever the keys change.
pub(super) fn numbered(input: Relation, keys: &[Column]) -> Result<(Relation, Column)> {
    let exprs: Vec<_> = keys.iter().map(Column::expr).collect();
    let (input, keys) = input.with_keys(exprs.iter().map(|key| (key, KeyForm::comparing(&key.data_type))))?;
    let keys = keys.iter().map(|key| input.index_of(key.id)).collect::<Result<Arc<[_]>>>()?;
    let number = scratch_column(DataType::Long);
    let columns: Vec<_> = input.columns.iter().chain([&number]).cloned().collect();
    let schema = to_schema(&columns);
    let exec = pipe("NumberGroups", schema.clone(), input.exec.clone(), move |batches, _| {
        let (keys, schema, mut last, mut group) = (keys.clone(), schema.clone(), Vec::<ArrayRef>::new(), 0);
        let number = move |batch: Result<RecordBatch>| {
            let (batch, mut numbers) = (batch?, Vec::new());
            let keys: Vec<_> = keys.iter().map(|&key| batch.column(key).clone()).collect();
            if keys.is_empty() {
                numbers.resize(batch.num_rows(), 0);
            } else {
                let seam = last.iter().zip(&keys).map(|(last, key)| concat(&[last, &key.slice(0, 1)]));
                let seam = seam.collect::<Result<Vec<_>, _>>().or_fulmen()?;
                let continues = !seam.is_empty() && partition(&seam).or_fulmen()?.len() == 1;
                for run in partition(&keys).or_fulmen()?.ranges() {
                    group += i64::from(run.start > 0 || !continues);
                    numbers.resize(run.end, group);
                }
                last = keys.iter().map(|key| key.slice(key.len() - 1, 1)).collect();
            }
            let numbers: ArrayRef = Arc::new(Int64Array::from(numbers));
            new_batch(&schema, [batch.columns(), &[numbers]].concat(), batch.num_rows())
        };
        batches.try_filter(|batch| future::ready(batch.num_rows() > 0)).map(number).boxed()
    });
    Ok((input.then(exec, columns), number))
}

/// Batches of whole groups, each of at least `rows` rows but for the last. The group's number is the last column.
pub(super) fn whole_groups(batches: Batches, rows: usize, context: &QueryContext) -> Batches {
    let memory = MemoryConsumer::new("a Python function's group").register(&context.memory);
    let (mut held, mut held_rows, mut last_group) = (Vec::<RecordBatch>::new(), 0, None);
    let joined = |held: &mut Vec<RecordBatch>| {
        let all = held.first().map(|first| concat_batches(first.schema_ref(), &*held)).transpose().or_fulmen();
        held.clear();
        all
    };
    let cut = move |batch: Option<Result<RecordBatch>>| {
        let Some(mut batch) = batch.transpose()? else { return Ok(joined(&mut held)?.into_iter().collect()) };
        let mut complete = Vec::new();
        while batch.num_rows() > 0 {
            let numbers = batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>().values();
            // The group that reaches the wanted size is the last to be taken.
            let last = match rows.saturating_sub(held_rows).min(numbers.len()) {
                0 => last_group,
                missing => Some(numbers[missing - 1]),
            };
            let taken = numbers.partition_point(|&number| Some(number) <= last);
            held.push(batch.slice(0, taken));
            (held_rows, last_group) = (held_rows + taken, last);
            if taken < numbers.len() {
                complete.extend(joined(&mut held)?);
                held_rows = 0;
                memory.free();
            } else {
                let width = |column: &ArrayRef| column.data_type().primitive_width().unwrap_or(32);
                memory.try_grow(taken * batch.columns().iter().map(width).sum::<usize>()).or_fulmen()?;
            }
            batch = batch.slice(taken, batch.num_rows() - taken);
        }
        Ok(complete)
    };
    flattened(batches.map(Some).chain(stream::iter([None])).map(cut))
}
