//! Spark's rules for reading values from strings. Each parser gives `None` for text that it does not accept.

mod datetime;
mod interval;
mod number;

pub use datetime::{date, nanos_past_micros, time, timestamp, timestamp_ntz};
pub use interval::{calendar_interval, day_time_interval, year_month_interval};
pub use number::{DecimalText, boolean, decimal, decimal_digit, float, integer, with_ascii_digits};

/// Removes ASCII white space and control characters.
fn trim(text: &str) -> &str {
    text.trim_matches(|character: char| character <= ' ' || character == '\x7f')
}

/// Whether the text starts with a minus, and the text after any sign.
fn split_sign(text: &str) -> (bool, &str) {
    text.strip_prefix('-').map_or_else(|| (false, text.strip_prefix('+').unwrap_or(text)), |rest| (true, rest))
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The microseconds in the digits after a decimal point. Further digits are dropped.
fn fraction_micros(digits: &str) -> i64 {
    digits.bytes().chain(std::iter::repeat(b'0')).take(6).fold(0, |micros, digit| micros * 10 + i64::from(digit - b'0'))
}
