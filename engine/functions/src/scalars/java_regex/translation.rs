//! Reads Java's pattern syntax, and writes it in the `regex` crates' syntax with every flag and class spelled out.

use std::collections::HashMap;

use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, Error, Result};
use regex_syntax::hir::ClassUnicode;

use super::classes::{self, between};

const INVALID_PATTERN: Condition = Condition::new("INVALID_PARAMETER_VALUE.PATTERN", "22023", Runtime);
const MAX_CLASS_DEPTH: usize = 200;
const MAX_TRANSLATED_BYTES: usize = 16 << 20;

/// Java's lines end at any of five characters, and `\r\n` is one break.
const TEXT_END: &str = r"(?:\z|(?=\r\n\z)|(?=[\r\x{85}\x{2028}\x{2029}]\z)|(?<!\r)(?=\n\z))";
const LINE_END: &str = r"(?:\z|(?=[\r\x{85}\x{2028}\x{2029}])|(?<!\r)(?=\n))";
const LINE_START: &str = r"(?:(?!\z)(?:\A|(?<=[\n\x{85}\x{2028}\x{2029}])|(?<=\r)(?!\n)))";

/// The line breaks that a pattern's anchors look at.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lines {
    #[default]
    Ignored,
    LastBreak,
    AllBreaks,
}

#[derive(Default)]
pub struct Translation {
    /// Unless the pattern `backtracks`, this is right for any text without the breaks that `lines` names.
    pub regular: String,
    /// For a backtracking engine.
    pub exact: String,
    pub backtracks: bool,
    /// Whether it has `\G`.
    pub continues: bool,
    pub lines: Lines,
    /// The one text that matches, if the pattern only spells it.
    pub literal: Option<String>,
    pub groups: usize,
    pub names: HashMap<String, usize>,
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    unicode_case: bool,
    unicode_classes: bool,
    multiline: bool,
    dot_all: bool,
    unix_lines: bool,
    comments: bool,
}

enum Escape {
    Character(u32),
    Class(ClassUnicode),
}

struct Reader<'a> {
    pattern: &'a str,
    rest: &'a str,
    flags: Flags,
    /// The flags to restore at the end of each open group.
    outer_flags: Vec<Flags>,
    /// Whether a quantifier may follow.
    has_operand: bool,
    output: Translation,
}

impl Translation {
    pub fn of(pattern: &str, ignores_case: bool) -> Result<Self> {
        let unquoted = unquote(pattern);
        let flags = Flags { ignores_case, unicode_case: ignores_case, ..Flags::default() };
        let output = Self { literal: Some(String::new()), ..Self::default() };
        let mut reader =
            Reader { pattern, rest: &unquoted, flags, outer_flags: Vec::new(), has_operand: false, output };
        while let Some(character) = reader.next_token() {
            reader.element(character)?;
            if reader.output.exact.len() > MAX_TRANSLATED_BYTES {
                return Err(Error::unsupported("a regular expression this large"));
            }
        }
        if reader.outer_flags.is_empty() { Ok(reader.output) } else { Err(reader.invalid("a group is not closed")) }
    }
}

/// Escapes each character between `\Q` and `\E`.
fn unquote(pattern: &str) -> String {
    let (mut output, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        if let ('\\', Some(rest)) = (character, characters.as_str().strip_prefix('Q')) {
            let (quoted, rest) = rest.split_once("\\E").unwrap_or((rest, ""));
            output.extend(quoted.chars().map(|quoted| format!("\\x{{{:x}}}", u32::from(quoted))));
            characters = rest.chars();
            continue;
        }
        output.push(character);
        output.extend(if character == '\\' { characters.next() } else { None });
    }
    output
}

impl<'a> Reader<'a> {
    fn invalid(&self, reason: &str) -> Error {
        INVALID_PATTERN.error(format!("'{}' is not a valid regular expression: {reason}.", self.pattern))
    }

    fn unsupported(&self, what: &str) -> Error {
        Error::unsupported(format_args!("{what} in the regular expression '{}'", self.pattern))
    }

    fn next(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        characters.next().inspect(|_| self.rest = characters.as_str())
    }

    fn skip_comments(&mut self) {
        while self.flags.comments {
            self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
            let Some(comment) = self.rest.strip_prefix('#') else { break };
            self.rest = comment.split_once(super::LINE_BREAKS).map_or("", |(_, rest)| rest);
        }
    }

    fn next_token(&mut self) -> Option<char> {
        self.skip_comments();
        self.next()
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.skip_comments();
        self.rest.strip_prefix(prefix).inspect(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: char) -> Result<&'a str> {
        let (taken, rest) = self.rest.split_once(end).ok_or_else(|| self.invalid(&format!("a '{end}' is missing")))?;
        self.rest = rest;
        Ok(taken)
    }

    fn emit(&mut self, text: &str) {
        self.emit_anchor(text, text, Lines::Ignored);
    }

    fn emit_backtracking(&mut self, text: &str) {
        self.output.backtracks = true;
        self.emit(text);
    }

    fn emit_anchor(&mut self, regular: &str, exact: &str, lines: Lines) {
        self.output.regular += regular;
        self.output.exact += exact;
        (self.output.lines, self.output.literal) = (self.output.lines.max(lines), None);
    }

    fn emit_class(&mut self, class: &ClassUnicode) {
        let literal = self.output.literal.take();
        self.emit(&classes::text(class));
        self.output.literal = literal.zip(classes::only_member(class)).map(|(mut literal, only)| {
            literal.push(only);
            literal
        });
    }

    fn emit_end(&mut self, of_line: bool) {
        match (of_line, self.flags.unix_lines) {
            (true, true) => self.emit_anchor(r"\z", r"(?:\z|(?=\n))", Lines::AllBreaks),
            (true, false) => self.emit_anchor(r"\z", LINE_END, Lines::AllBreaks),
            (false, true) => self.emit_anchor(r"\z", r"(?:\z|(?=\n\z))", Lines::LastBreak),
            (false, false) => self.emit_anchor(r"\z", TEXT_END, Lines::LastBreak),
        }
    }

    fn folded(&self, class: ClassUnicode) -> ClassUnicode {
        if self.flags.ignores_case { classes::with_both_cases(class, self.flags.unicode_case) } else { class }
    }

    fn element(&mut self, character: char) -> Result<()> {
        let had_operand = std::mem::replace(&mut self.has_operand, !matches!(character, '(' | '|' | '*' | '+' | '?'));
        match character {
            '*' | '+' | '?' if !had_operand => return Err(self.invalid(&format!("'{character}' repeats nothing"))),
            '*' | '+' | '?' => self.quantifier(&character.to_string()),
            '{' => self.counts(had_operand)?,
            '(' => self.open_group()?,
            ')' => {
                self.flags = self.outer_flags.pop().ok_or_else(|| self.invalid("a ')' closes no group"))?;
                self.emit(")");
            }
            '|' => self.emit("|"),
            '[' => self.class(0).map(|class| self.emit_class(&class))?,
            '.' if self.flags.dot_all => self.emit("(?s:.)"),
            '.' => self.emit(if self.flags.unix_lines { r"[^\n]" } else { r"[^\n\r\x{85}\x{2028}\x{2029}]" }),
            '^' if !self.flags.multiline => self.emit(r"\A"),
            '^' if self.flags.unix_lines => self.emit_anchor(r"\A", r"(?:(?!\z)(?:\A|(?<=\n)))", Lines::AllBreaks),
            '^' => self.emit_anchor(r"\A", LINE_START, Lines::AllBreaks),
            '$' => self.emit_end(self.flags.multiline),
            '\\' => self.escape()?,
            _ => self.emit_class(&self.folded(between(character.into(), character.into()))),
        }
        Ok(())
    }

    fn quantifier(&mut self, text: &str) {
        self.emit(text);
        if self.eat("?") {
            self.emit("?");
        } else if self.eat("+") {
            self.emit_backtracking("+");
        }
    }

    fn counts(&mut self, had_operand: bool) -> Result<()> {
        let counts = self.until('}')?;
        let counts = if self.flags.comments { counts.replace(' ', "") } else { counts.to_owned() };
        let (least, most) = counts.split_once(',').unwrap_or((&counts, &counts));
        let count = |digits: &str| digits.parse::<i32>().ok().filter(|_| !digits.starts_with(['+', '-']));
        if !count(least).is_some_and(|least| most.is_empty() || count(most) >= Some(least)) {
            return Err(self.invalid("the counts of a repetition are wrong"));
        }
        // Java repeats the empty text here.
        if had_operand {
            self.quantifier(&format!("{{{counts}}}"));
        } else {
            let _ = self.eat("?") || self.eat("+");
        }
        self.has_operand = false;
        Ok(())
    }

    fn open_group(&mut self) -> Result<()> {
        self.outer_flags.push(self.flags);
        if let Some(kind) = ["?=", "?!", "?<=", "?<!", "?>"].into_iter().find(|kind| self.eat(kind)) {
            self.emit_backtracking(&format!("({kind}"));
            return Ok(());
        }
        if self.eat("?<") {
            let name = self.until('>')?;
            let is_name = name.starts_with(|first: char| first.is_ascii_alphabetic())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
            if !is_name || self.output.names.insert(name.to_owned(), self.output.groups + 1).is_some() {
                return Err(self.invalid("a group's name must be new, and of Latin letters and digits"));
            }
        } else if self.eat("?") {
            return self.change_flags();
        }
        self.output.groups += 1;
        self.emit("(");
        Ok(())
    }

    fn change_flags(&mut self) -> Result<()> {
        let mut on = true;
        loop {
            match self.next() {
                Some('i') => self.flags.ignores_case = on,
                Some('u') => self.flags.unicode_case = on,
                Some('U') => (self.flags.unicode_classes, self.flags.unicode_case) = (on, on),
                Some('m') => self.flags.multiline = on,
                Some('s') => self.flags.dot_all = on,
                Some('d') => self.flags.unix_lines = on,
                Some('x') => self.flags.comments = on,
                Some('c') => return Err(self.unsupported("canonical equivalence")),
                Some('-') if on => on = false,
                Some(':') => break self.emit("(?:"),
                Some(')') => break self.outer_flags.truncate(self.outer_flags.len() - 1),
                _ => return Err(self.invalid("a flag is unknown")),
            }
        }
        Ok(())
    }

    fn escape(&mut self) -> Result<()> {
        match self.next().ok_or_else(|| self.invalid("it ends with a backslash"))? {
            'b' if self.rest.starts_with("{g}") => return Err(self.unsupported("grapheme clusters")),
            'X' => return Err(self.unsupported("grapheme clusters")),
            letter @ ('A' | 'z' | 'b' | 'B') => self.emit(&format!("\\{letter}")),
            'G' => {
                self.output.continues = true;
                // Outside a choice, `fancy-regex` ends the whole search where it first fails, even in a look-behind.
                self.emit_backtracking(r"(?:\G|(?!))");
            }
            'Z' => self.emit_end(false),
            'R' => self.emit(r"(?:\r\n|[\n-\r\x{85}\x{2028}\x{2029}])"),
            'k' => {
                let name = if self.eat("<") { self.until('>')? } else { "" };
                let group = self.output.names.get(name).ok_or_else(|| self.invalid("\\k names no group"))?;
                self.back_reference(*group);
            }
            first @ '1'..='9' => {
                let mut group = first as usize - '0' as usize;
                // Further digits count only while they name a group.
                while let Some(digit) = self.rest.chars().next().and_then(|digit| digit.to_digit(10))
                    && group * 10 + digit as usize <= self.output.groups
                {
                    (group, self.rest) = (group * 10 + digit as usize, &self.rest[1..]);
                }
                self.back_reference(group);
            }
            other => match self.escaped(other)? {
                Escape::Character(code) => self.emit_class(&self.folded(between(code, code))),
                Escape::Class(class) => self.emit_class(&class),
            },
        }
        Ok(())
    }

    fn back_reference(&mut self, group: usize) {
        match group <= self.output.groups || self.rest.contains('(') {
            true => self.emit_backtracking(&format!("(?{}:\\{group})", if self.flags.ignores_case { "i" } else { "" })),
            false => self.emit_class(&ClassUnicode::empty()),
        }
    }

    fn digits(&mut self, count: usize, base: u32) -> Option<u32> {
        let (digits, rest) = self.rest.split_at_checked(count).filter(|(digits, _)| !digits.starts_with('+'))?;
        u32::from_str_radix(digits, base).ok().inspect(|_| self.rest = rest)
    }

    /// The escapes that may also stand in a class.
    fn escaped(&mut self, letter: char) -> Result<Escape> {
        let code = match letter {
            'd' | 'D' | 's' | 'S' | 'w' | 'W' | 'h' | 'H' | 'v' | 'V' | 'p' | 'P' => {
                let mut class = match letter.to_ascii_lowercase() {
                    'p' => self.property().map(|class| self.folded(class))?,
                    short => classes::short(short, self.flags.unicode_classes),
                };
                if letter.is_ascii_uppercase() {
                    class.negate();
                }
                return Ok(Escape::Class(class));
            }
            'N' => return Err(self.unsupported("characters by name")),
            '0' => {
                let longest = if self.rest.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
                (1..=longest).rev().find_map(|count| self.digits(count, 8))
            }
            'x' if self.eat("{") => {
                u32::from_str_radix(self.until('}')?, 16).ok().filter(|&code| code <= char::MAX.into())
            }
            'x' => self.digits(2, 16),
            'u' => self.digits(4, 16).map(|unit| self.with_low_surrogate(unit)),
            'c' => self.next().map(|control| u32::from(control) ^ 64),
            _ if letter.is_ascii_alphanumeric() => "tnrfae"
                .chars()
                .zip("\t\n\r\x0c\x07\x1b".chars())
                .find(|(name, _)| *name == letter)
                .map(|(_, control)| control.into()),
            symbol => Some(symbol.into()),
        };
        code.map(Escape::Character).ok_or_else(|| self.invalid(&format!("the escape \\{letter} is wrong")))
    }

    fn with_low_surrogate(&mut self, high: u32) -> u32 {
        let before = self.rest;
        match ((0xd800..0xdc00).contains(&high) && self.eat("\\u")).then(|| self.digits(4, 16)) {
            Some(Some(low @ 0xdc00..0xe000)) => 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00),
            _ => {
                self.rest = before;
                high
            }
        }
    }

    fn property(&mut self) -> Result<ClassUnicode> {
        let name = if self.eat("{") { self.until('}')?.to_owned() } else { self.next().into_iter().collect() };
        classes::property(&name, self.flags.unicode_classes).ok_or_else(|| {
            match ["In", "blk=", "block=", "java"].iter().any(|start| name.starts_with(start)) {
                true => self.unsupported(&format!("the class {name}")),
                false => self.invalid(&format!("there is no class {name}")),
            }
        })
    }

    /// Reads up to the closing bracket. A `^` at the start negates the whole.
    fn class(&mut self, depth: usize) -> Result<ClassUnicode> {
        if depth > MAX_CLASS_DEPTH {
            return Err(self.unsupported("classes nested this deep"));
        }
        let is_negated = self.eat("^");
        let (mut operands, mut members) = (Vec::new(), Vec::new());
        loop {
            let is_first = operands.is_empty() && members.is_empty();
            let member = match self.next_token().ok_or_else(|| self.invalid("a class is not closed"))? {
                ']' if !is_first => break,
                '[' => self.class(depth + 1)?,
                '&' if self.eat("&") => {
                    operands.push(std::mem::take(&mut members));
                    continue;
                }
                first => self.range(first)?,
            };
            members.push(member);
        }
        let unions = operands.iter().chain([&members]).filter(|members| !members.is_empty());
        let unions = unions.map(|members| ClassUnicode::new(members.iter().flat_map(ClassUnicode::iter).copied()));
        let intersect = |mut all: ClassUnicode, next| {
            all.intersect(&next);
            all
        };
        let mut class = unions.reduce(intersect).ok_or_else(|| self.invalid("a class is empty"))?;
        if is_negated {
            class.negate();
        }
        Ok(class)
    }

    fn class_member(&mut self, character: Option<char>) -> Result<Escape> {
        match (character, character.filter(|&c| c == '\\').and_then(|_| self.next())) {
            (_, Some(letter)) => self.escaped(letter),
            (Some(character), None) => Ok(Escape::Character(character.into())),
            (None, None) => Err(self.invalid("a class is not closed")),
        }
    }

    fn range(&mut self, first: char) -> Result<ClassUnicode> {
        let low = match self.class_member(Some(first))? {
            Escape::Character(low) => low,
            Escape::Class(class) => return Ok(class),
        };
        if self.rest.starts_with("-]") || self.rest.starts_with("-[") || !self.eat("-") {
            return Ok(self.folded(between(low, low)));
        }
        let last = self.next_token();
        match self.class_member(last)? {
            Escape::Character(high) if high >= low => Ok(self.folded(between(low, high))),
            _ => Err(self.invalid("a range of characters is wrong")),
        }
    }
}
