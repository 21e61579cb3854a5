//! The character sets of text files.

use std::borrow::Cow;

use encoding_rs::{UTF_16BE, UTF_16LE};
use fulmen_common::ErrorKind::IllegalArgument;
use fulmen_common::{Condition, Error, Result};

use crate::Options;
use crate::legacy_charset::LegacyCharset;

const INVALID_CHARSET: Condition = Condition::new("INVALID_PARAMETER_VALUE.CHARSET", "22023", IllegalArgument);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    Utf8,
    Ascii,
    Latin1,
    /// Big-endian, unless a byte order mark says otherwise. It is written with one.
    Utf16,
    Utf16Be,
    Utf16Le,
    Utf32,
    Other(LegacyCharset),
}

impl Charset {
    /// The option `encoding` or `charset`, if there is one.
    pub fn of(options: &Options) -> Result<Option<Self>> {
        let Some(name) = options.get("encoding").or(options.get("charset")) else { return Ok(None) };
        Self::named(name, options.flag("session.javaCharsets", false)?).map(Some).ok_or_else(|| {
            INVALID_CHARSET.error(format!(
                "The encoding {name} is not one of iso-8859-1, us-ascii, utf-16, utf-16be, utf-16le, utf-32 and utf-8. \
                 Set \"spark.sql.legacy.javaCharsets\" to \"true\" for others, such as windows-1252."
            ))
        })
    }

    fn named(name: &str, allows_any: bool) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "utf-8" => Some(Self::Utf8),
            "us-ascii" => Some(Self::Ascii),
            "iso-8859-1" => Some(Self::Latin1),
            "utf-16" => Some(Self::Utf16),
            "utf-16be" => Some(Self::Utf16Be),
            "utf-16le" => Some(Self::Utf16Le),
            "utf-32" => Some(Self::Utf32),
            _ if !allows_any => None,
            "utf8" => Some(Self::Utf8),
            "ascii" | "ansi_x3.4-1968" => Some(Self::Ascii),
            "latin1" | "iso8859_1" | "iso_8859_1" => Some(Self::Latin1),
            other => LegacyCharset::named(other).map(Self::Other),
        }
    }

    /// What an XML document says of itself, by its first bytes or its declaration.
    pub fn of_xml(bytes: &[u8]) -> Result<Self> {
        let declared = || {
            let declaration = bytes.strip_prefix(b"<?xml")?.split(|&byte| byte == b'>').next()?;
            str::from_utf8(declaration).ok()?.split_once("encoding")?.1.split(['"', '\'']).nth(1)
        };
        let Some(name) = declared() else { return Ok(Self::of_document(bytes)) };
        Self::named(name, true).ok_or_else(|| INVALID_CHARSET.error(format!("The encoding {name} is unknown.")))
    }

    /// What the first bytes of a document show, by their byte order mark or their zeros.
    pub fn of_document(bytes: &[u8]) -> Self {
        match bytes {
            [0, 0, ..] | [0xFF, 0xFE, 0, 0, ..] => Self::Utf32,
            [0xFE, 0xFF, ..] | [0xFF, 0xFE, ..] | [0, _, ..] => Self::Utf16,
            [_, 0, ..] => Self::Utf16Le,
            _ => Self::Utf8,
        }
    }

    /// Whether ASCII characters take several bytes.
    pub fn is_wide(self) -> bool {
        matches!(self, Self::Utf16 | Self::Utf16Be | Self::Utf16Le | Self::Utf32)
    }

    /// Bytes that are not valid become U+FFFD.
    pub fn decode(self, bytes: &[u8]) -> Cow<'_, str> {
        match self {
            Self::Utf8 => {
                simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
            }
            Self::Ascii => bytes.iter().map(|&byte| if byte.is_ascii() { byte.into() } else { '\u{FFFD}' }).collect(),
            Self::Latin1 => encoding_rs::mem::decode_latin1(bytes),
            Self::Utf16 => UTF_16BE.decode(bytes).0,
            Self::Utf16Be => UTF_16BE.decode_without_bom_handling(bytes).0,
            Self::Utf16Le => UTF_16LE.decode_without_bom_handling(bytes).0,
            Self::Utf32 => {
                let unit = if bytes.starts_with(&[0xFF, 0xFE]) { u32::from_le_bytes } else { u32::from_be_bytes };
                let characters =
                    bytes.chunks(4).map(|bytes| bytes.try_into().ok().and_then(|it| char::from_u32(unit(it))));
                let text: String = characters.map(|character| character.unwrap_or('\u{FFFD}')).collect();
                text.strip_prefix('\u{FEFF}').map(str::to_owned).unwrap_or(text).into()
            }
            Self::Other(legacy) => legacy.decode(bytes),
        }
    }

    /// What a file begins with.
    pub fn byte_order_mark(self) -> Vec<u8> {
        if self == Self::Utf16 { vec![0xFE, 0xFF] } else { Vec::new() }
    }

    /// Appends the text that `write` makes. Characters that the set lacks become `?`.
    pub fn encode(self, out: &mut Vec<u8>, write: impl FnOnce(&mut String) -> Result<()>) -> Result<()> {
        if matches!(self, Self::Utf8) && out.is_empty() {
            let mut text = String::from_utf8(std::mem::take(out)).map_err(Error::internal)?;
            return write(&mut text).map(|()| *out = text.into_bytes());
        }
        let mut text = String::new();
        write(&mut text)?;
        let below = |limit: u32| text.chars().map(move |it| if u32::from(it) < limit { it as u8 } else { b'?' });
        match self {
            Self::Utf8 => out.extend_from_slice(text.as_bytes()),
            Self::Ascii => out.extend(below(0x80)),
            Self::Latin1 => out.extend(below(0x100)),
            Self::Utf16 | Self::Utf16Be => out.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            Self::Utf16Le => out.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            Self::Utf32 => out.extend(text.chars().flat_map(|character| u32::from(character).to_be_bytes())),
            Self::Other(legacy) => _ = legacy.encode(&text, out),
        }
        Ok(())
    }
}
