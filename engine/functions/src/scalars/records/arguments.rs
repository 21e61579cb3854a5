//! The schemas and options that functions take as constant arguments.

use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType as T, Result};
use fulmen_plan::{Expr, Value, scalar};
use fulmen_records::{Options, nullable_type, spark_json};

use crate::call::Call;
use crate::coercion::{Param, contains, family};
use crate::fold;
use crate::kernel::Invocation;

const SCHEMA_NOT_LITERAL: Condition = Condition::new("INVALID_SCHEMA.NON_STRING_LITERAL", "42K07", Analysis);
const SCHEMA_SYNTAX: Condition = Condition::new("PARSE_SYNTAX_ERROR", "42601", Analysis);
const BOUNDED_STRING: Condition = Condition::new("UNSUPPORTED_CHAR_OR_VARCHAR_AS_STRING", "0A000", Analysis);
const OPTIONS_NOT_MAP: Condition = Condition::new("INVALID_OPTIONS.NON_MAP_FUNCTION", "42K06", Analysis);
const OPTIONS_NOT_STRINGS: Condition = Condition::new("INVALID_OPTIONS.NON_STRING_TYPE", "42K06", Analysis);

/// A string, to which nothing is cast.
pub const TEXT: Param = family("\"STRING\"", T::is_string, Some(T::String));
pub const VARIANT: Param = family("\"VARIANT\"", |given| *given == T::Variant, Some(T::Variant));

/// A type in SQL, a list of fields, or Spark's JSON.
pub fn parse_schema(text: &str, settings: &fulmen_common::Settings) -> Result<T> {
    fulmen_parser::parse_session_type(text, settings).or_else(|error| {
        // Spark reports why the text is not a type, and any list of fields has the wrong syntax for one.
        let is_list = text.trim().split('<').next().is_some_and(|start| start.trim_end().contains([' ', ':']));
        spark_json::parse_type(text).map_err(|_| if is_list { SCHEMA_SYNTAX.error(error.message()) } else { error })
    })
}

/// The type that an argument names, with every part of it nullable.
pub fn schema(call: &Call, index: usize) -> Result<T> {
    let Some(Value::String(text)) = fold(&call.args[index])? else {
        return Err(SCHEMA_NOT_LITERAL.error(format!("The schema of `{}` must be a constant string.", call.name)));
    };
    let schema = parse_schema(&text, &call.typer.settings)?;
    if contains(&schema, &|part| matches!(part, T::Char(_) | T::Varchar(_))) {
        return Err(
            BOUNDED_STRING.error(format!("The schema of `{}` must use STRING for CHAR and VARCHAR.", call.name))
        );
    }
    Ok(nullable_type(&schema))
}

/// The options in an argument, which may be missing, over the session's settings.
pub fn options(call: &Call, index: usize) -> Result<Options> {
    let not_map = || OPTIONS_NOT_MAP.error(format!("The options of `{}` must be a constant `map(..)`.", call.name));
    let options = match call.args.get(index).map(|arg| (arg, &arg.data_type)) {
        None => Options::default(),
        Some((arg, T::Map { key, value, .. })) => match fold(arg)? {
            Some(Value::Map(entries)) if key.is_string() && value.is_string() => of(&entries),
            Some(Value::Map(_)) => {
                let message =
                    format!("The options of `{}` must be strings, not \"{}\".", call.name, arg.data_type.sql());
                return Err(OPTIONS_NOT_STRINGS.error(message));
            }
            _ => return Err(not_map()),
        },
        Some(_) => return Err(not_map()),
    };
    Ok(options.in_session(&call.typer.settings))
}

fn of(entries: &[(Value, Value)]) -> Options {
    let pairs = entries.iter().filter_map(|entry| match entry {
        (Value::String(key), Value::String(value)) => Some((key, value)),
        _ => None,
    });
    pairs.collect()
}

/// The argument that carries options to a kernel.
pub fn options_literal(options: &Options) -> Expr {
    let entries = options.iter().map(|(key, value)| (Value::String(key.into()), Value::String(value.into())));
    let data_type = T::Map { key: T::String.into(), value: T::String.into(), value_contains_null: false };
    Expr::literal(Value::Map(entries.collect()), data_type)
}

/// The options in a kernel's second argument.
pub fn passed_options(call: &Invocation) -> Result<Options> {
    Ok(if let Value::Map(entries) = scalar::read(call.arg(1)?, 0)? { of(&entries) } else { Options::default() })
}
