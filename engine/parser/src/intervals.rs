//! Interval literals and the fields of interval types.

use fulmen_ast::Literal;
use fulmen_common::settings::LEGACY_INTERVAL;
use fulmen_common::{DataType, DayTimeField, Result, YearMonthField};

use crate::errors;
use crate::lexer::{Kind, Token};
use crate::parser::Parser;

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

#[derive(Clone, Copy)]
enum Unit {
    Months(YearMonthField, i64),
    Micros(DayTimeField, i64),
}

fn unit(word: &str) -> Option<Unit> {
    let word = word.to_ascii_lowercase();
    Some(match word.strip_suffix('s').unwrap_or(&word) {
        "year" => Unit::Months(YearMonthField::Year, 12),
        "month" => Unit::Months(YearMonthField::Month, 1),
        "week" => Unit::Micros(DayTimeField::Day, 7 * DAY),
        "day" => Unit::Micros(DayTimeField::Day, DAY),
        "hour" => Unit::Micros(DayTimeField::Hour, 3600 * SECOND),
        "minute" => Unit::Micros(DayTimeField::Minute, 60 * SECOND),
        "second" => Unit::Micros(DayTimeField::Second, SECOND),
        "millisecond" => Unit::Micros(DayTimeField::Second, 1000),
        "microsecond" => Unit::Micros(DayTimeField::Second, 1),
        _ => return None,
    })
}

fn is_unit(token: Token<'_>) -> bool {
    unit(token.text).is_some() || token.is_any(&["nanosecond", "nanoseconds"])
}

impl Parser<'_> {
    /// Whether a signed number or string, and then a unit, start `distance` tokens ahead.
    fn at_quantity(&self, distance: usize) -> bool {
        let value = distance + usize::from(self.ahead(distance).is_any(&["+", "-"]));
        matches!(self.ahead(value).kind, Kind::Number | Kind::String) && is_unit(self.ahead(value + 1))
    }

    pub fn at_interval(&self) -> bool {
        self.at("INTERVAL") && (self.at_quantity(1) || self.ahead(1).kind == Kind::String)
    }

    pub fn interval(&mut self) -> Result<Literal> {
        let start = self.advance();
        if !self.at_quantity(0) {
            let text = self.string()?;
            let message = format!("'{text}' is not an interval of years and months or of days and time.");
            return from_text(&text)
                .and_then(|parts| self.total(&parts))
                .ok_or_else(|| self.error_at(start, errors::INVALID_TYPED_LITERAL, message));
        }
        let mut parts = Vec::new();
        while self.at_quantity(0) {
            let negative = self.eat_any(&["+", "-"]) == Some("-");
            let quoted = self.peek().kind == Kind::String;
            let value = if quoted { self.string()? } else { self.advance().text.to_owned() };
            let text = match value.trim().strip_prefix('-') {
                Some(magnitude) if negative => magnitude.to_owned(),
                None if negative => format!("-{}", value.trim().trim_start_matches('+')),
                _ => value,
            };
            if self.ahead(1).is("TO") {
                let data_type = self.interval_type()?;
                if !quoted || !parts.is_empty() || self.at_quantity(0) {
                    let message = "An interval with TO has one value, which is a string.";
                    return Err(self.error_at(start, errors::INTERVAL_PARSING, message));
                }
                return Ok(Literal::Temporal { text, data_type });
            }
            let word = self.advance();
            let message = format!("Intervals cannot hold the unit {}.", word.text);
            parts.push((text, unit(word.text).ok_or_else(|| self.error_at(word, errors::INTERVAL_UNIT, message))?));
        }
        self.total(&parts).ok_or_else(|| {
            let is_time = |(value, unit): &(String, Unit)| matches!(*unit, Unit::Micros(_, size) if quantity(value, size).is_some());
            if parts.iter().all(is_time) {
                return self.error_at(start, errors::INTERVAL_OVERFLOW, "The interval is too long.");
            }
            let message = "The interval has an invalid value, or mixes years and months with days and time.";
            self.error_at(start, errors::INTERVAL_PARSING, message)
        })
    }

    fn total(&self, parts: &[(String, Unit)]) -> Option<Literal> {
        if self.settings.flag(&LEGACY_INTERVAL) { calendar_sum(parts) } else { sum(parts) }
    }

    /// What follows `INTERVAL` in a type.
    pub fn interval_type(&mut self) -> Result<DataType> {
        let start = self.peek();
        let Some(first) = unit(start.text) else { return Ok(DataType::CalendarInterval) };
        self.advance();
        let ranged = self.eat("TO");
        match (first, if ranged { unit(self.advance().text) } else { Some(first) }) {
            (Unit::Months(from, _), Some(Unit::Months(to, _))) if !ranged || from < to => {
                Ok(DataType::YearMonthInterval(from, to))
            }
            (Unit::Micros(from, _), Some(Unit::Micros(to, _))) if !ranged || from < to => {
                Ok(DataType::DayTimeInterval(from, to))
            }
            _ => Err(self.error_at(start, errors::INTERVAL_FIELDS, "No interval type has this range of fields.")),
        }
    }
}

/// Reads text such as `1 day - 2 hours`.
fn from_text(text: &str) -> Option<Vec<(String, Unit)>> {
    let mut words = text.split(|c: char| c <= ' ').filter(|word| !word.is_empty()).peekable();
    words.next_if(|word| word.eq_ignore_ascii_case("interval"));
    let mut parts = Vec::new();
    while let Some(word) = words.next() {
        let value = if matches!(word, "+" | "-") { format!("{word}{}", words.next()?) } else { word.to_owned() };
        parts.push((value, unit(words.next()?)?));
    }
    (!parts.is_empty()).then_some(parts)
}

fn calendar_sum(parts: &[(String, Unit)]) -> Option<Literal> {
    let (mut months, mut days, mut micros) = (0_i128, 0_i128, 0_i128);
    for (value, unit) in parts {
        let (total, size) = match *unit {
            Unit::Months(_, size) => (&mut months, size),
            Unit::Micros(DayTimeField::Day, size) => (&mut days, size / DAY),
            Unit::Micros(_, size) => (&mut micros, size),
        };
        *total = total.checked_add(quantity(value, size)?)?;
    }
    Some(Literal::CalendarInterval {
        months: months.try_into().ok()?,
        days: days.try_into().ok()?,
        micros: micros.try_into().ok()?,
    })
}

fn sum(parts: &[(String, Unit)]) -> Option<Literal> {
    let (mut total, mut month_fields, mut time_fields) = (0i128, Vec::new(), Vec::new());
    for (value, unit) in parts {
        let size = match *unit {
            Unit::Months(field, size) => {
                month_fields.push(field);
                size
            }
            Unit::Micros(field, size) => {
                time_fields.push(field);
                size
            }
        };
        total = total.checked_add(quantity(value, size)?)?;
    }
    month_fields.sort();
    time_fields.sort();
    match (month_fields.first().zip(month_fields.last()), time_fields.first().zip(time_fields.last())) {
        (Some((&start, &end)), None) => Some(Literal::YearMonthInterval { months: total.try_into().ok()?, start, end }),
        (None, Some((&start, &end))) => Some(Literal::DayTimeInterval { micros: total.try_into().ok()?, start, end }),
        _ => None,
    }
}

/// `value` times `size`. Only seconds may have a fraction, of up to nine digits.
fn quantity(value: &str, size: i64) -> Option<i128> {
    let value = value.trim_matches(|c: char| c <= ' ');
    let magnitude = value.strip_prefix(['+', '-']).unwrap_or(value).trim_start();
    let (whole, fraction) = match magnitude.split_once('.') {
        Some(parts) if size == SECOND => parts,
        _ => (magnitude, ""),
    };
    let digits = format!("{whole}{fraction}");
    if fraction.len() > 9 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let amount = digits.parse::<i128>().ok()?.checked_mul(size.into())? / 10i128.pow(fraction.len() as u32);
    Some(if value.starts_with('-') { -amount } else { amount })
}
