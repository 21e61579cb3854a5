//! Binary values and numbers as text in bases 2 to 64, and back.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fulmen_common::ErrorKind::IllegalArgument;
use fulmen_common::{Condition, DataType as T, Error, Result, settings};
use fulmen_plan::kernels::Bytes;
use fulmen_plan::kernels::errors::ARITHMETIC_OVERFLOW;
use fulmen_plan::{EvalMode, Expr, Value};

use crate::call::Behaviour::{Checked, Failing, Partial, Total};
use crate::call::{Call, nullable, string};
use crate::coercion::{BINARY, INT, LONG, Param, STRING};
use crate::errors::{ILLEGAL_ARGUMENT, mismatch};
use crate::registry::Registry;

const INVALID_INPUT: Condition = Condition::new("CONVERSION_INVALID_INPUT", "22018", IllegalArgument);

const UPPER_DIGITS: &[u8; 36] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
const BASE32_DIGITS: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
/// The bytes on one line of MIME's base 64.
const BASE64_LINE: usize = 57;

pub fn register(registry: &mut Registry) {
    registry.function("bin", (&[LONG], T::String), Total, |call| {
        call.write(|value: i64, output| write_in_base(value as u64, 2, output))
    });
    let param = Param::OneOf(&[T::Long, T::Binary, T::String]);
    registry.function("hex", (&[param], T::String), Total, |call| match call.types[0] {
        T::Long => call.write(|value: i64, output| write_in_base(value as u64, 16, output)),
        _ => call.write(|bytes: &[u8], output| write_hexadecimal(bytes, b'A', output)),
    });
    registry.function("unhex", (&[STRING], T::Binary), Partial, |call| {
        call.try_write(|text: &[u8], output| Ok(read_hexadecimal(text, output)))
    });
    registry
        .rule("conv", 3..=3, |call| Ok(nullable(call.expecting(&[STRING, INT])?.finish("conv", T::String, Checked))));
    registry.kernel("conv", |call| {
        call.try_write(|(text, from, to): (&str, i32, i32), output| convert_base(text, from, to, call.mode, output))
    });

    registry.rule("base64", 1..=1, |call| {
        let mut call = call.expecting(&[BINARY])?;
        call.args.push(Expr::boolean(call.typer.settings.flag(&settings::CHUNK_BASE64)));
        Ok(call.finish("base64", T::String, Total))
    });
    registry.kernel("base64", |call| call.try_write(write_base64));
    registry.function("unbase64", (&[STRING], T::Binary), Failing, |call| {
        call.try_write(|text: &[u8], output| {
            read_base64(text, output)
                .map(Some)
                .ok_or_else(|| ILLEGAL_ARGUMENT.error("The base 64 text has a wrong ending."))
        })
    });
    registry.function("to_base32", (&[BINARY], T::String), Total, |call| call.write(write_base32));
    registry.function("from_base32", (&[STRING], T::Binary), Total, |call| call.write(read_base32));

    registry.rule("to_binary try_to_binary", 1..=2, to_binary);
    registry.kernel("to_binary", |call| {
        call.try_write(|(text, format): (&str, &str), output| {
            let read = match format {
                "hex" => read_hexadecimal(text.as_bytes(), output),
                _ if is_strict_base64(text) => read_base64(text.as_bytes(), output),
                _ => None,
            };
            let advice = "Use `try_to_binary` to get NULL instead.";
            call.mode.require(read, || INVALID_INPUT.error(format!("'{text}' is not valid {format}. {advice}")))
        })
    });
}

fn to_binary(mut call: Call) -> Result<Expr> {
    let format = match call.args.get(1).map(|_| call.constant(1)).transpose()? {
        None => "hex".to_owned(),
        Some(Value::String(format)) => format.to_lowercase(),
        Some(Value::Null) => return Ok(Expr::null(T::Binary)),
        Some(_) => String::new(),
    };
    call.args.truncate(1);
    let mut call = call.expecting(&[STRING])?;
    match format.as_str() {
        "utf-8" | "utf8" => call.take().map(|[text]| nullable(call.typer.coerce(text, &T::Binary))),
        "hex" | "base64" => {
            call.args.push(string(&format));
            let bytes = call.finish("to_binary", T::Binary, Failing);
            Ok(if format == "hex" { nullable(bytes) } else { bytes })
        }
        _ if call.mode == EvalMode::Try => Ok(Expr::null(T::Binary)),
        _ => {
            Err(mismatch("INVALID_ARG_VALUE", "The format of `to_binary` must be 'hex', 'utf-8', 'utf8' or 'base64'."))
        }
    }
}

#[inline(always)]
pub fn write_in_base(mut value: u64, base: u64, output: &mut Bytes) {
    let (mut digits, mut start) = ([0; 64], 64);
    while start == 64 || value > 0 {
        start -= 1;
        digits[start] = UPPER_DIGITS[(value % base) as usize];
        value /= base;
    }
    output.extend_from_slice(&digits[start..]);
}

/// `ten` is the digit for ten, which decides the letter case.
#[inline]
pub fn write_hexadecimal(bytes: &[u8], ten: u8, output: &mut Bytes) {
    let start = output.len();
    output.push_repeated(0, bytes.len() * 2);
    let digit = |value: u8| if value < 10 { b'0' + value } else { ten - 10 + value };
    for (pair, byte) in output[start..].as_chunks_mut::<2>().0.iter_mut().zip(bytes) {
        *pair = [digit(byte >> 4), digit(byte & 15)];
    }
}

/// An odd digit is the first byte on its own.
fn read_hexadecimal(text: &[u8], output: &mut Bytes) -> Option<()> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|value| value as u8);
    let (odd, pairs) = text.as_rchunks::<2>();
    odd.iter().try_for_each(|&only| digit(only).map(|value| output.push(value)))?;
    pairs.iter().try_for_each(|&[high, low]| Some(digit(high)? << 4 | digit(low)?).map(|value| output.push(value)))
}

/// The digits are read as an unsigned long, up to the first that is invalid. A negative base writes a signed result.
fn convert_base(text: &str, from: i32, to: i32, mode: EvalMode, output: &mut Bytes) -> Result<Option<()>> {
    let text = text.trim_matches(' ');
    if text.is_empty() || !(2..=36).contains(&from) || !(2..=36).contains(&to.unsigned_abs()) {
        return Ok(None);
    }
    let (mut is_negative, digits) = text.strip_prefix('-').map_or((false, text), |digits| (true, digits));
    let mut digits = digits.chars().map_while(|digit| digit.to_digit(from as u32));
    let mut value =
        match digits.try_fold(0_u64, |value, digit| value.checked_mul(from as u64)?.checked_add(digit.into())) {
            None if mode == EvalMode::Ansi => {
                return Err(ARITHMETIC_OVERFLOW.error(format!("'{text}' overflows 64 bits in `conv`.")));
            }
            value => value.unwrap_or(u64::MAX) as i64,
        };
    if is_negative && to > 0 {
        value = if value < 0 { -1 } else { -value };
    } else if to < 0 && value < 0 {
        (value, is_negative) = (value.wrapping_neg(), true);
    }
    output.push_str(if is_negative && to < 0 { "-" } else { "" });
    match to.unsigned_abs() {
        2 => write_in_base(value as u64, 2, output),
        10 => write_in_base(value as u64, 10, output),
        16 => write_in_base(value as u64, 16, output),
        base => write_in_base(value as u64, base.into(), output),
    }
    Ok(Some(()))
}

fn write_base64((bytes, in_lines): (&[u8], bool), output: &mut Bytes) -> Result<Option<()>> {
    for (index, line) in bytes.chunks(if in_lines { BASE64_LINE } else { usize::MAX }).enumerate() {
        output.push_str(if index > 0 { "\r\n" } else { "" });
        let start = output.len();
        output.push_repeated(0, line.len().div_ceil(3) * 4);
        STANDARD.encode_slice(line, &mut output[start..]).map_err(Error::internal)?;
    }
    Ok(Some(()))
}

fn base64_digit(byte: u8) -> Option<u32> {
    const VALUES: [u8; 256] = {
        let (mut values, mut index) = ([u8::MAX; 256], 0);
        while index < 64 {
            values[b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"[index] as usize] = index as u8;
            index += 1;
        }
        values
    };
    Some(VALUES[usize::from(byte)].into()).filter(|&value| value < 64)
}

/// Appends the whole bytes in digits of `width` bits, and gives the number of digits.
#[inline]
fn pack_bits(digits: impl Iterator<Item = u32>, width: usize, output: &mut Bytes) -> usize {
    let (mut buffer, mut bits, mut count) = (0_u32, 0, 0);
    for digit in digits {
        (buffer, bits, count) = (buffer << width | digit, bits + width, count + 1);
        if bits >= 8 {
            bits -= 8;
            output.push((buffer >> bits) as u8);
        }
    }
    count
}

/// As Java's MIME decoder, it skips other characters and needs no padding, but refuses wrong padding.
fn read_base64(text: &[u8], output: &mut Bytes) -> Option<()> {
    let (digits, ending) = text.split_at(memchr::memchr(b'=', text).unwrap_or(text.len()));
    let is_complete = match pack_bits(digits.iter().filter_map(|&byte| base64_digit(byte)), 6, output) % 4 {
        0 => ending.is_empty(),
        1 => false,
        2 => ending.is_empty() || ending.starts_with(b"=="),
        _ => true,
    };
    (is_complete && ending.iter().all(|&byte| base64_digit(byte).is_none())).then_some(())
}

/// Only white space may stand among the digits, and nothing after padding.
fn is_strict_base64(text: &str) -> bool {
    let digits = text.trim_end_matches('=');
    let count = digits
        .chars()
        .filter(|character| !character.is_whitespace())
        .try_fold(0, |count, character| base64_digit(character.try_into().ok()?).map(|_| count + 1));
    matches!(
        (count.map(|count| count % 4), text.len() - digits.len()),
        (Some(0 | 2 | 3), 0) | (Some(2), 2) | (Some(3), 1)
    )
}

fn write_base32(bytes: &[u8], output: &mut Bytes) {
    for group in bytes.chunks(5) {
        let bits = group.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)) << (8 * (5 - group.len()));
        let digit = |place: usize| match place * 5 < group.len() * 8 {
            true => BASE32_DIGITS[(bits >> (35 - 5 * place) & 31) as usize],
            false => b'=',
        };
        output.extend((0..8).map(digit));
    }
}

/// Skips other characters, and stops at padding.
fn read_base32(text: &[u8], output: &mut Bytes) {
    let digit = |byte: &u8| match byte.to_ascii_uppercase() {
        letter @ b'A'..=b'Z' => Some(u32::from(letter - b'A')),
        number @ b'2'..=b'7' => Some(u32::from(number - b'2') + 26),
        _ => None,
    };
    let digits = text.iter().take_while(|&&byte| byte != b'=').filter_map(digit);
    if pack_bits(digits.clone(), 5, output) % 8 == 1 {
        // Spark's decoder makes a byte even of one spare digit.
        output.extend(digits.last().map(|last| (last >> 2) as u8));
    }
}
