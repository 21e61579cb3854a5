//! Turns the text of a `DateTimeFormatter` pattern into items.

use fulmen_common::ErrorKind::{IllegalArgument, Runtime};
use fulmen_common::{Condition, Error, Result};

const INVALID: Condition = Condition::new("INVALID_DATETIME_PATTERN.WITH_SUGGESTION", "22007", Runtime);
const ILLEGAL_CHARACTER: Condition =
    Condition::new("INVALID_DATETIME_PATTERN.ILLEGAL_CHARACTER", "22007", IllegalArgument);
const TOO_LONG: Condition = Condition::new("INVALID_DATETIME_PATTERN.LENGTH", "22007", IllegalArgument);
const WEEK_BASED: Condition =
    Condition::new("INCONSISTENT_BEHAVIOR_CROSS_VERSION.DATETIME_WEEK_BASED_PATTERN", "42K0B", IllegalArgument);

const MAX_DIGITS: usize = 19;
const MAX_NESTED_SECTIONS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Era,
    Year,
    YearOfEra,
    Quarter,
    Month,
    Day,
    DayOfYear,
    DayOfWeek,
    AlignedDayOfWeek,
    ModifiedJulianDay,
    HalfOfDay,
    /// From 0 to 23.
    Hour,
    /// From 1 to 24.
    ClockHour,
    /// From 0 to 11.
    HourOfHalf,
    /// From 1 to 12.
    ClockHourOfHalf,
    Minute,
    Second,
    Nano,
    Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sign {
    Never,
    IfNegative,
    /// Also a plus, when there are more digits than the least.
    IfWide,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Number {
    pub field: Field,
    pub least: usize,
    pub most: usize,
    pub sign: Sign,
    /// The digits that belong to the fixed-width numbers which follow without a separator.
    pub reserved: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct OffsetStyle {
    pub zero: &'static str,
    pub colons: bool,
    pub always_minutes: bool,
    pub seconds: bool,
}

impl OffsetStyle {
    pub(super) const FULL: Self = Self::of(5, "Z");

    /// The style of `count` letters `X`.
    pub(super) const fn of(count: usize, zero: &'static str) -> Self {
        Self { zero, colons: count == 3 || count == 5, always_minutes: count > 1, seconds: count > 3 }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Item {
    Byte(u8),
    Literal(Box<str>),
    Number(Number),
    Name {
        field: Field,
        full: bool,
    },
    Offset(OffsetStyle),
    /// Such as `GMT-8`, or in full `GMT-08:00`.
    GmtOffset {
        full: bool,
    },
    ZoneId,
    ZoneName {
        full: bool,
        generic: bool,
    },
    Optional(Vec<Item>),
}

/// A run of one letter or symbol, or text that stands for itself.
pub(super) enum Token {
    Run(char, usize),
    Quoted(String),
}

/// `None` if a quote is not closed.
pub(super) fn tokens(pattern: &str) -> Option<Vec<Token>> {
    let (mut characters, mut tokens) = (pattern.chars().peekable(), Vec::new());
    while let Some(character) = characters.next() {
        if character != '\'' {
            let more =
                std::iter::from_fn(|| characters.next_if(|&next| next == character && next.is_ascii_alphabetic()));
            tokens.push(Token::Run(character, 1 + more.count()));
            continue;
        }
        let mut text = String::new();
        loop {
            match characters.next()? {
                '\'' if characters.next_if_eq(&'\'').is_none() => break,
                character => text.push(character),
            }
        }
        tokens.push(Token::Quoted(if text.is_empty() { "'".to_owned() } else { text }));
    }
    Some(tokens)
}

pub(super) fn invalid(pattern: &str) -> Error {
    INVALID.error(format!("'{pattern}' is not a valid date and time pattern."))
}

pub(super) fn items(pattern: &str, parsing: bool) -> Result<Vec<Item>> {
    // Spark's parser lets the end of the pattern close a quote.
    let tokens = tokens(pattern).or_else(|| tokens(&format!("{pattern}'")).filter(|_| parsing));
    let tokens = tokens.ok_or_else(|| invalid(pattern))?;
    refuse_what_spark_does(pattern, &tokens, parsing)?;
    let has_era = tokens.iter().any(|token| matches!(token, Token::Run('G', _)));
    let (mut outer, mut items) = (Vec::new(), Vec::new());
    for token in tokens {
        let item = match token {
            Token::Quoted(text) => literal(&text),
            Token::Run('[', _) if outer.len() == MAX_NESTED_SECTIONS => {
                return Err(Error::unsupported("over 64 nested sections in a date and time pattern"));
            }
            Token::Run('[', _) => {
                outer.push(std::mem::take(&mut items));
                continue;
            }
            Token::Run(']', _) => section(std::mem::replace(&mut items, outer.pop().ok_or_else(|| invalid(pattern))?)),
            Token::Run(letter, count) => run(letter, count, has_era, parsing).ok_or_else(|| invalid(pattern))?,
        };
        items.push(item);
    }
    while let Some(parent) = outer.pop() {
        let unclosed = section(std::mem::replace(&mut items, parent));
        items.push(unclosed);
    }
    Ok(reserve_digits(items))
}

fn refuse_what_spark_does(pattern: &str, tokens: &[Token], parsing: bool) -> Result<()> {
    let find = |test: &dyn Fn(char, usize) -> bool| {
        tokens.iter().find_map(|token| match *token {
            Token::Run(letter, count) if test(letter, count) => Some(letter),
            _ => None,
        })
    };
    if let Some(letter) = find(&|letter, _| "YWwuec".contains(letter)) {
        return Err(
            WEEK_BASED.error(format!("The week-based '{letter}' of '{pattern}' is not allowed. Use `extract`."))
        );
    }
    if let Some(letter) = find(&|letter, _| "ABnNp".contains(letter) || (parsing && "EFqQ".contains(letter))) {
        return Err(
            ILLEGAL_CHARACTER.error(format!("The letter '{letter}' of the pattern '{pattern}' is not allowed."))
        );
    }
    match find(&|letter, count| (count > 4 && "GMLEQq".contains(letter)) || (count > 6 && letter == 'y')) {
        Some(letter) => Err(TOO_LONG.error(format!("The pattern '{pattern}' repeats '{letter}' too often."))),
        None => Ok(()),
    }
}

fn literal(text: &str) -> Item {
    if let [byte] = *text.as_bytes() { Item::Byte(byte) } else { Item::Literal(text.into()) }
}

fn section(items: Vec<Item>) -> Item {
    Item::Optional(reserve_digits(items))
}

/// Lets a number of any width leave enough digits for the fixed-width ones right after it.
fn reserve_digits(mut items: Vec<Item>) -> Vec<Item> {
    let mut following = 0;
    for item in items.iter_mut().rev() {
        following = match item {
            Item::Number(number) if number.least == number.most => following + number.most,
            Item::Number(number) => {
                number.reserved = if number.field == Field::Nano { 0 } else { following };
                0
            }
            _ => 0,
        };
    }
    items
}

fn run(letter: char, count: usize, has_era: bool, parsing: bool) -> Option<Item> {
    let number = |field, least, most, sign| Item::Number(Number { field, least, most, sign, reserved: 0 });
    let small = |field| match count {
        1 => Some(number(field, 1, MAX_DIGITS, Sign::IfNegative)),
        2 => Some(number(field, 2, 2, Sign::Never)),
        _ => None,
    };
    let name = |field| Item::Name { field, full: count == 4 };
    let year = if has_era { Field::YearOfEra } else { Field::Year };
    Some(match (letter, count) {
        ('G', _) => name(Field::Era),
        ('y', 2) => number(year, 2, 2, Sign::Never),
        ('y', _) => number(year, count, MAX_DIGITS, if count < 4 { Sign::IfNegative } else { Sign::IfWide }),
        ('Q' | 'q', _) => small(Field::Quarter).unwrap_or(name(Field::Quarter)),
        ('M' | 'L', _) => small(Field::Month).unwrap_or(name(Field::Month)),
        ('d', _) => small(Field::Day)?,
        ('D', 1) => small(Field::DayOfYear)?,
        ('D', 2 | 3) => number(Field::DayOfYear, count, 3, Sign::Never),
        ('E', _) => name(Field::DayOfWeek),
        ('F', 1) => small(Field::AlignedDayOfWeek)?,
        ('g', ..=MAX_DIGITS) => number(Field::ModifiedJulianDay, count, MAX_DIGITS, Sign::IfNegative),
        ('a', 1) => name(Field::HalfOfDay),
        ('H', _) => small(Field::Hour)?,
        ('k', _) => small(Field::ClockHour)?,
        ('K', _) => small(Field::HourOfHalf)?,
        ('h', _) => small(Field::ClockHourOfHalf)?,
        ('m', _) => small(Field::Minute)?,
        ('s', _) => small(Field::Second)?,
        ('S', ..=9) => number(Field::Nano, if parsing { 1 } else { count }, count, Sign::Never),
        ('V', 2) => Item::ZoneId,
        ('z', ..=4) | ('v', 1 | 4) => Item::ZoneName { full: count == 4, generic: letter == 'v' },
        ('O', 1 | 4) | ('Z', 4) => Item::GmtOffset { full: count == 4 },
        ('X', ..=5) | ('Z', 5) => Item::Offset(OffsetStyle::of(count, "Z")),
        ('x', ..=5) => Item::Offset(OffsetStyle::of(count, ["+00", "+0000", "+00:00", "+0000", "+00:00"][count - 1])),
        ('Z', ..=3) => Item::Offset(OffsetStyle::of(2, "+0000")),
        _ if letter.is_ascii_alphabetic() || "{}#".contains(letter) => return None,
        _ => literal(letter.encode_utf8(&mut [0; 4])),
    })
}
