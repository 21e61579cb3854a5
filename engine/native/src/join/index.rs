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
use crate::simd::{collect, gather, keep, positions, positions_of, vectorized};
use crate::vector::{BATCH_ROWS, Flat};
use crate::word_table::{ABSENT, WordTable};

/// The fewest key numbers for which a thread lists the rows.
const SMALLEST_STRETCH: usize = 1 << 16;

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
        let rows = if needs_rows { Rows::new(&numbers, key_rows, count, is_unique, workers)? } else { Rows::Unneeded };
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
    fn new(
        numbers: &[u32],
        key_rows: Option<Vec<u32>>,
        count: usize,
        is_unique: bool,
        workers: &Workers,
    ) -> Flow<Self> {
        if is_unique && numbers.is_sorted() {
            return Ok(key_rows.map_or(Self::Same, Self::One));
        }
        let mut rows = vec![0; numbers.len()];
        let row_of = |place: u32| key_rows.as_ref().map_or(place, |rows| rows[place as usize]);
        if is_unique {
            numbers.iter().zip(0..).for_each(|(&number, place)| rows[number as usize] = row_of(place));
            return Ok(Self::One(rows));
        }
        // Each thread reads all the numbers, and sorts those of one stretch by counting.
        let stretch = count.div_ceil((count / SMALLEST_STRETCH).clamp(1, workers.threads()));
        let mut starts = vec![0u32; count + 1];
        let sizes = workers.map(starts[..count].chunks_mut(stretch).enumerate(), count, |(index, ends)| {
            each_backwards(numbers, index * stretch, ends, |end, _| *end += 1);
            (1..ends.len()).for_each(|number| ends[number] += ends[number - 1]);
            Ok(ends[ends.len() - 1] as usize)
        })?;
        let (mut rest, mut before) = (&mut rows[..], 0);
        let shares = sizes.into_iter().map(|size| {
            let share;
            (share, rest) = std::mem::take(&mut rest).split_at_mut(size);
            before += size;
            (share, (before - size) as u32)
        });
        let shares = starts[..count].chunks_mut(stretch).zip(shares).enumerate();
        workers.map(shares, count, |(index, (starts, (rows, before)))| {
            each_backwards(numbers, index * stretch, starts, |start, place| {
                *start -= 1;
                rows[*start as usize] = row_of(place);
            });
            starts.iter_mut().for_each(|start| *start += before);
            Ok(())
        })?;
        starts[count] = numbers.len() as u32;
        Ok(Self::Many { starts, rows })
    }
}

/// Visits the counter and the place of each of the `numbers` that has a counter, of which the first is for `first`.
fn each_backwards(numbers: &[u32], first: usize, counters: &mut [u32], mut visit: impl FnMut(&mut u32, u32)) {
    let (first, count) = (first as u32, counters.len() as u32);
    for (batch, numbers) in numbers.chunks(BATCH_ROWS).enumerate().rev() {
        let own = vectorized!(positions(numbers.iter().map(move |number| number.wrapping_sub(first) < count)));
        for &row in own.iter().rev() {
            visit(&mut counters[(numbers[row as usize] - first) as usize], (batch * BATCH_ROWS) as u32 + row);
        }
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
