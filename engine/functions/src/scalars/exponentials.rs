//! `exp`, `ln` and `pow` with vector instructions.
//!
//! Each has a formula without branches, which rounds at the same steps as the general function and so gives the same
//! bits. It gives NaN for unusual arguments, and the general function then takes those.

use std::f64::consts::{LN_2, LOG2_E};
use std::hint::select_unpredictable as select;

use arrow::array::{ArrayRef, Float64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use fulmen_common::simd::Level;
use fulmen_common::{Result, vectorized};
use fulmen_plan::kernels::{Batch, broadcast, primitive_array, primitive_values};

use super::strict_math::{self, LN_2_PARTS, high_word, log_of_normal, upper};

/// Adding this to a smaller whole number leaves that in the lowest bits.
const TWO_TO_52: f64 = (1_u64 << 52) as f64;

pub fn exp(call: &Batch) -> Result<ArrayRef> {
    primitive_array(exp_of(&column(call, 0)?), call.nulls(), call.result)
}

pub fn pow(call: &Batch) -> Result<ArrayRef> {
    primitive_array(pow_of(&column(call, 0)?, &column(call, 1)?), call.nulls(), call.result)
}

/// The natural logarithms of an argument, which are null where it is not positive.
pub fn logarithms(call: &Batch, index: usize) -> Result<Float64Array> {
    let x = column(call, index)?;
    let defined = NullBuffer::new(BooleanBuffer::collect_bool(x.len(), |row| x[row] > 0.0 || x[row].is_nan()));
    let nulls = NullBuffer::union(call.nulls().as_ref(), Some(&defined)).filter(|nulls| nulls.null_count() > 0);
    Ok(Float64Array::new(log_of(&x).into(), nulls))
}

fn column(call: &Batch, index: usize) -> Result<ScalarBuffer<f64>> {
    primitive_values(&broadcast(call.arg(index)?, call.rows)?)
}

fn exp_of(x: &[f64]) -> Vec<f64> {
    in_lanes(
        x,
        x,
        #[inline(always)]
        |x, _| usual_exp(x),
        |x, _| libm::exp(x),
    )
}

fn log_of(x: &[f64]) -> Vec<f64> {
    in_lanes(
        x,
        x,
        #[inline(always)]
        |x, _| select(is_positive_normal(x), log_of_normal(x, 0), f64::NAN),
        |x, _| strict_math::log(x),
    )
}

#[expect(clippy::redundant_closure, reason = "only a closure is certain to be inlined into the loop")]
fn pow_of(x: &[f64], y: &[f64]) -> Vec<f64> {
    // Unlike C, Java gives NaN for 1 to the power of NaN or infinity.
    let general = |x: f64, y: f64| if x.abs() == 1.0 && !y.is_finite() { f64::NAN } else { libm::pow(x, y) };
    in_lanes(
        x,
        y,
        #[inline(always)]
        |x, y| usual_pow(x, y),
        general,
    )
}

fn in_lanes(x: &[f64], y: &[f64], usual: impl Fn(f64, f64) -> f64, general: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    let mut results = vec![f64::NAN; x.len()];
    if Level::current() > Level::Portable {
        vectorized!(for ((result, &x), &y) in results.iter_mut().zip(x).zip(y) {
            *result = usual(x, y);
        });
    }
    let unusual = results.iter_mut().zip(x).zip(y).filter(|((result, _), _)| result.is_nan());
    unusual.for_each(|((result, &x), &y)| *result = general(x, y));
    results
}

#[inline(always)]
fn is_positive_normal(x: f64) -> bool {
    (f64::MIN_POSITIVE..=f64::MAX).contains(&x)
}

/// For a whole `exponent` whose power is a normal number.
#[inline(always)]
fn two_to(exponent: f64) -> f64 {
    f64::from_bits((exponent + (TWO_TO_52 + 1023.0)).to_bits() << 52)
}

/// The `c` for which `exp(r)` is `1 + r + r * c / (2 - c)`, where `r` is within half of `ln(2)` of zero.
#[inline(always)]
fn exp_correction(r: f64) -> f64 {
    #[rustfmt::skip]
    const SERIES: [u64; 5] = [
        0x3fc5_5555_5555_553e, 0xbf66_c16c_16be_bd93, 0x3f11_566a_af25_de2c, 0xbebb_bd41_c5d2_6bf1, 0x3e66_3769_72be_a4d0,
    ];
    r - r * r * polynomial(r * r, SERIES)
}

#[inline(always)]
fn polynomial<const N: usize>(x: f64, coefficients: [u64; N]) -> f64 {
    let mut sum = f64::from_bits(coefficients[N - 1]);
    for &coefficient in coefficients[..N - 1].iter().rev() {
        sum = f64::from_bits(coefficient) + x * sum;
    }
    sum
}

#[inline(always)]
fn usual_exp(x: f64) -> f64 {
    let size = high_word(x.abs());
    let doublings = select(size < 0x3ff0_a2b2, 1.0, (LOG2_E * x.abs() + 0.5).trunc()).copysign(x);
    let doublings = select(size > 0x3fd6_2e42, doublings, 0.0);
    let (high, low) = (x - doublings * LN_2_PARTS[0], doublings * LN_2_PARTS[1]);
    let c = exp_correction(high - low);
    let result = (1.0 + ((high - low) * c / (2.0 - c) - low + high)) * two_to(doublings);
    select(x.abs() < 700.0, select(size > 0x3e30_0000, result, 1.0 + x), f64::NAN)
}

#[inline(always)]
fn usual_pow(x: f64, y: f64) -> f64 {
    let (log_high, log_low) = precise_log2(x.abs());
    let (high, low) = (upper(y) * log_high, (y - upper(y)) * log_high + y * log_low);
    let is_odd = (0.5 * y).trunc() != 0.5 * y;
    let sign = select(x > 0.0, 1.0, select(y.trunc() == y, select(is_odd, -1.0, 1.0), f64::NAN));
    let is_usual = is_positive_normal(x.abs()) & (y.abs() < 1e9) & ((high + low).abs() < 1000.0);
    let result = select(y.abs() == 1.0, f64::NAN, sign * precise_exp2(high, low));
    select(is_usual, select(y == 2.0, x * x, select(y == 0.5, x.sqrt(), result)), f64::NAN)
}

/// The binary logarithm of a positive normal number, as a sum of two.
#[inline(always)]
fn precise_log2(x: f64) -> (f64, f64) {
    #[rustfmt::skip]
    const SERIES: [u64; 6] = [
        0x3fe3_3333_3333_3303, 0x3fdb_6db6_db6f_abff, 0x3fd5_5555_518f_264d, 0x3fd1_7460_a91d_4101,
        0x3fcd_864a_93c9_db65, 0x3fca_7e28_4a45_4eef,
    ];
    /// `2 / (3 ln 2)`, and then its two parts.
    const FACTOR: [u64; 3] = [0x3fee_c709_dc3a_03fd, 0x3fee_c709_e000_0000, 0xbe3e_2fe0_145b_01f5];
    const LOG2_OF_THREE_HALVES: [u64; 2] = [0x3fe2_b803_4000_0000, 0x3e4c_fdeb_43cf_d006];

    // `x` is `2^exponent * rest`, and the series is about the `centre` that lies nearest to `rest`.
    let top = (x.to_bits() >> 32 & 0xf_ffff) as i64;
    let (halved, is_off_one) = (u64::from(top >= 0xb_b67a), (0x3_988f..0xb_b67a).contains(&top));
    let exponent = f64::from_bits(TWO_TO_52.to_bits() + (x.to_bits() >> 52) + halved) - (TWO_TO_52 + 1023.0);
    let rest = f64::from_bits(x.to_bits() & ((1 << 52) - 1) | (1023 - halved) << 52);
    let centre = select(is_off_one, 1.5, 1.0);
    let centre_high = select(is_off_one, f64::from_bits(LOG2_OF_THREE_HALVES[0]), 0.0);
    let centre_low = select(is_off_one, f64::from_bits(LOG2_OF_THREE_HALVES[1]), 0.0);

    // `s` is `(rest - centre) / (rest + centre)`.
    let inverse = 1.0 / (rest + centre);
    let s = (rest - centre) * inverse;
    let sum_word = (rest.to_bits() >> 33 | 0x2000_0000) + select(is_off_one, 0xc_0000, 0x8_0000);
    let (s_high, sum_high) = (upper(s), f64::from_bits(sum_word << 32));
    let s_low = inverse * ((rest - centre - s_high * sum_high) - s_high * (rest - (sum_high - centre)));

    // The logarithm is the factor times `s * (3 + s^2 + tail)`.
    let tail = (s * s) * (s * s) * polynomial(s * s, SERIES) + s_low * (s_high + s);
    let series_high = upper(3.0 + s_high * s_high + tail);
    let series_low = tail - ((series_high - 3.0) - s_high * s_high);
    let (product_high, product_low) = split(s_high * series_high, s_low * series_high + series_low * s);
    let [factor, factor_high, factor_low] = FACTOR.map(f64::from_bits);
    let (high, low) = (factor_high * product_high, factor_low * product_high + product_low * factor + centre_low);
    let total = upper(high + low + centre_high + exponent);
    (total, low - (total - exponent - centre_high - high))
}

/// The same sum, of which the first part is short.
#[inline(always)]
fn split(large: f64, small: f64) -> (f64, f64) {
    let short = upper(large + small);
    (short, small - (short - large))
}

/// Two to the power of a sum, if that is a normal number.
#[inline(always)]
fn precise_exp2(high: f64, low: f64) -> f64 {
    const LN_2_AS_FLOAT_AND_REST: [u64; 2] = [0x3fe6_2e43_0000_0000, 0xbe20_5c61_0ca8_6c39];
    let [ln_2_high, ln_2_low] = LN_2_AS_FLOAT_AND_REST.map(f64::from_bits);
    let size = upper((high + low).abs());
    let whole = select(size > 0.5, (size + 0.5).trunc().copysign(high + low), 0.0);
    let (high, low) = split(high - whole, low);
    let (large, small) = (high * ln_2_high, low * LN_2 + high * ln_2_low);
    let r = large + small;
    let (lost, c) = (small - (r - large), exp_correction(r));
    (1.0 - (r * c / (c - 2.0) - (lost + r * lost) - r)) * two_to(whole)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn number(random: &mut StdRng) -> f64 {
        #[rustfmt::skip]
        const EDGES: [f64; 16] = [
            0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 10.0, 700.0, 1e9, 0.5 * LN_2, 1.5 * LN_2, 1.224_744_87, 1.732_050_8,
            f64::MIN_POSITIVE, f64::MAX, f64::INFINITY,
        ];
        let edge = EDGES[random.random_range(..EDGES.len())];
        let size = match random.random_range(0..7) {
            0 => f64::from_bits(random.random()),
            1 => edge,
            2 => edge * (1.0 + random.random_range(-1.0..1.0) * 0.5_f64.powi(random.random_range(10..53))),
            3 => f64::from(random.random_range(0..200)) / 2.0,
            4 => random.random_range(0.0..4.0),
            5 => random.random_range(0.0..800.0),
            _ => random.random_range(-60.0..60.0_f64).exp2(),
        };
        if random.random_ratio(1, 3) { -size } else { size }
    }

    #[test]
    fn every_instruction_set_gives_the_bits_of_the_general_functions() {
        let mut random = StdRng::seed_from_u64(1);
        let (x, y): (Vec<_>, Vec<_>) = (0..2_000_000).map(|_| (number(&mut random), number(&mut random))).unzip();
        let [general, others @ ..] = Level::ALL.map(|level| {
            level.apply();
            [exp_of(&x), log_of(&x), pow_of(&x, &y)].concat()
        });
        for results in others {
            for (at, (got, wanted)) in results.iter().zip(&general).enumerate() {
                let (function, row) = (at / x.len(), at % x.len());
                assert_eq!(got.to_bits(), wanted.to_bits(), "function {function} of {:e}, {:e}", x[row], y[row]);
            }
        }
    }
}
