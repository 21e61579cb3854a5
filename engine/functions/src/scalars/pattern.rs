//! `LIKE` and `ILIKE`.

use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType as T, Result};
use fulmen_plan::kernels::LikePattern;
use fulmen_plan::{Expr, ExprKind, Value};

use crate::call::Behaviour::Failing;
use crate::call::{Call, string};
use crate::coercion::{Param, STRING};
use crate::fold;
use crate::registry::Registry;

const INVALID_ESCAPE_CHAR: Condition = Condition::new("INVALID_ESCAPE_CHAR", "42604", Analysis);

pub fn register(registry: &mut Registry) {
    registry.rule("like", 2..=3, like);
    registry.rule("ilike", 2..=3, |mut call| {
        let escape = call.args.split_off(2);
        let lowered = std::mem::take(&mut call.args).into_iter().map(|arg| call.typer.call("lower", vec![arg]));
        like(call.with(lowered.chain(escape.into_iter().map(Ok)).collect::<Result<Vec<_>>>()?))
    });
    registry.kernel("like", |call| {
        let mut patterns = call.prepared(1);
        call.try_map(|(text, pattern, escape): (&str, &str, &str)| {
            let compile = || LikePattern::new(pattern, escape.chars().next().unwrap_or('\\'));
            Ok(Some(patterns.get(pattern, compile)?.matches(text)))
        })
    });
}

fn like(call: Call) -> Result<Expr> {
    let mut call = call.expecting(&[STRING, STRING, Param::Optional(string("\\"))])?;
    let escape = match fold(&call.args[2])? {
        Some(Value::String(escape)) => escape.parse::<char>().ok(),
        _ => None,
    };
    let escape = escape.ok_or_else(|| INVALID_ESCAPE_CHAR.error("The escape must be a constant of one character."))?;
    let Ok(Some(Value::String(pattern))) = fold(&call.args[1]) else {
        return Ok(call.finish("like", T::Boolean, Failing));
    };
    if LikePattern::new(&pattern, escape).is_err() {
        return Ok(call.finish("like", T::Boolean, Failing));
    }
    let (mut characters, mut standard) = (pattern.chars(), String::new());
    while let Some(character) = characters.next() {
        let literal = if character == escape { characters.next() } else { Some(character).filter(|&c| c == '\\') };
        standard.extend(literal.filter(|literal| matches!(literal, '%' | '_' | '\\')).map(|_| '\\'));
        standard.push(literal.unwrap_or(character));
    }
    let input = call.args.swap_remove(0);
    let nullable = input.nullable;
    Ok(Expr::new(ExprKind::Like { input: input.into(), pattern: standard.into() }, T::Boolean, nullable))
}
