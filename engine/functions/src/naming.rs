//! The text from which Spark makes default column names.

use fulmen_common::DataType;
use fulmen_plan::Value;
use fulmen_plan::kernels::text::{value_sql, value_text};

use crate::Typer;
use crate::scalars::fields::edit_text;
use crate::scalars::misc::CAST_FUNCTIONS;

/// The text of a call to `name`, as the user spelled it, given the text of its arguments.
pub fn call_text(name: &str, args: &[String], distinct: bool) -> String {
    let name = name.to_lowercase();
    let list = args.join(", ");
    match (name.as_str(), args) {
        _ if let Some(text) = crate::scalars::datetime_naming::call_text(&name, args) => text,
        (".with_field", [input, value, path @ ..]) => edit_text(input, path, format!("WithField({value})")),
        (".drop_field", [input, path @ ..]) => edit_text(input, path, "dropfield()".to_owned()),
        ("random", _) => format!("rand({list})"),
        ("spark_partition_id", _) => "SPARK_PARTITION_ID()".to_owned(),
        ("uuid", _) => "uuid()".to_owned(),
        ("shuffle", [input, _]) => format!("shuffle({input})"),
        ("-", [input]) => format!("(- {input})"),
        _ if let Some(text) = crate::scalars::records::naming::call_text(&name, args) => text,
        ("+" | "positive", [input]) => format!("(+ {input})"),
        ("current_database", []) => "current_schema()".into(),
        ("~", [input]) => format!("~{input}"),
        ("not" | "!", [input]) => format!("(NOT {input})"),
        ("isnull", [input]) => format!("({input} IS NULL)"),
        ("isnotnull", [input]) => format!("({input} IS NOT NULL)"),
        ("==", [left, right]) => format!("({left} = {right})"),
        ("!=" | "<>", [left, right]) => format!("(NOT ({left} = {right}))"),
        (
            "+" | "-" | "*" | "/" | "%" | "div" | "&" | "|" | "^" | "<<" | ">>" | ">>>" | "=" | "<=>" | "<" | "<="
            | ">" | ">=",
            [left, right],
        ) => format!("({left} {name} {right})"),
        ("and" | "or", [first, rest @ ..]) => {
            rest.iter().fold(first.clone(), |left, right| format!("({left} {} {right})", name.to_uppercase()))
        }
        ("||", _) => format!("concat({list})"),
        ("like", [input, pattern]) => format!("{input} LIKE {pattern}"),
        ("like", [input, pattern, escape]) if escape == "\\" => format!("{input} LIKE {pattern}"),
        ("like", [input, pattern, escape]) => format!("{input} LIKE {pattern} ESCAPE '{escape}'"),
        ("ilike", [input, pattern, ..]) => format!("ilike({input}, {pattern})"),
        ("rlike" | "regexp" | "regexp_like", _) => format!("{}({list})", name.to_uppercase()),
        ("in", [input, values @ ..]) => format!("({input} IN ({}))", values.join(", ")),
        ("when", _) => {
            let part = |pair: &[String]| match pair {
                [when, then] => format!(" WHEN {when} THEN {then}"),
                _ => format!(" ELSE {}", pair.concat()),
            };
            format!("CASE{} END", args.chunks(2).map(part).collect::<String>())
        }
        ("if", _) => format!("(IF({list}))"),
        ("extract" | "datepart", [field, source]) => format!("{name}({field} FROM {source})"),
        ("trim", [characters, input]) => format!("TRIM(BOTH {characters} FROM {input})"),
        ("ltrim", [characters, input]) => format!("TRIM(LEADING {characters} FROM {input})"),
        ("rtrim", [characters, input]) => format!("TRIM(TRAILING {characters} FROM {input})"),
        ("first" | "first_value" | "last" | "last_value" | "any_value", [input, _]) => format!("{name}({input})"),
        ("approx_count_distinct", [input, _]) if !distinct => format!("{name}({input})"),
        ("rank" | "dense_rank" | "percent_rank", _) => format!("{}()", name.to_uppercase()),
        ("pandas_product" | "pandas_mode" | "pandas_stddev" | "collect_top_k", [input, ..]) => {
            format!("{name}({input})")
        }
        ("lead" | "lag", [input, offset, default, _]) => format!("{name}({input}, {offset}, {default})"),
        ("array_agg", _) => call_text("collect_list", args, distinct),
        ("log", [input]) => format!("LOG(E(), {input})"),
        (_, [input]) if CAST_FUNCTIONS.iter().any(|(cast, _)| *cast == name) => input.clone(),
        ("collate", [input, collation]) => format!("collate({input}, {})", collation.rsplit('.').next().unwrap_or("")),
        ("to_varchar", _) => format!("to_char({list})"),
        ("raise_error", [message]) => format!("raise_error(USER_RAISED_EXCEPTION, map(errorMessage, {message}))"),
        ("dateadd", _) => format!("date_add({list})"),
        ("assert_true", [condition]) => format!("assert_true({condition}, '{condition}' is not true!)"),
        ("ceil" | "floor", [_, _]) => format!("{name}({list})"),
        _ => {
            let shown = if UPPER_CASE.contains(&name.as_str()) { name.to_uppercase() } else { name.clone() };
            let all = args.iter().map(String::as_str).chain(defaults(&name, args.len()).iter().copied());
            let all: Vec<_> = all.collect();
            format!("{shown}({}{})", if distinct { "DISTINCT " } else { "" }, all.join(", "))
        }
    }
}

const UPPER_CASE: &[&str] = &[
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "ceil", "cos", "cosh", "cot", "csc", "degrees",
    "e", "exp", "expm1", "floor", "hypot", "log", "log10", "log1p", "log2", "pi", "power", "radians", "sec", "signum",
    "sin", "sinh", "sqrt", "tan", "tanh",
];

const INTERVAL_DEFAULTS: [&str; 7] = ["0", "0", "0", "0", "0", "0", "0.000000"];

/// The optional arguments that Spark shows even when they were left out.
fn defaults(name: &str, given: usize) -> &'static [&'static str] {
    match (name, given) {
        ("substr" | "substring", 2) => &["2147483647"],
        ("round" | "bround", 1) => &["0"],
        ("lpad" | "rpad", 2) => &[" "],
        ("replace", 2) => &[""],
        ("locate" | "position", 2)
        | ("regexp_replace", 3)
        | ("regexp_extract" | "regexp_extract_all", 2)
        | ("ntile", 0) => &["1"],
        ("split", 2) | ("overlay", 3) => &["-1"],
        ("st_asbinary", 1) => &["NDR"],
        ("st_geomfromwkb", 1) => &["0"],
        ("instr", 3) => &["1"],
        ("regexp_instr", 2) => &["0"],
        ("hmac", 2) => &["SHA-256"],
        ("mask", 1..5) => &["X", "x", "n", "NULL"][given - 1..],
        ("sentences", 1..3) => &["", ""][given - 1..],
        ("aes_encrypt", 2..6) => &["GCM", "DEFAULT", "", ""][given - 2..],
        ("aes_decrypt" | "try_aes_decrypt", 2..5) => &["GCM", "DEFAULT", ""][given - 2..],
        ("make_interval" | "try_make_interval", ..7) => &INTERVAL_DEFAULTS[given..],
        ("make_dt_interval", ..4) => &INTERVAL_DEFAULTS[3 + given..],
        ("make_ym_interval", ..2) => &INTERVAL_DEFAULTS[given..2],
        ("sort_array", 1) | ("months_between", 2) => &["true"],
        ("percentile", 2) => &["1"],
        ("percentile_approx" | "approx_percentile", 2) => &["10000"],
        ("listagg" | "string_agg", 1) => &["NULL"],
        ("str_to_map", 1..3) => &[",", ":"][given - 1..],
        ("vector_norm" | "vector_normalize", 1) => &["2.0"],
        ("lead" | "lag", 1) => &["1", "NULL"],
        ("lead" | "lag", 2) => &["NULL"],
        _ => crate::sketches::shown_defaults(name, given),
    }
}

/// The text of a literal.
pub fn literal_text(typer: &Typer, value: &Value, data_type: &DataType) -> String {
    match (value, data_type) {
        (Value::Null, _) => "NULL".to_owned(),
        (_, DataType::String | DataType::Boolean) => value_text(value, data_type, &typer.time_zone),
        _ if data_type.is_numeric() => value_text(value, data_type, &typer.time_zone),
        _ => value_sql(value, data_type, &typer.time_zone),
    }
}
