//! Sorts rows by turning their keys into as few bits as keep their order.

use std::ops::{BitOr, Shl};

use fulmen_common::{Error, Result};

use super::shares::{for_shares, sort};
use super::strings;
use crate::pipeline::{Flow, Halt, Workers};
use crate::simd::{collect, gather, min_max, positions};
use crate::vector::{Values, Vector, float_order};

#[derive(Clone, Copy)]
pub struct Direction {
    pub descending: bool,
    pub nulls_first: bool,
}

impl Direction {
    pub const ASCENDING: Self = Self { descending: false, nulls_first: true };
}

/// Part of a key: a number for each row, which sorts upwards.
pub struct Field {
    codes: Vec<u64>,
    bits: u32,
}

impl Field {
    fn new(values: &[i64], valid: Option<&[bool]>, descending: bool) -> Self {
        let (min, max) = min_max(values, valid).unwrap_or_default();
        let mut codes = collect(values.iter().map(|value| value.abs_diff(if descending { max } else { min })));
        valid
            .iter()
            .for_each(|valid| codes.iter_mut().zip(*valid).for_each(|(code, &valid)| *code *= u64::from(valid)));
        Self { codes, bits: u64::BITS - max.abs_diff(min).leading_zeros() }
    }

    /// The fields of a key column, most significant first.
    pub fn of(column: &Vector, direction: Direction, workers: Option<&Workers>) -> Result<Vec<Self>> {
        let valid = column.valid();
        let field = |values: &[i64]| Self::new(values, valid.as_deref(), direction.descending);
        let nulls = valid.as_ref().map(|valid| Self {
            codes: collect(valid.iter().map(|&valid| u64::from(valid == direction.nulls_first))),
            bits: 1,
        });
        let values = if let Values::Text(_) = column.base.values {
            vec![field(&strings::ranks(column, workers).map_err(Halt::into_error)?)]
        } else {
            match &column.flat().values {
                Values::Int(values) => vec![field(values)],
                Values::Float(values) => vec![field(&collect(values.iter().map(|&value| float_order(value))))],
                Values::Wide(values) => vec![
                    field(&collect(values.iter().map(|value| (value >> 64) as i64))),
                    field(&collect(values.iter().map(|&value| value as i64 ^ i64::MIN))),
                ],
                _ => return Err(Error::internal("The native runtime cannot sort nested values.")),
            }
        };
        Ok(nulls.into_iter().chain(values).filter(|field| field.bits > 0).collect())
    }

    /// `entries` are of the rows from `first` on.
    fn append_to<T: Word>(&self, entries: &mut [T], first: usize) {
        entries
            .iter_mut()
            .zip(&self.codes[first..])
            .for_each(|(entry, &code)| *entry = *entry << self.bits | code.into());
    }

    pub fn keep(&mut self, rows: &[u32]) {
        self.codes = gather(&self.codes, rows);
    }

    /// Flags each place in `order` whose row differs here from the row before.
    pub fn mark_changes(&self, order: &[u32], changes: &mut [bool]) {
        for (pair, changed) in order.windows(2).zip(changes.iter_mut().skip(1)) {
            *changed |= self.codes[pair[0] as usize] != self.codes[pair[1] as usize];
        }
    }
}

/// The rows that can rank at most `limit` in their partition, judging by a sample; `None` if that is not worthwhile.
pub fn rank_candidates(partition: &[Field], order: &[Field], rows: usize, limit: usize) -> Option<Vec<u32>> {
    const SAMPLE_STEP: usize = 16;
    let partition_bits: u32 = partition.iter().map(|field| field.bits).sum();
    if partition_bits > 20 || limit == 0 || rows < SAMPLE_STEP * 4 * limit {
        return None;
    }
    let partitions = pack(partition.iter(), rows);
    let mut bits = 0;
    let leading = order.iter().take_while(|field| {
        bits += field.bits;
        bits < u64::BITS
    });
    let keys = pack(leading, rows);
    let mut sample: Vec<_> = partitions.iter().zip(&keys).step_by(SAMPLE_STEP).map(|(&of, &key)| (of, key)).collect();
    sample.sort_unstable();
    // Distinct keys are counted, so that the bound also holds for dense ranks.
    sample.dedup();
    let mut bounds = vec![u64::MAX; 1 << partition_bits];
    for &(partition, key) in sample.chunk_by(|a, b| a.0 == b.0).filter_map(|keys| keys.get(limit - 1)) {
        bounds[partition as usize] = key;
    }
    Some(positions(partitions.iter().zip(&keys).map(|(&partition, &key)| key <= bounds[partition as usize])))
}

trait Word: Copy + Ord + Send + Sync + From<u64> + Shl<u32, Output = Self> + BitOr<Output = Self> {}

impl Word for u64 {}

impl Word for u128 {}

/// Each row's fields side by side.
fn pack<'a>(fields: impl Iterator<Item = &'a Field>, rows: usize) -> Vec<u64> {
    let mut entries = vec![0; rows];
    fields.for_each(|field| field.append_to(&mut entries, 0));
    entries
}

/// The first `limit` of `0..rows` in the order of `fields`. Equal rows keep their order.
pub fn sort_rows(mut fields: &[Field], rows: usize, limit: usize, workers: Option<&Workers>) -> Flow<Vec<u32>> {
    let row_bits = usize::BITS - rows.leading_zeros();
    // The order so far, when the fields do not all fit one integer.
    let mut ranks = Field { codes: Vec::new(), bits: 0 };
    loop {
        let mut bits = row_bits + ranks.bits;
        let count = fields
            .iter()
            .take_while(|field| {
                bits + field.bits <= u128::BITS && {
                    bits += field.bits;
                    true
                }
            })
            .count();
        let packed = || [&ranks].into_iter().filter(|ranks| ranks.bits > 0).chain(&fields[..count]);
        let row_of = |entry: u128| (entry & ((1 << row_bits) - 1)) as u32;
        if count == fields.len() && bits <= u64::BITS {
            let entries = sorted::<u64>(packed(), rows, row_bits, limit, workers)?;
            return Ok(collect(entries.iter().map(|&entry| row_of(entry.into()))));
        }
        let entries =
            sorted::<u128>(packed(), rows, row_bits, if count == fields.len() { limit } else { rows }, workers)?;
        if count == fields.len() {
            return Ok(collect(entries.iter().map(|&entry| row_of(entry))));
        }
        let mut codes = vec![0; rows];
        for (rank, equals) in (0..).zip(entries.chunk_by(|a, b| a >> row_bits == b >> row_bits)) {
            equals.iter().for_each(|&entry| codes[row_of(entry) as usize] = rank);
        }
        (ranks, fields) = (Field { codes, bits: row_bits }, &fields[count..]);
    }
}

/// Each row's fields followed by the row itself, as one integer; sorted, and cut to `limit`.
fn sorted<'a, T: Word>(
    fields: impl Iterator<Item = &'a Field> + Clone + Sync,
    rows: usize,
    row_bits: u32,
    limit: usize,
    workers: Option<&Workers>,
) -> Flow<Vec<T>> {
    let mut entries = vec![T::from(0); rows];
    for_shares(&mut entries, workers, |first, share| {
        fields.clone().for_each(|field| field.append_to(share, first));
        share.iter_mut().zip(first as u64..).for_each(|(entry, row)| *entry = *entry << row_bits | T::from(row));
        Ok(())
    })?;
    if limit < rows {
        entries.select_nth_unstable(limit);
        entries.truncate(limit);
    }
    sort(&mut entries, workers).map(|()| entries)
}
