//! Dates and timestamps.

use std::ops::RangeInclusive;
use std::time::{SystemTime, UNIX_EPOCH};

use super::{fraction_micros, split_digits, split_sign, trim};
use crate::kernels::Zone;
use crate::kernels::calendar::{Civil, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};

/// `[+-]yyyy[-[m]m[-[d]d]]`. After a full date, a space or `T` starts text that is ignored.
pub fn date(text: &str) -> Option<i32> {
    let (days, _) = leading_date(trim(text), 7)?;
    days.try_into().ok()
}

/// A date with an optional time and zone, or a time of the current day.
pub fn timestamp(text: &str, default_zone: Zone) -> Option<i64> {
    let text = trim(text);
    let (days, time_text) = match leading_date(text, 6) {
        Some((days, None)) => return default_zone.instant(days, 0),
        Some((days, Some(time_text))) => (Some(days), time_text),
        None => (None, text.strip_prefix('T').or(text.contains(':').then_some(text))?),
    };
    let (time, zone) = time_and_zone(time_text)?;
    let zone = zone.unwrap_or(default_zone);
    let today = || SystemTime::now().duration_since(UNIX_EPOCH).ok().map(|now| zone.split(now.as_micros() as i64).0);
    zone.instant(days.or_else(today)?, time)
}

/// The local time, and whether the text also names a zone.
pub fn timestamp_ntz(text: &str) -> Option<(i64, bool)> {
    let (days, time_text) = leading_date(trim(text), 6)?;
    let (time, zone) = time_text.map_or(Some((0, None)), time_and_zone)?;
    Some((Zone::UTC.instant(days, time)?, zone.is_some()))
}

/// `[T][h]h:[m]m[:[s]s[.fraction]][ AM|PM]`, in nanoseconds since midnight.
pub fn time(text: &str) -> Option<i64> {
    let text = trim(text);
    let (clock, half) = text.split_at_checked(text.len().saturating_sub(2)).unwrap_or((text, ""));
    let afternoon = ["AM", "PM"].iter().position(|name| name.eq_ignore_ascii_case(half));
    let clock = if afternoon.is_some() { trim(clock) } else { text };
    let (micros, None) = time_and_zone(clock.strip_prefix('T').or(clock.contains(':').then_some(clock))?)? else {
        return None;
    };
    let hour = micros / MICROS_PER_HOUR;
    let shift =
        afternoon.map_or(Some(0), |half| (1..=12).contains(&hour).then(|| hour % 12 + 12 * half as i64 - hour))?;
    Some((micros + shift * MICROS_PER_HOUR) * 1000 + nanos_past_micros(clock))
}

/// The seventh to ninth digits of the fraction in a time or a timestamp.
pub fn nanos_past_micros(text: &str) -> i64 {
    text.split_once('.').and_then(|(_, rest)| split_digits(rest).0.get(6..)).map_or(0, fraction_micros) / 1000
}

#[inline]
fn number(text: &str, lengths: RangeInclusive<usize>) -> Option<(i64, &str)> {
    let digits = text.bytes().take(lengths.end() + 1).take_while(u8::is_ascii_digit);
    let (value, length) =
        digits.fold((0, 0), |(value, length), digit| (value * 10 + i64::from(digit - b'0'), length + 1));
    lengths.contains(&length).then(|| (value, &text[length..]))
}

/// A field of one or two digits after `separator`, or `default` at the end of the text.
#[inline]
fn field(text: &str, separator: char, default: i64) -> Option<(i64, &str)> {
    if text.is_empty() { Some((default, text)) } else { number(text.strip_prefix(separator)?, 1..=2) }
}

/// The date's days, and the text after the space or `T` that follows it.
fn leading_date(text: &str, max_year_digits: usize) -> Option<(i64, Option<&str>)> {
    let (negative, rest) = split_sign(text);
    let (year, rest) = number(rest, 4..=max_year_digits)?;
    let (month, rest) = field(rest, '-', 1)?;
    let (day, rest) = field(rest, '-', 1)?;
    let time = if rest.is_empty() { None } else { Some(rest.strip_prefix([' ', 'T'])?) };
    Some((Civil::new(if negative { -year } else { year }, month, day)?.days(), time))
}

/// `[h]h[:[m]m[:[s]s[.fraction][zone]]]`
fn time_and_zone(text: &str) -> Option<(i64, Option<Zone>)> {
    let (hour, rest) = number(text, 1..=2)?;
    let (minute, rest) = field(rest, ':', 0)?;
    let (second, rest) = field(rest, ':', 0)?;
    let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    let zone = if rest.is_empty() { None } else { Some(Zone::parse(rest.trim())?) };
    let time = hour * MICROS_PER_HOUR + minute * MICROS_PER_MINUTE + second * MICROS_PER_SECOND;
    (hour < 24 && minute < 60 && second < 60).then(|| (time + fraction_micros(fraction), zone))
}
