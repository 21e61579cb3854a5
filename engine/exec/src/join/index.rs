//! Finds the build rows whose keys reduce to the same word as a probe row's.

use arrow::buffer::NullBuffer;

/// Words that span at most this many values for each row index an array directly.
const DENSE_SPAN: u64 = 4;
const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;

/// What building an index takes for each row, at most.
pub(super) const BYTES_PER_ROW: usize = 40;

#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    pub word: u64,
    pub row: u32,
}

/// The entries of each bucket lie side by side, in the order of their rows.
pub(super) struct Index {
    pub entries: Vec<Entry>,
    /// Where each bucket starts. The last bucket is empty, and stands for words out of range.
    starts: Vec<u32>,
    base: u64,
    multiplier: u64,
    shift: u32,
}

impl Index {
    /// Leaves out the rows that are null in `valid`.
    pub fn new(words: &[u64], valid: Option<&NullBuffer>) -> Self {
        let rows = || words.iter().enumerate().filter(|(row, _)| valid.is_none_or(|valid| valid.is_valid(*row)));
        let count = words.len() - valid.map_or(0, NullBuffer::null_count);
        let widen = |(least, greatest): (i64, i64), (_, &word): (usize, &u64)| {
            (least.min(word as i64), greatest.max(word as i64))
        };
        let (least, greatest) = rows().fold((i64::MAX, i64::MIN), widen);
        let (buckets, base, multiplier, shift) = match greatest.abs_diff(least) {
            span if span < DENSE_SPAN * count as u64 => (span as usize + 1, least as u64, 1, 0),
            _ => {
                let buckets = (count + count / 2).max(2).next_power_of_two();
                (buckets, 0, SPREAD, u64::BITS - buckets.ilog2())
            }
        };
        let mut index =
            Self { entries: vec![Entry::default(); count], starts: vec![0; buckets + 2], base, multiplier, shift };
        for (_, &word) in rows() {
            let bucket = index.bucket(word);
            index.starts[bucket] += 1;
        }
        let mut end = 0;
        for start in &mut index.starts {
            end += *start;
            *start = end;
        }
        for (row, &word) in rows().rev() {
            let bucket = index.bucket(word);
            index.starts[bucket] -= 1;
            index.entries[index.starts[bucket] as usize] = Entry { word, row: row as u32 };
        }
        index
    }

    #[inline]
    fn bucket(&self, word: u64) -> usize {
        (word.wrapping_sub(self.base).wrapping_mul(self.multiplier) >> self.shift).min(self.starts.len() as u64 - 2)
            as usize
    }

    /// The start and the end of the entries that may have `word`.
    #[inline]
    pub fn candidates(&self, word: u64) -> (u32, u32) {
        let bucket = self.bucket(word);
        (self.starts[bucket], self.starts[bucket + 1])
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.entries[..]) + size_of_val(&self.starts[..])
    }
}
