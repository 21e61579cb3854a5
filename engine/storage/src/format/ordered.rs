//! Work on several threads whose results keep their order.

use std::collections::VecDeque;
use std::thread::{self, JoinHandle};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType as Arrow;
use fulmen_common::{Error, Result};
use parking_lot::Mutex;

/// Maps `items` on up to `threads` threads. After an error no more are begun, and the earliest item's is returned.
pub fn map_in_parallel<T: Send, R: Send>(
    items: Vec<T>,
    threads: usize,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let threads = threads.min(items.len());
    if threads <= 1 {
        return items.into_iter().map(work).collect();
    }
    let (queue, results) = (Mutex::new(items.into_iter().enumerate()), Mutex::new(Vec::new()));
    let next = || queue.lock().next();
    let run = || {
        while let Some((index, item)) = next() {
            let result = work(item);
            if result.is_err() {
                queue.lock().by_ref().for_each(drop);
            }
            results.lock().push((index, result));
        }
    };
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, run).map_err(Error::internal);
        let workers = (1..threads).map(spawn).collect::<Result<Vec<_>>>()?;
        run();
        workers.into_iter().try_for_each(|worker| worker.join().map_err(|panic| Error::from_panic(&*panic)))
    })?;
    let mut results = results.into_inner();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Jobs that run in the background as they arrive.
pub(crate) struct Ordered<T> {
    threads: usize,
    running: VecDeque<JoinHandle<Result<T>>>,
}

impl<T: Send + 'static> Ordered<T> {
    pub fn new(threads: usize) -> Self {
        Self { threads, running: VecDeque::new() }
    }

    pub fn len(&self) -> usize {
        self.running.len()
    }

    /// Starts `job` once a thread is free, and returns the results that are next in order.
    pub fn push(&mut self, job: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Vec<T>> {
        if self.threads <= 1 {
            return Ok(vec![job()?]);
        }
        let mut done = Vec::new();
        while self.running.len() >= self.threads || self.running.front().is_some_and(JoinHandle::is_finished) {
            done.extend(self.running.pop_front().map(join).transpose()?);
        }
        self.running.push_back(thread::Builder::new().name("encoder".into()).spawn(job).map_err(Error::internal)?);
        Ok(done)
    }

    /// Runs `last` on this thread, and returns all outstanding results.
    pub fn drain(&mut self, last: impl FnOnce() -> Result<T>) -> Result<Vec<T>> {
        let last = last();
        self.running.drain(..).map(join).chain([last]).collect()
    }
}

fn join<T>(job: JoinHandle<Result<T>>) -> Result<T> {
    job.join().map_err(|panic| Error::from_panic(&*panic))?
}

/// Gathers batches until they are enough for one job.
pub(crate) struct Chunker {
    max_rows: usize,
    max_bytes: usize,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl Chunker {
    pub fn new(max_rows: usize, max_bytes: usize) -> Self {
        Self { max_rows, max_bytes, batches: Vec::new(), rows: 0, bytes: 0 }
    }

    /// Says whether the chunk is now full.
    pub fn push(&mut self, batch: RecordBatch) -> bool {
        self.rows += batch.num_rows();
        self.bytes += batch.columns().iter().map(|column| array_bytes(column)).sum::<usize>();
        self.batches.push(batch);
        self.rows >= self.max_rows || self.bytes >= self.max_bytes
    }

    pub fn len(&self) -> usize {
        self.batches.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn take(&mut self) -> Vec<RecordBatch> {
        (self.rows, self.bytes) = (0, 0);
        std::mem::take(&mut self.batches)
    }
}

/// The size of the values, however much more their buffers hold.
#[recursive::recursive]
fn array_bytes(array: &dyn Array) -> usize {
    const VIEW_BYTES: usize = 16;
    let within = |values: &dyn Array, offsets: &[i32]| {
        let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        size_of_val(offsets) + array_bytes(&values.slice(start, end - start))
    };
    match array.data_type() {
        Arrow::Utf8View => array.len() * VIEW_BYTES + array.as_string_view().total_buffer_bytes_used(),
        Arrow::BinaryView => array.len() * VIEW_BYTES + array.as_binary_view().total_buffer_bytes_used(),
        Arrow::List(_) => within(array.as_list::<i32>().values(), array.as_list::<i32>().value_offsets()),
        Arrow::Map(..) => within(array.as_map().entries(), array.as_map().value_offsets()),
        Arrow::Struct(_) => array.as_struct().columns().iter().map(|column| array_bytes(column)).sum(),
        flat => array.len() * flat.primitive_width().unwrap_or(1),
    }
}
