//! Writes a value by the items of a pattern.

use fulmen_common::ErrorKind::DateTime;
use fulmen_common::{Condition, Result};

use super::compile::{Field, Item, Number, OffsetStyle, Sign};
use super::{DAY_NAMES, MONTH_NAMES, zone_names};
use crate::kernels::Zone;
use crate::kernels::calendar::{Civil, MICROS_PER_SECOND, NANOS_PER_SECOND, weekday};

const MISSING_FIELD: Condition = Condition::new("INVALID_PARAMETER_VALUE.PATTERN", "22023", DateTime);

/// The modified Julian day of 1970-01-01.
pub(super) const EPOCH_MODIFIED_JULIAN_DAY: i64 = 40_587;

/// What a value knows of a point in time.
pub(super) struct Moment {
    pub date: Option<(i64, Civil)>,
    /// Since midnight.
    pub nanos: Option<i64>,
    /// With the seconds since the epoch.
    pub zone: Option<(Zone, i64)>,
}

impl Moment {
    #[inline]
    pub(super) fn instant(micros: i64, zone: Zone) -> Self {
        let (days, time) = zone.split(micros);
        Self { nanos: Some(time * 1000), zone: Some((zone, micros.div_euclid(MICROS_PER_SECOND))), ..Self::date(days) }
    }

    #[inline]
    pub(super) fn date(days: i64) -> Self {
        Self { date: Some((days, Civil::from_days(days))), nanos: None, zone: None }
    }

    #[inline]
    pub(super) fn get(&self, field: Field) -> Option<i64> {
        let seconds = || self.nanos.map(|nanos| i64::from((nanos as u64 / NANOS_PER_SECOND as u64) as u32));
        Some(match field {
            Field::Era => (self.date?.1.year > 0).into(),
            Field::Year => self.date?.1.year,
            Field::YearOfEra => self.date?.1.year.max(1 - self.date?.1.year),
            Field::Quarter => (self.date?.1.month + 2) / 3,
            Field::Month => self.date?.1.month,
            Field::Day => self.date?.1.day,
            Field::DayOfYear => self.date?.0 - self.date?.1.start_of_year().days() + 1,
            Field::DayOfWeek => weekday(self.date?.0) + 1,
            Field::AlignedDayOfWeek => (self.date?.1.day - 1) % 7 + 1,
            Field::ModifiedJulianDay => self.date?.0 + EPOCH_MODIFIED_JULIAN_DAY,
            Field::HalfOfDay => seconds()? / (12 * 3600),
            Field::Hour => seconds()? / 3600,
            Field::ClockHour => (seconds()? / 3600 + 23) % 24 + 1,
            Field::HourOfHalf => seconds()? / 3600 % 12,
            Field::ClockHourOfHalf => (seconds()? / 3600 + 11) % 12 + 1,
            Field::Minute => seconds()? / 60 % 60,
            Field::Second => seconds()? % 60,
            Field::Nano => self.nanos? % NANOS_PER_SECOND,
            Field::Offset => self.zone.map(|(zone, seconds)| zone.offset_at(seconds))?,
        })
    }
}

pub(super) fn write(out: &mut String, items: &[Item], moment: &Moment) -> Result<()> {
    if write_all(out, items, moment)? {
        return Ok(());
    }
    Err(MISSING_FIELD.error("The pattern has a date, time or zone field that the value lacks."))
}

/// False if the moment lacks a field.
fn write_all(out: &mut String, items: &[Item], moment: &Moment) -> Result<bool> {
    for item in items {
        let written = match *item {
            Item::Byte(byte) => {
                push_ascii(out, byte);
                continue;
            }
            Item::Literal(ref text) => {
                out.push_str(text);
                continue;
            }
            Item::Optional(ref items) => {
                let start = out.len();
                if !write_all(out, items, moment)? {
                    out.truncate(start);
                }
                continue;
            }
            Item::Number(ref number) => moment.get(number.field).map(|value| push_number(out, value, number)),
            Item::Name { field, full } => moment.get(field).map(|value| out.push_str(name(field, value, full))),
            Item::Offset(style) => moment.get(Field::Offset).map(|offset| push_offset(out, offset, style)),
            Item::GmtOffset { full } => moment.get(Field::Offset).map(|offset| push_gmt_offset(out, offset, full)),
            Item::ZoneId => moment.zone.map(|(zone, _)| zone_names::push_id(out, zone)),
            Item::ZoneName { full, generic } => {
                moment.zone.map(|(zone, at)| zone_names::push_name(out, zone, at, full, generic)).transpose()?
            }
        };
        if written.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The mask spares `push` its work on wider characters.
#[inline]
fn push_ascii(out: &mut String, byte: u8) {
    out.push(char::from(byte & 0x7f));
}

/// Writes at least `width` digits.
#[inline]
pub fn push_digits(out: &mut String, value: u64, width: usize) {
    let mut pair = |value: u64| {
        push_ascii(out, b'0' + value as u8 / 10);
        push_ascii(out, b'0' + value as u8 % 10);
    };
    match (width, value) {
        (2, ..100) => pair(value),
        (4, ..10_000) => {
            pair(value / 100);
            pair(value % 100);
        }
        _ => {
            let mut buffer = itoa::Buffer::new();
            let digits = buffer.format(value);
            (digits.len()..width).for_each(|_| out.push('0'));
            out.push_str(digits);
        }
    }
}

#[inline]
fn push_number(out: &mut String, value: i64, number: &Number) {
    let mut digits = value.unsigned_abs();
    match number.sign {
        Sign::Never if number.field == Field::Nano => digits /= 10_u64.pow(9 - number.most as u32),
        Sign::Never if number.most == 2 => digits %= 100,
        _ if value < 0 => out.push('-'),
        Sign::IfWide if digits >= 10_000 && digits >= 10_u64.pow(number.least as u32) => out.push('+'),
        _ => {}
    }
    push_digits(out, digits, number.least);
}

pub(super) fn name(field: Field, value: i64, full: bool) -> &'static str {
    let index = value as usize;
    let shortened = |name: &'static str| if full { name } else { &name[..3] };
    match field {
        Field::Era if full => ["Before Christ", "Anno Domini"][index],
        Field::Era => ["BC", "AD"][index],
        Field::Quarter if full => ["1st quarter", "2nd quarter", "3rd quarter", "4th quarter"][index - 1],
        Field::Quarter => ["Q1", "Q2", "Q3", "Q4"][index - 1],
        Field::Month => shortened(MONTH_NAMES[index - 1]),
        Field::DayOfWeek => shortened(DAY_NAMES[index - 1]),
        _ => ["AM", "PM"][index],
    }
}

pub(super) fn push_offset(out: &mut String, offset: i64, style: OffsetStyle) {
    let total = offset.unsigned_abs();
    let (hours, minutes, seconds) = (total / 3600, total / 60 % 60, if style.seconds { total % 60 } else { 0 });
    if hours + minutes + seconds == 0 && !style.zero.is_empty() {
        return out.push_str(style.zero);
    }
    out.push(if offset < 0 { '-' } else { '+' });
    push_digits(out, hours, 2);
    for (value, shown) in [(minutes, style.always_minutes || minutes != 0), (seconds, seconds != 0)] {
        if shown {
            out.push_str(if style.colons { ":" } else { "" });
            push_digits(out, value, 2);
        }
    }
}

fn push_gmt_offset(out: &mut String, offset: i64, full: bool) {
    out.push_str("GMT");
    if offset == 0 {
        return;
    }
    let start = out.len();
    push_offset(out, offset, OffsetStyle { always_minutes: full || offset % 3600 != 0, ..OffsetStyle::FULL });
    if !full && offset.abs() < 10 * 3600 {
        out.remove(start + 1);
    }
}
