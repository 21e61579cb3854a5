//! Writes each stream of its input as files, and outputs their manifests.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringViewArray};
use arrow::datatypes::Int32Type;
use datafusion::execution::memory_pool::MemoryConsumer;
use fulmen_common::Result;
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::{Column, Expr, WriteTarget, new_batch};
use fulmen_storage::write::Task;
use futures::{FutureExt, StreamExt, TryStreamExt, future};

use crate::QueryContext;
use crate::operator::{Batches, pipe};
use crate::relation::Relation;

/// The most that one stream buffers for its files, however large the pool is.
const MAX_BUFFERED_BYTES: usize = 1 << 30;

pub(crate) fn write(
    input: Relation,
    target: &Arc<WriteTarget>,
    task: usize,
    args: &[Expr],
    output: Vec<Column>,
) -> Result<Relation> {
    let (input, schema, target) = (computed(input, args)?, to_schema(&output), target.clone());
    let (context, threads) = (input.context.clone(), input.context.threads.div_ceil(input.partitions().max(1)));
    let exec = pipe("Write", schema.clone(), input.exec.clone(), move |batches, stream| {
        let (target, context, schema) = (target.clone(), context.clone(), schema.clone());
        let manifests = async move {
            let texts = write_stream(batches, &target, task + stream, threads, &context).await?;
            new_batch(&schema, vec![Arc::new(StringViewArray::from_iter_values(&texts))], texts.len())
        };
        manifests.into_stream().boxed()
    });
    Ok(input.then(exec, output))
}

/// Computes every argument, and outputs nothing.
pub(crate) fn discard(input: Relation, args: &[Expr]) -> Result<Relation> {
    let input = computed(input, args)?;
    let drain = |batches: Batches, _| batches.try_filter(|_| future::ready(false)).boxed();
    Ok(input.then(pipe("Discard", to_schema(&[]), input.exec.clone(), drain), Vec::new()))
}

fn computed(input: Relation, args: &[Expr]) -> Result<Relation> {
    input.project(args, args.iter().map(|arg| Column::new("written", arg.data_type.clone(), true)).collect())
}

async fn write_stream(
    mut batches: Batches,
    target: &Arc<WriteTarget>,
    part: usize,
    threads: usize,
    context: &QueryContext,
) -> Result<Vec<String>> {
    let mut task = Task::new(target, part, threads, &context.settings, context.library)?;
    let memory = MemoryConsumer::new("write").with_can_spill(true).register(&context.memory);
    while let Some(batch) = batches.try_next().await? {
        context.check_cancelled()?;
        match batch.num_columns() > target.fields.len() {
            true => write_numbered(batch, &mut task)?,
            false => task.write(batch)?,
        }
        let bytes = task.buffered_bytes();
        if bytes > MAX_BUFFERED_BYTES || memory.try_resize(bytes).is_err() {
            task.release()?;
            memory.free();
        }
    }
    task.finish(part == 0)
}

/// The last column numbers Spark's partitions, each of which gets files of its own.
fn write_numbered(mut batch: RecordBatch, task: &mut Task) -> Result<()> {
    let (numbers, mut start) = (batch.remove_column(batch.num_columns() - 1), 0);
    for run in numbers.as_primitive::<Int32Type>().values().chunk_by(PartialEq::eq) {
        task.begin_part(run[0] as usize)?;
        task.write(batch.slice(start, run.len()))?;
        start += run.len();
    }
    Ok(())
}
