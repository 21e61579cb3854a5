//! Aggregates that combine values with one operation: bits, bitmaps, products and vectors.

use std::ops::Range;

use arrow::array::ArrayRef;
use fulmen_common::ErrorKind::IndexOutOfBounds;
use fulmen_common::{Condition, DataType as T, Result};
use fulmen_plan::kernels::{Batch, Input, Output};
use fulmen_plan::{EvalMode, Expr};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fold::{Fold, Rows, slid};
use crate::call::Behaviour::Total;
use crate::coercion::{BINARY, DOUBLE, INTEGRAL, LONG, family};
use crate::registry::Registry;
use crate::scalars::collections::array_of;
use crate::scalars::collections::lists::Picks;
use crate::scalars::collections::vectors::{VECTOR, Vectors, dimension_mismatch};

const INVALID_POSITION: Condition = Condition::new("INVALID_BITMAP_POSITION", "22003", IndexOutOfBounds);
const BITMAP_BYTES: usize = 4096;
const BITMAP_BITS: i64 = 8 * BITMAP_BYTES as i64;
const BITMAP: crate::coercion::Param = family("\"BINARY\"", |given| *given == T::Binary, None);

pub fn register(registry: &mut Registry) {
    registry.aggregate("bit_and bit_or bit_xor", 1..=1, |call, calls| {
        let mut call = call.expecting(&[INTEGRAL])?;
        let result = call.data_type(0).clone();
        call.convert(0, &T::Long);
        let bits = calls.library(call.name, call.args, [], T::Long);
        Ok(crate::coercion::cast_in(call.typer, bits, &result, EvalMode::Legacy))
    });
    registry.accumulator("bit_and", |setup| setup.fold(Reduce::<i64>(|a, b| a & b)));
    registry.accumulator("bit_or", |setup| setup.fold(Reduce::<i64>(|a, b| a | b)));
    registry.accumulator("bit_xor", |setup| setup.fold(Reduce::<i64>(|a, b| a ^ b)));

    registry.aggregate("product", 1..=1, |call, calls| {
        Ok(calls.library("product", call.expecting(&[DOUBLE])?.args, [], T::Double))
    });
    registry.accumulator("product", |setup| match setup.types[0] {
        T::Long => setup.fold(Reduce(i64::wrapping_mul)),
        _ => setup.fold(Reduce::<f64>(|a, b| a * b)),
    });

    registry.aggregate("vector_sum vector_avg", 1..=1, |call, calls| -> Result<Expr> {
        Ok(calls.library(call.name, call.expecting(&[VECTOR])?.args, [], array_of(T::Float, false)))
    });
    registry
        .accumulator("vector_sum vector_avg", |setup| setup.fold(VectorSum { averages: setup.name == "vector_avg" }));

    bitmaps(registry);
}

fn bitmaps(registry: &mut Registry) {
    registry.function("bitmap_bucket_number", (&[LONG], T::Long), Total, |call| {
        call.map(|value: i64| if value > 0 { 1 + (value - 1) / BITMAP_BITS } else { value / BITMAP_BITS })
    });
    registry.function("bitmap_bit_position", (&[LONG], T::Long), Total, |call| {
        call.map(|value: i64| (if value > 0 { value - 1 } else { value.wrapping_neg() }) % BITMAP_BITS)
    });
    registry.function("bitmap_count", (&[BITMAP], T::Long), Total, |call| {
        call.map(|bitmap: &[u8]| bitmap.iter().map(|byte| i64::from(byte.count_ones())).sum::<i64>())
    });
    registry.aggregate("bitmap_construct_agg bitmap_or_agg bitmap_and_agg", 1..=1, |call, calls| {
        let param = match call.name {
            "bitmap_construct_agg" => LONG,
            _ if *call.data_type(0) == T::Null => BINARY,
            _ => BITMAP,
        };
        Ok(calls.never_null(call.name, call.expecting(&[param])?.args, [], T::Binary))
    });
    registry.accumulator("bitmap_construct_agg", |setup| setup.fold(Bitmap::OfPositions));
    registry.accumulator("bitmap_or_agg", |setup| setup.fold(Bitmap::Or));
    registry.accumulator("bitmap_and_agg", |setup| setup.fold(Bitmap::And));
}

struct Reduce<V>(fn(V, V) -> V);

impl<V> Fold for Reduce<V>
where
    V: for<'a> Input<'a> + Output + Copy + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    type State = Option<V>;

    fn update(&self, rows: Rows<Option<V>>) -> Result<()> {
        rows.each(|state, value: V| self.merge(state, Some(value)))
    }

    #[inline]
    fn merge(&self, state: &mut Option<V>, later: Option<V>) -> Result<()> {
        *state = state.zip(later).map(|(held, later)| self.0(held, later)).or(*state).or(later);
        Ok(())
    }

    fn over_frames(&self, states: &[Self::State], frames: &[Range<usize>]) -> Option<Vec<Self::State>> {
        Some(slid(self, states, frames))
    }

    fn finish(&self, states: &[Option<V>], output: Batch) -> Result<ArrayRef> {
        output.generate(|group| Ok(states[group]))
    }
}

struct VectorSum {
    averages: bool,
}

impl VectorSum {
    fn add<V: Into<f64> + Copy>((count, sums): &mut (u64, Vec<f64>), added: u64, values: &[V]) -> Result<()> {
        if *count == 0 {
            sums.resize(values.len(), 0.0);
        } else if added > 0 && sums.len() != values.len() {
            return Err(dimension_mismatch(sums.len(), values.len()));
        }
        *count += added;
        sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += value.into());
        Ok(())
    }
}

impl Fold for VectorSum {
    type State = (u64, Vec<f64>);

    fn update(&self, rows: Rows<Self::State>) -> Result<()> {
        let vectors = Vectors::of(rows.batch.arg(0)?)?;
        let mut present = rows.groups.iter().enumerate().filter_map(|(row, &group)| Some((group, vectors.get(row)?)));
        present.try_for_each(|(group, vector)| Self::add(&mut rows.states[group], 1, vector))
    }

    fn merge(&self, state: &mut Self::State, (count, sums): Self::State) -> Result<()> {
        Self::add(state, count, &sums)
    }

    fn finish(&self, states: &[Self::State], output: Batch) -> Result<ArrayRef> {
        let picks = Picks::of(states.len(), |group, values| {
            let (count, sums) = &states[group];
            let divisor = if self.averages { *count as f64 } else { 1.0 };
            Ok((*count > 0).then(|| values.extend(sums.iter().map(|sum| (sum / divisor) as f32))))
        })?;
        picks.into_arrays(output.result)
    }

    fn heap_bytes(state: &Self::State) -> usize {
        size_of_val(&state.1[..])
    }
}

#[derive(PartialEq, Eq)]
enum Bitmap {
    OfPositions,
    Or,
    And,
}

impl Bitmap {
    /// A short bitmap ends in zeros.
    fn add(&self, state: &mut Option<Vec<u8>>, bitmap: &[u8]) {
        let bitmap = &bitmap[..bitmap.len().min(BITMAP_BYTES)];
        match state {
            None => *state = Some(bitmap.to_vec()),
            Some(held) if *self == Self::And => {
                held.truncate(bitmap.len());
                held.iter_mut().zip(bitmap).for_each(|(held, byte)| *held &= byte);
            }
            Some(held) => {
                held.resize(held.len().max(bitmap.len()), 0);
                held.iter_mut().zip(bitmap).for_each(|(held, byte)| *held |= byte);
            }
        }
    }
}

impl Fold for Bitmap {
    type State = Option<Vec<u8>>;

    fn update(&self, rows: Rows<Self::State>) -> Result<()> {
        if *self != Self::OfPositions {
            return rows.each(|state, bitmap: &[u8]| {
                self.add(state, bitmap);
                Ok(())
            });
        }
        rows.each(|state, position: i64| {
            if !(0..BITMAP_BITS).contains(&position) {
                return Err(INVALID_POSITION.error(format!("A bitmap has {BITMAP_BITS} bits, and none at {position}.")));
            }
            let (bitmap, byte) = (state.get_or_insert_default(), position as usize / 8);
            bitmap.resize(bitmap.len().max(byte + 1), 0);
            bitmap[byte] |= 1 << (position % 8);
            Ok(())
        })
    }

    fn merge(&self, state: &mut Self::State, later: Self::State) -> Result<()> {
        later.iter().for_each(|later| self.add(state, later));
        Ok(())
    }

    fn finish(&self, states: &[Self::State], output: Batch) -> Result<ArrayRef> {
        output.generate(|group| {
            let mut bitmap = states[group].clone().unwrap_or_default();
            bitmap.resize(BITMAP_BYTES, if states[group].is_none() && *self == Self::And { u8::MAX } else { 0 });
            Ok(Some(bitmap))
        })
    }

    fn heap_bytes(state: &Self::State) -> usize {
        state.as_ref().map_or(0, Vec::capacity)
    }
}
