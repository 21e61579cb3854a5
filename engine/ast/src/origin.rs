//! Places in SQL text.

use std::fmt;
use std::sync::Arc;

use fulmen_common::Error;

/// How many characters of a long line an excerpt shows on each side of the caret.
const EXCERPT_RADIUS: usize = 80;

#[derive(Clone)]
pub struct Origin {
    pub text: Arc<str>,
    /// In bytes, at a character boundary.
    pub offset: usize,
    pub end: usize,
}

impl Origin {
    /// Whether both are the same text, apart from its layout, and so mean the same in one place.
    pub fn reads_as(&self, other: &Self) -> bool {
        let [Some(own), Some(other)] = [self, other].map(|origin| origin.text.get(origin.offset..origin.end)) else {
            return false;
        };
        let has_free_layout = !own.contains(['\'', '"', '`']) && !own.contains("--");
        // Each `?` is a parameter of its own.
        !own.contains('?') && (own == other || has_free_layout && own.split_whitespace().eq(other.split_whitespace()))
    }

    /// Adds the line, the column and a caret to an error that has no place yet.
    pub fn locate(&self, error: Error) -> Error {
        let (before, after) = self.text.split_at_checked(self.offset).unwrap_or((&self.text, ""));
        let line = before.matches('\n').count() + 1;
        let head = before.rsplit('\n').next().unwrap_or_default();
        let column = head.chars().count();
        let head: String = head.chars().skip(column.saturating_sub(EXCERPT_RADIUS)).collect();
        let tail: String = after.lines().next().unwrap_or_default().chars().take(EXCERPT_RADIUS).collect();
        let indent: String = head.chars().map(|c| if c == '\t' { c } else { ' ' }).collect();
        error.with_context(format!("== SQL (line {line}, column {}) ==\n{head}{tail}\n{indent}^", column + 1))
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "@{}", self.offset)
    }
}
