//! Decodes chosen rows of one data page.

use std::ops::Range;
use std::sync::Arc;

use super::bytes::{BufferPool, Decoded, word_at};
use super::chunk::Loaded;
use super::header::{PLAIN, PLAIN_DICTIONARY, PageHeader, PageKind, RLE, RLE_DICTIONARY};
use super::hybrid::Hybrid;
use super::plain::{Plain, Stored, Wanted};
use super::presence::Presence;
use crate::simd::{collect, gather, keep, max_index, vectorized};
use crate::vector::{Flat, Vector};

/// Below one chosen row in this many, codes are picked one by one instead of unpacked together.
const SPARSE: usize = 12;

pub struct Page {
    presence: Option<Presence>,
    values: Encoded,
}

enum Encoded {
    Plain(Plain),
    Codes(Vec<u8>, Hybrid),
}

pub struct Dictionary {
    entries: Plain,
    /// Rows repeat entries enough for vectors to stay codes.
    is_compact: bool,
    /// The decoded entries, and after them a null once one has been needed.
    base: Option<Arc<Flat>>,
}

impl Dictionary {
    pub fn new(entries: Plain, rows: usize) -> Self {
        Self { is_compact: entries.count * 8 <= rows, entries, base: None }
    }

    fn null_code(&self) -> u32 {
        self.entries.count as u32
    }

    fn vector(&mut self, codes: Vec<u32>, has_nulls: bool) -> Vector {
        let null = self.null_code();
        if !self.is_compact {
            return with_nulls(&self.entries, &codes, has_nulls);
        }
        let base = self.base.take().filter(|base| !has_nulls || base.valid.is_some()).unwrap_or_else(|| {
            let entries = 0..null + u32::from(has_nulls);
            let values = self.entries.values(Wanted::Range(0..entries.len()));
            Flat::new(values, has_nulls.then(|| collect(entries.map(|code| code != null)))).into_shared()
        });
        Vector::coded(self.base.insert(base).clone(), codes)
    }

    pub fn recycle(self, pool: &mut BufferPool) {
        drop(self.base);
        self.entries.recycle(pool);
    }
}

/// The values at `indices`, where the index after the last value means null.
fn with_nulls(values: &Plain, indices: &[u32], has_nulls: bool) -> Vector {
    let null = values.count as u32;
    let valid = has_nulls.then(|| vectorized!(collect(indices.iter().map(move |&index| index != null))));
    Flat::new(values.values(Wanted::At(indices)), valid).into()
}

impl Page {
    pub fn new(header: &PageHeader, (bytes, page): Loaded, stored: Stored, defined: u32) -> Decoded<Self> {
        let Range { start, end } = page;
        let length_prefixed = |start: usize| start + 4..start + 4 + word_at(&bytes, start) as u32 as usize;
        let levels = match header.kind {
            PageKind::DataV2 { level_bytes, .. } => start..start + level_bytes,
            _ if defined == 0 => start..start,
            PageKind::Data { levels_are_rle: true } => length_prefixed(start),
            _ => return Err("definition levels use an encoding that the footer does not list".into()),
        };
        if levels.end > end {
            return Err("a page's levels are longer than the page".into());
        }
        let presence = match defined {
            0 => None,
            1 => Presence::decode(&bytes, levels.clone(), header.count)?,
            _ => Presence::decode_nested(&bytes, levels.clone(), header.count, defined)?,
        };
        let count = presence.as_ref().map_or(header.count, |presence| presence.rank(header.count));
        let start = levels.end;
        let codes = match (header.encoding, stored) {
            (PLAIN, Stored::Boolean) => Hybrid::packed_bits(start..end),
            (RLE, Stored::Boolean) => Hybrid::new(1, end.min(start + 4)..end)?,
            (PLAIN, _) => {
                return Ok(Self { presence, values: Encoded::Plain(Plain::new(stored, bytes, start..end, count)?) });
            }
            (PLAIN_DICTIONARY | RLE_DICTIONARY, _) if start == end => Hybrid::new(0, end..end)?,
            (PLAIN_DICTIONARY | RLE_DICTIONARY, _) => Hybrid::new(bytes[start].into(), start + 1..end)?,
            _ => return Err("a page uses an encoding that the footer does not list".into()),
        };
        Ok(Self { presence, values: Encoded::Codes(bytes, codes) })
    }

    pub fn has_codes(&self) -> bool {
        matches!(self.values, Encoded::Codes(..))
    }

    /// Reads `rows` of the page, or only the `chosen` ones, which count from the first of `rows`.
    pub fn read(
        &mut self,
        rows: Range<usize>,
        chosen: Option<&[u32]>,
        dictionary: Option<&mut Dictionary>,
    ) -> Decoded<Vector> {
        let presence = self.presence.as_ref();
        let values = presence.map_or(rows.clone(), |presence| presence.rank(rows.start)..presence.rank(rows.end));
        let presence = presence.filter(|_| values.len() < rows.len());
        // Each chosen row's place among the page's values.
        let places = |chosen: &[u32], null: u32| match presence {
            None => vectorized!(collect(chosen.iter().map(|row| values.start as u32 + row))),
            Some(presence) => {
                vectorized!(collect(chosen.iter().map(|&row| rows.start + row as usize).map(|row| {
                    std::hint::select_unpredictable(presence.has(row), presence.rank(row) as u32, null)
                })))
            }
        };
        let (bytes, codes) = match &mut self.values {
            Encoded::Codes(bytes, codes) => (bytes, codes),
            Encoded::Plain(plain) => {
                let null = plain.count as u32;
                let indices = match (chosen, presence) {
                    (None, None) => return Ok(Flat::new(plain.values(Wanted::Range(values)), None).into()),
                    (None, Some(presence)) => {
                        presence.expand(collect(values.start as u32..values.end as u32), rows, null)
                    }
                    (Some(chosen), _) => places(chosen, null),
                };
                return Ok(with_nulls(plain, &indices, presence.is_some()));
            }
        };
        let dictionary = dictionary.ok_or("a column has dictionary codes but no dictionary")?;
        let null = dictionary.null_code();
        let check = |codes: &[u32]| match codes.is_empty() || max_index(codes) < null as usize {
            true => Ok(()),
            false => Err("a dictionary code is beyond its dictionary"),
        };
        let codes = match chosen {
            Some(chosen) if chosen.len() * SPARSE < rows.len() => {
                let mut places = places(chosen, u32::MAX);
                let mut picked = keep(places.iter().map(|&place| (place, place != u32::MAX)));
                codes.pick(bytes, &mut picked)?;
                check(&picked)?;
                if picked.len() < places.len() {
                    let mut picked = picked.into_iter();
                    places
                        .iter_mut()
                        .for_each(|at| *at = if *at == u32::MAX { null } else { picked.next().unwrap_or(null) });
                    places
                } else {
                    picked
                }
            }
            _ => {
                let mut codes = codes.read(bytes, values, rows.len())?;
                check(&codes)?;
                if let Some(presence) = presence {
                    codes = presence.expand(codes, rows, null);
                }
                chosen.map(|chosen| gather(&codes, chosen)).unwrap_or(codes)
            }
        };
        Ok(dictionary.vector(codes, presence.is_some()))
    }

    pub fn recycle(self, pool: &mut BufferPool) {
        match self.values {
            Encoded::Plain(plain) => plain.recycle(pool),
            Encoded::Codes(bytes, _) => pool.give(bytes),
        }
    }
}
