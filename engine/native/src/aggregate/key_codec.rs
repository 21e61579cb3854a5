//! Grouping keys of every type as 64-bit integers that all threads agree on.

use std::sync::{Arc, OnceLock};

use fulmen_common::{Error, Result};
use hashbrown::HashTable;
use itertools::Itertools;

use crate::interner::{Interner, Translations};
use crate::simd::{collect, vectorized};
use crate::vector::{
    BATCH_ROWS, Flat, Layout, Values, Vector, float_from_order, float_order, hash_bytes, is_same, ranges,
};

pub struct KeyCodec {
    pub layout: Layout,
    /// For strings and wide decimals.
    pub interner: Interner,
    /// The strings of an earlier aggregate, if the first keys were codes into those. Their codes are their numbers.
    adopted: OnceLock<Option<Arc<Flat>>>,
    /// Made once other strings come too.
    renumbering: OnceLock<Result<Renumbering>>,
    /// What the interner held when decoding began.
    values: OnceLock<Arc<Flat>>,
}

/// Between the codes of the adopted strings and the numbers that the interner gave them, before any others.
struct Renumbering {
    numbers: Vec<u32>,
    codes: Vec<u32>,
}

impl KeyCodec {
    pub fn new(layout: Layout, threads: usize) -> Self {
        let (adopted, renumbering, values) = Default::default();
        Self { layout, interner: Interner::new(threads), adopted, renumbering, values }
    }

    fn number_strings(&self, keys: &Vector, translations: &mut Translations) -> Result<Vec<i64>> {
        let adopted = self.adopted.get_or_init(|| keys.dictionary().filter(|base| base.is_interned).cloned());
        let Some(adopted) = adopted else { return translations.numbers(keys, &self.interner) };
        if let Some(codes) = keys.codes.as_ref().filter(|_| Arc::ptr_eq(adopted, &keys.base)) {
            return Ok(vectorized!(collect(codes.iter().map(|&code| code.into()))));
        }
        let codes = &self.renumbering.get_or_init(|| self.intern(adopted)).as_ref().map_err(Error::clone)?.codes;
        let mut numbers = translations.numbers(keys, &self.interner)?;
        numbers
            .iter_mut()
            .for_each(|number| *number = codes.get(*number as usize).map_or(*number, |&code| code.into()));
        Ok(numbers)
    }

    fn intern(&self, adopted: &Flat) -> Result<Renumbering> {
        let (mut numbers, mut codes) = (Vec::with_capacity(adopted.len()), vec![0; adopted.len()]);
        for rows in ranges(adopted.len(), BATCH_ROWS) {
            numbers.extend(self.interner.numbers(&adopted.slice(rows))?.into_iter().map(|number| number as u32));
        }
        numbers.iter().zip(0..).for_each(|(&number, code)| codes[number as usize] = code);
        Ok(Renumbering { numbers, codes })
    }

    pub fn encode(&self, keys: &Vector, translations: &mut Translations) -> Result<Vector> {
        Ok(match self.layout {
            Layout::Text => Flat::from_ints(self.number_strings(keys, translations)?).into(),
            Layout::Wide => {
                let flat = keys.flat();
                let bytes = collect(flat.wides()?.iter().map(|value| value.to_le_bytes()));
                let text = Values::Text(bytes.iter().map(|bytes| &bytes[..]).collect());
                Flat::from_ints(self.interner.numbers(&Flat::new(text, flat.valid.clone()))?).into()
            }
            Layout::Float => {
                let flat = keys.flat();
                let orders = collect(flat.floats()?.iter().map(|&value| float_order(value)));
                Flat::new(Values::Int(orders), flat.valid.clone()).into()
            }
            Layout::Int | Layout::Opaque => keys.flat().into(),
        })
    }

    /// The interned values. Nothing may be encoded after this.
    pub fn values(&self) -> Arc<Flat> {
        let take = || match (self.adopted.get(), self.renumbering.get()) {
            (_, Some(Ok(Renumbering { numbers, .. }))) => {
                let all = self.interner.take();
                all.gather(&numbers.iter().copied().chain(numbers.len() as u32..all.len() as u32).collect_vec())
                    .into_interned()
            }
            (Some(Some(adopted)), _) => adopted.clone(),
            _ => self.interner.take().into_interned(),
        };
        self.values.get_or_init(take).clone()
    }

    /// Some values that are null where the keys are, which saves gathering strings that nothing reads.
    pub fn stand_ins(&self, encoded: &Vector) -> Result<Vector> {
        if !matches!(self.layout, Layout::Text | Layout::Wide) {
            return Ok(encoded.clone());
        }
        let numbers = encoded.flat();
        let valid = collect(numbers.ints()?.iter().map(|&number| number != 0));
        Ok(Flat::from_flags(&valid, Some(valid.clone())).into())
    }

    /// Nothing may be encoded after this.
    pub fn decode(&self, encoded: &Vector) -> Result<Vector> {
        if self.layout == Layout::Int {
            return Ok(encoded.clone());
        }
        let flat = encoded.flat();
        let numbers = flat.ints()?.iter();
        if self.layout == Layout::Float {
            let values = collect(numbers.map(|&order| float_from_order(order)));
            return Ok(Flat::new(Values::Float(values), flat.valid.clone()).into());
        }
        let values = Vector::coded(self.values(), collect(numbers.map(|&number| number as u32)));
        if self.layout == Layout::Text {
            return Ok(values);
        }
        let flat = values.flat();
        let decimals = flat.text()?.iter().map(|bytes| bytes.try_into().map_or(0, i128::from_le_bytes));
        Ok(Flat::new(Values::decimals(decimals.collect()), flat.valid.clone()).into())
    }
}

/// For each of a few strings, the first row that has an equal one. Unlike an interner, this copies none.
pub fn first_equal_rows(strings: &Flat) -> Result<Vec<u32>> {
    let (text, mut first_null) = (strings.text()?, None);
    let (hashes, mut firsts) = (collect(text.iter().map(hash_bytes)), HashTable::<u32>::with_capacity(strings.len()));
    Ok(collect(hashes.iter().enumerate().map(|(row, &hash)| {
        if !strings.is_valid(row) {
            return *first_null.get_or_insert(row as u32);
        }
        let is_equal = |&first: &u32| is_same(text.get(first as usize), text.get(row));
        *firsts.entry(hash, is_equal, |&first| hashes[first as usize]).or_insert(row as u32).get()
    })))
}
