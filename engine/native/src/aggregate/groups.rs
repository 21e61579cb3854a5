//! Numbers groups in the order in which they first appear.
//!
//! Keys are packed into as few words as their ranges so far need. A narrow key indexes an array; others are hashed.

use std::sync::Arc;

use fulmen_common::Result;

use super::key_column::KeyColumn;
use crate::simd::{collect, gather, max_index, positions, vectorized};
use crate::vector::{BATCH_ROWS, Flat, Vector, ranges};
use crate::word_table::{ABSENT, WordTable};

/// An array this small is used however few groups it holds.
const SMALL_ARRAY: usize = 1 << 17;
/// A larger one is used up to this many slots per group.
const SLOTS_PER_GROUP: usize = 48;
const MOST_ARRAY_BITS: u32 = 30;

pub struct GroupTable {
    pub columns: Vec<KeyColumn>,
    /// For each column's two fields, the word and shift.
    places: Vec<[(usize, u32); 2]>,
    words: usize,
    bits: u32,
    index: Option<Index>,
    len: usize,
    expected: usize,
    most_slots: usize,
}

enum Index {
    Array(Vec<u32>),
    Hash(WordTable),
}

impl GroupTable {
    /// An array is not made larger than half of `room`, in bytes.
    pub fn new(keys: usize, expected: usize, room: usize) -> Self {
        let most_slots = room / 2 / size_of::<u32>();
        let columns = (0..keys).map(|_| KeyColumn::default()).collect();
        Self { columns, places: Vec::new(), words: 0, bits: 0, index: None, len: 0, expected, most_slots }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_hashed(&self) -> bool {
        matches!(self.index, Some(Index::Hash(_)))
    }

    pub fn size(&self) -> usize {
        let index = match &self.index {
            Some(Index::Array(slots)) => size_of_val(&slots[..]),
            Some(Index::Hash(table)) => table.size(),
            None => 0,
        };
        index + self.columns.iter().map(KeyColumn::size).sum::<usize>()
    }

    /// The group of each row, from its encoded keys.
    pub fn assign(&mut self, keys: &[Vector], rows: usize) -> Result<Vec<u32>> {
        let (mut encoded, mut is_stale) = (Vec::with_capacity(keys.len()), self.index.is_none());
        for (column, values) in self.columns.iter_mut().zip(keys) {
            let flat = values.flat();
            is_stale |= column.admit(&flat)?;
            encoded.push(flat);
        }
        if is_stale || (self.is_hashed() && self.suits_array()) {
            self.rebuild();
        }
        let (packed, mut new_rows) = (self.pack(&values_of(&encoded)?, rows), Vec::new());
        let groups =
            self.index.as_mut().map(|index| index.insert(&packed, self.len, &mut new_rows)).unwrap_or_default();
        self.len += new_rows.len();
        self.columns.iter_mut().zip(&encoded).try_for_each(|(column, flat)| column.hold(flat, &new_rows))?;
        Ok(groups)
    }

    /// The group of each row, or [`ABSENT`].
    pub fn find(&self, keys: &[Vector], rows: usize) -> Result<Vec<u32>> {
        let (encoded, mut fits): (Vec<_>, _) =
            (keys[..self.columns.len()].iter().map(Vector::flat).collect(), vec![true; rows]);
        let Some(index) = &self.index else { return Ok(vec![ABSENT; rows]) };
        let values = values_of(&encoded)?;
        self.columns
            .iter()
            .zip(&values)
            .for_each(|(column, &(values, valid))| column.rule_out(values, valid, &mut fits));
        // A value outside its column's range would spill into other fields, and past the end of an array.
        let mut packed = self.pack(&values, rows);
        packed.chunks_exact_mut(self.words).zip(&fits).filter(|(_, fits)| !**fits).for_each(|(key, _)| key.fill(0));
        let mut found = match index {
            Index::Array(slots) => gather(slots, &slots_of(&packed)),
            Index::Hash(table) => table.find(&packed),
        };
        vectorized!(found.iter_mut().zip(&fits).for_each(|(group, &fits)| *group = if fits { *group } else { ABSENT }));
        Ok(found)
    }

    fn suits_array(&self) -> bool {
        self.bits <= MOST_ARRAY_BITS
            && 1 << self.bits <= SMALL_ARRAY.max(self.len.max(self.expected) * SLOTS_PER_GROUP).min(self.most_slots)
    }

    /// Gives each field a word and a shift.
    fn lay_out(&mut self) {
        self.columns.iter_mut().for_each(|column| column.renew_spare_bits(0));
        let mut used = vec![0];
        let mut choose = |width: u32| {
            let word = used.iter().position(|used| used + width <= u64::BITS).unwrap_or(used.len());
            used.resize(used.len().max(word + 1), 0);
            used[word] += width;
            word
        };
        let words: Vec<_> = self.columns.iter().map(|column| column.widths().map(&mut choose)).collect();
        (self.words, self.bits) = (used.len(), used.iter().sum());
        // Keys that are hashed anyway share what is left of their words, which saves most rebuilds as they grow.
        if self.bits > MOST_ARRAY_BITS {
            let mut sharers = vec![0; used.len()];
            words.iter().for_each(|[word, _]| sharers[*word] += 1);
            for (column, &[word, _]) in self.columns.iter_mut().zip(&words) {
                column.renew_spare_bits((u64::BITS - used[word]) / sharers[word]);
            }
        }
        used.fill(0);
        let mut place = |word: usize, width: u32| {
            used[word] += width;
            (word, (used[word] - width) % u64::BITS)
        };
        let fields = self.columns.iter().map(KeyColumn::widths).zip(words);
        self.places = fields.map(|(widths, words)| [0, 1].map(|field| place(words[field], widths[field]))).collect();
    }

    fn rebuild(&mut self) {
        self.lay_out();
        self.index = None;
        let mut index = match self.suits_array() {
            true => Index::Array(vec![ABSENT; 1 << self.bits]),
            false => Index::Hash(WordTable::new(self.words, self.len.max(self.expected))),
        };
        for rows in ranges(self.len, BATCH_ROWS) {
            let held = self.columns.iter().map(KeyColumn::held);
            let held: Vec<_> =
                held.map(|(values, valid)| (&values[rows.clone()], valid.map(|v| &v[rows.clone()]))).collect();
            index.insert(&self.pack(&held, rows.len()), rows.start, &mut Vec::new());
        }
        self.index = Some(index);
    }

    /// The words of each row's key, row after row.
    fn pack(&self, columns: &[Encoded], rows: usize) -> Vec<u64> {
        let mut words: Vec<_> = (0..self.words).map(|_| vec![0; rows]).collect();
        for ((column, &places), &(values, valid)) in self.columns.iter().zip(&self.places).zip(columns) {
            column.pack(values, valid, places, &mut words);
        }
        if let [only] = &mut words[..] {
            return std::mem::take(only);
        }
        let mut packed = vec![0; rows * words.len()];
        for (index, word) in words.iter().enumerate() {
            packed.chunks_exact_mut(words.len()).zip(word).for_each(|(key, &word)| key[index] = word);
        }
        packed
    }

    /// Makes the next index start small.
    pub fn forget_size(&mut self) {
        self.expected = 0;
    }

    /// The groups' keys. The table starts afresh.
    pub fn take(&mut self) -> Vec<Vector> {
        let keys = self.take_keys();
        (self.expected, self.len, self.index) = (self.len, 0, None);
        self.columns.iter_mut().for_each(KeyColumn::restart);
        keys
    }

    /// The groups' keys. The table can then only `find` them.
    pub fn take_keys(&mut self) -> Vec<Vector> {
        self.columns.iter_mut().map(KeyColumn::take).collect()
    }
}

/// A key column's values, and which of them are not null.
type Encoded<'a> = (&'a [i64], Option<&'a [bool]>);

fn values_of(columns: &[Arc<Flat>]) -> Result<Vec<Encoded<'_>>> {
    columns.iter().map(|flat| Ok((flat.ints()?, flat.valid.as_deref()))).collect()
}

fn slots_of(keys: &[u64]) -> Vec<u32> {
    vectorized!(collect(keys.iter().map(|&key| key as u32)))
}

impl Index {
    fn insert(&mut self, keys: &[u64], groups: usize, new_rows: &mut Vec<u32>) -> Vec<u32> {
        let slots = match self {
            Self::Hash(table) => return table.insert(keys, new_rows),
            Self::Array(slots) => slots,
        };
        let keys = slots_of(keys);
        let mut found = gather(slots, &keys);
        if max_index(&found) == ABSENT as usize {
            // Of the rows that found no group, only the first with each key makes one. Neighbours often share a key,
            // and would wait for each other here.
            let absent = vectorized!(positions(found.iter().map(|&group| group == ABSENT)));
            let wanted = gather(&keys, &absent);
            let changes = vectorized!(positions(wanted[1..].iter().zip(&wanted).map(|(key, before)| key != before)));
            new_rows.resize(changes.len() + 1, 0);
            let mut added = 0;
            for place in [0].into_iter().chain(changes.iter().map(|&change| change as usize + 1)) {
                let slot = &mut slots[wanted[place] as usize];
                let is_new = *slot == ABSENT;
                *slot = std::hint::select_unpredictable(is_new, (groups + added) as u32, *slot);
                new_rows[added] = absent[place];
                added += usize::from(is_new);
            }
            new_rows.truncate(added);
            absent.iter().zip(gather(slots, &wanted)).for_each(|(&row, group)| found[row as usize] = group);
        }
        found
    }
}
