//! Values as text, in the forms that Spark and Java use.

use std::fmt::{self, Display, Write};

use fulmen_common::{DataType, DayTimeField, YearMonthField};
use lexical_core::ToLexical;

use super::calendar::{
    Civil, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, NANOS_PER_SECOND, day_time_fields, micros_in,
    months_in,
};
use super::{Digits, Zone};
use crate::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// A cast to string in ANSI mode.
    Cast,
    /// A cast to string with ANSI mode off, which writes small decimals with an exponent.
    LegacyCast,
    /// A cell of `show()`: nulls are `NULL`, and binary values are in hexadecimal.
    Show,
}

/// Displays a value.
#[derive(Clone, Copy, Debug)]
pub struct Text<'a> {
    pub value: &'a Value,
    pub data_type: &'a DataType,
    pub zone: Zone,
    pub style: Style,
}

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use DataType as T;
        let part = |value, data_type| Text { value, data_type, ..*self };
        let comma = |index: usize| if index == 0 { "" } else { ", " };
        match (self.value, self.data_type) {
            (Value::Null, _) => f.write_str(if self.style == Style::Show { "NULL" } else { "null" }),
            (Value::Boolean(value), _) => write!(f, "{value}"),
            (Value::Integer(days), T::Date) => write_date(f, *days),
            (Value::Integer(micros), T::Timestamp) => write_timestamp(f, *micros, self.zone),
            (Value::Integer(micros), T::TimestampNtz) => write_timestamp(f, *micros, Zone::UTC),
            (Value::Decimal(nanos), &T::NanoTimestamp { zoned, .. }) => {
                write_nano_timestamp(f, *nanos, if zoned { self.zone } else { Zone::UTC })
            }
            (Value::Integer(nanos), T::Time(_)) => write_time(f, *nanos),
            (Value::Integer(months), T::YearMonthInterval(start, end)) => write_year_month(f, *months, *start, *end),
            (Value::Integer(micros), T::DayTimeInterval(start, end)) => write_day_time(f, *micros, *start, *end),
            (Value::Integer(value), _) => write!(f, "{value}"),
            (Value::Float(value), T::Float) => write_float(f, value.get() as f32),
            (Value::Float(value), _) => write_float(f, value.get()),
            (Value::Decimal(value), T::Decimal(_, scale)) => {
                write_decimal(f, *value, *scale, self.style == Style::LegacyCast)
            }
            (Value::String(value), _) => f.write_str(value),
            (Value::Binary(bytes), _) if self.style == Style::Show => {
                write!(f, "[{}]", bytes.iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(" "))
            }
            (Value::Binary(bytes), _) => f.write_str(&String::from_utf8_lossy(bytes)),
            (Value::CalendarInterval { months, days, micros }, _) => {
                write_calendar_interval(f, *months, *days, *micros)
            }
            (Value::List(parts), T::Variant) if let [Value::Binary(value), Value::Binary(metadata)] = &**parts => {
                let json = super::variant::Variant { value, metadata }.to_json(Zone::UTC);
                f.write_str(json.as_deref().unwrap_or("<malformed variant>"))
            }
            (Value::List(parts), T::Spatial(_)) if let [Value::Integer(srid), Value::Binary(wkb)] = &**parts => {
                write!(f, "SRID={srid};{}", hexadecimal(wkb))
            }
            (Value::List(values), T::Array { element, .. }) => {
                f.write_char('[')?;
                values
                    .iter()
                    .enumerate()
                    .try_for_each(|(i, value)| write!(f, "{}{}", comma(i), part(value, element)))?;
                f.write_char(']')
            }
            (Value::List(values), T::Struct(fields)) => {
                f.write_char('{')?;
                for (index, (value, field)) in values.iter().zip(&**fields).enumerate() {
                    write!(f, "{}{}", comma(index), part(value, &field.data_type))?;
                }
                f.write_char('}')
            }
            (Value::Map(entries), T::Map { key: key_type, value: value_type, .. }) => {
                f.write_char('{')?;
                for (index, (key, value)) in entries.iter().enumerate() {
                    write!(f, "{}{} -> {}", comma(index), part(key, key_type), part(value, value_type))?;
                }
                f.write_char('}')
            }
            (mismatched, _) => write!(f, "{mismatched:?}"),
        }
    }
}

/// The value as Java prints it. An unknown zone counts as UTC.
pub fn value_text(value: &Value, data_type: &DataType, zone: &str) -> String {
    Text { value, data_type, zone: Zone::parse(zone).unwrap_or(Zone::UTC), style: Style::LegacyCast }.to_string()
}

/// The value as a SQL literal, without a suffix for its numeric type.
pub fn value_sql(value: &Value, data_type: &DataType, zone: &str) -> String {
    let text = value_text(value, data_type, zone);
    match (value, data_type) {
        (Value::Null, _) => "NULL".to_owned(),
        (Value::Binary(bytes), _) => format!("X'{}'", hexadecimal(bytes)),
        _ if data_type.is_string() => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")),
        (_, &DataType::NanoTimestamp { zoned, precision }) => {
            let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
            format!("TIMESTAMP_{} '{whole}.{fraction:0<1$}'", if zoned { "LTZ" } else { "NTZ" }, precision.into())
        }
        (_, DataType::Time(_)) => format!("TIME '{text}'"),
        (_, DataType::Date | DataType::Timestamp | DataType::TimestampNtz | DataType::CalendarInterval) => {
            format!("{} '{text}'", data_type.sql())
        }
        _ => text,
    }
}

/// Whether some byte passes the test. The last block overlaps the one before, so short texts are vectorised too.
#[inline(always)]
pub fn any_byte(text: &str, test: impl Fn(u8) -> bool) -> bool {
    let bytes = text.as_bytes();
    let within = |block: &[u8; 16]| block.iter().fold(false, |any, &byte| any | test(byte));
    match (bytes.last_chunk::<16>(), bytes.first_chunk::<8>(), bytes.last_chunk::<8>()) {
        (Some(last), ..) => bytes.as_chunks().0.iter().any(within) || within(last),
        (_, Some(first), Some(last)) => {
            let [first, last] = [first, last].map(|half| u128::from(u64::from_le_bytes(*half)));
            within(&(first | last << 64).to_le_bytes())
        }
        _ => bytes.iter().any(|&byte| test(byte)),
    }
}

/// Two upper-case digits a byte.
pub fn hexadecimal(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .map(|n| char::from(b"0123456789ABCDEF"[usize::from(n)]))
        .collect()
}

/// Java's `Double.toString` and `Float.toString`, which have an exponent outside 0.001 to 10^7.
pub fn write_float<T: ToLexical + Into<f64>>(f: &mut impl Write, value: T) -> fmt::Result {
    let (wide, mut text): (f64, _) = (value.into(), [0; lexical_core::BUFFER_SIZE]);
    if !wide.is_finite() {
        return f.write_str(if wide.is_nan() { "NaN" } else { ["-Infinity", "Infinity"][usize::from(wide > 0.0)] });
    }
    if wide == 0.0 {
        return f.write_str(if wide.is_sign_negative() { "-0.0" } else { "0.0" });
    }
    if (1e-3..1e7).contains(&wide.abs()) {
        return write_ascii(f, lexical_core::write(value, &mut text));
    }
    let digits =
        if size_of::<T>() == size_of::<f32>() { Digits::of_float(wide as f32) } else { Digits::of_double(wide) };
    let end = digits.count().max(2) as usize + 2;
    text[..3].copy_from_slice(&[b'-', digits.at(0), b'.']);
    text[3..end].iter_mut().zip(1..).for_each(|(digit, index)| *digit = digits.at(index));
    text[end] = b'E';
    write_ascii(f, &text[usize::from(wide > 0.0)..=end])?;
    f.write_str(itoa::Buffer::new().format(digits.point - 1))
}

pub fn write_decimal(f: &mut impl Write, value: i128, scale: u8, allow_exponent: bool) -> fmt::Result {
    let (mut buffer, scale) = (itoa::Buffer::new(), usize::from(scale));
    let digits = match u64::try_from(value.unsigned_abs()) {
        Ok(narrow) => buffer.format(narrow),
        Err(_) => buffer.format(value.unsigned_abs()),
    };
    if value < 0 {
        f.write_char('-')?;
    }
    match digits.len().checked_sub(scale) {
        _ if scale == 0 => f.write_str(digits),
        Some(whole @ 1..) => {
            [&digits[..whole], ".", &digits[whole..]].into_iter().try_for_each(|part| f.write_str(part))
        }
        _ if allow_exponent && scale >= digits.len() + 6 => {
            let point = if digits.len() > 1 { "." } else { "" };
            write!(f, "{}{point}{}E-{}", &digits[..1], &digits[1..], scale + 1 - digits.len())
        }
        _ => {
            f.write_str("0.")?;
            (digits.len()..scale).try_for_each(|_| f.write_char('0'))?;
            f.write_str(digits)
        }
    }
}

/// Puts `value` in `digits`, with leading zeros.
#[inline]
fn fill(digits: &mut [u8], mut value: u32) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (value % 10) as u8;
        value /= 10;
    }
}

#[inline]
fn write_ascii(f: &mut impl Write, text: &[u8]) -> fmt::Result {
    debug_assert!(text.is_ascii());
    // SAFETY: the callers in this file write only digits and punctuation.
    f.write_str(unsafe { std::str::from_utf8_unchecked(text) })
}

#[inline]
pub fn write_date(f: &mut impl Write, days: i64) -> fmt::Result {
    let (Civil { year, month, day }, mut text) = (Civil::from_days(days), *b"0000-00-00");
    fill(&mut text[5..7], month as u32);
    fill(&mut text[8..], day as u32);
    if !(0..10_000).contains(&year) {
        write!(f, "{year:+05}")?;
        return write_ascii(f, &text[4..]);
    }
    fill(&mut text[..4], year as u32);
    write_ascii(f, &text)
}

#[inline]
pub fn write_timestamp(f: &mut impl Write, micros: i64, zone: Zone) -> fmt::Result {
    let (days, time) = zone.split(micros);
    write_date(f, days)?;
    f.write_str(" ")?;
    write_time(f, time * 1000)
}

pub(super) fn write_nano_timestamp(f: &mut impl Write, nanos: i128, zone: Zone) -> fmt::Result {
    let (days, time) = zone.split(nanos.div_euclid(1000) as i64);
    write_date(f, days)?;
    f.write_str(" ")?;
    write_time(f, time * 1000 + nanos.rem_euclid(1000) as i64)
}

#[inline]
pub fn write_time(f: &mut impl Write, nanos: i64) -> fmt::Result {
    let (seconds, mut text) = ((nanos / NANOS_PER_SECOND) as u32, *b"00:00:00");
    fill(&mut text[..2], seconds / 3600);
    fill(&mut text[3..5], seconds / 60 % 60);
    fill(&mut text[6..], seconds % 60);
    write_ascii(f, &text)?;
    write_nanos(f, (nanos % NANOS_PER_SECOND) as u32)
}

/// A fraction of a second, without trailing zeros.
#[inline]
fn write_nanos(f: &mut impl Write, nanos: u32) -> fmt::Result {
    if nanos == 0 {
        return Ok(());
    }
    let mut text = *b".000000000";
    fill(&mut text[1..], nanos);
    write_ascii(f, &text[..=text.iter().rposition(|&digit| digit != b'0').unwrap_or(0)])
}

fn write_fraction(f: &mut impl Write, micros: i64) -> fmt::Result {
    write_nanos(f, (micros % MICROS_PER_SECOND).unsigned_abs() as u32 * 1000)
}

fn write_units(f: &mut impl Write, data_type: &DataType) -> fmt::Result {
    write!(f, "'{}", data_type.sql().trim_start_matches("INTERVAL"))
}

fn write_year_month(f: &mut impl Write, months: i64, start: YearMonthField, end: YearMonthField) -> fmt::Result {
    write!(f, "INTERVAL '{}{}", if months < 0 { "-" } else { "" }, months.abs() / months_in(start))?;
    if start != end {
        write!(f, "-{}", months.abs() % 12)?;
    }
    write_units(f, &DataType::YearMonthInterval(start, end))
}

fn write_day_time(f: &mut impl Write, micros: i64, start: DayTimeField, end: DayTimeField) -> fmt::Result {
    write!(f, "INTERVAL '{}", if micros < 0 { "-" } else { "" })?;
    let mut rest = micros.unsigned_abs();
    for field in day_time_fields(start, end) {
        let count = rest / micros_in(field) as u64;
        rest %= micros_in(field) as u64;
        match field {
            DayTimeField::Day => write!(f, "{count}")?,
            _ if field == start => write!(f, "{count:02}")?,
            DayTimeField::Hour => write!(f, " {count:02}")?,
            _ => write!(f, ":{count:02}")?,
        }
    }
    if end == DayTimeField::Second {
        write_fraction(f, micros)?;
    }
    write_units(f, &DataType::DayTimeInterval(start, end))
}

fn write_calendar_interval(f: &mut impl Write, months: i32, days: i32, micros: i64) -> fmt::Result {
    let counts = [
        (i64::from(months / 12), "years"),
        (i64::from(months % 12), "months"),
        (i64::from(days), "days"),
        (micros / MICROS_PER_HOUR, "hours"),
        (micros % MICROS_PER_HOUR / MICROS_PER_MINUTE, "minutes"),
    ];
    let mut separator = "";
    for (count, unit) in counts.into_iter().filter(|(count, _)| *count != 0) {
        write!(f, "{}{count} {unit}", std::mem::replace(&mut separator, " "))?;
    }
    let seconds = micros % MICROS_PER_MINUTE;
    if seconds != 0 || separator.is_empty() {
        write!(f, "{separator}{}{}", if seconds < 0 { "-" } else { "" }, seconds.abs() / MICROS_PER_SECOND)?;
        write_fraction(f, seconds)?;
        f.write_str(" seconds")?;
    }
    Ok(())
}
