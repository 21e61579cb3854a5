//! Runs one call of a function on batches.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use bytes::Bytes;
use fulmen_common::settings::{ARROW_BATCH_ROWS, PYTHON_COLUMNS_BY_NAME, PYTHON_SAFE_CASTS, TIME_ZONE};
use fulmen_common::{Error, Field, Result, Settings};
use fulmen_plan::python::PythonCall;
use fulmen_plan::wire::{Encoder, decode};
use serde_json::json;

use crate::errors::EXCEPTION;
use crate::pool::Pool;
use crate::worker::Worker;

// To a worker.
const START: u8 = b'S';
const PART: u8 = b'P';
const END: u8 = b'E';
// Both ways.
const BATCH: u8 = b'B';
// From a worker.
const WANTS_FUNCTION: u8 = b'F';
const WANTS_INPUT: u8 = b'N';
const DONE: u8 = b'D';
const FAILED: u8 = b'X';

pub struct Task {
    /// Workers keep unpickled functions under this.
    id: u64,
    pool: Arc<Pool>,
    /// The call's description, its pickle, and the schema of its results.
    definition: [Arc<[u8]>; 3],
    encoder: Encoder,
    results: Vec<Field>,
}

pub enum Event {
    /// To be answered with [`Conversation::send`].
    WantsInput,
    Output(RecordBatch),
    /// With the answer of an analysis.
    Done(Bytes),
}

/// One run of a task. Dropping it before it is done kills the worker.
pub struct Conversation {
    task: Arc<Task>,
    worker: Option<Worker>,
}

impl Task {
    /// `inputs` are the group's keys, the function's arguments, and the group's number if the call has groups.
    pub fn new(call: &PythonCall, inputs: &[Field], results: Vec<Field>, settings: &Settings) -> Result<Arc<Self>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (function, time_zone) = (&call.function, settings.text(&TIME_ZONE));
        let description = json!({
            "name": function.name,
            "shape": function.shape,
            "values": function.values,
            "iterates": function.iterates,
            "version": function.version,
            "group_keys": call.group_keys,
            "arguments": call.arguments,
            "analysis": call.analysis,
            "time_zone": time_zone,
            "batch_rows": Self::batch_rows(settings),
            "safe_casts": settings.flag(&PYTHON_SAFE_CASTS),
            "columns_by_name": settings.flag(&PYTHON_COLUMNS_BY_NAME),
        });
        let schema = Encoder::new(&results, time_zone).encode(&[])?;
        Ok(Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            pool: Pool::of(&call.environment, settings)?,
            definition: [description.to_string().into_bytes().into(), function.pickled.clone(), schema.into()],
            encoder: Encoder::new(inputs, time_zone),
            results,
        }))
    }

    /// The most rows that a function is given at once, unless it needs whole groups.
    pub fn batch_rows(settings: &Settings) -> usize {
        const UNLIMITED: usize = 1 << 20;
        settings.text(&ARROW_BATCH_ROWS).parse().ok().filter(|rows| *rows > 0).unwrap_or(UNLIMITED).min(UNLIMITED)
    }

    pub async fn start(self: Arc<Self>, partition: usize) -> Result<Conversation> {
        self.start_with(json!({ "partition": partition })).await
    }

    async fn start_with(self: Arc<Self>, mut request: serde_json::Value) -> Result<Conversation> {
        let mut worker = self.pool.take()?;
        request["id"] = self.id.into();
        worker.send(START, request.to_string().as_bytes()).await?;
        Ok(Conversation { task: self, worker: Some(worker) })
    }

    /// All the output for one batch.
    pub async fn call(self: Arc<Self>, partition: usize, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        Ok(self.start(partition).await?.finish(batch).await?.0)
    }

    /// Calls a table function's `analyze` on one row that holds those of its arguments that are constant. The answer
    /// is a JSON object.
    pub async fn analyze(self: Arc<Self>, row: RecordBatch, is_constant: &[bool]) -> Result<Bytes> {
        Ok(self.start_with(json!({ "partition": 0, "is_constant": is_constant })).await?.finish(row).await?.1)
    }
}

impl Conversation {
    fn worker(&mut self) -> Result<&mut Worker> {
        self.worker.as_mut().ok_or_else(|| Error::internal("A Python call is used after its end"))
    }

    pub async fn next(&mut self) -> Result<Event> {
        let task = self.task.clone();
        loop {
            let (tag, payload) = self.worker()?.receive().await?;
            match tag {
                WANTS_FUNCTION => {
                    for part in &task.definition {
                        self.worker()?.send(PART, part).await?;
                    }
                }
                WANTS_INPUT => return Ok(Event::WantsInput),
                BATCH => {
                    if let Some(batch) = decode(payload, Some(task.results.clone()))?.1.pop() {
                        return Ok(Event::Output(batch));
                    }
                }
                DONE => {
                    self.worker.take().into_iter().for_each(|worker| task.pool.put_back(worker));
                    return Ok(Event::Done(payload));
                }
                FAILED => return Err(EXCEPTION.error(String::from_utf8_lossy(&payload))),
                other => return Err(Error::internal(format_args!("A Python worker sent the unknown tag {other}"))),
            }
        }
    }

    /// `None` ends the input.
    pub async fn send(&mut self, batch: Option<RecordBatch>) -> Result<()> {
        match batch.map(|batch| self.task.encoder.encode(&[batch])).transpose()? {
            Some(bytes) => self.worker()?.send(BATCH, &bytes).await,
            None => self.worker()?.send(END, &[]).await,
        }
    }

    async fn finish(mut self, batch: RecordBatch) -> Result<(Vec<RecordBatch>, Bytes)> {
        let (mut input, mut outputs) = (Some(batch), Vec::new());
        loop {
            match self.next().await? {
                Event::WantsInput => self.send(input.take()).await?,
                Event::Output(batch) => outputs.push(batch),
                Event::Done(answer) => return Ok((outputs, answer)),
            }
        }
    }
}
