//! The steps that carry out Spark's partitioning, and the source of stored rows.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, RecordBatch};
use arrow::compute::{SortOptions, interleave};
use arrow::datatypes::{Int32Type, SchemaRef};
use arrow::row::{OwnedRow, RowConverter, Rows, SortField};
use fulmen_common::Result;
use fulmen_plan::arrow_types::{to_arrow, to_schema};
use fulmen_plan::eval::Evaluator;
use fulmen_plan::kernels::normalize_floats;
use fulmen_plan::partitions::{Direction, Step};
use fulmen_plan::stored::{CHUNK_ROWS, RowStore, RowStoreWriter, Stored};
use fulmen_plan::{Column, Expr, OrFulmen};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::expr::evaluator;
use crate::operator::{Batches, Exec, new_batch, operator, pipe, read, relabel};
use crate::relation::Relation;

/// How much a repartitioning gathers before it sorts those rows into partitions.
const RUN_BYTES: usize = 32 << 20;
/// The ranges of a repartitioning are found among at most this many keys.
const MAX_SAMPLE: usize = 1 << 20;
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
        Step::Regroup { partitions } => regroup(input.gather(), &args[0], *partitions as usize),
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
fn stretch(total: usize, index: usize, parts: usize) -> Range<usize> {
    total * index / parts..total * (index + 1) / parts
}

fn writer(input: &Relation) -> impl Fn() -> RowStoreWriter + Send + Sync + use<> {
    let (schema, pool) = (input.exec.schema(), input.context.memory.clone());
    move || RowStoreWriter::new(schema.clone(), Some(&pool))
}

/// The rows of a repartitioning, and each chunk with its partition, in order.
type Regrouped = Arc<(RowStore, Vec<(usize, usize)>)>;

fn regroup(input: Relation, partition: &Expr, partitions: usize) -> Result<Relation> {
    let partition = Arc::new(evaluator(partition, &input.columns, &input.context)?);
    let (writer, streams) = (writer(&input), partitions.clamp(1, input.context.threads));
    let regrouped: OnceLock<Shared<BoxFuture<'static, Result<Regrouped>>>> = OnceLock::new();
    let exec =
        operator("Regroup", input.exec.schema(), streams, vec![input.exec.clone()], move |inputs, index, task| {
            let start = || sort_into_partitions(read(&inputs[0], 0, task), partition.clone(), partitions, writer());
            let wanted = stretch(partitions, index, streams);
            let replay = move |all: Regrouped| {
                let chunks: Vec<_> =
                    all.1.iter().filter(|(of, _)| wanted.contains(of)).map(|(_, chunk)| *chunk).collect();
                stream::iter(chunks).map(move |chunk| all.0.read_whole(chunk))
            };
            regrouped.get_or_init(|| start().boxed().shared()).clone().map_ok(replay).try_flatten_stream().boxed()
        });
    Ok(Relation { exec, ..input })
}

async fn sort_into_partitions(
    mut batches: Batches,
    partition: Arc<Evaluator>,
    partitions: usize,
    mut writer: RowStoreWriter,
) -> Result<Regrouped> {
    let (mut chunks, mut run, mut rows, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
    while let Some(batch) = batches.try_next().await? {
        let numbers = partition.evaluate(batch.columns(), batch.num_rows())?;
        let numbers = numbers.as_primitive::<Int32Type>().values().iter();
        rows.extend(numbers.zip(0..).map(|(number, row)| (*number as u32, run.len() as u32, row)));
        bytes += batch.get_array_memory_size();
        run.push(batch);
        if bytes >= RUN_BYTES || rows.len() >= partitions * CHUNK_ROWS {
            write_run(&std::mem::take(&mut run), std::mem::take(&mut rows), &mut writer, &mut chunks)?;
            bytes = 0;
        }
    }
    write_run(&run, rows, &mut writer, &mut chunks)?;
    chunks.sort_unstable();
    Ok(Arc::new((writer.finish(), chunks)))
}

/// Each of `rows` is a partition, a batch and a row of that.
fn write_run(
    run: &[RecordBatch],
    mut rows: Vec<(u32, u32, u32)>,
    writer: &mut RowStoreWriter,
    chunks: &mut Vec<(usize, usize)>,
) -> Result<()> {
    let Some(first) = run.first() else { return Ok(()) };
    let parts = |column| run.iter().map(|batch| batch.column(column).as_ref()).collect();
    let columns: Vec<Vec<&dyn Array>> = (0..first.num_columns()).map(parts).collect();
    rows.sort_by_key(|row| row.0);
    for rows in rows.chunk_by(|a, b| a.0 == b.0).flat_map(|partition| partition.chunks(CHUNK_ROWS)) {
        let indices: Vec<_> = rows.iter().map(|row| (row.1 as usize, row.2 as usize)).collect();
        let arrays = columns.iter().map(|parts| interleave(parts, &indices)).collect::<Result<_, _>>().or_fulmen()?;
        let written = writer.push(&new_batch(first.schema_ref(), arrays, rows.len())?)?;
        chunks.extend(written.map(|chunk| (rows[0].0 as usize, chunk)));
    }
    Ok(())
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

/// Turns sort keys into bytes that compare as they do.
struct Keys {
    evaluators: Vec<Evaluator>,
    converter: RowConverter,
}

impl Keys {
    fn of(&self, batch: &RecordBatch) -> Result<Rows> {
        let key = |key: &Evaluator| normalize_floats(&key.evaluate(batch.columns(), batch.num_rows())?);
        self.converter.convert_columns(&self.evaluators.iter().map(key).collect::<Result<Vec<_>>>()?).or_fulmen()
    }
}

fn bound(
    input: Relation,
    keys: &[Expr],
    directions: &[Direction],
    partitions: usize,
    output: Vec<Column>,
) -> Result<Relation> {
    let field = |(key, direction): (&Expr, &Direction)| {
        let options = SortOptions { descending: direction.descending, nulls_first: direction.nulls_first };
        SortField::new_with_options(to_arrow(&key.data_type), options)
    };
    let keys = Arc::new(Keys {
        evaluators: keys.iter().map(|key| evaluator(key, &input.columns, &input.context)).collect::<Result<_>>()?,
        converter: RowConverter::new(keys.iter().zip(directions).map(field).collect()).or_fulmen()?,
    });
    let (writer, schema) = (writer(&input), to_schema(&output));
    let most = (partitions * SAMPLE_PER_PARTITION).min(MAX_SAMPLE);
    let exec = pipe("Bound", schema.clone(), input.exec.clone(), move |mut batches, _| {
        let (mut writer, schema, keys) = (writer(), schema.clone(), keys.clone());
        let ranges = async move {
            // The sample is every `stride`th row.
            let (mut sample, mut stride, mut seen) = (Vec::new(), 1, 0_usize);
            while let Some(batch) = batches.try_next().await? {
                let (rows, first) = (keys.of(&batch)?, seen.next_multiple_of(stride) - seen);
                sample.extend((first..batch.num_rows()).step_by(stride).map(|row| rows.row(row).owned()));
                seen += batch.num_rows();
                while sample.len() > 2 * most {
                    (sample, stride) = (sample.into_iter().step_by(2).collect(), stride * 2);
                }
                writer.push(&batch)?;
            }
            let bounds = upper_bounds(sample, partitions);
            Ok(numbered(writer.finish(), schema, move |batch| {
                let rows = keys.of(batch)?;
                let numbers = rows.iter().map(|key| bounds.partition_point(|bound| bound.row() < key) as i32);
                Ok(Int32Array::from_iter_values(numbers))
            }))
        };
        ranges.try_flatten_stream().boxed()
    });
    Ok(input.then(exec, output))
}

/// The largest key of each partition but the last, chosen as Spark chooses them.
fn upper_bounds(mut sample: Vec<OwnedRow>, partitions: usize) -> Vec<OwnedRow> {
    sample.sort_unstable();
    let partitions = partitions.min(sample.len());
    let step = sample.len() as f64 / partitions as f64;
    let (mut bounds, mut target) = (Vec::<OwnedRow>::new(), step);
    for (before, key) in sample.into_iter().enumerate() {
        if bounds.len() + 1 < partitions && (before + 1) as f64 >= target && bounds.last() != Some(&key) {
            bounds.push(key);
            target += step;
        }
    }
    bounds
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
