//! Functions that look for one string in another.

use std::ops::Range;

use arrow::array::ArrayRef;
use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Result};
use memchr::memmem::{self, Finder};

use super::string::{byte_offset, count_characters};
use crate::call::Behaviour::{Failing, HandlesNulls, Total};
use crate::call::{int, nullable, string};
use crate::coercion::{BINARY, INT, Param, STRING};
use crate::collation::Matcher;
use crate::kernel::Invocation;
use crate::registry::Registry;

pub const INVALID_INDEX_OF_ZERO: Condition = Condition::new("INVALID_INDEX_OF_ZERO", "22003", Runtime);
const INVALID_OCCURRENCE: Condition = Condition::new("INVALID_PARAMETER_VALUE.OCCURRENCE", "22023", Runtime);

pub fn register(registry: &mut Registry) {
    registry.rule("contains startswith endswith", 2..=2, |call| {
        let (name, is_binary) = (call.name, call.types().all(|given| *given == T::Binary));
        let test = call.expecting(&[if is_binary { BINARY } else { STRING }])?.finish(name, T::Boolean, Total);
        Ok(if is_binary { nullable(test) } else { test })
    });
    registry.kernel("startswith", |call| match Matcher::of(&call.types[0])? {
        Some(matcher) => call.map(|(text, part): (&str, &str)| matcher.starts_with(text, part)),
        None => call
            .map(|(text, part): (&[u8], &[u8])| text.len() >= part.len() && text.iter().zip(part).all(|(a, b)| a == b)),
    });
    registry.kernel("endswith", |call| match Matcher::of(&call.types[0])? {
        Some(matcher) => call.map(|(text, part): (&str, &str)| matcher.ends_with(text, part)),
        None => call.map(|(text, part): (&[u8], &[u8])| text.ends_with(part)),
    });
    registry.kernel("contains", |call| {
        let search = Search::new(call, 1)?;
        match call.types[0] {
            T::Binary => call.map(|(bytes, part): (&[u8], &[u8])| search.find_bytes(bytes, part).is_some()),
            _ => call.map(|(text, part): (&str, &str)| search.find(text, search.trimmed(part), 0).is_some()),
        }
    });

    registry.rule("instr", 2..=4, |call| {
        let behaviour = if call.args.len() == 4 { Failing } else { Total };
        let call = call.expecting(&[STRING, STRING, Param::Optional(int(1)), Param::Optional(int(1))])?;
        Ok(call.finish("instr", T::Int, behaviour))
    });
    registry.kernel("instr", |call| {
        let search = Search::new(call, 1)?;
        call.try_map(|(text, part, start, occurrence): (&str, &str, i32, i32)| match occurrence {
            1.. => Ok(Some(search.position(text, part, start, occurrence as usize - 1))),
            _ => Err(INVALID_OCCURRENCE
                .error(format!("Occurrences are counted from 1, so there is no number {occurrence}."))),
        })
    });
    registry.rule("locate position", 2..=3, |call| {
        let call = call.expecting(&[STRING, STRING, Param::Optional(int(1))])?;
        let nullable = call.args[..2].iter().any(|arg| arg.nullable);
        Ok(call.finish("locate", T::Int, HandlesNulls { nullable, fallible: false }))
    });
    registry.kernel("locate", |call| {
        let (parts, texts, starts) = (call.reader::<&str>(0)?, call.reader::<&str>(1)?, call.reader::<i32>(2)?);
        let search = Search::new(call, 0)?;
        call.generate(|row| {
            let Some(start) = starts.get(row) else { return Ok(Some(0)) };
            let locate = |(part, text)| if start > 0 { search.position(text, part, start, 0) } else { 0 };
            Ok(parts.get(row).zip(texts.get(row)).map(locate))
        })
    });

    registry.function("replace", (&[STRING, STRING, Param::Optional(string(""))], T::String), Total, replace);
    registry.function("substring_index", (&[STRING, STRING, INT], T::String), Total, substring_index);
    registry.rule("split_part", 3..=3, |call| {
        Ok(nullable(call.expecting(&[STRING, STRING, INT])?.finish("split_part", T::String, Failing)))
    });
    registry.kernel("split_part", split_part);
    registry.function("find_in_set", (&[STRING, STRING], T::Int), Total, |call| {
        let matcher = Matcher::of(&call.types[0])?;
        call.map(|(item, set): (&str, &str)| {
            let is_item =
                |member: &str| matcher.as_ref().map_or(member == item, |matcher| matcher.equals(member, item));
            set.split(',').position(is_item).map_or(0, |index| index as i32 + 1)
        })
    });
}

/// Finds a part of a text, by bytes or under the arguments' collation.
struct Search<'a> {
    /// Made once, if all rows look for the same part.
    finder: Option<Finder<'a>>,
    matcher: Option<Matcher>,
}

impl<'a> Search<'a> {
    fn new(call: &Invocation<'a>, part: usize) -> Result<Self> {
        Ok(Self { finder: call.constant::<&[u8]>(part)?.map(Finder::new), matcher: Matcher::of(&call.types[0])? })
    }

    #[inline]
    fn trimmed<'t>(&self, part: &'t str) -> &'t str {
        self.matcher.as_ref().map_or(part, |matcher| matcher.trimmed(part))
    }

    #[inline]
    fn find_bytes(&self, bytes: &[u8], part: &[u8]) -> Option<usize> {
        match (part, &self.finder) {
            (&[only], _) if bytes.len() < 16 => bytes.iter().position(|&byte| byte == only),
            (_, Some(finder)) => finder.find(bytes),
            (_, None) => memmem::find(bytes, part),
        }
    }

    /// The first match that starts at or after `from`.
    #[inline]
    fn find(&self, text: &str, part: &str, from: usize) -> Option<Range<usize>> {
        if let Some(matcher) = &self.matcher {
            return matcher.find(text, part, from);
        }
        let start = from + self.find_bytes(text.as_bytes().get(from..)?, part.as_bytes())?;
        Some(start..start + part.len())
    }

    /// The last match that starts before `limit`.
    fn find_last(&self, text: &str, part: &str, limit: usize) -> Option<Range<usize>> {
        if let Some(matcher) = &self.matcher {
            return matcher.find_last(text, part, limit);
        }
        let searched = &text.as_bytes()[..text.len().min(limit + part.len() - 1)];
        let start = match part.as_bytes() {
            &[only] => memchr::memrchr(only, searched),
            part => memmem::rfind(searched, part),
        }?;
        Some(start..start + part.len())
    }

    /// The match after `skipped` others, which it may overlap, searching forward or back from `at`.
    #[inline]
    fn find_nth(&self, text: &str, part: &str, at: usize, skipped: usize, forward: bool) -> Option<Range<usize>> {
        let step = |at| if forward { self.find(text, part, at) } else { self.find_last(text, part, at) };
        (0..skipped).try_fold(step(at)?, |found, _| step(found.start + usize::from(forward)))
    }

    /// In characters from 1, or 0 for no match. A negative `start` counts from the end and searches back.
    #[inline]
    fn position(&self, text: &str, part: &str, start: i32, skipped: usize) -> i32 {
        let part = self.trimmed(part);
        let at = match start {
            _ if part.is_empty() => return 1,
            0 => return 0,
            1.. => start as usize - 1,
            _ => (count_characters(text) + 1).saturating_sub(start.unsigned_abs() as usize),
        };
        let found = self.find_nth(text, part, byte_offset(text, at), skipped, start > 0);
        found.map_or(0, |found| count_characters(&text[..found.start]) as i32 + 1)
    }

    /// The pieces between the matches.
    fn split<'t>(&self, text: &'t str, part: &str) -> impl Iterator<Item = &'t str> {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let start = next?;
            let found = if part.is_empty() { None } else { self.find(text, part, start) };
            next = found.as_ref().map(|found| found.end);
            Some(&text[start..found.map_or(text.len(), |found| found.start)])
        })
    }
}

fn replace(call: &Invocation) -> Result<ArrayRef> {
    let search = Search::new(call, 1)?;
    call.try_write(|(text, from, to): (&str, &str, &str), output| {
        for (index, piece) in search.split(text, from).enumerate() {
            if index > 0 {
                call.reserve(to.len().saturating_sub(from.len()))?;
                output.push_str(to);
            }
            output.push_str(piece);
        }
        Ok(Some(()))
    })
}

fn substring_index(call: &Invocation) -> Result<ArrayRef> {
    let search = Search::new(call, 1)?;
    call.slice(|(text, delimiter, count): (&str, &str, i32)| {
        let (delimiter, skipped) = (search.trimmed(delimiter), (count.unsigned_abs() as usize).saturating_sub(1));
        Ok(Some(match count {
            _ if count == 0 || delimiter.is_empty() => "",
            1.. => search.find_nth(text, delimiter, 0, skipped, true).map_or(text, |found| &text[..found.start]),
            _ => search.find_nth(text, delimiter, text.len(), skipped, false).map_or(text, |found| &text[found.end..]),
        }))
    })
}

fn split_part(call: &Invocation) -> Result<ArrayRef> {
    let search = Search::new(call, 1)?;
    call.slice(|(text, delimiter, number): (&str, &str, i32)| {
        let pieces = || search.split(text, search.trimmed(delimiter));
        let index = match number {
            0 => return Err(INVALID_INDEX_OF_ZERO.error("Parts are counted from 1, or backwards from -1.")),
            1.. => Some(number as usize - 1),
            _ => pieces().count().checked_sub(number.unsigned_abs() as usize),
        };
        Ok(Some(index.and_then(|index| pieces().nth(index)).unwrap_or("")))
    })
}
