//! The patterns of `SimpleDateFormat`, which Spark used before 3.0.

use std::time::{SystemTime, UNIX_EPOCH};

use fulmen_common::{Error, Result};

use super::compile::{Field, OffsetStyle, Token, tokens};
use super::format::{Moment, name, push_digits, push_offset};
use super::parse::{Fields, count_digits, digits, read_gmt_offset, read_name, read_offset};
use super::{Parsed, zone_names};
use crate::kernels::calendar::{Civil, MICROS_PER_DAY, MICROS_PER_SECOND, SECONDS_PER_DAY, is_leap, weekday};
use crate::kernels::{Zone, rebase};

#[derive(Clone, Debug)]
enum Part {
    Literal(Box<str>),
    Letters(u8, usize),
}

#[derive(Clone, Debug)]
pub(super) struct LegacyPattern {
    parts: Vec<Part>,
    lenient: bool,
    /// Years of two digits are in the hundred years from this one.
    first_year: i64,
}

fn field_of(letter: u8) -> Option<Field> {
    Some(match letter {
        b'G' => Field::Era,
        b'y' => Field::YearOfEra,
        b'M' | b'L' => Field::Month,
        b'd' => Field::Day,
        b'D' => Field::DayOfYear,
        b'E' | b'u' => Field::DayOfWeek,
        b'a' => Field::HalfOfDay,
        b'H' => Field::Hour,
        b'k' => Field::ClockHour,
        b'K' => Field::HourOfHalf,
        b'h' => Field::ClockHourOfHalf,
        b'm' => Field::Minute,
        b's' => Field::Second,
        b'S' => Field::Nano,
        _ => return None,
    })
}

fn is_name(letter: u8, count: usize) -> bool {
    b"GEazZX".contains(&letter) || (count > 2 && b"ML".contains(&letter))
}

/// Weeks start on Sunday, and the first is the one with the first day.
fn week_start(days: i64) -> i64 {
    days - weekday(days + 1)
}

impl LegacyPattern {
    pub(super) fn compile(pattern: &str) -> Option<Self> {
        let part = |token| match token {
            Token::Quoted(text) => Some(Part::Literal(text.into())),
            Token::Run('X', 4..) => None,
            Token::Run(letter, count) if "GyMdkHmsSEDFwWahKzZYuXL".contains(letter) => {
                Some(Part::Letters(letter as u8, count))
            }
            Token::Run(other, _) => (!other.is_ascii_alphabetic()).then(|| Part::Literal(other.to_string().into())),
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64);
        let first_year = Civil::from_days(now / SECONDS_PER_DAY).year - 80;
        Some(Self { parts: tokens(pattern)?.into_iter().map(part).collect::<Option<_>>()?, lenient: false, first_year })
    }

    pub(super) fn lenient(self) -> Self {
        Self { lenient: true, ..self }
    }

    pub(super) fn check_parsable(&self) -> Result<()> {
        if self.parts.iter().any(|part| matches!(part, Part::Letters(b'W' | b'F', _))) {
            return Err(Error::unsupported("parsing the week of the month with a legacy date pattern"));
        }
        Ok(())
    }

    pub(super) fn format(&self, out: &mut String, micros: i64, zone: Zone) -> Result<()> {
        let (moment, offset) = (Moment::instant(micros, zone), rebase::legacy_offset(micros, zone));
        let days = zone.split(micros).0;
        let (date, hybrid) = (Civil::from_days(days), rebase::to_julian_days(days));
        let week = |first: Civil| (week_start(hybrid) - week_start(rebase::to_julian_days(first.days()))) / 7 + 1;
        let week_year = Civil::from_days(days - weekday(hybrid + 1) + 6).start_of_year();
        for part in &self.parts {
            let (letter, count) = match *part {
                Part::Literal(ref text) => {
                    out.push_str(text);
                    continue;
                }
                Part::Letters(letter, count) => (letter, count),
            };
            let field = field_of(letter);
            let value = match letter {
                b'Y' => week_year.year.max(1 - week_year.year),
                b'w' => week(week_year),
                b'W' => week(Civil { day: 1, ..date }),
                b'F' => (date.day - 1) / 7 + 1,
                b'E' | b'u' => weekday(hybrid) + 1,
                _ => field.and_then(|field| moment.get(field)).unwrap_or_default(),
            };
            match (letter, field) {
                (b'z', _) => {
                    let zone = if let Zone::Fixed(offset, "") = zone { Zone::Fixed(offset, "GMT") } else { zone };
                    zone_names::push_name(out, zone, micros.div_euclid(MICROS_PER_SECOND), count > 3, false)?;
                }
                (b'Z', _) => push_offset(out, offset, OffsetStyle::of(2, "")),
                (b'X', _) if count == 1 => push_offset(out, offset / 3600 * 3600, OffsetStyle::of(1, "Z")),
                (b'X', _) => push_offset(out, offset, OffsetStyle::of(count, "Z")),
                (_, Some(field)) if is_name(letter, count) => {
                    out.push_str(name(field, value, count > 3 && letter != b'G'))
                }
                (b'y' | b'Y', _) if count == 2 => push_digits(out, value as u64 % 100, 2),
                (b'S', _) if self.lenient => {
                    push_digits(out, value as u64 / 10_u64.pow(9 - count.min(9) as u32), count)
                }
                (b'S', _) => push_digits(out, value as u64 / 1_000_000, count),
                _ => push_digits(out, value as u64, count),
            }
        }
        Ok(())
    }

    /// Text after the last field is ignored.
    pub(super) fn parse(&self, text: &str, zone: Zone) -> Option<Parsed> {
        let (mut text, mut fields) = (text.as_bytes(), Fields::default());
        let (mut week, mut micros, mut season) = (None, 0, None);
        for (index, part) in self.parts.iter().enumerate() {
            let (letter, count) = match *part {
                Part::Literal(ref literal) => {
                    text = text.strip_prefix(literal.as_bytes())?;
                    continue;
                }
                Part::Letters(letter, count) => (letter, count),
            };
            let field = field_of(letter).unwrap_or(if letter == b'Y' { Field::YearOfEra } else { Field::Offset });
            let blanks = text.iter().take_while(|byte| b" \t".contains(byte)).count();
            let (mut value, rest) = match letter {
                b'X' => read_offset(&text[blanks..], OffsetStyle::of(count, "Z"))?,
                b'z' | b'Z' => {
                    let name = &text[blanks..];
                    let Some(offset) =
                        read_offset(name, OffsetStyle::of(2, "")).or_else(|| read_gmt_offset(name, false))
                    else {
                        (season, text) =
                            zone_names::Season::read(name, zone).map(|(season, rest)| (Some(season), rest))?;
                        continue;
                    };
                    offset
                }
                _ if is_name(letter, count) => {
                    let name = |full| read_name(&text[blanks..], field, full);
                    name(true).or_else(|| name(false))?
                }
                _ => {
                    let abuts =
                        matches!(self.parts.get(index + 1), Some(&Part::Letters(next, count)) if !is_name(next, count));
                    let limit = if abuts { text.get(blanks..count)?.len() } else { usize::MAX };
                    let negative = usize::from(text.get(blanks) == Some(&b'-'));
                    let number = &text[blanks + negative..];
                    let length = count_digits(number, limit.saturating_sub(negative));
                    let (value, rest) = digits(number, length).filter(|_| length > 0)?;
                    let is_short_year = field == Field::YearOfEra && count <= 2 && length == 2 && negative == 0;
                    let value =
                        if is_short_year { self.first_year + (value - self.first_year).rem_euclid(100) } else { value };
                    (if negative == 1 { -value } else { value }, rest)
                }
            };
            text = rest;
            value = i32::try_from(value).ok()?.into();
            match letter {
                b'w' => week = Some(value),
                b'S' if self.lenient => micros = value * MICROS_PER_SECOND / 10_i64.pow(count.min(9) as u32),
                b'S' => micros = (0..1000).contains(&value).then_some(value * 1000)?,
                _ => {
                    week = week.or((letter == b'Y').then_some(1));
                    fields.replace(field, value)?;
                }
            }
        }
        let time = self.seconds(&fields)?.checked_mul(MICROS_PER_SECOND)?.checked_add(micros)?;
        let (days, time) =
            (self.days(&fields, week)? + time.div_euclid(MICROS_PER_DAY), time.rem_euclid(MICROS_PER_DAY));
        let named =
            fields.get(Field::Offset).map(Zone::offset).or(season.map(|season| season.zone_at(days * SECONDS_PER_DAY)));
        let exists = self.lenient || named.is_some() || zone.split(zone.instant(days, time)?) == (days, time);
        exists.then_some(Parsed { days, nanos: time * 1000, zone: named })
    }

    /// A field's value or default; `None` if it is out of range and that matters.
    fn bounded(&self, fields: &Fields, field: Field, least: i64, most: i64, default: i64) -> Option<i64> {
        fields
            .get(field)
            .map_or(Some(default), |value| (self.lenient || (least..=most).contains(&value)).then_some(value))
    }

    fn seconds(&self, fields: &Fields) -> Option<i64> {
        let get = |field, least, most, default| self.bounded(fields, field, least, most, default);
        let wrapped = |hour: i64, last: i64| if hour == last { 0 } else { hour };
        let of_half = get(Field::HourOfHalf, 0, 11, wrapped(get(Field::ClockHourOfHalf, 1, 12, 12)?, 12))?;
        let half = fields.get(Field::HalfOfDay);
        let hour =
            get(Field::Hour, 0, 23, wrapped(get(Field::ClockHour, 1, 24, half.unwrap_or(0) * 12 + of_half)?, 24))?;
        (self.lenient || half.is_none_or(|half| half == hour / 12)).then_some(())?;
        Some(hour * 3600 + get(Field::Minute, 0, 59, 0)? * 60 + get(Field::Second, 0, 59, 0)?)
    }

    fn days(&self, fields: &Fields, week: Option<i64>) -> Option<i64> {
        let year = self.bounded(fields, Field::YearOfEra, 1, i64::MAX, 1970)?;
        let year = if fields.get(Field::Era) == Some(0) { 1 - year } else { year };
        let (first, day_of_week) = (Civil { year, month: 1, day: 1 }, fields.get(Field::DayOfWeek));
        if let Some(week) = week {
            return Some(week_start(first.days()) + (week - 1) * 7 + day_of_week.unwrap_or(0) % 7);
        }
        let (month, day) = (fields.get(Field::Month), fields.get(Field::Day));
        let days = match fields.get(Field::DayOfYear) {
            Some(_) => first.days() + self.bounded(fields, Field::DayOfYear, 1, 365 + i64::from(is_leap(year)), 1)? - 1,
            None => first.plus_months(month.unwrap_or(1) - 1).days() + day.unwrap_or(1) - 1,
        };
        let date = Civil::from_days(days);
        let agrees = month.is_none_or(|month| month == date.month)
            && day.is_none_or(|day| day == date.day)
            && day_of_week.is_none_or(|given| day.is_none() || given == weekday(rebase::to_julian_days(days)) + 1);
        (self.lenient || agrees).then_some(days)
    }
}
