//! Tokens. Keywords are plain words, because Spark lets nearly all of them be names.

use logos::{FilterResult, Lexer, Logos};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[\s\u{FEFF}]+")]
pub(crate) enum Kind {
    #[regex(r"[A-Za-z0-9_[^\x00-\x7F\s\u{FEFF}]]+", priority = 1)]
    Word,
    #[regex(r"[0-9]+[lLsSyY]", priority = 3)]
    #[regex(r"([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?([fFdD]|[bB][dD])?", priority = 2)]
    Number,
    #[regex(r"`([^`]|``)*`")]
    Backquoted,
    #[regex(r"'([^'\\]|\\[\s\S]|'')*'")]
    #[regex(r#""([^"\\]|\\[\s\S]|"")*""#)]
    #[regex(r"[rR]'[^']*'")]
    #[regex(r#"[rR]"[^"]*""#)]
    String,
    #[regex(r"[-+*/%&|^~!=<>(),.:;?\[\]]|<=>|<=|>=|<>|!=|!<|!>|==|\|\||::|->|=>|\|>")]
    Symbol,
    /// Hints are comments too: none changes a result.
    #[token("--", line_comment)]
    #[token("/*", bracketed_comment)]
    UnclosedComment,
    Invalid,
    End,
}

fn line_comment(lexer: &mut Lexer<'_, Kind>) -> FilterResult<(), ()> {
    let rest = lexer.remainder();
    // A backslash continues the comment on the next line.
    let ends_line = |&(at, _): &(usize, &str)| !rest[..at].ends_with('\\');
    lexer.bump(rest.match_indices('\n').find(ends_line).map_or(rest.len(), |(at, _)| at));
    FilterResult::Skip
}

fn bracketed_comment(lexer: &mut Lexer<'_, Kind>) -> FilterResult<(), ()> {
    let rest = lexer.remainder().as_bytes();
    let (mut at, mut open) = (0, 1);
    while open > 0 && at < rest.len() {
        (at, open) = match &rest[at..] {
            [b'*', b'/', ..] => (at + 2, open - 1),
            [b'/', b'*', next, ..] if *next != b'+' => (at + 2, open + 1),
            _ => (at + 1, open),
        };
    }
    lexer.bump(at);
    if open == 0 { FilterResult::Skip } else { FilterResult::Emit(()) }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub offset: usize,
    /// Whether this is a parenthesis that holds one whole query.
    pub opens_query: bool,
}

impl Token<'_> {
    /// Whether this is the keyword or symbol.
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    pub fn is_identifier(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::Backquoted)
    }

    pub fn end(&self) -> usize {
        self.offset + self.text.len()
    }
}

fn lex(text: &str) -> impl Iterator<Item = Token<'_>> {
    Kind::lexer(text).spanned().map(|(kind, span)| Token {
        kind: kind.unwrap_or(Kind::Invalid),
        offset: span.start,
        text: text.get(span).unwrap_or_default(),
        opens_query: false,
    })
}

pub(crate) fn tokenize(text: &str) -> Vec<Token<'_>> {
    let mut tokens: Vec<_> = lex(text).collect();
    tokens.push(Token { kind: Kind::End, text: "", offset: text.len(), opens_query: false });
    mark_queries(&mut tokens);
    tokens
}

/// Whether a query that has no leading parenthesis starts with these two tokens.
pub(crate) fn starts_query(first: &Token<'_>, second: &Token<'_>) -> bool {
    first.is("SELECT")
        || first.is_any(&["WITH", "FROM", "TABLE"]) && second.is_identifier()
        || first.is_any(&["FROM", "VALUES"]) && second.is("(")
        || first.is("VALUES") && (second.kind != Kind::Symbol || second.is("-"))
}

/// Tells `((SELECT ..) UNION ..)` from `((SELECT ..) + 1)` ahead of time, which spares the parser from backtracking.
fn mark_queries(tokens: &mut [Token<'_>]) {
    const AFTER_QUERY: &[&str] = &[
        ")",
        "UNION",
        "EXCEPT",
        "MINUS",
        "INTERSECT",
        "ORDER",
        "SORT",
        "CLUSTER",
        "DISTRIBUTE",
        "LIMIT",
        "OFFSET",
        "|>",
    ];
    let mut open = Vec::new();
    for at in 0..tokens.len().saturating_sub(2) {
        if tokens[at].is("(") {
            tokens[at].opens_query = starts_query(&tokens[at + 1], &tokens[at + 2]);
            open.push(at);
        } else if tokens[at].is(")")
            && let Some(start @ 1..) = open.pop()
            && tokens[start].opens_query
            && tokens[start - 1].is("(")
        {
            tokens[start - 1].opens_query = tokens[at + 1].is_any(AFTER_QUERY);
        }
    }
}

/// The statements of a script, without their semicolons or the comments around them.
pub fn split_statements(script: &str) -> Vec<&str> {
    let mut statements = Vec::new();
    let mut current: Option<(usize, usize)> = None;
    for token in lex(script) {
        if token.is(";") {
            statements.extend(current.take());
        } else {
            current = Some((current.map_or(token.offset, |(start, _)| start), token.end()));
        }
    }
    statements.into_iter().chain(current).filter_map(|(start, end)| script.get(start..end)).collect()
}
