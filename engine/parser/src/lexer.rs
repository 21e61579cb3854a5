//! Tokens. Keywords are plain words, because Spark lets nearly all of them be names.

use fulmen_common::Settings;
use fulmen_common::settings::{ANSI, DOUBLE_QUOTED_IDENTIFIERS};
use logos::{FilterResult, Lexer, Logos};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[\s\u{FEFF}]+")]
pub(crate) enum Kind {
    #[regex(r"[A-Za-z0-9_[^\x00-\x7F\s\u{FEFF}]]+", priority = 1)]
    Word,
    #[regex(r"[0-9]+[lLsSyY]", priority = 3)]
    #[regex(r"([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?([fFdD]|[bB][dD])?", priority = 2)]
    Number,
    /// A name in quotes.
    #[regex(r"`([^`]|``)*`")]
    Backquoted,
    #[regex(r"'([^'\\]|\\[\s\S]|'')*'")]
    #[regex(r#""([^"\\]|\\[\s\S]|"")*""#)]
    #[regex(r"[rR]'[^']*'")]
    #[regex(r#"[rR]"[^"]*""#)]
    String,
    #[regex(r"[-+*/%&|^~!=<>(),.:;?@\[\]]|<=>|<=|>=|<>|!=|!<|!>|==|\|\||::|->|=>|\|>")]
    Symbol,
    /// All of `/*+ .. */`, which [`tokenize`] takes apart.
    #[token("/*+", hint)]
    Hint,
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

fn hint(lexer: &mut Lexer<'_, Kind>) -> bool {
    matches!(bracketed_comment(lexer), FilterResult::Skip)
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

/// The tokens of `text` from the byte `start` on.
fn lex(text: &str, mut start: usize) -> impl Iterator<Item = Token<'_>> {
    std::iter::from_fn(move || {
        let mut lexer = Kind::lexer(text.get(start..)?);
        let mut kind = lexer.next()?.unwrap_or(Kind::Invalid);
        let (offset, mut found) = (start + lexer.span().start, lexer.slice());
        // In `db.2020_sales` the dot parts two names.
        if kind == Kind::Number
            && lexer.remainder().starts_with(|next: char| next.is_ascii_alphanumeric() || next == '_')
            && let Some(dot) = found.find('.')
        {
            (kind, found) = if dot == 0 { (Kind::Symbol, ".") } else { (kind, &found[..dot]) };
        }
        start = offset + found.len();
        Some(Token { kind, offset, text: found, opens_query: false })
    })
}

/// The words before which `|` is short for `|>`.
const PIPE_OPERATORS: &str = "SELECT WHERE EXTEND SET DROP AS PIVOT UNPIVOT TABLESAMPLE INNER CROSS LEFT RIGHT FULL \
    NATURAL SEMI ANTI JOIN UNION EXCEPT MINUS INTERSECT ORDER CLUSTER DISTRIBUTE SORT LIMIT OFFSET AGGREGATE WINDOW";

pub(crate) fn tokenize<'a>(text: &'a str, settings: &Settings) -> Vec<Token<'a>> {
    let quotes_names = settings.flag(&DOUBLE_QUOTED_IDENTIFIERS) && settings.flag(&ANSI);
    let mut tokens: Vec<Token<'a>> = Vec::new();
    for mut token in lex(text, 0) {
        if token.kind == Kind::Hint {
            let (inside, end) = (token.offset + "/*+".len(), token.end() - "*/".len());
            tokens.push(Token { kind: Kind::Symbol, text: "/*+", ..token });
            tokens.extend(lex(&text[..end], inside));
            token = Token { kind: Kind::Symbol, text: "*/", offset: end, ..token };
        } else if quotes_names && token.kind == Kind::String && token.text.starts_with('"') {
            token.kind = Kind::Backquoted;
        } else if let Some(bar) = tokens.last_mut().filter(|last| last.text == "|")
            && PIPE_OPERATORS.split(' ').any(|word| token.is(word))
        {
            bar.text = "|>";
        }
        tokens.push(token);
    }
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
        "WINDOW",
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
    for token in lex(script, 0) {
        if token.is(";") {
            statements.extend(current.take());
        } else {
            current = Some((current.map_or(token.offset, |(start, _)| start), token.end()));
        }
    }
    statements.into_iter().chain(current).filter_map(|(start, end)| script.get(start..end)).collect()
}
