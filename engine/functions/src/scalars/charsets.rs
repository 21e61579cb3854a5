//! Strings as bytes in a character set, and back; and the checks of UTF-8.

use encoding_rs::Encoding;
use fulmen_common::ErrorKind::{IllegalArgument, Runtime};
use fulmen_common::{Condition, DataType as T, Error, Result, settings};
use fulmen_plan::kernels::Bytes;
use fulmen_plan::{Expr, ExprKind};
use fulmen_records::LegacyCharset;
use itertools::Itertools;

use crate::call::Behaviour::{self, Failing, Partial};
use crate::call::{Call, nullable};
use crate::coercion::{BINARY, Param, STRING};
use crate::registry::{MANY, Registry};

const INVALID_CHARSET: Condition = Condition::new("INVALID_PARAMETER_VALUE.CHARSET", "22023", IllegalArgument);
const MALFORMED: Condition = Condition::new("MALFORMED_CHARACTER_CODING", "22000", Runtime);
const INVALID_UTF8: Condition = Condition::new("INVALID_UTF8_STRING", "22029", IllegalArgument);

#[derive(Clone, Copy)]
enum Charset {
    Utf8,
    /// A byte for each character up to this one.
    SingleByte(u8),
    /// `None` for the order that a mark at the start gives, and big-endian without one.
    Utf16 {
        little_endian: Option<bool>,
    },
    Utf32,
    Other(LegacyCharset),
}

const STANDARD_CHARSETS: [(&str, Charset); 7] = [
    ("UTF-8", Charset::Utf8),
    ("US-ASCII", Charset::SingleByte(0x7f)),
    ("ISO-8859-1", Charset::SingleByte(0xff)),
    ("UTF-16", Charset::Utf16 { little_endian: None }),
    ("UTF-16BE", Charset::Utf16 { little_endian: Some(false) }),
    ("UTF-16LE", Charset::Utf16 { little_endian: Some(true) }),
    ("UTF-32", Charset::Utf32),
];

pub fn register(registry: &mut Registry) {
    registry.rule("encode", 2..=2, |call| coding(call, "encode", STRING, T::Binary));
    registry.kernel("encode", |call| {
        let mut charsets = call.prepared(1);
        call.try_write(|(text, name, allows_any, replaces): (&str, &str, bool, bool), output| {
            let is_exact = charsets.get(name, || Charset::named(name, allows_any))?.encode(text, output);
            settle(is_exact || replaces, name)
        })
    });
    registry.rule("decode", 2..=MANY, |call| match call.args.len() {
        2 => coding(call, "decode", BINARY, T::String),
        _ => search_and_choose(call),
    });
    registry.kernel("decode", |call| {
        let mut charsets = call.prepared(1);
        call.try_write(|(bytes, name, allows_any, replaces): (&[u8], &str, bool, bool), output| {
            let is_exact = charsets.get(name, || Charset::named(name, allows_any))?.decode(bytes, output);
            settle(is_exact || replaces, name)
        })
    });

    registry.rule("is_valid_utf8", 1..=1, |call| check_utf8(call, "is_valid_utf8", T::Boolean, Partial));
    registry.kernel("is_valid_utf8", |call| call.map(|bytes: &[u8]| str::from_utf8(bytes).is_ok()));
    registry.rule("make_valid_utf8", 1..=1, |call| check_utf8(call, "make_valid_utf8", T::String, Partial));
    registry.kernel("make_valid_utf8", |call| call.map(|bytes: &[u8]| String::from_utf8_lossy(bytes)));
    registry
        .rule("validate_utf8 try_validate_utf8", 1..=1, |call| check_utf8(call, "validate_utf8", T::String, Failing));
    registry.kernel("validate_utf8", |call| {
        call.try_map(|bytes: &[u8]| {
            let invalid = || INVALID_UTF8.error(format!("The bytes {} are not UTF-8.", bytes.escape_ascii()));
            call.mode.require(str::from_utf8(bytes).ok(), invalid)
        })
    });
}

fn coding(call: Call, kernel: &str, input: Param, result: T) -> Result<Expr> {
    let mut call = call.expecting(&[input, STRING])?;
    let switches = [settings::JAVA_CHARSETS, settings::REPLACE_CODING_ERRORS];
    call.args.extend(switches.map(|switch| Expr::boolean(call.typer.settings.flag(&switch))));
    Ok(nullable(call.finish(kernel, result, Failing)))
}

fn settle(is_acceptable: bool, charset: &str) -> Result<Option<()>> {
    if is_acceptable { Ok(Some(())) } else { Err(MALFORMED.error(format!("The value is not valid in {charset}."))) }
}

/// `decode(value, search, result, .., default)`, in which null equals null.
fn search_and_choose(mut call: Call) -> Result<Expr> {
    let (mut rest, mut branches) = (call.args.split_off(1).into_iter().tuples(), Vec::new());
    for (search, result) in rest.by_ref() {
        branches.extend([call.typer.call("<=>", vec![call.repeat(0)?, search])?, result]);
    }
    branches.push(rest.into_buffer().next().unwrap_or(Expr::null(T::String)));
    call.typer.call("when", branches)
}

/// Strings are always valid here, so the check looks at the bytes from which one is cast.
fn check_utf8(call: Call, kernel: &str, result: T, behaviour: Behaviour) -> Result<Expr> {
    let mut call = if *call.data_type(0) == T::Binary { call } else { call.expecting(&[STRING])? };
    while let ExprKind::Cast { input, .. } = &call.args[0].kind
        && (input.data_type == T::Binary || input.data_type.is_string())
    {
        call.args[0] = (**input).clone();
    }
    Ok(nullable(call.finish(kernel, result, behaviour)))
}

impl Charset {
    fn named(name: &str, allows_any: bool) -> Result<Self> {
        let standard = |name: &str| STANDARD_CHARSETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        let alias = match name.to_ascii_uppercase().replace(['-', '_'], "").as_str() {
            _ if !allows_any => name,
            "UTF8" => "UTF-8",
            "UTF16" => "UTF-16",
            "UTF32" | "UTF32BE" => "UTF-32",
            "ASCII" | "ANSIX3.41968" => "US-ASCII",
            "LATIN1" | "ISO88591" => "ISO-8859-1",
            _ => name,
        };
        match (standard(alias), LegacyCharset::named(name).filter(|_| allows_any)) {
            (Some((_, charset)), _) => Ok(*charset),
            (_, Some(legacy)) => Ok(Self::Other(legacy)),
            _ if allows_any && Encoding::for_label(name.as_bytes()).is_some() => {
                Err(Error::unsupported(format_args!("the character set {name}")))
            }
            _ => {
                let known = STANDARD_CHARSETS.iter().map(|(known, _)| known).join(", ");
                Err(INVALID_CHARSET.error(format!("The character set '{name}' is not one of {known}.")))
            }
        }
    }

    /// Says whether all characters exist in the set. The others become `?`.
    fn encode(self, text: &str, output: &mut Bytes) -> bool {
        let mut is_exact = true;
        match self {
            Self::Utf8 => output.push_str(text),
            Self::SingleByte(last) => output.extend(text.chars().map(|character| {
                let byte = u8::try_from(character).ok().filter(|&byte| byte <= last);
                is_exact &= byte.is_some();
                byte.unwrap_or(b'?')
            })),
            Self::Utf16 { little_endian } => {
                let mark = (little_endian.is_none() && !text.is_empty()).then_some(0xfeff);
                let bytes = if little_endian == Some(true) { u16::to_le_bytes } else { u16::to_be_bytes };
                output.extend(mark.into_iter().chain(text.encode_utf16()).flat_map(bytes));
            }
            Self::Utf32 => output.extend(text.chars().flat_map(|character| u32::from(character).to_be_bytes())),
            Self::Other(legacy) => is_exact = legacy.encode(text, output),
        }
        is_exact
    }

    /// Says whether all bytes were valid. The others become the replacement character.
    fn decode(self, bytes: &[u8], output: &mut Bytes) -> bool {
        let mut through = |encoding: &'static Encoding, bytes: &[u8]| {
            let (text, had_errors) = encoding.decode_without_bom_handling(bytes);
            output.push_str(&text);
            !had_errors
        };
        match (self, bytes) {
            (Self::Utf8, _) => through(encoding_rs::UTF_8, bytes),
            (Self::Other(legacy), _) => {
                let text = legacy.decode(bytes);
                output.push_str(&text);
                !text.contains(char::REPLACEMENT_CHARACTER)
            }
            (Self::Utf16 { little_endian: None }, [0xff, 0xfe, rest @ ..])
            | (Self::Utf16 { little_endian: Some(true) }, rest) => through(encoding_rs::UTF_16LE, rest),
            (Self::Utf16 { little_endian: None }, [0xfe, 0xff, rest @ ..]) | (Self::Utf16 { .. }, rest) => {
                through(encoding_rs::UTF_16BE, rest)
            }
            (Self::SingleByte(last), _) => {
                write_characters(bytes.iter().map(|&byte| (byte <= last).then_some(byte.into())), output)
            }
            (Self::Utf32, _) => {
                let (read, rest): (fn([u8; 4]) -> u32, _) = match bytes {
                    [0xff, 0xfe, 0, 0, rest @ ..] => (u32::from_le_bytes, rest),
                    [0, 0, 0xfe, 0xff, rest @ ..] | rest => (u32::from_be_bytes, rest),
                };
                write_characters(rest.chunks(4).map(|unit| char::from_u32(read(unit.try_into().ok()?))), output)
            }
        }
    }
}

fn write_characters(characters: impl Iterator<Item = Option<char>>, output: &mut Bytes) -> bool {
    characters.fold(true, |is_exact, character| {
        output.push_char(character.unwrap_or(char::REPLACEMENT_CHARACTER));
        is_exact && character.is_some()
    })
}
