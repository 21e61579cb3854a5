//! Functions that choose among their arguments.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_null, or_kleene};
use fulmen_common::{DataType as T, Result};
use fulmen_plan::{CompareOp, Expr, ExprKind, OrFulmen, kernels};
use itertools::Itertools;

use super::comparison::compare;
use crate::call::{Behaviour, Call, choose, int};
use crate::coercion::Param;
use crate::collation::key_array;
use crate::kernel::Invocation;
use crate::registry::{MANY, Registry};

pub fn register(registry: &mut Registry) {
    registry.rule("when", 2..=MANY, case);
    registry.rule("if", 3..=3, case);
    registry.rule("coalesce", 1..=MANY, coalesce);
    registry.rule("nvl ifnull", 2..=2, coalesce);
    registry.rule("zeroifnull", 1..=1, |mut call| call.take().and_then(|[input]| coalesce(call.with([input, int(0)]))));
    registry.rule("nvl2", 3..=3, |mut call| {
        let [tested, present, absent] = call.take()?;
        case(call.with([tested.is_not_null(), present, absent]))
    });
    registry.rule("nullif", 2..=2, null_if);
    registry.rule("nullifzero", 1..=1, |mut call| call.take().and_then(|[input]| null_if(call.with([input, int(0)]))));

    registry.rule("nanvl", 2..=2, |call| {
        let mut call = call.expecting(&[Param::OneOf(&[T::Double, T::Float])])?;
        call.unify(0..2, false)?;
        let is_nan = call.typer.call("isnan", vec![call.repeat(0)?])?;
        call.take().map(|[value, replacement]| choose(is_nan, replacement, value))
    });

    registry.rule("greatest least", 2..=MANY, |mut call| {
        let result = call.unify(0..call.args.len(), false)?;
        call.require_order(0)?;
        let (name, nullable) = (call.name, call.args.iter().all(|arg| arg.nullable));
        Ok(call.finish(name, result, Behaviour::HandlesNulls { nullable, fallible: false }))
    });
    registry.kernel("greatest", |call| extreme(call, CompareOp::Gt));
    registry.kernel("least", |call| extreme(call, CompareOp::Lt));
}

fn case(mut call: Call) -> Result<Expr> {
    if call.args.len().is_multiple_of(2) {
        call.args.push(Expr::null(T::Null));
    }
    let last = call.args.len() - 1;
    for index in (0..last).step_by(2) {
        match call.data_type(index) {
            T::Boolean => {}
            T::Null if call.name == "if" => call.convert(index, &T::Boolean),
            _ => return Err(call.unexpected(index, "\"BOOLEAN\"")),
        }
    }
    let values = (1..last).step_by(2).chain([last]);
    let result = call.unify(values.clone(), true)?;
    let nullable = values.into_iter().any(|index| call.args[index].nullable);
    let otherwise = call.args.remove(last).into();
    Ok(Expr::new(ExprKind::Case { branches: call.args.into_iter().tuples().collect(), otherwise }, result, nullable))
}

fn coalesce(mut call: Call) -> Result<Expr> {
    let result = call.unify(0..call.args.len(), true)?;
    let nullable = call.args.iter().all(|arg| arg.nullable);
    Ok(Expr::new(ExprKind::Coalesce(call.args), result, nullable))
}

fn null_if(call: Call) -> Result<Expr> {
    let value = call.repeat(0)?;
    Ok(choose(compare(CompareOp::Eq, call)?, Expr::null(value.data_type.clone()), value))
}

/// Skips nulls. Of equal values, the first stays.
fn extreme(call: &Invocation, op: CompareOp) -> Result<ArrayRef> {
    let columns = call.columns()?;
    columns[1..].iter().try_fold(columns[0].clone(), |best, next| {
        let better = kernels::compare(op, &key_array(next, call.result)?, &key_array(&best, call.result)?, call.rows)?;
        let replace = or_kleene(better.as_boolean(), &is_null(&best).or_fulmen()?).or_fulmen()?;
        zip(&replace, next, &best).or_fulmen()
    })
}
