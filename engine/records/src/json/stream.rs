//! Tokens of JSON that is not valid. Spark reads on after an error, so it matters how much text each error uses up.

use super::lexer::{Invalid, Lexed, Quoted, Syntax, unquoted_name_length};

/// How much of a bad word an error passes.
const LONGEST_WORD: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub enum Event {
    /// The text is over, or a name's value was invalid.
    #[default]
    Nothing,
    Name,
    Scalar,
    Open(Bracket),
    Close(Bracket),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bracket {
    Object,
    Array,
}

struct Scope<'a> {
    bracket: Bracket,
    has_members: bool,
    name: Option<&'a str>,
}

pub struct Stream<'a> {
    text: &'a str,
    syntax: &'a Syntax,
    /// Spark reads files as bytes, and strings as characters.
    is_bytes: bool,
    at: usize,
    /// Where the last value or closing bracket began.
    start: usize,
    scopes: Vec<Scope<'a>>,
    pub current: Event,
    /// A name is read together with the beginning of its value.
    after_name: Event,
    is_in_string: bool,
}

impl<'a> Stream<'a> {
    pub fn new(text: &'a str, syntax: &'a Syntax, is_bytes: bool) -> Self {
        let (scopes, current, after_name) = Default::default();
        Self { text, syntax, is_bytes, at: 0, start: 0, scopes, current, after_name, is_in_string: false }
    }

    /// The name of the field to which the current token belongs.
    pub fn name(&self) -> Option<Quoted<'a>> {
        let raw = self.scopes.iter().rev().nth(usize::from(matches!(self.current, Event::Open(_))))?.name?;
        Some(Quoted { raw, has_escapes: true })
    }

    pub fn advance(&mut self) -> Lexed<Event> {
        if self.current == Event::Name {
            let event = std::mem::take(&mut self.after_name);
            return self.enter(event);
        }
        self.finish_string()?;
        if self.scopes.is_empty() && self.rest().trim_ascii().is_empty() {
            return self.enter(Event::Nothing);
        }
        let mut first = self.solid()?;
        if let b']' | b'}' = first {
            let bracket = if first == b']' { Bracket::Array } else { Bracket::Object };
            self.scopes.pop_if(|scope| scope.bracket == bracket).ok_or(Invalid)?;
            self.start = self.at - 1;
            return self.enter(Event::Close(bracket));
        }
        if self.scopes.last_mut().is_some_and(|scope| std::mem::replace(&mut scope.has_members, true)) {
            first = if first == b',' { self.solid()? } else { return Err(Invalid) };
        }
        if self.scopes.last().is_none_or(|scope| scope.bracket == Bracket::Array) {
            let event = self.value(first)?;
            return self.enter(event);
        }
        let name = self.read_name(first)?;
        self.scopes.last_mut().ok_or(Invalid)?.name = Some(name);
        self.current = Event::Name;
        first = if self.solid()? == b':' { self.solid()? } else { return Err(Invalid) };
        self.after_name = self.value(first)?;
        Ok(Event::Name)
    }

    /// Passes the container that has just begun, if one has.
    pub fn skip_container(&mut self) -> Lexed<()> {
        let depth = self.scopes.len();
        if matches!(self.current, Event::Open(_)) {
            while self.scopes.len() >= depth {
                self.advance()?;
            }
        }
        Ok(())
    }

    /// Passes the current value, and gives its text.
    pub fn source(&mut self) -> Lexed<&'a str> {
        let start = self.start;
        self.finish_string()?;
        self.skip_container()?;
        self.text.get(start..self.at).ok_or(Invalid)
    }

    fn enter(&mut self, event: Event) -> Lexed<Event> {
        if let Event::Open(bracket) = event {
            self.scopes.push(Scope { bracket, has_members: false, name: None });
            if self.scopes.len() > self.syntax.max_depth {
                return Err(Invalid);
            }
        }
        self.current = event;
        Ok(event)
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// Passes a byte or a character, and gives its first byte.
    fn take(&mut self) -> Lexed<u8> {
        let byte = *self.rest().first().ok_or(Invalid)?;
        self.at += 1;
        if !self.is_bytes {
            self.finish_character();
        }
        Ok(byte)
    }

    fn finish_character(&mut self) {
        self.at = self.text.ceil_char_boundary(self.at);
    }

    /// Takes the first byte after spaces and comments.
    fn solid(&mut self) -> Lexed<u8> {
        loop {
            match self.take()? {
                b' ' | b'\t' | b'\n' | b'\r' => {}
                b'/' if self.syntax.comments => {
                    let length = match self.take()? {
                        b'/' => memchr::memchr2(b'\n', b'\r', self.rest()),
                        b'*' => memchr::memmem::find(self.rest(), b"*/").map(|end| end + 2),
                        _ => return Err(Invalid),
                    };
                    self.at += length.unwrap_or(self.rest().len());
                }
                b'/' | ..b' ' => return Err(Invalid),
                byte => return Ok(byte),
            }
        }
    }

    fn read_name(&mut self, first: u8) -> Lexed<&'a str> {
        let start = self.at;
        if first == b'"' || (first == b'\'' && self.syntax.single_quotes) {
            self.string(first)?;
            return self.text.get(start..self.at - 1).ok_or(Invalid);
        }
        if !self.syntax.unquoted_names || unquoted_name_length(&[first]) == 0 {
            self.finish_character();
            return Err(Invalid);
        }
        self.at += unquoted_name_length(self.rest());
        self.text.get(self.text.floor_char_boundary(start - 1)..self.at).ok_or(Invalid)
    }

    fn finish_string(&mut self) -> Lexed<()> {
        if std::mem::take(&mut self.is_in_string) { self.string(b'"') } else { Ok(()) }
    }

    fn string(&mut self, quote: u8) -> Lexed<()> {
        loop {
            let is_valid = match self.take()? {
                byte if byte == quote => return Ok(()),
                b'\\' => match self.take()? {
                    b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => true,
                    b'u' => (0..4).all(|_| self.take().is_ok_and(|digit| digit.is_ascii_hexdigit())),
                    byte => {
                        self.finish_character();
                        self.syntax.any_escape || (byte == b'\'' && self.syntax.single_quotes)
                    }
                },
                byte => byte >= b' ' || self.syntax.control_characters,
            };
            if !is_valid {
                return Err(Invalid);
            }
        }
    }

    fn value(&mut self, first: u8) -> Lexed<Event> {
        self.start = self.at - 1;
        match first {
            b'{' => return Ok(Event::Open(Bracket::Object)),
            b'[' => return Ok(Event::Open(Bracket::Array)),
            b'"' => self.is_in_string = true,
            b'\'' if self.syntax.single_quotes => self.string(first)?,
            b't' => self.word(b"rue")?,
            b'f' => self.word(b"alse")?,
            b'n' => self.word(b"ull")?,
            b'N' => self.number_word(b"aN")?,
            b'I' => self.number_word(b"nfinity")?,
            b'0'..=b'9' => self.number(first)?,
            b'+' | b'-' => match self.take()? {
                digit @ b'0'..=b'9' if first == b'-' => self.number(digit)?,
                b'I' => match self.take()? {
                    b'N' => self.number_word(b"F")?,
                    b'n' => self.number_word(b"finity")?,
                    _ => return Err(Invalid),
                },
                _ => return Err(Invalid),
            },
            _ => {
                let character =
                    if self.is_bytes { Some(first.into()) } else { self.text[..self.at].chars().next_back() };
                return Err(if character.is_some_and(is_in_word) { self.bad_word() } else { Invalid });
            }
        }
        Ok(Event::Scalar)
    }

    fn word_character(&self) -> Option<char> {
        self.text.get(self.at..)?.chars().next().filter(|&character| is_in_word(character))
    }

    fn word(&mut self, tail: &[u8]) -> Lexed<()> {
        let length = self.rest().iter().zip(tail).take_while(|(found, wanted)| found == wanted).count();
        self.at += length;
        let runs_on = self.word_character().is_some_and(|next| next >= '0');
        if length < tail.len() || runs_on { Err(self.bad_word()) } else { Ok(()) }
    }

    fn number_word(&mut self, tail: &[u8]) -> Lexed<()> {
        self.word(tail)?;
        if self.syntax.non_numeric_numbers { Ok(()) } else { Err(Invalid) }
    }

    /// In bytes, the character after the word is lost too.
    fn bad_word(&mut self) -> Invalid {
        while let Some(character) = self.word_character() {
            self.at += character.len_utf8();
            if self.at - self.start >= LONGEST_WORD {
                return Invalid;
            }
        }
        if self.is_bytes {
            let is_whole = self.text.is_char_boundary(self.at);
            if self.take().is_ok() && is_whole {
                self.finish_character();
            }
        }
        Invalid
    }

    /// Gives whether there were any.
    fn skip_digits(&mut self) -> bool {
        let before = self.at;
        while let [b'0'..=b'9', ..] = self.rest() {
            self.at += 1;
        }
        self.at > before
    }

    fn number(&mut self, first: u8) -> Lexed<()> {
        if first == b'0' && !self.syntax.leading_zeros && self.rest().first().is_some_and(u8::is_ascii_digit) {
            return Err(Invalid);
        }
        self.skip_digits();
        let (whole_end, mut is_valid) = (self.at, true);
        if let [b'.', ..] = self.rest() {
            self.at += 1;
            is_valid = self.skip_digits();
        }
        if is_valid && let [b'e' | b'E', rest @ ..] = self.rest() {
            self.at += 1 + usize::from(matches!(rest, [b'+' | b'-', ..]));
            is_valid = self.skip_digits();
        }
        if is_valid {
            return Ok(());
        }
        self.take()?;
        if !self.is_bytes && first != b'0' {
            self.at = whole_end + 1;
        }
        Err(Invalid)
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$' | '\0'..='\x08' | '\x0e'..='\x1b' | '\x7f')
}
