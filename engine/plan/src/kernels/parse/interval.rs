//! Intervals.

use fulmen_common::{DataType, DayTimeField, YearMonthField};

use super::{all_digits, fraction_micros, split_digits, split_sign, trim};
use crate::Value;
use crate::kernels::calendar::{
    MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, day_time_fields, micros_in, months_in,
};

/// The sign and the fields of `[+-]fields` or of `INTERVAL [+-]'[+-]fields' <the type's units>`.
fn unwrap_literal<'a>(text: &'a str, data_type: &DataType) -> Option<(i128, &'a str)> {
    let text = trim(text);
    let (outer_negative, body) = match text.get(..8).filter(|word| word.eq_ignore_ascii_case("interval")) {
        None => (false, text),
        Some(_) => {
            let (negative, quoted) = split_sign(text[8..].trim_start());
            let (body, units) = quoted.strip_prefix('\'')?.split_once('\'')?;
            let name = data_type.to_string();
            let same_units = name.split(' ').skip(1).eq(units.to_lowercase().split_whitespace());
            same_units.then_some((negative, body))?
        }
    };
    let (negative, body) = split_sign(body);
    Some((if negative == outer_negative { 1 } else { -1 }, body))
}

fn leading_number(text: &str) -> Option<(i128, &str)> {
    let (digits, rest) = split_digits(text);
    Some((digits.parse::<u64>().ok()?.into(), rest))
}

/// Months.
pub fn year_month_interval(text: &str, start: YearMonthField, end: YearMonthField) -> Option<i32> {
    let (sign, body) = unwrap_literal(text, &DataType::YearMonthInterval(start, end))?;
    let (first, rest) = leading_number(body)?;
    let (months, rest) = if start == end { (0, rest) } else { leading_number(rest.strip_prefix('-')?)? };
    (sign * (first * i128::from(months_in(start)) + months)).try_into().ok().filter(|_| rest.is_empty() && months < 12)
}

/// Microseconds.
pub fn day_time_interval(text: &str, start: DayTimeField, end: DayTimeField) -> Option<i64> {
    let (sign, mut rest) = unwrap_literal(text, &DataType::DayTimeInterval(start, end))?;
    let mut micros = 0;
    for field in day_time_fields(start, end) {
        let (separator, limit) = match field {
            _ if field == start => ("", i128::MAX),
            DayTimeField::Hour => (" ", 24),
            _ => (":", 60),
        };
        let (count, after) = leading_number(rest.strip_prefix(separator)?).filter(|(count, _)| *count < limit)?;
        micros += count * i128::from(micros_in(field));
        rest = after;
    }
    if !rest.is_empty() {
        let digits = rest.strip_prefix('.').filter(|digits| (1..=9).contains(&digits.len()) && all_digits(digits));
        micros += i128::from(fraction_micros(digits.filter(|_| end == DayTimeField::Second)?));
    }
    (sign * micros).try_into().ok()
}

/// `[interval] <number> <unit> ..`
pub fn calendar_interval(text: &str) -> Option<Value> {
    let text = trim(text).to_lowercase();
    let mut words = text.split_whitespace().peekable();
    words.next_if_eq(&"interval");
    words.peek()?;
    let (mut months, mut days, mut micros) = (0_i128, 0_i128, 0_i128);
    while let Some(word) = words.next() {
        let (negative, number) = split_sign(word);
        let number = if number.is_empty() { words.next()? } else { number };
        let unit = words.next()?;
        let unit = unit.strip_suffix('s').unwrap_or(unit);
        let (whole, fraction) = number.split_once('.').filter(|_| unit == "second").unwrap_or((number, ""));
        if !all_digits(whole) || !all_digits(fraction) || fraction.len() > 9 || number == "." {
            return None;
        }
        let count = if whole.is_empty() { 0 } else { leading_number(whole)?.0 };
        let (total, factor) = match unit {
            "year" => (&mut months, 12),
            "month" => (&mut months, 1),
            "week" => (&mut days, 7),
            "day" => (&mut days, 1),
            "hour" => (&mut micros, MICROS_PER_HOUR),
            "minute" => (&mut micros, MICROS_PER_MINUTE),
            "second" => (&mut micros, MICROS_PER_SECOND),
            "millisecond" => (&mut micros, 1000),
            "microsecond" => (&mut micros, 1),
            _ => return None,
        };
        let amount = count * i128::from(factor) + i128::from(fraction_micros(fraction));
        *total += if negative { -amount } else { amount };
    }
    Some(Value::CalendarInterval {
        months: months.try_into().ok()?,
        days: days.try_into().ok()?,
        micros: micros.try_into().ok()?,
    })
}
