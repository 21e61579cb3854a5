//! Each case is a call in prefix form, such as `(+ 1 2.5)`, and its result as `value: type` or an error's condition.

use fulmen_common::{DataType as T, DayTimeField, Result, Settings, YearMonthField};
use fulmen_plan::eval::{Evaluator, evaluate_constant};
use fulmen_plan::kernels::text::value_text;
use fulmen_plan::{Column, Expr, ExprKind, Value, scalar};
use regex::Regex;

use crate::call::{int, string};
use crate::{FunctionKind, Modifiers, Typer, call_text, kind_of, library, names, suggestions};

const ZONE: &str = "America/Los_Angeles";

fn typer(ansi: bool) -> Typer {
    let mut settings = Settings::default();
    settings.set("spark.sql.ansi.enabled", &ansi.to_string()).unwrap();
    settings.set("spark.sql.session.timeZone", ZONE).unwrap();
    Typer::new(&settings)
}

/// A literal. A prefix gives quoted text a type: `d'2020-01-01'`.
fn literal(token: &str) -> Expr {
    let typed = |text: &str, data_type: T| typer(true).coerce(string(text), &data_type);
    match token.trim_end_matches('\'').split_once('\'').or(token.strip_suffix("''").map(|prefix| (prefix, ""))) {
        Some(("", text)) => string(text),
        Some(("d", text)) => typed(text, T::Date),
        Some(("ts", text)) => typed(text, T::Timestamp),
        Some(("long", text)) => typed(text, T::Long),
        Some(("byte", text)) => typed(text, T::Byte),
        Some(("float", text)) => typed(text, T::Float),
        Some(("double", text)) => typed(text, T::Double),
        Some(("binary", text)) => typed(text, T::Binary),
        Some(("days", text)) => typed(text, T::DayTimeInterval(DayTimeField::Day, DayTimeField::Day)),
        Some(("hours", text)) => typed(text, T::DayTimeInterval(DayTimeField::Hour, DayTimeField::Hour)),
        Some(("months", text)) => typed(text, T::YearMonthInterval(YearMonthField::Month, YearMonthField::Month)),
        _ if token == "null" => Expr::null(T::Null),
        _ if let Ok(truth) = token.parse() => Expr::boolean(truth),
        _ if let Ok(number) = token.parse() => int(number),
        _ => {
            let digits = token.bytes().filter(u8::is_ascii_digit).count() as u8;
            typed(token, T::Decimal(digits, token.split_once('.').map_or(0, |(_, fraction)| fraction.len() as u8)))
        }
    }
}

fn parse(typer: &Typer, text: &str) -> Result<Expr> {
    let mut open: Vec<(&str, Vec<Expr>)> = vec![("", Vec::new())];
    for token in Regex::new(r"\w*'[^']*'|\)|[^\s)]+").unwrap().find_iter(text).map(|token| token.as_str()) {
        let operand = match token {
            ")" => open.pop().map(|(name, args)| typer.call(name, args)).unwrap()?,
            _ if let Some(name) = token.strip_prefix('(') => {
                open.push((name, Vec::new()));
                continue;
            }
            _ => literal(token),
        };
        open.last_mut().unwrap().1.push(operand);
    }
    Ok(open.remove(0).1.remove(0))
}

fn check(ansi: bool, cases: &[(&str, &str)]) {
    let outcome = |text| -> Result<String> {
        let expr = parse(&typer(ansi), text)?;
        Ok(format!("{}: {}", value_text(&evaluate_constant(&expr, library())?, &expr.data_type, ZONE), expr.data_type))
    };
    let results = cases
        .iter()
        .map(|&(text, want)| (text, want, outcome(text).unwrap_or_else(|e| e.condition().name.to_string())));
    let wrong: Vec<_> = results.filter(|(_, want, got)| want != got).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn arithmetic_has_sparks_types() {
    let cases = [
        ("(* 12345678.90 3)", "37037036.70: decimal(12,2)"),
        ("(+ 1.5 long'1')", "2.5: decimal(3,1)"),
        ("(+ 1.5 (abs 1))", "2.5: decimal(12,1)"),
        ("(/ 2.00 3.0)", "0.666667: decimal(8,6)"),
        ("(/ 7 2)", "3.5: double"),
        ("(div -7 2)", "-3: bigint"),
        ("(div 7.5 2)", "3: bigint"),
        ("(% -7 2)", "-1: int"),
        ("(pmod -7 3)", "2: int"),
        ("(pmod -7.5 2)", "0.5: decimal(2,1)"),
        ("(- double'0')", "-0.0: double"),
        ("(- 1.50)", "-1.50: decimal(3,2)"),
        ("(* 1234567890123456789.0123456789 1.0000000000)", "1234567890123456789.01234567890000000: decimal(38,17)"),
        ("(try_add 2147483647 1)", "null: int"),
        ("(round 2.345 2)", "2.35: decimal(4,2)"),
        ("(round 1250 -2)", "1300: int"),
        ("(bround double'2.665' 2)", "2.66: double"),
        ("(bround 25.0 -1)", "20: decimal(3,0)"),
        ("(floor -1.25)", "-2: decimal(2,0)"),
        ("(ceil double'1.25')", "2: bigint"),
        ("(bit_count -1)", "64: int"),
        ("(/ null 1.5)", "null: double"),
        ("(ln 0)", "null: double"),
        ("(>>> -8 28)", "15: int"),
        ("(+ true 1)", "DATATYPE_MISMATCH.BINARY_OP_DIFF_TYPES"),
        ("(abs 1 2)", "WRONG_NUM_ARGS.WITHOUT_SUGGESTION"),
    ];
    [true, false].into_iter().for_each(|ansi| check(ansi, &cases));
}

#[test]
fn ansi_mode_changes_coercion_and_errors() {
    let cases = [
        ("(+ 1 '2')", "3: bigint", "3.0: double"),
        ("(+ 1 float'2')", "3.0: double", "3.0: float"),
        ("(+ '1' '2')", "DATATYPE_MISMATCH.BINARY_OP_WRONG_TYPE", "3.0: double"),
        ("(== 1 '1.5')", "CAST_INVALID_INPUT", "true: boolean"),
        ("(== true 1)", "DATATYPE_MISMATCH.BINARY_OP_DIFF_TYPES", "true: boolean"),
        ("(in 1 '01')", "true: boolean", "false: boolean"),
        ("(coalesce 1 'a')", "1: bigint", "1: string"),
        ("(/ 1 0)", "DIVIDE_BY_ZERO", "null: double"),
        ("(abs -2147483648)", "ARITHMETIC_OVERFLOW", "-2147483648: int"),
        ("(element_at (array 1) 2)", "INVALID_ARRAY_INDEX_IN_ELEMENT_AT", "null: int"),
        ("(- d'2020-01-02' '2020-01-01')", "INTERVAL '1' DAY: interval day", "DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE"),
        ("(size null)", "null: int", "-1: int"),
        ("(to_date 'x')", "CAST_INVALID_INPUT", "null: date"),
    ];
    check(true, &cases.map(|(text, ansi, _)| (text, ansi)));
    check(false, &cases.map(|(text, _, legacy)| (text, legacy)));
}

#[test]
fn conditionals_and_strings() {
    let cases = [
        ("(when false 1 true 2.0 1.25)", "2.00: decimal(12,2)"),
        ("(if true 1 (/ 1 0))", "1.0: double"),
        ("(nullif 1 1.0)", "null: int"),
        ("(greatest null 1 double'nan')", "NaN: double"),
        ("(least null 3 2)", "2: int"),
        ("(in 1 2 null)", "null: boolean"),
        ("(between d'2020-02-01' '2020-1-1' '2020-10-1')", "true: boolean"),
        ("(substr 'héllo' 2 3)", "éll: string"),
        ("(substr 'hello' -7 4)", "he: string"),
        ("(substr 'hello' 0 2)", "he: string"),
        ("(|| 'a' 1 d'2020-01-01')", "a12020-01-01: string"),
        ("(concat 'a' null)", "null: string"),
        ("(concat_ws '-' 'a' null (array 'b' null 'c'))", "a-b-c: string"),
        ("(upper 'straße')", "STRASSE: string"),
        ("(trim 'xy' 'xhiyx')", "hi: string"),
        ("(lpad 'é' 4 'ab')", "abaé: string"),
        ("(rpad 'hello' 2)", "he: string"),
        ("(instr 'héllo' 'l')", "3: int"),
        ("(replace 'abc' '' 'x')", "abc: string"),
        ("(substring_index 'a.b.c' '.' -2)", "b.c: string"),
        ("(like 'a%\\' 'a!%\\' '!')", "true: boolean"),
        ("(ilike 'ABC' 'a_c')", "true: boolean"),
        (r"(rlike '٣' '\d')", "false: boolean"),
        (r"(regexp_replace 'ab12' '(\d)' '<$1x>')", "ab<1x><2x>: string"),
        ("(regexp_replace 'ab' 'a*' '-')", "--b-: string"),
        ("(regexp_replace 'a\n' 'a$' 'b')", "b\n: string"),
        ("(rlike 'É' '(?i)é')", "false: boolean"),
        ("(rlike 'ÉA' '(?iu)éa')", "true: boolean"),
        (r"(rlike '~' '^[\w-.~~]\p{L}*$')", "true: boolean"),
        (r"(regexp_extract 'xAb' '(?<n>(?i:a)\p{Lower}+)')", "Ab: string"),
        ("(initcap 'ßa bB')", "Ssa Bb: string"),
        ("(rlike 'a' '(?=a)')", "true: boolean"),
        ("(split 'a,b,,' ',')", "[a, b, , ]: array<string>"),
        ("(hash (make_interval 1 2 0 3 4 5 6))", "-682576329: int"),
        ("(md5 '')", "d41d8cd98f00b204e9800998ecf8427e: string"),
        ("(map 1 'a' 1 'b')", "DUPLICATED_MAP_KEY"),
        ("(element_at (map 1 'a' 2 'b') 2)", "b: string"),
        ("(named_struct 'a' 1 'b' (array 1.5 2))", "{1, [1.5, 2.0]}: struct<a:int,b:array<decimal(11,1)>>"),
        ("(assert_true false)", "USER_RAISED_EXCEPTION"),
    ];
    check(true, &cases);
}

#[test]
fn dates_and_intervals() {
    let cases = [
        ("(+ d'2020-01-31' months'1')", "2020-02-29: date"),
        ("(- d'2020-03-01' days'1')", "2020-02-29: date"),
        ("(+ 1 d'2020-12-31')", "2021-01-01: date"),
        ("(+ d'2020-01-01' hours'1')", "2020-01-01 01:00:00: timestamp"),
        ("(- d'2020-03-01' d'2020-02-01')", "INTERVAL '29' DAY: interval day"),
        ("(+ ts'2024-03-09 12:00:00' days'1')", "2024-03-10 12:00:00: timestamp"),
        ("(+ ts'2024-03-09 12:00:00' hours'23')", "2024-03-10 12:00:00: timestamp"),
        ("(* months'3' 1.5)", "INTERVAL '0-5' YEAR TO MONTH: interval year to month"),
        ("(/ days'1' 0)", "INTERVAL_DIVIDED_BY_ZERO"),
        ("(year '1999-12-31')", "1999: int"),
        ("(weekofyear d'2021-01-03')", "53: int"),
        ("(dayofweek d'2021-01-03')", "1: int"),
        ("(extract 'second' ts'2020-01-01 00:00:01.5')", "1.500000: decimal(8,6)"),
        ("(extract 'hour' hours'27')", "3: tinyint"),
        ("(extract 'day' hours'27')", "INVALID_EXTRACT_FIELD"),
        ("(timestamp_seconds 1.5)", "1969-12-31 16:00:01.5: timestamp"),
        ("(trunc d'2020-08-15' 'quarter')", "2020-07-01: date"),
        ("(date_trunc 'week' ts'2024-03-10 12:00:00')", "2024-03-04 00:00:00: timestamp"),
        ("(months_between d'2020-03-31' d'2020-02-29')", "1.0: double"),
        ("(date_add d'2020-01-01' long'1')", "DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE"),
    ];
    check(true, &cases);
}

#[test]
fn averages_of_decimals_gain_four_digits() {
    for (precision, sum_type, result_type) in [(7, 17, 11), (15, 25, 19), (36, 38, 38)] {
        let input = Column::new("x", T::Decimal(precision, 2), true).expr();
        let mut average = typer(true).aggregate("avg", vec![input], Modifiers::default()).unwrap();
        let [sum, count] = [0, 1].map(|index| average.calls[index].column.clone());
        assert_eq!(
            (&sum.data_type, &average.result.data_type),
            (&T::Decimal(sum_type, 2), &T::Decimal(result_type, 6))
        );
        let totals = |id| {
            Some(if id == count.id { Expr::long(3) } else { Expr::literal(Value::Decimal(200), sum.data_type.clone()) })
        };
        average.result.substitute(&totals);
        assert_eq!(evaluate_constant(&average.result, library()).unwrap(), Value::Decimal(666_667));
    }
}

#[test]
fn names_are_shown_and_suggested() {
    assert_eq!(call_text("SUBSTR", &["s".into(), "2".into()], false), "substr(s, 2, 2147483647)");
    assert_eq!(call_text("!=", &["a".into(), "b".into()], false), "(NOT (a = b))");
    assert_eq!(suggestions("substrng")[0], "substring");
}

/// Optimizer rules and runtimes trust these declarations, so every function is held to them on awkward values.
#[test]
fn every_function_keeps_to_its_declared_type_nullability_and_fallibility() {
    let samples = "null true 0 -2147483648 byte'127' long'-9223372036854775808' double'nan' float'1e30' -1.5 \
        99999999999999999999999999999999999999 '' 'é%' binary'a' d'294246-07-11' ts'2020-01-01' days'106751991' months'1'";
    let mut samples: Vec<_> = samples.split_whitespace().map(literal).collect();
    samples.extend(["(array 1 null)", "(map 1 2)", "(struct 1)"].map(|text| parse(&typer(true), text).unwrap()));
    let few = [2, 3, 11].map(|index| samples[index].clone());
    let mut lists: Vec<Vec<Expr>> = vec![Vec::new()];
    for first in &samples {
        lists.push(vec![first.clone()]);
        lists.extend(samples.iter().map(|second| vec![first.clone(), second.clone()]));
        lists.extend(itertools::iproduct!(&few, &few).map(|(b, c)| vec![first.clone(), b.clone(), c.clone()]));
    }
    let mut faults = std::collections::BTreeMap::new();
    let scalars = names().into_iter().filter(|name| kind_of(name) == Some(FunctionKind::Scalar));
    for (name, typer, args) in itertools::iproduct!(scalars, [typer(true), typer(false)], &lists) {
        // Results of these lengths are legitimate, but slow.
        let pads =
            matches!(name, "lpad" | "rpad" | "repeat" | "space") && args.last().is_some_and(|arg| !few.contains(arg));
        if pads || (name == "sequence" && args.iter().any(|arg| arg.data_type == T::Date)) {
            continue;
        }
        if let Some(fault) =
            typer.call(name, args.clone()).ok().and_then(|expr| broken_promise(&expr).map(|f| (f, expr)))
        {
            faults.entry(name).or_insert(format!("{}: {}", fault.0, fault.1));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

fn broken_promise(expr: &Expr) -> Option<String> {
    // Only the planner can supply a row's partition.
    if expr
        .any(&|part| matches!(&part.kind, ExprKind::Call { function, .. } if &*function.name == "spark_partition_id"))
    {
        return None;
    }
    match Evaluator::new(expr, &[], library()).and_then(|evaluator| evaluator.evaluate(&[], 2)) {
        // An invalid date pattern fails whatever the value is, so no guard on values could avoid it.
        Err(error) if error.condition().name.contains("DATETIME") && error.condition().name.contains("PATTERN") => None,
        Err(error) if error.condition().name == "INTERNAL_ERROR" || !expr.is_fallible() => Some(error.to_string()),
        Err(_) => None,
        Ok(array) if *array.data_type() != fulmen_plan::arrow_types::to_arrow(&expr.data_type) => Some("type".into()),
        Ok(array) => {
            let is_null = scalar::read(&array, 1).unwrap().is_null();
            let must_be_null = matches!(&expr.kind, ExprKind::Call { function, args }
                if function.propagates_null && args.iter().any(|arg| arg.as_literal() == Some(&Value::Null)));
            ((is_null && !expr.nullable) || (must_be_null && !is_null)).then(|| "nullability".into())
        }
    }
}
