//! Writes numbers, dates and other single values as the text of a field.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use fulmen_common::{DataType, Error, Result};
use fulmen_plan::Value;
use fulmen_plan::kernels::Zone;
use fulmen_plan::kernels::cursor::Cell;
use fulmen_plan::kernels::pattern::{Pattern, Policy};
use fulmen_plan::kernels::text::{Style, Text, hexadecimal, write_date, write_decimal, write_float};
use itertools::Itertools;

use crate::Options;
use crate::scalars::{DATE_PATTERN, LEGACY_TIMESTAMP_PATTERN, compile, from_base64, usable};

/// `spark.sql.binaryOutputStyle`
#[derive(Clone, Copy)]
pub enum BinaryStyle {
    Utf8,
    Basic,
    Base64,
    Hex,
    HexDiscrete,
}

impl BinaryStyle {
    pub fn of(options: &Options) -> Self {
        match options.text("session.binaryOutputStyle", "").to_uppercase().as_str() {
            "UTF-8" | "UTF8" => Self::Utf8,
            "BASIC" => Self::Basic,
            "BASE64" => Self::Base64,
            "HEX" => Self::Hex,
            _ => Self::HexDiscrete,
        }
    }

    pub fn format(self, bytes: &[u8]) -> String {
        match self {
            Self::Utf8 => String::from_utf8_lossy(bytes).into_owned(),
            Self::Basic => format!("[{}]", bytes.iter().map(|&byte| byte as i8).format(", ")),
            Self::Base64 => STANDARD_NO_PAD.encode(bytes),
            Self::Hex => hexadecimal(bytes),
            Self::HexDiscrete => format!("[{:02X}]", bytes.iter().format(" ")),
        }
    }

    pub(crate) fn parse(self, text: &str) -> Option<Vec<u8>> {
        let items =
            || Some(text.strip_prefix('[')?.strip_suffix(']')?.split([',', ' ']).filter(|item| !item.is_empty()));
        match self {
            Self::Utf8 => Some(text.into()),
            Self::Basic => items()?.map(|item| item.parse::<i8>().ok().map(|byte| byte as u8)).collect(),
            Self::Base64 => STANDARD_NO_PAD.decode(text).ok().or_else(|| from_base64(text)),
            Self::Hex => {
                (0..text.len()).step_by(2).map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok()).collect()
            }
            Self::HexDiscrete => items()?.map(|item| u8::from_str_radix(item, 16).ok()).collect(),
        }
    }
}

pub struct Renderer {
    pub zone: Zone,
    /// `None` for the default.
    date: Option<Result<Pattern>>,
    timestamp: Result<Pattern>,
    timestamp_ntz: Result<Pattern>,
    time: Option<Result<Pattern>>,
    binary: BinaryStyle,
}

impl Renderer {
    pub fn new(options: &Options) -> Result<Self> {
        let policy = options.policy();
        let is_legacy = policy == Policy::Legacy;
        let pattern = |text, policy| compile(text, policy, false, options);
        let timestamp = if is_legacy { LEGACY_TIMESTAMP_PATTERN } else { "yyyy-MM-dd'T'HH:mm:ss[.SSS][XXXXX]" };
        let timestamp_ntz = options.get("timestampNTZFormat").unwrap_or("yyyy-MM-dd'T'HH:mm:ss[.SSS]");
        Ok(Self {
            zone: options.zone()?,
            date: options.get("dateFormat").or(is_legacy.then_some(DATE_PATTERN)).map(|text| pattern(text, policy)),
            timestamp: pattern(options.get("timestampFormat").unwrap_or(timestamp), policy),
            timestamp_ntz: pattern(timestamp_ntz, Policy::Corrected),
            time: options.get("timeFormat").map(|text| pattern(text, Policy::Corrected)),
            binary: BinaryStyle::of(options),
        })
    }

    pub fn has_default_dates(&self) -> bool {
        self.date.is_none()
    }

    /// Writes a value that is not nested. A null has no text.
    #[inline(always)]
    pub fn write(&self, out: &mut String, cell: &Cell, data_type: &DataType) -> Result<()> {
        let written = match *cell {
            Cell::Boolean(value) => out.write_str(if value { "true" } else { "false" }),
            Cell::Integer(value) => out.write_str(itoa::Buffer::new().format(value)),
            Cell::Float(value) => write_float(out, value),
            Cell::Double(value) => write_float(out, value),
            Cell::Decimal(value, scale) => write_decimal(out, value, scale, true),
            Cell::String(text) => out.write_str(text),
            Cell::Date(days) => match &self.date {
                Some(pattern) => return usable(pattern)?.format_date(out, days),
                None => write_date(out, days.into()),
            },
            _ => return self.write_rare(out, cell, data_type),
        };
        written.map_err(Error::internal)
    }

    fn write_rare(&self, out: &mut String, cell: &Cell, data_type: &DataType) -> Result<()> {
        match (cell, data_type, &self.time) {
            (&Cell::Timestamp(micros), ..) => usable(&self.timestamp)?.format_timestamp(out, micros, self.zone),
            (&Cell::TimestampNtz(micros), ..) => usable(&self.timestamp_ntz)?.format_timestamp_ntz(out, micros),
            (Cell::Binary(bytes), ..) => out.write_str(&self.binary.format(bytes)).map_err(Error::internal),
            (Cell::Variant(variant), ..) => variant.write_json(out, self.zone),
            (Cell::Other(Value::Integer(nanos)), DataType::Time(_), Some(pattern)) => {
                usable(pattern)?.format_time(out, *nanos)
            }
            (&Cell::Other(&Value::Decimal(nanos)), &DataType::NanoTimestamp { zoned, .. }, _) => {
                let pattern = if zoned { &self.timestamp } else { &self.timestamp_ntz };
                usable(pattern)?.format_nano_timestamp(out, nanos, zoned.then_some(self.zone))
            }
            (_, DataType::Spatial(_), _) => Err(Error::unsupported(format_args!("{} in records", data_type.sql()))),
            (Cell::Other(value), ..) => {
                write!(out, "{}", Text { value, data_type, zone: self.zone, style: Style::Cast })
                    .map_err(Error::internal)
            }
            _ => Ok(()),
        }
    }
}
