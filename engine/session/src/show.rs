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
        let (fields, settings) = (self.fields(), self.settings.clone());
        let batches = self.limit(layout.max_rows as u64 + 1).collect(cancel)?;
        let rows = batches.iter().map(|batch| text::rows(batch, &fields, &settings)).flatten_ok().try_collect()?;
        Ok(layout.render(&fields, rows))
    }
}

impl Layout {
    pub fn render(self, fields: &[Field], rows: Vec<Cells>) -> String {
        let more = rows.len() > self.max_rows;
        let names = fields.iter().map(|field| escape(&field.name)).collect_vec();
        let cells = |row: Cells| row.iter().map(|cell| self.shorten(escape(cell.as_deref().unwrap_or(NULL)))).collect();
        let rows: Vec<Vec<String>> = rows.into_iter().take(self.max_rows).map(cells).collect();
        let body = if self.vertical { records(&names, &rows) } else { self.grid(&names, &rows) };
        match (self.vertical && rows.is_empty(), more) {
            (true, _) => body + "(0 rows)",
            (false, true) => {
                format!("{body}only showing top {} {}", rows.len(), if rows.len() == 1 { "row" } else { "rows" })
            }
            (false, false) => body,
        }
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
