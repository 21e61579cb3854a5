//! The filters of list calls, such as `status.state = ACTIVE AND labels.env = staging`.

use std::iter::Peekable;
use std::vec::IntoIter;

use chrono::DateTime;
use tonic::Status;

use super::folded;
use crate::Result;

const MAX_BYTES: usize = 2048;
const MAX_DEPTH: usize = 32;
pub(super) const LABELS: &str = "labels.";

#[derive(Debug, PartialEq)]
pub(super) enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
    /// The field is folded, unless it is a label.
    Term {
        field: String,
        operator: &'static str,
        value: String,
    },
}

#[derive(Debug, PartialEq)]
enum Token {
    Symbol(&'static str),
    Word(String),
    Quoted(String),
}

/// Sorts as the time does.
pub(super) fn time_text(seconds: i64, nanos: u32) -> String {
    format!("{:012}.{nanos:09}", seconds.max(0))
}

fn tokens(text: &str) -> Result<Vec<Token>, String> {
    const SYMBOLS: [&str; 9] = ["!=", "<=", ">=", "=", "<", ">", ":", "(", ")"];
    let (mut tokens, mut rest) = (Vec::new(), text.trim());
    while let Some(first) = rest.chars().next() {
        let length = if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)) {
            tokens.push(Token::Symbol(symbol));
            symbol.len()
        } else if matches!(first, '"' | '\'') {
            let (inner, _) = rest[1..].split_once(first).ok_or("a quote is not closed")?;
            tokens.push(Token::Quoted(inner.into()));
            inner.len() + 2
        } else {
            let end = rest.find(|c: char| c.is_whitespace() || "!<>=:()".contains(c)).unwrap_or(rest.len());
            tokens.push(Token::Word(rest[..end].into()));
            Some(end).filter(|end| *end > 0).ok_or("'!' must be followed by '='")?
        };
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

struct Parser<'a> {
    tokens: Peekable<IntoIter<Token>>,
    fields: &'a [&'a str],
}

impl Parser<'_> {
    fn take_word(&mut self, word: &str) -> bool {
        self.tokens.next_if(|token| matches!(token, Token::Word(given) if given == word)).is_some()
    }

    /// As in Google's APIs, `OR` binds more tightly than `AND`, which may be left out.
    fn all(&mut self, depth: usize) -> Result<Filter, String> {
        let mut parts = Vec::new();
        while self.tokens.peek().is_some_and(|token| *token != Token::Symbol(")")) {
            if !parts.is_empty() {
                self.take_word("AND");
            }
            let mut choices = vec![self.one(depth)?];
            while self.take_word("OR") {
                choices.push(self.one(depth)?);
            }
            parts.push(Filter::Any(choices));
        }
        Ok(Filter::All(parts))
    }

    fn one(&mut self, depth: usize) -> Result<Filter, String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        match self.tokens.next() {
            Some(Token::Word(word)) if word == "NOT" => Ok(Filter::Not(self.one(depth + 1)?.into())),
            Some(Token::Symbol("(")) => {
                let inner = self.all(depth + 1)?;
                self.tokens.next().map(|_| inner).ok_or("a '(' is not closed".into())
            }
            Some(Token::Word(field)) => self.term(&field),
            _ => Err("a field's name is missing".into()),
        }
    }

    fn term(&mut self, name: &str) -> Result<Filter, String> {
        let is_label = name.starts_with(LABELS);
        let field = if is_label { name.to_owned() } else { folded(name) };
        if !is_label && !self.fields.iter().any(|known| folded(known) == field) {
            return Err(format!("the field {name} is not one of {}, {LABELS}KEY", self.fields.join(", ")));
        }
        match (self.tokens.next(), self.tokens.next()) {
            (Some(Token::Symbol(operator)), Some(Token::Word(mut value) | Token::Quoted(mut value)))
                if !"()".contains(operator) =>
            {
                if !is_label && field.ends_with("time") {
                    let time = DateTime::parse_from_rfc3339(&value);
                    let time = time.map_err(|_| format!("{name} needs a time such as \"2025-01-31T12:00:00Z\""))?;
                    value = time_text(time.timestamp(), time.timestamp_subsec_nanos());
                }
                Ok(Filter::Term { field, operator, value })
            }
            _ => Err(format!("{name} must be followed by a comparison and a value")),
        }
    }
}

impl Filter {
    pub fn parse(text: &str, fields: &[&str]) -> Result<Self> {
        let parse = || {
            if text.len() > MAX_BYTES {
                return Err(format!("it is longer than {MAX_BYTES} bytes"));
            }
            let mut parser = Parser { tokens: tokens(text)?.into_iter().peekable(), fields };
            let filter = parser.all(0)?;
            if parser.tokens.next().is_some() { Err("a ')' closes nothing".into()) } else { Ok(filter) }
        };
        parse()
            .map_err(|fault| Status::invalid_argument(format!("The filter '{text:.200}' is not valid: {fault:.400}.")))
    }

    /// Keeps only what also has this value, unless that is empty.
    pub fn and(self, field: &str, value: &str) -> Self {
        let term = Self::Term { field: folded(field), operator: "=", value: value.into() };
        if value.is_empty() { self } else { Self::All(vec![self, term]) }
    }

    /// A field may have several values, as a state is also active or not.
    pub fn matches(&self, values: &dyn Fn(&str) -> Vec<String>) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.matches(values)),
            Self::Any(choices) => choices.iter().any(|choice| choice.matches(values)),
            Self::Not(inner) => !inner.matches(values),
            Self::Term { field, operator, value } => {
                let is_equal =
                    |held: &String| value.strip_suffix('*').map_or(held == value, |start| held.starts_with(start));
                let values = values(field);
                match *operator {
                    "!=" => !values.iter().any(is_equal),
                    "<" => values.iter().any(|held| held < value),
                    "<=" => values.iter().any(|held| held <= value),
                    ">" => values.iter().any(|held| held > value),
                    ">=" => values.iter().any(|held| held >= value),
                    _ => values.iter().any(is_equal),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn keeps(text: &str) -> Result<bool> {
        let values = |field: &str| match field {
            "state" => vec!["RUNNING".to_owned(), "ACTIVE".to_owned()],
            "labels.env" => vec!["staging".to_owned()],
            "createtime" => vec![time_text(86_400, 0)],
            _ => Vec::new(),
        };
        Ok(Filter::parse(text, &["state", "create_time"])?.matches(&values))
    }

    #[test]
    fn terms_combine_as_in_googles_filters() {
        for (text, expected) in [
            ("", true),
            ("state = ACTIVE labels.env=staging", true),
            ("state = ACTIVE AND labels.env = 'prod'", false),
            ("state = DONE AND state = DONE OR state = RUNNING", false),
            ("(state = DONE AND state = DONE) OR state = RUNNING", true),
            ("labels.env:* NOT labels.team = *", true),
            ("state != RUNNING", false),
            ("createTime > \"1970-01-01T23:59:59Z\" create_time <= \"1970-01-02T01:00:00+01:00\"", true),
        ] {
            assert_eq!(keeps(text).unwrap(), expected, "{text}");
        }
        for text in [
            "size = 1",
            "state",
            "state = ",
            "(state = A",
            "state = A)",
            "state ! A",
            "create_time > 1",
            &"(".repeat(2000),
        ] {
            assert!(keeps(text).is_err(), "{text}");
        }
    }

    #[test]
    fn any_text_is_parsed_or_refused() {
        let pieces = ["state", "labels.é", " ", "=", "!", "<", "(", ")", "\"", "'", " AND ", " OR ", "NOT ", "*", ":"];
        let mut random = rand::rngs::StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let text: String = (0..random.random_range(0..12)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
            if let Ok(kept) = keeps(&text) {
                assert_eq!(keeps(&format!("NOT ({text} )")).unwrap(), !kept, "{text}");
            }
        }
    }
}
