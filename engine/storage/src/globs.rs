//! Hadoop's globs.

use fulmen_common::{Condition, ErrorKind, Result};
use glob::Pattern;

const INVALID_GLOB: Condition = Condition::new("INVALID_PARAMETER_VALUE.PATTERN", "22023", ErrorKind::IllegalArgument);
const MAX_GLOB_ALTERNATIVES: usize = 10_000;

/// What makes a path a glob.
pub(crate) const SPECIAL: [char; 5] = ['*', '?', '[', '{', '\\'];

/// The patterns of a Hadoop glob, one for each choice of its `{a,b}` alternatives.
pub(crate) fn patterns(glob: &str) -> Result<Vec<Pattern>> {
    let invalid = |reason: &str| INVALID_GLOB.error(format!("The glob {glob} is invalid: {reason}."));
    let mut pending = vec![without_escapes(glob)];
    let mut patterns = Vec::new();
    while let Some(text) = pending.pop() {
        let group = text.match_indices('}').map(|(at, _)| at).find(|&at| !is_quoted(&text, at)).and_then(|close| {
            let open = text[..close].rmatch_indices('{').map(|(at, _)| at).find(|&at| !is_quoted(&text, at))?;
            Some((open, close))
        });
        match group {
            Some((open, close)) => pending.extend(
                text[open + 1..close].split(',').map(|choice| [&text[..open], choice, &text[close + 1..]].concat()),
            ),
            None => patterns.push(Pattern::new(&text).map_err(|error| invalid(error.msg))?),
        }
        if pending.len() + patterns.len() > MAX_GLOB_ALTERNATIVES {
            return Err(invalid(&format!("it has more than {MAX_GLOB_ALTERNATIVES} alternatives")));
        }
    }
    Ok(patterns)
}

fn is_quoted(text: &str, at: usize) -> bool {
    text[..at].ends_with('[') && text[at + 1..].starts_with(']')
}

/// Respells Hadoop's `\x`, `[^x]` and `**` for the `glob` crate.
fn without_escapes(glob: &str) -> String {
    let mut text = String::new();
    let mut chars = glob.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next() {
                Some(special @ ('*' | '?' | '[' | ']' | '{' | '}')) => text.extend(['[', special, ']']),
                plain => text.extend(plain),
            },
            '^' if text.ends_with('[') => text.push('!'),
            '*' if text.ends_with('*') => {}
            c => text.push(c),
        }
    }
    text
}
