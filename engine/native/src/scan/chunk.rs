//! Walks the pages of a column chunk, reading from the file only those that are asked for.

use std::cell::Cell;
use std::ops::Range;

use fulmen_storage::store::InputFile;

use super::bytes::{BufferPool, Decoded, PADDING};
use super::codec::{Codec, Decompressor};
use super::header::{PageHeader, PageKind};

/// Enough for a header without long statistics.
const HEADER_BYTES: usize = 256;
/// A chunk up to this size is read at once.
const SMALL_CHUNK_BYTES: usize = 64 << 10;

thread_local! {
    pub static SCRATCH: Cell<Scratch> = Cell::default();
}

/// What a thread keeps from one row group to the next.
#[derive(Default)]
pub struct Scratch {
    pub pool: BufferPool,
    decompressor: Decompressor,
}

/// A padded buffer, and where a page's uncompressed bytes are in it.
pub type Loaded = (Vec<u8>, Range<usize>);

pub struct Chunk<'a> {
    file: &'a InputFile,
    codec: Codec,
    /// The file bytes from the next header to the chunk's end.
    unread: Range<usize>,
    /// The chunk's size uncompressed, which no page exceeds.
    largest_page: usize,
    buffer: Vec<u8>,
    /// The file bytes that `buffer` holds.
    buffered: Range<usize>,
}

#[derive(Clone, Copy)]
pub struct PageLocation {
    pub header: PageHeader,
    start: usize,
}

impl<'a> Chunk<'a> {
    pub fn new(file: &'a InputFile, codec: Codec, bytes: Range<usize>, largest_page: usize) -> Self {
        Self { file, codec, unread: bytes, largest_page, buffer: Vec::new(), buffered: 0..0 }
    }

    /// Buffers at least `wanted`, and returns all that is buffered from its start.
    fn fetch(&mut self, wanted: Range<usize>, pool: &mut BufferPool) -> Decoded<&[u8]> {
        if wanted.start < self.buffered.start || wanted.end > self.buffered.end {
            let rest = self.unread.end - wanted.start;
            let len = if rest <= SMALL_CHUNK_BYTES { rest } else { rest.min(wanted.len() + HEADER_BYTES) };
            if self.buffer.len() < len + PADDING {
                self.recycle(pool);
                self.buffer = pool.take(len);
            }
            self.file.read_exact_at(&mut self.buffer[..len], wanted.start as u64)?;
            self.buffered = wanted.start..wanted.start + len;
        }
        Ok(&self.buffer[wanted.start - self.buffered.start..self.buffered.len()])
    }

    pub fn next_page(&mut self, pool: &mut BufferPool) -> Decoded<PageLocation> {
        let (start, rest, mut len) = (self.unread.start, self.unread.len(), 1);
        loop {
            let bytes = self.fetch(start..start + len.min(rest), pool)?;
            match PageHeader::parse(bytes) {
                Some((header, len)) if len + header.stored_bytes <= rest => {
                    self.unread.start += len + header.stored_bytes;
                    return Ok(PageLocation { header, start: start + len });
                }
                None if bytes.len() < rest => len = bytes.len() * 16,
                _ => return Err("a column has a malformed page header, or fewer rows than its row group".into()),
            }
        }
    }

    pub fn load(&mut self, page: &PageLocation, scratch: &mut Scratch) -> Decoded<Loaded> {
        let PageHeader { kind, stored_bytes, uncompressed_bytes, .. } = page.header;
        let (verbatim, codec) = match kind {
            PageKind::DataV2 { is_compressed: false, .. } => (0, Codec::Uncompressed),
            PageKind::DataV2 { level_bytes, .. } => (level_bytes, self.codec),
            _ => (0, self.codec),
        };
        if uncompressed_bytes > self.largest_page || verbatim > stored_bytes.min(uncompressed_bytes) {
            return Err("a page's sizes do not agree with the footer".into());
        }
        self.fetch(page.start..page.start + stored_bytes, &mut scratch.pool)?;
        let stored = &self.buffer[page.start - self.buffered.start..][..stored_bytes];
        let beyond = page.start + stored_bytes - self.buffered.start..self.buffered.len();
        if verbatim == 0 && codec.ends_in_plain_bytes(stored, uncompressed_bytes) && beyond.len() <= HEADER_BYTES {
            let end = beyond.start;
            return Ok((self.give_up_buffer(beyond, &mut scratch.pool), end - uncompressed_bytes..end));
        }
        let mut bytes = scratch.pool.take(uncompressed_bytes);
        bytes[..verbatim].copy_from_slice(&stored[..verbatim]);
        scratch.decompressor.decompress(codec, &stored[verbatim..], &mut bytes[verbatim..uncompressed_bytes])?;
        if beyond.len() <= HEADER_BYTES {
            // The next column can use it while it is still in cache.
            let buffer = self.give_up_buffer(beyond, &mut scratch.pool);
            scratch.pool.give(buffer);
        }
        Ok((bytes, 0..uncompressed_bytes))
    }

    /// Keeps a copy of the buffer's `end` alone.
    fn give_up_buffer(&mut self, end: Range<usize>, pool: &mut BufferPool) -> Vec<u8> {
        let buffer = std::mem::replace(&mut self.buffer, pool.take(HEADER_BYTES));
        self.buffered.start += end.start;
        self.buffer[..end.len()].copy_from_slice(&buffer[end]);
        buffer
    }

    pub fn recycle(&mut self, pool: &mut BufferPool) {
        if !self.buffer.is_empty() {
            pool.give(std::mem::take(&mut self.buffer));
        }
    }
}
