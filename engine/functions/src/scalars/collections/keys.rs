//! Values of any type as keys on which Rust's equality and order are Spark's. Null is `None`, and so comes first.

use std::hash::Hash;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::datatypes::{ArrowNativeType, DataType as Arrow};
use arrow::row::{RowConverter, SortField};
use fulmen_common::{DataType, Result};
use fulmen_plan::OrFulmen;
use fulmen_plan::kernels::{normalize_f64, normalize_floats, primitive_values};
use hashbrown::HashMap;

/// Up to this many keys are searched faster than they are hashed.
const FEW: usize = 16;

pub enum Keys {
    Words(Vec<Option<i64>>),
    Bytes(BinaryViewArray),
}

impl Keys {
    pub fn of(array: &ArrayRef, data_type: &DataType) -> Result<Self> {
        let array = &crate::collation::key_array(array, data_type)?;
        Ok(match array.data_type() {
            Arrow::Null => Self::Words(vec![None; array.len()]),
            Arrow::Boolean => Self::Words(array.as_boolean().iter().map(|value| value.map(i64::from)).collect()),
            Arrow::Float32 => words(array, |value: f32| ordered_bits(value.into()))?,
            Arrow::Float64 => words(array, ordered_bits)?,
            Arrow::Decimal128(..=18, _) => words(array, |value: i128| value as i64)?,
            Arrow::Utf8View => Self::Bytes(array.as_string_view().clone().to_binary_view()),
            Arrow::BinaryView => Self::Bytes(array.as_binary_view().clone()),
            other => match other.primitive_width() {
                Some(1) => words(array, |value: i8| value.into())?,
                Some(2) => words(array, |value: i16| value.into())?,
                Some(4) => words(array, |value: i32| value.into())?,
                Some(8) => words(array, |value: i64| value)?,
                _ => {
                    let converter = RowConverter::new(vec![SortField::new(other.clone())]).or_fulmen()?;
                    let rows = converter.convert_columns(&[normalize_floats(array)?]).or_fulmen()?;
                    let key = |index| array.is_valid(index).then(|| rows.row(index).data());
                    Self::Bytes((0..array.len()).map(key).collect())
                }
            },
        })
    }

    pub fn words(&self) -> &[Option<i64>] {
        if let Self::Words(words) = self { words } else { &[] }
    }

    pub fn bytes(&self) -> Vec<Option<&[u8]>> {
        if let Self::Bytes(bytes) = self { bytes.iter().collect() } else { Vec::new() }
    }
}

fn words<T: ArrowNativeType>(array: &ArrayRef, word: impl Fn(T) -> i64) -> Result<Keys> {
    let values = primitive_values::<T>(array)?;
    Ok(Keys::Words(match array.nulls() {
        Some(nulls) => values.iter().zip(nulls).map(|(&value, is_valid)| is_valid.then(|| word(value))).collect(),
        None => values.iter().map(|&value| Some(word(value))).collect(),
    }))
}

fn ordered_bits(value: f64) -> i64 {
    let bits = normalize_f64(value).to_bits() as i64;
    bits ^ ((bits >> 63) & i64::MAX)
}

/// Evaluates `$body` with each name, which holds [`Keys`] of one type, standing for a slice of keys.
macro_rules! with_keys {
    ($first:ident $(, $other:ident)* => $body:expr) => {
        if matches!($first, $crate::scalars::collections::keys::Keys::Words(_)) {
            let $first = $first.words();
            $(let $other = $other.words();)*
            $body
        } else {
            let $first = &$first.bytes()[..];
            $(let $other = &$other.bytes()[..];)*
            $body
        }
    };
}
pub(crate) use with_keys;

/// A set that numbers its keys in order of arrival, and is meant to be emptied for each row.
pub struct Seen<K> {
    few: Vec<K>,
    /// All keys, once there are more than a few.
    many: HashMap<K, usize>,
}

impl<K> Default for Seen<K> {
    fn default() -> Self {
        Self { few: Vec::new(), many: HashMap::new() }
    }
}

impl<K: Copy + Eq + Hash> Seen<K> {
    #[inline]
    pub fn clear(&mut self) {
        self.few.clear();
        if let held @ 1.. = self.many.len() {
            self.many.clear();
            self.many.shrink_to(4 * held);
        }
    }

    #[inline]
    pub fn number(&self, key: K) -> Option<usize> {
        if self.many.is_empty() { self.few.iter().position(|held| *held == key) } else { self.many.get(&key).copied() }
    }

    /// Adds a key, unless it is there, and then gives its number.
    #[inline]
    pub fn insert(&mut self, key: K) -> Option<usize> {
        if self.few.len() < FEW {
            let known = self.number(key);
            self.few.extend(known.is_none().then_some(key));
            return known;
        }
        if self.many.is_empty() {
            self.many.extend(self.few.iter().copied().zip(0..));
        }
        let next = self.many.len();
        Some(*self.many.entry(key).or_insert(next)).filter(|&number| number != next)
    }

    pub fn refill(&mut self, keys: &[K]) {
        self.clear();
        for &key in keys {
            self.insert(key);
        }
    }
}
