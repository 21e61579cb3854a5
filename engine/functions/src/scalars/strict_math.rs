//! The functions for which the `libm` crate has left the formulas, and so the last digits, of Java's `StrictMath`.

use std::f64::consts::{LN_2, LOG10_E};
use std::hint::select_unpredictable as select;

/// The first has so few bits that its product with any exponent is exact.
pub const LN_2_PARTS: [f64; 2] = [f64::from_bits(0x3fe6_2e42_fee0_0000), f64::from_bits(0x3dea_39ef_3579_3c76)];

#[inline(always)]
pub fn high_word(x: f64) -> i32 {
    (x.to_bits() >> 32) as i32
}

fn of_high_word(word: i32) -> f64 {
    f64::from_bits((word as u64) << 32)
}

/// The first 21 bits of `x`. Products of two such numbers are exact.
#[inline(always)]
pub fn upper(x: f64) -> f64 {
    f64::from_bits(x.to_bits() & u64::MAX << 32)
}

pub fn log(x: f64) -> f64 {
    match x {
        _ if !x.is_finite() || x <= 0.0 => x.ln(),
        f64::MIN_POSITIVE.. => log_of_normal(x, 0),
        _ => log_of_normal(x * (1_u64 << 54) as f64, 54),
    }
}

/// The logarithm of `x / 2^shift`: a series in `f / (2 + f)`, where `1 + f` is `x` scaled by a power of two to lie near 1.
#[inline(always)]
pub fn log_of_normal(x: f64, shift: i32) -> f64 {
    #[rustfmt::skip]
    const SERIES: [u64; 7] = [
        0x3fe5_5555_5555_5593, 0x3fd9_9999_9997_fa04, 0x3fd2_4924_9422_9359, 0x3fcc_71c5_1d8e_78af,
        0x3fc7_4664_96cb_03de, 0x3fc3_9a09_d078_c69f, 0x3fc2_f112_df3e_5244,
    ];
    let ([high, low], [c1, c2, c3, c4, c5, c6, c7]) = (LN_2_PARTS, SERIES.map(f64::from_bits));
    let top = high_word(x) & 0xf_ffff;
    let halved = (top + 0x9_5f64) >> 20;
    let f = f64::from_bits(x.to_bits() & ((1 << 52) - 1) | ((1023 - halved) as u64) << 52) - 1.0;
    let k = f64::from((high_word(x) >> 20) - 1023 - shift + halved);
    let s = f / (2.0 + f);
    let (z, w) = (s * s, (s * s) * (s * s));
    let series = z * (c1 + w * (c3 + w * (c5 + w * c7))) + w * (c2 + w * (c4 + w * c6));
    let (near_one, near_root) = ((top + 2) & 0xf_ffff < 3, (0x6_147a..=0x6_b851).contains(&top));
    let excess = select(near_root, 0.5 * f * f - (s * (0.5 * f * f + series) + k * low), s * (f - series) - k * low);
    let excess = select(near_one, f * f * (0.5 - 1.0 / 3.0 * f) - k * low, excess);
    k * high - (excess - f)
}

/// From the binary exponent and the natural logarithm of the rest.
pub fn log10(x: f64) -> f64 {
    const LOG10_2_PARTS: [u64; 2] = [0x3fd3_4413_509f_6000, 0x3d59_fef3_11f1_2b36];
    let ([high, low], (fraction, exponent)) = (LOG10_2_PARTS.map(f64::from_bits), libm::frexp(x));
    let (rest, exponent) = if exponent > 0 { (fraction * 2.0, exponent - 1) } else { (fraction, exponent) };
    f64::from(exponent) * low + LOG10_E * log(rest) + f64::from(exponent) * high
}

pub fn tanh(x: f64) -> f64 {
    let grown = libm::expm1(if x.abs() >= 1.0 { 2.0 } else { -2.0 } * x.abs());
    f64::copysign(if x.abs() >= 1.0 { 1.0 - 2.0 / (grown + 2.0) } else { -grown / (grown + 2.0) }, x)
}

pub fn cosh(x: f64) -> f64 {
    let x = x.abs();
    match high_word(x) {
        ..0x3fd6_2e43 => {
            let grown = libm::expm1(x);
            1.0 + grown * grown / ((1.0 + grown) + (1.0 + grown))
        }
        0x3fd6_2e43..0x4086_2e42 => {
            let grown = libm::exp(x);
            0.5 * grown + 0.5 / grown
        }
        _ => {
            let root = libm::exp(0.5 * x);
            0.5 * root * root
        }
    }
}

pub fn asinh(x: f64) -> f64 {
    let (size, square) = (x.abs(), x * x);
    let result = match high_word(size) {
        ..0x3e30_0000 => size,
        0x3e30_0000..=0x4000_0000 => libm::log1p(size + square / (1.0 + (1.0 + square).sqrt())),
        0x4000_0001..=0x41b0_0000 => log(2.0 * size + 1.0 / ((square + 1.0).sqrt() + size)),
        _ => log(size) + LN_2,
    };
    result.copysign(x)
}

pub fn acosh(x: f64) -> f64 {
    match high_word(x) {
        ..0x3ff0_0000 => f64::NAN,
        0x3ff0_0000..=0x4000_0000 => libm::log1p(x - 1.0 + (2.0 * (x - 1.0) + (x - 1.0) * (x - 1.0)).sqrt()),
        0x4000_0001..0x41b0_0000 => log(2.0 * x - 1.0 / (x + (x * x - 1.0).sqrt())),
        _ => log(x) + LN_2,
    }
}

/// A guess from the bits, improved by a rational function and then by one of Newton's steps.
pub fn cbrt(x: f64) -> f64 {
    if !x.is_finite() || x == 0.0 {
        return x;
    }
    let size = x.abs();
    let guess = of_high_word(match size.is_normal() {
        true => high_word(size) / 3 + 715_094_163,
        false => high_word(size * (1_u64 << 54) as f64) / 3 + 696_219_795,
    });
    let s = 19.0 / 35.0 + guess * guess / size * guess;
    let better = guess * (5.0 / 14.0 + 45.0 / 28.0 / (s + 99.0 / 70.0 - 864.0 / 1225.0 / s));
    let above = of_high_word(high_word(better) + 1);
    let quotient = size / (above * above);
    (above + above * ((quotient - above) / (above + above + quotient))).copysign(x)
}

/// Splits the numbers into halves, whose products are exact.
pub fn hypot(x: f64, y: f64) -> f64 {
    let (a, b) = (x.abs().max(y.abs()), x.abs().min(y.abs()));
    if !x.is_finite() || !y.is_finite() || b == 0.0 || high_word(a) - high_word(b) > 60 << 20 {
        return libm::hypot(x, y);
    }
    let shift = if a > 1e150 {
        -600
    } else if b < 1e-150 {
        600
    } else {
        0
    };
    let (a, b) = (libm::scalbn(a, shift), libm::scalbn(b, shift));
    let square = if a - b > b {
        upper(a) * upper(a) + (b * b + (a - upper(a)) * (a + upper(a)))
    } else {
        let twice = upper(a + a);
        twice * upper(b) + ((a - b) * (a - b) + (twice * (b - upper(b)) + (a + a - twice) * b))
    };
    libm::scalbn(square.sqrt(), -shift)
}
