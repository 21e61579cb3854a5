//! The JSON text of a variant.

use std::fmt::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fulmen_common::{Error, Result};

use super::{Item, MAX_BYTES, Variant};
use crate::kernels::Zone;
use crate::kernels::calendar::MICROS_PER_SECOND;
use crate::kernels::text::{any_byte, write_date, write_decimal, write_float, write_timestamp};

/// Members can share bytes, so a small variant could stand for any amount of text.
const MAX_TEXT_BYTES: usize = 8 * MAX_BYTES;

#[inline]
pub fn is_escaped_in_json(byte: u8) -> bool {
    (byte < b' ') | (byte == b'"') | (byte == b'\\')
}

/// Writes a quoted string with the escapes that Jackson uses.
pub fn write_json_string(out: &mut String, mut text: &str) {
    out.push('"');
    if any_byte(text, is_escaped_in_json) {
        while let Some(at) = text.bytes().position(is_escaped_in_json) {
            let byte = text.as_bytes()[at];
            out.push_str(&text[..at]);
            out.push('\\');
            match b"\"\\\n\r\t\x08\x0c".iter().position(|&short| short == byte) {
                Some(index) => out.push(b"\"\\nrtbf"[index].into()),
                None => _ = write!(out, "u{byte:04X}"),
            }
            text = &text[at + 1..];
        }
    }
    out.push_str(text);
    out.push('"');
}

impl Variant<'_> {
    pub fn to_json(self, zone: Zone) -> Result<String> {
        let mut text = String::new();
        self.write_json(&mut text, zone).map(|()| text)
    }

    #[recursive::recursive]
    pub fn write_json(self, out: &mut String, zone: Zone) -> Result<()> {
        let item = self.normal_item()?;
        let (members, brackets) = match item {
            Item::Array(members) => (members, ['[', ']']),
            Item::Object(members) => (members, ['{', '}']),
            Item::String(text) => {
                write_json_string(out, text);
                return Ok(());
            }
            _ => {
                let quote = if item.is_json_literal() { "" } else { "\"" };
                out.push_str(quote);
                item.write_scalar(out, zone).map_err(Error::internal)?;
                out.push_str(quote);
                return Ok(());
            }
        };
        out.push(brackets[0]);
        for index in 0..members.count {
            if out.len() > MAX_TEXT_BYTES {
                return Err(Error::unsupported("over 1 GiB of text from a variant"));
            }
            if index > 0 {
                out.push(',');
            }
            if matches!(item, Item::Object(_)) {
                write_json_string(out, members.key(index)?);
                out.push(':');
            }
            members.value(index)?.write_json(out, zone)?;
        }
        out.push(brackets[1]);
        Ok(())
    }
}

impl Item<'_> {
    fn is_json_literal(&self) -> bool {
        match self {
            Self::Float(value) => value.is_finite(),
            Self::Double(value) => value.is_finite(),
            _ => matches!(self, Self::Null | Self::Boolean(_) | Self::Long(_) | Self::Decimal(..)),
        }
    }

    /// Writes anything but a container, without quotes.
    pub fn write_scalar(self, out: &mut String, zone: Zone) -> fmt::Result {
        match self {
            Self::Null => out.write_str("null"),
            Self::Boolean(value) => write!(out, "{value}"),
            Self::Long(value) => write!(out, "{value}"),
            Self::Float(value) => write_float(out, value),
            Self::Double(value) => write_float(out, value),
            Self::Decimal(value, scale) => write_decimal(out, value, scale, false),
            Self::Date(days) => write_date(out, days.into()),
            Self::Timestamp(micros) => {
                let minutes = zone.offset_at(micros.div_euclid(MICROS_PER_SECOND)) / 60;
                write_timestamp(out, micros, zone)?;
                write!(
                    out,
                    "{}{:02}:{:02}",
                    if minutes < 0 { '-' } else { '+' },
                    minutes.abs() / 60,
                    minutes.abs() % 60
                )
            }
            Self::TimestampNtz(micros) => write_timestamp(out, micros, Zone::UTC),
            Self::String(text) => out.write_str(text),
            Self::Binary(bytes) => out.write_str(&STANDARD.encode(bytes)),
            Self::Uuid(value) => {
                let digits = format!("{value:032x}");
                out.write_str(&[0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-"))
            }
            Self::Array(_) | Self::Object(_) => Err(fmt::Error),
        }
    }
}
