//! `percentile_approx`: Greenwald and Khanna's summary, with the thresholds and rounding that give Spark's answers.

use std::fmt::Write;

use arrow::array::ArrayRef;
use fulmen_common::{DataType as T, Result};
use fulmen_plan::Value;
use fulmen_plan::kernels::Batch;
use fulmen_plan::kernels::text::{write_decimal, write_float};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, Rows};
use super::out_of_range;
use super::percentiles::{by_value, fractions, percentile_results, take_fractions, to_doubles};
use crate::call::Behaviour::Partial;
use crate::call::int;
use crate::coercion::{ANY, BOOLEAN, DOUBLE, INTEGRAL, Param, family, is_ansi_interval, is_datetime};
use crate::registry::Registry;

const BUFFERED_VALUES: usize = 50_000;
const UNCOMPRESSED_SAMPLES: usize = 10_000;

/// What can be ranked as a double.
pub const MEASURABLE: Param = family(
    "a number, a time or an interval",
    |given| given.is_numeric() || is_datetime(given) || is_ansi_interval(given) || matches!(given, T::Time(_)),
    Some(T::Double),
);

pub fn register(registry: &mut Registry) {
    registry.aggregate("percentile_approx approx_percentile", 2..=3, |mut call, calls| {
        call.args.resize(3, int(10_000));
        let mut call = call.expecting(&[MEASURABLE, ANY, INTEGRAL])?;
        let accuracy @ Value::Integer(1..=0x7fff_ffff) = call.constant(2)? else {
            return Err(out_of_range(&call, 2, "a positive integer"));
        };
        let element = call.data_type(0).clone();
        let (fractions, result) = take_fractions(&mut call, element)?;
        call.args.truncate(1);
        Ok(calls.library("percentile_approx", call.args, [fractions, accuracy], result))
    });
    registry.accumulator("percentile_approx", |setup| {
        let (data_type, error) = (setup.types[0].clone(), 1.0 / setup.integer(1)? as f64);
        setup.fold(Approximation { data_type, fractions: fractions(setup.constant(0)), error })
    });
    registry.function("percentile_text", (&[DOUBLE, BOOLEAN], T::String), Partial, |call| {
        call.try_write(|(value, is_ansi): (f64, bool), out| Ok(write_as_decimal(out, value, !is_ansi)))
    });
}

/// How `summary` shows a percentile of decimals: at the scale of the double's digits, not at the column's.
fn write_as_decimal(out: &mut impl Write, value: f64, allow_exponent: bool) -> Option<()> {
    let mut text = String::new();
    write_float(&mut text, value).ok()?;
    let (mantissa, exponent) = text.split_once('E').unwrap_or((&text, "0"));
    let scale = mantissa.split_once('.')?.1.len() as i32 - exponent.parse::<i32>().ok()?;
    let digits = mantissa.replace('.', "").parse::<i128>().ok()?;
    let unscaled = digits.checked_mul(10i128.checked_pow(scale.min(0).unsigned_abs())?)?;
    write_decimal(out, unscaled, scale.max(0).try_into().ok()?, allow_exponent).ok()
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Sample {
    value: f64,
    /// The least rank of this sample, less that of the one before.
    gap: i64,
    /// Its greatest rank, less its least.
    slack: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Digest {
    samples: Vec<Sample>,
    /// How many values the samples stand for.
    count: i64,
    buffer: Vec<f64>,
    is_compressed: bool,
}

impl Digest {
    fn insert_buffer(&mut self, error: f64) {
        self.buffer.sort_unstable_by(by_value);
        let mut merged = Vec::with_capacity(self.samples.len() + self.buffer.len());
        let mut old = self.samples.iter().copied().peekable();
        for (index, &value) in self.buffer.iter().enumerate() {
            merged.extend(std::iter::from_fn(|| old.next_if(|sample| sample.value <= value)));
            self.count += 1;
            let is_extreme = merged.is_empty() || (old.peek().is_none() && index + 1 == self.buffer.len());
            merged.push(Sample { value, gap: 1, slack: if is_extreme { 0 } else { self.spread(error) as i64 } });
        }
        merged.extend(old);
        self.samples = merged;
        self.buffer.clear();
    }

    fn spread(&self, error: f64) -> f64 {
        2.0 * error * self.count as f64
    }

    /// Merges samples into their successors, from the end, where the error allows. The first always stays.
    fn compress(&mut self, error: f64) {
        self.insert_buffer(error);
        self.is_compressed = true;
        let (threshold, [first, middle @ .., last]) = (self.spread(error), &self.samples[..]) else { return };
        let (mut kept, mut head) = (Vec::new(), *last);
        for sample in middle.iter().rev() {
            if ((sample.gap + head.gap + head.slack) as f64) < threshold {
                head.gap += sample.gap;
            } else {
                kept.push(std::mem::replace(&mut head, *sample));
            }
        }
        kept.push(head);
        kept.extend((first.value <= head.value).then_some(*first));
        kept.reverse();
        self.samples = kept;
    }

    fn settled(mut self, error: f64) -> Self {
        if !self.is_compressed {
            self.compress(error);
        }
        self
    }

    fn quantile(&self, fraction: f64, error: f64) -> Option<f64> {
        let (first, last) = (self.samples.first()?, self.samples.last()?);
        if fraction <= error || fraction >= 1.0 - error {
            return Some(if fraction <= error { first.value } else { last.value });
        }
        let tolerance = self.samples.iter().map(|sample| sample.gap + sample.slack).max()? / 2;
        let (rank, mut least) = ((fraction * self.count as f64).ceil() as i64, 0);
        let found = self.samples.iter().find(|sample| {
            least += sample.gap;
            least + sample.slack - tolerance <= rank && rank <= least + tolerance
        });
        Some(found.unwrap_or(last).value)
    }
}

struct Approximation {
    data_type: T,
    fractions: Vec<f64>,
    error: f64,
}

impl Fold for Approximation {
    type State = Digest;

    fn update(&self, rows: Rows<Digest>) -> Result<()> {
        for (value, &group) in to_doubles(rows.batch.arg(0)?, &self.data_type)?.into_iter().zip(rows.groups) {
            let digest = &mut rows.states[group];
            digest.buffer.push(value);
            digest.is_compressed = false;
            if digest.buffer.len() >= BUFFERED_VALUES {
                digest.insert_buffer(self.error);
                if digest.samples.len() >= UNCOMPRESSED_SAMPLES {
                    digest.compress(self.error);
                }
            }
        }
        Ok(())
    }

    /// Values that are still buffered are simply added, so a small group's answer is that of one Spark partition
    /// however its rows were split.
    fn merge(&self, digest: &mut Digest, mut later: Digest) -> Result<()> {
        digest.buffer.append(&mut later.buffer);
        if digest.count == 0 {
            (digest.samples, digest.count) = (later.samples, later.count);
        } else if later.count > 0 {
            let (own_slack, later_slack) = (later.spread(self.error) as i64, digest.spread(self.error) as i64);
            let (own, other) = (&digest.samples, &later.samples);
            let (mut merged, mut a, mut b) = (Vec::with_capacity(own.len() + other.len()), 0, 0);
            while a < own.len() && b < other.len() {
                if own[a].value < other[b].value {
                    merged.push(Sample { slack: own[a].slack + if b > 0 { own_slack } else { 0 }, ..own[a] });
                    a += 1;
                } else {
                    merged.push(Sample { slack: other[b].slack + if a > 0 { later_slack } else { 0 }, ..other[b] });
                    b += 1;
                }
            }
            merged.extend(own[a..].iter().chain(&other[b..]));
            (digest.samples, digest.count) = (merged, digest.count + later.count);
            digest.compress(self.error);
        }
        if digest.buffer.len() >= BUFFERED_VALUES {
            digest.compress(self.error);
        }
        digest.is_compressed = digest.buffer.is_empty();
        Ok(())
    }

    fn finish(&self, states: &[Digest], output: Batch) -> Result<ArrayRef> {
        percentile_results(states.len(), output.result, |group, results| {
            let digest = states[group].clone().settled(self.error);
            results.extend(self.fractions.iter().filter_map(|&fraction| digest.quantile(fraction, self.error)));
        })
    }

    fn heap_bytes(digest: &Digest) -> usize {
        digest.samples.capacity() * size_of::<Sample>() + digest.buffer.capacity() * size_of::<f64>()
    }
}
