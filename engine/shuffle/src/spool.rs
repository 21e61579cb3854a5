//! Holds a query's result in the driver, still compressed, so that it outlives the executors that made it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use fulmen_common::Result;
use fulmen_plan::block;
use fulmen_plan::scratch::{Block, ScratchFile};
use futures::TryStreamExt;
use parking_lot::Mutex;

use crate::{ALL_PARTITIONS, Fetcher, Location};

/// Keeps the first bytes in memory and the rest in a nameless file.
#[derive(Debug)]
pub struct Spool(Mutex<State>);

#[derive(Debug)]
struct State {
    memory_left: usize,
    file: Option<Arc<ScratchFile>>,
}

/// One task's output in a [`Spool`].
#[derive(Debug, Default)]
pub struct Spooled(Vec<Piece>);

#[derive(Debug)]
enum Piece {
    Memory(Vec<u8>),
    Disk(Arc<ScratchFile>, Block),
}

impl Spool {
    pub fn new(memory_bytes: usize) -> Self {
        Self(Mutex::new(State { memory_left: memory_bytes, file: None }))
    }

    /// Copies all that a task wrote.
    pub async fn fetch(&self, fetcher: Arc<Fetcher>, job: Arc<str>, location: Location) -> Result<Spooled> {
        let mut pieces = Vec::new();
        if location.rows > 0 {
            let mut segments = fetcher.fetch(job, location, ALL_PARTITIONS).await?;
            while let Some(segment) = segments.try_next().await? {
                pieces.push(self.0.lock().keep(segment)?);
            }
        }
        Ok(Spooled(pieces))
    }
}

impl State {
    fn keep(&mut self, segment: Bytes) -> Result<Piece> {
        if let Some(left) = self.memory_left.checked_sub(segment.len()) {
            self.memory_left = left;
            return Ok(Piece::Memory(segment.to_vec()));
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(Arc::new(ScratchFile::create(false)?)),
        };
        Ok(Piece::Disk(file.clone(), file.write_bytes(&segment)?))
    }
}

impl Spooled {
    pub fn into_batches(self, schema: SchemaRef) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        self.0.into_iter().map(move |piece| match piece {
            Piece::Memory(segment) => block::decode(&segment, &schema),
            Piece::Disk(file, place) => block::decode(&file.read_bytes(&place)?, &schema),
        })
    }
}
