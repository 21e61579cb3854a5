//! `${name}` in a statement's text, which stands for a setting's value.

use std::borrow::Cow;

use fulmen_common::settings::SUBSTITUTE_VARIABLES;
use fulmen_common::{Error, Result, Settings};
use fulmen_parser::MAX_STATEMENT_BYTES;

use super::TOO_COMPLEX;

/// How often settings may refer to further settings.
const MAX_ROUNDS: usize = 40;

pub(super) fn substituted<'t>(text: &'t str, settings: &Settings) -> Result<Cow<'t, str>> {
    let mut text = Cow::Borrowed(text);
    if !text.contains("${") || !settings.flag(&SUBSTITUTE_VARIABLES) {
        return Ok(text);
    }
    for _ in 0..MAX_ROUNDS {
        match substitute_once(&text, settings)? {
            replaced if replaced == text => return Ok(text),
            replaced if replaced.len() > MAX_STATEMENT_BYTES => break,
            replaced => text = Cow::Owned(replaced),
        }
    }
    Err(TOO_COMPLEX.error("The settings that the statement names with ${..} are circular or too long."))
}

fn substitute_once(mut rest: &str, settings: &Settings) -> Result<String> {
    let mut result = String::new();
    while let Some((before, after)) = rest.split_once("${").filter(|_| result.len() <= MAX_STATEMENT_BYTES) {
        let length = after.find(|c: char| c == '}' || c.is_whitespace()).unwrap_or(after.len());
        let (reference, after) = after.split_at(length);
        let closed = after.strip_prefix('}').filter(|_| length > 0);
        let value = match closed.map(|_| reference.split_once(':').unwrap_or(("spark", reference))) {
            Some(("spark" | "sparkconf" | "hivevar" | "hiveconf", key)) => Some(settings.get(key).unwrap_or_default()),
            Some((source @ ("env" | "system"), _)) => {
                return Err(Error::unsupported(format_args!("${{{source}:..}} in SQL")));
            }
            _ => None,
        };
        result += before;
        match value.zip(closed) {
            Some((value, after)) => (result, rest) = (result + value, after),
            None => (result, rest) = (result + "${" + reference, after),
        }
    }
    Ok(result + rest)
}
