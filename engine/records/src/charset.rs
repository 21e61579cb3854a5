//! The character sets of text files, and of the functions `encode` and `decode`.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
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

const STANDARD: [(&str, Charset); 7] = [
    ("UTF-8", Charset::Utf8),
    ("US-ASCII", Charset::Ascii),
    ("ISO-8859-1", Charset::Latin1),
    ("UTF-16", Charset::Utf16),
    ("UTF-16BE", Charset::Utf16Be),
    ("UTF-16LE", Charset::Utf16Le),
    ("UTF-32", Charset::Utf32),
];

impl Charset {
    /// The option `encoding` or `charset`, if there is one.
    pub fn of(options: &Options) -> Result<Option<Self>> {
        let Some(name) = options.get("encoding").or(options.get("charset")) else { return Ok(None) };
        Self::named(name, options.flag("session.javaCharsets", false)?).map(Some)
    }

    /// Aliases and further sets are known only if it `allows_any`.
    pub fn named(name: &str, allows_any: bool) -> Result<Self> {
        let alias = match name.to_ascii_uppercase().replace(['-', '_'], "").as_str() {
            _ if !allows_any => name,
            "UTF8" => "UTF-8",
            "UTF16" => "UTF-16",
            "UTF32" | "UTF32BE" => "UTF-32",
            "ASCII" | "ANSIX3.41968" => "US-ASCII",
            "LATIN1" | "ISO88591" => "ISO-8859-1",
            _ => name,
        };
        match (STANDARD.iter().find(|(known, _)| known.eq_ignore_ascii_case(alias)), LegacyCharset::named(name)) {
            (Some((_, charset)), _) => Ok(*charset),
            _ if !allows_any => Err(INVALID_CHARSET.error(format!(
                "The character set '{name}' is not one of {}. Set \"spark.sql.legacy.javaCharsets\" to \"true\" for \
                 others, such as windows-1252.",
                STANDARD.map(|(known, _)| known).join(", ")
            ))),
            (_, Some(legacy)) => Ok(Self::Other(legacy)),
            _ if Encoding::for_label(name.as_bytes()).is_some() => {
                Err(Error::unsupported(format_args!("the character set {name}")))
            }
            _ => Err(INVALID_CHARSET.error(format!("The character set '{name}' is unknown."))),
        }
    }

    /// What an XML document says of itself, by its first bytes or its declaration.
    pub fn of_xml(bytes: &[u8]) -> Result<Self> {
        let declared = || {
            let declaration = bytes.strip_prefix(b"<?xml")?.split(|&byte| byte == b'>').next()?;
            str::from_utf8(declaration).ok()?.split_once("encoding")?.1.split(['"', '\'']).nth(1)
        };
        declared().map_or(Ok(Self::of_document(bytes)), |name| Self::named(name, true))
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
        self.decode_checked(bytes).0
    }

    /// Also says whether all bytes were valid.
    pub fn decode_checked(self, bytes: &[u8]) -> (Cow<'_, str>, bool) {
        let through = |encoding: &'static Encoding, bytes| {
            let (text, had_errors) = encoding.decode_without_bom_handling(bytes);
            (text, !had_errors)
        };
        match (self, bytes) {
            (Self::Utf8, _) => match simdutf8::basic::from_utf8(bytes) {
                Ok(text) => (text.into(), true),
                Err(_) => (String::from_utf8_lossy(bytes), false),
            },
            (Self::Ascii, _) => text_of(bytes.iter().map(|&byte| byte.is_ascii().then_some(byte.into()))),
            (Self::Latin1, _) => (encoding_rs::mem::decode_latin1(bytes), true),
            (Self::Utf16, [0xFF, 0xFE, rest @ ..]) | (Self::Utf16Le, rest) => through(UTF_16LE, rest),
            (Self::Utf16, [0xFE, 0xFF, rest @ ..]) | (Self::Utf16 | Self::Utf16Be, rest) => through(UTF_16BE, rest),
            (Self::Utf32, _) => {
                let (read, rest): (fn([u8; 4]) -> u32, _) = match bytes {
                    [0xFF, 0xFE, 0, 0, rest @ ..] => (u32::from_le_bytes, rest),
                    [0, 0, 0xFE, 0xFF, rest @ ..] | rest => (u32::from_be_bytes, rest),
                };
                text_of(rest.chunks(4).map(|unit| char::from_u32(read(unit.try_into().ok()?))))
            }
            (Self::Other(legacy), _) => {
                let text = legacy.decode(bytes);
                let is_valid = !text.contains(char::REPLACEMENT_CHARACTER);
                (text, is_valid)
            }
        }
    }

    /// What a file or a value begins with.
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
        self.encode_checked(&text, out);
        Ok(())
    }

    /// Appends `text`, and says whether the set has all its characters.
    pub fn encode_checked(self, text: &str, out: &mut Vec<u8>) -> bool {
        let mut below = |limit: u32| {
            out.extend(text.chars().map(|it| if u32::from(it) < limit { it as u8 } else { b'?' }));
            text.chars().all(|it| u32::from(it) < limit)
        };
        match self {
            Self::Ascii => return below(0x80),
            Self::Latin1 => return below(0x100),
            Self::Other(legacy) => return legacy.encode(text, out),
            Self::Utf8 => out.extend_from_slice(text.as_bytes()),
            Self::Utf16 | Self::Utf16Be => out.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            Self::Utf16Le => out.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            Self::Utf32 => out.extend(text.chars().flat_map(|character| u32::from(character).to_be_bytes())),
        }
        true
    }
}

fn text_of(characters: impl Iterator<Item = Option<char>> + Clone) -> (Cow<'static, str>, bool) {
    let text = characters.clone().map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
    (text, characters.into_iter().all(|character| character.is_some()))
}
