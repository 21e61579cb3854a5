//! Cuts a stream of bytes into chunks of whole lines.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;

use fulmen_common::ErrorKind::IllegalArgument;
use fulmen_common::{Condition, Result};
use memchr::{memchr2, memmem, memrchr2};

use crate::{Charset, Options};

const EMPTY_SEPARATOR: Condition = Condition::new("INVALID_LINE_SEPARATOR.EMPTY", "22023", IllegalArgument);
/// A chunk and what is parsed from it should stay in the processor's cache.
const CHUNK_BYTES: usize = 512 << 10;
/// What is read at a time after a range's end, to finish its last line.
const OVERHANG_BYTES: usize = 16 << 10;
const MAX_RECORD_BYTES: usize = 1 << 30;

/// What ends a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LineEnd {
    /// `\n`, `\r\n` or `\r`.
    Any,
    Exactly(String),
    Nothing,
}

impl LineEnd {
    /// The option `lineSep`.
    pub fn of(options: &Options) -> Result<Self> {
        match options.get("lineSep") {
            Some("") => Err(EMPTY_SEPARATOR.error("The option lineSep cannot be empty.")),
            Some(separator) => Ok(Self::Exactly(separator.to_owned())),
            None => Ok(Self::Any),
        }
    }

    /// What is written after a line.
    pub fn text(&self) -> &str {
        if let Self::Exactly(separator) = self { separator } else { "\n" }
    }

    /// The length of the separator that `bytes` begin with, or else zero.
    #[inline]
    pub(crate) fn length_at(&self, bytes: &[u8]) -> usize {
        match (self, bytes) {
            (Self::Any, [b'\n', ..]) => 1,
            (Self::Any, [b'\r', b'\n', ..]) => 2,
            (Self::Any, [b'\r', ..]) => 1,
            (Self::Exactly(separator), _) if bytes.starts_with(separator.as_bytes()) => separator.len(),
            _ => 0,
        }
    }

    /// The first separator.
    #[inline]
    pub(crate) fn find(&self, bytes: &[u8]) -> Option<Range<usize>> {
        let start = match self {
            Self::Any => memchr2(b'\n', b'\r', bytes)?,
            Self::Exactly(separator) => memmem::find(bytes, separator.as_bytes())?,
            Self::Nothing => return None,
        };
        Some(start..start + self.length_at(&bytes[start..]))
    }

    /// Where the last line ends that more bytes could not change.
    fn last_boundary(&self, bytes: &[u8]) -> Option<usize> {
        match self {
            Self::Exactly(separator) => memmem::find_iter(bytes, separator).last().map(|at| at + separator.len()),
            Self::Nothing => None,
            Self::Any => memrchr2(b'\n', b'\r', bytes.strip_suffix(b"\r").unwrap_or(bytes)).map(|at| at + 1),
        }
    }

    /// The lines of a text, without their separators.
    pub fn split<'a>(&'a self, mut text: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::from_fn(move || {
            let separator = self.find(text.as_bytes()).or((!text.is_empty()).then_some(text.len()..text.len()))?;
            let line = &text[..separator.start];
            text = &text[separator.end..];
            Some(line)
        })
    }
}

/// The lines that belong to a range of a file's bytes: as in Hadoop, those that begin after its start and up to its
/// end, and the file's first.
pub struct Chunks {
    source: Box<dyn Read + Send>,
    charset: Charset,
    line_end: LineEnd,
    /// Read, and not yet given out.
    pending: Vec<u8>,
    /// How far the range's end is from the start of `pending`.
    remaining: u64,
    /// Until the first chunk: whether the source starts within the file.
    is_mid_file: Option<bool>,
    is_finished: bool,
    has_invalid_utf8: bool,
}

impl Chunks {
    /// `source` begins at the range's start. Files in wide character sets must be read whole.
    pub fn new(source: Box<dyn Read + Send>, range: Range<u64>, charset: Charset, line_end: &LineEnd) -> Self {
        let line_end = if charset.is_wide() { LineEnd::Nothing } else { line_end.clone() };
        let (remaining, is_mid_file) = (range.end - range.start, Some(range.start > 0));
        Self {
            source,
            charset,
            line_end,
            pending: Vec::new(),
            remaining,
            is_mid_file,
            is_finished: false,
            has_invalid_utf8: false,
        }
    }

    /// Whether all lines have been given out.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Whether some bytes that should have been UTF-8 have been replaced.
    pub fn has_invalid_utf8(&self) -> bool {
        self.has_invalid_utf8
    }

    /// After a failure to read, makes the whole lines that came before it the last.
    pub fn end_early(&mut self) {
        self.pending.truncate(self.line_end.last_boundary(&self.pending).unwrap_or(0));
        self.source = Box::new(io::empty());
    }

    /// Appends more lines, at least as many bytes as `text` holds, so that a parser which leaves an unfinished record
    /// there takes linear time.
    pub fn read(&mut self, text: &mut String) -> io::Result<()> {
        let (start, end) = loop {
            let held = text.len() + self.pending.len();
            if held >= MAX_RECORD_BYTES {
                return Err(io::Error::other("a record is larger than 1 GiB"));
            }
            let within_range = usize::try_from(self.remaining).unwrap_or(usize::MAX).saturating_add(OVERHANG_BYTES);
            let wanted = CHUNK_BYTES.min(within_range).max(held).min(MAX_RECORD_BYTES - held);
            self.pending.reserve(wanted);
            let is_at_end = self.source.by_ref().take(wanted as u64).read_to_end(&mut self.pending)? < wanted;
            let whole = if is_at_end { Some(self.pending.len()) } else { self.line_end.last_boundary(&self.pending) };
            let Some(whole) = whole else { continue };
            let after_line_at = |from: u64| {
                let rest = self.pending[..whole].get(usize::try_from(from).ok()?..)?;
                Some(from as usize + self.line_end.find(rest)?.end)
            };
            let last = after_line_at(self.remaining);
            self.is_finished = is_at_end || last.is_some();
            let start = match self.is_mid_file.take() {
                Some(true) => after_line_at(0).unwrap_or(whole),
                Some(false) if self.pending.starts_with("\u{FEFF}".as_bytes()) => '\u{FEFF}'.len_utf8(),
                _ => 0,
            };
            break (start, last.unwrap_or(whole));
        };
        // A separator of several bytes may straddle the range's end, and the next range then skips one more line.
        self.remaining = self.remaining.saturating_sub(end as u64);
        let decoded = self.charset.decode(&self.pending[start.min(end)..end]);
        self.has_invalid_utf8 |= self.charset == Charset::Utf8 && matches!(decoded, Cow::Owned(_));
        text.push_str(&decoded);
        self.pending.drain(..end);
        Ok(())
    }
}
