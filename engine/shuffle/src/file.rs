//! The file of one map task.
//!
//! ```text
//! │ segment segment … index │ segment segment … index │ …
//!   ╰──────── run ────────╯
//! ```
//!
//! Each time the writer's buffer fills it appends a run: segments in the order of their partitions, then an index
//! of them. Memory holds only where each index is, so it does not grow with the number of partitions.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tempfile::{NamedTempFile, TempPath};

use crate::segment::Segment;

/// Where a segment is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    partition: u32,
    offset: u64,
    header: u32,
    body: u64,
    checksum: u32,
}

const ENTRY_BYTES: usize = 32;

impl Entry {
    /// Appends `segment` to `out`, which holds `offset` bytes.
    pub fn write(partition: u32, segment: &Segment, offset: u64, out: &mut impl Write) -> io::Result<Self> {
        out.write_all(&segment.header)?;
        out.write_all(&segment.body)?;
        let (header, body) = (segment.header.len() as u32, segment.body.len() as u64);
        Ok(Self { partition, offset, header, body, checksum: segment.checksum })
    }

    pub fn read(&self, file: &File) -> io::Result<Segment> {
        let mut bytes = vec![0; self.header as usize + self.body as usize];
        file.read_exact_at(&mut bytes, self.offset)?;
        let mut body = Bytes::from(bytes);
        Ok(Segment { header: body.split_to(self.header as usize), body, checksum: self.checksum })
    }

    /// Ends with a checksum of its own, since a damaged entry could hide a segment from its reader.
    fn encode(&self) -> [u8; ENTRY_BYTES] {
        let mut bytes = [0; ENTRY_BYTES];
        bytes[0..4].copy_from_slice(&self.partition.to_le_bytes());
        bytes[4..12].copy_from_slice(&self.offset.to_le_bytes());
        bytes[12..16].copy_from_slice(&self.header.to_le_bytes());
        bytes[16..24].copy_from_slice(&self.body.to_le_bytes());
        bytes[24..28].copy_from_slice(&self.checksum.to_le_bytes());
        let own = crc32fast::hash(&bytes[..28]);
        bytes[28..].copy_from_slice(&own.to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8; ENTRY_BYTES]) -> io::Result<Self> {
        let field =
            |range: Range<usize>| bytes[range].iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte));
        if field(28..32) as u32 != crc32fast::hash(&bytes[..28]) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "its index is corrupt"));
        }
        Ok(Self {
            partition: field(0..4) as u32,
            offset: field(4..12),
            header: field(12..16) as u32,
            body: field(16..24),
            checksum: field(24..28) as u32,
        })
    }
}

/// Where a run's index is.
#[derive(Clone, Copy, Debug)]
struct Run {
    index: u64,
    entries: u64,
}

pub(crate) struct FileWriter {
    file: BufWriter<File>,
    path: TempPath,
    runs: Vec<Run>,
    current: Vec<Entry>,
    length: u64,
}

impl FileWriter {
    pub fn create(folder: &Path) -> io::Result<Self> {
        let (file, path) = NamedTempFile::with_suffix_in(".shuffle", folder)?.into_parts();
        let file = BufWriter::with_capacity(64 << 10, file);
        Ok(Self { file, path, runs: Vec::new(), current: Vec::new(), length: 0 })
    }

    /// Partitions must not descend within a run.
    pub fn append(&mut self, partition: u32, segment: &Segment) -> io::Result<()> {
        self.current.push(Entry::write(partition, segment, self.length, &mut self.file)?);
        self.length += segment.len() as u64;
        Ok(())
    }

    pub fn end_run(&mut self) -> io::Result<()> {
        self.runs.push(Run { index: self.length, entries: self.current.len() as u64 });
        self.length += (self.current.len() * ENTRY_BYTES) as u64;
        self.current.drain(..).try_for_each(|entry| self.file.write_all(&entry.encode()))
    }

    pub fn finish(mut self) -> io::Result<ShuffleFile> {
        self.file.flush()?;
        Ok(ShuffleFile { path: self.path, runs: self.runs, length: self.length })
    }
}

/// A finished file, which is deleted when this is dropped.
#[derive(Debug)]
pub(crate) struct ShuffleFile {
    path: TempPath,
    runs: Vec<Run>,
    pub length: u64,
}

/// The segments of some partitions, run by run.
pub(crate) struct Segments {
    source: Arc<ShuffleFile>,
    file: File,
    partitions: Range<u32>,
    run: usize,
    /// The next entry of the run, once the first has been found.
    entry: Option<u64>,
}

impl Segments {
    pub fn open(source: Arc<ShuffleFile>, partitions: Range<u32>) -> io::Result<Self> {
        Ok(Self { file: File::open(&source.path)?, source, partitions, run: 0, entry: None })
    }

    pub fn next(&mut self) -> io::Result<Option<Segment>> {
        while let Some(&run) = self.source.runs.get(self.run) {
            let position = match self.entry {
                Some(position) => position,
                None => self.first_entry(run)?,
            };
            if position < run.entries {
                let entry = self.entry_at(run, position)?;
                if entry.partition < self.partitions.end {
                    self.entry = Some(position + 1);
                    return entry.read(&self.file).map(Some);
                }
            }
            (self.run, self.entry) = (self.run + 1, None);
        }
        Ok(None)
    }

    fn first_entry(&self, run: Run) -> io::Result<u64> {
        let (mut low, mut high) = (0, if self.partitions.start == 0 { 0 } else { run.entries });
        while low < high {
            let middle = low.midpoint(high);
            if self.entry_at(run, middle)?.partition < self.partitions.start {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    fn entry_at(&self, run: Run, position: u64) -> io::Result<Entry> {
        let mut bytes = [0; ENTRY_BYTES];
        self.file.read_exact_at(&mut bytes, run.index + position * ENTRY_BYTES as u64)?;
        Entry::decode(&bytes)
    }
}
