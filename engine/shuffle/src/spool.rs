//! Holds a query's result in the driver, still compressed, so that it outlives the executors that made it.

use std::fs::File;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use fulmen_common::{Error, Result};
use fulmen_plan::OrFulmen;
use futures::TryStreamExt;
use parking_lot::Mutex;

use crate::file::Entry;
use crate::segment::{Decoder, Segment};
use crate::writer::failed;
use crate::{ALL_PARTITIONS, Fetcher, Location};

/// Keeps the first bytes in memory and the rest in a nameless temporary file.
#[derive(Debug)]
pub struct Spool(Mutex<State>);

#[derive(Debug)]
struct State {
    memory_left: usize,
    file: Option<Arc<File>>,
    length: u64,
}

/// One task's output in a [`Spool`].
#[derive(Debug, Default)]
pub struct Spooled(Vec<Piece>);

#[derive(Debug)]
enum Piece {
    Memory(Segment),
    Disk(Arc<File>, Entry),
}

impl Spool {
    pub fn new(memory_bytes: usize) -> Self {
        Self(Mutex::new(State { memory_left: memory_bytes, file: None, length: 0 }))
    }

    /// Copies all that a task wrote.
    pub async fn fetch(&self, fetcher: Arc<Fetcher>, job: Arc<str>, location: Location) -> Result<Spooled> {
        let mut pieces = Vec::new();
        if location.rows > 0 {
            let mut segments = fetcher.fetch(job, location, ALL_PARTITIONS).await?;
            while let Some(segment) = segments.try_next().await? {
                pieces.push(self.0.lock().keep(segment).map_err(|error| failed(&std::env::temp_dir(), error))?);
            }
        }
        Ok(Spooled(pieces))
    }
}

impl State {
    fn keep(&mut self, segment: Segment) -> std::io::Result<Piece> {
        if let Some(left) = self.memory_left.checked_sub(segment.len()) {
            self.memory_left = left;
            return Ok(Piece::Memory(segment));
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(Arc::new(tempfile::tempfile()?)),
        };
        let entry = Entry::write(0, &segment, self.length, &mut &**file)?;
        self.length += segment.len() as u64;
        Ok(Piece::Disk(file.clone(), entry))
    }
}

impl Spooled {
    pub fn into_batches(self, schema: SchemaRef) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let decoder = Decoder::new(schema.clone(), &(0..schema.fields().len()).collect::<Vec<_>>(), schema);
        self.0.into_iter().map(move |piece| {
            let segment = match piece {
                Piece::Memory(segment) => segment,
                Piece::Disk(file, entry) => entry.read(&file).map_err(Error::internal)?,
            };
            decoder.decode(segment).or_fulmen()
        })
    }
}
