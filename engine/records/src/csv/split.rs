//! Splits text into records and fields. The fields of a whole chunk are found first, and converted column by column.

use std::ops::Range;

use fulmen_common::{Error, Result};

use super::scanner::{Resume, Scanner};
use super::unescaped::UnescapedQuotes;
use super::{Dialect, MALFORMED_CSV, is_same};
use crate::faults::excerpt;
use crate::scalars::trim;
use crate::{LineEnd, Options};

/// Marks a position in the unescaped text, instead of the source.
const UNESCAPED: u32 = 1 << 31;

/// How records lie in a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// A line is a record, even within quotes. Blank lines and comments are left out.
    Lines,
    /// A record goes on while quotes are open.
    MultiLine,
    /// The text is one record.
    Single,
}

#[derive(Clone, Copy)]
struct Span {
    start: u32,
    end: u32,
}

/// A field without quotes or text.
const NULL: Span = Span { start: u32::MAX, end: u32::MAX };

pub struct Record {
    /// Its place in the text, without the line's end.
    pub text: Range<usize>,
    fields: Range<usize>,
}

impl Record {
    pub fn len(&self) -> usize {
        self.fields.len()
    }
}

pub struct Splitter {
    pub dialect: Dialect,
    pub layout: Layout,
    pub line_end: LineEnd,
    pub trims_leading: bool,
    pub trims_trailing: bool,
    pub unescaped_quotes: UnescapedQuotes,
    /// What `""` stands for.
    pub empty_value: String,
    /// Whether the delimiter has several characters.
    pub has_long_delimiter: bool,
    /// Ends a record, even where it does not end a line.
    pub line_feed: char,
    pub keeps_quoted_line_ends: bool,
    max_fields: usize,
    /// The rest of a line is passed over after this many fields.
    pub needed_fields: usize,
    /// Splitting pauses when it holds this many records.
    pub max_records: usize,
    max_characters: usize,
    pub records: Vec<Record>,
    spans: Vec<Span>,
    unescaped: String,
}

/// Finds the bytes that may end a field, 64 bytes at a time.
struct Stops<'a> {
    bytes: &'a [u8],
    needles: [u8; 3],
    base: usize,
    /// A bit for each needle from `base` on.
    mask: u64,
}

impl Stops<'_> {
    #[inline(never)]
    fn load(&mut self, base: usize) {
        let (rest, [a, b, c]) = (&self.bytes[base..], self.needles);
        let block = rest.first_chunk::<64>().copied().unwrap_or_else(|| {
            // The padding is a stop, so that a search ends at the text's end.
            let mut block = [a; 64];
            block[..rest.len()].copy_from_slice(rest);
            block
        });
        let mut flags = [0_u8; 64];
        flags
            .iter_mut()
            .zip(&block)
            .for_each(|(flag, &byte)| *flag = u8::from((byte == a) | (byte == b) | (byte == c)));
        // The product gathers the low bits of eight bytes in its top byte.
        let bits = |word: &[u8; 8]| u64::from_le_bytes(*word).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        self.mask = flags.as_chunks().0.iter().rfold(0, |mask, word| mask << 8 | bits(word));
        self.base = base;
    }

    /// The first stop at or after `from`, or the text's end.
    #[inline(always)]
    fn next(&mut self, mut from: usize) -> usize {
        loop {
            let offset = from.wrapping_sub(self.base);
            if offset < 64 {
                let ahead = self.mask >> offset;
                if ahead != 0 {
                    return from + ahead.trailing_zeros() as usize;
                }
                from = self.base + 64;
            }
            self.load(from);
        }
    }
}

impl Splitter {
    pub fn new(layout: Layout, options: &Options) -> Result<Self> {
        let (dialect, separator) = (Dialect::new(options)?, options.get("lineSep"));
        Ok(Self {
            has_long_delimiter: dialect.delimiter.chars().count() > 1,
            line_feed: match layout {
                Layout::Single => '\u{FFFF}',
                _ => separator.and_then(|separator| separator.parse().ok()).unwrap_or('\n'),
            },
            keeps_quoted_line_ends: separator.is_some(),
            dialect,
            layout,
            line_end: if layout == Layout::Single { LineEnd::Nothing } else { LineEnd::of(options)? },
            trims_leading: options.flag("ignoreLeadingWhiteSpace", false)?,
            trims_trailing: options.flag("ignoreTrailingWhiteSpace", false)?,
            unescaped_quotes: UnescapedQuotes::of(options)?,
            empty_value: options.text("emptyValue", ""),
            max_fields: options.number("maxColumns", 20_480)?,
            max_characters: usize::try_from(options.number("maxCharsPerColumn", -1_i64)?).unwrap_or(usize::MAX),
            needed_fields: usize::MAX,
            max_records: usize::MAX,
            records: Vec::new(),
            spans: Vec::new(),
            unescaped: String::new(),
        })
    }

    pub fn clear(&mut self) {
        self.records.clear();
        self.spans.clear();
        self.unescaped.clear();
    }

    /// A field's text, unless the record lacks it or it stands for null.
    #[inline(always)]
    pub fn field<'a>(&'a self, text: &'a str, record: &Record, index: usize) -> Option<&'a str> {
        let Span { start, end } = *self.spans[record.fields.clone()].get(index)?;
        let field = match start & UNESCAPED {
            0 => text.get(start as usize..end as usize),
            _ => self.unescaped.get((start ^ UNESCAPED) as usize..end as usize),
        };
        field.filter(|field| !is_same(field, &self.dialect.null_value))
    }

    pub fn fields(&self, text: &str, record: &Record) -> Vec<Option<String>> {
        (0..record.len()).map(|index| self.field(text, record, index).map(str::to_owned)).collect()
    }

    /// Whether a line is left out.
    pub fn is_ignored(&self, line: &str) -> bool {
        trim(line).is_empty() || self.dialect.comment.is_some_and(|comment| line.starts_with(comment))
    }

    /// Adds the records from `at` on, and gives where the first one begins that was left, as one is that needs more text.
    pub fn split(&mut self, text: &str, mut at: usize, is_last: bool) -> Result<usize> {
        let bytes = text.as_bytes();
        if bytes.len() >= UNESCAPED as usize {
            return Err(Error::unsupported("over 2 GiB of CSV in one batch"));
        }
        // The first separator is taken for the only one.
        if self.layout == Layout::MultiLine
            && self.line_end == LineEnd::Any
            && let Some(separator) = self.line_end.find(bytes)
        {
            self.line_end = LineEnd::Exactly(text[separator].to_owned());
        }
        let first = |text: &str| text.bytes().next().unwrap_or_default();
        let needles = match &self.line_end {
            LineEnd::Exactly(separator) => [first(&self.dialect.delimiter), first(separator), b'\n'],
            _ => [first(&self.dialect.delimiter), b'\n', b'\r'],
        };
        let mut stops = Stops { bytes, needles, base: 0, mask: 0 };
        stops.load(at);
        while at < bytes.len() && self.records.len() < self.max_records {
            if let Some(next) = self.skip_line(text, at) {
                at = next;
                continue;
            }
            let first_span = self.spans.len();
            let end = self.record(text, at, &mut stops)?;
            if end == bytes.len() && !is_last && self.layout == Layout::MultiLine {
                break;
            }
            let record = Record { text: at..end, fields: first_span..self.spans.len() };
            if record.len() > self.max_fields || record.text.len() > self.max_characters {
                self.check_limits(text, &record)?;
            }
            self.records.push(record);
            // A bare line feed may have ended it.
            at = bytes.len().min(end + self.line_end.length_at(&bytes[end..]).max(1));
        }
        Ok(at)
    }

    /// Adds a record without fields.
    pub fn push_empty(&mut self) {
        self.records.push(Record { text: 0..0, fields: 0..0 });
    }

    /// Where the next line begins, if this one is left out.
    #[inline]
    fn skip_line(&self, text: &str, at: usize) -> Option<usize> {
        let rest = &text[at..];
        let is_comment = self.dialect.comment.is_some_and(|comment| rest.starts_with(comment));
        let may_be_blank = rest.as_bytes()[0] <= b' ' || self.line_end.length_at(rest.as_bytes()) > 0;
        if self.layout == Layout::Single || !(is_comment || may_be_blank) {
            return None;
        }
        let separator = self.line_end.find(rest.as_bytes()).unwrap_or(rest.len()..rest.len());
        let line = &rest[..separator.start];
        let trims = self.layout == Layout::Lines || (self.trims_leading && !line.contains(&self.dialect.delimiter));
        (is_comment || line.is_empty() || (trims && trim(line).is_empty())).then_some(at + separator.end)
    }

    fn check_limits(&self, text: &str, record: &Record) -> Result<()> {
        let is_long =
            |index| self.field(text, record, index).is_some_and(|it| it.chars().count() > self.max_characters);
        let limit = match record.len() > self.max_fields {
            true => "more fields than the option maxColumns allows",
            false if (0..record.len()).any(is_long) => "a longer field than the option maxCharsPerColumn allows",
            false => return Ok(()),
        };
        Err(MALFORMED_CSV.error(format!("The record `{}` has {limit}.", excerpt(&text[record.text.clone()]))))
    }

    #[inline(always)]
    pub fn is_delimiter(&self, bytes: &[u8]) -> bool {
        match self.dialect.delimiter.as_bytes() {
            [only] => bytes.first() == Some(only),
            several => bytes.starts_with(several),
        }
    }

    /// Whether `bytes` follow a field.
    #[inline(always)]
    pub fn ends_field(&self, bytes: &[u8]) -> bool {
        self.is_delimiter(bytes) || bytes.is_empty() || self.line_end.length_at(bytes) > 0
    }

    #[inline]
    fn end_of_line(&self, bytes: &[u8], from: usize) -> usize {
        self.line_end.find(&bytes[from..]).map_or(bytes.len(), |end| from + end.start)
    }

    /// Adds the fields of one record, and gives where it ends.
    #[inline(always)]
    fn record(&mut self, text: &str, mut at: usize, stops: &mut Stops) -> Result<usize> {
        let bytes = text.as_bytes();
        let quote_byte = self.dialect.quote.map(|quote| quote.encode_utf8(&mut [0; 4]).as_bytes()[0]);
        let most_fields = self.needed_fields.min(self.max_fields.saturating_add(1));
        let (first_span, mut line_length) = (self.spans.len(), None);
        let last_span = first_span.saturating_add(most_fields);
        loop {
            let start = at;
            while self.trims_leading && !self.ends_field(&bytes[at..]) && bytes[at] <= b' ' && bytes[at] != b'\n' {
                at += 1;
            }
            let mut limit = || {
                *line_length.get_or_insert_with(|| match self.layout {
                    Layout::Lines => self.end_of_line(bytes, start),
                    _ => bytes.len(),
                })
            };
            let plain = if self.has_long_delimiter && at > start {
                None
            } else if bytes.get(at).copied() == quote_byte
                && let Some(quote) = self.dialect.quote.filter(|&quote| text[at..].starts_with(quote))
            {
                self.quoted(&bytes[..limit()], at + quote.len_utf8(), quote)
            } else {
                self.unquoted(text, at, stops)
            };
            let Some((span, end)) = plain else {
                let line = &text[..limit()];
                match self.scan(line, start, self.spans.len() == first_span)? {
                    Resume::RecordEnd(end) if self.layout == Layout::MultiLine => return Ok(end),
                    Resume::Field(next) if self.spans.len() < last_span => at = next,
                    Resume::Field(next) => return Ok(self.end_of_line(bytes, next)),
                    // Spark would mix the rest of this line into the next.
                    Resume::RecordEnd(end) if self.layout == Layout::Lines && end + 1 < line.len() => {
                        return Err(Error::unsupported(
                            "a bare line feed in the last field of a CSV line that lineSep ends",
                        ));
                    }
                    Resume::RecordEnd(_) => return Ok(line.len()),
                }
                continue;
            };
            self.spans.push(span);
            if !self.is_delimiter(&bytes[end..]) {
                return Ok(end);
            }
            if self.spans.len() >= last_span {
                return Ok(self.end_of_line(bytes, end));
            }
            at = end + self.dialect.delimiter.len();
        }
    }

    /// A field without quotes and where it ends, if it is plain.
    #[inline(always)]
    fn unquoted(&self, text: &str, at: usize, stops: &mut Stops) -> Option<(Span, usize)> {
        let (bytes, mut end) = (text.as_bytes(), stops.next(at));
        while !self.ends_field(&bytes[end..]) {
            if self.has_long_delimiter || bytes[end] == b'\n' {
                return None;
            }
            end = stops.next(end + 1);
        }
        let kept = if self.trims_trailing { at + text[at..end].trim_end_matches(|it| it <= ' ').len() } else { end };
        if self.has_long_delimiter && (kept < end || self.dialect.quote.is_some_and(|it| text[at..end].ends_with(it))) {
            return None;
        }
        Some((if kept == at { NULL } else { Span { start: at as u32, end: kept as u32 } }, end))
    }

    /// A field that follows its opening quote and where it ends, if it holds nothing to unescape, as most do.
    #[inline]
    fn quoted(&self, bytes: &[u8], start: usize, quote: char) -> Option<(Span, usize)> {
        let (quote, escape) = (u8::try_from(quote).ok()?, u8::try_from(self.dialect.escape.unwrap_or(quote)).ok()?);
        let end = start + memchr::memchr3(quote, escape, b'\r', &bytes[start..])?;
        let after = &bytes[end + 1..];
        let is_plain = (quote | escape).is_ascii()
            && bytes[end] == quote
            && end > start
            && self.ends_field(after)
            && !self.dialect.has_own_escape_escape()
            && !(self.has_long_delimiter && after.len() == self.dialect.delimiter.len());
        is_plain.then_some((Span { start: start as u32, end: end as u32 }, end + 1))
    }

    /// Adds at least one field that is not plain.
    #[inline(never)]
    fn scan(&mut self, text: &str, at: usize, is_first: bool) -> Result<Resume> {
        let (mut out, mut spans) = (std::mem::take(&mut self.unescaped), std::mem::take(&mut self.spans));
        let mut emit = |field: Option<Range<usize>>| {
            spans.push(field.map_or(NULL, |it| Span { start: it.start as u32 | UNESCAPED, end: it.end as u32 }));
        };
        let resume = Scanner::new(self, text, at, &mut out, &mut emit).read(is_first);
        (self.unescaped, self.spans) = (out, spans);
        resume
    }
}
