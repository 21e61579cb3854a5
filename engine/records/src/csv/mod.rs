//! CSV, as univocity, the parser in Spark, reads and writes it.

mod infer;
mod read;
mod scanner;
mod split;
mod unescaped;
mod write;

use fulmen_common::ErrorKind::{Execution, IllegalArgument};
use fulmen_common::{Condition, Result};

pub use infer::{Inference, schema_of};
pub use read::Parser;
pub use split::Layout;
pub use write::Writer;

use crate::Options;

const MALFORMED_CSV: Condition = Condition::new("MALFORMED_CSV_RECORD", "KD000", Execution);

/// The characters that give a record its structure.
#[derive(Clone)]
struct Dialect {
    delimiter: String,
    quote: Option<char>,
    /// Precedes a quote within quotes.
    escape: Option<char>,
    /// Precedes `escape` within quotes.
    escape_escape: Option<char>,
    comment: Option<char>,
    null_value: String,
}

impl Dialect {
    fn has_own_escape_escape(&self) -> bool {
        self.escape_escape.is_some() && self.escape_escape != self.escape
    }

    fn new(options: &Options) -> Result<Self> {
        let (quote, escape) = (options.character("quote", Some('"'))?, options.character("escape", Some('\\'))?);
        Ok(Self {
            delimiter: delimiter(options.get("sep").or(options.get("delimiter")).unwrap_or(","))?,
            quote,
            escape,
            escape_escape: options.character("charToEscapeQuoteEscaping", None)?.or(escape.filter(|_| escape != quote)),
            comment: options.character("comment", None)?,
            null_value: options.text("nullValue", ""),
        })
    }
}

/// Resolves escapes such as `\t`.
fn delimiter(text: &str) -> Result<String> {
    let invalid = |subclass: &str, cause: &str| {
        let name = format!("INVALID_DELIMITER_VALUE.{subclass}").into();
        Condition { name, sqlstate: "42602".into(), kind: IllegalArgument }
            .error(format!("The delimiter '{text}' {cause}."))
    };
    if text == "\\u0000" {
        return Ok("\0".to_owned());
    }
    let (mut characters, mut delimiter) = (text.chars(), String::new());
    while let Some(character) = characters.next() {
        delimiter.push(match (character == '\\').then(|| characters.next()) {
            None => character,
            Some(None) => return Err(invalid("SINGLE_BACKSLASH", "ends in a backslash; write two for one")),
            Some(Some('t')) => '\t',
            Some(Some('r')) => '\r',
            Some(Some('b')) => '\x08',
            Some(Some('f')) => '\x0c',
            Some(Some(literal @ ('"' | '\'' | '\\'))) => literal,
            Some(Some(_)) => return Err(invalid("UNSUPPORTED_SPECIAL_CHARACTER", "has an unknown escape")),
        });
    }
    if delimiter.is_empty() { Err(invalid("EMPTY_STRING", "is empty")) } else { Ok(delimiter) }
}

/// The spellings of the floats that are not numbers.
#[derive(Clone)]
struct SpecialFloats([(String, f64); 3]);

impl SpecialFloats {
    fn new(options: &Options) -> Self {
        let spellings = [
            ("nanValue", "NaN", f64::NAN),
            ("negativeInf", "-Inf", f64::NEG_INFINITY),
            ("positiveInf", "Inf", f64::INFINITY),
        ];
        Self(spellings.map(|(key, default, value)| (options.text(key, default), value)))
    }

    #[inline]
    fn get(&self, text: &str) -> Option<f64> {
        self.0.iter().find(|(spelling, _)| is_same(spelling, text)).map(|(_, value)| *value)
    }
}

/// Equality that seldom needs a call of `memcmp`.
#[inline(always)]
fn is_same(left: &str, right: &str) -> bool {
    left.len() == right.len() && left.as_bytes().first() == right.as_bytes().first() && left == right
}
