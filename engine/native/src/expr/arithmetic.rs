//! Arithmetic that the operands' magnitudes prove to be exact, so that no element needs a check.

use std::sync::Arc;

use fulmen_common::DataType;
use fulmen_plan::{ArithmeticOp, Expr, Value};

use super::strict::Kernel;
use crate::simd::{collect, magnitude_bits, vectorized};
use crate::vector::{Flat, Values, Vector, both_valid};

pub fn kernel(op: ArithmeticOp, left: &Expr, right: &Expr, result: &DataType) -> Option<Kernel> {
    let constant = |operand: &Expr| match operand.as_literal() {
        Some(Value::Null) => None,
        Some(value) => Flat::constant(value, &operand.data_type).ok().map(Some),
        None => Some(None),
    };
    let constants = [constant(left)?, constant(right)?];
    let exact = Exact::new(op, &left.data_type, &right.data_type, result);
    if exact.is_none() && *result != DataType::Double {
        return None;
    }
    Some(Box::new(move |operands| {
        let mut operands = operands.iter();
        let [left, right]: [Option<Arc<Flat>>; 2] =
            constants.clone().map(|constant| constant.or_else(|| Some(operands.next()?.flat())));
        let (left, right) = (left?, right?);
        let valid = both_valid(left.valid.as_deref(), right.valid.as_deref());
        let values = match &exact {
            Some(exact) => exact.apply(left.ints().ok()?, right.ints().ok()?, right.valid.as_deref())?,
            None => Values::Float(doubles(op, left.floats().ok()?, right.floats().ok()?, right.valid.as_deref())?),
        };
        Some(Vector::from(Flat::new(values, valid)))
    }))
}

/// Combines two operands, of which one may be a single value that stands for every row.
#[inline(always)]
fn combine<T: Copy, R>(left: &[T], right: &[T], op: impl Fn(T, T) -> R) -> Vec<R> {
    vectorized!(match (left, right) {
        (&[left], _) => collect(right.iter().map(|&right| op(left, right))),
        (_, &[right]) => collect(left.iter().map(|&left| op(left, right))),
        _ => collect(left.iter().zip(right).map(|(&left, &right)| op(left, right))),
    })
}

fn has_zero<T: Copy + Default + PartialEq>(values: &[T], valid: Option<&[bool]>) -> bool {
    values.iter().enumerate().any(|(row, &value)| value == T::default() && valid.is_none_or(|valid| valid[row]))
}

fn doubles(op: ArithmeticOp, left: &[f64], right: &[f64], right_valid: Option<&[bool]>) -> Option<Vec<f64>> {
    Some(match op {
        ArithmeticOp::Add => combine(left, right, |left, right| left + right),
        ArithmeticOp::Subtract => combine(left, right, |left, right| left - right),
        ArithmeticOp::Multiply => combine(left, right, |left, right| left * right),
        ArithmeticOp::Divide if !has_zero(right, right_valid) => combine(left, right, |left, right| left / right),
        _ => return None,
    })
}

/// Arithmetic on integers or unscaled decimals in which only a quotient is rounded.
struct Exact {
    op: ArithmeticOp,
    /// What brings each operand to the result's scale.
    factors: [i64; 2],
    result_bits: u32,
}

/// The scale, and a number of bits such that the type holds everything in `-2^bits..2^bits`.
pub fn scale_and_bits(data_type: &DataType) -> Option<(u8, u32)> {
    Some(match *data_type {
        DataType::Byte => (0, 7),
        DataType::Short => (0, 15),
        DataType::Int => (0, 31),
        DataType::Long => (0, 63),
        DataType::Decimal(precision, scale) => (scale, (10u128.checked_pow(precision.into())? - 1).checked_ilog2()?),
        _ => return None,
    })
}

/// The most bits that multiplying by a power of ten adds.
pub fn bits_of(factor: i64) -> u32 {
    (factor as u64).next_power_of_two().ilog2()
}

impl Exact {
    fn new(op: ArithmeticOp, left: &DataType, right: &DataType, result: &DataType) -> Option<Self> {
        let (scale, result_bits) = scale_and_bits(result)?;
        let (left, right) = (scale_and_bits(left)?.0, scale_and_bits(right)?.0);
        let factor = |from: u8| 10i64.checked_pow(scale.checked_sub(from)?.into());
        let factors = match op {
            ArithmeticOp::Add | ArithmeticOp::Subtract => [factor(left)?, factor(right)?],
            ArithmeticOp::Multiply if left + right == scale => [1, 1],
            ArithmeticOp::Divide => [10i64.checked_pow((scale + right).checked_sub(left)?.into())?, 1],
            ArithmeticOp::Remainder if result.is_integral() => [1, 1],
            _ => return None,
        };
        Some(Self { op, factors, result_bits })
    }

    fn apply(&self, left: &[i64], right: &[i64], right_valid: Option<&[bool]>) -> Option<Values> {
        let [left_factor, mut right_factor] = self.factors;
        if self.op == ArithmeticOp::Remainder {
            let remainder = |left: i64, right: i64| left.checked_rem(right).unwrap_or(0);
            return (!has_zero(right, right_valid)).then(|| Values::Int(combine(left, right, remainder)));
        }
        if self.op == ArithmeticOp::Divide {
            // Doubling the dividend leaves one more bit in the quotient, which says which way to round.
            let quotient = |left: i64, right: i64| {
                let doubled = (2 * left_factor * left).unsigned_abs().checked_div(right.unsigned_abs()).unwrap_or(0);
                doubled.div_ceil(2) as i64 * (1 | (left ^ right) >> 63)
            };
            let fits = magnitude_bits(left) + bits_of(left_factor) < self.result_bits.min(i64::BITS - 2);
            return (fits && !has_zero(right, right_valid)).then(|| Values::Int(combine(left, right, quotient)));
        }
        let bits = (magnitude_bits(left) + bits_of(left_factor), magnitude_bits(right) + bits_of(right_factor));
        let multiplies = self.op == ArithmeticOp::Multiply;
        let bits = 1 + if multiplies { bits.0 + bits.1 } else { bits.0.max(bits.1) };
        if bits > self.result_bits {
            return None;
        }
        if self.op == ArithmeticOp::Subtract {
            right_factor = -right_factor;
        }
        let wide = |left: i64, right: i64| i128::from(left) * i128::from(right);
        Some(match (multiplies, bits < i64::BITS, left_factor, right_factor) {
            (true, true, ..) => Values::Int(combine(left, right, |left, right| left * right)),
            (true, false, ..) => Values::decimals(combine(left, right, wide).into()),
            (false, true, 1, 1) => Values::Int(combine(left, right, |left, right| left + right)),
            (false, true, 1, -1) => Values::Int(combine(left, right, |left, right| left - right)),
            (false, true, a, b) => Values::Int(combine(left, right, |left, right| left * a + right * b)),
            (false, false, a, b) => {
                Values::decimals(combine(left, right, |left, right| wide(left, a) + wide(right, b)).into())
            }
        })
    }
}
