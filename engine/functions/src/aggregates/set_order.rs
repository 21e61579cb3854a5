//! The order in which Spark gives a set's elements: that of Scala's hash table. Spark does not promise it, but it is the
//! same on every run, and so jobs come to depend on it.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{Decimal128Type, Float32Type, Float64Type};
use fulmen_common::{DataType as T, Result};
use fulmen_plan::hash::{SEED, hash_bytes};
use fulmen_plan::kernels::decimal;

use super::gather::Gathered;
use crate::scalars::collections::keys::Keys;

/// Binary and nested values stay in the order of the input.
pub fn in_set_order(rows: &Gathered, data_type: &T) -> Result<Gathered> {
    let Some(hashes) = hash_codes(&rows.columns[0], data_type)? else { return Ok(rows.clone()) };
    let mut places = Vec::new();
    rows.select(|range, picks| {
        // The table doubles when it is three quarters full.
        let buckets = (range.len() * 4 / 3 + 1).next_power_of_two().max(16) as u32;
        let place = |row: usize| {
            let hash = hashes[row] as u32 ^ (hashes[row] as u32 >> 16);
            (hash & (buckets - 1), hash as i32, row as u32)
        };
        places.clear();
        places.extend(range.map(place));
        places.sort_unstable();
        picks.extend(places.iter().map(|place| place.2));
    })
}

fn hash_codes(values: &ArrayRef, data_type: &T) -> Result<Option<Vec<i32>>> {
    fn each<V>(values: impl IntoIterator<Item = Option<V>>, hash: impl Fn(V) -> i32) -> Vec<i32> {
        values.into_iter().map(|value| value.map_or(0, &hash)).collect()
    }
    Ok(Some(match data_type {
        T::Boolean => each(values.as_boolean(), |value| if value { 1231 } else { 1237 }),
        T::Float => each(values.as_primitive::<Float32Type>(), |value| value.to_bits() as i32),
        T::Double => each(values.as_primitive::<Float64Type>(), |value| of_long(value.to_bits() as i64)),
        T::Decimal(_, scale) => each(values.as_primitive::<Decimal128Type>(), |value| of_decimal(value, *scale)),
        T::String => each(values.as_string_view(), |text| hash_bytes(text.as_bytes(), SEED)),
        _ => match Keys::of(values, data_type)? {
            Keys::Words(words) => each(words, of_long),
            Keys::Bytes(_) => return Ok(None),
        },
    }))
}

fn of_long(value: i64) -> i32 {
    i32::try_from(value).unwrap_or((value ^ (value >> 32)) as i32)
}

/// A decimal hashes as the narrowest of a long, a float and a double that equals it.
pub fn of_decimal(unscaled: i128, scale: u8) -> i32 {
    let (unit, double) = (decimal::pow10(scale), decimal::to_f64(unscaled, scale));
    match unscaled % unit {
        0 => of_long((unscaled / unit) as i64),
        _ if f64::from(double as f32) == double => (double as f32).to_bits() as i32,
        _ => of_long(double.to_bits() as i64),
    }
}
