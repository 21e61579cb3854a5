//! Spark's hashes of rows: Murmur3, which also decides the partitions of `repartition`, and xxHash64.

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, DataType as Arrow, IntervalMonthDayNano, IntervalUnit};
use fulmen_common::{Error, Result};

use crate::OrFulmen;
use crate::kernels::{normalize_f32, normalize_f64, primitive_values};

pub const SEED: i32 = 42;

/// A way to mix values into a hash.
pub trait Algorithm {
    type Hash: Copy + From<i32>;
    fn int(value: i32, seed: Self::Hash) -> Self::Hash;
    fn long(value: i64, seed: Self::Hash) -> Self::Hash;
    fn bytes(bytes: &[u8], seed: Self::Hash) -> Self::Hash;
}

pub struct Murmur3;

impl Algorithm for Murmur3 {
    type Hash = i32;

    #[inline]
    fn int(value: i32, seed: i32) -> i32 {
        hash_int(value, seed)
    }

    #[inline]
    fn long(value: i64, seed: i32) -> i32 {
        hash_long(value, seed)
    }

    #[inline]
    fn bytes(bytes: &[u8], seed: i32) -> i32 {
        hash_bytes(bytes, seed)
    }
}

pub struct XxHash64;

impl Algorithm for XxHash64 {
    type Hash = i64;

    #[inline]
    fn int(value: i32, seed: i64) -> i64 {
        Self::bytes(&value.to_le_bytes(), seed)
    }

    #[inline]
    fn long(value: i64, seed: i64) -> i64 {
        Self::bytes(&value.to_le_bytes(), seed)
    }

    #[inline(always)]
    fn bytes(bytes: &[u8], seed: i64) -> i64 {
        twox_hash::XxHash64::oneshot(seed as u64, bytes) as i64
    }
}

/// The Murmur3 hash of each row.
pub fn hash_columns(columns: &[ArrayRef], rows: usize) -> Result<Vec<i32>> {
    hash_with::<Murmur3>(columns, rows)
}

/// The hash of each row, with Spark's seed. Each column has `rows` values.
pub fn hash_with<A: Algorithm>(columns: &[ArrayRef], rows: usize) -> Result<Vec<A::Hash>> {
    let mut hashes = vec![SEED.into(); rows];
    columns.iter().try_for_each(|column| update::<A>(&mut hashes, column))?;
    Ok(hashes)
}

/// The partition of a row with this hash, as in Spark's `HashPartitioning`.
#[inline]
pub fn partition(hash: i32, partitions: usize) -> usize {
    hash.rem_euclid(partitions as i32) as usize
}

/// Mixes one column into the hashes of its rows. A null leaves a hash as it is.
#[recursive::recursive]
pub fn update<A: Algorithm>(hashes: &mut [A::Hash], column: &dyn Array) -> Result<()> {
    match column.data_type() {
        Arrow::Null => {}
        Arrow::Boolean => {
            let values = column.as_boolean();
            each_row(hashes, column, |row, seed| A::int(values.value(row).into(), seed));
        }
        Arrow::Int8 => each_value(hashes, column, |value: i8, seed| A::int(value.into(), seed))?,
        Arrow::Int16 => each_value(hashes, column, |value: i16, seed| A::int(value.into(), seed))?,
        Arrow::Int32 | Arrow::Date32 | Arrow::Interval(IntervalUnit::YearMonth) => each_value(hashes, column, A::int)?,
        Arrow::Int64 | Arrow::Timestamp(..) | Arrow::Time64(_) | Arrow::Duration(_) => {
            each_value(hashes, column, A::long)?
        }
        Arrow::Float32 => {
            each_value(hashes, column, |value, seed| A::int(normalize_f32(value).to_bits() as i32, seed))?
        }
        Arrow::Float64 => {
            each_value(hashes, column, |value, seed| A::long(normalize_f64(value).to_bits() as i64, seed))?
        }
        Arrow::Decimal128(..=18, _) => each_value(hashes, column, |value: i128, seed| A::long(value as i64, seed))?,
        Arrow::Decimal128(..) => each_value(hashes, column, |value: i128, seed| {
            // The shortest two's complement form, as Java's `BigInteger` gives it.
            let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
            A::bytes(&value.to_be_bytes()[(sign_bits as usize - 1) / 8..], seed)
        })?,
        Arrow::Interval(IntervalUnit::MonthDayNano) => {
            each_value(hashes, column, |value: IntervalMonthDayNano, seed| {
                A::int(value.months, A::int(value.days, A::long(value.nanoseconds / 1000, seed)))
            })?
        }
        Arrow::Utf8View => {
            let values = column.as_string_view();
            each_row(hashes, column, |row, seed| A::bytes(values.value(row).as_bytes(), seed));
        }
        Arrow::BinaryView => {
            let values = column.as_binary_view();
            each_row(hashes, column, |row, seed| A::bytes(values.value(row), seed));
        }
        Arrow::Struct(_) => {
            let mut mixed = hashes.to_vec();
            column.as_struct().columns().iter().try_for_each(|field| update::<A>(&mut mixed, field))?;
            each_row(hashes, column, |row, _| mixed[row]);
        }
        Arrow::List(_) => {
            each_entry::<A>(hashes, column, column.as_list::<i32>().offsets(), column.as_list::<i32>().values())?
        }
        Arrow::Map(..) => each_entry::<A>(hashes, column, column.as_map().offsets(), column.as_map().entries())?,
        other => return Err(Error::internal(format_args!("Cannot hash an array of type {other}"))),
    }
    Ok(())
}

fn each_row<H: Copy>(hashes: &mut [H], column: &dyn Array, hash: impl Fn(usize, H) -> H) {
    match column.nulls() {
        Some(nulls) => nulls.valid_indices().for_each(|row| hashes[row] = hash(row, hashes[row])),
        None => hashes.iter_mut().enumerate().for_each(|(row, seed)| *seed = hash(row, *seed)),
    }
}

fn each_value<T: ArrowNativeType, H: Copy>(
    hashes: &mut [H],
    column: &dyn Array,
    hash: impl Fn(T, H) -> H,
) -> Result<()> {
    let values = primitive_values::<T>(column)?;
    if column.null_count() == 0 {
        hashes.iter_mut().zip(values.iter()).for_each(|(seed, &value)| *seed = hash(value, *seed));
    } else {
        each_row(hashes, column, |row, seed| hash(values[row], seed));
    }
    Ok(())
}

/// Mixes in the first entry of every row, then the second of every row that has one, and so on.
fn each_entry<A: Algorithm>(
    hashes: &mut [A::Hash],
    column: &dyn Array,
    offsets: &[i32],
    entries: &dyn Array,
) -> Result<()> {
    let mut rows: Vec<_> = (0..column.len()).filter(|&row| column.is_valid(row)).collect();
    for position in 0..i32::MAX {
        rows.retain(|&row| offsets[row] + position < offsets[row + 1]);
        if rows.is_empty() {
            break;
        }
        let taken = Int32Array::from_iter_values(rows.iter().map(|&row| offsets[row] + position));
        let mut mixed: Vec<_> = rows.iter().map(|&row| hashes[row]).collect();
        update::<A>(&mut mixed, &take(entries, &taken, None).or_fulmen()?)?;
        rows.iter().zip(mixed).for_each(|(&row, hash)| hashes[row] = hash);
    }
    Ok(())
}

#[inline]
fn mix(state: u32, word: u32) -> u32 {
    let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    (state ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
}

#[inline]
fn finish(state: u32, length: u32) -> i32 {
    let state = state ^ length;
    let state = (state ^ (state >> 16)).wrapping_mul(0x85eb_ca6b);
    let state = (state ^ (state >> 13)).wrapping_mul(0xc2b2_ae35);
    (state ^ (state >> 16)) as i32
}

#[inline]
pub fn hash_int(value: i32, seed: i32) -> i32 {
    finish(mix(seed as u32, value as u32), 4)
}

#[inline]
pub fn hash_long(value: i64, seed: i32) -> i32 {
    finish(mix(mix(seed as u32, value as u32), (value >> 32) as u32), 8)
}

/// Unlike standard Murmur3, Spark mixes each of the last bytes as a signed word of its own.
#[inline]
pub fn hash_bytes(bytes: &[u8], seed: i32) -> i32 {
    let (words, tail) = bytes.as_chunks::<4>();
    let words = words.iter().map(|word| u32::from_le_bytes(*word)).chain(tail.iter().map(|&byte| byte as i8 as u32));
    finish(words.fold(seed as u32, mix), bytes.len() as u32)
}
