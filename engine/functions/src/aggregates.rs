//! Aggregate functions, most of them as expressions over the few that plans know.

use datafusion::functions_aggregate::{bit_and_or_xor, covariance, first_last, regr, stddev, variance};
use fulmen_common::{DataType as T, Error, MAX_DECIMAL_PRECISION, Result};
use fulmen_plan::AggregateFunction::{Count, First, Library, Max, Min, Sum};
use fulmen_plan::kernels::decimal;
use fulmen_plan::{AggregateCall, AggregateFunction, ArithmeticOp, Column, CompareOp, EvalMode, Expr, Function, Value};

use crate::call::{Behaviour, Call, choose, nullable};
use crate::coercion::{ANY, BOOLEAN, DOUBLE, INTEGRAL, Param, bounded_decimal, family, is_ansi_interval};
use crate::errors::UNSUPPORTED_CLAUSE;
use crate::registry::{self, Accumulator, Arity, MANY, Registry, Rule};
use crate::scalars::arithmetic::operation;
use crate::{Aggregation, Modifiers, Typer};

pub type AggregateRule = fn(Call, &mut Calls) -> Result<Expr>;

const SUMMABLE: Param =
    family("a number or an interval", |given| given.is_numeric() || is_ansi_interval(given), Some(T::Double));
/// The functions that take `IGNORE NULLS`.
const POSITIONAL: &[&str] = &["first", "first_value", "any_value", "last", "last_value"];
/// Spark averages decimals as doubles when the result has at most this many digits.
const MAX_DOUBLE_DIGITS: u8 = 15;

/// Collects the calls that one function needs.
pub struct Calls {
    modifiers: Modifiers,
    calls: Vec<AggregateCall>,
}

impl Calls {
    /// Adds a call, and returns its result.
    fn add(&mut self, function: AggregateFunction, args: Vec<Expr>, result: T) -> Expr {
        let column = Column::new(function.to_string(), result, function != Count);
        let distinct = self.modifiers.distinct && !matches!(function, Min | Max);
        let result = column.expr();
        self.calls.push(AggregateCall { column, function, args, distinct, filter: self.modifiers.filter.clone() });
        result
    }

    fn library(&mut self, name: &str, args: Vec<Expr>, result: T) -> Expr {
        let function = Function {
            lambdas: Vec::new(),
            name: name.into(),
            mode: EvalMode::Legacy,
            time_zone: None,
            deterministic: true,
            propagates_null: false,
            fallible: false,
        };
        self.add(Library(function), args, result)
    }
}

pub fn resolve(typer: &Typer, name: &str, args: Vec<Expr>, modifiers: Modifiers) -> Result<Aggregation> {
    let (Rule::Aggregate(rule), call) = registry::lookup(typer, name, args)? else {
        return Err(Error::internal(format_args!("`{name}` is not an aggregate function")));
    };
    if modifiers.ignore_nulls && !POSITIONAL.contains(&call.name) {
        return Err(UNSUPPORTED_CLAUSE.error(format!("`{name}` does not take IGNORE NULLS.")));
    }
    let mut calls = Calls { modifiers, calls: Vec::new() };
    let result = rule(call, &mut calls)?;
    Ok(Aggregation { calls: calls.calls, result })
}

pub fn register(registry: &mut Registry) {
    let mut add = |names, arity: Arity, rule: AggregateRule| registry.add(names, arity, Rule::Aggregate(rule));
    add("count", 1..=MANY, |mut call, calls| {
        if !calls.modifiers.distinct {
            call.args.retain(|arg| arg.as_literal().is_none_or(Value::is_null));
        }
        Ok(calls.add(Count, call.args, T::Long))
    });
    add("count_if", 1..=1, |call, calls| {
        let [condition] = call.expecting(&[BOOLEAN])?.take()?;
        Ok(calls.add(Count, vec![choose(condition, Expr::long(1), Expr::null(T::Long))], T::Long))
    });
    add("sum try_sum", 1..=1, |call, calls| Ok(sum(call.expecting(&[SUMMABLE])?, calls)));
    add("avg mean try_avg", 1..=1, average);
    add("min", 1..=1, |call, calls| extreme(call, calls, Min));
    add("max", 1..=1, |call, calls| extreme(call, calls, Max));
    add("bool_and every", 1..=1, |call, calls| extreme(call.expecting(&[BOOLEAN])?, calls, Min));
    add("bool_or any some", 1..=1, |call, calls| extreme(call.expecting(&[BOOLEAN])?, calls, Max));
    add("first first_value any_value", 1..=2, |call, calls| {
        let (value, ignore_nulls) = positional(call, &calls.modifiers)?;
        let result = value.data_type.clone();
        Ok(calls.add(First { ignore_nulls }, vec![value], result))
    });
    add("last last_value", 1..=2, |call, calls| {
        let (value, ignore_nulls) = positional(call, &calls.modifiers)?;
        if ignore_nulls {
            let filter = calls.modifiers.filter.take();
            calls.modifiers.filter = Some(Expr::and(filter.into_iter().chain([value.clone().is_not_null()])));
        }
        let result = value.data_type.clone();
        Ok(calls.library("last", vec![value], result))
    });
    add("bit_and bit_or bit_xor", 1..=1, |call, calls| {
        let call = call.expecting(&[INTEGRAL])?;
        let result = call.data_type(0).clone();
        let bits = calls.library(call.name, call.args.clone(), result.clone());
        if call.name != "bit_xor" {
            return Ok(bits);
        }
        // DataFusion's accumulator gives zero for no values.
        let any = Expr::compare(CompareOp::Gt, calls.add(Count, call.args, T::Long), Expr::long(0));
        Ok(choose(any, bits, Expr::null(result)))
    });
    add("stddev_samp stddev std", 1..=1, |call, calls| statistic("stddev_samp", call, calls));
    add("var_samp variance", 1..=1, |call, calls| statistic("var_samp", call, calls));
    add("stddev_pop var_pop", 1..=1, |call, calls| statistic(call.name, call, calls));
    add("corr", 2..=2, correlation);
    add("covar_samp covar_pop", 2..=2, |call, calls| statistic(call.name, call, calls));
    add("regr_slope regr_intercept regr_sxx regr_syy regr_sxy", 2..=2, |call, calls| statistic(call.name, call, calls));
    add("regr_count", 2..=2, |call, calls| Ok(calls.add(Count, call.expecting(&[DOUBLE])?.args, T::Long)));

    let accumulators: [(_, Accumulator); _] = [
        ("last", first_last::last_value_udaf),
        ("bit_and", bit_and_or_xor::bit_and_udaf),
        ("bit_or", bit_and_or_xor::bit_or_udaf),
        ("bit_xor", bit_and_or_xor::bit_xor_udaf),
        ("stddev_samp", stddev::stddev_udaf),
        ("stddev_pop", stddev::stddev_pop_udaf),
        ("var_samp", variance::var_samp_udaf),
        ("var_pop", variance::var_pop_udaf),
        ("covar_samp", covariance::covar_samp_udaf),
        ("covar_pop", covariance::covar_pop_udaf),
        ("regr_slope", regr::regr_slope_udaf),
        ("regr_intercept", regr::regr_intercept_udaf),
        ("regr_sxx", regr::regr_sxx_udaf),
        ("regr_syy", regr::regr_syy_udaf),
        ("regr_sxy", regr::regr_sxy_udaf),
    ];
    accumulators.into_iter().for_each(|(name, accumulator)| registry.accumulator(name, accumulator));

    registry.kernel("average_as_double", |call| {
        let (unit, scale) = (decimal::pow10(call.scale(0)) as f64, call.scale(0) + 4);
        call.try_map(|(sum, count): (i128, i64)| Ok(decimal::from_f64(sum as f64 / count as f64 / unit, scale)))
    });
}

/// The value of `first` or `last`, and whether nulls are skipped.
pub fn positional(call: Call, modifiers: &Modifiers) -> Result<(Expr, bool)> {
    let mut call = call.expecting(&[ANY, Param::Optional(Expr::boolean(false))])?;
    let ignore_nulls = modifiers.ignore_nulls || call.constant(1)? == Value::Boolean(true);
    Ok((call.args.swap_remove(0), ignore_nulls))
}

fn extreme(call: Call, calls: &mut Calls, function: AggregateFunction) -> Result<Expr> {
    call.require_order(0)?;
    let result = call.data_type(0).clone();
    Ok(calls.add(function, call.args, result))
}

fn statistic(name: &str, call: Call, calls: &mut Calls) -> Result<Expr> {
    Ok(calls.library(name, call.expecting(&[DOUBLE])?.args, T::Double))
}

/// DataFusion's grouped `corr` subtracts sums of squares, which loses all digits of values far from zero.
fn correlation(call: Call, calls: &mut Calls) -> Result<Expr> {
    let call = call.expecting(&[DOUBLE])?;
    let [xy, xx, yy] =
        ["regr_sxy", "regr_sxx", "regr_syy"].map(|name| calls.library(name, call.args.clone(), T::Double));
    let spread =
        call.typer.call("sqrt", vec![operation(ArithmeticOp::Multiply, xx, yy, T::Double, EvalMode::Legacy)])?;
    Ok(operation(ArithmeticOp::Divide, xy, spread, T::Double, EvalMode::Legacy))
}

fn sum(mut call: Call, calls: &mut Calls) -> Expr {
    let (result, mode) = match call.data_type(0) {
        T::Decimal(precision, scale) => (bounded_decimal(precision + 10, *scale), call.mode),
        T::Float | T::Double => (T::Double, EvalMode::Legacy),
        integral if integral.is_integral() => (T::Long, call.mode),
        interval => (interval.clone(), if call.mode == EvalMode::Try { EvalMode::Try } else { EvalMode::Ansi }),
    };
    if !result.is_decimal() {
        call.convert(0, &result);
    }
    calls.add(Sum(mode), call.args, result)
}

fn average(call: Call, calls: &mut Calls) -> Result<Expr> {
    let mut call = call.expecting(&[SUMMABLE])?;
    let input = call.data_type(0).clone();
    if input.is_numeric() && !input.is_decimal() && !calls.modifiers.distinct {
        call.convert(0, &T::Double);
    }
    // Distinct values are told apart before they are rounded to doubles.
    let total = sum(call.clone(), calls);
    let count = calls.add(Count, call.args.clone(), T::Long);
    let typer = call.typer;
    let divide = |total, count, result, mode| nullable(operation(ArithmeticOp::Divide, total, count, result, mode));
    Ok(match input {
        T::Decimal(precision, scale) if precision + 4 <= MAX_DOUBLE_DIGITS => call.with([total, count]).finish(
            "average_as_double",
            T::Decimal(precision + 4, scale + 4),
            Behaviour::Partial,
        ),
        T::Decimal(precision, scale) => {
            let mode = if precision + 4 > MAX_DECIMAL_PRECISION { call.mode } else { EvalMode::Legacy };
            divide(total, typer.coerce(count, &T::Decimal(20, 0)), bounded_decimal(precision + 4, scale + 4), mode)
        }
        _ if input.is_numeric() => {
            divide(typer.coerce(total, &T::Double), typer.coerce(count, &T::Double), T::Double, EvalMode::Legacy)
        }
        _ => typer.call("try_divide", vec![total, count])?,
    })
}
