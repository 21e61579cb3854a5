//! `round`, `bround`, `ceil` and `floor`.

use arrow::array::ArrayRef;
use fulmen_common::{DataType as T, MAX_DECIMAL_PRECISION, Result};
use fulmen_plan::kernels::errors::{ARITHMETIC_OVERFLOW, overflow};
use fulmen_plan::kernels::{Digits, decimal};
use fulmen_plan::{EvalMode, Expr, Value};

use super::with_integer;
use crate::call::{Behaviour, Call, int, nullable};
use crate::coercion::{INT, NUMERIC, Param, as_decimal, bounded_decimal, cast_in};
use crate::errors::NON_FOLDABLE_ARGUMENT;
use crate::fold;
use crate::kernel::Invocation;
use crate::registry::Registry;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rounding {
    HalfUp,
    HalfEven,
    Ceiling,
    Floor,
}

pub fn register(registry: &mut Registry) {
    registry.rule("round", 1..=2, |call| to_scale(call, "round"));
    registry.rule("bround", 1..=2, |call| to_scale(call, "bround"));
    registry.rule("ceil ceiling", 1..=2, |call| directed(call, "ceil"));
    registry.rule("floor", 1..=2, |call| directed(call, "floor"));
    registry.kernel("round", |call| kernel(call, Rounding::HalfUp));
    registry.kernel("bround", |call| kernel(call, Rounding::HalfEven));
    registry.kernel("ceil", |call| kernel(call, Rounding::Ceiling));
    registry.kernel("floor", |call| kernel(call, Rounding::Floor));
}

fn directed(mut call: Call, name: &str) -> Result<Expr> {
    if call.args.len() == 2 {
        if *call.data_type(1) != T::Int || fold(&call.args[1])?.is_none_or(|scale| scale.is_null()) {
            return Err(NON_FOLDABLE_ARGUMENT.error(format!("The scale of `{name}` must be a constant integer.")));
        }
        let (precision, scale) = as_decimal(call.data_type(0)).unwrap_or((MAX_DECIMAL_PRECISION, 18));
        return to_scale(call.expecting(&[Param::Is(T::Decimal(precision, scale)), INT])?, name);
    }
    call = call.expecting(&[NUMERIC])?;
    let result = match *call.data_type(0) {
        T::Decimal(precision, scale @ 1..) => bounded_decimal(precision - scale + 1, 0),
        T::Decimal(..) => return Ok(call.args.remove(0)),
        T::Float | T::Double => {
            call.convert(0, &T::Double);
            T::Long
        }
        _ => return Ok(call.typer.coerce(call.args.remove(0), &T::Long)),
    };
    call.args.push(int(0));
    let behaviour = if result == T::Long { Behaviour::Checked } else { Behaviour::Partial };
    Ok(nullable(call.finish(name, result, behaviour)))
}

fn to_scale(call: Call, name: &str) -> Result<Expr> {
    let mut call = call.expecting(&[NUMERIC, Param::Optional(int(0))])?;
    let wanted = call.constant(1)?;
    let digits = if let Value::Integer(digits) = wanted { digits } else { 0 };
    let result = match *call.data_type(0) {
        T::Decimal(precision, scale) => {
            let kept = digits.clamp(0, scale.into()) as u8;
            let zeros = (-digits).clamp(0, MAX_DECIMAL_PRECISION.into()) as u8;
            bounded_decimal((precision - scale + 1 + kept).max(zeros + 1), kept)
        }
        ref other => other.clone(),
    };
    if wanted.is_null() {
        return Ok(Expr::null(result));
    }
    if digits >= 0 && (result.is_integral() || (result.is_decimal() && name == "round")) {
        return Ok(nullable(cast_in(call.typer, call.args.swap_remove(0), &result, call.mode)));
    }
    let behaviour = match result {
        T::Decimal(..) if digits < 0 => Behaviour::Failing,
        _ if result.is_integral() => Behaviour::Checked,
        _ => Behaviour::Partial,
    };
    Ok(nullable(call.finish(name, result, behaviour)))
}

impl Rounding {
    /// Divides by ten to the power of `digits`.
    fn drop_digits(self, value: i128, digits: i64) -> i128 {
        let (quotient, rest, half) = match u8::try_from(digits) {
            Ok(digits @ ..=MAX_DECIMAL_PRECISION) => {
                let unit = decimal::pow10(digits);
                let quotient = decimal::truncated_quotient(value, unit);
                (quotient, value - quotient * unit, (unit + 1) / 2)
            }
            _ => (0, value, i128::MAX),
        };
        let away = match self {
            Self::HalfUp => rest.abs() >= half,
            Self::HalfEven => rest.abs() > half || (rest.abs() == half && quotient % 2 != 0),
            Self::Ceiling => rest > 0,
            Self::Floor => rest < 0,
        };
        quotient + if away { rest.signum() } else { 0 }
    }

    /// Rounds a decimal to `digits` places, giving a scale of between zero and its own.
    fn decimal(self, value: i128, scale: u8, digits: i32) -> Option<i128> {
        let rounded = self.drop_digits(value, (i64::from(scale) - i64::from(digits)).max(0));
        decimal::shift(rounded, digits.saturating_neg().max(0))
    }

    /// Rounds the text of a double half up or to even, as Java does.
    #[inline]
    fn double(self, value: f64, digits: i32) -> f64 {
        if let Ok(digits @ ..=15) = u8::try_from(digits) {
            let unit = decimal::pow10(digits) as i64 as f64;
            let scaled = value * unit;
            let nearest = (scaled + 0.5_f64.copysign(scaled)) as i64 as f64;
            // Away from a tie, the error of the product cannot change the rounding.
            if scaled.abs() < 1e12 && (scaled - nearest).abs() < 0.499 {
                return nearest / unit;
            }
        }
        let (significand, exponent) = Digits::of_double(value).significand();
        let excess = -i64::from(exponent) - i64::from(digits);
        if excess <= 0 || !value.is_finite() {
            return value + 0.0;
        }
        decimal::scaled_to_f64(self.drop_digits(significand as i128, excess), digits.saturating_neg()).copysign(value)
            + 0.0
    }
}

fn kernel(call: &Invocation, rounding: Rounding) -> Result<ArrayRef> {
    match (&call.types[0], call.result) {
        (T::Double, T::Long) => {
            let (values, limit) = (call.reader::<f64>(0)?, i64::MAX as f64);
            let overflows = |row| values.get(row).is_some_and(|value| value >= limit || value < -limit);
            if call.mode == EvalMode::Ansi && (0..call.rows).any(overflows) {
                return Err(ARITHMETIC_OVERFLOW.error("The rounded value overflows."));
            }
            match rounding {
                Rounding::Ceiling => call.map_all(|x: f64| (x as i64).saturating_add((x > x as i64 as f64).into())),
                _ => call.map_all(|x: f64| (x as i64).saturating_sub((x < x as i64 as f64).into())),
            }
        }
        (T::Double, _) => call.map(|(value, digits): (f64, i32)| rounding.double(value, digits)),
        (T::Float, _) => call.map(|(value, digits): (f32, i32)| rounding.double(value.into(), digits) as f32),
        (_, &T::Decimal(precision, _)) => call.try_map(|(value, digits): (i128, i32)| {
            let rounded =
                rounding.decimal(value, call.scale(0), digits).filter(|&value| decimal::fits(value, precision));
            call.mode.require(rounded, || overflow(call.result, "try_cast"))
        }),
        (integral, _) => with_integer!(integral, N => call.try_map(|(value, digits): (N, i32)| {
            let rounded = rounding.decimal(value.into(), 0, digits).unwrap_or(0);
            match N::try_from(rounded) {
                Err(_) if call.mode == EvalMode::Ansi => Err(ARITHMETIC_OVERFLOW.error("The rounded value overflows.")),
                _ => Ok(Some(rounded as N)),
            }
        })),
    }
}
