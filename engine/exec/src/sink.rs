//! Operators that take all their input before they output anything, and the ways to feed them.

use std::iter::{from_fn, once, once_with};
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use fulmen_common::{Error, Result};
use fulmen_plan::OrFulmen;
use futures::future::{BoxFuture, Shared, try_join, try_join_all};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::batch::columns_at;
use crate::keys::parts_of_rows;
use crate::operator::{Batches, Exec, operator, partitions, read};
use crate::relation::Relation;
use crate::spill::Scope;

/// How many batches may wait for a sink that is busy.
const QUEUED_BATCHES: usize = 4;

/// Batches that are computed or read from disk as they are asked for.
pub(crate) type BatchIter = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub(crate) fn produce(mut next: impl FnMut() -> Result<Option<RecordBatch>> + Send + 'static) -> BatchIter {
    Box::new(from_fn(move || next().transpose()))
}

/// Calls `make` when the first batch is asked for.
pub(crate) fn lazily(make: impl FnOnce() -> Result<BatchIter> + Send + 'static) -> BatchIter {
    Box::new(once_with(make).flat_map(or_error))
}

pub(crate) fn or_error(batches: Result<BatchIter>) -> BatchIter {
    batches.unwrap_or_else(|error| Box::new(once(Err(error))))
}

/// Keeps `held`, such as a budget, for as long as the batches.
pub(crate) fn holding(
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
    held: impl Send + 'static,
) -> BatchIter {
    Box::new(batches.inspect(move |_| {
        let _held = &held;
    }))
}

pub(crate) fn when_ready(batches: impl Future<Output = Result<BatchIter>> + Send + 'static) -> Batches {
    batches.map_ok(stream::iter).try_flatten_stream().boxed()
}

pub(crate) trait Sink: Sized + Send + 'static {
    type Output: Send + 'static;

    fn push(&mut self, batch: RecordBatch) -> Result<()>;

    fn finish(self) -> Result<Self::Output>;

    fn consume(mut self, mut batches: BatchIter) -> Result<Self::Output> {
        batches.try_for_each(|batch| self.push(batch?))?;
        drop(batches);
        self.finish()
    }
}

pub(crate) async fn fill<S: Sink>(mut batches: Batches, mut sink: S) -> Result<S::Output> {
    while let Some(batch) = batches.try_next().await? {
        sink.push(batch)?;
    }
    drop(batches);
    sink.finish()
}

/// Runs `work` in a task of its own, which stops when the result is dropped.
pub(crate) fn spawned<T: Send + 'static>(work: BoxFuture<'static, Result<T>>) -> BoxFuture<'static, Result<T>> {
    let failed = |error: tokio::task::JoinError| {
        error.try_into_panic().map_or_else(Error::internal, |panic| Error::from_panic(&*panic))
    };
    AbortOnDropHandle::new(tokio::spawn(work)).map(move |outcome| outcome.map_err(failed)?).boxed()
}

/// The partitions of an operator, ready to be read.
pub(crate) struct Input {
    exec: Exec,
    task: Arc<TaskContext>,
    threads: usize,
}

impl Input {
    pub fn new(exec: &Exec, task: &Arc<TaskContext>, scope: &Scope) -> Self {
        Self { exec: exec.clone(), task: task.clone(), threads: scope.context.threads.max(1) }
    }

    pub fn partitions(&self) -> usize {
        partitions(&self.exec)
    }

    /// What `work` gives for each partition, in order. They run side by side.
    pub async fn each<T: Send + 'static>(
        self,
        work: impl Fn(Batches, usize) -> BoxFuture<'static, Result<T>>,
    ) -> Result<Vec<T>> {
        let (count, mut results) = (self.partitions(), Vec::new());
        let (mut started, mut running) = (0, stream::FuturesUnordered::new());
        loop {
            while started < count && running.len() < self.threads {
                let (partition, work) = (started, work(read(&self.exec, started, &self.task), started));
                let work = if count > 1 && self.threads > 1 { spawned(work) } else { work };
                running.push(work.map_ok(move |result| (partition, result)).boxed());
                started += 1;
            }
            let Some(result) = running.next().await else { break };
            results.push(result?);
        }
        results.sort_by_key(|(partition, _)| *partition);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    /// Gives all rows to one sink, in no particular order unless there is one partition or one thread.
    pub async fn pour<S: Sink>(self, sink: S) -> Result<S::Output> {
        let sink = Arc::new(tokio::sync::Mutex::new(Some(sink)));
        let shared = sink.clone();
        self.each(move |batches, _| push_all(batches, shared.clone()).boxed()).await?;
        let sink = sink.lock().await.take();
        sink.ok_or_else(|| Error::internal("A sink was finished twice"))?.finish()
    }

    /// Gives rows with equal keys to the same sink, in no particular order. Every sink is running, so none can hold
    /// up the others for long.
    pub async fn deal<S: Sink>(self, keys: Vec<usize>, mut sinks: Vec<S>) -> Result<Vec<S::Output>> {
        if sinks.len() == 1 {
            return Ok(vec![self.pour(sinks.swap_remove(0)).await?]);
        }
        let (mut senders, mut consumers) = (Vec::new(), Vec::new());
        for sink in sinks {
            let (sender, mut receiver) = mpsc::channel(QUEUED_BATCHES);
            senders.push(sender);
            consumers.push(spawned(
                fill(stream::poll_fn(move |task| receiver.poll_recv(task)).map(Ok).boxed(), sink).boxed(),
            ));
        }
        let producers = self.each(move |batches, _| send_by_key(batches, keys.clone(), senders.clone()).boxed());
        Ok(try_join(producers, try_join_all(consumers)).await?.1)
    }
}

async fn push_all<S: Sink>(mut batches: Batches, sink: Arc<tokio::sync::Mutex<Option<S>>>) -> Result<()> {
    while let Some(batch) = batches.try_next().await? {
        sink.lock().await.as_mut().map(|sink| sink.push(batch)).transpose()?;
    }
    Ok(())
}

async fn send_by_key(mut batches: Batches, keys: Vec<usize>, senders: Vec<mpsc::Sender<RecordBatch>>) -> Result<()> {
    while let Some(batch) = batches.try_next().await? {
        for (sender, share) in senders.iter().zip(split_by_key(&batch, &keys, senders.len())?) {
            if share.num_rows() > 0 && sender.send(share).await.is_err() {
                // The sink has failed, and reports why.
                return Ok(());
            }
        }
    }
    Ok(())
}

fn split_by_key(batch: &RecordBatch, keys: &[usize], count: usize) -> Result<Vec<RecordBatch>> {
    let mut rows = vec![Vec::new(); count];
    parts_of_rows(&columns_at(batch, keys), batch.num_rows(), 0, count)?
        .zip(0..)
        .for_each(|(part, row)| rows[part].push(row));
    rows.into_iter().map(|rows| take_record_batch(batch, &UInt32Array::from(rows)).or_fulmen()).collect()
}

/// Any reader can drive it, so a reader that stops early or starts late holds up no other.
pub(crate) type Computation<T> = Shared<BoxFuture<'static, Result<Arc<T>>>>;

/// Work that an operator's partitions share. Its result is freed when the last of them is done with it.
pub(crate) struct Common<T> {
    /// With the number of readers that are still to come.
    state: Mutex<(Option<Computation<T>>, usize)>,
}

impl<T: Send + Sync + 'static> Common<T> {
    pub fn new(readers: usize) -> Self {
        Self { state: Mutex::new((None, readers)) }
    }

    /// `work` runs for the first reader only.
    pub fn get(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Computation<T> {
        let mut state = self.state.lock();
        let computation = state.0.take().unwrap_or_else(|| work.map_ok(Arc::new).boxed().shared());
        state.1 = state.1.saturating_sub(1);
        state.0 = (state.1 > 0).then(|| computation.clone());
        computation
    }
}

/// The batches of each of an operator's partitions, for it to take.
pub(crate) struct Handout(Mutex<Vec<Option<BatchIter>>>);

impl Handout {
    pub fn new(outputs: impl IntoIterator<Item = BatchIter>) -> Self {
        Self(Mutex::new(outputs.into_iter().map(Some).collect()))
    }

    /// Nothing for a partition beyond those that were given.
    pub fn take(&self, partition: usize) -> BatchIter {
        self.0.lock().get_mut(partition).and_then(Option::take).unwrap_or_else(|| Box::new(std::iter::empty()))
    }
}

/// An operator with a partition for each sink that `make` gives. Rows with equal keys meet in one sink. A single sink
/// gets its rows in order.
pub(crate) fn regrouped<S: Sink<Output = BatchIter>>(
    name: &'static str,
    input: Relation,
    keys: Vec<usize>,
    schema: SchemaRef,
    make: impl Fn(Scope) -> Result<S> + Send + Sync + 'static,
) -> Exec {
    let count = if keys.is_empty() || input.partitions() <= 1 { 1 } else { input.context.threads.max(1) };
    let input = if count == 1 { input.gather() } else { input.watched() };
    let (scope, common, make) = (input.scope().among(count), Common::new(count), Arc::new(make));
    operator(name, schema, count, vec![input.exec], move |inputs, partition, task| {
        let (make, scope, keys) = (make.clone(), scope.clone(), keys.clone());
        if count == 1 {
            let batches = read(&inputs[0], 0, task);
            return when_ready(async move { fill(batches, make(scope)?).await });
        }
        let input = Input::new(&inputs[0], task, &scope);
        let outputs = common.get(async move {
            let sinks = (0..count).map(|_| make(scope.clone())).collect::<Result<Vec<_>>>()?;
            Ok(Handout::new(input.deal(keys, sinks).await?))
        });
        when_ready(outputs.map_ok(move |outputs| outputs.take(partition)))
    })
}
