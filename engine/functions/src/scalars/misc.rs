//! Assertions, casts by name, and facts about types and the server.

use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Error};
use fulmen_plan::{EvalMode, Expr, ExprKind, Function, Value};

use crate::call::{choose, string};
use crate::coercion::{BOOLEAN, Param, STRING};
use crate::registry::{MANY, Registry};

const USER_RAISED: Condition = Condition::new("USER_RAISED_EXCEPTION", "P0001", Runtime);

/// The functions that are short for a cast.
pub const CAST_FUNCTIONS: [(&str, T); 12] = [
    ("boolean", T::Boolean),
    ("tinyint", T::Byte),
    ("smallint", T::Short),
    ("int", T::Int),
    ("bigint", T::Long),
    ("float", T::Float),
    ("double", T::Double),
    ("decimal", T::Decimal(10, 0)),
    ("date", T::Date),
    ("timestamp", T::Timestamp),
    ("binary", T::Binary),
    ("string", T::String),
];

pub fn register(registry: &mut Registry) {
    registry.rule("version", 0..=0, |_| Ok(string(concat!("4.3.0 fulmen-", env!("CARGO_PKG_VERSION")))));
    registry.rule("current_user user session_user", 0..=0, |_| {
        let user = ["SPARK_USER", "USER", "LOGNAME"].into_iter().find_map(|variable| std::env::var(variable).ok());
        Ok(string(user.as_deref().unwrap_or("spark")))
    });
    registry.rule("reflect java_method try_reflect", 2..=MANY, |call| {
        Err(Error::unsupported(format_args!("`{}`, which calls Java methods", call.name)))
    });

    for (name, to) in CAST_FUNCTIONS {
        registry.rule(name, 1..=1, move |mut call| call.take().and_then(|[input]| call.typer.cast(input, &to)));
    }
    registry.rule("typeof", 1..=1, |call| Ok(string(&call.data_type(0).to_string())));

    registry.rule("raise_error", 1..=1, |call| {
        call.expecting(&[STRING])?.take().map(|[message]| raising(&USER_RAISED, message, T::Null))
    });
    registry.rule("assert_true", 1..=2, |call| {
        let params = [BOOLEAN, Param::Optional(string("The assertion is not true."))];
        let [condition, message] = call.expecting(&params)?.take()?;
        Ok(choose(condition, Expr::null(T::Null), raising(&USER_RAISED, message, T::Null)))
    });
    registry.kernel("raise_error", |call| {
        let (condition, message) = (call.reader::<&[u8]>(0)?.get(0), call.reader::<&str>(1)?.get(0));
        let condition: Condition = postcard::from_bytes(condition.unwrap_or_default()).map_err(Error::internal)?;
        Err(condition.error(message.unwrap_or("null")))
    });
}

pub fn raise(condition: Condition, message: &str, data_type: T) -> Expr {
    raising(&condition, string(message), data_type)
}

fn raising(condition: &Condition, message: Expr, data_type: T) -> Expr {
    let encoded = postcard::to_extend(condition, Vec::new()).unwrap_or_default();
    let function = Function {
        lambdas: Vec::new(),
        name: "raise_error".into(),
        mode: EvalMode::Ansi,
        time_zone: None,
        // It must be neither folded nor moved from under its guard.
        deterministic: false,
        propagates_null: false,
        fallible: true,
    };
    let args = vec![Expr::literal(Value::Binary(encoded.into()), T::Binary), message];
    Expr::new(ExprKind::Call { function, args }, data_type, true)
}
