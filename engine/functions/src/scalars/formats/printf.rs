//! `format_string`, with the syntax of Java's `Formatter`.

use arrow::array::ArrayRef;
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType as T, Error, Result};
use fulmen_plan::kernels::cursor::{Cell, Cursor};
use fulmen_plan::kernels::text::{write_decimal, write_float};
use fulmen_plan::kernels::{Bytes, Digits};
use fulmen_plan::{Expr, Value};

use super::{write_fraction_digits, write_whole_digits};
use crate::call::Behaviour::HandlesNulls;
use crate::call::Call;
use crate::coercion::{ANY, STRING};
use crate::errors::ILLEGAL_ARGUMENT;
use crate::fold;
use crate::kernel::Invocation;
use crate::registry::{MANY, Registry};
use crate::scalars::encodings::write_in_base;

const ZERO_INDEX: Condition = Condition::new("INVALID_PARAMETER_VALUE.ZERO_INDEX", "22023", Analysis);

pub fn register(registry: &mut Registry) {
    registry.rule("format_string printf", 1..=MANY, rule);
    registry.kernel("format_string", kernel);
}

fn rule(call: Call) -> Result<Expr> {
    let call = call.expecting(&[STRING, ANY])?;
    if matches!(fold(&call.args[0]), Ok(Some(Value::String(format))) if format.contains("%0$")) {
        return Err(ZERO_INDEX.error("A format counts its arguments from %1$."));
    }
    let nullable = call.args[0].nullable;
    Ok(call.finish("format_string", T::String, HandlesNulls { nullable, fallible: true }))
}

fn kernel(call: &Invocation) -> Result<ArrayRef> {
    let (formats, mut parsed) = (call.reader::<&str>(0)?, call.prepared(0));
    let values = call.args.iter().zip(call.types).skip(1);
    let values = values.map(|(array, data_type)| Ok((Cursor::new(array, data_type)?, array.len() - 1)));
    let values = values.collect::<Result<Vec<_>>>()?;
    call.write_rows(|row, output| {
        let Some(format) = formats.get(row) else { return Ok(None) };
        for piece in parsed.get(format, || parse(format))? {
            match piece {
                Piece::Text(text) => output.push_str(text),
                Piece::Value(specifier) => {
                    let missing = || ILLEGAL_ARGUMENT.error(format!("The format '{format}' needs more arguments."));
                    let (column, last_row) = values.get(specifier.argument).ok_or_else(missing)?;
                    call.reserve(specifier.width + specifier.precision.unwrap_or(0) as usize)?;
                    specifier.write(column.get(row.min(*last_row)), column.data_type, output)?;
                }
            }
        }
        Ok(Some(()))
    })
}

enum Piece {
    Text(String),
    Value(Specifier),
}

#[derive(Default)]
struct Specifier {
    argument: usize,
    width: usize,
    precision: Option<i32>,
    /// In lower case.
    conversion: char,
    is_upper_case: bool,
    aligns_left: bool,
    is_alternate: bool,
    pads_with_zeros: bool,
    groups: bool,
    /// What stands before a positive number, and around a negative one.
    signs: [&'static str; 3],
}

fn parse(format: &str) -> Result<Vec<Piece>> {
    let (mut pieces, mut rest, mut next, mut previous) = (Vec::new(), format, 0, None);
    let invalid = || ILLEGAL_ARGUMENT.error(format!("'{format}' is not a valid format."));
    while let Some((text, after)) = rest.split_once('%') {
        pieces.extend((!text.is_empty()).then(|| Piece::Text(text.to_owned())));
        let end =
            after.find(|character: char| character.is_ascii_alphabetic() || character == '%').ok_or_else(invalid)?;
        let (position, settings) =
            after[..end].split_once('$').map_or((None, &after[..end]), |(at, rest)| (Some(at), rest));
        let conversion = char::from(after.as_bytes()[end]);
        if matches!(conversion, 't' | 'T' | 'h' | 'H' | 'a' | 'A') {
            return Err(Error::unsupported(format_args!("%{conversion} in `format_string`")));
        }
        let mut specifier = Specifier::parse(settings, conversion).ok_or_else(invalid)?;
        rest = &after[end + 1..];
        if matches!(conversion, '%' | 'n') {
            let (symbol, spaces) =
                (if conversion == '%' { "%" } else { "\n" }, " ".repeat(specifier.width.clamp(1, 1 << 16) - 1));
            pieces
                .push(Piece::Text(if specifier.aligns_left { [symbol, &spaces] } else { [&spaces, symbol] }.concat()));
            continue;
        }
        previous = match position {
            _ if settings.contains('<') => previous,
            Some(position) => position.parse::<usize>().ok().and_then(|position| position.checked_sub(1)),
            None => {
                next += 1;
                Some(next - 1)
            }
        };
        specifier.argument = previous.ok_or_else(invalid)?;
        pieces.push(Piece::Value(specifier));
    }
    pieces.push(Piece::Text(rest.to_owned()));
    Ok(pieces)
}

impl Specifier {
    /// `settings` are the flags, the width and the precision.
    fn parse(settings: &str, conversion: char) -> Option<Self> {
        let sizes = settings.trim_start_matches(['-', '#', '+', ' ', '0', ',', '(', '<']);
        let flags = &settings[..settings.len() - sizes.len()];
        let number = |digits: &str| digits.parse::<i32>().ok().filter(|_| !digits.starts_with(['+', '-']));
        let (width, precision) = match sizes.split_once('.') {
            Some((width, precision)) => (width, Some(number(precision)?)),
            None => (sizes, None),
        };
        let (allowed, takes_precision) = match conversion {
            's' | 'S' | 'b' | 'B' => ("-<", true),
            'c' | 'C' | '%' => ("-<", false),
            'd' => ("-+ 0,(<", false),
            'o' | 'x' | 'X' => ("-#0<", false),
            'e' | 'E' => ("-#+ 0(<", true),
            'f' => ("-#+ 0,(<", true),
            'g' | 'G' => ("-+ 0,(<", true),
            'n' if settings.is_empty() => ("", false),
            _ => return None,
        };
        let has = |flag| flags.contains(flag);
        let is_contradictory =
            (has('-') && has('0')) || (has('+') && has(' ')) || (width.is_empty() && (has('-') || has('0')));
        let are_allowed = flags.chars().all(|flag| allowed.contains(flag) && flags.matches(flag).count() == 1);
        let positive = ["+", " "].into_iter().find(|sign| flags.contains(sign)).unwrap_or("");
        (are_allowed && !is_contradictory && (takes_precision || precision.is_none())).then_some(Self {
            argument: 0,
            width: if width.is_empty() { 0 } else { number(width)? as usize },
            precision,
            conversion: conversion.to_ascii_lowercase(),
            is_upper_case: conversion.is_ascii_uppercase(),
            aligns_left: has('-'),
            is_alternate: has('#'),
            pads_with_zeros: has('0'),
            groups: has(','),
            signs: if has('(') { [positive, "(", ")"] } else { [positive, "-", ""] },
        })
    }

    /// Values are as Spark holds them, so dates, timestamps and intervals are numbers.
    fn write(&self, cell: Cell, data_type: &T, output: &mut Bytes) -> Result<()> {
        let cell = match cell {
            Cell::Date(days) => Cell::Integer(days.into()),
            Cell::Timestamp(count) | Cell::TimestampNtz(count) | Cell::Other(&Value::Integer(count)) => {
                Cell::Integer(count)
            }
            Cell::Other(Value::Null) => Cell::Null,
            other => other,
        };
        let start = output.len();
        // Where zeros may be put.
        let digits_start = match (self.conversion, cell) {
            ('b', cell) => {
                self.write_text(Cell::Boolean(!matches!(cell, Cell::Null | Cell::Boolean(false))), data_type, output)?
            }
            ('s', cell) | (_, cell @ Cell::Null) => self.write_text(cell, data_type, output)?,
            ('c', Cell::Integer(code))
                if *data_type != T::Long
                    && let Some(character) = char::from_u32(code as u32) =>
            {
                output.push_char(character);
                None
            }
            ('d', Cell::Integer(value)) => Some(self.signed(value < 0, output, |output| {
                let digits = Digits::of_integer(value.unsigned_abs().into(), 0);
                write_whole_digits(&digits, digits.point.max(1), self.group(), output);
            })),
            ('o' | 'x', Cell::Integer(value)) => Some(self.write_bits(value, data_type, output)),
            ('e' | 'f' | 'g', Cell::Float(value)) => self.write_double(value.into(), output),
            ('e' | 'f' | 'g', Cell::Double(value)) => self.write_double(value, output),
            _ => {
                return Err(ILLEGAL_ARGUMENT.error(format!(
                    "%{} cannot format this \"{}\".",
                    self.conversion,
                    data_type.sql()
                )));
            }
        };
        if self.is_upper_case {
            let lower = output.split_off(start);
            output.push_str(&String::from_utf8_lossy(&lower).to_uppercase());
        }
        if self.width > 0 {
            let missing = self.width.saturating_sub(output[start..].iter().map(|&byte| utf16_units(byte)).sum());
            let (at, fill) = match digits_start.filter(|_| self.pads_with_zeros) {
                Some(at) => (at, b'0'),
                None => (if self.aligns_left { output.len() } else { start }, b' '),
            };
            output.push_repeated(fill, missing);
            output[at..].rotate_right(missing);
        }
        Ok(())
    }

    fn group(&self) -> i32 {
        if self.groups { 3 } else { 0 }
    }

    fn write_text(&self, cell: Cell, data_type: &T, output: &mut Bytes) -> Result<Option<usize>> {
        let start = output.len();
        match cell {
            Cell::Null => output.push_str("null"),
            Cell::String(text) => output.push_str(text),
            Cell::Boolean(value) => output.push_display(value),
            Cell::Integer(value) => output.push_str(itoa::Buffer::new().format(value)),
            Cell::Float(value) => write_float(output, value).map_err(Error::internal)?,
            Cell::Double(value) => write_float(output, value).map_err(Error::internal)?,
            Cell::Decimal(value, scale) => write_decimal(output, value, scale, true).map_err(Error::internal)?,
            _ => {
                return Err(Error::unsupported(format_args!(
                    "formatting a \"{}\" that is not cast to a string",
                    data_type.sql()
                )));
            }
        }
        if let Some(mut left) = self.precision {
            let is_kept = |byte: &&u8| {
                left -= utf16_units(**byte) as i32;
                left >= 0
            };
            let kept = output[start..].iter().take_while(is_kept).count();
            output.truncate(start + kept);
        }
        Ok(None)
    }

    /// Writes a magnitude within its signs, and says where it starts.
    fn signed(&self, is_negative: bool, output: &mut Bytes, magnitude: impl FnOnce(&mut Bytes)) -> usize {
        output.push_str(self.signs[usize::from(is_negative)]);
        let start = output.len();
        magnitude(output);
        output.push_str(if is_negative { self.signs[2] } else { "" });
        start
    }

    fn write_bits(&self, value: i64, data_type: &T, output: &mut Bytes) -> usize {
        let bits = match data_type {
            T::Byte => u64::from(value as u8),
            T::Short => u64::from(value as u16),
            T::Int | T::Date | T::YearMonthInterval(..) => u64::from(value as u32),
            _ => value as u64,
        };
        let (prefix, base) = if self.conversion == 'o' { ("0", 8) } else { ("0x", 16) };
        output.push_str(if self.is_alternate { prefix } else { "" });
        let start = output.len();
        write_in_base(bits, base, output);
        output[start..].make_ascii_lowercase();
        start
    }

    /// Java rounds the shortest digits half up.
    fn write_double(&self, value: f64, output: &mut Bytes) -> Option<usize> {
        if value.is_nan() {
            output.push_str("NaN");
            return None;
        }
        let (mut digits, precision) = (Digits::of_double(value), self.precision.unwrap_or(6));
        let (kept, significant) = (digits.point.saturating_add(precision), precision.max(1));
        digits.round_half_up(match self.conversion {
            'f' => kept,
            'e' => precision.saturating_add(1),
            _ => significant,
        });
        let exponent = if digits.count() == 0 { 0 } else { digits.point - 1 };
        let (places, exponent) = match self.conversion {
            'f' => (precision, None),
            'e' => (precision, Some(exponent)),
            _ if (-4..significant).contains(&exponent) => (significant.saturating_sub(exponent + 1), None),
            _ => (significant - 1, Some(exponent)),
        };
        digits.point -= exponent.unwrap_or(0);
        let start = self.signed(value.is_sign_negative(), output, |output| {
            if value.is_infinite() {
                return output.push_str("Infinity");
            }
            write_whole_digits(&digits, digits.point.max(1), self.group(), output);
            output.push_str(if places > 0 || self.is_alternate { "." } else { "" });
            write_fraction_digits(&digits, places, output);
            exponent.into_iter().for_each(|exponent| output.push_display(format_args!("e{exponent:+03}")));
        });
        value.is_finite().then_some(start)
    }
}

/// Java counts widths in units of UTF-16. This gives those of the character that a byte of UTF-8 starts.
fn utf16_units(byte: u8) -> usize {
    usize::from(byte & 0xc0 != 0x80) + usize::from(byte >= 0xf0)
}
