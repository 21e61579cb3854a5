//! Finds the build rows that have a key.
//!
//! ```text
//! key ─► KeySet ─► its number: its rank in a bitmap, or from a hash table ─► Rows
//! ```

use std::borrow::Cow;
use std::sync::Arc;

use fulmen_common::Result;

use super::key_set::KeySet;
use crate::pipeline::{Flow, Workers};
use crate::simd::{collect, gather, keep, positions_of};
use crate::vector::{BATCH_ROWS, Flat};
use crate::word_table::{ABSENT, WordTable};

pub struct KeyIndex {
    pub set: Arc<KeySet>,
    numbering: Numbering,
    /// Every key's number is below this.
    pub numbers: usize,
    pub rows: Rows,
}

enum Numbering {
    Ranks(Vec<u32>),
    Table(WordTable),
}

/// The build rows of each key number.
pub enum Rows {
    /// The number is the row.
    Same,
    One(Vec<u32>),
    /// Those of number `n` are `rows[starts[n]..starts[n + 1]]`.
    Many {
        starts: Vec<u32>,
        rows: Vec<u32>,
    },
    /// The join only asks whether a key is there.
    Unneeded,
}

/// The keys that are not null, and their rows if those are not all.
type Present<'a> = (Cow<'a, [i64]>, Option<Vec<u32>>);

pub fn present(keys: &Flat) -> Result<Present<'_>> {
    let (values, rows) = (keys.ints()?, keys.valid.as_deref().map(positions_of));
    Ok((rows.as_ref().map_or(Cow::Borrowed(values), |rows| gather(values, rows).into()), rows))
}

/// For each key, whether it is not null and may be in `set`.
pub fn candidates(set: &KeySet, keys: &Flat) -> Result<Vec<bool>> {
    let mut flags = set.test(keys.ints()?);
    if let Some(valid) = &keys.valid {
        flags.iter_mut().zip(valid).for_each(|(flag, valid)| *flag &= valid);
    }
    Ok(flags)
}

impl KeyIndex {
    pub fn new(keys: &Flat, needs_rows: bool, workers: &Workers) -> Flow<Self> {
        let (keys, key_rows) = present(keys)?;
        let set = Arc::new(KeySet::in_shares(&keys, workers)?);
        let (numbering, numbers, count, is_unique) = if set.is_exact() {
            let ranks = set.word_ranks();
            let numbers = if needs_rows { set.ranks(&ranks, &keys) } else { Vec::new() };
            let distinct = ranks[ranks.len() - 1] as usize;
            (Numbering::Ranks(ranks), numbers, distinct, distinct == keys.len())
        } else {
            let (table, numbers) = WordTable::build(bytemuck::cast_slice(&keys), workers)?;
            let is_unique = numbers.is_sorted_by(|before, after| before < after);
            (Numbering::Table(table), numbers, keys.len(), is_unique)
        };
        let rows = if needs_rows { Rows::new(&numbers, key_rows, count, is_unique) } else { Rows::Unneeded };
        Ok(Self { set, numbering, numbers: count, rows })
    }

    pub fn size(&self) -> usize {
        let numbering = match &self.numbering {
            Numbering::Ranks(ranks) => size_of_val(&ranks[..]),
            Numbering::Table(table) => table.size(),
        };
        let rows = match &self.rows {
            Rows::Same | Rows::Unneeded => 0,
            Rows::One(rows) => rows.len(),
            Rows::Many { starts, rows } => starts.len() + rows.len(),
        };
        self.set.size() + numbering + rows * size_of::<u32>()
    }

    /// The positions of the keys that the build side has.
    pub fn hits(&self, keys: &Flat) -> Result<Vec<u32>> {
        if self.set.is_exact() { Ok(positions_of(&candidates(&self.set, keys)?)) } else { Ok(self.find(keys)?.0) }
    }

    /// The positions of the keys that the build side has, and their numbers.
    pub fn find(&self, keys: &Flat) -> Result<(Vec<u32>, Vec<u32>)> {
        let (hits, keys) = (positions_of(&candidates(&self.set, keys)?), keys.ints()?);
        let keys = if hits.len() == keys.len() { Cow::Borrowed(keys) } else { gather(keys, &hits).into() };
        Ok(match &self.numbering {
            Numbering::Ranks(ranks) => (hits, self.set.ranks(ranks, &keys)),
            Numbering::Table(table) => {
                let numbers = table.find(bytemuck::cast_slice(&keys));
                let found =
                    |values: &[u32]| keep(values.iter().zip(&numbers).map(|(&v, &number)| (v, number != ABSENT)));
                (found(&hits), found(&numbers))
            }
        })
    }
}

impl Rows {
    fn new(numbers: &[u32], key_rows: Option<Vec<u32>>, count: usize, is_unique: bool) -> Self {
        if is_unique && numbers.is_sorted() {
            return key_rows.map_or(Self::Same, Self::One);
        }
        let key_rows = key_rows.unwrap_or_else(|| collect(0..numbers.len() as u32));
        let mut rows = vec![0; numbers.len()];
        if is_unique {
            numbers.iter().zip(key_rows).for_each(|(&number, row)| rows[number as usize] = row);
            return Self::One(rows);
        }
        let mut starts = vec![0u32; count + 1];
        numbers.iter().for_each(|&number| starts[number as usize] += 1);
        (1..=count).for_each(|number| starts[number] += starts[number - 1]);
        for (&number, &row) in numbers.iter().zip(&key_rows).rev() {
            starts[number as usize] -= 1;
            rows[starts[number as usize] as usize] = row;
        }
        Self::Many { starts, rows }
    }
}

/// The range of rows of each key number.
pub fn runs_of(starts: &[u32], numbers: &[u32]) -> Vec<(u32, u32)> {
    collect(numbers.iter().map(|&number| (starts[number as usize], starts[number as usize + 1])))
}

/// Calls `emit` with probe rows and the build rows that they pair with, a batch at a time. Each hit pairs with its
/// run of `rows`.
pub fn pair_runs<E>(
    hits: &[u32],
    runs: &[(u32, u32)],
    rows: &[u32],
    mut emit: impl FnMut(Vec<u32>, Vec<u32>) -> Result<(), E>,
) -> Result<(), E> {
    /// Short runs are copied at this fixed length, which needs no branch.
    const STRIDE: usize = 8;
    let buffer = || Vec::with_capacity(BATCH_ROWS + STRIDE);
    let (mut probe, mut build) = (buffer(), buffer());
    for (&hit, &(start, end)) in hits.iter().zip(runs) {
        let (mut start, end) = (start as usize, end as usize);
        while start < end {
            let count = (end - start).min(BATCH_ROWS - probe.len());
            let len = probe.len() + count;
            match rows[start..].first_chunk::<STRIDE>() {
                Some(run) if count <= STRIDE => {
                    build.extend_from_slice(run);
                    probe.extend_from_slice(&[hit; STRIDE]);
                    build.truncate(len);
                    probe.truncate(len);
                }
                _ => {
                    build.extend_from_slice(&rows[start..start + count]);
                    probe.resize(len, hit);
                }
            }
            start += count;
            if len == BATCH_ROWS {
                emit(std::mem::replace(&mut probe, buffer()), std::mem::replace(&mut build, buffer()))?;
            }
        }
    }
    emit(probe, build)
}
