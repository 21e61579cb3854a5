//! Finds the groups of sorted rows, and keeps each in one batch.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::Int64Type;
use datafusion::execution::memory_pool::MemoryConsumer;
use fulmen_common::{DataType, Result};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::compact::{batch_bytes, compact_batch};
use fulmen_plan::{Column, OrFulmen, new_batch};
use futures::{StreamExt, TryStreamExt, future, stream};

use super::flattened;
use crate::QueryContext;
use crate::batch::columns_at;
use crate::keys::KeyForm;
use crate::operator::{Batches, pipe};
use crate::relation::{Relation, scratch_column};
use crate::window::Runs;

/// Appends a column that rises wherever the keys change.
pub(super) fn numbered(input: Relation, keys: &[Column]) -> Result<(Relation, Column)> {
    let exprs: Vec<_> = keys.iter().map(Column::expr).collect();
    let (input, keys) = input.with_keys(exprs.iter().map(|key| (key, KeyForm::comparing(&key.data_type))))?;
    let keys = keys.iter().map(|key| input.index_of(key.id)).collect::<Result<Arc<[_]>>>()?;
    let number = scratch_column(DataType::Long);
    let columns: Vec<_> = input.columns.iter().chain([&number]).cloned().collect();
    let schema = to_schema(&columns);
    let exec = pipe("NumberGroups", schema.clone(), input.exec.clone(), move |batches, _| {
        let (keys, schema, mut runs, mut group) = (keys.clone(), schema.clone(), Runs::default(), 0);
        let number = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let numbers = runs.numbers(&columns_at(&batch, &keys), batch.num_rows(), &mut group)?;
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
            held.push(compact_batch(&batch.slice(0, taken)).or_fulmen()?);
            (held_rows, last_group) = (held_rows + taken, last);
            if taken < numbers.len() {
                complete.extend(joined(&mut held)?);
                held_rows = 0;
                memory.free();
            } else {
                // The group is copied into one batch, and that into a message.
                memory.try_grow(2 * batch_bytes(&batch)).or_fulmen()?;
            }
            batch = batch.slice(taken, batch.num_rows() - taken);
        }
        Ok(complete)
    };
    flattened(batches.map(Some).chain(stream::iter([None])).map(cut))
}
