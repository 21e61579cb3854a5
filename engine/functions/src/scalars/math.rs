//! Functions of real numbers. Where Java promises the digits of fdlibm, they come from `libm`, its descendant,
//! or from [`strict_math`].

use std::f64::consts::{E, LN_2, PI};
use std::sync::Arc;

use arrow::array::Float64Array;
use arrow::compute::kernels::numeric::div;
use fulmen_common::DataType as T;
use fulmen_plan::{Expr, OrFulmen, Value};
use itertools::Itertools;

use super::{exponentials, strict_math};
use crate::call::Behaviour::{HandlesNulls, Partial, Total};
use crate::coercion::{ANY, DOUBLE, INT, LONG, is_ansi_interval};
use crate::errors::mismatch;
use crate::registry::Registry;

type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> f64;

pub fn register(registry: &mut Registry) {
    let unary: [(_, Unary); _] = [
        ("cbrt", strict_math::cbrt),
        ("expm1", libm::expm1),
        ("sin", f64::sin),
        ("cos", f64::cos),
        ("tan", f64::tan),
        ("cot", |x| 1.0 / x.tan()),
        ("sec", |x| 1.0 / x.cos()),
        ("csc", |x| 1.0 / x.sin()),
        ("asin", libm::asin),
        ("acos", libm::acos),
        ("atan", libm::atan),
        ("sinh", libm::sinh),
        ("cosh", strict_math::cosh),
        ("tanh", strict_math::tanh),
        ("asinh", strict_math::asinh),
        ("acosh", strict_math::acosh),
        ("atanh", |x| 0.5 * (libm::log1p(x) - libm::log1p(-x))),
    ];
    for (names, function) in unary {
        registry.function(names, (&[DOUBLE], T::Double), Partial, move |call| call.map(function));
    }
    registry.function("sqrt", (&[DOUBLE], T::Double), Partial, |call| call.map_all(f64::sqrt));
    registry.function("degrees", (&[DOUBLE], T::Double), Partial, |call| call.map_all(f64::to_degrees));
    registry.function("radians", (&[DOUBLE], T::Double), Partial, |call| call.map_all(f64::to_radians));
    registry.function("rint", (&[DOUBLE], T::Double), Partial, |call| call.map_all(f64::round_ties_even));

    let logarithms: [(_, f64, Unary); _] = [("log10", 0.0, strict_math::log10), ("log1p", -1.0, libm::log1p)];
    for (name, asymptote, function) in logarithms {
        registry.function(name, (&[DOUBLE], T::Double), Partial, move |call| {
            call.try_map(move |x: f64| Ok(if x <= asymptote { None } else { Some(function(x)) }))
        });
    }
    registry.rule("log", 1..=2, |call| match call.args.len() {
        1 => call.typer.call("ln", call.args),
        _ => Ok(call.expecting(&[DOUBLE])?.finish("log", T::Double, Partial)),
    });
    registry.kernel("log", |call| {
        let (bases, numbers) = (exponentials::logarithms(call, 0)?, exponentials::logarithms(call, 1)?);
        div(&numbers, &bases).or_fulmen()
    });
    registry.function("ln", (&[DOUBLE], T::Double), Partial, |call| Ok(Arc::new(exponentials::logarithms(call, 0)?)));
    registry.function("log2", (&[DOUBLE], T::Double), Partial, |call| {
        div(&exponentials::logarithms(call, 0)?, &Float64Array::new_scalar(LN_2)).or_fulmen()
    });
    registry.function("exp", (&[DOUBLE], T::Double), Partial, |call| exponentials::exp(call));
    registry.function("power pow", (&[DOUBLE, DOUBLE], T::Double), Total, |call| exponentials::pow(call));

    let binary: [(_, Binary); _] = [("atan2", |y, x| libm::atan2(y + 0.0, x + 0.0)), ("hypot", strict_math::hypot)];
    for (names, function) in binary {
        registry.function(names, (&[DOUBLE, DOUBLE], T::Double), Total, move |call| call.map(|(a, b)| function(a, b)));
    }

    registry.rule("signum sign", 1..=1, |call| {
        let param = if is_ansi_interval(call.data_type(0)) { ANY } else { DOUBLE };
        Ok(call.expecting(&[param])?.finish("signum", T::Double, Partial))
    });
    registry.kernel("signum", |call| match call.types[0] {
        T::YearMonthInterval(..) => call.map(|months: i32| f64::from(months.signum())),
        T::DayTimeInterval(..) => call.map(|micros: i64| micros.signum() as f64),
        _ => call.map_all(|x: f64| if x == 0.0 { x } else { x.signum() }),
    });

    registry.rule("pi", 0..=0, |_| Ok(Expr::literal(Value::float(PI), T::Double)));
    registry.rule("e", 0..=0, |_| Ok(Expr::literal(Value::float(E), T::Double)));
    registry.function("isnan", (&[DOUBLE], T::Boolean), HandlesNulls { nullable: false, fallible: false }, |call| {
        let values = call.reader(0)?;
        call.generate(|row| Ok(Some(values.get(row).is_some_and(f64::is_nan))))
    });
    registry.function("factorial", (&[INT], T::Long), Partial, |call| {
        call.try_map(|n: i32| Ok((0..=20).contains(&n).then(|| (1..=i64::from(n)).product::<i64>())))
    });
    registry.rule("width_bucket", 4..=4, |call| {
        let params: Vec<_> =
            (0..3).map(|index| if is_ansi_interval(call.data_type(index)) { ANY } else { DOUBLE }).collect();
        let call = call.expecting(&[&params[..], &[LONG]].concat())?;
        if !call.types().take(3).map(std::mem::discriminant).all_equal() {
            return Err(mismatch(
                "DATA_DIFF_TYPES",
                "`width_bucket` takes three numbers, or three intervals of one kind.",
            ));
        }
        Ok(call.finish("width_bucket", T::Long, Partial))
    });
    registry.kernel("width_bucket", |call| match call.types[0] {
        T::Double => {
            call.try_map(|(x, start, end, count): (f64, f64, f64, i64)| Ok(width_bucket([x, start, end], count)))
        }
        T::YearMonthInterval(..) => call.try_map(|(x, start, end, count): (i32, i32, i32, i64)| {
            Ok(width_bucket([x, start, end].map(f64::from), count))
        }),
        _ => call.try_map(|(x, start, end, count): (i64, i64, i64, i64)| {
            Ok(width_bucket([x, start, end].map(|micros| micros as f64), count))
        }),
    });
}

/// The range may descend. Values before it are in bucket 0, and values after it in one past the last.
fn width_bucket([x, start, end]: [f64; 3], count: i64) -> Option<i64> {
    if !(1..i64::MAX).contains(&count) || x.is_nan() || start == end || !start.is_finite() || !end.is_finite() {
        return None;
    }
    let [x, start, end] = [x, start, end].map(|value| if start < end { value } else { -value });
    Some(match () {
        _ if x < start => 0,
        _ if x >= end => count + 1,
        _ => ((count as f64 * (x - start) / (end - start)) as i64).wrapping_add(1),
    })
}
