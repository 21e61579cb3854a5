//! Which 64-bit keys a join's build side holds. Probes test this first, and scans use it as a runtime filter.

use crate::pipeline::{Flow, Workers};
use crate::simd::{collect, min_max, prefetch, vectorized};
use crate::vector::{BATCH_ROWS, mix};

/// A bitmap this small is used however few keys it holds.
const SMALL_RANGE: u64 = 1 << 23;
/// A larger one is used up to this many bits per key.
const BITS_PER_KEY: u64 = 256;
/// Or this many, when the keys arrive in order, since probes then tend to as well.
const BITS_PER_SORTED_KEY: u64 = 2048;
const SMALLEST_SHARE: usize = 1 << 16;
const MOST_SHARES: usize = 4;
/// The words of a larger Bloom filter are fetched this many keys ahead.
const CACHED_WORDS: usize = 1 << 16;
const AHEAD: usize = 48;

pub struct KeySet {
    min: i64,
    /// The largest key less the smallest.
    span: u64,
    words: Vec<u64>,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// A bit for each key in the range, and at least one clear bit after them.
    Bitmap,
    /// A Bloom filter whose bits for a key are all in one word, which this shift takes a hash to.
    Bloom(u32),
}

#[inline(always)]
fn bloom_bits(hash: u64) -> u64 {
    1 << (hash >> 8 & 63) | 1 << (hash >> 14 & 63) | 1 << (hash >> 20 & 63)
}

fn hashes_of(keys: &[i64]) -> Vec<u64> {
    collect(keys.iter().map(|&key| mix(key as u64)))
}

/// The word and the bits of each hash, which has asked for the words of those that follow.
#[inline(always)]
fn fetched(hashes: &[u64], words: *const u64, shift: u32) -> impl ExactSizeIterator<Item = (usize, u64)> {
    hashes.iter().enumerate().map(move |(row, &hash)| {
        hashes.get(row + AHEAD).iter().for_each(|&ahead| prefetch(words.wrapping_add((ahead >> shift) as usize)));
        ((hash >> shift) as usize, bloom_bits(hash))
    })
}

impl KeySet {
    pub fn new(keys: &[i64]) -> Self {
        Self::shaped_for(keys).with(keys)
    }

    /// Each thread fills a set of its own, and those are then united.
    pub fn in_shares(keys: &[i64], workers: &Workers) -> Flow<Self> {
        let (empty, count) = (Self::shaped_for(keys), (keys.len() / SMALLEST_SHARE).min(workers.threads()));
        // A sparse bitmap would cost more to copy and unite than to fill.
        if count < 2 || empty.words.len() > keys.len() / 2 {
            return Ok(empty.with(keys));
        }
        let shares = keys.chunks(keys.len().div_ceil(count.min(MOST_SHARES)));
        let mut sets = workers
            .map(shares, keys.len(), |share| Ok(Self { words: vec![0; empty.words.len()], ..empty }.with(share)))?;
        let mut united = sets.pop().unwrap_or(empty);
        sets.iter().for_each(|set| united.words.iter_mut().zip(&set.words).for_each(|(word, more)| *word |= more));
        Ok(united)
    }

    /// An empty set with room for `keys`.
    fn shaped_for(keys: &[i64]) -> Self {
        let (min, max) = min_max(keys, None).unwrap_or_default();
        let (span, count) = (max.abs_diff(min), keys.len() as u64);
        let is_dense = span < SMALL_RANGE.max(count * BITS_PER_KEY)
            || (span < (count * BITS_PER_SORTED_KEY).min(1 << 28) && keys.is_sorted());
        if is_dense && span < u64::from(u32::MAX) {
            return Self { min, span, words: vec![0; (span as usize + 1) / 64 + 1], form: Form::Bitmap };
        }
        let words = vec![0; (keys.len() / 4).max(512).next_power_of_two()];
        Self { min, span, form: Form::Bloom(u64::BITS - words.len().ilog2()), words }
    }

    fn with(mut self, keys: &[i64]) -> Self {
        let (min, words) = (self.min, &mut self.words[..]);
        match self.form {
            Form::Bitmap => {
                keys.iter().map(|key| key.abs_diff(min) as usize).for_each(|bit| words[bit / 64] |= 1 << (bit % 64))
            }
            Form::Bloom(shift) => {
                let start = words.as_ptr();
                for keys in keys.chunks(BATCH_ROWS) {
                    fetched(&hashes_of(keys), start, shift).for_each(|(word, bits)| words[word] |= bits);
                }
            }
        }
        self
    }

    pub fn is_exact(&self) -> bool {
        self.form == Form::Bitmap
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.words[..])
    }

    /// False only for keys that are absent.
    pub fn test(&self, keys: &[i64]) -> Vec<bool> {
        let (min, beyond, words) = (self.min, self.span.wrapping_add(1), &self.words[..]);
        match self.form {
            Form::Bitmap => vectorized!(collect(keys.iter().map(move |key| {
                let bit = (key.wrapping_sub(min) as u64).min(beyond);
                // SAFETY: the bitmap has a bit for `beyond`.
                (unsafe { *words.get_unchecked((bit / 64) as usize) }) >> (bit % 64) & 1 != 0
            }))),
            Form::Bloom(shift) if words.len() > CACHED_WORDS => {
                collect(fetched(&hashes_of(keys), words.as_ptr(), shift).map(|(word, bits)| bits & !words[word] == 0))
            }
            Form::Bloom(shift) => vectorized!(collect(keys.iter().map(move |&key| {
                let hash = mix(key as u64);
                // SAFETY: the shift leaves as many bits as index the words.
                bloom_bits(hash) & !(unsafe { *words.get_unchecked((hash >> shift) as usize) }) == 0
            }))),
        }
    }

    /// False only if no key lies in `low..=high`.
    pub fn overlaps(&self, low: i64, high: i64) -> bool {
        let (low, high) = (low.max(self.min), high.min(self.min.wrapping_add_unsigned(self.span)));
        if low > high || !self.is_exact() {
            return low <= high;
        }
        let (first, last) = (low.abs_diff(self.min) as usize, high.abs_diff(self.min) as usize);
        (first / 64..=last / 64).any(|index| {
            let from = if index == first / 64 { u64::MAX << (first % 64) } else { u64::MAX };
            let to = if index == last / 64 { u64::MAX >> (63 - last % 64) } else { u64::MAX };
            self.words[index] & from & to != 0
        })
    }

    /// For each word of a bitmap, how many keys come before it; then how many there are.
    pub(super) fn word_ranks(&self) -> Vec<u32> {
        let mut keys = 0;
        let mut ranks = Vec::with_capacity(self.words.len() + 1);
        vectorized!(crate::simd::extend(
            &mut ranks,
            self.words.iter().map(|word| {
                keys += word.count_ones();
                keys - word.count_ones()
            })
        ));
        ranks.push(keys);
        ranks
    }

    /// For keys that a bitmap holds, how many smaller ones it holds.
    pub(super) fn ranks(&self, word_ranks: &[u32], keys: &[i64]) -> Vec<u32> {
        let (min, words) = (self.min, &self.words[..]);
        if word_ranks.last().is_some_and(|&keys| u64::from(keys) > self.span) {
            return vectorized!(collect(keys.iter().map(move |key| key.wrapping_sub(min) as u32)));
        }
        vectorized!(collect(keys.iter().map(move |key| {
            let bit = key.wrapping_sub(min) as usize;
            word_ranks[bit / 64] + (words[bit / 64] & !(u64::MAX << (bit % 64))).count_ones()
        })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bitmap_is_exact() {
        let set = KeySet::new(&[-5, 58, 200, 58]);
        assert_eq!(set.test(&[-6, -5, 0, 58, 200, 201, i64::MIN]), [false, true, false, true, true, false, false]);
        assert_eq!(set.ranks(&set.word_ranks(), &[200, -5, 58]), [2, 0, 1]);
        assert_eq!(
            [(-4, 57), (59, 199), (201, 900), (58, 58)].map(|(a, b)| set.overlaps(a, b)),
            [false, false, false, true]
        );
    }

    #[test]
    fn no_keys_match_nothing() {
        let set = KeySet::new(&[]);
        assert_eq!((set.test(&[0]), set.overlaps(i64::MIN, i64::MAX)), (vec![false], false));
    }

    #[test]
    fn a_bloom_filter_keeps_every_key_and_drops_most_others() {
        for count in [5000, 8 * CACHED_WORDS as i64] {
            let keys: Vec<i64> = (0..count).map(|key| key << 40).chain([i64::MIN, i64::MAX]).collect();
            let set = KeySet::new(&keys);
            assert!(set.test(&keys).iter().all(|&kept| kept));
            assert!(set.test(&(1..5000).collect::<Vec<_>>()).iter().filter(|&&kept| kept).count() < 150);
        }
    }
}
