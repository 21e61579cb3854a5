//! Orders rows by the first bytes of their keys, and looks at the rest only to break ties.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::row::Rows;

use crate::batch::interleaved;
use crate::sink::BatchIter;

const PREFIX_BYTES: usize = 20;
const ROW_BITS: u32 = 13;
pub(super) const MAX_ROWS: usize = 1 << ROW_BITS;
pub(super) const MAX_BATCHES: usize = 1 << (u32::BITS - ROW_BITS);

/// The start of a row's key and then its place, as one big-endian number. So rows that tie keep their order.
#[derive(Clone, Copy)]
pub(super) struct Entry([u64; 3]);

impl Entry {
    fn new(key: &[u8], batch: usize, row: usize) -> Self {
        let (mut bytes, length) = ([0; 24], key.len().min(PREFIX_BYTES));
        bytes[..length].copy_from_slice(&key[..length]);
        let (words, _) = bytes.as_chunks::<8>();
        let word = |index: usize| u64::from_be_bytes(words[index]);
        Self([word(0), word(1), word(2) | (batch << ROW_BITS | row) as u64])
    }

    pub fn place(&self) -> (usize, usize) {
        let place = self.0[2] as u32 as usize;
        (place >> ROW_BITS, place % MAX_ROWS)
    }

    fn head(&self) -> u128 {
        u128::from(self.0[0]) << 64 | u128::from(self.0[1])
    }

    /// Without branches. No two entries are equal.
    #[inline]
    pub fn order(&self, other: &Self) -> Ordering {
        let is_less = (self.head() < other.head()) | ((self.head() == other.head()) & (self.0[2] < other.0[2]));
        if is_less { Ordering::Less } else { Ordering::Greater }
    }

    fn has_prefix_of(&self, other: &Self) -> bool {
        self.head() == other.head() && self.0[2] >> 32 == other.0[2] >> 32
    }
}

/// Adds an entry for each of a batch's `rows`, and says whether some key is longer than an entry holds.
pub(super) fn extend(entries: &mut Vec<Entry>, keys: &Rows, batch: usize, rows: Range<usize>) -> bool {
    let mut longest = 0;
    entries.extend(rows.map(|row| {
        let key = keys.row(row).data();
        longest = key.len().max(longest);
        Entry::new(key, batch, row)
    }));
    longest > PREFIX_BYTES
}

/// Finishes the order of sorted entries. No key is the start of another, so entries with one prefix either are equal
/// or all have long keys. `keys` may therefore lack a batch whose keys are all short.
pub(super) fn break_ties(entries: &mut [Entry], keys: &[Option<&Rows>]) {
    let rest = |entry: &Entry| {
        let (batch, row) = entry.place();
        keys[batch].and_then(|keys| keys.row(row).data().get(PREFIX_BYTES..))
    };
    for ties in entries.chunk_by_mut(Entry::has_prefix_of).filter(|ties| ties.len() > 1) {
        if rest(&ties[0]).is_some_and(|rest| !rest.is_empty()) {
            ties.sort_by(|left, right| rest(left).cmp(&rest(right)));
        }
    }
}

/// The rows of `entries`, `step` to a batch.
pub(super) fn gather(batches: Vec<RecordBatch>, entries: Vec<Entry>, step: usize) -> BatchIter {
    Box::new((0..entries.len()).step_by(step).map(move |start| {
        let places: Vec<_> = entries[start..entries.len().min(start + step)].iter().map(Entry::place).collect();
        interleaved(&batches, &places)
    }))
}
