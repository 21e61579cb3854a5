//! Reads a quoted field that holds escapes, or quotes that should have been escaped.

use fulmen_common::Result;

use super::MALFORMED_CSV;
use super::split::Splitter;
use crate::Options;
use crate::faults::excerpt;

/// The option `unescapedQuoteHandling`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnescapedQuotes {
    /// The field keeps its quotes, and goes on to the next delimiter.
    StopAtDelimiter,
    StopAtClosingQuote,
    /// Delimiters that were taken to be within quotes end fields after all.
    BackToDelimiter,
    SkipValue,
    RaiseError,
}

impl UnescapedQuotes {
    pub fn of(options: &Options) -> Result<Self> {
        const KEY: &str = "unescapedQuoteHandling";
        Ok(match options.text(KEY, "STOP_AT_DELIMITER").to_uppercase().as_str() {
            "STOP_AT_DELIMITER" => Self::StopAtDelimiter,
            "STOP_AT_CLOSING_QUOTE" => Self::StopAtClosingQuote,
            "BACK_TO_DELIMITER" => Self::BackToDelimiter,
            "SKIP_VALUE" => Self::SkipValue,
            "RAISE_ERROR" => Self::RaiseError,
            _ => {
                let choices = "STOP_AT_DELIMITER, STOP_AT_CLOSING_QUOTE, BACK_TO_DELIMITER, SKIP_VALUE or RAISE_ERROR";
                return Err(options.invalid(KEY, choices));
            }
        })
    }
}

/// Takes a field: the output from a position on, or null.
type Emit<'a> = dyn FnMut(&mut String, Option<usize>) + 'a;

pub struct Quoted<'a> {
    splitter: &'a Splitter,
    rest: &'a str,
    quote: char,
    out: &'a mut String,
    /// Where the field begins in `out`; `None` once it is null.
    start: Option<usize>,
    /// The last character, if it is a quote or an escape whose meaning is still open.
    pending: Option<char>,
    has_stray_quote: bool,
}

impl<'a> Quoted<'a> {
    /// `rest` follows the opening quote.
    pub fn new(splitter: &'a Splitter, rest: &'a str, quote: char, out: &'a mut String) -> Self {
        Self { splitter, rest, quote, start: Some(out.len()), out, pending: None, has_stray_quote: false }
    }

    /// Gives how many bytes are left after the field.
    pub fn read(mut self, emit: &mut Emit) -> Result<usize> {
        let (dialect, quote) = (&self.splitter.dialect, Some(self.quote));
        if self.rest.is_empty() {
            self.out.push(self.quote);
        }
        while let Some(character) = self.rest.chars().next() {
            let is_special = Some(character) == quote || Some(character) == dialect.escape;
            let is_over = if self.pending == quote && self.is_at_end() {
                true
            } else if self.pending == quote && character != self.quote {
                let keeps_strays =
                    !matches!(self.splitter.unescaped_quotes, UnescapedQuotes::SkipValue | UnescapedQuotes::RaiseError);
                if is_special && keeps_strays { self.escape_after_quote(character) } else { self.after_quote(emit)? }
            } else if is_special {
                self.special(character);
                self.has_stray_quote && self.is_at_end()
            } else {
                self.ordinary(character);
                false
            };
            if is_over {
                break;
            }
        }
        emit(self.out, self.start);
        Ok(self.rest.len())
    }

    fn is_at_end(&self) -> bool {
        self.splitter.ends_field(self.rest.as_bytes())
    }

    /// Takes characters up to the field's end, or the first that `is_taken` refuses.
    fn take_while(&mut self, is_taken: impl Fn(char) -> bool) -> &'a str {
        let (text, splitter) = (self.rest, self.splitter);
        let end = text.char_indices().find(|&(at, it)| !is_taken(it) || splitter.ends_field(&text.as_bytes()[at..]));
        let (taken, rest) = text.split_at(end.map_or(text.len(), |(at, _)| at));
        self.rest = rest;
        taken
    }

    fn ordinary(&mut self, character: char) {
        let dialect = &self.splitter.dialect;
        self.out.extend(self.pending.take().filter(|&pending| Some(pending) == dialect.escape));
        // A file's own separator becomes a line feed.
        let line_end = if character == '\r' { self.splitter.line_end.length_at(self.rest.as_bytes()) } else { 0 };
        self.rest = &self.rest[if line_end > 0 { line_end } else { character.len_utf8() }..];
        if Some(character) == dialect.escape_escape {
            self.pending = Some(character);
        } else {
            self.out.push(if line_end > 0 { '\n' } else { character });
        }
    }

    /// A quote or an escape.
    fn special(&mut self, character: char) {
        let (dialect, pending) = (&self.splitter.dialect, self.pending.replace(character));
        self.rest = &self.rest[character.len_utf8()..];
        let Some(pending) = pending else { return };
        let is_escaped = match Some(character) == dialect.escape && Some(pending) == dialect.escape_escape {
            true => true,
            false => Some(pending) == dialect.escape && character == self.quote,
        };
        if is_escaped {
            self.out.push(character);
            self.pending = None;
        } else if Some(pending) == dialect.escape || pending == self.quote {
            self.out.push(pending);
        }
    }

    /// An escape follows what seemed the closing quote. Escapes then apply up to the next delimiter, which is lost,
    /// and the field goes on as a quoted one. Gives whether it is over.
    fn escape_after_quote(&mut self, escape: char) -> bool {
        while let Some(character) = self.rest.chars().next().filter(|_| !self.is_at_end()) {
            if self.pending == Some(self.quote) && character != self.quote {
                self.out.push(self.quote);
                self.pending = Some(character);
            }
            if character == self.quote || character == escape {
                self.special(character);
            } else {
                self.pending = None;
                self.ordinary(character);
            }
        }
        self.pending = None;
        self.rest.strip_prefix(&self.splitter.dialect.delimiter).map(|rest| self.rest = rest).is_none()
    }

    /// Something other than the field's end follows what seemed its closing quote. Gives whether the field is over.
    fn after_quote(&mut self, emit: &mut Emit) -> Result<bool> {
        let spaces = self.take_while(|character| character <= ' ');
        if self.is_at_end() {
            return Ok(true);
        }
        let start = self.start.unwrap_or_default();
        match self.splitter.unescaped_quotes {
            UnescapedQuotes::RaiseError => {
                let (field, rest) = (excerpt(&self.out[start..]), excerpt(self.rest));
                Err(MALFORMED_CSV.error(format!("A quote between `{field}` and `{rest}` is not escaped.")))
            }
            UnescapedQuotes::SkipValue => {
                self.take_while(|_| true);
                self.start = None;
                Ok(true)
            }
            UnescapedQuotes::BackToDelimiter if spaces.is_empty() => {
                let (held, delimiter) = (self.out.split_off(start), &self.splitter.dialect.delimiter);
                for (index, part) in held.split(delimiter).enumerate() {
                    if index > 0 {
                        emit(self.out, self.start.filter(|&start| start < self.out.len()));
                    }
                    self.start = Some(self.out.len());
                    self.out.push_str(part);
                }
                (self.pending, self.has_stray_quote) = (None, true);
                Ok(false)
            }
            UnescapedQuotes::StopAtClosingQuote => {
                self.out.push(self.quote);
                self.out.push_str(spaces);
                self.pending = None;
                self.has_stray_quote |= spaces.is_empty();
                Ok(false)
            }
            UnescapedQuotes::StopAtDelimiter | UnescapedQuotes::BackToDelimiter => {
                let tail = self.take_while(|_| true);
                self.out.insert(start, self.quote);
                self.out.push(self.quote);
                let tail = if self.splitter.trims_trailing { tail.trim_end_matches(|it| it <= ' ') } else { tail };
                self.out.extend([spaces, tail]);
                Ok(true)
            }
        }
    }
}
