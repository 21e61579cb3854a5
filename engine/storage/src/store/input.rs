//! Reads a listed file, wherever it is.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes};
use fulmen_common::{Error, Result};
use fulmen_plan::DataFile;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::bucket::Bucket;
use super::runtime::Pending;
use super::to_url;
use crate::format::Compression;
use crate::{missing_error, read_error};

/// Longer ranges are fetched in parallel pieces.
const LARGEST_REQUEST: u64 = 8 << 20;
/// Reading a gap up to this size takes less time than another request.
const LARGEST_GAP: u64 = 512 << 10;
/// A stream's first request, after which they grow.
const FIRST_STREAM_REQUEST: u64 = 64 << 10;

/// Cheap to clone.
#[derive(Clone)]
pub struct InputFile {
    file: Arc<DataFile>,
    source: Source,
    /// The first request that failed.
    failure: Arc<OnceLock<Error>>,
}

#[derive(Clone)]
enum Source {
    /// Without a handle, each read opens the file.
    Local(Option<Arc<File>>),
    /// With the parts that were asked for ahead, in order.
    Remote(Arc<Bucket>, Arc<[(Range<u64>, Pending<Bytes>)]>),
    Whole(Bytes),
}

impl InputFile {
    pub(super) fn new(file: &DataFile, bucket: Option<Arc<Bucket>>) -> Self {
        let source = bucket.map_or(Source::Local(None), |bucket| Source::Remote(bucket, Arc::new([])));
        Self { file: Arc::new(file.clone()), source, failure: Arc::default() }
    }

    /// A file whose bytes are all at hand.
    pub(crate) fn whole(file: &DataFile, bytes: Bytes) -> Self {
        Self { file: Arc::new(file.clone()), source: Source::Whole(bytes), failure: Arc::default() }
    }

    pub fn file(&self) -> &DataFile {
        &self.file
    }

    pub fn url(&self) -> String {
        to_url(&self.file.path)
    }

    pub fn is_compressed(&self) -> bool {
        Compression::of_path(&self.file.path) != Compression::None
    }

    /// The error for bytes that cannot be understood.
    pub fn error(&self, cause: impl Display) -> Error {
        read_error(&self.file, cause)
    }

    /// The error for a decoder's failure: that of a request to the store if one failed, whatever the decoder made
    /// of it.
    pub fn blame(&self, cause: impl Display) -> Error {
        self.failure.get().cloned().unwrap_or_else(|| self.error(cause))
    }

    /// The error for a failure of one of this file's streams.
    pub fn io_error(&self, cause: io::Error) -> Error {
        match cause.get_ref().and_then(|inner| Error::find_in(inner)) {
            Some(ours) => ours.clone(),
            None if cause.kind() == io::ErrorKind::NotFound => missing_error(&self.file),
            None => self.blame(cause),
        }
    }

    /// The same file, ready for many reads: a local one is kept open.
    pub fn opened(&self) -> Result<Self> {
        let Source::Local(None) = self.source else { return Ok(self.clone()) };
        let handle = File::open(&*self.file.path).map_err(|cause| self.io_error(cause))?;
        Ok(Self { source: Source::Local(Some(Arc::new(handle))), ..self.clone() })
    }

    /// The same file, whose `ranges` are now on their way if it is remote. `coalesce` joins those that are close.
    pub(crate) fn fetching(&self, mut ranges: Vec<Range<u64>>, coalesce: bool) -> Result<Self> {
        let Source::Remote(bucket, _) = &self.source else { return Ok(self.clone()) };
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let joins = next.start < kept.end || (coalesce && next.start <= kept.end.saturating_add(LARGEST_GAP));
            kept.end = if joins { kept.end.max(next.end) } else { kept.end };
            joins
        });
        let pieces = ranges.into_iter().flat_map(|range| {
            let end = range.end.min(self.file.size);
            (range.start..end)
                .step_by(LARGEST_REQUEST as usize)
                .map(move |start| start..end.min(start + LARGEST_REQUEST))
        });
        let parts = pieces.map(|range| Ok((range.clone(), bucket.fetch(&self.file, range)?))).collect::<Result<_>>()?;
        Ok(Self { source: Source::Remote(bucket.clone(), parts), ..self.clone() })
    }

    /// Whether reading `range` takes no further request.
    pub(crate) fn holds(&self, range: &Range<u64>) -> bool {
        let Source::Remote(_, parts) = &self.source else { return true };
        parts.iter().any(|(part, _)| part.start <= range.start && range.end <= part.end)
    }

    /// Some bytes from `start`, which lies within the file: those that are at hand, or else up to `wanted`.
    fn read_some(&self, start: u64, wanted: u64) -> Result<Bytes> {
        let end = self.file.size.min(start + wanted);
        let outcome = match &self.source {
            Source::Local(_) => {
                let mut bytes = vec![0; (end - start) as usize];
                self.opened()?.read_exact_at(&mut bytes, start).map_err(|cause| self.io_error(cause))?;
                Ok(bytes.into())
            }
            Source::Remote(bucket, parts) => match parts.get(parts.partition_point(|(range, _)| range.end <= start)) {
                Some((range, part)) if range.start <= start => {
                    part.get().map(|bytes| bytes.slice((start - range.start) as usize..))
                }
                next => bucket.fetch(&self.file, start..next.map_or(end, |(range, _)| range.start.min(end)))?.wait(),
            },
            Source::Whole(bytes) => Ok(bytes.slice(start as usize..)),
        };
        outcome.map_err(|error| self.failure.get_or_init(|| error).clone())
    }

    /// The stored bytes in `range`, or as many as the file has.
    pub fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        let (mut start, end) = (range.start, range.end.min(self.file.size));
        let mut joined = Vec::new();
        while start < end {
            let mut bytes = self.read_some(start, end - start)?;
            bytes.truncate((end - start) as usize);
            if start == range.start && bytes.len() as u64 == end - start {
                return Ok(bytes);
            }
            start += bytes.len() as u64;
            joined.extend_from_slice(&bytes);
        }
        Ok(joined.into())
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], start: u64) -> io::Result<()> {
        if let Source::Local(Some(handle)) = &self.source {
            return handle.read_exact_at(buffer, start);
        }
        let bytes = self.read_range(start..start.saturating_add(buffer.len() as u64)).map_err(io::Error::other)?;
        (&bytes[..]).read_exact(buffer)
    }

    /// The stored bytes from `start` to the end.
    pub fn stream(&self, start: u64) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(Stream::new(self.opened()?, start)))
    }

    /// All of the file, without the compression that its name announces.
    pub fn decompressed(&self) -> Result<Box<dyn Read + Send>> {
        let raw = Stream::new(self.opened()?, 0);
        Compression::of_path(&self.file.path).decompress(raw).map_err(|cause| self.io_error(cause))
    }
}

pub struct Stream {
    input: InputFile,
    position: u64,
    /// The bytes from `position`.
    held: Bytes,
    request: u64,
}

impl Stream {
    fn new(input: InputFile, position: u64) -> Self {
        Self { input, position, held: Bytes::new(), request: FIRST_STREAM_REQUEST }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut length = self.input.file.size.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        if let Source::Local(Some(handle)) = &self.input.source {
            handle.read_exact_at(&mut buffer[..length], self.position)?;
        } else if length > 0 {
            if self.held.is_empty() {
                self.held = self.input.read_some(self.position, self.request).map_err(io::Error::other)?;
                self.request = LARGEST_REQUEST.min(self.request * 4);
            }
            length = length.min(self.held.len());
            self.held.copy_to_slice(&mut buffer[..length]);
        }
        self.position += length as u64;
        Ok(length)
    }
}

impl Length for InputFile {
    fn len(&self) -> u64 {
        self.file.size
    }
}

impl ChunkReader for InputFile {
    type T = BufReader<Stream>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        /// Only page headers are read this way.
        const HEADER_BYTES: usize = 1024;
        Ok(BufReader::with_capacity(HEADER_BYTES, Stream::new(self.clone(), start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        match start.checked_add(length as u64).filter(|&end| end <= self.file.size) {
            Some(end) => self.read_range(start..end).map_err(|error| ParquetError::External(error.into())),
            None => Err(ParquetError::EOF("a page lies outside the file".into())),
        }
    }
}
