//! Numbers and booleans.

use std::borrow::Cow;
use std::str::FromStr;

use icu_properties::CodePointMapData;
use icu_properties::props::GeneralCategory;

use super::{all_digits, split_digits, split_sign, trim};
use crate::kernels::decimal::shift;

pub fn boolean(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(trim(text)));
    if is_one_of(["t", "true", "y", "yes", "1"]) {
        return Some(true);
    }
    is_one_of(["f", "false", "n", "no", "0"]).then_some(false)
}

/// With `allow_fraction`, digits after a decimal point are dropped.
pub fn integer(text: &str, allow_fraction: bool) -> Option<i64> {
    if let Ok(value) = text.parse() {
        return Some(value);
    }
    let text = trim(text);
    match text.split_once('.').filter(|_| allow_fraction) {
        Some((whole, fraction)) if all_digits(fraction) && split_sign(whole).1.is_empty() => Some(0),
        Some((whole, fraction)) if all_digits(fraction) => whole.parse().ok(),
        _ => text.parse().ok(),
    }
}

/// Java's syntax, which allows a final `d` or `f`, and Spark's names for infinity and NaN.
pub fn float<T: FromStr>(text: &str) -> Option<T> {
    if text.ends_with(|last: char| last.is_ascii_digit())
        && let Ok(value) = text.parse()
    {
        return Some(value);
    }
    let text = trim(text);
    let (_, unsigned) = split_sign(text);
    if unsigned.starts_with(|first: char| first.is_ascii_alphabetic()) {
        let signed_nan = unsigned.len() < text.len() && unsigned.eq_ignore_ascii_case("nan") && unsigned != "NaN";
        return text.parse().ok().filter(|_| !signed_nan);
    }
    let text = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
    match unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X")) {
        Some(_) => format!("{:e}", hexadecimal_float(text)?).parse().ok(),
        None => text.parse().ok(),
    }
}

/// Such as `-0x1.8p3`.
fn hexadecimal_float(text: &str) -> Option<f64> {
    let (negative, unsigned) = split_sign(text);
    let (mantissa, exponent) = unsigned.get(2..)?.split_once(['p', 'P'])?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = u128::from_str_radix(&format!("{whole}{fraction}"), 16).ok().filter(|_| !whole.starts_with('+'))?;
    let exponent = exponent.parse::<i32>().ok()?.checked_sub(4 * fraction.len() as i32)?;
    let magnitude = digits as f64 * 2_f64.powi(exponent / 2) * 2_f64.powi(exponent - exponent / 2);
    Some(if negative { -magnitude } else { magnitude })
}

/// Java's `Character.isDigit`, as the digit's value.
pub fn decimal_digit(character: char) -> Option<u32> {
    let is_digit = |code: u32| CodePointMapData::<GeneralCategory>::new().get32(code) == GeneralCategory::DecimalNumber;
    match character.is_ascii() {
        true => character.to_digit(10),
        // Each script's digits stand in a row from zero.
        false => ((0..=character.into()).rev().take_while(|&code| is_digit(code)).count() as u32)
            .checked_sub(1)
            .map(|n| n % 10),
    }
}

/// The text with ASCII digits for those of other scripts, which Java's decimals accept up to U+FFFF.
pub fn with_ascii_digits(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let ascii =
        |character: char| char::from_digit(decimal_digit(character).filter(|_| character.len_utf16() == 1)?, 10);
    text.chars().map(|character| ascii(character).unwrap_or(character)).collect()
}

/// A well-formed decimal number of any size.
#[derive(Clone, Copy, Debug)]
pub struct DecimalText<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
    exponent: i32,
}

pub fn decimal(text: &str) -> Option<DecimalText<'_>> {
    let (negative, rest) = split_sign(trim(text));
    let (whole, rest) = split_digits(rest);
    let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    let exponent = if rest.is_empty() { 0 } else { rest.strip_prefix(['e', 'E'])?.parse().ok()? };
    (whole.len() + fraction.len() > 0).then_some(DecimalText { negative, whole, fraction, exponent })
}

impl DecimalText<'_> {
    fn significant_digits(&self) -> impl Iterator<Item = i128> {
        self.whole.bytes().chain(self.fraction.bytes()).map(|digit| i128::from(digit - b'0')).skip_while(|&d| d == 0)
    }

    /// How many significant digits stand before the point; negative if zeros follow the point.
    pub fn whole_digits(&self) -> i64 {
        self.significant_digits().count() as i64 - self.fraction.len() as i64 + i64::from(self.exponent)
    }

    /// The unscaled value at a scale, rounded half up; `None` if it exceeds 128 bits.
    pub fn unscaled(&self, scale: u8) -> Option<i128> {
        if self.exponent == 0 && self.whole.len() + self.fraction.len() <= 18 {
            let append = |value: i64, digit: u8| value * 10 + i64::from(digit - b'0');
            let value = self.fraction.bytes().fold(self.whole.bytes().fold(0, append), append);
            return shift(
                (if self.negative { -value } else { value }).into(),
                i32::from(scale) - self.fraction.len() as i32,
            );
        }
        let Ok(kept) = usize::try_from(self.whole_digits() + i64::from(scale)) else { return Some(0) };
        if self.significant_digits().next().is_none() {
            return Some(0);
        }
        let mut digits = self.significant_digits().chain(std::iter::repeat(0));
        let value =
            digits.by_ref().take(kept).try_fold(0_i128, |value, digit| value.checked_mul(10)?.checked_add(digit))?;
        let value = value.checked_add(i128::from(digits.next() >= Some(5)))?;
        Some(if self.negative { -value } else { value })
    }
}
