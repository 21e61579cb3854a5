//! Writes rows as CSV.

use fulmen_common::{Field, Result};
use fulmen_plan::kernels::cursor::{Cell, Cursor};
use fulmen_plan::kernels::text::any_byte;

use super::Dialect;
use crate::render::Renderer;
use crate::{LineEnd, Options};

pub struct Writer {
    dialect: Dialect,
    renderer: Renderer,
    line_end: LineEnd,
    quotes_all: bool,
    /// Whether a quote within a field is a reason to quote it.
    escapes_quotes: bool,
    trims_leading: bool,
    trims_trailing: bool,
    /// The first bytes of the delimiter and of the quote.
    markers: [u8; 2],
    /// Whether numbers never need quotes.
    has_bare_numbers: bool,
    /// Null and the empty string, as they are written.
    null: String,
    empty: String,
}

impl Writer {
    pub fn new(options: &Options) -> Result<Self> {
        let (dialect, quotes_all) = (Dialect::new(options)?, options.flag("quoteAll", false)?);
        let first = |character: char| character.encode_utf8(&mut [0; 4]).as_bytes()[0];
        let markers = [dialect.delimiter.chars().next(), dialect.quote].map(|it| first(it.unwrap_or_default()));
        let is_in_numbers = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let mut writer = Self {
            has_bare_numbers: !quotes_all && !markers.iter().chain(&dialect.comment.map(first)).any(is_in_numbers),
            dialect,
            renderer: Renderer::new(options)?,
            line_end: LineEnd::of(options)?,
            quotes_all,
            escapes_quotes: options.flag("escapeQuotes", true)?,
            trims_leading: options.flag("ignoreLeadingWhiteSpace", true)?,
            trims_trailing: options.flag("ignoreTrailingWhiteSpace", true)?,
            markers,
            null: String::new(),
            empty: String::new(),
        };
        writer.empty = writer.stand_in(options.get("emptyValue").unwrap_or("\"\""));
        writer.null = match writer.dialect.null_value.as_str() {
            "" if options.flag("session.nullAsEmpty", false)? => writer.empty.clone(),
            null_value => writer.stand_in(null_value),
        };
        Ok(writer)
    }

    /// Text that already has quotes around it is written as it is.
    fn stand_in(&self, text: &str) -> String {
        let mut out = String::new();
        match self.dialect.quote {
            Some(quote) if text.strip_prefix(quote).is_some_and(|rest| rest.ends_with(quote)) => out.push_str(text),
            _ => self.write_trimmed(&mut out, self.trimmed(text), false),
        }
        out
    }

    pub fn line_end(&self) -> &str {
        self.line_end.text()
    }

    pub fn write_header(&self, out: &mut String, fields: &[Field]) {
        for (index, field) in fields.iter().enumerate() {
            out.push_str(if index > 0 { &self.dialect.delimiter } else { "" });
            self.write_text(out, &field.name, index == 0);
        }
    }

    /// Appends one row of the columns, without the line's end.
    #[inline]
    pub fn write(&self, out: &mut String, columns: &[Cursor], row: usize) -> Result<()> {
        for (index, column) in columns.iter().enumerate() {
            match self.dialect.delimiter.as_bytes() {
                _ if index == 0 => {}
                [byte] => out.push(char::from(byte & 0x7F)),
                _ => out.push_str(&self.dialect.delimiter),
            }
            match column.get(row) {
                Cell::Null => out.push_str(&self.null),
                Cell::String(text) => self.write_text(out, text, index == 0),
                cell @ (Cell::Boolean(_)
                | Cell::Integer(_)
                | Cell::Float(_)
                | Cell::Double(_)
                | Cell::Decimal(..)
                | Cell::Date(_))
                    if self.has_bare_numbers
                        && (!matches!(cell, Cell::Date(_)) || self.renderer.has_default_dates()) =>
                {
                    self.renderer.write(out, &cell, column.data_type)?;
                }
                _ => {
                    let start = out.len();
                    self.render(out, column, row)?;
                    let text = &out[start..];
                    if text.is_empty() || self.trimmed(text).len() < text.len() || self.needs_quotes(text, index == 0) {
                        let text = out.split_off(start);
                        self.write_text(out, &text, index == 0);
                    }
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn trimmed<'a>(&self, mut text: &'a str) -> &'a str {
        if self.trims_leading && text.as_bytes().first().is_some_and(|&byte| byte <= b' ') {
            text = text.trim_start_matches(|character| character <= ' ');
        }
        if self.trims_trailing && text.as_bytes().last().is_some_and(|&byte| byte <= b' ') {
            text = text.trim_end_matches(|character| character <= ' ');
        }
        text
    }

    #[inline]
    fn write_text(&self, out: &mut String, text: &str, is_first: bool) {
        match self.trimmed(text) {
            "" => out.push_str(&self.empty),
            text => self.write_trimmed(out, text, is_first),
        }
    }

    #[inline]
    fn needs_quotes(&self, text: &str, is_first: bool) -> bool {
        let ([delimiter, quote], dialect) = (self.markers, &self.dialect);
        if self.quotes_all || (is_first && text.starts_with(dialect.comment.unwrap_or('#'))) {
            return true;
        }
        let is_suspect = |byte| (byte == delimiter) | (byte == quote) | (byte == b'\n') | (byte == b'\r');
        let has_separator = || matches!(&self.line_end, LineEnd::Exactly(separator) if text.contains(separator));
        let has_quote = |quote| text.starts_with(quote) || (self.escapes_quotes && text.contains(quote));
        any_byte(text, is_suspect)
            && (text.contains(['\n', '\r'])
                || text.contains(&dialect.delimiter)
                || dialect.quote.is_some_and(has_quote))
            || has_separator()
    }

    #[inline]
    fn write_trimmed(&self, out: &mut String, text: &str, is_first: bool) {
        if self.needs_quotes(text, is_first) { self.write_quoted(out, text) } else { out.push_str(text) }
    }

    /// Without a quote character, Spark writes NUL in its place.
    fn write_quoted(&self, out: &mut String, text: &str) {
        let (quote, escape) = (self.dialect.quote.unwrap_or_default(), self.dialect.escape.unwrap_or_default());
        out.push(quote);
        let mut start = 0;
        for (at, special) in text.match_indices([quote, escape, '\n']) {
            out.push_str(&text[start..at]);
            start = at + special.len();
            out.extend(if special.starts_with(quote) {
                Some(escape)
            } else {
                self.dialect.escape_escape.filter(|_| special != "\n")
            });
            out.push_str(if special == "\n" { self.line_end() } else { special });
        }
        out.push_str(&text[start..]);
        out.push(quote);
    }

    /// Nested values, which only `to_csv` takes, look as they do cast to strings.
    #[recursive::recursive]
    fn render(&self, out: &mut String, cursor: &Cursor, row: usize) -> Result<()> {
        let part = |out: &mut String, separator: &str, cursor: &Cursor, row: usize| {
            let is_null = cursor.is_null(row);
            let is_tight = if is_null { self.dialect.null_value.is_empty() } else { separator.is_empty() };
            out.push_str(separator);
            out.push_str(if is_tight { "" } else { " " });
            out.push_str(if is_null { &self.dialect.null_value } else { "" });
            self.render(out, cursor, row)
        };
        let comma = |index: usize| if index > 0 { "," } else { "" };
        match cursor.get(row) {
            Cell::List(rows, elements) => {
                out.push('[');
                rows.enumerate().try_for_each(|(index, row)| part(out, comma(index), elements, row))?;
                out.push(']');
            }
            Cell::Map(rows, [keys, values]) => {
                out.push('{');
                for (index, row) in rows.enumerate() {
                    part(out, comma(index), keys, row)?;
                    part(out, " ->", values, row)?;
                }
                out.push('}');
            }
            Cell::Struct(_, cursors) => {
                out.push('{');
                cursors.iter().enumerate().try_for_each(|(index, cursor)| part(out, comma(index), cursor, row))?;
                out.push('}');
            }
            cell => self.renderer.write(out, &cell, cursor.data_type)?,
        }
        Ok(())
    }
}
