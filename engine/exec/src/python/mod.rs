//! Feeds Python functions.
//!
//! ```text
//! batches or whole groups ─► any free worker ─► results, in order     a function that keeps no state
//! a partition's batches   ─► one worker      ─► results               an iterator or a table function
//! ```

mod groups;
mod stream;

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::compute::BatchCoalescer;
use arrow::datatypes::SchemaRef;
use fulmen_common::{DataType, Error, Field, Result};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::python::{PythonCall, PythonShape, PythonValues};
use fulmen_plan::{Apply, Column, Expr, NodeProfile, OrFulmen, new_batch};
use fulmen_python::Task;
use futures::{StreamExt, TryStreamExt};
use tokio_util::task::AbortOnDropHandle;

use self::stream::Streaming;
use crate::operator::{Batches, pipe};
use crate::relation::{Relation, scratch_column};
use crate::spill::Scope;

/// Fewer rows than this are not shared between workers.
const FEW_ROWS: usize = 64;

/// How a batch is divided: the columns that are kept come first, and the worker's follow.
#[derive(Clone)]
struct Layout {
    kept: usize,
    output: SchemaRef,
}

impl Layout {
    fn split(&self, batch: &RecordBatch) -> Result<(RecordBatch, RecordBatch)> {
        let part = |columns: std::ops::Range<usize>| batch.project(&columns.collect::<Vec<_>>()).or_fulmen();
        Ok((part(0..self.kept)?, part(self.kept..batch.num_columns())?))
    }

    fn join(&self, kept: &RecordBatch, results: &RecordBatch) -> Result<RecordBatch> {
        new_batch(&self.output, [kept.columns(), results.columns()].concat(), results.num_rows())
    }
}

/// The input is sorted by the call's keys.
pub(crate) fn python(input: Relation, call: &PythonCall, node: &Apply, output: Vec<Column>) -> Result<Relation> {
    let kept = if call.keeps_input() { input.columns.clone() } else { Vec::new() };
    let (context, layout) = (input.context.clone(), Layout { kept: kept.len(), output: to_schema(&output) });
    let (input, is_grouped) = (arguments(input, call, &node.args, kept)?, call.group_keys.is_some());
    let sent: Vec<_> = input.columns[layout.kept..].iter().map(Column::field).collect();
    let is_table = call.function.shape == PythonShape::Table;
    let position = is_table.then(|| Field::new("position", DataType::Int, true));
    let results = position.into_iter().chain(node.columns.iter().map(Column::field)).collect();
    let task = Task::new(call, &sent, results, &context.settings)?;
    let (is_stream, rows) = (call.is_stream(), Task::batch_rows(&context.settings));
    let is_slow = matches!(call.function.values, PythonValues::Objects | PythonValues::CheckedObjects);
    let (schema, shares) = (input.exec.schema(), if is_slow && !is_stream { context.threads } else { 1 });
    let scope = input.scope().among(input.partitions());
    let exec = pipe("Python", layout.output.clone(), input.exec.clone(), move |batches, partition| {
        let (task, layout) = (task.clone(), layout.clone());
        let batches = match is_grouped && !is_stream {
            true => groups::whole_groups(batches, rows, &context),
            false => resized(batches, schema.clone(), rows, shares),
        };
        match is_stream {
            true => Streaming::run(task, partition, batches, layout, is_table, scope.clone()),
            false => call_on_each(task, partition, batches, layout, scope.clone()),
        }
    });
    Ok(input.then(exec, output))
}

/// The `kept` columns, the group's keys, the function's arguments, and the group's number.
fn arguments(input: Relation, call: &PythonCall, args: &[Expr], kept: Vec<Column>) -> Result<Relation> {
    let computed: Vec<_> = args.iter().map(|arg| scratch_column(arg.data_type.clone())).collect();
    let exprs: Vec<_> = kept.iter().map(Column::expr).chain(args.iter().cloned()).collect();
    let input = input.project(&exprs, [&kept[..], &computed[..]].concat())?;
    let Some(count) = call.group_keys else { return Ok(input) };
    let (keys, own) = (&computed[..count], &computed[count + call.order.len()..]);
    let (numbered, number) = groups::numbered(input.gather(), keys)?;
    numbered.select([&kept[..], keys, own, &[number]].concat())
}

/// Batches of `rows` rows. What is left at the end is cut into `shares`.
fn resized(batches: Batches, schema: SchemaRef, rows: usize, shares: usize) -> Batches {
    let mut coalescer = BatchCoalescer::new(schema, rows);
    let cut = move |batch: Option<Result<RecordBatch>>| {
        let Some(batch) = batch else {
            coalescer.finish_buffered_batch().or_fulmen()?;
            let Some(rest) = coalescer.next_completed_batch() else { return Ok(Vec::new()) };
            let (rows, step) = (rest.num_rows(), rest.num_rows().div_ceil(shares).max(FEW_ROWS));
            return Ok((0..rows).step_by(step).map(|start| rest.slice(start, step.min(rows - start))).collect());
        };
        coalescer.push_batch(batch?).or_fulmen()?;
        Ok(std::iter::from_fn(|| coalescer.next_completed_batch()).collect())
    };
    flattened(batches.map(Some).chain(futures::stream::iter([None])).map(cut))
}

fn flattened(lists: impl futures::Stream<Item = Result<Vec<RecordBatch>>> + Send + 'static) -> Batches {
    lists.map_ok(|batches| futures::stream::iter(batches).map(Ok)).try_flatten().boxed()
}

/// Adds the wait for a worker to the node's time, which otherwise counts only this process's threads.
async fn in_worker<T>(scope: &Scope, work: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let outcome = work.await;
    if let Some(profile) = &scope.context.profile {
        profile.add(scope.node, NodeProfile { rows: 0, nanos: began.elapsed().as_nanos() as u64 });
    }
    outcome
}

fn call_on_each(task: Arc<Task>, partition: usize, batches: Batches, layout: Layout, scope: Scope) -> Batches {
    let in_flight = scope.context.threads + 1;
    let start = move |batch: RecordBatch| {
        let (task, layout, scope) = (task.clone(), layout.clone(), scope.clone());
        // A task of its own gives its slot back even while nobody polls this stream.
        let running = AbortOnDropHandle::new(tokio::spawn(async move {
            let (kept, sent) = layout.split(&batch)?;
            let _slot = scope.context.python_slots.acquire().await.map_err(Error::internal)?;
            in_worker(&scope, task.call(partition, sent))
                .await?
                .iter()
                .map(|results| layout.join(&kept, results))
                .collect()
        }));
        async { running.await.map_err(Error::internal)? }
    };
    flattened(batches.map_ok(start).try_buffered(in_flight))
}
