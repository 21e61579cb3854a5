//! Searching, trimming and translating strings under a collation.

use std::cell::RefCell;
use std::ops::Range;

use arrow::array::ArrayRef;
use fulmen_common::collation::Order;
use fulmen_common::{Collation, DataType as T, Error, Result};
use fulmen_plan::kernels::Bytes;
use unicode_segmentation::{GraphemeCursor, UnicodeSegmentation};

use super::keys::Keys;
use crate::kernel::Invocation;

/// One letter may equal several, as ß equals ss, so a match may be this many times as long as what is looked for.
const MAX_EXPANSION: usize = 4;

/// Finds the parts of a text that equal another text.
pub struct Matcher {
    keys: Keys,
    scratch: RefCell<[Bytes; 2]>,
}

impl Matcher {
    /// `None` for a type that is compared by its bytes.
    pub fn of(data_type: &T) -> Result<Option<Self>> {
        let T::Collated(name) = data_type else { return Ok(None) };
        Ok(Some(Self { keys: Keys::new(Collation::parse(name)?)?, scratch: RefCell::default() }))
    }

    pub fn trimmed<'t>(&self, text: &'t str) -> &'t str {
        if self.keys.collation.trims { text.trim_end_matches(' ') } else { text }
    }

    pub fn equals(&self, left: &str, right: &str) -> bool {
        self.is_same(self.trimmed(left), self.trimmed(right))
    }

    fn is_same(&self, left: &str, right: &str) -> bool {
        match (&self.keys.collator, self.keys.collation.order) {
            (Some(collator), _) => collator.compare(left, right).is_eq(),
            (_, Order::Binary) => left == right,
            _ if left.is_ascii() && right.is_ascii() => left.eq_ignore_ascii_case(right),
            _ => {
                let keys = &mut *self.scratch.borrow_mut();
                for (key, text) in keys.iter_mut().zip([left, right]) {
                    key.clear();
                    self.keys.write_untrimmed(text, key);
                }
                *keys[0] == *keys[1]
            }
        }
    }

    /// Where matches may start: at each character, or for ICU at each letter with its accents.
    fn starts<'t>(&self, text: &'t str) -> Box<dyn DoubleEndedIterator<Item = usize> + 't> {
        match self.keys.collator {
            Some(_) if !text.is_ascii() => Box::new(text.grapheme_indices(true).map(|(start, _)| start)),
            _ => Box::new(text.char_indices().map(|(start, _)| start)),
        }
    }

    /// The length of the shortest start of the text that equals `part`.
    fn prefix(&self, text: &str, part: &str) -> Option<usize> {
        let head =
            text.get(..part.len()).filter(|head| self.keys.collator.is_none() && head.is_ascii() && part.is_ascii());
        if part.is_empty() || head.is_some() {
            return self.is_same(head.unwrap_or(""), part).then_some(part.len());
        }
        let text = &text[..text.ceil_char_boundary(part.len() * MAX_EXPANSION * 2 + 32)];
        if text.is_empty() || self.starts_with_ignored(text) {
            return None;
        }
        let ends = self.starts(text).skip(1).chain([text.len()]);
        ends.take(part.len() * MAX_EXPANSION).find(|&end| self.is_same(&text[..end], part))
    }

    /// No match starts at what the collation ignores, such as an accent without a letter.
    fn starts_with_ignored(&self, text: &str) -> bool {
        self.keys.collator.is_some()
            && !text.starts_with(|first: char| first.is_ascii_graphic() || first == ' ')
            && text.graphemes(true).next().is_some_and(|first| self.is_same(first, ""))
    }

    fn match_at(&self, text: &str, part: &str, start: usize) -> Option<Range<usize>> {
        self.prefix(&text[start..], part).map(|length| start..start + length)
    }

    /// The first match that starts at or after `from`.
    pub fn find(&self, text: &str, part: &str, from: usize) -> Option<Range<usize>> {
        let mut from = text.ceil_char_boundary(from);
        if self.keys.collator.is_some() {
            let mut cursor = GraphemeCursor::new(from, text.len(), true);
            if cursor.is_boundary(text, 0) == Ok(false) {
                from = cursor.next_boundary(text, 0).ok().flatten().unwrap_or(text.len());
            }
        }
        self.starts(&text[from..]).chain([text.len() - from]).find_map(|start| self.match_at(text, part, from + start))
    }

    /// The last match that starts before `limit`.
    pub fn find_last(&self, text: &str, part: &str, limit: usize) -> Option<Range<usize>> {
        self.starts(&text[..limit]).rev().find_map(|start| self.match_at(text, part, start))
    }

    pub fn starts_with(&self, text: &str, part: &str) -> bool {
        self.prefix(self.trimmed(text), self.trimmed(part)).is_some()
    }

    pub fn ends_with(&self, text: &str, part: &str) -> bool {
        let (text, part) = (self.trimmed(text), self.trimmed(part));
        part.is_empty()
            || self
                .starts(text)
                .rev()
                .take(part.len() * MAX_EXPANSION)
                .any(|start| self.is_same(&text[start..], part) && !self.starts_with_ignored(&text[start..]))
    }

    /// If `İ` is listed, Spark reads past an `i` or a dot for its other half, and forgets a last character read so.
    fn forgets(&self, rest: &str, listed: &str) -> bool {
        self.keys.collator.is_none()
            && self.keys.collation.order != Order::Binary
            && rest.chars().nth(1).is_none()
            && listed.contains('İ')
    }

    /// The text's first or last letter, and its two first or last letters. For ICU, a letter includes its accents.
    fn edges<'t>(&self, text: &'t str, at_start: bool) -> [&'t str; 2] {
        let length = |text: &str| match (self.keys.collator.is_some(), at_start) {
            (true, true) => text.graphemes(true).next().map_or(0, str::len),
            (true, false) => text.graphemes(true).next_back().map_or(0, str::len),
            (false, true) => text.chars().next().map_or(0, char::len_utf8),
            (false, false) => text.chars().next_back().map_or(0, char::len_utf8),
        };
        let one = length(text);
        match at_start {
            true => [&text[..one], &text[..one + length(&text[one..])]],
            false => {
                let rest = &text[..text.len() - one];
                [&text[rest.len()..], &text[rest.len() - length(rest)..]]
            }
        }
    }

    /// Which of the listed characters the text's first or last two letters equal, or else its first or last one; and
    /// how many bytes those take.
    fn listed_at_edge(&self, text: &str, listed: &str, at_start: bool) -> Option<(usize, usize)> {
        let mut units = self.edges(text, at_start).into_iter().rev().filter(|unit| !unit.is_empty());
        units.find_map(|unit| {
            let equal =
                listed.chars().enumerate().filter(|(_, each)| self.is_same(unit, each.encode_utf8(&mut [0; 4])));
            // Of several, Spark takes the first in a hash table of the characters.
            let slots = (listed.chars().count() * 4).div_ceil(3).next_power_of_two().max(16);
            let (position, _) = equal.min_by_key(|&(_, each)| each as usize % slots)?;
            (!self.starts_with_ignored(unit)).then_some((position, unit.len()))
        })
    }
}

fn matcher(call: &Invocation) -> Result<Matcher> {
    Matcher::of(&call.types[0])?.ok_or_else(|| Error::internal("The string has no collation"))
}

/// Under `RTRIM`, spaces at the end that are not to be trimmed stay, and hide nothing before them.
pub fn trim(call: &Invocation, [at_start, at_end]: [bool; 2]) -> Result<ArrayRef> {
    let matcher = matcher(call)?;
    call.write(|(mut text, listed): (&str, &str), output| {
        while at_start && let Some((_, length)) = matcher.listed_at_edge(text, listed, true) {
            let (unit, rest) = text.split_at(length);
            text = rest;
            if unit.eq_ignore_ascii_case("i") && matcher.forgets(rest, listed) {
                break;
            }
        }
        let (mut text, spaces) =
            text.split_at(if listed.contains(' ') { text.len() } else { matcher.trimmed(text).len() });
        while at_end && let Some((_, length)) = matcher.listed_at_edge(text, listed, false) {
            let (rest, unit) = text.split_at(text.len() - length);
            text = rest;
            if unit == "\u{307}" && matcher.forgets(rest, listed) {
                break;
            }
        }
        output.push_str(text);
        output.push_str(spaces);
    })
}

pub fn translate(call: &Invocation) -> Result<ArrayRef> {
    let matcher = matcher(call)?;
    call.write(|(mut text, from, to): (&str, &str, &str), output| {
        while !text.is_empty() {
            let found = matcher.listed_at_edge(text, from, true);
            let (unit, rest) =
                text.split_at(found.map_or_else(|| matcher.edges(text, true)[0].len(), |(_, length)| length));
            match found {
                Some((at, _)) => to.chars().nth(at).into_iter().for_each(|character| output.push_char(character)),
                None => output.push_str(unit),
            }
            if unit == "i" && matcher.forgets(rest, from) {
                return output.push_str(rest);
            }
            text = rest;
        }
    })
}
