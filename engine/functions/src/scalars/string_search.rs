//! Functions that look for one string in another.

use std::borrow::Cow;

use datafusion::functions::string::levenshtein;
use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Error};

use crate::call::Behaviour::{Failing, HandlesNulls, Total};
use crate::call::{int, string};
use crate::coercion::{BINARY, INT, Param, STRING};
use crate::registry::Registry;

pub const INVALID_INDEX_OF_ZERO: Condition = Condition::new("INVALID_INDEX_OF_ZERO", "22003", Runtime);

pub fn register(registry: &mut Registry) {
    registry.rule("contains startswith endswith", 2..=2, |call| {
        let (name, param) = (call.name, if call.types().all(|given| *given == T::Binary) { BINARY } else { STRING });
        Ok(call.expecting(&[param])?.finish(name, T::Boolean, Total))
    });
    registry.kernel("startswith", |call| call.map(|(text, part): (&[u8], &[u8])| text.starts_with(part)));
    registry.kernel("endswith", |call| call.map(|(text, part): (&[u8], &[u8])| text.ends_with(part)));
    registry
        .kernel("contains", |call| call.map(|(text, part): (&[u8], &[u8])| memchr::memmem::find(text, part).is_some()));

    registry.rule("instr", 2..=4, |mut call| {
        if call.args.len() > 2 {
            return Err(Error::unsupported("`instr` with a start or an occurrence"));
        }
        call.args.reverse();
        call.typer.call("locate", call.args)
    });
    registry.rule("locate position", 2..=3, |call| {
        let mut call = call.expecting(&[STRING, STRING, Param::Optional(int(1))])?;
        let nullable = call.args[..2].iter().any(|arg| arg.nullable);
        call.args.rotate_right(1);
        Ok(call.finish("locate", T::Int, HandlesNulls { nullable, fallible: false }))
    });
    registry.kernel("locate", |call| {
        let (start, part, text) = (call.reader::<i32>(0)?, call.reader::<&str>(1)?, call.reader::<&str>(2)?);
        call.generate(|row| {
            let Some(start) = start.get(row) else { return Ok(Some(0)) };
            Ok(part.get(row).zip(text.get(row)).map(|(part, text)| locate(part, text, start).unwrap_or(0)))
        })
    });

    registry.function("replace", (&[STRING, STRING, Param::Optional(string(""))], T::String), Total, |call| {
        call.map(|(text, from, to): (&str, &str, &str)| match from {
            "" => Cow::Borrowed(text),
            _ => text.replace(from, to).into(),
        })
    });
    registry.function("translate", (&[STRING, STRING, STRING], T::String), Total, |call| {
        call.map(|(text, from, to): (&str, &str, &str)| {
            let translate =
                |c| from.chars().position(|listed| listed == c).map_or(Some(c), |index| to.chars().nth(index));
            text.chars().filter_map(translate).collect::<String>()
        })
    });
    registry.function("substring_index", (&[STRING, STRING, INT], T::String), Total, |call| {
        call.map(|(text, delimiter, count): (&str, &str, i32)| {
            let nth = (count.unsigned_abs() as usize).saturating_sub(1);
            // Occurrences may overlap.
            let mut starts = text.char_indices().map(|(at, _)| at).filter(|&at| text[at..].starts_with(delimiter));
            match count {
                _ if count == 0 || delimiter.is_empty() => "",
                1.. => starts.nth(nth).map_or(text, |at| &text[..at]),
                _ => starts.nth_back(nth).map_or(text, |at| &text[at + delimiter.len()..]),
            }
        })
    });
    registry.function("split_part", (&[STRING, STRING, INT], T::String), Failing, |call| {
        call.try_map(|(text, delimiter, number): (&str, &str, i32)| {
            let parts: Vec<_> = if delimiter.is_empty() { vec![text] } else { text.split(delimiter).collect() };
            let index = match number {
                0 => return Err(INVALID_INDEX_OF_ZERO.error("Parts are counted from 1, or backwards from -1.")),
                1.. => Some(number as usize - 1),
                _ => parts.len().checked_sub(number.unsigned_abs() as usize),
            };
            Ok(Some(index.and_then(|index| parts.get(index).copied()).unwrap_or("")))
        })
    });
    registry.function("find_in_set", (&[STRING, STRING], T::Int), Total, |call| {
        call.map(|(item, set): (&str, &str)| {
            set.split(',').position(|member| member == item).map_or(0, |i| i as i32 + 1)
        })
    });
    registry.rule("levenshtein", 2..=3, |call| match call.args.len() {
        2 => Ok(call.expecting(&[STRING])?.finish("levenshtein", T::Int, Total)),
        _ => Err(Error::unsupported("`levenshtein` with a threshold")),
    });
    registry.kernel("levenshtein", |call| call.delegate(&levenshtein()));
}

/// The position of the first occurrence at or after `start`, in characters from 1.
fn locate(part: &str, text: &str, start: i32) -> Option<i32> {
    let skipped = usize::try_from(start).ok()?.checked_sub(1)?;
    if part.is_empty() {
        return Some(1);
    }
    let rest = &text[text.char_indices().nth(skipped)?.0..];
    Some(start + rest[..rest.find(part)?].chars().count() as i32)
}
