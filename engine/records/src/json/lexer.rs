//! Reads JSON token by token, without copying anything.

use std::borrow::Cow;
use std::fmt;

use fulmen_common::Result;

use crate::Options;

/// Above this, the option `maxNestingDepth` has no effect.
const DEEPEST: usize = 10_000;

/// What is allowed beyond standard JSON.
#[derive(Clone, Copy)]
pub struct Syntax {
    pub comments: bool,
    pub unquoted_names: bool,
    pub single_quotes: bool,
    pub leading_zeros: bool,
    pub non_numeric_numbers: bool,
    pub any_escape: bool,
    pub control_characters: bool,
    pub max_depth: usize,
    max_number_length: usize,
    max_string_length: usize,
}

impl Syntax {
    pub const STANDARD: Self = Self {
        comments: false,
        unquoted_names: false,
        single_quotes: false,
        leading_zeros: false,
        non_numeric_numbers: false,
        any_escape: false,
        control_characters: false,
        max_depth: 1000,
        max_number_length: 1000,
        max_string_length: usize::MAX,
    };

    /// For the functions that come from Hive, such as `get_json_object`.
    pub const HIVE: Self = Self { single_quotes: true, control_characters: true, ..Self::STANDARD };

    pub fn of(options: &Options) -> Result<Self> {
        Ok(Self {
            comments: options.flag("allowComments", false)?,
            unquoted_names: options.flag("allowUnquotedFieldNames", false)?,
            single_quotes: options.flag("allowSingleQuotes", true)?,
            leading_zeros: options.flag("allowNumericLeadingZeros", false)?,
            non_numeric_numbers: options.flag("allowNonNumericNumbers", true)?,
            any_escape: options.flag("allowBackslashEscapingAnyCharacter", false)?,
            control_characters: options.flag("allowUnquotedControlChars", false)?,
            max_depth: options.number("maxNestingDepth", Self::STANDARD.max_depth)?.min(DEEPEST),
            max_number_length: options.number("maxNumLen", Self::STANDARD.max_number_length)?,
            max_string_length: options.number("maxStringLen", Self::STANDARD.max_string_length)?,
        })
    }
}

/// The text is not JSON. The lexer stands where that showed.
#[derive(Clone, Copy, Debug)]
pub struct Invalid;

pub type Lexed<T> = std::result::Result<T, Invalid>;

#[derive(Clone, Copy)]
pub enum Token<'a> {
    Null,
    Boolean(bool),
    Integer(&'a str),
    /// Text that Rust parses as a float.
    Float(&'a str),
    String(Quoted<'a>),
    /// Its fields follow through [`Lexer::key`].
    Object,
    /// Its elements follow through [`Lexer::has_element`].
    Array,
}

/// What stands between a string's quotes.
#[derive(Clone, Copy)]
pub struct Quoted<'a> {
    pub raw: &'a str,
    pub has_escapes: bool,
}

impl<'a> Quoted<'a> {
    #[inline]
    pub fn decode<'b>(self, scratch: &'b mut String) -> &'b str
    where
        'a: 'b,
    {
        if !self.has_escapes {
            return self.raw;
        }
        scratch.clear();
        self.unescape(scratch);
        scratch
    }

    #[inline(always)]
    pub fn to_text(self) -> Cow<'a, str> {
        if self.has_escapes { self.decode(&mut String::new()).to_owned().into() } else { self.raw.into() }
    }

    fn unescape(self, out: &mut String) {
        let mut rest = self.raw;
        while let Some((plain, escaped)) = rest.split_once('\\') {
            out.push_str(plain);
            let mut characters = escaped.chars();
            let letter = characters.next().unwrap_or_default();
            rest = characters.as_str();
            out.push(match letter {
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'u' => {
                    let first = code_unit(rest).unwrap_or_default();
                    let second = rest.get(4..).and_then(|next| code_unit(next.strip_prefix("\\u")?));
                    let decoded = char::decode_utf16([first].into_iter().chain(second)).next().and_then(|it| it.ok());
                    rest = rest.get(if decoded.is_some_and(|it| it.len_utf16() == 2) { 10 } else { 4 }..).unwrap_or("");
                    // Java writes half of a surrogate pair as a question mark.
                    decoded.unwrap_or('?')
                }
                other => other,
            });
        }
        out.push_str(rest);
    }
}

pub fn unquoted_name_length(bytes: &[u8]) -> usize {
    bytes
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_$@#*+-".contains(byte))
        .count()
}

fn code_unit(text: &str) -> Option<u16> {
    u16::from_str_radix(text.get(..4).filter(|digits| !digits.starts_with('+'))?, 16).ok()
}

#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a str,
    at: usize,
    /// Where the last value began.
    start: usize,
    syntax: &'a Syntax,
    depth: usize,
    /// Whether an object or an array has just begun.
    is_fresh: bool,
}

impl fmt::Display for Lexer<'_> {
    /// Says what was wrong, after [`Invalid`].
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.text.get(self.at..).and_then(|rest| rest.chars().next()) {
            _ if self.depth > self.syntax.max_depth => write!(f, "it nests over {} deep", self.syntax.max_depth),
            Some(character) => write!(f, "JSON cannot have {character:?} at byte {}", self.at),
            None => f.write_str("its JSON ends too early"),
        }
    }
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, syntax: &'a Syntax) -> Self {
        Self { text, at: 0, start: 0, syntax, depth: 0, is_fresh: false }
    }

    #[inline]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[inline]
    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    /// The first byte of the next token.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                b'/' if self.syntax.comments && self.skip_comment() => {}
                byte => return Some(byte),
            }
        }
    }

    #[cold]
    fn skip_comment(&mut self) -> bool {
        let length = match self.rest() {
            [_, b'/', rest @ ..] => Some(memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())),
            [_, b'*', rest @ ..] => memchr::memmem::find(rest, b"*/").map(|end| end + 2),
            _ => None,
        };
        length.map(|length| self.at += length + 2).is_some()
    }

    /// A text's first value, if it has any. What follows that value is never looked at.
    pub fn root(&mut self) -> Lexed<Option<Token<'a>>> {
        if self.peek().is_none() {
            return Ok(None);
        }
        let token = self.value()?;
        let runs_on = self.byte().is_some_and(|next| match token {
            Token::Integer(_) | Token::Float(_) => !next.is_ascii_whitespace(),
            Token::Null | Token::Boolean(_) => next.is_ascii_alphanumeric() || next == b'_',
            _ => false,
        });
        if runs_on { Err(Invalid) } else { Ok(Some(token)) }
    }

    #[inline(always)]
    pub fn value(&mut self) -> Lexed<Token<'a>> {
        let first = self.peek().unwrap_or_default();
        self.start = self.at;
        match first {
            b'"' => self.string(b'"').map(Token::String),
            b'0'..=b'9' | b'-' => self.number(),
            b'{' | b'[' => {
                (self.at, self.depth, self.is_fresh) = (self.at + 1, self.depth + 1, true);
                let token = if first == b'{' { Token::Object } else { Token::Array };
                if self.depth > self.syntax.max_depth { Err(Invalid) } else { Ok(token) }
            }
            b'\'' if self.syntax.single_quotes => self.string(b'\'').map(Token::String),
            _ => self.word(),
        }
    }

    fn word(&mut self) -> Lexed<Token<'a>> {
        const NUMBERS: [&str; 6] = ["NaN", "Infinity", "+Infinity", "-Infinity", "+INF", "-INF"];
        let (length, token) = match self.rest() {
            [b'n', b'u', b'l', b'l', ..] => (4, Token::Null),
            [b't', b'r', b'u', b'e', ..] => (4, Token::Boolean(true)),
            [b'f', b'a', b'l', b's', b'e', ..] => (5, Token::Boolean(false)),
            rest => {
                let word = NUMBERS.into_iter().find(|word| rest.starts_with(word.as_bytes()));
                let word = word.filter(|_| self.syntax.non_numeric_numbers).ok_or(Invalid)?;
                (word.len(), Token::Float(word))
            }
        };
        self.at += length;
        Ok(token)
    }

    /// Gives whether there were any.
    #[inline]
    fn skip_digits(&mut self) -> bool {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        count > 0
    }

    #[inline(always)]
    fn number(&mut self) -> Lexed<Token<'a>> {
        self.at += usize::from(self.byte() == Some(b'-'));
        if matches!(self.rest(), [b'0', b'0'..=b'9', ..]) && !self.syntax.leading_zeros {
            return Err(Invalid);
        }
        if !self.skip_digits() {
            self.at = self.start;
            return self.word();
        }
        let (whole_end, mut is_valid) = (self.at, true);
        if self.byte() == Some(b'.') {
            self.at += 1;
            is_valid &= self.skip_digits();
        }
        if let [b'e' | b'E', rest @ ..] = self.rest() {
            self.at += 1 + usize::from(matches!(rest, [b'+' | b'-', ..]));
            is_valid &= self.skip_digits();
        }
        let text = self.last_value();
        if !is_valid || text.len() > self.syntax.max_number_length {
            return Err(Invalid);
        }
        Ok(if self.at == whole_end { Token::Integer(text) } else { Token::Float(text) })
    }

    #[inline(always)]
    fn string(&mut self, quote: u8) -> Lexed<Quoted<'a>> {
        self.at += 1;
        let (start, mut has_escapes) = (self.at, false);
        loop {
            self.at += plain_length(self.rest(), quote);
            match self.byte().ok_or(Invalid)? {
                byte if byte == quote => break,
                b'\\' => {
                    has_escapes = true;
                    self.skip_escape()?;
                }
                _ if self.syntax.control_characters => self.at += 1,
                _ => return Err(Invalid),
            }
        }
        let raw = &self.text[start..self.at];
        self.at += 1;
        let quoted = Quoted { raw, has_escapes };
        let limit = self.syntax.max_string_length;
        if raw.len() > limit && quoted.to_text().encode_utf16().count() > limit { Err(Invalid) } else { Ok(quoted) }
    }

    #[cold]
    fn skip_escape(&mut self) -> Lexed<()> {
        self.at += 1;
        let is_valid = match self.byte().ok_or(Invalid)? {
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => true,
            b'u' => code_unit(&self.text[self.at + 1..]).is_some(),
            byte => self.syntax.any_escape || (byte == b'\'' && self.syntax.single_quotes),
        };
        self.at += usize::from(is_valid);
        if is_valid { Ok(()) } else { Err(Invalid) }
    }

    /// Moves to the next member of a container that ends with `close`, or past that end.
    #[inline(always)]
    fn has_member(&mut self, close: u8) -> Lexed<bool> {
        let is_first = std::mem::take(&mut self.is_fresh);
        match self.peek().ok_or(Invalid)? {
            byte if byte == close => {
                (self.at, self.depth) = (self.at + 1, self.depth - 1);
                return Ok(false);
            }
            _ if is_first => {}
            b',' => self.at += 1,
            _ => return Err(Invalid),
        }
        Ok(true)
    }

    /// Whether the array has another value, which is to be read next.
    #[inline(always)]
    pub fn has_element(&mut self) -> Lexed<bool> {
        self.has_member(b']')
    }

    /// Whether the object has another field, whose name is to be read next.
    #[inline(always)]
    pub fn has_field(&mut self) -> Lexed<bool> {
        self.has_member(b'}')
    }

    /// Reads a field's name if it is spelled exactly so, with its quotes and its colon.
    #[inline(always)]
    pub fn eat_name(&mut self, spelling: &str) -> bool {
        self.peek();
        let is_next = !spelling.is_empty() && self.rest().starts_with(spelling.as_bytes());
        self.at += if is_next { spelling.len() } else { 0 };
        is_next
    }

    #[inline(always)]
    pub fn name(&mut self) -> Lexed<Quoted<'a>> {
        let name = match self.peek().ok_or(Invalid)? {
            b'"' => self.string(b'"')?,
            b'\'' if self.syntax.single_quotes => self.string(b'\'')?,
            _ => {
                let (start, length) = (self.at, unquoted_name_length(self.rest()));
                if length == 0 || !self.syntax.unquoted_names {
                    return Err(Invalid);
                }
                self.at += length;
                Quoted { raw: &self.text[start..self.at], has_escapes: false }
            }
        };
        if self.peek() != Some(b':') {
            return Err(Invalid);
        }
        self.at += 1;
        Ok(name)
    }

    /// The name of the object's next field, whose value is to be read next.
    #[inline(always)]
    pub fn key(&mut self) -> Lexed<Option<Quoted<'a>>> {
        if self.has_field()? { self.name().map(Some) } else { Ok(None) }
    }

    /// Passes the rest of a container that `token` began or is part-way through.
    #[inline]
    pub fn skip(&mut self, token: Token) -> Lexed<()> {
        match token {
            Token::Object | Token::Array => self.skip_container(matches!(token, Token::Object)),
            _ => Ok(()),
        }
    }

    #[inline]
    pub fn skip_value(&mut self) -> Lexed<()> {
        let token = self.value()?;
        self.skip(token)
    }

    /// Recurses once for every 63 levels, which [`DEEPEST`] keeps to little stack.
    fn skip_container(&mut self, is_object: bool) -> Lexed<()> {
        // After a leading one, a bit for each open container: whether it is an object.
        let mut open = 2 | u64::from(is_object);
        while open > 1 {
            if !(if open & 1 == 1 { self.key()?.is_some() } else { self.has_element()? }) {
                open >>= 1;
                continue;
            }
            match self.value()? {
                Token::Object if open >> 63 == 0 => open = open << 1 | 1,
                Token::Array if open >> 63 == 0 => open <<= 1,
                token => self.skip(token)?,
            }
        }
        Ok(())
    }

    #[inline]
    fn last_value(&self) -> &'a str {
        &self.text[self.start..self.at]
    }

    /// Passes the value that `token` began, and gives its text.
    pub fn source_of(&mut self, token: Token) -> Lexed<&'a str> {
        let start = self.start;
        self.skip(token).map(|()| &self.text[start..self.at])
    }
}

/// How many bytes precede the first quote, backslash or control character.
#[inline(always)]
fn plain_length(bytes: &[u8], quote: u8) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        // Subtracting sets the high bit of each byte below the limit. Borrows only disturb later bytes.
        let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
        let word = u64::from_le_bytes(*word);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = (equal(quote) | equal(b'\\') | below(word, b' ')) & (ONES << 7);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + tail.iter().take_while(|&&byte| byte != quote && byte != b'\\' && byte >= b' ').count()
}
