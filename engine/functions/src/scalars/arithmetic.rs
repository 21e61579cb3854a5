//! Arithmetic operators on numbers.

use arrow::array::ArrayRef;
use fulmen_common::{DataType as T, Error, MAX_DECIMAL_PRECISION, Result};
use fulmen_plan::ArithmeticOp::{self, Add, Divide, Multiply, Remainder, Subtract};
use fulmen_plan::kernels::decimal::{self, Operation};
use fulmen_plan::kernels::errors::{ARITHMETIC_OVERFLOW, divide_by_zero, overflow, remainder_by_zero};
use fulmen_plan::{EvalMode, Expr, ExprKind};

use super::{datetime_arithmetic, interval, with_integer};
use crate::call::{Behaviour, Call, nullable, number};
use crate::coercion::{NUMERIC_OR_INTERVAL, bounded_decimal, is_ansi_interval, is_interval, operand_types};
use crate::errors::{mismatch, quoted};
use crate::kernel::Invocation;
use crate::registry::Registry;

/// A result that loses fractional digits keeps at least this many.
const MIN_ADJUSTED_SCALE: u8 = 6;

pub fn register(registry: &mut Registry) {
    registry.rule("+", 1..=2, |call| if call.args.len() == 1 { positive(call) } else { binary(Add, call) });
    registry.rule("-", 1..=2, |call| if call.args.len() == 1 { negative(call) } else { binary(Subtract, call) });
    registry.rule("try_add", 2..=2, |call| binary(Add, call));
    registry.rule("try_subtract", 2..=2, |call| binary(Subtract, call));
    registry.rule("* try_multiply", 2..=2, |call| binary(Multiply, call));
    registry.rule("/ try_divide", 2..=2, |call| binary(Divide, call));
    registry.rule("% mod try_mod", 2..=2, |call| binary(Remainder, call));
    registry.rule("positive", 1..=1, positive);
    registry.rule("negative", 1..=1, negative);

    registry.rule("abs", 1..=1, |call| {
        let call = call.expecting(&[NUMERIC_OR_INTERVAL])?;
        let result = call.data_type(0).clone();
        let behaviour = match result {
            T::CalendarInterval => return Err(call.unexpected(0, "a number, or a year-month or day-time interval")),
            _ if is_interval(&result) || (result.is_integral() && call.typer.ansi) => Behaviour::Failing,
            _ => Behaviour::Total,
        };
        Ok(call.finish("abs", result, behaviour))
    });
    registry.kernel("abs", |call| match call.result {
        T::Float => call.map_all(f32::abs),
        T::Double => call.map_all(f64::abs),
        T::Decimal(..) => call.map_all(i128::wrapping_abs),
        result => with_integer!(result, N => call.try_map(|value: N| match value.overflowing_abs() {
            (_, true) if call.mode == EvalMode::Ansi => Err(ARITHMETIC_OVERFLOW.error("The absolute value overflows.")),
            (magnitude, _) => Ok(Some(magnitude)),
        })),
    });

    registry.rule("div", 2..=2, |mut call| {
        for index in 0..2 {
            if call.data_type(index).is_integral() && !call.data_type(1 - index).is_decimal() {
                call.convert(index, &T::Long);
            }
        }
        let accepts = |given: &T| *given == T::Long || given.is_decimal() || is_ansi_interval(given);
        align(&mut call, accepts, T::Long)?;
        Ok(nullable(call.finish("div", T::Long, Behaviour::Checked)))
    });
    registry.kernel("div", integral_divide);

    registry.rule("pmod", 2..=2, |mut call| {
        align(&mut call, T::is_numeric, T::Double)?;
        let result = result_type(Remainder, &call);
        Ok(nullable(call.finish("pmod", result, Behaviour::Checked)))
    });
    registry.kernel("pmod", positive_remainder);
}

pub fn operation(op: ArithmeticOp, left: Expr, right: Expr, result: T, mode: EvalMode) -> Expr {
    let nullable = left.nullable
        || right.nullable
        || matches!(op, Divide | Remainder)
        || mode == EvalMode::Try
        || (mode == EvalMode::Legacy && result.is_decimal());
    Expr::new(ExprKind::Arithmetic { op, left: left.into(), right: right.into(), mode }, result, nullable)
}

fn binary(op: ArithmeticOp, mut call: Call) -> Result<Expr> {
    for index in 0..2 {
        if call.data_type(index).is_string() {
            call.convert(index, &T::String);
        }
    }
    let temporal = match op {
        Add | Subtract => datetime_arithmetic::add(&mut call, op == Subtract)?,
        Multiply | Divide => interval::scale(&mut call, op == Divide)?,
        Remainder => None,
    };
    if let Some(expr) = temporal {
        return Ok(expr);
    }
    let null_by_decimal = *call.data_type(0) == T::Null && call.data_type(1).is_decimal();
    if op == Divide && (null_by_decimal || call.types().all(|given| given.is_integral() || given.is_floating())) {
        (0..2).for_each(|index| call.convert(index, &T::Double));
    }
    let additive = matches!(op, Add | Subtract);
    align(&mut call, |given| given.is_numeric() || (additive && is_interval(given)), T::Double)?;
    if is_interval(call.data_type(0)) {
        return Ok(interval::add(call, op == Subtract));
    }
    if op == Divide && !call.data_type(0).is_decimal() {
        (0..2).for_each(|index| call.convert(index, &T::Double));
    }
    let result = result_type(op, &call);
    let [left, right] = call.take()?;
    Ok(operation(op, left, right, result, call.mode))
}

/// Casts both operands to a type that `accepts` allows. Two nulls take the `default`.
pub fn align(call: &mut Call, accepts: impl Fn(&T) -> bool, default: T) -> Result<()> {
    let (left, right) = match operand_types(call.typer, &call.args[0], &call.args[1], false) {
        Some((T::Null, T::Null)) => (default.clone(), default),
        Some((left, right)) if accepts(&left) => (left, right),
        Some((left, _)) if call.data_type(0) == call.data_type(1) || call.types().any(T::is_string) => {
            let message = format!("`{}` does not take values of type {}.", call.name, quoted([&left]));
            return Err(mismatch("BINARY_OP_WRONG_TYPE", message));
        }
        _ => return Err(different_types(call)),
    };
    call.convert(0, &left);
    call.convert(1, &right);
    Ok(())
}

pub fn different_types(call: &Call) -> Error {
    let message =
        format!("The operands of `{}` have types that do not go together: {}.", call.name, quoted(call.types()));
    mismatch("BINARY_OP_DIFF_TYPES", message)
}

fn result_type(op: ArithmeticOp, call: &Call) -> T {
    let (&T::Decimal(p1, s1), &T::Decimal(p2, s2)) = (call.data_type(0), call.data_type(1)) else {
        return call.data_type(0).clone();
    };
    let (whole, scale) = match op {
        Add | Subtract => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
        Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
        Divide => (p1 - s1 + s2, MIN_ADJUSTED_SCALE.max(s1 + p2 + 1)),
        Remainder => ((p1 - s1).min(p2 - s2), s1.max(s2)),
    };
    const MAX: u8 = MAX_DECIMAL_PRECISION;
    match op {
        _ if whole + scale <= MAX => T::Decimal(whole + scale, scale),
        _ if call.typer.allow_precision_loss => {
            T::Decimal(MAX, MAX.saturating_sub(whole).max(scale.min(MIN_ADJUSTED_SCALE)))
        }
        Divide => {
            let excess = (whole.min(MAX) + scale.min(MAX)).saturating_sub(MAX);
            T::Decimal(MAX, scale.min(MAX) - if excess > 0 { excess / 2 + 1 } else { 0 })
        }
        _ => bounded_decimal(whole + scale, scale),
    }
}

fn positive(call: Call) -> Result<Expr> {
    let [input] = call.expecting(&[NUMERIC_OR_INTERVAL])?.take()?;
    Ok(input)
}

fn negative(call: Call) -> Result<Expr> {
    let mut call = call.expecting(&[NUMERIC_OR_INTERVAL])?;
    let [input] = call.take()?;
    let (result, nullable) = (input.data_type.clone(), input.nullable);
    let negated = match result {
        _ if is_interval(&result) => return Ok(interval::add(call.with([interval::zero(&result), input]), true)),
        T::Float | T::Double => operation(Multiply, input, number(-1, &result), result, EvalMode::Legacy),
        T::Decimal(..) => operation(Subtract, number(0, &result), input, result, EvalMode::Legacy),
        _ => operation(Subtract, number(0, &result), input, result, call.mode),
    };
    Ok(Expr { nullable, ..negated })
}

fn integral_divide(call: &Invocation) -> Result<ArrayRef> {
    let settle = |exact: Option<i64>, wrapped: i64| match call.mode {
        EvalMode::Legacy => Ok(Some(wrapped)),
        mode => mode.require(exact, || overflow(&T::Long, "try_divide")),
    };
    let longs = |left: i64, right: i64| match right {
        0 => call.mode.fail(divide_by_zero),
        _ => settle(left.checked_div(right), left.wrapping_div(right)),
    };
    match call.types[0] {
        T::Decimal(..) => call.try_map(|(left, right): (i128, i128)| {
            let Some(quotient) = decimal::integral_quotient((left, call.scale(0)), (right, call.scale(1))) else {
                return call.mode.fail(divide_by_zero);
            };
            let quotient = quotient.to_i128().filter(|&quotient| decimal::fits(quotient, MAX_DECIMAL_PRECISION));
            call.mode.require(quotient.map(|quotient| quotient as i64), || overflow(&call.types[0], "try_divide"))
        }),
        T::YearMonthInterval(..) => call.try_map(|(left, right): (i32, i32)| longs(left.into(), right.into())),
        _ => call.try_map(|(left, right): (i64, i64)| longs(left, right)),
    }
}

fn positive_remainder(call: &Invocation) -> Result<ArrayRef> {
    macro_rules! floats {
        ($native:ty) => {
            call.try_map(|(left, right): ($native, $native)| {
                let rest = left % right;
                let rest = if rest < 0.0 { (rest + right) % right } else { rest };
                call.mode.require((right != 0.0).then_some(rest), remainder_by_zero)
            })
        };
    }
    match *call.result {
        T::Float => floats!(f32),
        T::Double => floats!(f64),
        T::Decimal(precision, scale) => {
            let remainder = Operation::new(Remainder, call.scale(0), call.scale(1), scale);
            let add = Operation::new(Add, scale, call.scale(1), scale);
            call.try_map(|(left, right): (i128, i128)| {
                if right == 0 {
                    return call.mode.fail(remainder_by_zero);
                }
                let rest = remainder.apply(left, right);
                let rest =
                    rest.and_then(|rest| if rest < 0 && right > 0 { add.apply(rest, right) } else { Some(rest) });
                call.mode
                    .require(rest.filter(|&rest| decimal::fits(rest, precision)), || overflow(call.result, "try_mod"))
            })
        }
        _ => with_integer!(call.result, N => call.try_map(|(left, right): (N, N)| {
            let rest = (right != 0).then(|| left.wrapping_rem(right));
            call.mode.require(rest.map(|rest| if rest < 0 && right > 0 { rest + right } else { rest }), remainder_by_zero)
        })),
    }
}
