//! The file of one map task.
//!
//! ```text
//! │ segment segment … index │ segment segment … index │ …
//!   ╰──────── run ────────╯
//! ```
//!
//! An index lists the segments of its run in the order of their partitions. Memory holds only where each index is, so
//! it does not grow with the number of partitions.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use tempfile::{NamedTempFile, TempPath};

const ENTRY_BYTES: usize = 28;
const MAX_RUN_ENTRIES: usize = 16 << 10;
const WRITE_BYTES: usize = 256 << 10;
/// Segments are read and sent in parcels of about this size, since each call and message has a price.
const PARCEL_BYTES: usize = 256 << 10;

/// Where a segment is, and its first and last partition.
#[derive(Clone, Copy, Debug)]
struct Entry {
    first: u32,
    last: u32,
    offset: u64,
    length: u64,
}

impl Entry {
    /// Ends with a checksum of its own, since a damaged entry could hide a segment from its reader.
    fn encode(&self) -> [u8; ENTRY_BYTES] {
        let mut bytes = [0; ENTRY_BYTES];
        let (fields, checksum) = bytes.split_at_mut(ENTRY_BYTES - 4);
        let mut rest = &mut *fields;
        rest.put_u32_le(self.first);
        rest.put_u32_le(self.last);
        rest.put_u64_le(self.offset);
        rest.put_u64_le(self.length);
        checksum.copy_from_slice(&crc32fast::hash(fields).to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8; ENTRY_BYTES]) -> io::Result<Self> {
        let mut rest = &bytes[..];
        let (first, last, offset, length) =
            (rest.get_u32_le(), rest.get_u32_le(), rest.get_u64_le(), rest.get_u64_le());
        match rest.get_u32_le() == crc32fast::hash(&bytes[..ENTRY_BYTES - 4]) {
            true => Ok(Self { first, last, offset, length }),
            false => Err(io::Error::new(io::ErrorKind::InvalidData, "its index is corrupt")),
        }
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
    /// The highest partition of the current run.
    highest: u32,
    /// Whether a segment of the current run has several partitions.
    is_shared: bool,
    length: u64,
}

impl FileWriter {
    pub fn create(folder: &Path) -> io::Result<Self> {
        let (file, path) = NamedTempFile::with_suffix_in(".shuffle", folder)?.into_parts();
        let file = BufWriter::with_capacity(WRITE_BYTES, file);
        Ok(Self { file, path, runs: Vec::new(), current: Vec::new(), highest: 0, is_shared: false, length: 0 })
    }

    /// Appends a segment with the partitions from `first` to `last`.
    pub fn append(&mut self, first: u32, last: u32, segment: &[u8]) -> io::Result<()> {
        // Segments of one partition each can be sorted afterwards, but shared ones might overlap.
        let may_overlap = first <= self.highest && (self.is_shared || first < last);
        if may_overlap || self.current.len() == MAX_RUN_ENTRIES {
            self.end_run()?;
        }
        (self.highest, self.is_shared) = (self.highest.max(last), self.is_shared || first < last);
        self.current.push(Entry { first, last, offset: self.length, length: segment.len() as u64 });
        self.length += segment.len() as u64;
        self.file.write_all(segment)
    }

    fn end_run(&mut self) -> io::Result<()> {
        if self.current.is_empty() {
            return Ok(());
        }
        self.runs.push(Run { index: self.length, entries: self.current.len() as u64 });
        self.length += (self.current.len() * ENTRY_BYTES) as u64;
        (self.highest, self.is_shared) = (0, false);
        self.current.sort_by_key(|entry| entry.first);
        self.current.drain(..).try_for_each(|entry| self.file.write_all(&entry.encode()))
    }

    pub fn finish(mut self) -> io::Result<ShuffleFile> {
        self.end_run()?;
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

/// The segments that have some partitions, run by run.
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

    /// The next segments, each after its length, for [`unpack`].
    pub fn next_parcel(&mut self) -> io::Result<Option<Bytes>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while bytes < PARCEL_BYTES
            && let Some(entry) = self.next_entry()?
        {
            bytes += size_of::<u64>() + entry.length as usize;
            entries.push(entry);
        }
        let mut parcel = vec![0; bytes];
        let mut rest = &mut parcel[..];
        for entry in entries {
            rest.put_u64_le(entry.length);
            let (segment, after) = rest.split_at_mut(entry.length as usize);
            self.file.read_exact_at(segment, entry.offset)?;
            rest = after;
        }
        Ok((bytes > 0).then(|| parcel.into()))
    }

    fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        while let Some(&run) = self.source.runs.get(self.run) {
            let position = match self.entry {
                Some(position) => position,
                None => self.first_entry(run)?,
            };
            if position < run.entries {
                let entry = self.entry_at(run, position)?;
                if entry.first < self.partitions.end {
                    self.entry = Some(position + 1);
                    return Ok(Some(entry));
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
            if self.entry_at(run, middle)?.last < self.partitions.start {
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

/// The segments of a parcel. One that is cut short fails its checksum.
pub(crate) fn unpack(mut parcel: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let length = (!parcel.is_empty()).then(|| parcel.try_get_u64_le().unwrap_or(u64::MAX))?;
        Some(parcel.split_to(parcel.len().min(length as usize)))
    })
}
