//! Text for terminals.

use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

/// Rows of equal length in aligned columns, each with its line's end.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows = rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect_vec()).collect_vec();
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let widths = (0..rows.first().map_or(0, Vec::len)).map(width).collect_vec();
    let padded = |(cell, width): (&String, &usize)| format!("{cell}{}", " ".repeat(width - cell.width()));
    rows.iter().map(|row| format!("{}\n", row.iter().zip(&widths).map(padded).join("  ").trim_end())).collect()
}

/// Other people's text must not move a terminal's cursor, or end a cell or a row.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ")
}
