//! Window functions, and aggregates over windows.

use fulmen_common::ErrorKind::{Analysis, Runtime};
use fulmen_common::{Condition, DataType as T, Field, Result};
use fulmen_plan::WindowFunction::{
    Aggregate, CumeDist, DenseRank, Last, Nth, Ntile, Offset, PercentRank, Rank, RowNumber,
};
use fulmen_plan::{AggregateCall, AggregateFunction, Column, Expr, Form, Frame, Value, WindowCall, WindowFunction};

use crate::call::{Call, choose, int, nullable};
use crate::coercion::{ANY, ANY_TIMESTAMP, BOOLEAN, INT, Param, family};
use crate::errors::UNSUPPORTED_CLAUSE;
use crate::registry::{self, Arity, MANY, Registry, Rule};
use crate::scalars::nested::field_at;
use crate::{Modifiers, Typer, Windowing, aggregates};

const DISTINCT_UNSUPPORTED: Condition = Condition::new("DISTINCT_WINDOW_FUNCTION_UNSUPPORTED", "0A000", Analysis);
const NEGATIVE_COUNTER: Condition = Condition::new("COUNTER_DIFF_NEGATIVE_COUNTER_VALUE", "22003", Runtime);
const START_DECREASED: Condition = Condition::new("COUNTER_DIFF_START_TIME_DECREASED", "22023", Runtime);

const COUNTER: Param = family("a number", T::is_numeric, Some(T::Double));

pub type WindowRule = fn(Call, &mut Calls) -> Result<Expr>;

/// Collects the calls that one function needs.
pub struct Calls<'a> {
    ignore_nulls: bool,
    frame: &'a Frame,
    calls: Vec<WindowCall>,
}

impl Calls<'_> {
    /// Adds a call, and returns its result.
    fn add(&mut self, call: &Call, function: WindowFunction, args: Vec<Expr>, data_type: T, nullable: bool) -> Expr {
        let column = Column::new(call.name, data_type, nullable);
        let result = column.expr();
        self.calls.push(WindowCall { column, function, args, frame: self.frame.clone() });
        result
    }

    /// Removes the argument that says whether nulls are ignored, if it is there.
    fn take_null_flag(&mut self, call: &mut Call, index: usize) -> Result<()> {
        if index < call.args.len() {
            let Value::Boolean(flag) = call.constant(index)? else { return Err(call.unexpected(index, BOOLEAN)) };
            self.ignore_nulls |= flag;
            call.args.truncate(index);
        }
        Ok(())
    }

    fn rank(&mut self, call: &Call, function: WindowFunction, data_type: T) -> Result<Expr> {
        Ok(self.add(call, function, Vec::new(), data_type, false))
    }

    fn pick(&mut self, call: &Call, function: WindowFunction, value: Expr) -> Expr {
        let data_type = value.data_type.clone();
        self.add(call, function, vec![value], data_type, true)
    }
}

pub fn register(registry: &mut Registry) {
    let mut add = |names, arity: Arity, rule: WindowRule| registry.add(names, arity, Rule::Window(rule));
    add("row_number", 0..=0, |call, calls| calls.rank(&call, RowNumber, T::Int));
    // Spark ignores the arguments of these three.
    add("rank", 0..=MANY, |call, calls| calls.rank(&call, Rank, T::Int));
    add("dense_rank", 0..=MANY, |call, calls| calls.rank(&call, DenseRank, T::Int));
    add("percent_rank", 0..=MANY, |call, calls| calls.rank(&call, PercentRank, T::Double));
    add("cume_dist", 0..=0, |call, calls| calls.rank(&call, CumeDist, T::Double));
    add("ntile", 0..=1, |call, calls| {
        let call = call.expecting(&[Param::Optional(int(1))])?;
        calls.rank(&call, Ntile(positive(&call, 0)?), T::Int)
    });
    // PySpark sends `IGNORE NULLS` as a further argument.
    add("lead lag", 1..=4, offset);
    add("nth_value", 2..=3, |mut call, calls| {
        calls.take_null_flag(&mut call, 2)?;
        let mut call = call.expecting(&[ANY, INT])?;
        let (function, value) =
            (Nth { position: positive(&call, 1)?, ignore_nulls: calls.ignore_nulls }, call.args.swap_remove(0));
        Ok(calls.pick(&call, function, value))
    });
    add("counter_diff", 1..=2, counter_diff);
    registry.parameters("counter_diff", &[("value", None), ("start_time", Some(Expr::null(T::Null)))]);
}

pub fn resolve(typer: &Typer, name: &str, args: Vec<Expr>, modifiers: Modifiers, frame: &Frame) -> Result<Windowing> {
    let (rule, call) = registry::lookup(typer, name, args)?;
    let (name, is_distinct) = (call.name, modifiers.distinct);
    let mut calls = Calls { ignore_nulls: modifiers.ignore_nulls, frame, calls: Vec::new() };
    aggregates::check_clauses(name, &modifiers)?;
    let result = match (rule, name) {
        (Rule::Window(_), _) if modifiers.filter.is_some() || is_distinct => {
            return Err(UNSUPPORTED_CLAUSE.error(format!("`{name}` takes neither FILTER nor DISTINCT.")));
        }
        (Rule::Window(rule), _) => rule(call, &mut calls)?,
        (_, "first" | "first_value" | "any_value" | "last" | "last_value") => {
            first_or_last(call, modifiers, &mut calls)?
        }
        _ => {
            let aggregation = aggregates::resolve(typer, name, call.args, modifiers)?;
            calls.calls = aggregation.calls.into_iter().map(|call| over_frame(call, frame)).collect();
            aggregation.result
        }
    };
    if is_distinct {
        return Err(DISTINCT_UNSUPPORTED.error(format!("`{name}` cannot be DISTINCT over a window.")));
    }
    Ok(Windowing { calls: calls.calls, result })
}

/// `value` where the condition holds, and null elsewhere.
fn only_if(condition: Expr, value: Expr) -> Expr {
    let absent = Expr::null(value.data_type.clone());
    choose(condition, value, absent)
}

/// A filter makes the arguments null, which the plan's own aggregates skip. The library's also take it as an argument.
fn over_frame(call: AggregateCall, frame: &Frame) -> WindowCall {
    let AggregateCall { column, mut function, mut args, filter, .. } = call;
    if let Some(filter) = filter {
        args.extend(args.is_empty().then(|| Expr::long(1)));
        args = args.into_iter().map(|arg| only_if(filter.clone(), arg)).collect();
        if let AggregateFunction::Library(function) = &mut function {
            *function = Form::Filtered.apply(function);
            args.push(filter);
        }
    }
    WindowCall { column, function: Aggregate(function), args, frame: frame.clone() }
}

fn first_or_last(call: Call, modifiers: Modifiers, calls: &mut Calls) -> Result<Expr> {
    let function = |ignore_nulls| match call.name.starts_with("last") {
        true => Last { ignore_nulls },
        false => Nth { position: 1, ignore_nulls },
    };
    Ok(match (aggregates::positional(call.clone(), &modifiers)?, modifiers.filter) {
        ((value, ignore_nulls), None) => calls.pick(&call, function(ignore_nulls), value),
        ((value, true), Some(filter)) => calls.pick(&call, function(true), only_if(filter, value)),
        // In a struct, a null that passes the filter differs from a row that fails it.
        ((value, false), Some(filter)) => {
            let field = Field::new("value", value.data_type.clone(), true);
            let picked = calls.pick(&call, function(true), only_if(filter, call.typer.call("struct", vec![value])?));
            field_at(call.typer, picked, 0, &field)
        }
    })
}

fn positive(call: &Call, index: usize) -> Result<u32> {
    match call.constant(index)? {
        Value::Integer(count @ 1..) => Ok(count as u32),
        _ => Err(aggregates::out_of_range(call, index, "positive")),
    }
}

fn offset(mut call: Call, calls: &mut Calls) -> Result<Expr> {
    calls.take_null_flag(&mut call, 3)?;
    let data_type = call.data_type(0).clone();
    let mut call = call.expecting(&[ANY, Param::Optional(int(1)), Param::Optional(Expr::null(data_type.clone()))])?;
    let Value::Integer(rows) = call.constant(1)? else { return Err(call.unexpected(1, "a number of rows")) };
    let function = Offset { offset: if call.name == "lag" { -rows } else { rows }, ignore_nulls: calls.ignore_nulls };
    let [value, _, default] = call.take()?;
    let nullable = value.nullable || default.nullable;
    Ok(calls.add(&call, function, vec![value, default], data_type, nullable))
}

/// The rise since the last row that has a value; null if the counter fell or its start time advanced.
fn counter_diff(mut call: Call, calls: &mut Calls) -> Result<Expr> {
    if call.data_type(0).is_string() {
        return Err(call.unexpected(0, COUNTER));
    }
    call.args.resize(2, Expr::null(T::Null));
    let mut call = call.expecting(&[COUNTER, ANY_TIMESTAMP])?;
    let ([value, start], typer) = (call.take()?, call.typer);
    let reading = only_if(value.clone().is_not_null(), typer.call("struct", vec![value.clone(), start.clone()])?);
    let previous = calls.pick(&call, Offset { offset: -1, ignore_nulls: true }, reading);
    let [last_value, last_start] = [(0, &value), (1, &start)]
        .map(|(index, like)| field_at(typer, previous.clone(), index, &Field::new("", like.data_type.clone(), true)));
    let less = |left: &Expr, right: &Expr| typer.call("<", vec![left.clone(), right.clone()]);
    let (data_type, none) = (value.data_type.clone(), Expr::null(value.data_type.clone()));
    let branches = [
        [value.clone().is_null(), none.clone()],
        [less(&value, &int(0))?, typer.raise(NEGATIVE_COUNTER, "A counter cannot be negative.", data_type.clone())],
        [
            less(&start, &last_start)?,
            typer.raise(START_DECREASED, "A counter's start time went back.", data_type.clone()),
        ],
        [Expr::or([less(&last_start, &start)?, less(&value, &last_value)?]), none],
    ];
    let rise = typer.coerce(typer.call("-", vec![value, last_value])?, &data_type);
    typer.call("when", branches.into_iter().flatten().chain([rise]).collect()).map(nullable)
}
