//! The cursor over tokens, and the limits on what it builds.

use std::sync::Arc;

use fulmen_ast::{Expr, MAX_DEPTH, Name, Origin, Relation};
use fulmen_common::{Condition, Error, Result, Settings};

use crate::lexer::{Kind, Token, tokenize};
use crate::{Bindings, MAX_STATEMENT_BYTES, errors};

/// The most tokens' worth of expressions that forms such as `CASE x WHEN ..` may repeat.
const MAX_REPEATED_TOKENS: usize = 4 << 20;

pub(crate) struct Parser<'a> {
    pub text: &'a str,
    pub settings: &'a Settings,
    pub bindings: Bindings<'a>,
    /// The offsets of the `?`s.
    pub positions: Vec<usize>,
    /// How many select items enclose the position.
    pub select_items: usize,
    shared_text: Arc<str>,
    /// Ends with `Kind::End`.
    tokens: Vec<Token<'a>>,
    position: usize,
    depth: usize,
    /// The depth of the lowest leaf of the tree being built.
    deepest: usize,
    repeated_tokens: usize,
}

impl<'a> Parser<'a> {
    /// Applies a rule to the whole text.
    pub fn parse<T>(text: &'a str, settings: &'a Settings, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        Self::parse_bound(text, settings, Bindings::default(), rule)
    }

    pub fn parse_bound<T>(
        text: &'a str,
        settings: &'a Settings,
        bindings: Bindings<'a>,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if text.len() > MAX_STATEMENT_BYTES {
            return Err(errors::TOO_COMPLEX.error(format!("A statement may have {MAX_STATEMENT_BYTES} bytes at most.")));
        }
        let (shared_text, mut tokens) = (text.into(), tokenize(text, settings));
        let mut parser = Self {
            text,
            settings,
            bindings,
            positions: bindings.mark_positions(&mut tokens),
            select_items: 0,
            shared_text,
            tokens,
            position: 0,
            depth: 0,
            deepest: 0,
            repeated_tokens: 0,
        };
        if parser.at_end() {
            return Err(errors::EMPTY_STATEMENT.error("The statement is empty."));
        }
        let result = rule(&mut parser)?;
        if parser.at_end() { Ok(result) } else { Err(parser.expected("the end of the statement")) }
    }

    pub fn peek(&self) -> Token<'a> {
        self.ahead(0)
    }

    pub fn ahead(&self, distance: usize) -> Token<'a> {
        self.tokens[(self.position + distance).min(self.tokens.len() - 1)]
    }

    pub fn advance(&mut self) -> Token<'a> {
        let token = self.peek();
        self.position += usize::from(token.kind != Kind::End);
        token
    }

    pub fn at_end(&self) -> bool {
        self.peek().kind == Kind::End
    }

    /// Whether these keywords and symbols, separated by spaces, come next.
    pub fn at(&self, phrase: &str) -> bool {
        self.at_distance(0, phrase)
    }

    pub fn at_distance(&self, distance: usize, phrase: &str) -> bool {
        phrase.split(' ').zip(distance..).all(|(word, distance)| self.ahead(distance).is(word))
    }

    /// The token that was read last.
    pub fn previous(&self) -> Token<'a> {
        self.tokens[self.position.saturating_sub(1)]
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found {
            self.position += phrase.split(' ').count();
        }
        found
    }

    /// The first of the phrases that comes next.
    pub fn eat_any<'p>(&mut self, phrases: &[&'p str]) -> Option<&'p str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        phrase
            .split(' ')
            .try_for_each(|word| if self.eat(word) { Ok(()) } else { Err(self.expected(&format!("'{word}'"))) })
    }

    /// Refuses the first of these clauses, which Spark has, that comes next.
    pub fn refuse(&self, phrases: &[&str]) -> Result<()> {
        match phrases.iter().find(|phrase| self.at(phrase)) {
            Some(phrase) => Err(self.unsupported(phrase.trim_end_matches(" ("))),
            None => Ok(()),
        }
    }

    /// From the token to the one that was read last.
    pub fn origin(&self, token: Token<'_>) -> Origin {
        Origin { text: self.shared_text.clone(), offset: token.offset, end: self.previous().end() }
    }

    pub fn placed(&self, start: Token<'_>, expr: impl Into<Expr>) -> Expr {
        Expr { origin: Some(self.origin(start)), ..expr.into() }
    }

    pub fn placed_relation(&self, start: Token<'_>, relation: impl Into<Relation>) -> Relation {
        Relation { origin: Some(self.origin(start)), ..relation.into() }
    }

    pub fn error_at(&self, token: Token<'_>, condition: Condition, message: impl Into<String>) -> Error {
        self.origin(token).locate(condition.error(message))
    }

    pub fn expected(&self, what: &str) -> Error {
        let token = self.peek();
        let found = match token.kind {
            Kind::End => "the end of the input".to_owned(),
            Kind::UnclosedComment => return self.error_at(token, errors::UNCLOSED_COMMENT, "A comment has no '*/'."),
            Kind::Invalid if token.text.starts_with(['\'', '"', '`']) => "a quote that is not closed".to_owned(),
            _ => format!("'{}'", token.text.chars().take(60).collect::<String>()),
        };
        self.error_at(token, errors::SYNTAX, format!("Syntax error at {found}: expected {what}."))
    }

    pub fn unsupported(&self, what: &str) -> Error {
        self.origin(self.peek()).locate(Error::unsupported(what))
    }

    /// Runs a rule whose tree hangs one level below the current one.
    #[recursive::recursive]
    pub fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outside = std::mem::replace(&mut self.deepest, self.depth);
        self.depth += 1;
        self.deepen()?;
        let result = rule(self)?;
        self.depth -= 1;
        self.deepest = self.deepest.max(outside);
        Ok(result)
    }

    /// Accounts for a new node above all that the current rule has built, as a left-associative operator makes.
    pub fn deepen(&mut self) -> Result<()> {
        self.deepest += 1;
        if self.deepest > MAX_DEPTH {
            let message = format!("The statement nests more than {MAX_DEPTH} levels deep.");
            return Err(self.error_at(self.peek(), errors::TOO_COMPLEX, message));
        }
        Ok(())
    }

    /// Grows by the size of whatever is parsed.
    pub fn size(&self) -> usize {
        self.position + self.repeated_tokens
    }

    /// Accounts for another copy of an expression, so that nested copies cannot grow without bound.
    pub fn repeat(&mut self, size: usize) -> Result<()> {
        self.repeated_tokens += size;
        if self.repeated_tokens > MAX_REPEATED_TOKENS {
            return Err(self.error_at(self.peek(), errors::TOO_COMPLEX, "The statement repeats too large an operand."));
        }
        Ok(())
    }

    /// One or more, separated by commas.
    pub fn list<T>(&mut self, mut rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![rule(self)?];
        while self.eat(",") {
            items.push(rule(self)?);
        }
        Ok(items)
    }

    pub fn parenthesized<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let result = rule(self)?;
        self.expect(")")?;
        Ok(result)
    }

    /// Any number in parentheses, separated by commas.
    pub fn optional_list<T>(&mut self, rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parenthesized(|parser| if parser.at(")") { Ok(Vec::new()) } else { parser.list(rule) })
    }

    /// The rule's result if `phrase` comes next.
    pub fn after<T>(&mut self, phrase: &str, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.eat(phrase).then(|| rule(self)).transpose()
    }

    pub fn identifier(&mut self) -> Result<String> {
        if self.at_identifier_clause() {
            let start = self.peek();
            let parts = <[String; 1]>::try_from(self.name_parts()?);
            return parts
                .map(|[name]| name)
                .map_err(|_| self.error_at(start, errors::IDENTIFIER_PARTS, "This name must have one part."));
        }
        let token @ Token { kind, text, .. } = self.peek();
        let identifier = match kind {
            Kind::Word if !text.is_ascii() => return Err(self.needs_quotes(token)),
            Kind::Word if !self.is_reserved(token) => text.to_owned(),
            Kind::Backquoted => text[1..text.len() - 1].replace(&text[..1].repeat(2), &text[..1]),
            _ => return Err(self.expected("a name")),
        };
        self.advance();
        Ok(identifier)
    }

    /// An identifier where no minus sign can follow, so that one is taken for a part of it.
    pub fn plain_identifier(&mut self) -> Result<String> {
        let identifier = self.identifier()?;
        self.refuse_hyphen().map(|()| identifier)
    }

    pub fn refuse_hyphen(&self) -> Result<()> {
        if self.at("-") && self.ahead(1).is_identifier() { Err(self.needs_quotes(self.previous())) } else { Ok(()) }
    }

    fn needs_quotes(&self, token: Token<'_>) -> Error {
        let message = "A name with anything but ASCII letters, digits and underscores needs backquotes.";
        self.error_at(token, errors::INVALID_IDENTIFIER, message)
    }

    pub fn identifier_list(&mut self) -> Result<Vec<String>> {
        self.parenthesized(|parser| parser.list(Self::plain_identifier))
    }

    pub fn name(&mut self) -> Result<Name> {
        let mut parts = self.name_parts()?;
        while self.at(".") && self.ahead(1).is_identifier() {
            self.advance();
            parts.extend(self.name_parts()?);
        }
        Ok(parts)
    }

    fn at_identifier_clause(&self) -> bool {
        self.at("IDENTIFIER (")
    }

    /// One part, or all those that `IDENTIFIER('a.b')` spells.
    fn name_parts(&mut self) -> Result<Name> {
        if self.at_identifier_clause() { self.identifier_clause() } else { Ok(vec![self.identifier()?]) }
    }
}
