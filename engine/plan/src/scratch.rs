//! Nameless files of batches under `spark.local.dir`. The system deletes one when it is dropped or its process dies.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use fulmen_common::settings::LOCAL_DIR;
use fulmen_common::{Condition, Error, ErrorKind, Result, Settings};

use crate::{OrFulmen, block};

pub const SPILL_FAILED: Condition = Condition::new("SPILL_FAILED", "58030", ErrorKind::Execution);

static FOLDERS: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Reads `spark.local.dir`, unless a file has already been made.
pub fn init(settings: &Settings) {
    let named = settings.text(&LOCAL_DIR).split(',').map(str::trim).filter(|folder| !folder.is_empty());
    let folders: Vec<_> = named.map(PathBuf::from).collect();
    if !folders.is_empty() {
        FOLDERS.get_or_init(|| folders);
    }
}

static MEMORY_LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

pub fn set_memory_limit(bytes: usize) {
    MEMORY_LIMIT.store(bytes, Ordering::Relaxed);
}

/// The process's, for what has no view of the pool.
pub fn memory_limit() -> usize {
    MEMORY_LIMIT.load(Ordering::Relaxed)
}

/// The folders of `spark.local.dir` in turn.
pub fn next_folder() -> &'static Path {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let folders = FOLDERS.get_or_init(|| vec![std::env::temp_dir()]);
    &folders[NEXT.fetch_add(1, Ordering::Relaxed) % folders.len()]
}

/// Where a batch is in its file.
#[derive(Clone, Debug)]
pub struct Block {
    pub rows: usize,
    schema: SchemaRef,
    offset: u64,
    bytes: usize,
}

impl Block {
    /// Its size in the file.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// Any number of threads may write and read at once.
#[derive(Debug)]
pub struct ScratchFile {
    file: File,
    folder: &'static Path,
    length: AtomicU64,
    compress: bool,
}

impl ScratchFile {
    pub fn create(compress: bool) -> Result<Self> {
        let folder = next_folder();
        let file = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        Ok(Self { file: file.map_err(|error| failed(folder, error))?, folder, length: AtomicU64::new(0), compress })
    }

    pub fn write(&self, batch: &RecordBatch) -> Result<Block> {
        let mut bytes = Vec::with_capacity(batch.num_rows() * batch.num_columns() * size_of::<u64>());
        block::encode(batch, self.compress, &mut bytes)?;
        self.append(&bytes, batch.num_rows(), batch.schema())
    }

    /// Stores bytes as they are, for [`Self::read_bytes`].
    pub fn write_bytes(&self, bytes: &[u8]) -> Result<Block> {
        static NO_COLUMNS: LazyLock<SchemaRef> = LazyLock::new(|| Schema::empty().into());
        self.append(&[bytes, &block::checksum(bytes)].concat(), 0, NO_COLUMNS.clone())
    }

    fn append(&self, bytes: &[u8], rows: usize, schema: SchemaRef) -> Result<Block> {
        let offset = self.length.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(bytes, offset).map_err(|error| failed(self.folder, error))?;
        Ok(Block { rows, schema, offset, bytes: bytes.len() })
    }

    pub fn read_bytes(&self, block: &Block) -> Result<Vec<u8>> {
        let mut bytes = vec![0; block.bytes];
        self.file.read_exact_at(&mut bytes, block.offset).map_err(|error| failed(self.folder, error))?;
        if !block::is_intact(&bytes) {
            return Err(failed(self.folder, io::Error::other("a block came back changed")));
        }
        bytes.truncate(block.bytes - block::CHECKSUM_BYTES);
        Ok(bytes)
    }

    pub fn read(&self, block: &Block) -> Result<RecordBatch> {
        block::decode(&self.read_bytes(block)?, &block.schema)
    }

    pub fn read_columns(&self, block: &Block, columns: &[usize]) -> Result<RecordBatch> {
        let schema = block.schema.project(columns).or_fulmen()?.into();
        block::Columns::of(&self.read_bytes(block)?)?.batch(&schema, columns.iter().copied())
    }
}

fn failed(folder: &Path, error: io::Error) -> Error {
    SPILL_FAILED.error(format!(
        "Cannot spill to {}: {error}. Make room there, or point {} to another disk.",
        folder.display(),
        LOCAL_DIR.key
    ))
}
