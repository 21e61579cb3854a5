//! Making intervals, and arithmetic on them, which raises errors even with ANSI mode off.

use arrow::array::ArrayRef;
use fulmen_common::ErrorKind::Arithmetic;
use fulmen_common::{Condition, DataType as T, DayTimeField, Error, Result, YearMonthField};
use fulmen_plan::kernels::calendar::{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE};
use fulmen_plan::kernels::decimal::Operation;
use fulmen_plan::kernels::errors::INTERVAL_OVERFLOW;
use fulmen_plan::{ArithmeticOp, Expr, Value};

use crate::call::Behaviour::{Checked, Failing};
use crate::call::{Call, int};
use crate::coercion::{ANY, DOUBLE, NUMERIC, Param, is_interval};
use crate::kernel::Invocation;
use crate::registry::Registry;

const DIVIDED_BY_ZERO: Condition = Condition::new("INTERVAL_DIVIDED_BY_ZERO", "22012", Arithmetic);
const YEAR_TO_MONTH: T = T::YearMonthInterval(YearMonthField::Year, YearMonthField::Month);
const DAY_TO_SECOND: T = T::DayTimeInterval(DayTimeField::Day, DayTimeField::Second);

pub fn register(registry: &mut Registry) {
    registry.kernel("add_intervals", |call| sum(call, 1));
    registry.kernel("subtract_intervals", |call| sum(call, -1));
    registry.kernel("multiply_interval", |call| scaled(call, ArithmeticOp::Multiply));
    registry.kernel("divide_interval", |call| scaled(call, ArithmeticOp::Divide));

    let count = || Param::Optional(int(0));
    let seconds = || Param::Optional(Expr::literal(Value::Decimal(0), T::Decimal(18, 6)));
    let counts = |count_of: usize| (0..count_of).map(|_| count()).chain([seconds()]).collect::<Vec<_>>();
    registry.function("make_ym_interval", (&[count(), count()], YEAR_TO_MONTH), Failing, |call| {
        assemble(call, &[(12, 0, 0), (1, 0, 0)])
    });
    registry.function("make_dt_interval", (&counts(3), DAY_TO_SECOND), Failing, |call| assemble(call, &UNITS[3..]));
    registry.function("make_interval try_make_interval", (&counts(6), T::CalendarInterval), Checked, |call| {
        assemble(call, &UNITS)
    });
}

/// Years, months, weeks, days, hours, minutes and microseconds, each as months, days and microseconds.
const UNITS: [(i64, i64, i64); 7] =
    [(12, 0, 0), (1, 0, 0), (0, 7, 0), (0, 1, 0), (0, 0, MICROS_PER_HOUR), (0, 0, MICROS_PER_MINUTE), (0, 0, 1)];

/// The months, days and microseconds of an interval of any type.
pub fn parts(interval: &Value, data_type: &T) -> (i64, i64, i64) {
    match (interval, data_type) {
        (&Value::Integer(months), T::YearMonthInterval(..)) => (months, 0, 0),
        (&Value::Integer(micros), _) => (0, micros / MICROS_PER_DAY, micros % MICROS_PER_DAY),
        (&Value::CalendarInterval { months, days, micros }, _) => (months.into(), days.into(), micros),
        _ => (0, 0, 0),
    }
}

/// The inverse of [`parts`]; `None` on overflow.
fn from_parts([months, days, micros]: [i128; 3], data_type: &T) -> Option<Value> {
    let months = i32::try_from(months).ok()?;
    Some(match data_type {
        T::YearMonthInterval(..) => Value::Integer(months.into()),
        T::DayTimeInterval(..) => Value::Integer((days * i128::from(MICROS_PER_DAY) + micros).try_into().ok()?),
        _ => Value::CalendarInterval { months, days: days.try_into().ok()?, micros: micros.try_into().ok()? },
    })
}

pub fn zero(data_type: &T) -> Expr {
    Expr::literal(from_parts([0; 3], data_type).unwrap_or(Value::Null), data_type.clone())
}

fn overflow() -> Error {
    INTERVAL_OVERFLOW.error("The interval overflows. The `try_` form of the operation gives NULL instead.")
}

/// `+` or `-` on two intervals of one type.
pub fn add(call: Call, subtract: bool) -> Expr {
    let result = call.data_type(0).clone();
    call.finish(if subtract { "subtract_intervals" } else { "add_intervals" }, result, Failing)
}

/// Types `*` or `/` if it scales an interval, and otherwise leaves the call as it is.
pub fn scale(call: &mut Call, divide: bool) -> Result<Option<Expr>> {
    if !divide && !is_interval(call.data_type(0)) && is_interval(call.data_type(1)) {
        call.args.reverse();
    }
    let (result, factor, behaviour) = match call.data_type(0) {
        T::YearMonthInterval(..) => (YEAR_TO_MONTH, NUMERIC, Failing),
        T::DayTimeInterval(..) => (DAY_TO_SECOND, NUMERIC, Failing),
        T::CalendarInterval => (T::CalendarInterval, DOUBLE, Checked),
        _ => return Ok(None),
    };
    let args = std::mem::take(&mut call.args);
    let call = call.with(args).expecting(&[ANY, factor])?;
    Ok(Some(call.finish(if divide { "divide_interval" } else { "multiply_interval" }, result, behaviour)))
}

fn weighted_sum(terms: impl Iterator<Item = (i128, (i64, i64, i64))>) -> [i128; 3] {
    terms.fold([0; 3], |[months, days, micros], (count, unit)| {
        [months + count * i128::from(unit.0), days + count * i128::from(unit.1), micros + count * i128::from(unit.2)]
    })
}

fn sum(call: &Invocation, sign: i128) -> Result<ArrayRef> {
    call.try_map(|(left, right): (Value, Value)| {
        let total = weighted_sum([(1, parts(&left, call.result)), (sign, parts(&right, call.result))].into_iter());
        call.mode.require(from_parts(total, call.result), overflow)
    })
}

/// An exact number's digits.
fn unscaled(number: &Value) -> i128 {
    match *number {
        Value::Integer(value) => value.into(),
        Value::Decimal(value) => value,
        _ => 0,
    }
}

fn assemble(call: &Invocation, units: &[(i64, i64, i64)]) -> Result<ArrayRef> {
    let readers = call.readers::<Value>(0)?;
    call.generate(|row| {
        let counts = readers.iter().map(|reader| reader.get(row).map(|count| unscaled(&count)));
        let Some(counts) = counts.collect::<Option<Vec<_>>>() else { return Ok(None) };
        call.mode
            .require(from_parts(weighted_sum(counts.into_iter().zip(units.iter().copied())), call.result), overflow)
    })
}

fn scaled(call: &Invocation, op: ArithmeticOp) -> Result<ArrayRef> {
    let divides = op == ArithmeticOp::Divide;
    let exact = Operation::new(op, 0, call.scale(1), 0);
    call.try_map(|(interval, factor): (Value, Value)| {
        let real = if let Value::Float(factor) = factor { Some(factor.get()) } else { None };
        if divides && real.map_or(unscaled(&factor) == 0, |factor| factor == 0.0) {
            return call
                .mode
                .fail(|| DIVIDED_BY_ZERO.error("An interval is divided by zero. `try_divide` gives NULL instead."));
        }
        let apply = |value: i64, factor: f64| if divides { value as f64 / factor } else { value as f64 * factor };
        let in_units = |count: i128| {
            from_parts(if *call.result == YEAR_TO_MONTH { [count, 0, 0] } else { [0, 0, count] }, call.result)
        };
        let result = match (&interval, real) {
            (&Value::Integer(value), None) => exact.apply(value.into(), unscaled(&factor)).and_then(in_units),
            (&Value::Integer(value), Some(factor)) => Some(apply(value, factor))
                .filter(|real| real.is_finite())
                .and_then(|real| in_units(real.round() as i128)),
            _ => {
                let (months, days, micros) = parts(&interval, call.result);
                let [months, days, micros] = [months, days, micros].map(|part| apply(part, real.unwrap_or(1.0)));
                let micros = (micros + days.fract() * MICROS_PER_DAY as f64 + 0.5).floor();
                from_parts([months as i128, days as i128, micros as i128], call.result)
            }
        };
        call.mode.require(result, overflow)
    })
}
