//! `to_char` and `to_number`, whose formats picture a number, as in `S$9,999.00`.

use fulmen_common::ErrorKind::{Analysis, Arithmetic, IllegalArgument};
use fulmen_common::{Condition, DataType as T, Error, MAX_DECIMAL_PRECISION, Result};
use fulmen_plan::kernels::{Bytes, Digits, decimal};
use fulmen_plan::{Expr, Value};

use crate::call::Behaviour::{Failing, Total};
use crate::call::{Call, string};
use crate::coercion::{Param, STRING, as_decimal, is_datetime};
use crate::errors::NON_FOLDABLE_ARGUMENT;
use crate::fold;
use crate::registry::Registry;

const MISMATCH: Condition = Condition::new("INVALID_FORMAT.MISMATCH_INPUT", "42601", IllegalArgument);
const BINARY_FORMAT: Condition = Condition::new("INVALID_PARAMETER_VALUE.BINARY_FORMAT", "22023", Analysis);
const TOO_PRECISE: Condition = Condition::new("DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION", "22003", Arithmetic);

pub fn register(registry: &mut Registry) {
    registry.rule("to_char to_varchar", 2..=2, to_char);
    registry.kernel("to_char", |call| {
        let (mut pictures, scale) = (call.prepared(1), call.scale(0));
        call.try_write(|(value, format): (i128, &str), output| {
            pictures.get(format, || Picture::parse(format))?.write(value, scale, output);
            Ok(Some(()))
        })
    });
    registry.rule("to_number try_to_number", 2..=2, |call| {
        let call = call.expecting(&[STRING])?;
        let Some(picture) = constant_picture(&call)? else { return Ok(Expr::null(T::Decimal(10, 0))) };
        let precision =
            u8::try_from(picture.whole_digits + picture.scale).ok().filter(|&digits| digits <= MAX_DECIMAL_PRECISION);
        let precision = precision.ok_or_else(|| TOO_PRECISE.error("The format has over 38 digits."))?;
        Ok(call.finish("to_number", T::Decimal(precision, picture.scale as u8), Failing))
    });
    registry.kernel("to_number", |call| {
        let mut pictures = call.prepared(1);
        call.try_map(|(text, format): (&str, &str)| {
            let number = pictures.get(format, || Picture::parse(format))?.read(text);
            call.mode.require(number, || MISMATCH.error(format!("'{text}' does not match the format '{format}'.")))
        })
    });
}

fn constant_picture(call: &Call) -> Result<Option<Picture>> {
    if let Value::String(format) = call.constant(1)? { Picture::parse(&format).map(Some) } else { Ok(None) }
}

fn to_char(mut call: Call) -> Result<Expr> {
    let given = call.data_type(0).clone();
    if is_datetime(&given) || matches!(given, T::Time(_)) {
        return call.typer.call("date_format", call.args);
    }
    if given == T::Binary {
        let Some(Value::String(format)) = fold(&call.args.remove(1))? else {
            return Err(NON_FOLDABLE_ARGUMENT.error("The format of a binary value must be a constant string."));
        };
        return match format.to_lowercase().as_str() {
            name @ ("base64" | "hex") => call.typer.call(name, call.args),
            "utf-8" => call.typer.call("decode", vec![call.args.remove(0), string("utf-8")]),
            _ => Err(BINARY_FORMAT.error(format!("'{format}' is not one of 'base64', 'hex' and 'utf-8'."))),
        };
    }
    let (precision, scale) = as_decimal(&given).unwrap_or((MAX_DECIMAL_PRECISION, 18));
    let call = call.expecting(&[Param::Is(T::Decimal(precision, scale)), STRING])?;
    constant_picture(&call)?;
    Ok(call.finish("to_char", T::String, Total))
}

/// The digits between two commas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Group {
    length: usize,
    /// Whether it starts with `0` before the point, so that it is padded with zeros and read only in full.
    is_full: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Token {
    /// Around the picture, for `PR`.
    Open,
    Close,
    /// `S`
    Sign,
    /// `MI`
    Minus,
    Dollar,
    Whole(Vec<Group>),
    Point,
    Fraction(Vec<Group>),
    Unknown,
}

struct Picture {
    tokens: Vec<Token>,
    whole_digits: usize,
    scale: usize,
}

fn invalid(subclass: &str, format: &str, reason: &str) -> Error {
    Condition { name: format!("INVALID_FORMAT.{subclass}").into(), sqlstate: "42601".into(), kind: Analysis }
        .error(format!("The number format '{format}' is invalid: {reason}."))
}

fn tokenize(format: &str) -> Vec<Token> {
    let upper = format.to_ascii_uppercase();
    let (mut rest, mut tokens, mut has_point) = (upper.as_str(), Vec::new(), false);
    while let Some(first) = rest.chars().next() {
        let digits = &rest[..rest.len() - rest.trim_start_matches(['0', '9', ',', 'G']).len()];
        let groups = digits
            .split([',', 'G'])
            .map(|group| Group { length: group.len(), is_full: !has_point && group.starts_with('0') });
        let (token, length) = match first {
            _ if !digits.is_empty() => {
                (if has_point { Token::Fraction } else { Token::Whole }(groups.collect()), digits.len())
            }
            '.' | 'D' => (Token::Point, 1),
            '$' => (Token::Dollar, 1),
            'S' => (Token::Sign, 1),
            _ if rest.starts_with("MI") => (Token::Minus, 2),
            _ if rest.starts_with("PR") => (Token::Close, 2),
            _ => (Token::Unknown, first.len_utf8()),
        };
        has_point |= token == Token::Point;
        tokens.push(token);
        rest = &rest[length..];
    }
    if tokens.contains(&Token::Close) {
        tokens.insert(0, Token::Open);
    }
    tokens
}

impl Picture {
    fn parse(format: &str) -> Result<Self> {
        use Token::{Close, Dollar, Fraction, Minus, Open, Point, Sign, Whole};
        let tokens = tokenize(format);
        let groups = |of_fraction: bool| {
            tokens.iter().flat_map(move |token| match (token, of_fraction) {
                (Whole(groups), false) | (Fraction(groups), true) => &groups[..],
                _ => &[],
            })
        };
        let [whole_digits, scale] = [false, true].map(|side| groups(side).map(|group| group.length).sum());
        let dollar = tokens.iter().position(|token| *token == Dollar);
        let before_dollar = &tokens[..dollar.unwrap_or(0)];
        let order =
            [Open, Minus, Sign, Dollar, Whole(Vec::new()), Point, Fraction(Vec::new()), Dollar, Minus, Sign, Close];
        let mut order = order.iter().map(std::mem::discriminant);
        let faults = [
            (format.is_empty(), "EMPTY", "it is empty"),
            (groups(false).chain(groups(true)).next().is_none(), "WRONG_NUM_DIGIT", "it has no digit"),
            (before_dollar.iter().any(|token| matches!(token, Whole(_))), "CUR_MUST_BEFORE_DIGIT", "$ follows a digit"),
            (before_dollar.contains(&Point), "CUR_MUST_BEFORE_DEC", "$ follows the point"),
            (groups(false).any(|group| group.length == 0), "CONT_THOUSANDS_SEPS", "a comma needs digits on both sides"),
            (
                tokens.iter().any(|token| matches!(token, Fraction(groups) if groups.len() > 1)),
                "THOUSANDS_SEPS_MUST_BEFORE_DEC",
                "a comma follows the point",
            ),
            (
                [Point, Sign, Minus, Dollar, Close]
                    .iter()
                    .any(|single| tokens.iter().filter(|&token| token == single).count() > 1),
                "WRONG_NUM_TOKEN",
                "a point, a sign or $ occurs twice",
            ),
            (
                !tokens.iter().all(|token| order.any(|allowed| allowed == std::mem::discriminant(token))),
                "UNEXPECTED_TOKEN",
                "it must have the form [MI|S] [$] [0|9|G|,]* [.|D] [0|9]* [PR|MI|S]",
            ),
        ];
        match faults.into_iter().find(|(is_present, ..)| *is_present) {
            Some((_, subclass, reason)) => Err(invalid(subclass, format, reason)),
            None => Ok(Self { tokens, whole_digits, scale }),
        }
    }

    fn read(&self, text: &str) -> Option<i128> {
        let (mut rest, mut is_negative, mut is_open) = (text, false, false);
        let (mut value, mut digit_count, mut places) = (0, 0, 0);
        for token in &self.tokens {
            let mut eat = |symbol: char| rest.strip_prefix(symbol).inspect(|after| rest = after).is_some();
            match token {
                Token::Whole(groups) | Token::Fraction(groups) => {
                    let end = rest.find(|c: char| !(c.is_ascii_digit() || c == ',' || c.is_whitespace()));
                    let (digits, after) = rest.split_at(end.unwrap_or(rest.len()));
                    let count = count_in_groups(digits, groups)?;
                    let digits = digits.bytes().filter(u8::is_ascii_digit);
                    value = digits.fold(value, |value, digit| value * 10 + i128::from(digit - b'0'));
                    (rest, digit_count) = (after, digit_count + count);
                    places = if let Token::Fraction(_) = token { count } else { 0 };
                }
                Token::Point => drop(eat('.')),
                Token::Dollar if !eat('$') => return None,
                Token::Sign | Token::Minus if eat('-') => is_negative = !is_negative,
                Token::Sign => drop(eat('+')),
                Token::Open => is_open = eat('<'),
                Token::Close if eat('>') != is_open => return None,
                _ => {}
            }
        }
        let value = value * decimal::pow10((self.scale - places) as u8);
        (rest.is_empty() && digit_count > 0).then_some(if is_negative != is_open { -value } else { value })
    }

    /// A number that does not fit is shown as `#`s.
    fn write(&self, value: i128, scale: u8, output: &mut Bytes) {
        let digits = Digits::of_integer(value.unsigned_abs(), scale.into());
        let fits_fraction = i64::from(digits.count() - digits.point) <= self.scale as i64;
        let fits = fits_fraction && i64::from(digits.point) <= self.whole_digits as i64;
        let mut line = Line { start: output.len(), output };
        for token in &self.tokens {
            match token {
                Token::Whole(groups) => {
                    let mut index = digits.point - self.whole_digits as i32;
                    for (position, group) in groups.iter().enumerate() {
                        match line.last() {
                            _ if position == 0 => {}
                            Some(b'0'..=b'9') => line.output.push(b','),
                            _ => line.pad(),
                        }
                        for _ in 0..group.length {
                            match index {
                                _ if !fits => line.output.push(b'#'),
                                ..0 if !group.is_full => line.pad(),
                                _ => line.output.push(digits.at(index)),
                            }
                            index += 1;
                        }
                    }
                }
                Token::Point => {
                    line.replace_last(b' ', b'0');
                    line.output.push(b'.');
                }
                Token::Fraction(_) if fits => super::write_fraction_digits(&digits, self.scale as i32, line.output),
                Token::Fraction(_) => line.output.push_repeated(b'#', self.scale),
                Token::Dollar => line.output.push(b'$'),
                Token::Sign | Token::Minus if value < 0 => line.mark(b'-'),
                Token::Sign => line.mark(b'+'),
                Token::Minus => line.mark(b' '),
                Token::Open if value < 0 => line.output.push(b'<'),
                Token::Close if value < 0 => line.mark(b'>'),
                Token::Close => [b' '; 2].into_iter().for_each(|space| line.mark(space)),
                Token::Open | Token::Unknown => {}
            }
        }
        line.replace_last(b'.', b' ');
    }
}

/// The number of digits, if the commas among them suit the groups, which are matched from the right.
fn count_in_groups(digits: &str, groups: &[Group]) -> Option<usize> {
    let mut given = digits
        .as_bytes()
        .rsplit(|&byte| byte == b',')
        .map(|group| group.iter().filter(|byte| byte.is_ascii_digit()).count());
    let total = groups.iter().rev().try_fold(0, |total, group| {
        let count = given.next().unwrap_or(0);
        (count == group.length || (count < group.length && !group.is_full)).then_some(total + count)
    });
    total.filter(|_| given.next().is_none())
}

/// The value being written. Signs and brackets stay next to its digits.
struct Line<'a> {
    output: &'a mut Bytes,
    start: usize,
}

impl Line<'_> {
    fn last(&self) -> Option<u8> {
        self.output[self.start..].last().copied()
    }

    fn replace_last(&mut self, old: u8, new: u8) {
        if let Some(last) = self.output[self.start..].last_mut().filter(|last| **last == old) {
            *last = new;
        }
    }

    fn pad(&mut self) {
        let at = self.output.len() - usize::from(matches!(self.last(), Some(b'+' | b'-' | b'<')));
        self.output.insert(at, b' ');
    }

    fn mark(&mut self, symbol: u8) {
        self.replace_last(b'.', b' ');
        let spaces = self.output[self.start..].iter().rev().take_while(|&&byte| byte == b' ').count();
        let at = self.output.len() - spaces;
        self.output.insert(at, symbol);
    }
}
