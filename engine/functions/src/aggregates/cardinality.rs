//! `approx_count_distinct`: HyperLogLog++ over Spark's XXH64, without the sparse form, as in Spark.

use std::sync::LazyLock;

use arrow::array::ArrayRef;
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType as T, Error, Result};
use fulmen_plan::kernels::{Batch, decimal};
use fulmen_plan::{Expr, Value};

use super::Calls;
use super::fold::{Fold, Rows};
use crate::call::Call;
use crate::collation;
use crate::registry::Registry;

const INVALID_DEVIATION: Condition = Condition::new("FAILED_FUNCTION_CALL", "38000", Analysis);

const LEAST_PRECISION: usize = 4;
const MOST_PRECISION: usize = 24;
/// For each precision from the least, the estimate up to which counting empty registers is better.
const THRESHOLDS: [f64; 15] =
    [10., 20., 40., 80., 220., 400., 900., 1800., 3100., 6500., 15500., 20000., 50000., 120000., 350000.];
/// A bias is the mean of those measured at this many nearest estimates.
const NEIGHBOURS: usize = 6;

/// For each precision from the least, a line of raw estimates and a line of their biases, as measured by Heule, Nunkesser
/// and Hall for "HyperLogLog in Practice" (2013).
static BIASES: LazyLock<Vec<Vec<f64>>> = LazyLock::new(|| {
    let numbers = |line: &str| line.split(' ').filter_map(|number| number.parse().ok()).collect();
    include_str!("cardinality_bias.txt").lines().map(numbers).collect()
});

pub fn register(registry: &mut Registry) {
    registry.aggregate("approx_count_distinct", 1..=2, rule);
    registry
        .accumulator("approx_count_distinct", |setup| setup.fold(Registers { precision: setup.integer(0)? as usize }));
}

fn rule(call: Call, calls: &mut Calls) -> Result<Expr> {
    let deviation = match call.args.get(1).map(|arg| (arg.as_literal(), &arg.data_type)) {
        None => 0.05,
        Some((Some(Value::Float(deviation)), T::Double)) => deviation.get(),
        Some((Some(Value::Decimal(deviation)), T::Decimal(_, scale))) => decimal::to_f64(*deviation, *scale),
        Some(_) => return Err(INVALID_DEVIATION.error("The relative deviation must be a literal with a fraction.")),
    };
    let precision = (2.0 * (1.106 / deviation).ln() / 2_f64.ln()).ceil() as usize;
    if precision < LEAST_PRECISION {
        return Err(INVALID_DEVIATION.error("The relative deviation must be positive, and at most 0.39."));
    }
    if precision > MOST_PRECISION {
        return Err(Error::unsupported("`approx_count_distinct` with a relative deviation below 0.0003"));
    }
    // The second argument is there for its nulls, which have a hash too.
    let hash = call.typer.call("xxhash64", vec![collation::key(call.repeat(0)?)?])?;
    let args = [hash].into_iter().chain(call.args.into_iter().take(1).filter(|arg| arg.nullable)).collect();
    calls.modifiers.distinct = false;
    Ok(calls.never_null("approx_count_distinct", args, [Value::Integer(precision as i64)], T::Long))
}

struct Registers {
    precision: usize,
}

impl Registers {
    fn estimate(&self, registers: &[u8]) -> f64 {
        let count = registers.len() as f64;
        let alpha = [0.673, 0.697, 0.709].get(self.precision - LEAST_PRECISION).copied();
        let inverse: f64 = registers.iter().map(|&register| 1.0 / (1_u64 << register) as f64).sum();
        let raw = alpha.unwrap_or(0.7213 / (1.0 + 1.079 / count)) * count * count / inverse;
        let threshold = THRESHOLDS.get(self.precision - LEAST_PRECISION);
        if let empty @ 1.. = registers.iter().filter(|&&register| register == 0).count() {
            let linear = count * (count / empty as f64).ln();
            if threshold.is_some_and(|&threshold| linear <= threshold) || raw <= 2.5 * count {
                return linear;
            }
        }
        if threshold.is_some() && raw < 5.0 * count { raw - self.bias(raw) } else { raw }
    }

    fn bias(&self, raw: f64) -> f64 {
        let line = 2 * (self.precision - LEAST_PRECISION);
        let (estimates, biases) = (&BIASES[line], &BIASES[line + 1]);
        let mut low = (estimates.partition_point(|&estimate| estimate < raw) + 1).saturating_sub(NEIGHBOURS);
        while estimates.get(low + NEIGHBOURS).is_some_and(|next| (raw - next).abs() < (raw - estimates[low]).abs()) {
            low += 1;
        }
        let nearest = &biases[low..biases.len().min(low + NEIGHBOURS)];
        nearest.iter().sum::<f64>() / nearest.len() as f64
    }
}

impl Fold for Registers {
    type State = Vec<u8>;

    fn update(&self, rows: Rows<Vec<u8>>) -> Result<()> {
        rows.each(|registers, hash: i64| {
            if registers.is_empty() {
                registers.resize(1 << self.precision, 0);
            }
            let register = &mut registers[(hash as u64 >> (64 - self.precision)) as usize];
            *register = (*register).max((hash << self.precision | 1 << (self.precision - 1)).leading_zeros() as u8 + 1);
            Ok(())
        })
    }

    fn merge(&self, registers: &mut Vec<u8>, later: Vec<u8>) -> Result<()> {
        registers.resize(registers.len().max(later.len()), 0);
        registers.iter_mut().zip(later).for_each(|(register, other)| *register = other.max(*register));
        Ok(())
    }

    fn finish(&self, states: &[Vec<u8>], output: Batch) -> Result<ArrayRef> {
        output.generate(|group| {
            Ok(Some(if states[group].is_empty() { 0 } else { self.estimate(&states[group]).round() as i64 }))
        })
    }

    fn heap_bytes(registers: &Vec<u8>) -> usize {
        registers.len()
    }
}
