//! Nameless files of batches under `spark.local.dir`. The system deletes one when it is dropped or its process dies.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use fulmen_common::settings::LOCAL_DIR;
use fulmen_common::{Condition, Error, ErrorKind, Result, Settings};

use crate::OrFulmen;
use crate::block::{Decoder, Encoder, Segment, checksum};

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
    body: usize,
    header: u32,
    checksum: u32,
}

impl Block {
    /// Its size in the file.
    pub fn bytes(&self) -> usize {
        self.body + self.header as usize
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
        let segment = Encoder::new(self.compress).and_then(|mut encoder| encoder.encode(batch)).or_fulmen()?;
        let (offset, body) = (self.length.fetch_add(segment.len() as u64, Ordering::Relaxed), segment.body.len());
        // The body comes first, so that it is aligned when both are read into one buffer.
        let written = self.file.write_all_at(&segment.body, offset);
        written
            .and_then(|()| self.file.write_all_at(&segment.header, offset + body as u64))
            .map_err(|error| failed(self.folder, error))?;
        let (header, checksum) = (segment.header.len() as u32, segment.checksum);
        Ok(Block { rows: batch.num_rows(), schema: batch.schema(), offset, body, header, checksum })
    }

    /// Stores bytes as they are, for [`Self::read_bytes`].
    pub fn write_bytes(&self, bytes: &[u8]) -> Result<Block> {
        static NO_COLUMNS: LazyLock<SchemaRef> = LazyLock::new(|| Schema::empty().into());
        let offset = self.length.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(bytes, offset).map_err(|error| failed(self.folder, error))?;
        let checksum = checksum(&[], bytes);
        Ok(Block { rows: 0, schema: NO_COLUMNS.clone(), offset, body: bytes.len(), header: 0, checksum })
    }

    pub fn read_bytes(&self, block: &Block) -> Result<Vec<u8>> {
        let mut bytes = vec![0; block.bytes()];
        self.file.read_exact_at(&mut bytes, block.offset).map_err(|error| failed(self.folder, error))?;
        match checksum(&bytes[block.body..], &bytes[..block.body]) == block.checksum {
            true => Ok(bytes),
            false => Err(failed(self.folder, io::Error::other("a block came back changed"))),
        }
    }

    pub fn read(&self, block: &Block) -> Result<RecordBatch> {
        self.decode(block, &(0..block.schema.fields().len()).collect::<Vec<_>>(), block.schema.clone())
    }

    pub fn read_columns(&self, block: &Block, columns: &[usize]) -> Result<RecordBatch> {
        self.decode(block, columns, block.schema.project(columns).or_fulmen()?.into())
    }

    fn decode(&self, block: &Block, columns: &[usize], output: SchemaRef) -> Result<RecordBatch> {
        let mut body = Bytes::from(self.read_bytes(block)?);
        let segment = Segment { header: body.split_off(block.body), body, checksum: block.checksum };
        // SAFETY: only `write` makes a block with a header, from a batch of its schema, and the checksum says these are its bytes.
        unsafe { Decoder::new(block.schema.clone(), columns, output).decode_trusted(segment) }.or_fulmen()
    }
}

fn failed(folder: &Path, error: io::Error) -> Error {
    SPILL_FAILED.error(format!(
        "Cannot spill to {}: {error}. Make room there, or point {} to another disk.",
        folder.display(),
        LOCAL_DIR.key
    ))
}
