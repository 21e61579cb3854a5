//! Reads text by the items of a pattern, strictly but in any letter case.

use std::ops::RangeInclusive;

use super::compile::{Field, Item, Number, OffsetStyle, Sign};
use super::format::{EPOCH_MODIFIED_JULIAN_DAY, name};
use super::{Parsed, zone_names};
use crate::kernels::Zone;
use crate::kernels::calendar::{Civil, NANOS_PER_SECOND, is_leap};

const MAX_YEAR: i64 = 999_999_999;

#[derive(Clone, Copy, Default)]
pub(super) struct Fields {
    values: [i32; Field::Offset as usize + 1],
    present: u32,
    pub zone: Option<Zone>,
}

impl Fields {
    #[inline]
    pub(super) fn get(&self, field: Field) -> Option<i64> {
        (self.present & (1 << field as u32) != 0).then(|| self.values[field as usize].into())
    }

    /// `None` if the field has another value already.
    #[inline]
    fn set(&mut self, field: Field, value: i64) -> Option<()> {
        self.get(field).is_none_or(|known| known == value).then_some(())?;
        self.replace(field, value)
    }

    #[inline]
    pub(super) fn replace(&mut self, field: Field, value: i64) -> Option<()> {
        self.values[field as usize] = value.try_into().ok()?;
        self.present |= 1 << field as u32;
        Some(())
    }

    /// Sets `to` from `from`, if that is present. `None` if it is out of its range or contradicts.
    #[inline]
    fn derive(&mut self, from: Field, range: RangeInclusive<i64>, to: Field, map: impl Fn(i64) -> i64) -> Option<()> {
        self.get(from).map_or(Some(()), |value| self.set(to, map(range.contains(&value).then_some(value)?)))
    }

    fn days(&mut self) -> Option<i64> {
        if let Some(era) = self.get(Field::Era) {
            self.derive(Field::YearOfEra, 1..=MAX_YEAR, Field::Year, |year| if era == 1 { year } else { 1 - year })?;
        }
        let year = self.get(Field::Year).unwrap_or(1970);
        let days = match (self.get(Field::ModifiedJulianDay), self.get(Field::DayOfYear)) {
            (Some(day), _) => day - EPOCH_MODIFIED_JULIAN_DAY,
            (_, Some(day)) if day < 1 || day > 365 + i64::from(is_leap(year)) => return None,
            (_, Some(day)) => Civil { year, month: 1, day: 1 }.days() + day - 1,
            _ => {
                let (month, day) = (self.get(Field::Month).unwrap_or(1), self.get(Field::Day).unwrap_or(1));
                return Civil::new(year, month, day).map(Civil::days);
            }
        };
        let date = Civil::from_days(days);
        self.set(Field::Year, date.year)?;
        self.set(Field::Month, date.month)?;
        self.set(Field::Day, date.day).map(|()| days)
    }

    fn nanos(&mut self) -> Option<i64> {
        self.derive(Field::ClockHour, 1..=24, Field::Hour, |hour| hour % 24)?;
        self.derive(Field::ClockHourOfHalf, 1..=12, Field::HourOfHalf, |hour| hour % 12)?;
        let (half, hour_of_half) = (self.get(Field::HalfOfDay), self.get(Field::HourOfHalf));
        let hour = self.get(Field::Hour).unwrap_or(half.unwrap_or(0) * 12 + hour_of_half.unwrap_or(0));
        let (minute, second) = (self.get(Field::Minute).unwrap_or(0), self.get(Field::Second).unwrap_or(0));
        let agrees = half.is_none_or(|half| half == hour / 12) && hour_of_half.is_none_or(|given| given == hour % 12);
        let valid = agrees && (0..24).contains(&hour) && (0..60).contains(&minute) && (0..60).contains(&second);
        valid.then(|| (hour * 3600 + minute * 60 + second) * NANOS_PER_SECOND + self.get(Field::Nano).unwrap_or(0))
    }
}

pub(super) fn read(items: &[Item], text: &str) -> Option<Parsed> {
    let mut fields = Fields::default();
    read_all(items, text.as_bytes(), &mut fields).filter(|rest| rest.is_empty())?;
    let zone = fields.zone.or(fields.get(Field::Offset).map(Zone::offset));
    Some(Parsed { days: fields.days()?, nanos: fields.nanos()?, zone })
}

fn read_all<'a>(items: &[Item], mut text: &'a [u8], fields: &mut Fields) -> Option<&'a [u8]> {
    for item in items {
        let (field, (value, rest)) = match *item {
            Item::Byte(byte) => {
                text = text.split_first().filter(|(first, _)| first.eq_ignore_ascii_case(&byte))?.1;
                continue;
            }
            Item::Literal(ref literal) => {
                text = strip_word(text, literal)?;
                continue;
            }
            Item::Optional(ref items) => {
                let mut tried = *fields;
                if let Some(rest) = read_all(items, text, &mut tried) {
                    (*fields, text) = (tried, rest);
                }
                continue;
            }
            Item::ZoneId | Item::ZoneName { .. } => {
                let (zone, rest) = match *item {
                    Item::ZoneName { full, .. } => zone_names::read_zone(text, Some(full))?,
                    _ => zone_names::read_zone(text, None)?,
                };
                (fields.zone, text) = (Some(zone), rest);
                continue;
            }
            Item::Number(ref number) => (number.field, read_number(text, number)?),
            Item::Name { field, full } => (field, read_name(text, field, full)?),
            Item::Offset(style) => (Field::Offset, read_offset(text, style)?),
            Item::GmtOffset { full } => (Field::Offset, read_gmt_offset(text, full)?),
        };
        fields.set(field, value)?;
        text = rest;
    }
    Some(text)
}

pub(super) fn strip_word<'a>(text: &'a [u8], word: &str) -> Option<&'a [u8]> {
    text.split_at_checked(word.len())
        .filter(|(head, _)| head.eq_ignore_ascii_case(word.as_bytes()))
        .map(|(_, rest)| rest)
}

#[inline]
pub(super) fn count_digits(text: &[u8], most: usize) -> usize {
    text.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count()
}

/// The number in the first `count` bytes, which must be digits.
#[inline]
pub(super) fn digits(text: &[u8], count: usize) -> Option<(i64, &[u8])> {
    let (digits, rest) = text.split_at_checked(count)?;
    let value = digits.iter().try_fold(0_i64, |value, digit| {
        value.checked_mul(10)?.checked_add(digit.is_ascii_digit().then(|| digit - b'0')?.into())
    });
    Some((value?, rest))
}

#[inline]
fn read_number<'a>(text: &'a [u8], number: &Number) -> Option<(i64, &'a [u8])> {
    let &Number { field, least, most, sign, reserved } = number;
    let (given_sign, text) = match (text, sign) {
        ([b'-', rest @ ..], Sign::IfNegative | Sign::IfWide) => (-1, rest),
        ([b'+', rest @ ..], Sign::IfWide) => (1, rest),
        _ => (0, text),
    };
    let count =
        if least == most { least } else { count_digits(text, most + reserved).saturating_sub(reserved).max(least) };
    let (value, rest) = digits(text, count)?;
    let value = match field {
        _ if given_sign < 0 => Some(-value).filter(|_| value != 0)?,
        _ if sign == Sign::IfWide && (given_sign > 0) != (count > least) => return None,
        Field::Nano => value * 10_i64.pow(9 - count as u32),
        Field::Year | Field::YearOfEra if most == 2 => 2000 + value,
        _ => value,
    };
    Some((value, rest))
}

pub(super) fn read_name(text: &[u8], field: Field, full: bool) -> Option<(i64, &[u8])> {
    let mut values = match field {
        Field::Month => 1..=12,
        Field::DayOfWeek => 1..=7,
        _ => 0..=1,
    };
    values.find_map(|value| Some((value, strip_word(text, name(field, value, full))?)))
}

pub(super) fn read_sign(text: &[u8]) -> Option<(i64, &[u8])> {
    match text {
        [b'+', rest @ ..] => Some((1, rest)),
        [b'-', rest @ ..] => Some((-1, rest)),
        _ => None,
    }
}

pub(super) fn read_offset(text: &[u8], style: OffsetStyle) -> Option<(i64, &[u8])> {
    if let Some(rest) = strip_word(text, style.zero).filter(|_| !style.zero.is_empty()) {
        return Some((0, rest));
    }
    let (sign, text) = read_sign(text)?;
    read_after_hours(sign, digits(text, 2)?, style)
}

fn read_after_hours<'a>(sign: i64, (hours, text): (i64, &'a [u8]), style: OffsetStyle) -> Option<(i64, &'a [u8])> {
    let part = |text: &'a [u8]| {
        digits(if style.colons { text.strip_prefix(b":")? } else { text }, 2).filter(|(value, _)| *value < 60)
    };
    let (minutes, text) = part(text).or((!style.always_minutes).then_some((0, text)))?;
    let (seconds, text) = part(text).filter(|_| style.seconds).unwrap_or((0, text));
    let total = hours * 3600 + minutes * 60 + seconds;
    (total <= 18 * 3600).then_some((sign * total, text))
}

pub(super) fn read_gmt_offset(text: &[u8], full: bool) -> Option<(i64, &[u8])> {
    let text = strip_word(text, "GMT")?;
    let Some((sign, text)) = read_sign(text) else { return Some((0, text)) };
    let hours = digits(text, if full { 2 } else { count_digits(text, 2).max(1) })?;
    read_after_hours(sign, hours, OffsetStyle { always_minutes: full, ..OffsetStyle::FULL })
}
