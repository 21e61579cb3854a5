//! `+`, `-`, `*`, `/` and `%`. A whole batch is first computed without branches; only if that reports a possible
//! overflow is it redone row by row.

use arrow::array::ArrayRef;
use arrow::datatypes::ArrowNativeType;
use fulmen_common::{DataType, Error, Result};

use super::Batch;
use super::decimal::{self, Operation};
use super::errors::{divide_by_zero, overflow, remainder_by_zero};
use crate::ArithmeticOp::{self, Add, Divide, Multiply, Remainder, Subtract};
use crate::EvalMode;

/// Evaluates an [`ExprKind::Arithmetic`](crate::ExprKind::Arithmetic) on the batch's two arguments.
pub fn arithmetic(op: ArithmeticOp, batch: &Batch, mode: EvalMode) -> Result<ArrayRef> {
    macro_rules! integers {
        ($native:ty) => {{
            macro_rules! checked {
                ($overflowing:ident) => {
                    match whole_batch(batch, <$native>::$overflowing)? {
                        (array, overflowed) if !overflowed || mode == EvalMode::Legacy => Ok(array),
                        _ => batch.try_map(|(left, right): ($native, $native)| match left.$overflowing(right) {
                            (result, false) => Ok(Some(result)),
                            _ => mode.fail(|| overflow(batch.result, alternative(op))),
                        }),
                    }
                };
            }
            match op {
                Add => checked!(overflowing_add),
                Subtract => checked!(overflowing_sub),
                Multiply => checked!(overflowing_mul),
                Remainder => batch.try_map(|(left, right): ($native, $native)| {
                    mode.require((right != 0).then(|| left.wrapping_rem(right)), remainder_by_zero)
                }),
                Divide => Err(Error::internal("Integers are divided as doubles")),
            }
        }};
    }
    macro_rules! floats {
        ($native:ty) => {
            match op {
                Add => Ok(whole_batch(batch, |left: $native, right| (left + right, false))?.0),
                Subtract => Ok(whole_batch(batch, |left: $native, right| (left - right, false))?.0),
                Multiply => Ok(whole_batch(batch, |left: $native, right| (left * right, false))?.0),
                Divide => match whole_batch(batch, |left: $native, right| (left / right, right == 0.0))? {
                    (array, false) => Ok(array),
                    _ => batch.try_map(|(left, right): ($native, $native)| {
                        mode.require((right != 0.0).then(|| left / right), divide_by_zero)
                    }),
                },
                Remainder => batch.try_map(|(left, right): ($native, $native)| {
                    mode.require((right != 0.0).then(|| left % right), remainder_by_zero)
                }),
            }
        };
    }
    match *batch.result {
        DataType::Byte => integers!(i8),
        DataType::Short => integers!(i16),
        DataType::Int => integers!(i32),
        DataType::Long => integers!(i64),
        DataType::Float => floats!(f32),
        DataType::Double => floats!(f64),
        DataType::Decimal(precision, scale) => decimals(op, batch, precision, scale, mode),
        ref other => Err(Error::internal(format_args!("Arithmetic on {other}"))),
    }
}

fn alternative(op: ArithmeticOp) -> &'static str {
    match op {
        Add => "try_add",
        Subtract => "try_subtract",
        Multiply => "try_multiply",
        Divide => "try_divide",
        Remainder => "try_mod",
    }
}

/// Applies `function` to every row, null or not, and says whether it flagged any.
fn whole_batch<T: ArrowNativeType>(batch: &Batch, function: impl Fn(T, T) -> (T, bool)) -> Result<(ArrayRef, bool)> {
    let mut flagged = false;
    let array = batch.zip_all(|left, right| {
        let (result, flag) = function(left, right);
        flagged |= flag;
        result
    })?;
    Ok((array, flagged))
}

fn decimals(op: ArithmeticOp, batch: &Batch, precision: u8, scale: u8, mode: EvalMode) -> Result<ArrayRef> {
    let scale_of = |index| match batch.arg(index)?.data_type() {
        arrow::datatypes::DataType::Decimal128(_, scale) => Ok(*scale as u8),
        other => Err(Error::internal(format_args!("Decimal arithmetic on {other}"))),
    };
    let operation = Operation::new(op, scale_of(0)?, scale_of(1)?, scale);
    if let Some((left_factor, right_factor)) = operation.exact_factors() {
        // Products of 64-bit values, and sums of two such, cannot overflow 128 bits.
        let product = |left: i128, right: i64| i128::from(left as i64) * i128::from(right);
        let limit = decimal::pow10(precision) as u128;
        let check = |left: i128, right: i128, result: i128| {
            let wide = (i128::from(left as i64) != left) | (i128::from(right as i64) != right);
            (result, wide | (result.unsigned_abs() >= limit))
        };
        let right_factor = if op == Subtract { -right_factor } else { right_factor };
        let attempt = match op {
            Add | Subtract => Some(whole_batch(batch, |left, right| {
                check(left, right, product(left, left_factor) + product(right, right_factor))
            })?),
            Multiply => Some(whole_batch(batch, |left, right| check(left, right, product(left, right as i64)))?),
            Divide | Remainder => None,
        };
        if let Some((array, false)) = attempt {
            return Ok(array);
        }
    }
    batch.try_map(|(left, right): (i128, i128)| match op {
        Divide if right == 0 => mode.fail(divide_by_zero),
        Remainder if right == 0 => mode.fail(remainder_by_zero),
        _ => {
            let result = operation.apply(left, right).filter(|&result| decimal::fits(result, precision));
            mode.require(result, || overflow(batch.result, alternative(op)))
        }
    })
}
