//! The names by which DataFrames refer to columns.

use fulmen_common::{Condition, ErrorKind, Result};

use crate::{Expr, ExprKind, Name};

const INVALID_NAME: Condition = Condition::new("INVALID_ATTRIBUTE_NAME_SYNTAX", "42601", ErrorKind::Analysis);

impl Expr {
    pub fn dotted_column(name: &str) -> Result<Self> {
        Ok(ExprKind::Column { name: dotted_name(name)?, plan_id: None }.into())
    }
}

/// Splits a DataFrame's column name at dots outside backquotes. Unlike in SQL, any other character is part of a name.
pub fn dotted_name(text: &str) -> Result<Name> {
    let invalid = || INVALID_NAME.error(format!("The column name {text} has a misplaced dot or backquote."));
    let mut parts = Vec::new();
    let mut characters = text.chars().peekable();
    loop {
        let mut part = String::new();
        if characters.next_if_eq(&'`').is_some() {
            loop {
                match characters.next().ok_or_else(invalid)? {
                    '`' if characters.next_if_eq(&'`').is_none() => break,
                    character => part.push(character),
                }
            }
        } else {
            part = std::iter::from_fn(|| characters.next_if(|character| !matches!(character, '.' | '`'))).collect();
            if part.is_empty() && !text.is_empty() {
                return Err(invalid());
            }
        }
        parts.push(part);
        match characters.next() {
            None => return Ok(parts),
            Some('.') => {}
            Some(_) => return Err(invalid()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn column_names_split_at_unquoted_dots() {
        assert_eq!(dotted_name("sum(a b)").unwrap(), ["sum(a b)"]);
        assert_eq!(dotted_name("t.`a.``b`.c").unwrap(), ["t", "a.`b", "c"]);
        for invalid in [".a", "a.", "a..b", "`a", "a`b`", "`a`b"] {
            assert_eq!(*dotted_name(invalid).unwrap_err().condition(), INVALID_NAME, "{invalid}");
        }
    }
}
