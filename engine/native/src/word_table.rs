//! The hash table under joins and aggregates: it numbers distinct keys of a fixed count of 64-bit words.
//!
//! Keys lie inside the slots, so a lookup touches one cache line, and a batch's lines are fetched ahead of their use.

use crate::pipeline::{Flow, Workers};
use crate::simd::{collect, keep, prefetch};
use crate::vector::{BATCH_ROWS, mix, ranges};

/// How many rows ahead a slot is fetched.
const AHEAD: usize = 16;

pub const ABSENT: u32 = u32::MAX;

pub struct WordTable {
    /// A slot is the key's number plus one, or zero if it is free, followed by the key.
    slots: Vec<u64>,
    width: usize,
    /// Takes a hash to its slot.
    shift: u32,
    len: usize,
}

/// Runs `$body` with `$width` as a constant for the common widths.
macro_rules! with_width {
    ($table:expr, $width:ident => $body:expr) => {
        match $table.width {
            1 => {
                let $width = 1;
                $body
            }
            2 => {
                let $width = 2;
                $body
            }
            $width => $body,
        }
    };
}

#[inline(always)]
fn home(key: &[u64], shift: u32) -> usize {
    (key.iter().fold(0, |hash: u64, &word| mix(hash.rotate_left(29) ^ word)) >> shift) as usize
}

fn capacity_for(keys: usize) -> usize {
    (keys * 3 / 2 + 1).max(64).next_power_of_two()
}

impl WordTable {
    /// A table for `find` only, in which a one-word key's number is its first position in `keys`; and the number of
    /// each key. Each thread fills a stretch of the slots.
    pub fn build(keys: &[u64], workers: &Workers) -> Flow<(Self, Vec<u32>)> {
        let capacity = capacity_for(keys.len());
        let (shift, stretch) = (u64::BITS - capacity.ilog2(), capacity.div_ceil(workers.threads()));
        let mut table = Self { slots: workers.zeros(2 * capacity)?, width: 1, shift, len: 0 };
        let stretches = table.slots.as_chunks_mut::<2>().0.chunks_mut(stretch).enumerate();
        let filled = workers.map(stretches, keys.len(), |(index, slots)| {
            // The keys that were there already, and those that would run past the stretch's end.
            let (mut repeated, mut overflowed) = (Vec::new(), Vec::new());
            for rows in ranges(keys.len(), BATCH_ROWS) {
                let homes = rows.map(|row| (row, home(&[keys[row]], shift).wrapping_sub(index * stretch)));
                let own = keep(homes.map(|(row, home)| ((row, home), home < slots.len())));
                for (place, &(row, home)) in own.iter().enumerate() {
                    own.get(place + AHEAD).iter().for_each(|&&(_, ahead)| prefetch(&slots[ahead]));
                    match slots[home..].iter_mut().find(|[number, key]| *number == 0 || *key == keys[row]) {
                        Some(free @ [0, _]) => *free = [row as u64 + 1, keys[row]],
                        Some([number, _]) => repeated.push((row as u32, *number as u32 - 1)),
                        None => overflowed.push(row),
                    }
                }
            }
            Ok((repeated, overflowed))
        })?;
        let mut numbers = collect(0..keys.len() as u32);
        for (repeated, overflowed) in filled {
            repeated.into_iter().for_each(|(row, number)| numbers[row as usize] = number);
            for row in overflowed {
                let offset = table.locate(&[keys[row]], table.home(&[keys[row]]), 1);
                if table.slots[offset] == 0 {
                    table.slots[offset..=offset + 1].copy_from_slice(&[row as u64 + 1, keys[row]]);
                }
                numbers[row] = table.slots[offset] as u32 - 1;
            }
        }
        Ok((table, numbers))
    }

    pub fn new(width: usize, expected_keys: usize) -> Self {
        let capacity = capacity_for(expected_keys);
        Self { slots: vec![0; capacity * (width + 1)], width, shift: u64::BITS - capacity.ilog2(), len: 0 }
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    fn capacity(&self) -> usize {
        1 << (u64::BITS - self.shift)
    }

    #[inline(always)]
    fn home(&self, key: &[u64]) -> usize {
        home(key, self.shift)
    }

    /// The offset of the slot that holds `key`, or of the free one where it belongs.
    #[inline(always)]
    fn locate(&self, key: &[u64], mut slot: usize, width: usize) -> usize {
        loop {
            let offset = slot * (width + 1);
            let entry = &self.slots[offset..=offset + width];
            if entry[0] == 0 || entry[1..].iter().zip(key).all(|(held, word)| held == word) {
                return offset;
            }
            slot = (slot + 1) & (self.capacity() - 1);
        }
    }

    #[inline(always)]
    fn homes(&self, keys: &[u64], width: usize) -> Vec<usize> {
        let homes = collect(keys.chunks_exact(width).map(|key| self.home(key)));
        (0..AHEAD).for_each(|row| self.fetch(&homes, row, width));
        homes
    }

    #[inline(always)]
    fn fetch(&self, homes: &[usize], row: usize, width: usize) {
        if let Some(home) = homes.get(row) {
            prefetch(self.slots.as_ptr().wrapping_add(home * (width + 1)));
        }
    }

    /// The number of each key, or [`ABSENT`].
    pub fn find(&self, keys: &[u64]) -> Vec<u32> {
        with_width!(self, width => {
            let homes = self.homes(keys, width);
            collect(keys.chunks_exact(width).zip(&homes).enumerate().map(|(row, (key, &home))| {
                self.fetch(&homes, row + AHEAD, width);
                (self.slots[self.locate(key, home, width)] as u32).wrapping_sub(1)
            }))
        })
    }

    /// The number of each key. New keys get the next numbers, and their rows are added to `new_rows`.
    pub fn insert(&mut self, keys: &[u64], new_rows: &mut Vec<u32>) -> Vec<u32> {
        let most = self.len + keys.len() / self.width;
        if most * 4 > self.capacity() * 3 {
            self.grow(most.max(self.len * 2));
        }
        with_width!(self, width => {
            let homes = self.homes(keys, width);
            collect(keys.chunks_exact(width).zip(&homes).enumerate().map(|(row, (key, &home))| {
                self.fetch(&homes, row + AHEAD, width);
                let offset = self.locate(key, home, width);
                if self.slots[offset] == 0 {
                    self.len += 1;
                    self.slots[offset] = self.len as u64;
                    self.slots[offset + 1..=offset + width].copy_from_slice(key);
                    new_rows.push(row as u32);
                }
                self.slots[offset] as u32 - 1
            }))
        })
    }

    /// Slots are in hash order, so this reads and writes both tables front to back.
    fn grow(&mut self, keys: usize) {
        let old = std::mem::replace(self, Self::new(self.width, keys));
        self.len = old.len;
        with_width!(self, width => {
            for entry in old.slots.chunks_exact(width + 1).filter(|entry| entry[0] != 0) {
                let offset = self.locate(&entry[1..], self.home(&entry[1..]), width);
                self.slots[offset..=offset + width].copy_from_slice(entry);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::prelude::*;

    use super::*;

    #[test]
    fn numbers_keys_in_order_of_arrival() {
        let mut random = StdRng::seed_from_u64(2);
        for width in 1..5 {
            let (mut table, mut expected) = (WordTable::new(width, 0), HashMap::new());
            for _ in 0..20 {
                let keys: Vec<u64> =
                    (0..500 * width).map(|_| random.random_range(0..4000 / width.pow(4) as u64)).collect();
                let known: Vec<u32> = keys.chunks(width).map(|key| *expected.get(key).unwrap_or(&ABSENT)).collect();
                assert_eq!(table.find(&keys), known);
                let number = |key: &[u64]| {
                    let next = expected.len() as u32;
                    *expected.entry(key.to_vec()).or_insert(next)
                };
                assert_eq!(table.insert(&keys, &mut Vec::new()), keys.chunks(width).map(number).collect::<Vec<_>>());
            }
        }
    }
}
