//! `count_min_sketch`, in the binary form that Spark's `CountMinSketch` reads.

use arrow::array::ArrayRef;
use fulmen_common::{DataType as T, Error, Result};
use fulmen_plan::hash::hash_bytes;
use fulmen_plan::kernels::Batch;
use fulmen_plan::{Expr, Value};

use super::fold::{Fold, Rows};
use super::java_random::JavaRandom;
use super::{Calls, out_of_range};
use crate::call::Call;
use crate::coercion::{Param, family};
use crate::errors::mismatch;
use crate::registry::Registry;

const ITEM: Param = family(
    "an integer, a string or binary",
    |given| given.is_integral() || given.is_string() || *given == T::Binary,
    None,
);
const FRACTION: Param = family("\"DOUBLE\"", |given| *given == T::Double, Some(T::Double));
const SEED: Param = family("\"INT\" or \"BIGINT\"", |given| matches!(given, T::Int | T::Long), Some(T::Int));
const PRIME: i64 = (1 << 31) - 1;
const MAX_COUNTERS: f64 = (1 << 24) as f64;

pub fn register(registry: &mut Registry) {
    registry.aggregate("count_min_sketch", 4..=4, rule);
    registry.parameters("count_min_sketch", &["column", "epsilon", "confidence", "seed"].map(|name| (name, None)));
    registry.accumulator("count_min_sketch", |setup| {
        let mut random = JavaRandom::new(i64::from(setup.integer(2)? as i32));
        let factors = std::iter::repeat_with(|| random.next_bits(31)).filter(|&factor| factor != PRIME);
        let factors = factors.take(setup.integer(1)? as usize).collect();
        setup.fold(CountMin { width: setup.integer(0)? as usize, factors, of_integers: setup.types[0] == T::Long })
    });
}

fn rule(call: Call, calls: &mut Calls) -> Result<Expr> {
    let mut call = call.expecting(&[ITEM, FRACTION, FRACTION, SEED])?;
    let (Value::Float(error), Value::Float(confidence), seed @ Value::Integer(_)) =
        (call.constant(1)?, call.constant(2)?, call.constant(3)?)
    else {
        return Err(mismatch("UNEXPECTED_NULL", "The parameters of `count_min_sketch` cannot be null."));
    };
    let (error, confidence) = (error.get(), confidence.get());
    if error.is_nan() || error <= 0.0 {
        return Err(out_of_range(&call, 1, "positive"));
    }
    if !(confidence > 0.0 && confidence < 1.0) {
        return Err(out_of_range(&call, 2, "above 0 and below 1"));
    }
    let (width, depth) = ((2.0 / error).ceil().max(1.0), (-(-confidence).ln_1p() / 2_f64.ln()).ceil());
    if width * depth > MAX_COUNTERS {
        return Err(Error::unsupported(format_args!("a count-min sketch of over {MAX_COUNTERS} counters")));
    }
    call.args.truncate(1);
    if call.data_type(0).is_integral() {
        call.convert(0, &T::Long);
    }
    let constants = [Value::Integer(width as i64), Value::Integer(depth as i64), seed];
    Ok(calls.never_null("count_min_sketch", call.args, constants, T::Binary))
}

struct CountMin {
    width: usize,
    /// One for each row of counters.
    factors: Vec<i64>,
    of_integers: bool,
}

impl CountMin {
    fn count(&self, counters: &mut Vec<i64>, column: impl Fn(usize) -> usize) -> Result<()> {
        counters.resize(self.width * self.factors.len(), 0);
        (0..self.factors.len()).for_each(|row| counters[row * self.width + column(row)] += 1);
        Ok(())
    }
}

impl Fold for CountMin {
    type State = Vec<i64>;

    fn update(&self, rows: Rows<Vec<i64>>) -> Result<()> {
        if self.of_integers {
            return rows.each(|counters, item: i64| {
                self.count(counters, |row| {
                    let hash = self.factors[row].wrapping_mul(item);
                    (hash.wrapping_add(hash >> 32) & PRIME) as usize % self.width
                })
            });
        }
        rows.each(|counters, item: &[u8]| {
            let first = hash_bytes(item, 0);
            let second = hash_bytes(item, first);
            self.count(counters, |row| {
                first.wrapping_add(second.wrapping_mul(row as i32)).unsigned_abs() as usize % self.width
            })
        })
    }

    fn merge(&self, counters: &mut Vec<i64>, later: Vec<i64>) -> Result<()> {
        counters.resize(counters.len().max(later.len()), 0);
        counters.iter_mut().zip(later).for_each(|(counter, added)| *counter += added);
        Ok(())
    }

    fn finish(&self, states: &[Vec<i64>], output: Batch) -> Result<ArrayRef> {
        output.generate(|group| {
            let (counters, depth) = (&states[group], self.factors.len());
            let total: i64 = counters.iter().take(self.width).sum();
            let mut bytes = [&1_i32.to_be_bytes()[..], &total.to_be_bytes()].concat();
            bytes.extend([depth, self.width].into_iter().flat_map(|size| (size as i32).to_be_bytes()));
            let counters = counters.iter().chain(std::iter::repeat(&0)).take(self.width * depth);
            bytes.extend(self.factors.iter().chain(counters).flat_map(|number| number.to_be_bytes()));
            Ok(Some(bytes))
        })
    }

    fn heap_bytes(counters: &Vec<i64>) -> usize {
        size_of_val(&counters[..])
    }
}
