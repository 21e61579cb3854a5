//! `format_number`, with the patterns of Java's `DecimalFormat`.

use arrow::array::ArrayRef;
use fulmen_common::{DataType as T, Error, Result};
use fulmen_plan::kernels::cursor::{Cell, Cursor};
use fulmen_plan::kernels::{Bytes, Digits};

use super::{write_fraction_digits, write_whole_digits};
use crate::call::Behaviour::Failing;
use crate::call::nullable;
use crate::errors::ILLEGAL_ARGUMENT;
use crate::kernel::Invocation;
use crate::registry::Registry;

const DEFAULT_PATTERN: &str = "#,###,###,###,###,###,##0";
/// Java writes no more digits after the point of a double or a long.
const MAX_BINARY_FRACTION: i32 = 340;

pub fn register(registry: &mut Registry) {
    registry.rule("format_number", 2..=2, |mut call| {
        match call.data_type(0) {
            T::Null => call.convert(0, &T::Double),
            number if number.is_numeric() => {}
            _ => return Err(call.unexpected(0, "a number")),
        }
        match call.data_type(1) {
            T::Null | T::Int => call.convert(1, &T::Int),
            pattern if pattern.is_string() => call.convert(1, &T::String),
            _ => return Err(call.unexpected(1, "\"INT\" or \"STRING\"")),
        }
        Ok(nullable(call.finish("format_number", T::String, Failing)))
    });
    registry.kernel("format_number", kernel);
}

fn kernel(call: &Invocation) -> Result<ArrayRef> {
    let (numbers, last_row) = (Cursor::new(call.arg(0)?, &call.types[0])?, call.arg(0)?.len() - 1);
    if call.types[1] == T::Int {
        let (places, mut format) = (call.reader::<i32>(1)?, Format::parse(DEFAULT_PATTERN)?);
        return call.write_rows(|row, output| {
            let Some(places @ 0..) = places.get(row) else { return Ok(None) };
            call.reserve(places as usize)?;
            format.fraction = [places; 2];
            Ok(format.write(numbers.get(row.min(last_row)), output))
        });
    }
    let (patterns, mut formats) = (call.reader::<&str>(1)?, call.prepared(1));
    call.write_rows(|row, output| {
        let Some(pattern) = patterns.get(row).filter(|_| !numbers.is_null(row.min(last_row))) else { return Ok(None) };
        let format =
            formats.get(pattern, || Format::parse(if pattern.is_empty() { DEFAULT_PATTERN } else { pattern }))?;
        Ok(format.write(numbers.get(row.min(last_row)), output))
    })
}

#[derive(Default)]
struct Format {
    /// The text before and after a positive number, and a negative one.
    affixes: [[String; 2]; 2],
    /// The fewest and the most digits. The most whole digits matter only with an exponent.
    whole: [i32; 2],
    fraction: [i32; 2],
    exponent_digits: Option<usize>,
    group: i32,
    always_has_point: bool,
    /// The power of ten by which a percentage or per mille is multiplied.
    shift: i32,
}

fn malformed(pattern: &str) -> Error {
    ILLEGAL_ARGUMENT.error(format!("'{pattern}' is not a valid pattern for `format_number`."))
}

impl Format {
    fn parse(pattern: &str) -> Result<Self> {
        let mut format = Self::default();
        let (positive, number, rest) = format.split(pattern).ok_or_else(|| malformed(pattern))?;
        format.read_number(&number).ok_or_else(|| malformed(pattern))?;
        let negative = match rest {
            "" => positive.clone(),
            _ => Self::default().split(rest).ok_or_else(|| malformed(pattern))?.0,
        };
        let negative = if negative == positive { [format!("-{}", positive[0]), positive[1].clone()] } else { negative };
        Ok(Self { affixes: [positive, negative], ..format })
    }

    /// The affixes and the number's part of a pattern, and what follows its `;`.
    fn split<'a>(&mut self, pattern: &'a str) -> Option<([String; 2], String, &'a str)> {
        let (mut affixes, mut number, mut is_quoted) = ([String::new(), String::new()], String::new(), false);
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            let is_in_number = affixes[1].is_empty() && !number.contains('E');
            let affix = &mut affixes[usize::from(!number.is_empty())];
            let is_doubled = characters.as_str().starts_with(character);
            match character {
                '\'' if is_doubled => affix.extend(characters.next()),
                '\'' => is_quoted = !is_quoted,
                _ if is_quoted => affix.push(character),
                ';' if number.is_empty() => return None,
                ';' => break,
                '#' | '0' | ',' | '.' => number.push(character),
                'E' if !number.is_empty() && is_in_number => number.push(character),
                '¤' if is_doubled => affix.extend(characters.next().map(|_| "USD")),
                '¤' => affix.push('$'),
                '%' | '‰' if self.shift > 0 => return None,
                '%' | '‰' => {
                    self.shift = if character == '%' { 2 } else { 3 };
                    affix.push(character);
                }
                _ => affix.push(character),
            }
        }
        (!is_quoted).then_some((affixes, number, characters.as_str()))
    }

    fn read_number(&mut self, number: &str) -> Option<()> {
        let (mantissa, exponent) =
            number.split_once('E').map_or((number, None), |(mantissa, exponent)| (mantissa, Some(exponent)));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let count = |part: &str, symbols: &[char]| part.matches(symbols).count() as i32;
        let is_valid = !fraction.contains([',', '.'])
            && !whole.ends_with(',')
            && !whole.trim_start_matches(['#', ',']).contains('#')
            && !fraction.trim_start_matches('0').contains('0')
            && exponent.is_none_or(|digits| !digits.is_empty() && digits.bytes().all(|digit| digit == b'0'));
        self.whole = [count(whole, &['0']), count(whole, &['0', '#'])];
        self.fraction = [count(fraction, &['0']), fraction.len() as i32];
        // With a point and no zero, the digit nearest the point counts as one.
        if mantissa.contains('.') && mantissa.contains('#') && !mantissa.contains('0') {
            if whole.is_empty() { self.fraction[0] = 1 } else { self.whole[0] = 1 }
        }
        self.group = whole.rsplit_once(',').map_or(0, |(_, last)| last.len() as i32);
        self.always_has_point = mantissa.starts_with('.') || mantissa.ends_with('.');
        self.exponent_digits = exponent.map(str::len);
        is_valid.then_some(())
    }

    fn write(&self, number: Cell, output: &mut Bytes) -> Option<()> {
        let factor = 10_f64.powi(self.shift);
        let exact =
            |value: i128, scale: i32| (value < 0, Digits::of_integer(value.unsigned_abs(), scale - self.shift), None);
        let binary = |value: f64| (value.is_sign_negative(), Digits::of_double(value), Some(value));
        let most = if let Cell::Decimal(..) = number { i32::MAX } else { MAX_BINARY_FRACTION };
        let (is_negative, mut digits, double) = match number {
            Cell::Integer(value) => exact(value.into(), 0),
            Cell::Decimal(value, scale) => exact(value, scale.into()),
            Cell::Float(value) => binary(f64::from(value) * factor),
            Cell::Double(value) => binary(value * factor),
            _ => return None,
        };
        if double.is_some_and(f64::is_nan) {
            output.push_str("NaN");
            return Some(());
        }
        let ([prefix, suffix], fraction) =
            (&self.affixes[usize::from(is_negative)], self.fraction.map(|count| count.min(most)));
        output.push_str(prefix);
        match self.exponent_digits {
            _ if double.is_some_and(f64::is_infinite) => output.push_str("∞"),
            Some(width) => self.write_scientific(digits, double, width, output),
            None => {
                digits.round_half_even(digits.point.saturating_add(fraction[1]), double);
                let places = (digits.count() - digits.point).max(fraction[0]);
                let whole = digits.point.max(self.whole[0]).max(i32::from(places == 0));
                self.write_digits(&digits, [whole, places], self.group, output);
            }
        }
        output.push_str(suffix);
        Some(())
    }

    fn write_digits(&self, digits: &Digits, [whole, places]: [i32; 2], group: i32, output: &mut Bytes) {
        write_whole_digits(digits, whole, group, output);
        output.push_str(if places > 0 || self.always_has_point { "." } else { "" });
        write_fraction_digits(digits, places, output);
    }

    /// If the whole digits may vary, the exponent is a multiple of their greatest number.
    fn write_scientific(&self, mut digits: Digits, double: Option<f64>, width: usize, output: &mut Bytes) {
        let [fewest, most] = self.whole;
        digits.round_half_even(most + self.fraction[1], double);
        let varies = most > 1 && most > fewest;
        let (whole, exponent) = match digits.count() {
            0 => (if varies { 1 } else { fewest }, 0),
            _ if varies => ((digits.point - 1).rem_euclid(most) + 1, (digits.point - 1).div_euclid(most) * most),
            _ => (fewest, digits.point - fewest),
        };
        digits.point = whole;
        self.write_digits(&digits, [whole, (digits.count().max(fewest + self.fraction[0]) - whole).max(0)], 0, output);
        output.push_display(format_args!(
            "E{}{:0width$}",
            if exponent < 0 { "-" } else { "" },
            exponent.abs(),
            width = width.min(1000)
        ));
    }
}
