//! Reads Java's properties files, such as `spark-defaults.conf`.

use std::str::Chars;

use anyhow::{Context, Result};

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

/// The pairs in their order. No message quotes the file, which may hold keys.
pub fn parse(text: &str) -> Result<Vec<(String, String)>> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches(BLANKS)).zip(1..);
    let mut pairs = Vec::new();
    while let Some((mut part, number)) = lines.find(|(line, _)| !line.is_empty() && !line.starts_with(['#', '!'])) {
        let mut line = String::new();
        while (part.len() - part.trim_end_matches('\\').len()) % 2 == 1 {
            line += &part[..part.len() - 1];
            part = lines.next().map_or("", |(next, _)| next);
        }
        line += part;
        pairs.push(parse_line(&line).with_context(|| format!("line {number} has a malformed \\u escape"))?);
    }
    Ok(pairs)
}

fn parse_line(line: &str) -> Option<(String, String)> {
    let mut is_escaped = false;
    let ends_key = |letter: char| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && letter == '\\';
        !was_escaped && (BLANKS.contains(&letter) || matches!(letter, '=' | ':'))
    };
    let (key, rest) = line.split_at(line.find(ends_key).unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    let value = unescape(rest.strip_prefix(['=', ':']).unwrap_or(rest).chars())?;
    // Spark trims values too, but for line breaks, which may be a delimiter.
    Some((unescape(key.chars())?, value.trim_matches(BLANKS).to_owned()))
}

fn unescape(mut letters: Chars) -> Option<String> {
    // Two escapes may make one character.
    let mut units = Vec::new();
    while let Some(letter) = letters.next() {
        let letter = match (letter == '\\').then(|| letters.next()).flatten() {
            None => letter,
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            Some('u') => {
                units.push((0..4).try_fold(0, |unit, _| Some(unit * 16 + letters.next()?.to_digit(16)? as u16))?);
                continue;
            }
            Some(other) => other,
        };
        units.extend_from_slice(letter.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}
