//! One encoded grouping key: the groups' values, and the bits that they take in a packed key.

use std::mem::take;

use fulmen_common::Result;

use crate::simd::{extend, min_max, vectorized};
use crate::vector::{Flat, Values, Vector};

#[derive(Default)]
pub struct KeyColumn {
    held: Vec<i64>,
    held_valid: Option<Vec<bool>>,
    /// The smallest and largest encoded values so far.
    range: Option<(i64, i64)>,
    /// A packed key holds the value less `base` in `bits`, and then a flag if the column is `nullable`.
    base: i64,
    bits: u32,
    /// Further bits that the packed key had to spare, into which the values may grow.
    spare_bits: u32,
    nullable: bool,
    /// The batches since `start_run` that lay wholly at or above those before; `None` once one did not.
    rising: Option<(usize, i64)>,
}

fn bits_for(span: u64) -> u32 {
    u64::BITS - span.leading_zeros()
}

impl KeyColumn {
    pub fn size(&self) -> usize {
        size_of_val(&self.held[..])
    }

    /// Widens the packing to hold `encoded`, and says whether that changed it.
    pub fn admit(&mut self, encoded: &Flat) -> Result<bool> {
        let gains_nulls = encoded.valid.is_some() && !std::mem::replace(&mut self.nullable, true);
        let bounds = min_max(encoded.ints()?, encoded.valid.as_deref());
        let Some((low, high)) = bounds else { return Ok(gains_nulls) };
        self.rising = self.rising.filter(|&(_, top)| low >= top && high > top).map(|(batches, _)| (batches + 1, high));
        let previous = self.range;
        let (min, max) = previous.map_or((low, high), |(min, max)| (min.min(low), max.max(high)));
        self.range = Some((min, max));
        let room = self.bits + self.spare_bits;
        if previous.is_some() && (room == u64::BITS || (min >= self.base && bits_for(max.abs_diff(self.base)) <= room))
        {
            return Ok(gains_nulls);
        }
        let span = max.abs_diff(min);
        (self.bits, self.spare_bits) = (bits_for(span.saturating_add(span / 4)).max(self.bits), 0);
        // Spare room goes where the range has been growing.
        let spare = u64::MAX.checked_shr(u64::BITS - self.bits).unwrap_or(0) - span;
        self.base = min.saturating_sub_unsigned(if previous.is_some_and(|(old, _)| min < old) { spare / 2 } else { 0 });
        Ok(true)
    }

    /// Clears the flags of the rows whose values no group can have.
    pub fn rule_out(&self, values: &[i64], valid: Option<&[bool]>, fits: &mut [bool]) {
        let ((min, max), nullable) = (self.range.unwrap_or((1, 0)), self.nullable);
        let (rows, within) = (fits.iter_mut().zip(values), move |value: i64| (min <= value) & (value <= max));
        match valid {
            None => vectorized!(rows.for_each(move |(fits, &value)| *fits &= within(value))),
            Some(valid) => vectorized!(
                rows.zip(valid)
                    .for_each(move |((fits, &value), &valid)| *fits &= if valid { within(value) } else { nullable })
            ),
        }
    }

    /// The widths of this column's fields in a packed key.
    pub fn widths(&self) -> [u32; 2] {
        [self.bits + self.spare_bits, self.nullable.into()]
    }

    /// Keeps those of its spare bits that its values have grown into, and takes `spare_bits` new ones.
    pub fn renew_spare_bits(&mut self, spare_bits: u32) {
        let used = match self.range {
            Some((min, _)) if min < self.base => u64::BITS,
            range => range.map_or(0, |(_, max)| bits_for(max.abs_diff(self.base))),
        };
        (self.bits, self.spare_bits) = (self.bits.max(used), spare_bits);
    }

    /// Adds this column's fields to packed keys, each to the word and at the shift in `places`.
    pub fn pack(&self, values: &[i64], valid: Option<&[bool]>, places: [(usize, u32); 2], words: &mut [Vec<u64>]) {
        let (base, [(word, shift), (null_word, null_shift)]) = (self.base, places);
        let field = move |value: &i64| (value.wrapping_sub(base) as u64) << shift;
        match valid {
            None => {
                vectorized!(words[word].iter_mut().zip(values).for_each(move |(word, value)| *word |= field(value)))
            }
            Some(valid) => vectorized!({
                let rows = words[word].iter_mut().zip(values).zip(valid);
                rows.for_each(move |((word, value), &valid)| *word |= field(value) & 0u64.wrapping_sub(valid.into()));
                words[null_word]
                    .iter_mut()
                    .zip(valid)
                    .for_each(move |(word, &valid)| *word |= u64::from(!valid) << null_shift);
            }),
        }
    }

    pub fn held(&self) -> (&[i64], Option<&[bool]>) {
        (&self.held, self.held_valid.as_deref())
    }

    /// Makes the given rows the keys of new groups.
    pub fn hold(&mut self, encoded: &Flat, rows: &[u32]) -> Result<()> {
        if self.nullable {
            let valid = self.held_valid.get_or_insert_with(|| vec![true; self.held.len()]);
            extend(valid, rows.iter().map(|&row| encoded.is_valid(row as usize)));
        }
        let values = encoded.ints()?;
        extend(&mut self.held, rows.iter().map(|&row| values[row as usize]));
        Ok(())
    }

    pub fn start_run(&mut self, can_rise: bool) {
        self.rising = can_rise.then_some((0, i64::MIN));
    }

    /// Whether values have kept rising since `start_run`, so that earlier ones are unlikely to come again.
    pub fn is_rising(&self) -> bool {
        self.rising.is_some_and(|(batches, _)| batches >= 3)
    }

    /// The groups' keys.
    pub fn take(&mut self) -> Vector {
        Flat::new(Values::Int(take(&mut self.held)), self.held_valid.take()).into()
    }

    /// Starts afresh, expecting a range as wide as the last.
    pub fn restart(&mut self) {
        let span = self.range.map_or(0, |(min, max)| max.abs_diff(min));
        *self = Self { bits: bits_for(span.saturating_add(span / 4)), ..Self::default() };
    }
}
