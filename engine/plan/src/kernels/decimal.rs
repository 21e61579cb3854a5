//! Exact arithmetic on unscaled decimals. Results are rounded half up, and are `None` if they exceed 128 bits.

use arrow::datatypes::i256;
use fulmen_common::MAX_DECIMAL_PRECISION;

use super::Digits;
use crate::ArithmeticOp;

const POWERS: [i128; MAX_DECIMAL_PRECISION as usize + 1] = {
    let mut powers = [1; MAX_DECIMAL_PRECISION as usize + 1];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// Ten to the power of a precision or scale.
#[inline]
pub fn pow10(exponent: u8) -> i128 {
    POWERS[usize::from(exponent)]
}

#[inline]
pub fn fits(value: i128, precision: u8) -> bool {
    value.unsigned_abs() < pow10(precision) as u128
}

/// The number of digits, which is one for zero.
pub fn digits(value: i128) -> u8 {
    value.unsigned_abs().checked_ilog10().map_or(1, |log| log as u8 + 1)
}

/// The quotient rounded toward zero, by the processor's own division where the operands fit it.
#[inline]
pub fn truncated_quotient(dividend: i128, divisor: i128) -> i128 {
    match (i64::try_from(dividend), i64::try_from(divisor)) {
        (Ok(dividend), Ok(divisor @ 1..)) => (dividend / divisor).into(),
        _ => dividend.wrapping_div(divisor),
    }
}

/// The quotient rounded half up. The divisor is not zero.
#[inline]
pub fn divide_rounding(dividend: i128, divisor: i128) -> i128 {
    let quotient = truncated_quotient(dividend, divisor);
    let remainder = dividend.wrapping_sub(quotient.wrapping_mul(divisor)).unsigned_abs();
    let away = if (dividend < 0) == (divisor < 0) { 1 } else { -1 };
    if remainder >= divisor.unsigned_abs() - remainder { quotient + away } else { quotient }
}

/// Multiplies by ten to the power of `shift`.
#[inline]
pub fn shift(value: i128, shift: i32) -> Option<i128> {
    match POWERS.get(shift.unsigned_abs() as usize) {
        _ if shift == 0 || value == 0 => Some(value),
        Some(&power) if shift > 0 => value.checked_mul(power),
        Some(&power) => Some(divide_rounding(value, power)),
        None => (shift < 0).then_some(0),
    }
}

/// Changes the scale, if the result fits the precision.
#[inline]
pub fn rescale(value: i128, scale: u8, (to_precision, to_scale): (u8, u8)) -> Option<i128> {
    shift(value, i32::from(to_scale) - i32::from(scale)).filter(|&value| fits(value, to_precision))
}

/// The nearest double.
pub fn to_f64(value: i128, scale: u8) -> f64 {
    // Both operands are exact here, so the division rounds correctly.
    if value.unsigned_abs() < 1 << 53 && scale <= 18 {
        return value as i64 as f64 / pow10(scale) as i64 as f64;
    }
    scaled_to_f64(value, -i32::from(scale))
}

/// The nearest double to `value` times ten to the power of `exponent`.
pub fn scaled_to_f64(value: i128, exponent: i32) -> f64 {
    let (mut digits, mut power) = (itoa::Buffer::new(), itoa::Buffer::new());
    let (mut text, mut length) = ([0; 56], 0);
    for part in [digits.format(value), "e", power.format(exponent)] {
        text[length..length + part.len()].copy_from_slice(part.as_bytes());
        length += part.len();
    }
    lexical_core::parse(&text[..length]).unwrap_or(f64::NAN)
}

/// The nearest float.
pub fn to_f32(value: i128, scale: u8) -> f32 {
    if value.unsigned_abs() < 1 << 24 && scale <= 10 {
        return value as i64 as f32 / pow10(scale) as i64 as f32;
    }
    format!("{value}e-{scale}").parse().unwrap_or(f32::NAN)
}

/// Rounds the text of a finite double, as Java's `BigDecimal.valueOf` does.
pub fn from_f64(value: f64, scale: u8) -> Option<i128> {
    // Away from a tie, the error of this product cannot change the rounding.
    let scaled = value * pow10(scale) as f64;
    if scaled.abs() < 1e12 && (scaled.fract().abs() - 0.5).abs() > 0.01 {
        return Some((scaled.round() as i64).into());
    }
    let (significand, exponent) = Digits::of_double(value).significand();
    shift(significand as i128, exponent + i32::from(scale))
        .map(|magnitude| if value < 0.0 { -magnitude } else { magnitude })
}

/// One operation on decimals of fixed scales.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    op: ArithmeticOp,
    /// The powers of ten by which the operands are multiplied before the operation, and its result after it.
    shifts: [i32; 3],
}

impl Operation {
    pub fn new(op: ArithmeticOp, left_scale: u8, right_scale: u8, result_scale: u8) -> Self {
        let [left, right, result] = [left_scale, right_scale, result_scale].map(i32::from);
        let shifts = match op {
            ArithmeticOp::Multiply => [0, 0, result - left - right],
            ArithmeticOp::Divide => [(result + right - left).max(0), (left - right - result).max(0), 0],
            _ => [left.max(right) - left, left.max(right) - right, result - left.max(right)],
        };
        Self { op, shifts }
    }

    /// The factors that align the operands, if they fit 64 bits and the result needs no rounding.
    pub(super) fn exact_factors(&self) -> Option<(i64, i64)> {
        let factor = |shift: i32| 10_i64.checked_pow(shift as u32);
        factor(self.shifts[0]).zip(factor(self.shifts[1])).filter(|_| self.shifts[2] == 0)
    }

    /// A divisor must not be zero.
    #[inline]
    pub fn apply(&self, left: i128, right: i128) -> Option<i128> {
        self.narrow(left, right).or_else(|| self.wide(left, right))
    }

    #[inline]
    fn narrow(&self, left: i128, right: i128) -> Option<i128> {
        let (left, right) = (shift(left, self.shifts[0])?, shift(right, self.shifts[1])?);
        let exact = match self.op {
            ArithmeticOp::Add => left.checked_add(right),
            ArithmeticOp::Subtract => left.checked_sub(right),
            ArithmeticOp::Multiply => left.checked_mul(right),
            ArithmeticOp::Divide => Some(divide_rounding(left, right)),
            ArithmeticOp::Remainder => left.checked_rem(right),
        };
        shift(exact?, self.shifts[2])
    }

    /// An intermediate value that overflows even 256 bits implies a result of over 38 digits.
    #[cold]
    pub(super) fn wide(&self, left: i128, right: i128) -> Option<i128> {
        let left = shift_wide(i256::from_i128(left), self.shifts[0])?;
        let right = shift_wide(i256::from_i128(right), self.shifts[1])?;
        let exact = match self.op {
            ArithmeticOp::Add => left.checked_add(right),
            ArithmeticOp::Subtract => left.checked_sub(right),
            ArithmeticOp::Multiply => left.checked_mul(right),
            ArithmeticOp::Divide => divide_rounding_wide(left, right),
            ArithmeticOp::Remainder => left.checked_rem(right),
        };
        shift_wide(exact?, self.shifts[2])?.to_i128()
    }
}

/// The exact quotient of two decimals, rounded toward zero. The divisor is not zero.
pub fn integral_quotient((left, left_scale): (i128, u8), (right, right_scale): (i128, u8)) -> Option<i256> {
    let left = shift_wide(i256::from_i128(left), right_scale.into())?;
    left.checked_div(shift_wide(i256::from_i128(right), left_scale.into())?)
}

fn shift_wide(value: i256, shift: i32) -> Option<i256> {
    let power = i256::from_i128(10).checked_pow(shift.unsigned_abs())?;
    if shift >= 0 { value.checked_mul(power) } else { divide_rounding_wide(value, power) }
}

fn divide_rounding_wide(dividend: i256, divisor: i256) -> Option<i256> {
    let quotient = dividend.checked_div(divisor)?;
    let remainder = dividend.checked_rem(divisor)?.wrapping_abs();
    let away = if dividend.is_negative() == divisor.is_negative() { i256::ONE } else { i256::MINUS_ONE };
    Some(if remainder >= divisor.wrapping_abs() - remainder { quotient + away } else { quotient })
}
