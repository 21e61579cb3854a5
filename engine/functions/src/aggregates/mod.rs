//! Aggregate functions: expressions over the few that plans know, and over the library's own accumulators.

pub mod accumulator;
mod cardinality;
mod choices;
mod collect;
mod count_min;
pub mod fold;
mod gather;
mod histogram;
mod java_random;
mod moments;
mod owners;
mod pandas;
mod parked;
mod percentiles;
mod quantiles;
mod reductions;
pub mod set_order;

use std::fmt::Display;

use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType as T, Error, MAX_DECIMAL_PRECISION, Result};
use fulmen_plan::AggregateFunction::{Count, First, Library, Max, Min, Sum};
use fulmen_plan::kernels::decimal;
use fulmen_plan::{
    AggregateCall, AggregateFunction, ArithmeticOp, Column, EvalMode, Expr, Form, Function, Lambda, Value,
};

use crate::call::{Behaviour, Call, choose, nullable};
use crate::coercion::{ANY, BOOLEAN, Param, bounded_decimal, family, is_ansi_interval};
use crate::errors::{UNSUPPORTED_CLAUSE, mismatch};
use crate::registry::{self, Arity, MANY, Registry, Rule};
use crate::scalars::arithmetic::operation;
use crate::{Aggregation, Modifiers, Typer};

pub type AggregateRule = fn(Call, &mut Calls) -> Result<Expr>;

const SUMMABLE: Param =
    family("a number or an interval", |given| given.is_numeric() || is_ansi_interval(given), Some(T::Double));
/// The functions that take `IGNORE NULLS`.
const NULL_AWARE: &str = "first first_value any_value last last_value collect_list array_agg collect_set collect_union";
/// The functions that take `WITHIN GROUP`.
const ORDERED: &str = "listagg string_agg mode percentile_cont percentile_disc";
/// The accumulators that need all their rows in one place.
const WHOLE: &str = "collect_list collect_set collect_union listagg last best mode modes percentile ewm null_index";
/// The accumulators that no value makes fail.
const INFALLIBLE: &str = "stddev variance skewness kurtosis covariance corr regr_slope regr_intercept regr_r2 regr_sxx \
    regr_syy regr_sxy bit_and bit_or bit_xor product last best mode approx_count_distinct percentile_approx";
/// Spark averages decimals as doubles when the result has at most this many digits.
const MAX_DOUBLE_DIGITS: u8 = 15;

/// Collects the calls that one function needs.
pub struct Calls {
    modifiers: Modifiers,
    calls: Vec<AggregateCall>,
}

impl Calls {
    /// Adds a call, and returns its result.
    pub fn add(&mut self, function: AggregateFunction, args: Vec<Expr>, result: T) -> Expr {
        let column = Column::new(function.to_string(), result, function != Count);
        let distinct = self.modifiers.distinct && !matches!(function, Min | Max);
        let result = column.expr();
        self.calls.push(AggregateCall { column, function, args, distinct, filter: self.modifiers.filter.clone() });
        result
    }

    /// Calls an accumulator. Its `constants` travel as lambdas without parameters, where no rewrite can touch them.
    pub fn library(&mut self, name: &str, args: Vec<Expr>, constants: impl Into<Vec<Value>>, result: T) -> Expr {
        let constant = |value| Lambda { parameters: Vec::new(), body: Expr::literal(value, T::Null) };
        let function = Function {
            lambdas: constants.into().into_iter().map(constant).collect(),
            name: name.into(),
            mode: EvalMode::Legacy,
            time_zone: None,
            deterministic: true,
            propagates_null: false,
            fallible: !is_among(INFALLIBLE, name),
        };
        self.add(Library(if is_among(WHOLE, name) { Form::Whole.apply(&function) } else { function }), args, result)
    }

    /// As [`Self::library`], for an accumulator that has a result even for no rows.
    pub fn never_null(&mut self, name: &str, args: Vec<Expr>, constants: impl Into<Vec<Value>>, result: T) -> Expr {
        let result = self.library(name, args, constants, result);
        self.calls.last_mut().into_iter().for_each(|call| call.column.nullable = false);
        Expr { nullable: false, ..result }
    }
}

impl Registry {
    pub fn aggregate(&mut self, names: &'static str, arity: Arity, rule: AggregateRule) {
        self.add(names, arity, Rule::Aggregate(rule));
    }
}

pub fn resolve(typer: &Typer, name: &str, args: Vec<Expr>, modifiers: Modifiers) -> Result<Aggregation> {
    let (Rule::Aggregate(rule), call) = registry::lookup(typer, name, args)? else {
        return Err(Error::internal(format_args!("`{name}` is not an aggregate function")));
    };
    check_clauses(call.name, &modifiers)?;
    let mut calls = Calls { modifiers, calls: Vec::new() };
    let result = rule(call, &mut calls)?;
    Ok(Aggregation { calls: calls.calls, result })
}

pub fn check_clauses(name: &str, modifiers: &Modifiers) -> Result<()> {
    if modifiers.ignore_nulls && !is_among(NULL_AWARE, name) && !is_among("lead lag nth_value", name) {
        return Err(UNSUPPORTED_CLAUSE.error(format!("`{name}` does not take IGNORE NULLS.")));
    }
    if !modifiers.order_by.is_empty() && !is_among(ORDERED, name) {
        return Err(UNSUPPORTED_CLAUSE.error(format!("`{name}` does not take WITHIN GROUP.")));
    }
    Ok(())
}

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

fn within_group(subclass: &str, message: impl Into<String>) -> Error {
    let name = format!("INVALID_WITHIN_GROUP_EXPRESSION.{subclass}").into();
    Condition { name, sqlstate: "42K0K".into(), kind: Analysis }.error(message)
}

pub fn out_of_range(call: &Call, index: usize, range: impl Display) -> Error {
    mismatch("VALUE_OUT_OF_RANGE", format!("Argument {} of `{}` must be {range}.", index + 1, call.name))
}

pub fn register(registry: &mut Registry) {
    let families = [
        cardinality::register,
        choices::register,
        collect::register,
        count_min::register,
        histogram::register,
        moments::register,
        pandas::register,
        percentiles::register,
        quantiles::register,
        reductions::register,
    ];
    families.into_iter().for_each(|register| register(registry));

    let mut add = |names, arity: Arity, rule: AggregateRule| registry.aggregate(names, arity, rule);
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
    add("sum try_sum", 1..=1, |call, calls| Ok(sum(summable(call)?, calls)));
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

/// A timestamp counts as its seconds.
fn summable(mut call: Call) -> Result<Call> {
    if *call.data_type(0) == T::Timestamp {
        call.convert(0, &T::Double);
    }
    call.expecting(&[SUMMABLE])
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
    let mut call = summable(call)?;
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
