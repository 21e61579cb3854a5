//! Comparisons and logic.

use fulmen_common::{DataType as T, Result};
use fulmen_plan::CompareOp::{self, Eq, Gt, GtEq, Lt, LtEq, NotEq, NullSafeEq};
use fulmen_plan::{Expr, ExprKind};
use itertools::Itertools;

use super::arithmetic::different_types;
use crate::call::Call;
use crate::coercion::{BOOLEAN, operand_types, wider_of_two};
use crate::collation::compare_by_keys;
use crate::errors::{mismatch, quoted};
use crate::fold;
use crate::registry::{MANY, Registry};

pub fn register(registry: &mut Registry) {
    let operators = [
        ("== =", Eq),
        ("!= <>", NotEq),
        ("<=> equal_null", NullSafeEq),
        ("<", Lt),
        ("<=", LtEq),
        (">", Gt),
        (">=", GtEq),
    ];
    for (names, op) in operators {
        registry.rule(names, 2..=2, move |call| compare(op, call));
    }
    registry.rule("and", 2..=MANY, |call| conditions(call).map(Expr::and));
    registry.rule("or", 2..=MANY, |call| conditions(call).map(Expr::or));
    registry.rule("not !", 1..=1, |call| call.expecting(&[BOOLEAN])?.take().map(|[input]| input.negated()));
    registry.rule("isnull", 1..=1, |mut call| call.take().map(|[input]| input.is_null()));
    registry.rule("isnotnull", 1..=1, |mut call| call.take().map(|[input]| input.is_not_null()));
    registry.rule("between", 3..=3, |mut call| {
        let copy = call.repeat(0)?;
        let [input, low, high] = call.take()?;
        Ok(Expr::and([compare(GtEq, call.with([input, low]))?, compare(LtEq, call.with([copy, high]))?]))
    });
    registry.rule("in", 1..=MANY, in_list);
}

pub fn compare(op: CompareOp, mut call: Call) -> Result<Expr> {
    call.share_collation(0..2)?;
    let is_equality = matches!(op, Eq | NotEq | NullSafeEq);
    let common = match (call.data_type(0), call.data_type(1)) {
        (T::Boolean, number) | (number, T::Boolean) if number.is_numeric() && is_equality && !call.typer.ansi => {
            Some(number.clone())
        }
        (left, right) => operand_types(call.typer, &call.args[0], &call.args[1], true)
            .and_then(|(left, right)| wider_of_two(call.typer, &left, &right, false))
            .or_else(|| same_but_for_names(left, right)),
    };
    let common = common.ok_or_else(|| different_types(&call))?;
    (0..2).for_each(|index| call.convert(index, &common));
    call.require_order(0)?;
    call.take().and_then(|[left, right]| by_keys(Expr::compare(op, left, right)))
}

fn by_keys(mut test: Expr) -> Result<Expr> {
    compare_by_keys(&mut test).map(|()| test)
}

/// Structs compare by position, so their fields' names may differ.
fn same_but_for_names(left: &T, right: &T) -> Option<T> {
    match (left, right) {
        (T::Struct(left), T::Struct(right)) if left.len() == right.len() => {
            let fields = left.iter().zip(&**right).map(|(left, right)| {
                let data_type = same_but_for_names(&left.data_type, &right.data_type)?;
                Some(fulmen_common::Field::new(left.name.clone(), data_type, true))
            });
            fields.collect::<Option<_>>().map(T::Struct)
        }
        (T::Array { element: left, .. }, T::Array { element: right, .. }) => {
            same_but_for_names(left, right).map(|element| T::Array { element: element.into(), contains_null: true })
        }
        _ => (left == right).then(|| left.clone()),
    }
}

fn conditions(call: Call) -> Result<Vec<Expr>> {
    let with_string = call.typer.ansi && call.types().any(T::is_string) && call.types().any(T::is_numeric);
    if with_string || (call.types().all_equal() && !matches!(call.data_type(0), T::Boolean | T::Null)) {
        let message = format!("`{}` takes booleans, not {}.", call.name, quoted(call.types()));
        return Err(mismatch("BINARY_OP_WRONG_TYPE", message));
    }
    if call.types().any(|given| BOOLEAN.target(call.typer, given).is_none()) {
        return Err(different_types(&call));
    }
    Ok(call.expecting(&[BOOLEAN])?.args)
}

fn in_list(mut call: Call) -> Result<Expr> {
    let shape = call.types().try_fold(call.data_type(0).clone(), |all, next| same_but_for_names(&all, next));
    if let Some(common) = shape {
        (0..call.args.len()).for_each(|index| call.convert(index, &common));
    }
    call.unify(0..call.args.len(), true)?;
    call.require_order(0)?;
    let nullable = call.args.iter().any(|arg| arg.nullable);
    let (mut values, mut tests) = (Vec::new(), Vec::new());
    for item in call.args.split_off(1) {
        match fold(&item) {
            Ok(Some(value)) if !crate::reads_occasion(&item) => values.push(value),
            _ => tests.push(Expr::compare(Eq, call.repeat(0)?, item)),
        }
    }
    let [input] = call.take()?;
    let listed = (!values.is_empty())
        .then(|| Expr::new(ExprKind::InList { input: input.into(), values: values.into() }, T::Boolean, nullable));
    listed.into_iter().chain(tests).map(by_keys).collect::<Result<Vec<_>>>().map(Expr::or)
}
