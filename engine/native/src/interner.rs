//! Numbers distinct strings, so that grouping and sorting work on integers.

use std::sync::Arc;

use fulmen_common::Result;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::simd::{collect, gather, vectorized};
use crate::vector::{Flat, Span, Text, Values, Vector, hash_bytes};

const UNKNOWN: i64 = -1;
/// How many dictionaries are remembered. The branches of a union or an expansion take turns with theirs.
const REMEMBERED: usize = 4;

/// Null has the number 0.
pub struct Interner {
    /// Numbers, with their strings' hashes.
    table: HashTable<(u32, u32)>,
    spans: Vec<Span>,
    bytes: Vec<u8>,
    dictionaries: Vec<Translation>,
}

/// The numbers of a dictionary's entries, filled in as rows use them.
struct Translation {
    base: Arc<Flat>,
    rows_seen: usize,
    numbers: Vec<i64>,
}

impl Default for Interner {
    fn default() -> Self {
        Self { table: HashTable::new(), spans: vec![Span::default()], bytes: Vec::new(), dictionaries: Vec::new() }
    }
}

impl Interner {
    /// One more than the largest number.
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn size(&self) -> usize {
        self.table.allocation_size() + size_of_val(&self.spans[..]) + self.bytes.len()
    }

    #[inline]
    pub fn number(&mut self, value: &[u8]) -> i64 {
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let hash = hash_bytes(value) as u32;
        let is_same = |&(number, held): &(u32, u32)| {
            let span = self.spans[number as usize];
            held == hash && self.bytes[span.start..span.end] == *value
        };
        i64::from(match self.table.entry(spread(hash), is_same, |&(_, hash)| spread(hash)) {
            Entry::Occupied(entry) => entry.get().0,
            Entry::Vacant(entry) => {
                self.spans.push(Span::append(&mut self.bytes, value));
                entry.insert((self.spans.len() as u32 - 1, hash)).get().0
            }
        })
    }

    pub fn numbers(&mut self, strings: &Vector) -> Result<Vec<i64>> {
        let (base, text) = (&strings.base, strings.base.text()?);
        let number = |this: &mut Self, row: usize| if base.is_valid(row) { this.number(text.get(row)) } else { 0 };
        let Some(codes) = &strings.codes else { return Ok(collect((0..base.len()).map(|row| number(self, row)))) };
        let known = self.dictionaries.iter().position(|known| Arc::ptr_eq(&known.base, base));
        let mut translation = match known {
            Some(index) => self.dictionaries.remove(index),
            None => Translation { base: base.clone(), rows_seen: 0, numbers: Vec::new() },
        };
        translation.rows_seen += codes.len();
        let numbers = if translation.rows_seen * 32 < base.len() {
            collect(codes.iter().map(|&code| number(self, code as usize)))
        } else {
            translation.numbers.resize(base.len(), UNKNOWN);
            let mut numbers = gather(&translation.numbers, codes);
            if vectorized!(numbers.iter().fold(0, |all, number| all | number)) == UNKNOWN {
                for (slot, &code) in numbers.iter_mut().zip(codes.iter()).filter(|(slot, _)| **slot == UNKNOWN) {
                    let entry = &mut translation.numbers[code as usize];
                    if *entry == UNKNOWN {
                        *entry = number(self, code as usize);
                    }
                    *slot = *entry;
                }
            }
            numbers
        };
        if base.shared {
            self.dictionaries.truncate(REMEMBERED - 1);
            self.dictionaries.insert(0, translation);
        }
        Ok(numbers)
    }

    /// The value of each number.
    pub fn finish(self) -> Flat {
        let valid = collect((0..self.len()).map(|number| number != 0));
        Flat::new(Values::Text(Text { spans: self.spans, bytes: Arc::new(self.bytes) }), Some(valid))
    }
}
