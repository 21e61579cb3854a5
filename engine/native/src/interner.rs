//! Numbers distinct strings, so that grouping and sorting work on integers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fulmen_common::{Error, Result};
use parking_lot::Mutex;

use crate::simd::{collect, gather, positions_of, prefetch, vectorized};
use crate::vector::{Flat, Span, Text, Values, Vector, hash_bytes, is_same, mix};

/// Shared by threads, which lock each shard once per batch. Numbers are dense, and null has the number 0.
pub struct Interner {
    shards: Vec<Mutex<Shard>>,
    next: AtomicUsize,
    size: AtomicUsize,
}

/// Aligned so that one thread's lock does not share a cache line with another's shard.
#[derive(Default)]
#[repr(align(64))]
struct Shard {
    slots: Vec<Slot>,
    len: usize,
    /// The long strings, each after its length.
    bytes: Vec<u8>,
}

/// A short string lies in its slot, so that finding it touches one cache line.
#[derive(Clone, Copy, Default)]
struct Slot {
    /// A short string's first eight bytes, or where a long one is.
    head: u64,
    /// A short string's other bytes and its length, or `LONG` and a long one's hash.
    tail: u32,
    /// Zero if the slot is free. With `FRESH`, it counts the new strings of the current batch.
    number: u32,
}

const SHORT_BYTES: usize = 11;
const LONG: u32 = 1 << 31;
const FRESH: u32 = 1 << 31;
/// Up to this many strings stay in the processor's cache. Beyond that, so many rows' first bytes are fetched at a time.
const CACHED_STRINGS: usize = 1 << 12;
const FETCHED_ROWS: usize = 128;
const FETCHED_BYTES: usize = 40;

impl Slot {
    /// What to look for. Its number is the row, and a long string has no head yet.
    #[inline(always)]
    fn wanted(bytes: &[u8], span: Span, row: usize) -> Self {
        let (len, number) = (span.len(), row as u32);
        if len > SHORT_BYTES {
            return Self { head: 0, tail: hash_bytes(&bytes[span.start..span.end]) as u32 | LONG, number };
        }
        let word = bytes[span.start..].first_chunk().copied().unwrap_or_else(|| {
            let mut word = [0; 16];
            word[..len].copy_from_slice(&bytes[span.start..span.end]);
            word
        });
        let word = u128::from_le_bytes(word) & !(u128::MAX << (8 * len));
        Self { head: word as u64, tail: (word >> 64) as u32 | (len as u32) << 24, number }
    }

    /// The high bits choose a slot, and the low ones a shard. The lowest is unused.
    #[inline(always)]
    fn hash(self) -> u32 {
        match self.tail & LONG {
            0 => (mix(self.head ^ u64::from(self.tail).wrapping_mul(0xA076_1D64_78BD_642F)) >> 32) as u32,
            _ => self.tail << 1,
        }
    }
}

impl Shard {
    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn after(&self, at: usize) -> usize {
        if at + 1 == self.slots.len() { 0 } else { at + 1 }
    }

    #[inline(always)]
    fn long_span(&self, slot: Slot) -> Span {
        let start = slot.head as usize + size_of::<u32>();
        let len = self.bytes[slot.head as usize..].first_chunk().map_or(0, |&len| u32::from_le_bytes(len));
        Span { start, end: start + len as usize }
    }

    fn reserve(&mut self, more: usize) {
        let wanted = (self.len + more) * 3 / 2 + 1;
        if wanted > self.slots.len() {
            let old = std::mem::replace(&mut self.slots, vec![Slot::default(); wanted * 2]);
            for slot in old.into_iter().filter(|slot| slot.number != 0) {
                let mut at = self.home(slot.hash());
                while self.slots[at].number != 0 {
                    at = self.after(at);
                }
                self.slots[at] = slot;
            }
        }
    }

    /// Asks for the slots of all the rows, and then for their long strings, so that the waits overlap.
    fn fetch(&self, rows: &[(Slot, u32)]) {
        rows.iter().for_each(|&(_, hash)| prefetch(&self.slots[self.home(hash)]));
        for &(wanted, hash) in rows.iter().filter(|(wanted, _)| wanted.tail & LONG != 0) {
            if let Some(found) = self.slots[self.home(hash)..].iter().take(3).find(|slot| slot.tail == wanted.tail) {
                let start = self.bytes.as_ptr().wrapping_add(found.head as usize);
                prefetch(start);
                prefetch(start.wrapping_add(FETCHED_BYTES));
            }
        }
    }

    /// Sets the rows' numbers, and gives the slots that it filled.
    fn insert(&mut self, rows: &[(Slot, u32)], text: &Text, is_cached: bool, numbers: &mut [i64]) -> Vec<usize> {
        self.reserve(rows.len());
        let mut filled = Vec::new();
        for (index, &(wanted, hash)) in rows.iter().enumerate() {
            if !is_cached && index % FETCHED_ROWS == 0 {
                self.fetch(&rows[index..rows.len().min(index + FETCHED_ROWS)]);
            }
            let (row, is_long, mut at) = (wanted.number as usize, wanted.tail & LONG != 0, self.home(hash));
            loop {
                let slot = self.slots[at];
                if slot.number == 0 {
                    let head = if is_long { self.keep(text.get(row)) } else { wanted.head };
                    self.slots[at] = Slot { head, tail: wanted.tail, number: FRESH | filled.len() as u32 };
                    filled.push(at);
                    break;
                }
                let is_long_match = || {
                    let Span { start, end } = self.long_span(slot);
                    is_same(&self.bytes[start..end], text.get(row))
                };
                if slot.tail == wanted.tail && if is_long { is_long_match() } else { slot.head == wanted.head } {
                    break;
                }
                at = self.after(at);
            }
            numbers[row] = self.slots[at].number.into();
        }
        self.len += filled.len();
        filled
    }

    fn keep(&mut self, value: &[u8]) -> u64 {
        let start = Span::append(&mut self.bytes, &(value.len() as u32).to_le_bytes()).start;
        self.bytes.extend_from_slice(value);
        start as u64
    }

    fn size(&self) -> usize {
        size_of_val(&self.slots[..]) + self.bytes.len()
    }
}

impl Interner {
    pub fn new(threads: usize) -> Self {
        let shards = if threads == 1 { 1 } else { (threads * 4).next_power_of_two().min(64) };
        Self { shards: (0..shards).map(|_| Mutex::default()).collect(), next: 1.into(), size: 0.into() }
    }

    pub fn size(&self) -> usize {
        self.size.load(Ordering::Relaxed)
    }

    pub fn strings(&self) -> usize {
        self.next.load(Ordering::Relaxed) - 1
    }

    /// The number of each value.
    pub fn numbers(&self, strings: &Flat) -> Result<Vec<i64>> {
        let (text, mut numbers) = (strings.text()?, vec![0; strings.len()]);
        let mut by_shard: Vec<_> =
            self.shards.iter().map(|_| Vec::with_capacity(strings.len() / self.shards.len() * 2)).collect();
        for (row, &span) in text.spans.iter().enumerate().filter(|(row, _)| strings.is_valid(*row)) {
            let wanted = Slot::wanted(&text.bytes, span, row);
            let hash = wanted.hash();
            by_shard[(hash >> 1) as usize & (self.shards.len() - 1)].push((wanted, hash));
        }
        let mut waiting: Vec<_> = self.shards.iter().zip(by_shard).filter(|(_, rows)| !rows.is_empty()).collect();
        while !waiting.is_empty() {
            let (shard, rows) =
                waiting.swap_remove(waiting.iter().position(|(shard, _)| !shard.is_locked()).unwrap_or(0));
            let mut shard = shard.lock();
            let size = shard.size();
            let filled = shard.insert(&rows, text, self.strings() <= CACHED_STRINGS, &mut numbers);
            if shard.size() > size {
                self.size.fetch_add(shard.size() - size, Ordering::Relaxed);
            }
            if filled.is_empty() {
                continue;
            }
            let first = self.next.fetch_add(filled.len(), Ordering::Relaxed);
            if first + filled.len() >= FRESH as usize {
                return Err(Error::unsupported("over two billion distinct strings in memory at once"));
            }
            filled.iter().zip(first..).for_each(|(&at, number)| shard.slots[at].number = number as u32);
            for (wanted, _) in rows {
                let number = &mut numbers[wanted.number as usize];
                *number += if *number >= FRESH.into() { first as i64 - i64::from(FRESH) } else { 0 };
            }
        }
        Ok(numbers)
    }

    /// Gives up the value of each number.
    pub fn take(&self) -> Flat {
        let shards: Vec<Shard> = self.shards.iter().map(|shard| std::mem::take(&mut *shard.lock())).collect();
        let mut spans = vec![Span::default(); self.next.load(Ordering::Relaxed)];
        let mut bytes = Vec::with_capacity(shards.iter().map(|shard| shard.bytes.len()).sum());
        for shard in shards {
            let offset = Span::append(&mut bytes, &shard.bytes).start;
            for &slot in shard.slots.iter().filter(|slot| (1..FRESH).contains(&slot.number)) {
                spans[slot.number as usize] = if slot.tail & LONG == 0 {
                    let word = u128::from(slot.head) | u128::from(slot.tail) << 64;
                    Span::append(&mut bytes, &word.to_le_bytes()[..(slot.tail >> 24) as usize])
                } else {
                    let Span { start, end } = shard.long_span(slot);
                    Span { start: offset + start, end: offset + end }
                };
            }
        }
        let valid = collect((0..spans.len()).map(|number| number != 0));
        Flat::new(Values::Text(Text { spans, bytes: Arc::new(bytes) }), Some(valid))
    }
}

/// One thread's memory of the numbers of dictionary entries, filled in as rows use them.
#[derive(Default)]
pub struct Translations(Vec<Translation>);

struct Translation {
    base: Arc<Flat>,
    rows_seen: usize,
    numbers: Vec<i32>,
}

impl Translations {
    /// The branches of a union or an expansion take turns with their dictionaries.
    const REMEMBERED: usize = 4;
    const UNKNOWN: i32 = -1;

    pub fn numbers(&mut self, strings: &Vector, interner: &Interner) -> Result<Vec<i64>> {
        let (base, Some(codes)) = (&strings.base, &strings.codes) else { return interner.numbers(&strings.base) };
        let mut translation = match self.0.iter().position(|known| Arc::ptr_eq(&known.base, base)) {
            Some(index) => self.0.remove(index),
            None => Translation { base: base.clone(), rows_seen: 0, numbers: Vec::new() },
        };
        translation.rows_seen += codes.len();
        let numbers = if translation.rows_seen * 64 < base.len() {
            interner.numbers(&strings.flat())?
        } else {
            let known = &mut translation.numbers;
            known.resize(base.len(), Self::UNKNOWN);
            let mut numbers = gather(known, codes);
            if vectorized!(numbers.iter().fold(0, |all, number| all | number)) == Self::UNKNOWN {
                let rows = positions_of(&collect(numbers.iter().map(|&number| number == Self::UNKNOWN)));
                let mut entries = gather(codes, &rows);
                entries.retain(|&entry| std::mem::replace(&mut known[entry as usize], 0) == Self::UNKNOWN);
                let found = interner.numbers(&base.gather(&entries))?;
                entries.iter().zip(found).for_each(|(&entry, number)| known[entry as usize] = number as i32);
                rows.iter().for_each(|&row| numbers[row as usize] = known[codes[row as usize] as usize]);
            }
            vectorized!(collect(numbers.iter().map(|&number| number.into())))
        };
        if base.shared {
            self.0.truncate(Self::REMEMBERED - 1);
            self.0.insert(0, translation);
        }
        Ok(numbers)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::prelude::*;

    use super::*;

    #[test]
    fn each_distinct_string_has_one_number_that_gives_it_back() {
        let (mut random, interner, mut seen) = (StdRng::seed_from_u64(5), Interner::new(2), Vec::new());
        for _ in 0..60 {
            // Zeros but for two bytes, so that strings differ in one place, or only in their length.
            let mut string = || {
                let mut bytes = vec![0; random.random_range(0..40)];
                for _ in 0..2 {
                    bytes.choose_mut(&mut random).into_iter().for_each(|byte| *byte = random.random_range(0..9));
                }
                bytes
            };
            let strings: Vec<_> = (0..5000).map(|_| string()).collect();
            let flat = Flat::new(Values::Text(strings.iter().map(Vec::as_slice).collect()), None);
            seen.extend(interner.numbers(&flat).unwrap().into_iter().zip(strings));
        }
        let values = interner.take();
        assert!(seen.iter().all(|(number, string)| values.text().unwrap().get(*number as usize) == string));
        assert_eq!(values.len(), 1 + seen.iter().map(|(_, string)| string).collect::<HashSet<_>>().len());
    }
}
