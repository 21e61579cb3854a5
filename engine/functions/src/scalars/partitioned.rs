//! Functions that know their row's partition: random values, row ids and the partitioners.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullArray, StringViewBuilder, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat, take};
use fulmen_common::{Condition, DataType as T, Error, ErrorKind, Result};
use fulmen_plan::kernels::{broadcast, primitive_array, primitive_values};
use fulmen_plan::partitions::{PARTITION_ID, partition_id, stateful_call};
use fulmen_plan::scalar::list_array;
use fulmen_plan::{Expr, OrFulmen, ScalarKernel, Value, hash};
use parking_lot::Mutex;

use super::generators::{Bits, MersenneTwister, Well, XorShift, java_long};
use super::row_order::row_order;
use crate::call::Call;
use crate::coercion::{ARRAY, INT, LONG};
use crate::errors::mismatch;
use crate::fold;
use crate::registry::Registry;

const SEED_NOT_CONSTANT: Condition = Condition::new("SEED_EXPRESSION_IS_UNFOLDABLE", "42K08", ErrorKind::Analysis);
const ALPHANUMERIC: &[u8; 62] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
/// A batch of longer strings might not fit in memory.
const MAX_RANDOM_STRING: i64 = 100_000;

pub fn register(registry: &mut Registry) {
    registry.rule(PARTITION_ID, 0..=0, |_| Ok(partition_id()));
    registry.rule("monotonically_increasing_id", 0..=0, |call| Ok(stateful_call(call.name, Vec::new(), T::Long)));
    registry.rule("rand random", 0..=1, |call| Ok(stateful_call("rand", vec![seed(&call, 0)?], T::Double)));
    registry.rule("randn", 0..=1, |call| Ok(stateful_call("randn", vec![seed(&call, 0)?], T::Double)));
    registry.rule("uuid", 0..=1, |call| Ok(stateful_call("uuid", vec![seed(&call, 0)?], T::String)));
    registry.rule("shuffle", 1..=2, |call| {
        let seed = seed(&call, 1)?;
        let [array] = call.with(&call.args[..1]).expecting(&[ARRAY])?.take()?;
        let (data_type, nullable) = (array.data_type.clone(), array.nullable);
        Ok(Expr { nullable, ..stateful_call("shuffle", vec![seed, array], data_type) })
    });
    registry.rule("randstr", 1..=2, random_string);
    registry.rule("uniform", 2..=3, uniform);

    registry.kernel("slice_of", |call| {
        let constant = |index| Ok::<_, Error>(i128::from(call.reader::<i64>(index)?.get(0).unwrap_or(1)));
        let (start, step, count) = (constant(1)?, constant(2)?, constant(3)? as u64);
        let parts = i128::from(call.reader::<i32>(4)?.get(0).unwrap_or(1));
        let slice =
            |value: i64| ((((i128::from(value) - start) / step + 1) * parts - 1) / i128::from(count.max(1))) as i32;
        if call.types[0] == T::Int { call.map(|value: i32| slice(value.into())) } else { call.map(slice) }
    });
    registry.kernel("row_order", |call| primitive_array(row_order(&call.columns()?, call.rows)?, None, call.result));
    registry.kernel("partition_of_hash", |call| {
        let partitions = primitive_values::<i32>(call.arg(0)?)?[0] as usize;
        let hashes = hash::hash_columns(&call.columns()?[1..], call.rows)?;
        let numbers = hashes.into_iter().map(|hash| hash::partition(hash, partitions) as i32);
        primitive_array(numbers.collect(), None, call.result)
    });
}

/// The argument at `index` as a long. A null is zero, and without one the seed is random.
fn seed(call: &Call, index: usize) -> Result<Expr> {
    let Some(given) = call.args.get(index) else { return Ok(Expr::long(RandomState::new().hash_one(index) as i64)) };
    if !matches!(given.data_type, T::Null | T::Int | T::Long) {
        return Err(call.unexpected(index, "INT or BIGINT"));
    }
    let value = match call.name {
        "rand" | "random" | "randn" | "uuid" | "shuffle" => fold(given)?
            .ok_or_else(|| SEED_NOT_CONSTANT.error(format!("The seed of `{}` must be a constant.", call.name)))?,
        _ => call.constant(index)?,
    };
    Ok(Expr::long(if let Value::Integer(seed) = value { seed } else { 0 }))
}

fn random_string(call: Call) -> Result<Expr> {
    let call = call.expecting(&[INT, LONG])?;
    let length = match call.constant(0)? {
        Value::Integer(length @ 0..=MAX_RANDOM_STRING) => length,
        Value::Integer(..0) => {
            return Err(mismatch("VALUE_OUT_OF_RANGE", "The length of `randstr` cannot be negative."));
        }
        Value::Integer(_) => {
            return Err(Error::unsupported(format_args!("`randstr` of over {MAX_RANDOM_STRING} characters")));
        }
        _ => 0,
    };
    Ok(stateful_call("randstr", vec![seed(&call, 1)?, Expr::long(length)], T::String))
}

fn uniform(call: Call) -> Result<Expr> {
    for index in 0..2 {
        if !(call.data_type(index).is_numeric() || *call.data_type(index) == T::Null) {
            return Err(call.unexpected(index, "a number"));
        }
        call.constant(index)?;
    }
    let seed = seed(&call, 2)?;
    let rank = |data_type: &&T| match data_type {
        T::Byte => (0, 0),
        T::Short => (1, 0),
        T::Int => (2, 0),
        T::Long => (3, 0),
        T::Decimal(_, scale) => (4, *scale),
        T::Float => (5, 0),
        _ => (6, 0),
    };
    let result = match std::cmp::max_by_key(call.data_type(0), call.data_type(1), rank) {
        T::Null => &T::Double,
        wider => wider,
    };
    let typer = call.typer;
    let bound = |index: usize| typer.cast(call.args[index].clone(), &T::Double);
    let width = typer.call("-", vec![bound(1)?, bound(0)?])?;
    let offset = typer.call("*", vec![width, stateful_call("rand", vec![seed], T::Double)])?;
    typer.cast(typer.call("+", vec![bound(0)?, offset])?, result)
}

/// The kernel of one of the stateful functions, whose first arguments are constants.
pub fn stateful_kernel(name: &str, args: &[Expr], result: &T) -> Option<Arc<dyn ScalarKernel>> {
    let constant = |index: usize| args.get(index).and_then(Expr::as_literal);
    let integer = |index: usize| if let Some(Value::Integer(value)) = constant(index) { *value } else { 0 };
    let (first, result) = (integer(0), result.clone());
    let seeded = move |partition: i32| first.wrapping_add(partition.into());
    let xor_shift = move |partition| XorShift::new(seeded(partition));
    let twister = move |partition| MersenneTwister::new(seeded(partition));
    Some(match name {
        "rand" => stateful(xor_shift, |random, _, rows| {
            primitive_array(rows.map(|_| random.double()).collect(), None, &T::Double)
        }),
        "randn" => stateful(xor_shift, |random, _, rows| {
            primitive_array(rows.map(|_| random.gaussian()).collect(), None, &T::Double)
        }),
        "randstr" => {
            let length = integer(1) as usize;
            stateful(xor_shift, move |random, _, rows| {
                let mut character = || char::from(ALPHANUMERIC[(random.next(32) % 62).unsigned_abs() as usize]);
                Ok(strings(rows.len(), |text| text.extend((0..length).map(|_| character()))))
            })
        }
        "uuid" => stateful(twister, |random, _, rows| Ok(strings(rows.len(), |text| uuid(random, text)))),
        "shuffle" => stateful(twister, move |random, args, rows| shuffle(random, &args[1], rows, &result)),
        "monotonically_increasing_id" => stateful(
            |partition| i64::from(partition) << 33,
            |next, _, rows| {
                let start = std::mem::replace(next, *next + rows.len() as i64);
                primitive_array((start..*next).collect(), None, &T::Long)
            },
        ),
        "round_robin" => {
            let partitions = first.max(1) as i32;
            let start = move |partition: i32| XorShift::new(partition.into()).below(partitions);
            stateful(start, move |turn, _, rows| {
                let next = |_| {
                    *turn = if *turn + 1 == partitions { 0 } else { *turn + 1 };
                    *turn
                };
                primitive_array(rows.map(next).collect(), None, &T::Int)
            })
        }
        // An array with an element for each copy of the row.
        "poisson_copies" => {
            let mean = if let Some(Value::Float(mean)) = constant(1) { mean.get() } else { 0.0 };
            let start = move |partition: i32| Well::new(java_long(first, partition as usize));
            stateful(start, move |random, _, rows| {
                let threshold = libm::exp(-mean);
                let offsets = OffsetBuffer::<i32>::from_lengths(rows.map(|_| random.poisson(threshold)));
                let elements = Arc::new(NullArray::new(offsets[offsets.len() - 1] as usize));
                list_array(&result, offsets, elements, None)
            })
        }
        _ => return None,
    })
}

fn strings(rows: usize, mut write: impl FnMut(&mut String)) -> ArrayRef {
    let (mut strings, mut text) = (StringViewBuilder::with_capacity(rows), String::new());
    for _ in 0..rows {
        text.clear();
        write(&mut text);
        strings.append_value(&text);
    }
    Arc::new(strings.finish())
}

fn uuid(random: &mut MersenneTwister, text: &mut String) {
    let (high, low) = (random.long() & !0xF000 | 0x4000, (random.long() | 1 << 63) & !(1 << 62));
    let bits = u128::from(high) << 64 | u128::from(low);
    for digit in 0..32 {
        if matches!(digit, 8 | 12 | 16 | 20) {
            text.push('-');
        }
        text.push(char::from(ALPHANUMERIC[(bits >> (124 - 4 * digit)) as usize & 15]));
    }
}

fn shuffle(random: &mut MersenneTwister, arrays: &ArrayRef, rows: Range<usize>, result: &T) -> Result<ArrayRef> {
    let arrays = if arrays.len() == 1 { broadcast(arrays, rows.len())? } else { arrays.slice(rows.start, rows.len()) };
    let lists = arrays.as_list::<i32>();
    let length = |row: usize| if lists.is_valid(row) { lists.value_length(row) } else { 0 };
    let mut indices = Vec::new();
    for row in 0..lists.len() {
        let start = indices.len();
        for position in 0..length(row) {
            indices.push((lists.offsets()[row] + position) as u32);
            indices.swap(start + position as usize, start + random.below(position + 1) as usize);
        }
    }
    let elements = take(lists.values(), &UInt32Array::from(indices), None).or_fulmen()?;
    let offsets = OffsetBuffer::from_lengths((0..lists.len()).map(|row| length(row) as usize));
    list_array(result, offsets, elements, lists.nulls().cloned())
}

/// `start` makes a partition's state, and `generate` the values of some rows of a batch that lie in one partition.
fn stateful<S: Send + 'static>(
    start: impl Fn(i32) -> S + Send + Sync + 'static,
    generate: impl Fn(&mut S, &[ArrayRef], Range<usize>) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Arc<dyn ScalarKernel> {
    Arc::new(Stateful { start, generate, states: Mutex::default() })
}

struct Stateful<S, Start, Generate> {
    start: Start,
    generate: Generate,
    states: Mutex<HashMap<i32, Arc<Mutex<S>>>>,
}

impl<S, Start, Generate> ScalarKernel for Stateful<S, Start, Generate>
where
    S: Send,
    Start: Fn(i32) -> S + Send + Sync,
    Generate: Fn(&mut S, &[ArrayRef], Range<usize>) -> Result<ArrayRef> + Send + Sync,
{
    fn invoke(&self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let partitions = args.last().ok_or_else(|| Error::internal("A stateful call has no partition"))?;
        let (partitions, mut parts, mut done) = (primitive_values::<i32>(partitions)?, Vec::new(), 0);
        for run in partitions.chunk_by(|a, b| a == b) {
            let start = || Arc::new(Mutex::new((self.start)(run[0])));
            let state = self.states.lock().entry(run[0]).or_insert_with(start).clone();
            let end = if partitions.len() == 1 { rows } else { done + run.len() };
            parts.push((self.generate)(&mut state.lock(), args, std::mem::replace(&mut done, end)..end)?);
        }
        match &parts[..] {
            [whole] => Ok(whole.clone()),
            _ => concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>()).or_fulmen(),
        }
    }
}

impl<S, Start, Generate> Debug for Stateful<S, Start, Generate> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a stateful function")
    }
}
