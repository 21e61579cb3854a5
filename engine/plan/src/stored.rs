//! Rows that a process holds as Arrow batches: local data, caches and what an operator must read twice.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use fulmen_common::{Condition, Error, ErrorKind, Field, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::column::next_id;
use crate::compact::compact;
use crate::{Column, Node, OrFulmen, Plan, ScanColumn};

const SPILL_FAILED: Condition = Condition::new("SPILL_FAILED", "58030", ErrorKind::Execution);

pub const CHUNK_ROWS: usize = 8192;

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
    _memory: Option<MemoryReservation>,
}

struct Chunk {
    rows: usize,
    bytes: usize,
    place: Place,
}

enum Place {
    Memory(RecordBatch),
    Disk(Arc<File>, Range<u64>),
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
        Self { identity: next_id(), schema, chunks: batches.into_iter().map(chunk).collect(), _memory: None }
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

    pub fn read(&self, chunk: usize, columns: &[usize]) -> Result<RecordBatch> {
        match &self.chunks[chunk].place {
            Place::Memory(batch) => batch.project(columns).or_fulmen(),
            Place::Disk(file, range) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                file.read_exact_at(&mut bytes, range.start).map_err(spill_failed)?;
                let mut reader = StreamReader::try_new(&bytes[..], Some(columns.to_vec())).or_fulmen()?;
                reader.next().ok_or_else(|| Error::internal("A spilled chunk is empty"))?.or_fulmen()
            }
        }
    }

    pub fn read_whole(&self, chunk: usize) -> Result<RecordBatch> {
        self.read(chunk, &(0..self.width()).collect::<Vec<_>>())
    }
}

/// Keeps rows in memory while the pool is less than half full, and the rest in a nameless temporary file.
pub struct RowStoreWriter {
    schema: SchemaRef,
    chunks: Vec<Chunk>,
    /// `None` to keep nothing in memory.
    pool: Option<(Arc<dyn MemoryPool>, MemoryReservation)>,
    /// Batches may share buffers, which must count once.
    counter: RecordBatchMemoryCounter,
    file: Option<(Arc<File>, u64)>,
}

impl RowStoreWriter {
    pub fn new(schema: SchemaRef, pool: Option<&Arc<dyn MemoryPool>>) -> Self {
        let pool = pool.map(|pool| (pool.clone(), MemoryConsumer::new("stored rows").register(pool)));
        Self { schema, chunks: Vec::new(), pool, counter: RecordBatchMemoryCounter::new(), file: None }
    }

    /// The batch's columns match the schema by position. Returns the chunks that hold its rows.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<Range<usize>> {
        let first = self.chunks.len();
        for start in (0..batch.num_rows()).step_by(CHUNK_ROWS) {
            let rows = CHUNK_ROWS.min(batch.num_rows() - start);
            // A slice of a nested column would keep all its elements.
            let part = |column: &ArrayRef| match column.data_type().is_nested() && rows < batch.num_rows() {
                true => take(column, &UInt64Array::from_iter_values(start as u64..(start + rows) as u64), None),
                false => Ok(column.slice(start, rows)),
            };
            let columns = batch.columns().iter().map(|column| part(column).and_then(compact));
            let columns = columns.collect::<Result<_, _>>().or_fulmen()?;
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let chunk = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options).or_fulmen()?;
            let chunk = self.keep(chunk)?;
            self.chunks.push(chunk);
        }
        Ok(first..self.chunks.len())
    }

    fn keep(&mut self, batch: RecordBatch) -> Result<Chunk> {
        let rows = batch.num_rows();
        // The counter knows buffers by address, which it can trust only while all that it has seen are held.
        if let (Some((pool, memory)), None) = (&self.pool, &self.file) {
            let bytes = self.counter.count_batch(&batch);
            let crowds =
                matches!(pool.memory_limit(), MemoryLimit::Finite(limit) if pool.reserved() + bytes > limit / 2);
            if !crowds && memory.try_grow(bytes).is_ok() {
                return Ok(Chunk { rows, bytes, place: Place::Memory(batch) });
            }
        }
        let (file, length) = match &mut self.file {
            Some(file) => file,
            none => none.insert((Arc::new(tempfile::tempfile().map_err(spill_failed)?), 0)),
        };
        let bytes = encode(&self.schema, &[batch]).or_fulmen()?;
        (&**file).write_all(&bytes).map_err(spill_failed)?;
        let start = std::mem::replace(length, *length + bytes.len() as u64);
        Ok(Chunk { rows, bytes: bytes.len(), place: Place::Disk(file.clone(), start..*length) })
    }

    pub fn finish(self) -> RowStore {
        let memory = self.pool.map(|(_, memory)| memory);
        RowStore { identity: next_id(), schema: self.schema, chunks: self.chunks, _memory: memory }
    }
}

fn spill_failed(error: std::io::Error) -> Error {
    SPILL_FAILED.error(format!("Cannot use a temporary file in {}: {error}.", std::env::temp_dir().display()))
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
