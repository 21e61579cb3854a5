//! Making intervals, and arithmetic on them, which raises errors even with ANSI mode off.

use arrow::array::ArrayRef;
use fulmen_common::ErrorKind::Arithmetic;
use fulmen_common::{Condition, DataType as T, DayTimeField, Error, Result, YearMonthField};
use fulmen_plan::kernels::calendar::{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE};
use fulmen_plan::kernels::decimal::Operation;
use fulmen_plan::kernels::errors::INTERVAL_OVERFLOW;
use fulmen_plan::{ArithmeticOp, Expr, Value};

use super::span::Span;
use crate::call::Behaviour::{Checked, Failing};
use crate::call::{Call, int};
use crate::coercion::{ANY, DOUBLE, NUMERIC, Param, is_interval};
use crate::kernel::Invocation;
use crate::registry::Registry;

const DIVIDED_BY_ZERO: Condition = Condition::new("INTERVAL_DIVIDED_BY_ZERO", "22012", Arithmetic);
const OVERFLOW: Condition = Condition::new("INTERVAL_ARITHMETIC_OVERFLOW.WITHOUT_SUGGESTION", "22015", Arithmetic);
const YEAR_TO_MONTH: T = T::YearMonthInterval(YearMonthField::Year, YearMonthField::Month);
pub const DAY_TO_SECOND: T = T::DayTimeInterval(DayTimeField::Day, DayTimeField::Second);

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

pub fn zero(data_type: &T) -> Expr {
    let calendar = Value::CalendarInterval { months: 0, days: 0, micros: 0 };
    Expr::literal(if *data_type == T::CalendarInterval { calendar } else { Value::Integer(0) }, data_type.clone())
}

fn overflow() -> Error {
    INTERVAL_OVERFLOW.error("The interval overflows. The `try_` form of the operation gives NULL instead.")
}

fn too_long() -> Error {
    OVERFLOW.error("The interval is too long for its type.")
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
    let mut call = call.with(args).expecting(&[ANY, factor])?;
    match call.data_type(1) {
        T::Float => call.convert(1, &T::Double),
        given if given.is_integral() => call.convert(1, &T::Decimal(20, 0)),
        _ => {}
    }
    Ok(Some(call.finish(if divide { "divide_interval" } else { "multiply_interval" }, result, behaviour)))
}

fn sum(call: &Invocation, sign: i128) -> Result<ArrayRef> {
    call.try_map(|(left, right): (Span, Span)| {
        let add = |left: i64, right: i64| i128::from(left) + sign * i128::from(right);
        let total = [add(left.months, right.months), add(left.days, right.days), add(left.micros, right.micros)];
        call.mode.require(Span::fitting(total, call.result), overflow)
    })
}

/// The arguments count `units`. They are integers, but for the seconds.
fn assemble(call: &Invocation, units: &[(i64, i64, i64)]) -> Result<ArrayRef> {
    let mut totals = vec![[0_i128; 3]; call.rows];
    for (index, &(months, days, micros)) in units.iter().enumerate() {
        let mut add = |count: &dyn Fn(usize) -> Option<i128>| {
            for (row, total) in totals.iter_mut().enumerate() {
                let count = count(row).unwrap_or_default();
                total.iter_mut().zip([months, days, micros]).for_each(|(sum, size)| *sum += count * i128::from(size));
            }
        };
        if call.types[index] == T::Int {
            let counts = call.reader::<i32>(index)?;
            add(&|row| counts.get(row).map(i128::from));
        } else {
            let counts = call.reader::<i128>(index)?;
            add(&|row| counts.get(row));
        }
    }
    let nulls = call.nulls();
    call.generate(|row| match &nulls {
        Some(nulls) if nulls.is_null(row) => Ok(None),
        _ => call.mode.require(Span::fitting(totals[row], call.result), too_long),
    })
}

fn scaled(call: &Invocation, op: ArithmeticOp) -> Result<ArrayRef> {
    let divides = op == ArithmeticOp::Divide;
    let by_zero =
        || call.mode.fail(|| DIVIDED_BY_ZERO.error("An interval is divided by zero. `try_divide` gives NULL instead."));
    let in_units = |count: i128| {
        Span::fitting(if *call.result == YEAR_TO_MONTH { [count, 0, 0] } else { [0, 0, count] }, call.result)
    };
    if call.types[1].is_decimal() {
        let exact = Operation::new(op, 0, call.scale(1), 0);
        return call.try_map(|(span, factor): (Span, i128)| match factor {
            0 if divides => by_zero(),
            _ => call.mode.require(exact.apply(span.count().into(), factor).and_then(in_units), overflow),
        });
    }
    call.try_map(|(span, factor): (Span, f64)| {
        let apply = |value: i64| if divides { value as f64 / factor } else { value as f64 * factor };
        let result = match call.result {
            _ if divides && factor == 0.0 => return by_zero(),
            T::CalendarInterval => {
                let [months, days, micros] = [span.months, span.days, span.micros].map(apply);
                let micros = (micros + days.fract() * MICROS_PER_DAY as f64 + 0.5).floor();
                Span::fitting([months as i128, days as i128, micros as i128], call.result)
            }
            _ => Some(apply(span.count()))
                .filter(|real| real.is_finite())
                .and_then(|real| in_units(real.round() as i128)),
        };
        call.mode.require(result, too_long)
    })
}
