//! The text of `DataFrame.show`, to the character.

use fulmen_common::{Field, Result};
use itertools::Itertools;
use tokio_util::sync::CancellationToken;

use crate::Query;
use crate::text::{self, Cells, NULL};

const MIN_WIDTH: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Later rows are left out, and a footer says so.
    pub max_rows: usize,
    /// The longest cell. With 0, cells are whole and aligned to the left.
    pub truncate: usize,
    /// One line for each value.
    pub vertical: bool,
}

impl Query {
    /// Runs as much of the query as `layout` shows, blocking the thread.
    pub fn show(self, layout: Layout, cancel: &CancellationToken) -> Result<String> {
        Ok(layout.render(&self.fields(), self.shown_rows(layout, cancel)?))
    }

    /// As [`Self::show`], for notebooks.
    pub fn show_html(self, layout: Layout, cancel: &CancellationToken) -> Result<String> {
        let (fields, rows) = (self.fields(), self.shown_rows(layout, cancel)?);
        let footer = if rows.len() > layout.max_rows { footer(layout.max_rows) + "\n" } else { String::new() };
        let (names, rows) = layout.cells(&fields, rows);
        let line = |tag: &str, cells: &[String]| {
            format!(
                "<tr><{tag}>{}</{tag}></tr>\n",
                cells.iter().map(|cell| escape_html(cell)).join(&format!("</{tag}><{tag}>"))
            )
        };
        let body = rows.iter().map(|row| line("td", row)).join("");
        Ok(format!("<table border='1'>\n{}{body}</table>\n{footer}", line("th", &names)))
    }

    /// One row more than is shown tells that there are more.
    fn shown_rows(self, layout: Layout, cancel: &CancellationToken) -> Result<Vec<Cells>> {
        let (fields, settings) = (self.fields(), self.settings.clone());
        let batches = self.limit(layout.max_rows as u64 + 1).collect(cancel)?;
        batches.iter().map(|batch| text::rows(batch, &fields, &settings)).flatten_ok().try_collect()
    }
}

impl Layout {
    pub fn render(self, fields: &[Field], rows: Vec<Cells>) -> String {
        let more = rows.len() > self.max_rows;
        let (names, rows) = self.cells(fields, rows);
        let body = if self.vertical { records(&names, &rows) } else { self.grid(&names, &rows) };
        match (self.vertical && rows.is_empty(), more) {
            (true, _) => body + "(0 rows)",
            (false, true) => body + &footer(rows.len()),
            (false, false) => body,
        }
    }

    /// The names and the rows that are shown.
    fn cells(self, fields: &[Field], rows: Vec<Cells>) -> (Vec<String>, Vec<Vec<String>>) {
        let cells = |row: Cells| row.iter().map(|cell| self.shorten(escape(cell.as_deref().unwrap_or(NULL)))).collect();
        let names = fields.iter().map(|field| escape(&field.name)).collect();
        (names, rows.into_iter().take(self.max_rows).map(cells).collect())
    }

    /// Lengths are in UTF-16 units, as Java counts them.
    fn shorten(self, cell: String) -> String {
        if self.truncate == 0 || cell.encode_utf16().count() <= self.truncate {
            return cell;
        }
        let (kept, ellipsis) = if self.truncate < 4 { (self.truncate, "") } else { (self.truncate - 3, "...") };
        let characters = char::decode_utf16(cell.encode_utf16().take(kept));
        characters.map(|character| character.unwrap_or('?')).chain(ellipsis.chars()).collect()
    }

    fn grid(self, names: &[String], rows: &[Vec<String>]) -> String {
        let column = |index: usize| widest(rows.iter().map(|row| &row[index]).chain([&names[index]]));
        let widths = (0..names.len()).map(column).collect_vec();
        let rule = format!("+{}+\n", widths.iter().map(|&width| "-".repeat(width)).format("+"));
        let line = |cells: &[String]| {
            let padded = cells.iter().zip(&widths).map(|(cell, &width)| pad(cell, width, self.truncate > 0));
            format!("|{}|\n", padded.format("|"))
        };
        format!("{rule}{}{rule}{}{rule}", line(names), rows.iter().map(|row| line(row)).format(""))
    }
}

fn records(names: &[String], rows: &[Vec<String>]) -> String {
    let (name_width, value_width) = (widest(names), widest(rows.iter().flatten()));
    let record = |(number, row): (usize, &Vec<String>)| {
        let title = format!("-RECORD {number}");
        let dashes = "-".repeat((name_width + value_width + 5).saturating_sub(title.len()));
        let line = |(name, value): (&String, &String)| {
            format!(" {} | {} ", pad(name, name_width, false), pad(value, value_width, false))
        };
        format!("{title}{dashes}\n{}\n", names.iter().zip(row).map(line).format("\n"))
    };
    rows.iter().enumerate().map(record).collect()
}

fn footer(rows: usize) -> String {
    format!("only showing top {rows} {}", if rows == 1 { "row" } else { "rows" })
}

fn escape_html(text: &str) -> String {
    /// The names of the characters from U+00A0 on.
    const LATIN_1: &str = "nbsp iexcl cent pound curren yen brvbar sect uml copy ordf laquo not shy reg macr deg plusmn \
        sup2 sup3 acute micro para middot cedil sup1 ordm raquo frac14 frac12 frac34 iquest Agrave Aacute Acirc Atilde \
        Auml Aring AElig Ccedil Egrave Eacute Ecirc Euml Igrave Iacute Icirc Iuml ETH Ntilde Ograve Oacute Ocirc Otilde \
        Ouml times Oslash Ugrave Uacute Ucirc Uuml Yacute THORN szlig agrave aacute acirc atilde auml aring aelig ccedil \
        egrave eacute ecirc euml igrave iacute icirc iuml eth ntilde ograve oacute ocirc otilde ouml divide oslash \
        ugrave uacute ucirc uuml yacute thorn yuml";
    let entity = |character: char| match character {
        '"' => Some("quot"),
        '&' => Some("amp"),
        '<' => Some("lt"),
        '>' => Some("gt"),
        '\u{a0}'..='\u{ff}' => LATIN_1.split(' ').nth(character as usize - 0xa0),
        _ => None,
    };
    text.chars().map(|each| entity(each).map_or_else(|| each.to_string(), |name| format!("&{name};"))).collect()
}

fn escape(text: &str) -> String {
    const ESCAPES: [(char, &str); 7] = [
        ('\n', "\\n"),
        ('\r', "\\r"),
        ('\t', "\\t"),
        ('\x0c', "\\f"),
        ('\x08', "\\b"),
        ('\x0b', "\\v"),
        ('\x07', "\\a"),
    ];
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match ESCAPES.iter().find(|(special, _)| *special == character) {
            Some((_, escape)) => escaped.push_str(escape),
            None => escaped.push(character),
        }
    }
    escaped
}

/// Spark's count of terminal cells: UTF-16 units, with the East Asian full-width ranges doubled.
fn width(text: &str) -> usize {
    let is_full_width = |unit| {
        matches!(unit, 0x1100..=0x115F | 0x2E80..=0xA4CF | 0xAC00..=0xD7A3 | 0xF900..=0xFAFF | 0xFE10..=0xFE19
            | 0xFE30..=0xFE6F | 0xFF00..=0xFF60 | 0xFFE0..=0xFFE6)
    };
    text.encode_utf16().map(|unit| 1 + usize::from(is_full_width(unit))).sum()
}

fn widest<'a>(cells: impl IntoIterator<Item = &'a String>) -> usize {
    cells.into_iter().map(|cell| width(cell)).fold(MIN_WIDTH, usize::max)
}

fn pad(cell: &str, to: usize, align_right: bool) -> String {
    let spaces = " ".repeat(to - width(cell));
    if align_right { spaces + cell } else { cell.to_owned() + &spaces }
}
