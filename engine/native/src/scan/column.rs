//! Reads chosen rows of one column chunk. A page, or a dictionary, that no chosen row needs is never decompressed.

use std::ops::Range;

use fulmen_common::DataType;
use fulmen_storage::store::InputFile;
use parquet::basic::Encoding;
use parquet::file::metadata::ColumnChunkMetaData;

use super::bytes::Decoded;
use super::chunk::{Chunk, PageLocation, Scratch};
use super::codec::Codec;
use super::header::PageKind;
use super::page::{Dictionary, Page};
use super::plain::{Plain, Stored};
use crate::simd::collect;
use crate::vector::Vector;

pub struct ColumnReader<'a> {
    chunk: Chunk<'a>,
    stored: Stored,
    /// The definition level of a value that is not null.
    defined: u32,
    rows: usize,
    dictionary_location: Option<PageLocation>,
    dictionary: Option<Dictionary>,
    /// The current page, which is loaded on first use.
    location: Option<PageLocation>,
    page: Option<Page>,
    page_rows: Range<usize>,
}

impl<'a> ColumnReader<'a> {
    /// `None` if the chunk needs the general reader.
    pub fn new(
        file: &'a InputFile,
        size: u64,
        chunk: &ColumnChunkMetaData,
        data_type: &DataType,
        rows: usize,
    ) -> Option<Self> {
        let column = chunk.column_descr();
        let stored = Stored::new(column, data_type)?;
        #[expect(deprecated, reason = "writers list BIT_PACKED for the levels that a flat column does not have")]
        let is_known = |encoding: Encoding| {
            use Encoding::{BIT_PACKED, PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY};
            matches!(encoding, PLAIN | PLAIN_DICTIONARY | RLE | RLE_DICTIONARY | BIT_PACKED)
        };
        let defined = u32::try_from(column.max_def_level()).ok()?;
        let has_rle = chunk.encodings().any(|encoding| encoding == Encoding::RLE);
        #[expect(deprecated)]
        let has_old_levels =
            defined > 0 && !has_rle && chunk.encodings().any(|encoding| encoding == Encoding::BIT_PACKED);
        let first_page = chunk.dictionary_page_offset().filter(|offset| (1..chunk.data_page_offset()).contains(offset));
        let start = usize::try_from(first_page.unwrap_or(chunk.data_page_offset())).ok()?;
        let end = start.checked_add(chunk.compressed_size().try_into().ok()?)?;
        if has_old_levels || !chunk.encodings().all(is_known) || end as u64 > size {
            return None;
        }
        Some(Self {
            chunk: Chunk::new(
                file,
                Codec::new(chunk.compression())?,
                start..end,
                chunk.uncompressed_size().try_into().ok()?,
            ),
            stored,
            defined,
            rows,
            dictionary_location: None,
            dictionary: (stored == Stored::Boolean).then(|| Dictionary::new(Plain::booleans(), rows)),
            location: None,
            page: None,
            page_rows: 0..0,
        })
    }

    /// Moves to the page that holds `row`, and returns the row after that page.
    pub fn seek(&mut self, row: usize, scratch: &mut Scratch) -> Decoded<usize> {
        while row >= self.page_rows.end {
            self.page.take().into_iter().for_each(|page| page.recycle(&mut scratch.pool));
            let location = self.chunk.next_page(&mut scratch.pool)?;
            match location.header.kind {
                PageKind::Dictionary => self.dictionary_location = Some(location),
                PageKind::Other => {}
                _ if self.page_rows.end + location.header.count > self.rows => {
                    return Err("a column has more rows than its row group".into());
                }
                _ => {
                    self.page_rows = self.page_rows.end..self.page_rows.end + location.header.count;
                    self.location = Some(location);
                }
            }
        }
        Ok(self.page_rows.end)
    }

    /// Reads `rows`, or only the `chosen` ones, which count from the first of `rows`: a vector for each page.
    /// Each call must start at or after the end of the one before.
    pub fn read(
        &mut self,
        rows: Range<usize>,
        mut chosen: Option<&[u32]>,
        scratch: &mut Scratch,
    ) -> Decoded<Vec<Vector>> {
        let (mut pieces, mut next) = (Vec::with_capacity(1), rows.start);
        while let Some(first) =
            chosen.map_or((next < rows.end).then_some(next), |c| Some(rows.start + *c.first()? as usize))
        {
            let end = rows.end.min(self.seek(first, scratch)?);
            let start = next.max(self.page_rows.start);
            let here = chosen.as_mut().and_then(|chosen| {
                chosen.split_off(..chosen.partition_point(|&row| rows.start + (row as usize) < end))
            });
            let skipped = (start - rows.start) as u32;
            let shifted = here.filter(|_| skipped > 0).map(|here| collect(here.iter().map(|row| row - skipped)));
            let within = start - self.page_rows.start..end - self.page_rows.start;
            pieces.push(self.read_page(within, shifted.as_deref().or(here), scratch)?);
            next = end;
        }
        Ok(pieces)
    }

    fn read_page(&mut self, rows: Range<usize>, chosen: Option<&[u32]>, scratch: &mut Scratch) -> Decoded<Vector> {
        let page = match &mut self.page {
            Some(page) => page,
            unloaded => {
                let location = self.location.ok_or("a column has no pages")?;
                let bytes = self.chunk.load(&location, scratch)?;
                unloaded.insert(Page::new(&location.header, bytes, self.stored, self.defined)?)
            }
        };
        if let Some(location) = self.dictionary_location.take_if(|_| page.has_codes()) {
            let (bytes, values) = self.chunk.load(&location, scratch)?;
            let entries = Plain::new(self.stored, bytes, values, location.header.count)?;
            self.dictionary = Some(Dictionary::new(entries, self.rows));
        }
        page.read(rows, chosen, self.dictionary.as_mut())
    }

    pub fn recycle(mut self, scratch: &mut Scratch) {
        self.page.into_iter().for_each(|page| page.recycle(&mut scratch.pool));
        self.dictionary.into_iter().for_each(|dictionary| dictionary.recycle(&mut scratch.pool));
        self.chunk.recycle(&mut scratch.pool);
    }
}
