use arrow::array::ArrayRef;
use fulmen_common::DataType as T;
use fulmen_common::DayTimeField::{Day, Hour, Minute, Second};
use fulmen_common::YearMonthField::{Month, Year};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::calendar::Civil;
use super::decimal::{self, Operation, pow10};
use super::*;
use crate::ArithmeticOp::{Add, Divide, Multiply, Remainder, Subtract};
use crate::EvalMode::{Ansi, Legacy, Try};
use crate::scalar::{read, to_array};
use crate::{CompareOp, EvalMode, Value, hash};

fn los_angeles() -> Zone {
    Zone::named("America/Los_Angeles").unwrap()
}

fn values(array: &ArrayRef) -> Vec<Value> {
    (0..array.len()).map(|row| read(array, row).unwrap()).collect()
}

/// Casts a string through the types and back to a string. Gives that, `NULL`, or the error's condition.
fn through(text: &str, types: &[T], mode: EvalMode) -> String {
    let start = (to_array(&[Value::String(text.into())], &T::String).unwrap(), &T::String);
    let mut steps = types.iter().chain([&T::String]);
    match steps
        .try_fold(start, |(array, from), to| cast(&array, from, to, mode, los_angeles()).map(|array| (array, to)))
    {
        Ok((array, _)) => match read(&array, 0).unwrap() {
            Value::String(text) => text.to_string(),
            _ => "NULL".to_owned(),
        },
        Err(error) => error.condition().name.to_string(),
    }
}

#[test]
fn casts_follow_spark_in_each_mode() {
    const INVALID: &str = "CAST_INVALID_INPUT";
    const OVERFLOW: &str = "CAST_OVERFLOW";
    const RANGE: &str = "NUMERIC_VALUE_OUT_OF_RANGE.WITH_SUGGESTION";
    let cases: &[(&str, &[T], &str, &str)] = &[
        (" -12\t", &[T::Int], "-12", "-12"),
        ("7.9", &[T::Int], INVALID, "7"),
        ("128", &[T::Byte], INVALID, "NULL"),
        ("300", &[T::Int, T::Byte], OVERFLOW, "44"),
        ("1e10", &[T::Double, T::Int], OVERFLOW, "2147483647"),
        ("nan", &[T::Double, T::Long], OVERFLOW, "0"),
        ("-2.9", &[T::Double, T::Short], "-2", "-2"),
        ("1e7", &[T::Double], "1.0E7", "1.0E7"),
        ("0.00012d", &[T::Double], "1.2E-4", "1.2E-4"),
        ("5e-324", &[T::Double], "4.9E-324", "4.9E-324"),
        ("-inf", &[T::Float], "-Infinity", "-Infinity"),
        ("-0", &[T::Double], "-0.0", "-0.0"),
        ("0x1.8p1", &[T::Double], "3.0", "3.0"),
        ("1.1", &[T::Float, T::Decimal(12, 10)], "1.1000000238", "1.1000000238"),
        ("1.005", &[T::Double, T::Decimal(3, 2)], "1.01", "1.01"),
        ("-9.995", &[T::Decimal(3, 2)], RANGE, "NULL"),
        ("25e-1", &[T::Decimal(1, 0)], "3", "3"),
        ("0", &[T::Decimal(20, 10)], "0.0000000000", "0E-10"),
        ("1e-999999999", &[T::Decimal(2, 1)], "0.0", "0.0"),
        ("Y", &[T::Boolean, T::Decimal(2, 1)], "1.0", "1.0"),
        ("2024-2", &[T::Date], "2024-02-01", "2024-02-01"),
        ("2023-02-29", &[T::Date], INVALID, "NULL"),
        ("12345-01-02Tjunk", &[T::Date], "+12345-01-02", "+12345-01-02"),
        ("2024-03-10 02:30:00", &[T::Timestamp], "2024-03-10 03:30:00", "2024-03-10 03:30:00"),
        ("2024-11-03 01:30:00", &[T::Timestamp, T::Long], "1730622600", "1730622600"),
        ("2300-07-01T12:00:00.1234567Z", &[T::Timestamp], "2300-07-01 05:00:00.123456", "2300-07-01 05:00:00.123456"),
        ("2020-01-01 01:00:00+3:00", &[T::Timestamp, T::Date], "2019-12-31", "2019-12-31"),
        ("2020-01-01 01:00:00 PST", &[T::TimestampNtz], "2020-01-01 01:00:00", "2020-01-01 01:00:00"),
        ("-1-2", &[T::YearMonthInterval(Year, Month), T::Int], "-14", "-14"),
        ("1 2:3:4.5", &[T::DayTimeInterval(Day, Second), T::Decimal(9, 2)], "93784.50", "93784.50"),
        (
            "61",
            &[T::Int, T::DayTimeInterval(Hour, Minute)],
            "INTERVAL '01:01' HOUR TO MINUTE",
            "INTERVAL '01:01' HOUR TO MINUTE",
        ),
        (
            "14 months -1.5 seconds",
            &[T::CalendarInterval],
            "1 years 2 months -1.5 seconds",
            "1 years 2 months -1.5 seconds",
        ),
    ];
    for &(text, types, ansi, legacy) in cases {
        assert_eq!((&*through(text, types, Ansi), &*through(text, types, Legacy)), (ansi, legacy), "{text}");
        let tried = if [INVALID, OVERFLOW, RANGE].contains(&ansi) { "NULL" } else { ansi };
        assert_eq!(through(text, types, Try), tried, "{text}");
    }
}

fn random_decimal(random: &mut StdRng, precision: u8) -> i128 {
    let limit = pow10(random.random_range(1..=precision));
    random.random_range(1 - limit..limit)
}

fn random_type(random: &mut StdRng) -> (u8, u8) {
    let precision = random.random_range(1..=38);
    (precision, random.random_range(0..=precision))
}

#[test]
fn values_survive_a_cast_to_string_and_back() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..2000 {
        let (precision, scale) = random_type(&mut random);
        let real = f64::from_bits(random.random());
        let cases = [
            (Value::Decimal(random_decimal(&mut random, precision)), T::Decimal(precision, scale)),
            (Value::float(normalize_f64(real)), T::Double),
            (Value::float(normalize_f32(f32::from_bits(random.random())).into()), T::Float),
            (Value::Integer(random.random::<i32>().into()), T::Date),
            (Value::Integer(random.random()), T::TimestampNtz),
            (Value::Integer(random.random()), T::DayTimeInterval(Day, Second)),
            (Value::Integer(random.random::<i32>().into()), T::YearMonthInterval(Year, Month)),
        ];
        for (value, data_type) in cases {
            let mode = if random.random() { Ansi } else { Legacy };
            let array = to_array(std::slice::from_ref(&value), &data_type).unwrap();
            let text = cast(&array, &data_type, &T::String, mode, Zone::UTC).unwrap();
            assert_eq!(values(&cast(&text, &T::String, &data_type, mode, Zone::UTC).unwrap()), [value], "{text:?}");
        }
    }
}

#[test]
fn shortcuts_between_decimals_and_doubles_agree_with_text() {
    let mut random = StdRng::seed_from_u64(2);
    for _ in 0..20_000 {
        let (value, scale, to_scale) =
            (random_decimal(&mut random, 20), random.random_range(0..22), random.random_range(0..20));
        let text = format!("{value}e-{scale}");
        let real = decimal::to_f64(value, scale);
        assert_eq!(Ok(real), text.parse());
        assert_eq!(Ok(decimal::to_f32(value, scale)), text.parse());
        let mut written = String::new();
        super::text::write_float(&mut written, real).unwrap();
        assert_eq!(decimal::from_f64(real, to_scale), parse::decimal(&written).unwrap().unscaled(to_scale));
        assert_eq!(
            decimal::shift(value, i32::from(to_scale) - i32::from(scale)),
            parse::decimal(&text).unwrap().unscaled(to_scale)
        );
    }
}

#[test]
fn decimal_batches_agree_with_arithmetic_in_256_bits() {
    let mut random = StdRng::seed_from_u64(3);
    for _ in 0..4000 {
        let [(p1, s1), (p2, s2), (precision, any_scale)] = [(); 3].map(|()| random_type(&mut random));
        let op = [Add, Subtract, Multiply, Divide, Remainder][random.random_range(0..5)];
        let exact_scale = if op == Multiply { s1 + s2 } else { s1.max(s2) };
        let scale = if exact_scale <= precision { exact_scale } else { any_scale };
        let rows: Vec<_> = (0..2).map(|_| (random_decimal(&mut random, p1), random_decimal(&mut random, p2))).collect();
        let (left, right): (Vec<_>, Vec<_>) = rows.iter().map(|&(a, b)| (Value::Decimal(a), Value::Decimal(b))).unzip();
        let args = [to_array(&left, &T::Decimal(p1, s1)).unwrap(), to_array(&right, &T::Decimal(p2, s2)).unwrap()];
        let batch = Batch { args: &args, rows: rows.len(), result: &T::Decimal(precision, scale) };
        let expected = rows.iter().map(|&(left, right)| {
            let result = Operation::new(op, s1, s2, scale).wide(left, right);
            result.filter(|&result| decimal::fits(result, precision)).map_or(Value::Null, Value::Decimal)
        });
        let expected: Vec<_> = expected.collect();
        assert_eq!(values(&arithmetic(op, &batch, Legacy).unwrap()), expected, "{rows:?} {op} {batch:?}");
        assert_eq!(arithmetic(op, &batch, Ansi).is_err(), expected.contains(&Value::Null));
    }
}

#[test]
fn decimal_quotients_are_the_nearest_values() {
    let mut random = StdRng::seed_from_u64(4);
    for _ in 0..5000 {
        let (left, right) = (random_decimal(&mut random, 15), random_decimal(&mut random, 15) | 1);
        let quotient = Operation::new(Divide, 2, 2, 8).apply(left, right).unwrap();
        let error = (quotient * right).abs() - (left * pow10(8)).abs();
        assert!(-right.abs() < 2 * error && 2 * error <= right.abs() && quotient * left.signum() * right.signum() >= 0);
    }
    assert_eq!(Operation::new(Divide, 0, 0, 0).apply(-5, 2), Some(-3));
    assert_eq!(Operation::new(Multiply, 37, 37, 36).apply(15 * pow10(36), 15 * pow10(36)), Some(225 * pow10(34)));
}

#[test]
fn integer_overflow_follows_the_mode_and_ignores_null_rows() {
    let max = Value::Integer(i32::MAX.into());
    let one = to_array(&[Value::Integer(1)], &T::Int).unwrap();
    let add =
        |left: ArrayRef, mode| arithmetic(Add, &Batch { args: &[left, one.clone()], rows: 2, result: &T::Int }, mode);
    let left = to_array(&[max, Value::Integer(1)], &T::Int).unwrap();
    assert_eq!(add(left.clone(), Ansi).unwrap_err().condition().name, "ARITHMETIC_OVERFLOW");
    assert_eq!(values(&add(left.clone(), Legacy).unwrap()), [Value::Integer(i32::MIN.into()), Value::Integer(2)]);
    assert_eq!(values(&add(left, Try).unwrap()), [Value::Null, Value::Integer(2)]);
    let hidden = primitive_array(vec![i32::MAX, 1], Some(vec![false, true].into()), &T::Int).unwrap();
    assert_eq!(values(&add(hidden, Ansi).unwrap()), [Value::Null, Value::Integer(2)]);
}

#[test]
fn nan_is_greatest_and_zeros_are_equal_at_any_depth() {
    let list = T::Array { element: T::Double.into(), contains_null: true };
    for (data_type, wrap) in
        [(T::Double, (|value| value) as fn(Value) -> Value), (list, |value| Value::List([value].into()))]
    {
        let array = |reals: [f64; 3]| to_array(&reals.map(|real| wrap(Value::float(real))), &data_type).unwrap();
        let (left, right) = (array([-f64::NAN, -0.0, -f64::NAN]), array([f64::NAN, 0.0, f64::INFINITY]));
        assert_eq!(values(&compare(CompareOp::Eq, &left, &right, 3).unwrap()), [true, true, false].map(Value::Boolean));
        assert_eq!(
            values(&compare(CompareOp::Gt, &left, &right, 3).unwrap()),
            [false, false, true].map(Value::Boolean)
        );
    }
}

#[test]
fn like_agrees_with_backtracking() {
    fn naive(pattern: &[char], text: &[char]) -> bool {
        match pattern {
            [] => text.is_empty(),
            ['%', rest @ ..] => (0..=text.len()).any(|skipped| naive(rest, &text[skipped..])),
            [first, rest @ ..] => text.first().is_some_and(|c| first == c || *first == '_') && naive(rest, &text[1..]),
        }
    }
    let mut random = StdRng::seed_from_u64(5);
    let mut word = |alphabet: &[char]| -> Vec<char> {
        (0..random.random_range(0..7)).map(|_| alphabet[random.random_range(0..alphabet.len())]).collect()
    };
    for _ in 0..20_000 {
        let (pattern, text) = (word(&['a', 'é', '%', '_']), word(&['a', 'é']));
        let matches = LikePattern::new(&String::from_iter(&pattern), '\\').unwrap().matches(&String::from_iter(&text));
        assert_eq!(matches, naive(&pattern, &text), "{text:?} {pattern:?}");
    }
    assert!(LikePattern::new(r"\%\\_", '\\').unwrap().matches("%\\\n"));
    assert!(LikePattern::new(r"\a", '\\').is_err());
}

#[test]
fn the_calendar_agrees_with_chrono() {
    for days in (-800_000..800_000).step_by(37) {
        let date = chrono::NaiveDate::from_epoch_days(days).unwrap();
        use chrono::Datelike;
        let civil = Civil::new(date.year().into(), date.month().into(), date.day().into()).unwrap();
        assert_eq!((Civil::from_days(days), civil.days()), (civil, days.into()));
    }
}

#[test]
fn hashes_equal_sparks() {
    let column = |value, data_type: T| to_array(&[value], &data_type).unwrap();
    let hashed = |columns: &[ArrayRef]| hash::hash_columns(columns, 1).unwrap()[0];
    let list =
        column(Value::List([Value::Integer(123)].into()), T::Array { element: T::Int.into(), contains_null: false });
    assert_eq!(
        hashed(&[column(Value::String("Spark".into()), T::String), list, column(Value::Integer(2), T::Int)]),
        -1321691492
    );
    assert_eq!(hashed(&[column(Value::Integer(1), T::Long)]), -1712319331);
    assert_eq!(hashed(&[column(Value::Null, T::Long)]), 42);
    assert_eq!(hashed(&[column(Value::float(-0.0), T::Double)]), hashed(&[column(Value::float(0.0), T::Double)]));
}

#[test]
fn a_byte_is_found_at_each_place_in_a_text_of_each_length() {
    for length in 0..70 {
        let finds_comma = |text: &str| super::text::any_byte(text, |byte| byte == b',' || byte == 0);
        assert!(!finds_comma(&"a".repeat(length)));
        for place in 0..length {
            assert!(finds_comma(&format!("{},{}", "a".repeat(place), "a".repeat(length - place - 1))));
        }
    }
}
