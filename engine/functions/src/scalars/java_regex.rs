//! Java's regular expressions on the `regex` crate. What that cannot express is refused.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, Error, Result};
use regex::Regex;

const INVALID_PATTERN: Condition = Condition::new("INVALID_PARAMETER_VALUE.PATTERN", "22023", Runtime);
const MAX_CACHED_PATTERNS: usize = 64;
/// Starts every pattern, so that a carriage return ends a line as it does in Java.
pub const FLAGS: &str = "(?R)";
const POSIX_CLASSES: &str = "Alnum Alpha ASCII Blank Cntrl Digit Graph Lower Print Punct Space Upper XDigit";

/// Java's `$` also matches before a line break that ends the text. That takes another pattern for such texts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    NoLineBreak,
    OnlyLineBreak,
    LastOfSeveralLineBreaks,
}

/// The expression with which to search `text`.
pub fn compiled(pattern: &str, text: &str) -> Result<Rc<Regex>> {
    thread_local! {
        static CACHES: RefCell<[HashMap<String, Rc<Regex>>; 3]> = RefCell::default();
    }
    let ending = match text.strip_suffix("\r\n").or(text.strip_suffix(['\r', '\n'])) {
        None => Ending::NoLineBreak,
        Some(rest) if rest.contains(['\r', '\n']) => Ending::LastOfSeveralLineBreaks,
        Some(_) => Ending::OnlyLineBreak,
    };
    CACHES.with_borrow_mut(|caches| {
        let cache = &mut caches[ending as usize];
        if let Some(regex) = cache.get(pattern) {
            return Ok(regex.clone());
        }
        let invalid = |error| INVALID_PATTERN.error(format!("'{pattern}' is not a valid regular expression: {error}"));
        let regex = Rc::new(Regex::new(&Translation::of(pattern, ending)?).map_err(invalid)?);
        if cache.len() == MAX_CACHED_PATTERNS {
            cache.clear();
        }
        cache.insert(pattern.to_owned(), regex.clone());
        Ok(regex)
    })
}

struct Translation<'a> {
    pattern: &'a str,
    rest: &'a str,
    output: String,
    class_depth: usize,
    /// The flags in force in each enclosing group, and in the current one.
    outer_flags: Vec<String>,
    flags: String,
}

impl<'a> Translation<'a> {
    fn of(pattern: &'a str, ending: Ending) -> Result<String> {
        let (output, outer_flags, flags) = (FLAGS.to_owned(), Vec::new(), String::new());
        let mut translation = Self { pattern, rest: pattern, output, class_depth: 0, outer_flags, flags };
        while let Some(character) = translation.next() {
            translation.character(character, ending)?;
        }
        Ok(translation.output)
    }

    fn next(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        characters.next().inspect(|_| self.rest = characters.as_str())
    }

    fn unsupported(&self, what: &str) -> Result<()> {
        Err(Error::unsupported(format_args!("{what} in the regular expression '{}'", self.pattern)))
    }

    fn character(&mut self, character: char, ending: Ending) -> Result<()> {
        let in_class = self.class_depth > 0;
        match character {
            '\\' => return self.escape(),
            '(' if !in_class => return self.group(),
            '*' | '+' | '?' | '}' if !in_class && self.rest.starts_with('+') => {
                return self.unsupported("possessive quantifiers");
            }
            '$' if !in_class && !self.flags.contains('m') && ending != Ending::NoLineBreak => {
                if ending == Ending::LastOfSeveralLineBreaks {
                    return self.unsupported("searching several lines that end in a line break for `$`");
                }
                self.output += "(?m:$)";
                return Ok(());
            }
            '-' if in_class && self.output.ends_with(":]]") => return self.literal(character),
            _ if character == '~' || !character.is_ascii() => return self.literal(character),
            ')' if !in_class => self.flags = self.outer_flags.pop().unwrap_or_default(),
            '[' => self.class_depth += 1,
            ']' => self.class_depth = self.class_depth.saturating_sub(1),
            _ => {}
        }
        self.output.push(character);
        Ok(())
    }

    /// Without the flag `u`, Java ignores the case of ASCII letters only.
    fn literal(&mut self, character: char) -> Result<()> {
        let has_case = !character.is_ascii() && (character.is_lowercase() || character.is_uppercase());
        let keeps_case = has_case && self.flags.contains('i') && !self.flags.contains('u');
        let code = format!("\\x{{{:x}}}", u32::from(character));
        match (keeps_case, self.class_depth) {
            (false, _) => self.output += &code,
            (true, 0) => self.output += &format!("(?-i:{code})"),
            (true, _) => return self.unsupported("a class of non-ASCII letters under (?i) without (?u)"),
        }
        Ok(())
    }

    fn group(&mut self) -> Result<()> {
        if ["?=", "?!", "?<=", "?<!", "?>"].iter().any(|start| self.rest.starts_with(start)) {
            return self.unsupported("look-around or atomic groups");
        }
        self.outer_flags.push(self.flags.clone());
        self.output.push('(');
        let header = self.rest.strip_prefix('?').and_then(|rest| rest.split_at_checked(rest.find([':', ')', '<'])?));
        let Some((flags, rest)) = header else { return Ok(()) };
        if flags.contains(['U', 'd', 'c']) {
            return self.unsupported("the flags U, d and c");
        }
        let (set, cleared) = flags.split_once('-').unwrap_or((flags, ""));
        self.flags = self.flags.chars().chain(set.chars()).filter(|&flag| !cleared.contains(flag)).collect();
        if let (Some(outer), true) = (self.outer_flags.last_mut(), rest.starts_with(')')) {
            outer.clone_from(&self.flags);
        }
        // The crate's own `u` is on by default, and means something else.
        let kept = if cleared.replace('u', "").is_empty() { set.to_owned() } else { flags.replace("-u", "-") };
        self.output += &format!("?{kept}");
        self.rest = rest;
        Ok(())
    }

    /// Java's short classes are ASCII, and any symbol may be escaped.
    fn escape(&mut self) -> Result<()> {
        let class =
            |name: &str, negated: bool| format!("[[:{}{}:]]", if negated { "^" } else { "" }, name.to_lowercase());
        let braced = self.rest.get(1..).and_then(|rest| rest.strip_prefix('{')?.split_once('}'));
        let translated = match self.next() {
            Some('Q') => {
                let (quoted, rest) = self.rest.split_once("\\E").unwrap_or((self.rest, ""));
                self.rest = rest;
                return quoted.chars().try_for_each(|character| self.literal(character));
            }
            Some(letter @ ('d' | 'D')) => class("digit", letter == 'D'),
            Some(letter @ ('s' | 'S')) => class("space", letter == 'S'),
            Some(letter @ ('w' | 'W')) => class("word", letter == 'W'),
            Some(letter @ ('p' | 'P' | 'x')) if let Some((name, rest)) = braced => {
                self.rest = rest;
                let is_posix = POSIX_CLASSES.split(' ').any(|known| known == name);
                if is_posix { class(name, letter == 'P') } else { format!("\\{letter}{{{name}}}") }
            }
            Some('1'..='9' | 'k') => return self.unsupported("back references"),
            Some(letter @ ('G' | 'Z' | 'R' | 'h' | 'H' | 'v' | 'V' | 'X' | 'c' | 'e' | '0')) => {
                return self.unsupported(&format!("\\{letter}"));
            }
            Some(letter) if letter.is_ascii_alphabetic() => format!("\\{letter}"),
            Some(symbol) => return self.literal(symbol),
            None => "\\".to_owned(),
        };
        self.output += &translated;
        Ok(())
    }
}
