//! Reads the fields that are not plain, a character at a time: those with escapes, stray quotes, bare line feeds or
//! parts of a delimiter. Spark's answers for them follow from no grammar, only from what its parser has last seen.

use std::ops::Range;

use fulmen_common::{Error, Result};

use super::MALFORMED_CSV;
use super::split::{Layout, Splitter};
use super::unescaped::UnescapedQuotes;
use crate::faults::excerpt;

/// Stands for no character, as in Spark.
const NONE: char = '\0';

/// Where plain reading takes over again.
pub enum Resume {
    Field(usize),
    RecordEnd(usize),
}

enum AfterQuote {
    FieldEnd,
    Space,
    Text,
}

enum Halt {
    TextEnd,
    Error(Error),
}

type Step<T = ()> = std::result::Result<T, Halt>;

/// Takes a field: a range of the output, or null.
type Emit<'a> = dyn FnMut(Option<Range<usize>>) + 'a;

pub struct Scanner<'a> {
    splitter: &'a Splitter,
    text: &'a str,
    /// Where `current` lies.
    place: Range<usize>,
    current: char,
    /// What came before, if its meaning is still open.
    previous: char,
    quote: char,
    escape: char,
    escape_escape: char,
    /// The delimiter, if it is one character.
    delimiter: char,
    line_feed: char,
    /// How many bytes of a longer delimiter have been seen.
    matched: usize,
    is_in_quotes: bool,
    has_stray_quote: bool,
    is_skipped: bool,
    trims: bool,
    out: &'a mut String,
    /// Where the field begins in `out`.
    start: usize,
    emit: &'a mut Emit<'a>,
}

impl<'a> Scanner<'a> {
    /// A field begins at `at`. A record cannot go beyond `text`.
    pub fn new(splitter: &'a Splitter, text: &'a str, at: usize, out: &'a mut String, emit: &'a mut Emit<'a>) -> Self {
        let dialect = &splitter.dialect;
        Self {
            splitter,
            text,
            place: at..at,
            current: NONE,
            previous: NONE,
            quote: dialect.quote.unwrap_or(NONE),
            escape: dialect.escape.unwrap_or(NONE),
            escape_escape: dialect.escape_escape.unwrap_or(NONE),
            delimiter: dialect.delimiter.parse().unwrap_or(NONE),
            line_feed: splitter.line_feed,
            matched: 0,
            is_in_quotes: false,
            has_stray_quote: false,
            is_skipped: false,
            trims: false,
            start: out.len(),
            out,
            emit,
        }
    }

    pub fn read(mut self, is_first: bool) -> Result<Resume> {
        match self.fields(is_first) {
            Ok(resume) => Ok(resume),
            Err(Halt::Error(error)) => Err(error),
            Err(Halt::TextEnd) => {
                self.last_field();
                Ok(Resume::RecordEnd(self.text.len()))
            }
        }
    }

    fn fields(&mut self, is_first: bool) -> Step<Resume> {
        self.advance()?;
        while is_first && self.is_line_end() {
            self.advance()?;
        }
        while !self.is_line_end() {
            self.field()?;
            if self.is_line_end() {
                break;
            }
            self.advance()?;
            if self.is_line_end() {
                (self.emit)(None);
            } else if self.matched == 0 && !self.trims && self.is_empty() {
                return Ok(Resume::Field(self.place.start));
            }
        }
        Ok(Resume::RecordEnd(self.place.start))
    }

    fn field(&mut self) -> Step {
        if self.splitter.trims_leading {
            self.skip_spaces()?;
        }
        if self.is_line_end() || self.eat_delimiter()? {
            (self.emit)(None);
            return Ok(());
        }
        (self.has_stray_quote, self.previous) = (false, NONE);
        if self.current == self.quote && self.is_empty() {
            (self.trims, self.is_in_quotes) = (false, true);
            if !self.take_simply_quoted()? {
                self.quoted()?;
            }
            self.is_in_quotes = false;
            if self.has_stray_quote && self.handling() == UnescapedQuotes::BackToDelimiter && self.is_empty() {
                return Ok(());
            }
        } else if self.is_long() {
            self.take_to_long_delimiter()?;
            if self.splitter.trims_trailing {
                self.trim();
            }
        } else {
            self.trims = self.splitter.trims_trailing;
            self.take_unquoted()?;
        }
        self.finish_field();
        Ok(())
    }

    /// The text has ended within a field.
    fn last_field(&mut self) {
        let is_closed = self.current == self.quote && self.previous == self.quote;
        if self.current == self.quote && !is_closed && !self.has_stray_quote {
            self.out.push(self.quote);
        }
        let ends = [self.delimiter, self.line_feed, self.splitter.dialect.comment.unwrap_or('#')];
        let has_value = is_closed || self.matched > 0 || (self.previous != NONE && !ends.contains(&self.current));
        self.keep_matched();
        if has_value || !self.is_empty() { self.finish_field() } else { (self.emit)(None) }
    }

    fn finish_field(&mut self) {
        if self.trims {
            self.trim();
        }
        if self.is_empty() {
            self.out.push_str(&self.splitter.empty_value);
        }
        (self.emit)((!std::mem::take(&mut self.is_skipped)).then_some(self.start..self.out.len()));
        self.start = self.out.len();
    }

    fn trim(&mut self) {
        self.out.truncate(self.start + self.out[self.start..].trim_end_matches(|it| it <= ' ').len());
    }

    fn handling(&self) -> UnescapedQuotes {
        self.splitter.unescaped_quotes
    }

    fn is_empty(&self) -> bool {
        self.out.len() == self.start
    }

    fn is_long(&self) -> bool {
        self.splitter.has_long_delimiter
    }

    fn is_line_end(&self) -> bool {
        self.current == self.line_feed
    }

    fn is_field_end(&self) -> bool {
        self.current == self.delimiter || self.is_line_end()
    }

    fn is_special(&self) -> bool {
        self.current == self.quote || self.current == self.escape
    }

    /// A file's own separator becomes a line feed.
    #[inline]
    fn advance(&mut self) -> Step {
        let (at, splitter) = (self.place.end, self.splitter);
        let character = self.text[at..].chars().next().ok_or(Halt::TextEnd)?;
        let is_kept = splitter.layout != Layout::MultiLine || (self.is_in_quotes && splitter.keeps_quoted_line_ends);
        (self.current, self.place) =
            match if is_kept { 0 } else { splitter.line_end.length_at(&self.text.as_bytes()[at..]) } {
                0 => (character, at..at + character.len_utf8()),
                length => (self.line_feed, at..at + length),
            };
        Ok(())
    }

    /// If the text ends first, `current` stays as it was.
    fn take_until(&mut self, stops: [char; 3]) -> Step {
        let first = self.current;
        while !stops.contains(&self.current) {
            self.out.push(self.current);
            self.advance().inspect_err(|_| self.current = first)?;
        }
        Ok(())
    }

    fn take_to_field_end(&mut self) -> Step {
        self.take_until([self.delimiter, self.line_feed, self.line_feed])
    }

    /// A bare line feed ends the field only if nothing else does.
    fn take_unquoted(&mut self) -> Step {
        let rest = &self.text[self.place.start..];
        match rest.char_indices().find(|&(at, _)| self.splitter.ends_field(&rest.as_bytes()[at..])) {
            Some((length, _)) => {
                self.out.push_str(&rest[..length]);
                self.place.end = self.place.start + length;
                self.advance()
            }
            None => self.take_to_field_end(),
        }
    }

    /// Takes a quoted field in which nothing is escaped. Only with unusual escapes does that differ from `quoted`.
    fn take_simply_quoted(&mut self) -> Step<bool> {
        if self.is_long() || (self.escape != NONE && !self.splitter.dialect.has_own_escape_escape()) {
            return Ok(false);
        }
        let Some((field, after)) = self.text[self.place.end..].split_once(self.quote) else { return Ok(false) };
        let is_simple = after.starts_with([self.delimiter, self.line_feed])
            && !field.ends_with(self.escape)
            && !field.split(self.escape).skip(1).any(|escaped| escaped.starts_with(self.escape_escape))
            && self.splitter.line_end.find(field.as_bytes()).is_none();
        if is_simple {
            self.out.push_str(field);
            self.place.end = self.text.len() - after.len();
            self.advance()?;
        }
        Ok(is_simple)
    }

    fn skip_spaces(&mut self) -> Step {
        while self.current <= ' ' && !self.is_field_end() && self.current != self.quote {
            self.advance()?;
            if self.is_long() && self.continues_delimiter() && self.eat_delimiter()? {
                (self.emit)(None);
                self.advance()?;
            }
        }
        self.keep_matched();
        Ok(())
    }

    fn continues_delimiter(&self) -> bool {
        self.splitter.dialect.delimiter[self.matched..].starts_with(self.current)
    }

    /// Moves to the last character of a long delimiter, or past as much of it as there is.
    fn match_delimiter(&mut self) -> Step<bool> {
        while self.continues_delimiter() {
            self.matched += self.current.len_utf8();
            if self.matched == self.splitter.dialect.delimiter.len() {
                self.matched = 0;
                return Ok(true);
            }
            self.advance()?;
        }
        Ok(false)
    }

    fn keep_matched(&mut self) {
        self.out.push_str(&self.splitter.dialect.delimiter[..std::mem::take(&mut self.matched)]);
    }

    /// A part of a delimiter joins the field.
    fn eat_delimiter(&mut self) -> Step<bool> {
        if !self.is_long() {
            return Ok(self.current == self.delimiter);
        }
        let is_whole = self.match_delimiter()?;
        self.keep_matched();
        Ok(is_whole)
    }

    fn take_to_long_delimiter(&mut self) -> Step {
        while !self.is_line_end() {
            if self.matched == 0 && !self.continues_delimiter() {
                self.out.push(self.current);
                self.advance()?;
            } else if self.eat_delimiter()? {
                break;
            }
        }
        self.keep_matched();
        Ok(())
    }

    /// Reads from an opening quote on.
    fn quoted(&mut self) -> Step {
        // After spaces that follow a stray quote, Spark no longer finds a long delimiter.
        let mut seeks_long = self.is_long();
        loop {
            if self.previous != NONE && self.handling() != UnescapedQuotes::StopAtClosingQuote {
                if self.handling() == UnescapedQuotes::SkipValue {
                    return self.refuse_stray();
                }
                self.out.insert(self.start, self.quote);
                self.advance()?;
                self.trims = self.splitter.trims_trailing;
                if !seeks_long {
                    return self.take_to_field_end();
                }
                self.take_to_long_delimiter()?;
                if self.current > ' ' {
                    return Ok(());
                }
            } else {
                match self.up_to_closing_quote(seeks_long)? {
                    AfterQuote::FieldEnd => return Ok(()),
                    AfterQuote::Space => {}
                    AfterQuote::Text => {
                        self.has_stray_quote = true;
                        match self.handling() {
                            UnescapedQuotes::SkipValue | UnescapedQuotes::RaiseError => return self.refuse_stray(),
                            UnescapedQuotes::BackToDelimiter => self.split_field()?,
                            _ => {
                                self.out.extend([self.quote, self.current]);
                                self.previous = self.current;
                            }
                        }
                        seeks_long = self.is_long();
                        continue;
                    }
                }
            }
            if !self.spaces_after_quote(seeks_long)? {
                return Ok(());
            }
            seeks_long = false;
        }
    }

    fn up_to_closing_quote(&mut self, seeks_long: bool) -> Step<AfterQuote> {
        self.advance()?;
        loop {
            if self.previous == self.quote {
                if self.is_field_end() {
                    return Ok(AfterQuote::FieldEnd);
                } else if self.current <= ' ' {
                    return Ok(AfterQuote::Space);
                } else if seeks_long && self.eat_delimiter()? {
                    return Ok(AfterQuote::FieldEnd);
                } else if !self.is_special() {
                    return Ok(AfterQuote::Text);
                }
            }
            let is_special = self.is_special();
            if is_special {
                self.special()?;
            } else {
                self.out.extend(Some(self.escape).filter(|&escape| escape == self.previous && escape != NONE));
                self.take_until([self.quote, self.escape, self.escape_escape])?;
            }
            self.previous = self.current;
            self.advance()?;
            if is_special && self.has_stray_quote && (self.is_field_end() || (seeks_long && self.eat_delimiter()?)) {
                return Ok(AfterQuote::FieldEnd);
            }
        }
    }

    /// Gives whether the field goes on after the spaces.
    fn spaces_after_quote(&mut self, seeks_long: bool) -> Step<bool> {
        let mut spaces = String::new();
        loop {
            if self.is_field_end() || (seeks_long && self.match_delimiter()?) {
                return Ok(false);
            }
            if self.current > ' ' {
                break;
            }
            spaces.push(self.current);
            self.advance()?;
        }
        if self.handling() == UnescapedQuotes::RaiseError {
            if !seeks_long {
                self.refuse_stray()?;
            }
        } else if !seeks_long || !self.match_delimiter()? {
            self.out.push(self.quote);
            self.out.push_str(&spaces);
        }
        let goes_on = self.handling() != UnescapedQuotes::RaiseError;
        if goes_on && (self.handling() != UnescapedQuotes::StopAtClosingQuote || !self.is_special()) {
            self.out.push(self.current);
        }
        self.previous = self.current;
        Ok(goes_on)
    }

    /// A quote or an escape.
    fn special(&mut self) -> Step {
        let (previous, current) = (self.previous, self.current);
        if (current == self.escape && previous == self.escape_escape && previous != NONE)
            || (previous == self.escape && current == self.quote)
        {
            self.out.push(current);
            self.current = NONE;
        } else if previous == self.escape || (previous == self.quote && current == self.quote) {
            self.out.push(previous);
        } else if previous == self.quote {
            self.escape_after_quote()?;
        }
        Ok(())
    }

    /// Escapes apply up to the next delimiter, which is lost, and the field goes on as a quoted one.
    #[recursive::recursive]
    fn escape_after_quote(&mut self) -> Step {
        if matches!(self.handling(), UnescapedQuotes::SkipValue | UnescapedQuotes::RaiseError) {
            return self.refuse_stray();
        }
        self.out.push(self.quote);
        self.previous = self.current;
        while !self.is_field_end() {
            if self.is_special() {
                self.special()?;
            } else {
                self.out.extend((self.previous == self.quote).then_some(self.quote));
                self.out.push(self.current);
            }
            self.previous = self.current;
            self.advance()?;
        }
        Ok(())
    }

    /// Fails, or makes the field null and passes it.
    fn refuse_stray(&mut self) -> Step {
        if self.handling() == UnescapedQuotes::RaiseError {
            let (field, rest) = (excerpt(&self.out[self.start..]), excerpt(&self.text[self.place.start..]));
            let message = format!("A quote between `{field}` and `{rest}` is not escaped.");
            return Err(Halt::Error(MALFORMED_CSV.error(message)));
        }
        self.is_skipped = true;
        if self.is_long() {
            let message = "a stray quote in CSV with SKIP_VALUE and a separator of several characters";
            return Err(Halt::Error(Error::unsupported(message)));
        }
        self.take_to_field_end()
    }

    /// The delimiters that were taken to be within quotes end fields after all.
    fn split_field(&mut self) -> Step {
        if self.out[self.start..].contains(self.line_feed) {
            let message = "a stray quote in a CSV field of several lines with BACK_TO_DELIMITER";
            return Err(Halt::Error(Error::unsupported(message)));
        }
        let delimiter = &self.splitter.dialect.delimiter;
        while let Some(length) = self.out[self.start..].find(delimiter) {
            (self.emit)(Some(self.start..self.start + length));
            self.start += length + delimiter.len();
        }
        self.out.push(self.current);
        self.previous = NONE;
        Ok(())
    }
}
