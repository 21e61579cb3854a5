//! Numbers distinct strings, so that grouping and sorting work on integers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fulmen_common::Result;
use parking_lot::Mutex;

use crate::simd::{collect, gather, positions_of, prefetch, vectorized};
use crate::vector::{Flat, Span, Text, Values, Vector, hash_bytes};

/// Shared by threads, which lock each shard once per batch. Numbers are dense, and null has the number 0.
pub struct Interner {
    shards: Vec<Mutex<Shard>>,
    next: AtomicUsize,
    size: AtomicUsize,
}

#[derive(Default)]
struct Shard {
    /// The top half of a string's hash, and its entry's index plus one; zero if free.
    slots: Vec<u64>,
    entries: Vec<Entry>,
    bytes: Vec<u8>,
}

struct Entry {
    start: usize,
    len: u32,
    number: u32,
}

impl Shard {
    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        (((hash >> 32) * self.slots.len() as u64) >> 32) as usize
    }

    fn reserve(&mut self, more: usize) {
        let wanted = (self.entries.len() + more) * 3 / 2 + 1;
        if wanted > self.slots.len() {
            let old = std::mem::replace(&mut self.slots, vec![0; (wanted * 2).next_power_of_two()]);
            for slot in old.into_iter().filter(|&slot| slot != 0) {
                let mut at = self.home(slot);
                while self.slots[at] != 0 {
                    at = (at + 1) & (self.slots.len() - 1);
                }
                self.slots[at] = slot;
            }
        }
    }

    /// The index of the string's entry.
    #[inline(always)]
    fn insert(&mut self, value: &[u8], hash: u64) -> usize {
        let mut at = self.home(hash);
        while self.slots[at] != 0 {
            let index = self.slots[at] as u32 as usize - 1;
            if (self.slots[at] ^ hash) >> 32 == 0 {
                let Entry { start, len, .. } = self.entries[index];
                if self.bytes[start..start + len as usize] == *value {
                    return index;
                }
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
        let start = Span::append(&mut self.bytes, value).start;
        self.entries.push(Entry { start, len: value.len() as u32, number: 0 });
        self.slots[at] = hash >> 32 << 32 | self.entries.len() as u64;
        self.entries.len() - 1
    }

    fn size(&self) -> usize {
        size_of_val(&self.slots[..]) + size_of_val(&self.entries[..]) + self.bytes.len()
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

    /// The number of each value.
    pub fn numbers(&self, strings: &Flat) -> Result<Vec<i64>> {
        const AHEAD: usize = 12;
        let (text, mut numbers) = (strings.text()?, vec![0; strings.len()]);
        let mut by_shard: Vec<_> =
            self.shards.iter().map(|_| Vec::with_capacity(strings.len() / self.shards.len() * 2)).collect();
        for (row, value) in text.iter().enumerate().filter(|(row, _)| strings.is_valid(*row)) {
            let hash = hash_bytes(value);
            by_shard[hash as usize & (self.shards.len() - 1)].push((row, hash));
        }
        let mut waiting: Vec<_> = self.shards.iter().zip(by_shard).filter(|(_, rows)| !rows.is_empty()).collect();
        while !waiting.is_empty() {
            let (shard, rows) =
                waiting.swap_remove(waiting.iter().position(|(shard, _)| !shard.is_locked()).unwrap_or(0));
            let mut shard = shard.lock();
            let (known, size) = (shard.entries.len(), shard.size());
            shard.reserve(rows.len());
            for (index, &(row, hash)) in rows.iter().enumerate() {
                rows.get(index + AHEAD).iter().for_each(|&&(_, hash)| prefetch(&shard.slots[shard.home(hash)]));
                numbers[row] = shard.insert(text.get(row), hash) as i64;
            }
            let first = self.next.fetch_add(shard.entries.len() - known, Ordering::Relaxed);
            shard.entries[known..].iter_mut().zip(first..).for_each(|(entry, number)| entry.number = number as u32);
            rows.iter().for_each(|&(row, _)| numbers[row] = shard.entries[numbers[row] as usize].number.into());
            self.size.fetch_add(shard.size() - size, Ordering::Relaxed);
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
            for Entry { start, len, number } in shard.entries {
                spans[number as usize] = Span { start: offset + start, end: offset + start + len as usize };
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
