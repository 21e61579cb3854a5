//! The steps that carry out Spark's partitioning, and the source of stored rows.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use fulmen_common::Result;
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::partitions::{Direction, Step};
use fulmen_plan::stored::{RowStore, RowStoreWriter, Stored};
use fulmen_plan::{Column, Expr, new_batch};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::batch::relabel;
use crate::operator::{Batches, Exec, operator, pipe};
use crate::ranges::{KeySample, RangeKeys, range_bounds};
use crate::regroup::regroup;
use crate::relation::Relation;

/// The ranges of a repartitioning are found among at most twice this many keys.
const MAX_SAMPLE: usize = 1 << 17;
const SAMPLE_PER_PARTITION: usize = 1000;

pub(crate) fn stored(node: &Stored, output: &[Column], threads: usize) -> Exec {
    let (store, fields, schema) = (node.store.clone(), node.fields(), to_schema(output));
    let streams = store.chunks().clamp(1, threads);
    operator("Stored", schema.clone(), streams, Vec::new(), move |_, index, _| {
        let (store, fields, schema) = (store.clone(), fields.clone(), schema.clone());
        let chunks = stretch(store.chunks(), index, streams);
        stream::iter(chunks).map(move |chunk| relabel(&schema, store.read(chunk, &fields)?)).boxed()
    })
}

pub(crate) fn step(input: Relation, step: &Step, args: &[Expr], output: Vec<Column>) -> Result<Relation> {
    match step {
        Step::Align { .. } => Ok(input.gather()),
        Step::Regroup { partitions } => regroup(input.gather(), &args[0], *partitions),
        Step::Evaluate => {
            let kept: Vec<_> = input.columns.iter().map(Column::expr).collect();
            input.project(kept.iter().chain(&args[1..]), output)
        }
        Step::Slice { partitions } => Ok(slice(input.gather(), *partitions as usize, output)),
        Step::Bound { partitions, directions } => bound(input.gather(), args, directions, *partitions as usize, output),
        Step::Tail(rows) => Ok(tail(input.gather(), *rows as usize)),
    }
}

/// One of `parts` adjacent stretches of `0..total`.
pub(crate) fn stretch(total: usize, index: usize, parts: usize) -> Range<usize> {
    total * index / parts..total * (index + 1) / parts
}

fn writer(input: &Relation) -> impl Fn() -> RowStoreWriter + Send + Sync + use<> {
    let (schema, pool) = (input.exec.schema(), input.context.memory.clone());
    move || RowStoreWriter::new(schema.clone(), Some(&pool))
}

/// The stored rows, each with the partition that `number` gives it.
fn numbered(
    store: RowStore,
    schema: SchemaRef,
    mut number: impl FnMut(&RecordBatch) -> Result<Int32Array> + Send + 'static,
) -> Batches {
    let chunks = 0..store.chunks();
    let batch = move |chunk| {
        let batch = store.read_whole(chunk)?;
        let numbers = Arc::new(number(&batch)?) as ArrayRef;
        new_batch(&schema, batch.columns().iter().cloned().chain([numbers]).collect(), batch.num_rows())
    };
    stream::iter(chunks).map(batch).boxed()
}

fn slice(input: Relation, partitions: usize, output: Vec<Column>) -> Relation {
    let (writer, schema) = (writer(&input), to_schema(&output));
    let exec = pipe("Slice", schema.clone(), input.exec.clone(), move |mut batches, _| {
        let (mut writer, schema) = (writer(), schema.clone());
        let slices = async move {
            while let Some(batch) = batches.try_next().await? {
                writer.push(&batch)?;
            }
            let store = writer.finish();
            let (total, mut seen) = (store.rows(), 0);
            Ok(numbered(store, schema, move |batch| {
                let rows = seen..seen + batch.num_rows();
                seen = rows.end;
                Ok(Int32Array::from_iter_values(
                    rows.map(|row| (((row + 1) * partitions.min(total) - 1) / total) as i32),
                ))
            }))
        };
        slices.try_flatten_stream().boxed()
    });
    input.then(exec, output)
}

fn bound(
    input: Relation,
    keys: &[Expr],
    directions: &[Direction],
    partitions: usize,
    output: Vec<Column>,
) -> Result<Relation> {
    let keys: Vec<_> = keys.iter().zip(directions).map(|(key, direction)| direction.of(key.clone())).collect();
    let keys = Arc::new(RangeKeys::new(&keys, &input.columns, input.context.library)?);
    let (writer, schema) = (writer(&input), to_schema(&output));
    let exec = pipe("Bound", schema.clone(), input.exec.clone(), move |mut batches, _| {
        let (mut writer, schema, keys) = (writer(), schema.clone(), keys.clone());
        let ranges = async move {
            let mut sample = KeySample::new((partitions * SAMPLE_PER_PARTITION).min(MAX_SAMPLE));
            while let Some(batch) = batches.try_next().await? {
                sample.add(&keys, &batch)?;
                writer.push(&batch)?;
            }
            let sampled = sample.keys.len() as u64;
            let bounds = range_bounds([(sample.keys, sampled)], partitions);
            Ok(numbered(writer.finish(), schema, move |batch| {
                Ok(Int32Array::from_iter_values(keys.assign(batch, &bounds)?.into_iter().map(|number| number as i32)))
            }))
        };
        ranges.try_flatten_stream().boxed()
    });
    Ok(input.then(exec, output))
}

fn tail(input: Relation, wanted: usize) -> Relation {
    let exec = pipe("Tail", input.exec.schema(), input.exec.clone(), move |mut batches, _| {
        let last = async move {
            let (mut kept, mut rows) = (VecDeque::new(), 0);
            while let Some(batch) = batches.try_next().await? {
                rows += batch.num_rows();
                kept.push_back(batch);
                while let Some(oldest) = kept.pop_front_if(|_| rows > wanted) {
                    let dropped = oldest.num_rows().min(rows - wanted);
                    rows -= dropped;
                    if dropped < oldest.num_rows() {
                        kept.push_front(oldest.slice(dropped, oldest.num_rows() - dropped));
                    }
                }
            }
            Ok(stream::iter(kept).map(Ok))
        };
        last.try_flatten_stream().boxed()
    });
    Relation { exec, ..input }
}
