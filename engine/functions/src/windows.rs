//! Window functions, and aggregates over windows.

use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType as T, Error, Result};
use fulmen_plan::WindowFunction::{
    Aggregate, CumeDist, DenseRank, Last, Nth, Ntile, Offset, PercentRank, Rank, RowNumber,
};
use fulmen_plan::{AggregateCall, Column, Expr, Frame, Value, WindowCall, WindowFunction};

use crate::call::{Call, choose, int};
use crate::coercion::{ANY, INT, Param};
use crate::errors::{UNSUPPORTED_CLAUSE, mismatch};
use crate::registry::{self, Arity, MANY, Registry, Rule};
use crate::{Modifiers, Typer, Windowing, aggregates};

const DISTINCT_UNSUPPORTED: Condition = Condition::new("DISTINCT_WINDOW_FUNCTION_UNSUPPORTED", "0A000", Analysis);

/// Takes the call and whether it ignores nulls.
pub type WindowRule = fn(Call, bool) -> Result<Typed>;

pub struct Typed {
    function: WindowFunction,
    args: Vec<Expr>,
    data_type: T,
    nullable: bool,
}

pub fn register(registry: &mut Registry) {
    let mut add = |names, arity: Arity, rule: WindowRule| registry.add(names, arity, Rule::Window(rule));
    add("row_number", 0..=0, |_, _| ranking(RowNumber, T::Int));
    // Spark ignores the arguments of these three.
    add("rank", 0..=MANY, |_, _| ranking(Rank, T::Int));
    add("dense_rank", 0..=MANY, |_, _| ranking(DenseRank, T::Int));
    add("percent_rank", 0..=MANY, |_, _| ranking(PercentRank, T::Double));
    add("cume_dist", 0..=0, |_, _| ranking(CumeDist, T::Double));
    add("ntile", 0..=1, |call, _| ranking(Ntile(positive(&call.expecting(&[Param::Optional(int(1))])?, 0)?), T::Int));
    add("lead lag", 1..=3, offset);
    add("nth_value", 2..=2, |call, ignore_nulls| {
        let mut call = call.expecting(&[ANY, INT])?;
        let position = positive(&call, 1)?;
        Ok(pick(Nth { position, ignore_nulls }, call.args.swap_remove(0)))
    });
}

pub fn resolve(typer: &Typer, name: &str, args: Vec<Expr>, modifiers: Modifiers, frame: &Frame) -> Result<Windowing> {
    if modifiers.distinct {
        return Err(DISTINCT_UNSUPPORTED.error(format!("`{name}` cannot be DISTINCT over a window.")));
    }
    let (rule, call) = registry::lookup(typer, name, args)?;
    let name = call.name;
    let typed = match (rule, name) {
        (Rule::Window(_), _) if modifiers.filter.is_some() => {
            return Err(UNSUPPORTED_CLAUSE.error(format!("`{name}` does not take FILTER.")));
        }
        (Rule::Window(_), _) if modifiers.ignore_nulls && !matches!(name, "lead" | "lag" | "nth_value") => {
            return Err(UNSUPPORTED_CLAUSE.error(format!("`{name}` does not take IGNORE NULLS.")));
        }
        (Rule::Window(rule), _) => rule(call, modifiers.ignore_nulls)?,
        (_, "first" | "first_value" | "any_value" | "last" | "last_value") => {
            if modifiers.filter.is_some() {
                return Err(Error::unsupported(format_args!("`{name}` with FILTER over a window")));
            }
            let (value, ignore_nulls) = aggregates::positional(call, &modifiers)?;
            pick(
                if name.starts_with("last") { Last { ignore_nulls } } else { Nth { position: 1, ignore_nulls } },
                value,
            )
        }
        _ => {
            let aggregation = aggregates::resolve(typer, name, call.args, modifiers)?;
            let calls = aggregation.calls.into_iter().map(|call| over_frame(call, frame)).collect();
            return Ok(Windowing { calls, result: aggregation.result });
        }
    };
    let column = Column::new(name, typed.data_type, typed.nullable);
    let result = column.expr();
    let call = WindowCall { column, function: typed.function, args: typed.args, frame: frame.clone() };
    Ok(Windowing { calls: vec![call], result })
}

/// These aggregates all skip nulls, so a filter becomes a null argument.
fn over_frame(call: AggregateCall, frame: &Frame) -> WindowCall {
    let AggregateCall { column, function, mut args, filter, .. } = call;
    if let Some(filter) = filter {
        args.extend(args.is_empty().then(|| Expr::long(1)));
        let guarded = |arg: Expr| choose(filter.clone(), arg.clone(), Expr::null(arg.data_type));
        args = args.into_iter().map(guarded).collect();
    }
    WindowCall { column, function: Aggregate(function), args, frame: frame.clone() }
}

fn ranking(function: WindowFunction, data_type: T) -> Result<Typed> {
    Ok(Typed { function, args: Vec::new(), data_type, nullable: false })
}

fn pick(function: WindowFunction, value: Expr) -> Typed {
    Typed { function, data_type: value.data_type.clone(), args: vec![value], nullable: true }
}

fn positive(call: &Call, index: usize) -> Result<u32> {
    match call.constant(index)? {
        Value::Integer(count @ 1..) => Ok(count as u32),
        _ => {
            Err(mismatch("VALUE_OUT_OF_RANGE", format!("Argument {} of `{}` must be positive.", index + 1, call.name)))
        }
    }
}

fn offset(call: Call, ignore_nulls: bool) -> Result<Typed> {
    let data_type = call.data_type(0).clone();
    let mut call = call.expecting(&[ANY, Param::Optional(int(1)), Param::Optional(Expr::null(data_type.clone()))])?;
    let Value::Integer(rows) = call.constant(1)? else { return Err(call.unexpected(1, "a number of rows")) };
    let function = Offset { offset: if call.name == "lag" { -rows } else { rows }, ignore_nulls };
    call.args.remove(1);
    Ok(Typed { function, nullable: call.args.iter().any(|arg| arg.nullable), args: call.args, data_type })
}
