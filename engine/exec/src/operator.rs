//! One `ExecutionPlan` for all of Fulmen's own operators, and the ways to regroup partitions.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use fulmen_common::Result;
use fulmen_plan::compact::batch_bytes;
use fulmen_plan::{from_datafusion, to_datafusion};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

use crate::batch::relabel;
use crate::sink::spawned;

pub type Exec = Arc<dyn ExecutionPlan>;
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// How far a partition may run ahead while earlier ones are being read.
const READ_AHEAD_BATCHES: usize = 64;
const READ_AHEAD_BYTES: usize = 64 << 20;

type Run = dyn Fn(&[Exec], usize, &Arc<TaskContext>) -> Batches + Send + Sync;

/// It tells DataFusion nothing about order or equal columns, so DataFusion's rules for those never apply.
#[derive(Clone)]
struct Operator {
    name: &'static str,
    inputs: Vec<Exec>,
    properties: Arc<PlanProperties>,
    run: Arc<Run>,
}

/// An operator whose partitions are the streams that `run` makes from its inputs.
pub fn operator(
    name: &'static str,
    schema: SchemaRef,
    partitions: usize,
    inputs: Vec<Exec>,
    run: impl Fn(&[Exec], usize, &Arc<TaskContext>) -> Batches + Send + Sync + 'static,
) -> Exec {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    let properties =
        PlanProperties::new(EquivalenceProperties::new(schema), partitioning, EmissionType::Both, Boundedness::Bounded);
    Arc::new(Operator { name, inputs, properties: Arc::new(properties), run: Arc::new(run) })
}

/// An operator that makes each of its partitions from the same one of `input`.
pub(crate) fn pipe(
    name: &'static str,
    schema: SchemaRef,
    input: Exec,
    run: impl Fn(Batches, usize) -> Batches + Send + Sync + 'static,
) -> Exec {
    operator(name, schema, partitions(&input), vec![input], move |inputs, partition, task| {
        run(read(&inputs[0], partition, task), partition)
    })
}

pub(crate) fn map_batches(
    name: &'static str,
    schema: SchemaRef,
    input: Exec,
    map: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
) -> Exec {
    let map = Arc::new(map);
    pipe(name, schema, input, move |batches, _| {
        let map = map.clone();
        batches.map(move |batch| map(batch?)).boxed()
    })
}

pub(crate) fn partitions(exec: &Exec) -> usize {
    exec.properties().partitioning.partition_count()
}

/// Starts nothing until it is polled, so that a probe side waits for its runtime filters.
pub(crate) fn read(exec: &Exec, partition: usize, task: &Arc<TaskContext>) -> Batches {
    let (exec, task) = (exec.clone(), task.clone());
    stream::once(async move { exec.execute(partition, task) }).try_flatten().map_err(from_datafusion).boxed()
}

pub(crate) fn to_stream(schema: SchemaRef, batches: Batches) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(schema, batches.map_err(to_datafusion)))
}

/// One partition with the rows of all in order. Up to `threads` of them run at once.
pub(crate) fn gather(input: Exec, threads: usize) -> Exec {
    if partitions(&input) == 1 {
        return input;
    }
    operator("Gather", input.schema(), 1, vec![input], move |inputs, _, task| {
        let (input, task) = (inputs[0].clone(), task.clone());
        let bytes = match task.memory_pool().memory_limit() {
            MemoryLimit::Finite(share) => (share / 8 / threads).clamp(1, READ_AHEAD_BYTES),
            _ => READ_AHEAD_BYTES,
        };
        let mut waiting = (0..partitions(&input)).map(move |partition| match threads {
            1 => read(&input, partition, &task),
            _ => read_ahead(read(&input, partition, &task), bytes, &Handle::current()),
        });
        let mut running = VecDeque::new();
        let in_order = std::iter::from_fn(move || {
            running.extend(waiting.by_ref().take(threads - running.len()));
            running.pop_front()
        });
        stream::iter(in_order).flatten().boxed()
    })
}

/// Reads `batches` in a task of `runtime`, about `bytes` or one batch ahead. It stops when the result is dropped.
pub(crate) fn read_ahead(mut batches: Batches, bytes: usize, runtime: &Handle) -> Batches {
    let (room, (sender, mut receiver)) = (Arc::new(Semaphore::new(bytes)), mpsc::channel(READ_AHEAD_BATCHES));
    let forward = async move {
        while let Some(batch) = batches.try_next().await? {
            let taken = room.clone().acquire_many_owned(batch_bytes(&batch).min(bytes) as u32).await;
            if sender.send((batch, taken)).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let _entered = runtime.enter();
    let failure =
        spawned(forward.boxed()).into_stream().filter_map(|outcome| std::future::ready(outcome.err().map(Err)));
    stream::poll_fn(move |task| receiver.poll_recv(task)).map(|(batch, _)| Ok(batch)).chain(failure).boxed()
}

/// The partitions of each input in turn. Their columns match `schema` by position.
pub(crate) fn concatenate(schema: SchemaRef, inputs: Vec<Exec>) -> Exec {
    let sources: Vec<_> = inputs
        .iter()
        .enumerate()
        .flat_map(|(input, exec)| (0..partitions(exec)).map(move |partition| (input, partition)))
        .collect();
    operator("Union", schema.clone(), sources.len(), inputs, move |inputs, partition, task| {
        let ((input, partition), schema) = (sources[partition], schema.clone());
        read(&inputs[input], partition, task).map(move |batch| relabel(&schema, batch?)).boxed()
    })
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl DisplayAs for Operator {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl Drop for Operator {
    #[recursive::recursive]
    fn drop(&mut self) {
        self.inputs.clear();
    }
}

impl ExecutionPlan for Operator {
    fn name(&self) -> &str {
        self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Exec> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Exec>) -> DataFusionResult<Exec> {
        let mut operator = Arc::unwrap_or_clone(self);
        operator.inputs = inputs;
        Ok(Arc::new(operator))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        Ok(to_stream(self.schema(), (self.run)(&self.inputs, partition, &task)))
    }
}
