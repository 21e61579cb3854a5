//! Rows that a process holds as Arrow batches: local data, caches and what an operator must read twice.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use fulmen_common::{Field, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::column::next_id;
use crate::compact::detach;
use crate::scratch::{Block, ScratchFile};
use crate::{Column, Node, OrFulmen, Plan, ScanColumn, new_batch};

pub const CHUNK_ROWS: usize = 8192;
/// Up to this size, sending rows with each task costs less than the call that fetches them.
const SMALL_STORE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored {
    pub store: Arc<RowStore>,
    /// The output. Each `field` is an index into the store's columns.
    pub columns: Vec<ScanColumn>,
    pub origin: StoredOrigin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StoredOrigin {
    /// A client sent the rows.
    Local,
    /// A query gave the rows in this many partitions. If there are several, the store's last column numbers them.
    Computed { partitions: u32 },
}

pub struct RowStore {
    /// Equal only for stores of the same rows.
    pub identity: u64,
    schema: SchemaRef,
    chunks: Vec<Chunk>,
    memory: Option<MemoryReservation>,
}

pub(crate) struct Chunk {
    rows: usize,
    bytes: usize,
    place: Place,
}

enum Place {
    Memory(RecordBatch),
    Disk(Arc<ScratchFile>, Block),
}

impl Stored {
    /// A plan of the store's first columns.
    pub fn plan(store: Arc<RowStore>, fields: &[Field], origin: StoredOrigin) -> Plan {
        let column = |(field, declared)| ScanColumn { column: Column::of(declared), field };
        Node::Stored(Self { store, columns: fields.iter().enumerate().map(column).collect(), origin }).into()
    }

    pub fn fields(&self) -> Vec<usize> {
        self.columns.iter().map(|stored| stored.field).collect()
    }

    /// Whether executors fetch the rows and keep a [replica](crate::replica), or else get them inside each task.
    pub fn is_replicated(&self) -> bool {
        !self.columns.is_empty() && self.store.bytes() > SMALL_STORE_BYTES
    }

    /// A copy that holds only these chunks, and only the columns that it outputs.
    pub fn part(&self, chunks: Range<usize>) -> Result<Self> {
        let fields = self.fields();
        let batches = chunks.map(|chunk| self.store.read(chunk, &fields)).collect::<Result<_>>()?;
        let store = RowStore::of(self.store.schema.project(&fields).or_fulmen()?.into(), batches);
        let column = |(field, stored): (usize, &ScanColumn)| ScanColumn { column: stored.column.clone(), field };
        let columns = self.columns.iter().enumerate().map(column).collect();
        Ok(Self { store: store.into(), columns, origin: self.origin })
    }
}

impl RowStore {
    fn of(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        let chunk = |batch: RecordBatch| Chunk {
            rows: batch.num_rows(),
            bytes: batch.get_array_memory_size(),
            place: Place::Memory(batch),
        };
        Self { identity: next_id(), schema, chunks: batches.into_iter().map(chunk).collect(), memory: None }
    }

    pub fn width(&self) -> usize {
        self.schema.fields().len()
    }

    pub fn chunks(&self) -> usize {
        self.chunks.len()
    }

    pub fn rows(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.rows).sum()
    }

    pub fn bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.bytes).sum()
    }

    pub fn may_use_memory(&self) -> bool {
        self.memory.is_some()
    }

    pub fn read(&self, chunk: usize, columns: &[usize]) -> Result<RecordBatch> {
        self.chunks[chunk].read(columns)
    }

    pub fn read_whole(&self, chunk: usize) -> Result<RecordBatch> {
        self.read(chunk, &(0..self.width()).collect::<Vec<_>>())
    }
}

impl Chunk {
    pub fn read(&self, columns: &[usize]) -> Result<RecordBatch> {
        match &self.place {
            Place::Memory(batch) => batch.project(columns).or_fulmen(),
            Place::Disk(..) if columns.is_empty() => new_batch(&Schema::empty().into(), Vec::new(), self.rows),
            Place::Disk(file, block) => file.read_columns(block, columns),
        }
    }
}

/// Keeps batches in memory while the pool allows, and the rest in a nameless file.
pub(crate) struct Keeper {
    /// `None` to keep nothing in memory.
    memory: Option<MemoryReservation>,
    file: Option<Arc<ScratchFile>>,
}

impl Keeper {
    pub fn new(pool: Option<&Arc<dyn MemoryPool>>) -> Self {
        let memory = pool.map(|pool| MemoryConsumer::new("stored rows").with_can_spill(true).register(pool));
        Self { memory, file: None }
    }

    pub fn keep(&mut self, batch: &RecordBatch) -> Result<Chunk> {
        let rows = batch.num_rows();
        if let (Some(memory), None) = (&self.memory, &self.file) {
            let (batch, bytes) = detach(batch).or_fulmen()?;
            if memory.try_grow(bytes).is_ok() {
                return Ok(Chunk { rows, bytes, place: Place::Memory(batch) });
            }
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(Arc::new(ScratchFile::create(false)?)),
        };
        let block = file.write(batch)?;
        Ok(Chunk { rows, bytes: block.bytes(), place: Place::Disk(file.clone(), block) })
    }
}

pub struct RowStoreWriter {
    schema: SchemaRef,
    chunks: Vec<Chunk>,
    keeper: Keeper,
}

impl RowStoreWriter {
    /// Without a pool, all rows go to disk.
    pub fn new(schema: SchemaRef, pool: Option<&Arc<dyn MemoryPool>>) -> Self {
        Self { schema, chunks: Vec::new(), keeper: Keeper::new(pool) }
    }

    /// The batch's columns match the schema by position. Returns the chunks that hold its rows.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<Range<usize>> {
        let first = self.chunks.len();
        for start in (0..batch.num_rows()).step_by(CHUNK_ROWS) {
            let (_, columns, rows) = batch.slice(start, CHUNK_ROWS.min(batch.num_rows() - start)).into_parts();
            self.chunks.push(self.keeper.keep(&new_batch(&self.schema, columns, rows)?)?);
        }
        Ok(first..self.chunks.len())
    }

    pub fn finish(self) -> RowStore {
        RowStore { identity: next_id(), schema: self.schema, chunks: self.chunks, memory: self.keeper.memory }
    }
}

fn encode(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<Vec<u8>, ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), schema)?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    writer.into_inner()
}

impl Serialize for RowStore {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let batches = (0..self.chunks()).map(|chunk| self.read_whole(chunk)).collect::<Result<Vec<_>>>();
        let bytes = batches.and_then(|batches| encode(&self.schema, &batches).or_fulmen());
        serializer.serialize_bytes(&bytes.map_err(serde::ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for RowStore {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let decode = |bytes: &[u8]| {
            let reader = StreamReader::try_new(bytes, None)?;
            Ok::<_, ArrowError>(Self::of(reader.schema(), reader.collect::<Result<_, _>>()?))
        };
        decode(Deserialize::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl fmt::Debug for RowStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} rows", self.rows())
    }
}
