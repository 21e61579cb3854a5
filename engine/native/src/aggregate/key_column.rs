//! One grouping key: its values as integers, and the bits that they take in a packed key.

use std::sync::Arc;

use fulmen_common::Result;

use crate::interner::Interner;
use crate::simd::{collect, extend, min_max, vectorized};
use crate::vector::{Flat, Layout, Values, Vector, float_from_order, float_order};

pub struct KeyColumn {
    layout: Layout,
    /// For strings and wide decimals.
    interner: Interner,
    /// Each group's key, encoded.
    held: Vec<i64>,
    held_valid: Option<Vec<bool>>,
    /// The smallest and largest encoded values so far.
    pub range: Option<(i64, i64)>,
    /// A packed key holds the value less `base` in `bits`, and then a flag if the column is `nullable`.
    base: i64,
    bits: u32,
    nullable: bool,
    /// The batches since `start_run` that lay wholly at or above those before; `None` once one did not.
    rising: Option<(usize, i64)>,
}

fn bits_for(span: u64) -> u32 {
    u64::BITS - span.leading_zeros()
}

impl KeyColumn {
    pub fn new(layout: Layout) -> Self {
        let (interner, held) = Default::default();
        Self { layout, interner, held, held_valid: None, range: None, base: 0, bits: 0, nullable: false, rising: None }
    }

    pub fn size(&self) -> usize {
        self.interner.size() + size_of_val(&self.held[..])
    }

    pub fn encode(&mut self, values: &Vector) -> Result<Arc<Flat>> {
        Ok(Arc::new(match self.layout {
            Layout::Text => Flat::from_ints(self.interner.numbers(values)?),
            Layout::Wide => {
                let flat = values.flat();
                let number = |(row, value): (usize, &i128)| match flat.is_valid(row) {
                    true => self.interner.number(&value.to_le_bytes()),
                    false => 0,
                };
                Flat::from_ints(collect(flat.wides()?.iter().enumerate().map(number)))
            }
            Layout::Float => {
                let flat = values.flat();
                Flat::new(Values::Int(collect(flat.floats()?.iter().map(|&v| float_order(v)))), flat.valid.clone())
            }
            Layout::Int | Layout::Opaque => return Ok(values.flat()),
        }))
    }

    /// Widens the packing to hold `encoded`, and says whether that changed it.
    pub fn admit(&mut self, encoded: &Flat) -> Result<bool> {
        let gains_nulls = encoded.valid.is_some() && !std::mem::replace(&mut self.nullable, true);
        let bounds = match self.layout {
            Layout::Text | Layout::Wide => Some((0, self.interner.len() as i64 - 1)),
            _ => min_max(encoded.ints()?, encoded.valid.as_deref()),
        };
        let Some((low, high)) = bounds else { return Ok(gains_nulls) };
        self.rising = self.rising.filter(|&(_, top)| low >= top && high > top).map(|(batches, _)| (batches + 1, high));
        let previous = self.range;
        let (min, max) = previous.map_or((low, high), |(min, max)| (min.min(low), max.max(high)));
        self.range = Some((min, max));
        let fits = |value: i64| bits_for(value.wrapping_sub(self.base) as u64) <= self.bits;
        if previous.is_some() && (self.bits == u64::BITS || (min >= self.base && fits(max))) {
            return Ok(gains_nulls);
        }
        let span = max.abs_diff(min);
        self.bits = bits_for(span.saturating_add(span / 4)).max(self.bits);
        // Spare room goes where the range has been growing.
        let spare = u64::MAX.checked_shr(u64::BITS - self.bits).unwrap_or(0) - span;
        self.base = min.saturating_sub_unsigned(if previous.is_some_and(|(old, _)| min < old) { spare / 2 } else { 0 });
        Ok(true)
    }

    /// The widths of this column's fields in a packed key.
    pub fn widths(&self) -> [u32; 2] {
        [self.bits, self.nullable.into()]
    }

    /// Adds this column's fields to packed keys, each to the word and at the shift in `places`.
    pub fn pack(&self, values: &[i64], valid: Option<&[bool]>, places: [(usize, u32); 2], words: &mut [Vec<u64>]) {
        let (base, [(word, shift), (null_word, null_shift)]) = (self.base, places);
        let field = |value: &i64| (value.wrapping_sub(base) as u64) << shift;
        match valid {
            None => vectorized!(words[word].iter_mut().zip(values).for_each(|(word, value)| *word |= field(value))),
            Some(valid) => vectorized!({
                for ((word, value), &valid) in words[word].iter_mut().zip(values).zip(valid) {
                    *word |= if valid { field(value) } else { 0 };
                }
                words[null_word]
                    .iter_mut()
                    .zip(valid)
                    .for_each(|(word, &valid)| *word |= u64::from(!valid) << null_shift);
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

    pub fn start_run(&mut self) {
        self.rising = (self.layout == Layout::Int).then_some((0, i64::MIN));
    }

    /// Whether values have kept rising since `start_run`, so that earlier ones are unlikely to come again.
    pub fn is_rising(&self) -> bool {
        self.rising.is_some_and(|(batches, _)| batches >= 3)
    }

    /// The groups' keys. The column starts afresh, expecting a range as wide as the last.
    pub fn take(&mut self) -> Result<Vector> {
        let span = self.range.map_or(0, |(min, max)| max.abs_diff(min));
        let fresh = Self { bits: bits_for(span.saturating_add(span / 4)), ..Self::new(self.layout) };
        let Self { layout, interner, held, held_valid, .. } = std::mem::replace(self, fresh);
        let codes = || collect(held.iter().map(|&number| number as u32));
        Ok(match layout {
            Layout::Text => Vector::coded(interner.finish().into_shared(), codes()),
            Layout::Wide => {
                let flat = interner.finish().gather(&codes());
                let values = flat.text()?.iter().map(|bytes| bytes.try_into().map_or(0, i128::from_le_bytes));
                Flat::new(Values::decimals(values.collect()), flat.valid.clone()).into()
            }
            Layout::Float => {
                Flat::new(Values::Float(held.into_iter().map(float_from_order).collect()), held_valid).into()
            }
            Layout::Int | Layout::Opaque => Flat::new(Values::Int(held), held_valid).into(),
        })
    }
}
