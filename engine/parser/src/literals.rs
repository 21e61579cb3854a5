//! Numbers, strings and typed literals.

use fulmen_ast::Literal;
use fulmen_common::settings::{CONSECUTIVE_STRINGS, ESCAPED_STRINGS, EXPONENT_AS_DECIMAL};
use fulmen_common::{DataType, MAX_DECIMAL_PRECISION, Result};

use crate::errors;
use crate::lexer::Kind;
use crate::parser::Parser;

impl Parser<'_> {
    /// A number with an optional minus sign, which belongs to the literal so that the least integer has its type.
    pub fn number(&mut self) -> Result<Literal> {
        let start = self.peek();
        let sign = if self.eat("-") { "-" } else { "" };
        let text = format!("{sign}{}", self.advance().text.to_ascii_uppercase());
        let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let exact = || {
            let message = format!("The number {text} needs more than {MAX_DECIMAL_PRECISION} digits.");
            decimal(digits).ok_or_else(|| self.error_at(start, errors::DECIMAL_PRECISION, message))
        };
        let literal = match &text[digits.len()..] {
            "Y" => digits.parse().ok().map(Literal::Byte),
            "S" => digits.parse().ok().map(Literal::Short),
            "L" => digits.parse().ok().map(Literal::Long),
            "F" if digits.parse().is_ok_and(|value: f64| value.abs() > f32::MAX.into()) => None,
            "F" => digits.parse().ok().map(Literal::Float),
            "BD" => return exact(),
            "" if digits.contains('E') && self.settings.flag(&EXPONENT_AS_DECIMAL) => return exact(),
            suffix if suffix == "D" || digits.contains('E') => {
                digits.parse().ok().filter(|value: &f64| value.is_finite()).map(Literal::Double)
            }
            _ => {
                return digits
                    .parse()
                    .map(Literal::Int)
                    .or_else(|_| digits.parse().map(Literal::Long))
                    .or_else(|_| exact());
            }
        };
        literal
            .ok_or_else(|| self.error_at(start, errors::LITERAL_RANGE, format!("{text} is outside its type's range.")))
    }

    /// Digits alone, as in a type's length.
    pub fn unsigned(&mut self) -> Result<u32> {
        if self.at_marker() {
            return self.marked_literal("a whole number", |literal| match *literal {
                Literal::Int(value) => value.try_into().ok(),
                Literal::Long(value) => value.try_into().ok(),
                _ => None,
            });
        }
        let number = self.peek().text.parse().map_err(|_| self.expected("a whole number"))?;
        self.advance();
        Ok(number)
    }

    /// One or more adjacent string literals.
    pub fn string(&mut self) -> Result<String> {
        let mut value = self.one_string()?;
        while self.peek().kind == Kind::String {
            value += &self.one_string()?;
        }
        Ok(value)
    }

    pub fn one_string(&mut self) -> Result<String> {
        if self.at_marker() {
            return self.marked_literal("a string", |literal| {
                if let Literal::String(text) = literal { Some(text.clone()) } else { None }
            });
        }
        if self.peek().kind != Kind::String {
            return Err(self.expected("a string"));
        }
        let quoted = self.advance().text;
        let quote = &quoted[..1];
        Ok(if quote.eq_ignore_ascii_case("r") {
            unquote(quoted)
        } else if self.settings.flag(&ESCAPED_STRINGS) {
            let inside = &quoted[1..quoted.len() - 1];
            if self.settings.flag(&CONSECUTIVE_STRINGS) {
                inside.replace(&quote.repeat(2), "")
            } else {
                inside.to_owned()
            }
        } else {
            unescape(quoted, !self.settings.flag(&CONSECUTIVE_STRINGS))
        })
    }

    /// A word followed by a string, such as `DATE '2020-01-31'`.
    pub fn typed_literal(&mut self) -> Result<Literal> {
        let start = self.advance();
        let name = start.text.to_ascii_uppercase();
        let text = self.string()?;
        let data_type = match name.as_str() {
            "DATE" => DataType::Date,
            "TIMESTAMP" => return Ok(Literal::Timestamp(text)),
            "TIMESTAMP_LTZ" => DataType::Timestamp,
            "TIMESTAMP_NTZ" => DataType::TimestampNtz,
            "TIME" => DataType::Time(6),
            "X" => {
                let message = format!("'{text}' is not hexadecimal.");
                return hex(&text)
                    .map(Literal::Binary)
                    .ok_or_else(|| self.error_at(start, errors::INVALID_TYPED_LITERAL, message));
            }
            _ => {
                let message = format!("There are no literals of the type {name}.");
                return Err(self.error_at(start, errors::UNSUPPORTED_TYPED_LITERAL, message));
            }
        };
        Ok(Literal::Temporal { text, data_type })
    }
}

fn decimal(text: &str) -> Option<Literal> {
    let (mantissa, exponent) = text.split_once('E').unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let scale = i32::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?;
    let unscaled: i128 = format!("{whole}{fraction}").parse().ok()?;
    let unscaled = unscaled.checked_mul(10i128.checked_pow(scale.min(0).unsigned_abs())?)?;
    let scale = u8::try_from(scale.max(0)).ok()?;
    let precision = (unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1).max(scale);
    (precision <= MAX_DECIMAL_PRECISION).then_some(Literal::Decimal { unscaled, precision, scale })
}

fn hex(text: &str) -> Option<Vec<u8>> {
    let digits: Vec<u32> = text.chars().map(|c| c.to_digit(16)).collect::<Option<_>>()?;
    Some(digits.rchunks(2).rev().map(|pair| pair.iter().fold(0, |byte, digit| byte * 16 + digit) as u8).collect())
}

pub(crate) fn unquote(quoted: &str) -> String {
    if quoted.starts_with(['r', 'R']) {
        return quoted[2..quoted.len() - 1].to_owned();
    }
    unescape(quoted, true)
}

/// A doubled quote stands for one, or else parts two adjacent literals.
fn unescape(quoted: &str, doubling_escapes: bool) -> String {
    let quote = char::from(quoted.as_bytes()[0]);
    let mut rest = &quoted[1..quoted.len() - 1];
    // In UTF-16, because an escape may be half of a surrogate pair.
    let mut units: Vec<u16> = Vec::new();
    while let Some(at) = rest.find(['\\', quote]) {
        units.extend(rest[..at].encode_utf16());
        let escape = &rest[at + 1..];
        let Some(first) = escape.chars().next() else { break };
        if !doubling_escapes && rest[at..].starts_with(quote) {
            rest = &escape[1..];
            continue;
        }
        let (code, length) = numeric_escape(escape).unwrap_or_else(|| {
            let character = match first {
                '0' => '\0',
                'b' => '\u{8}',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'Z' => '\u{1A}',
                other => other,
            };
            (character.into(), first.len_utf8())
        });
        // These keep their backslash for LIKE.
        if matches!(first, '%' | '_') {
            units.push(b'\\'.into());
        }
        match char::from_u32(code) {
            Some(character) => units.extend_from_slice(character.encode_utf16(&mut [0; 2])),
            None => units.push(u16::try_from(code).unwrap_or(0xFFFD)),
        }
        rest = &escape[length..];
    }
    units.extend(rest.encode_utf16());
    char::decode_utf16(units).map(|unit| unit.unwrap_or('?')).collect()
}

/// The code and length of `uXXXX`, `UXXXXXXXX` or three octal digits.
fn numeric_escape(escape: &str) -> Option<(u32, usize)> {
    let (digits, radix) = match escape.as_bytes().first()? {
        b'u' => (1..5, 16),
        b'U' => (1..9, 16),
        b'0' | b'1' => (0..3, 8),
        _ => return None,
    };
    let code = escape.get(digits.clone())?.chars().try_fold(0, |code, c| Some(code * radix + c.to_digit(radix)?))?;
    Some((code, digits.end))
}
