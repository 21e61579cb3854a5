//! Casts between numbers that cannot overflow.

use fulmen_common::DataType;

use super::arithmetic::{bits_of, scale_and_bits};
use super::strict::Kernel;
use crate::simd::{collect, magnitude_bits, vectorized};
use crate::vector::{Flat, Values, Vector};

pub fn kernel(from: &DataType, to: &DataType) -> Option<Kernel> {
    let (from_scale, from_bits) = scale_and_bits(from)?;
    if *to == DataType::Double {
        // Both terms of the quotient are exact, so it is the nearest double.
        let divisor = 10i64.checked_pow(from_scale.into())? as f64;
        return Some(on_ints(move |values| {
            (from_scale == 0 || magnitude_bits(values) <= f64::MANTISSA_DIGITS)
                .then(|| Values::Float(vectorized!(collect(values.iter().map(move |&value| value as f64 / divisor)))))
        }));
    }
    let (to_scale, to_bits) = scale_and_bits(to)?;
    if from_scale > to_scale && to.is_decimal() {
        let unit = 10i64.checked_pow((from_scale - to_scale).into())?;
        // Half up, as a decimal is rounded.
        let round = move |&value: &i64| (value + unit / 2 * value.signum()) / unit;
        let fits = move |values: &[i64]| magnitude_bits(values) < (to_bits + bits_of(unit) - 1).min(i64::BITS - 1);
        return Some(on_ints(move |values| fits(values).then(|| Values::Int(collect(values.iter().map(round))))));
    }
    let factor = 10i64.checked_pow(to_scale.checked_sub(from_scale)?.into())?;
    if factor == 1 && from_bits < to_bits {
        return Some(Box::new(|operands| operands.first().cloned()));
    }
    Some(on_ints(move |values| {
        (magnitude_bits(values) + bits_of(factor) <= to_bits.min(i64::BITS - 1))
            .then(|| Values::Int(vectorized!(collect(values.iter().map(move |&value| value * factor)))))
    }))
}

fn on_ints(convert: impl Fn(&[i64]) -> Option<Values> + 'static) -> Kernel {
    Box::new(move |operands| {
        let input = operands.first()?.flat();
        Some(Vector::from(Flat::new(convert(input.ints().ok()?)?, input.valid.clone())))
    })
}
