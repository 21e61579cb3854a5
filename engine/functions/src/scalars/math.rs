//! Functions of real numbers.

use std::f64::consts::{E, LN_2, PI};

use fulmen_common::DataType as T;
use fulmen_plan::{Expr, Value};

use crate::call::Behaviour::{HandlesNulls, Partial, Total};
use crate::coercion::{ANY, DOUBLE, INT, LONG, is_ansi_interval};
use crate::registry::Registry;

type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> f64;

pub fn register(registry: &mut Registry) {
    let unary: [(_, Unary); _] = [
        ("sqrt", f64::sqrt),
        ("cbrt", f64::cbrt),
        ("exp", f64::exp),
        ("expm1", f64::exp_m1),
        ("sin", f64::sin),
        ("cos", f64::cos),
        ("tan", f64::tan),
        ("cot", |x| 1.0 / x.tan()),
        ("sec", |x| 1.0 / x.cos()),
        ("csc", |x| 1.0 / x.sin()),
        ("asin", f64::asin),
        ("acos", f64::acos),
        ("atan", f64::atan),
        ("sinh", f64::sinh),
        ("cosh", f64::cosh),
        ("tanh", f64::tanh),
        ("asinh", f64::asinh),
        ("acosh", f64::acosh),
        ("atanh", f64::atanh),
        ("degrees", f64::to_degrees),
        ("radians", f64::to_radians),
        ("rint", f64::round_ties_even),
    ];
    for (names, function) in unary {
        registry.function(names, (&[DOUBLE], T::Double), Partial, move |call| call.map(function));
    }

    let logarithms: [(_, f64, Unary); _] = [
        ("ln", 0.0, f64::ln),
        ("log10", 0.0, f64::log10),
        ("log2", 0.0, |x| x.ln() / LN_2),
        ("log1p", -1.0, f64::ln_1p),
    ];
    for (name, asymptote, function) in logarithms {
        registry.function(name, (&[DOUBLE], T::Double), Partial, move |call| {
            call.try_map(|x: f64| Ok(if x <= asymptote { None } else { Some(function(x)) }))
        });
    }
    registry.rule("log", 1..=2, |call| match call.args.len() {
        1 => call.typer.call("ln", call.args),
        _ => Ok(call.expecting(&[DOUBLE])?.finish("log", T::Double, Partial)),
    });
    registry.kernel("log", |call| {
        call.try_map(|(base, x): (f64, f64)| Ok(if base <= 0.0 || x <= 0.0 { None } else { Some(x.ln() / base.ln()) }))
    });

    let binary: [(_, Binary); _] = [
        // Unlike C, Java gives NaN for 1 to the power of NaN or infinity.
        ("power pow", |x, y| if x.abs() == 1.0 && !y.is_finite() { f64::NAN } else { x.powf(y) }),
        ("atan2", |y, x| (y + 0.0).atan2(x + 0.0)),
        ("hypot", f64::hypot),
    ];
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
        _ => call.map(|x: f64| if x == 0.0 { x } else { x.signum() }),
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
    registry.function("bin", (&[LONG], T::String), Total, |call| call.map(|value: i64| format!("{value:b}")));
}
