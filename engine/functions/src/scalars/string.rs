//! Functions that measure strings and binary values, or take parts of them.

use std::ops::Range;

use arrow::array::ArrayRef;
use fulmen_common::{DataType as T, Result};
use fulmen_plan::Expr;

use crate::call::Behaviour::{self, Partial, Total};
use crate::call::{Call, int, string};
use crate::coercion::{INT, Param, STRING, STRING_OR_BINARY};
use crate::collation;
use crate::kernel::Invocation;
use crate::registry::Registry;

pub fn register(registry: &mut Registry) {
    registry.function(
        "length len char_length character_length",
        (&[STRING_OR_BINARY], T::Int),
        Total,
        |call| match call.types[0] {
            T::Binary => call.map(|bytes: &[u8]| bytes.len() as i32),
            _ => call.map(|text: &str| count_characters(text) as i32),
        },
    );
    for (name, factor) in [("octet_length", 1), ("bit_length", 8)] {
        registry.function(name, (&[STRING_OR_BINARY], T::Int), Total, move |call| {
            call.map(|bytes: &[u8]| (bytes.len() * factor) as i32)
        });
    }
    registry.function("ascii", (&[STRING], T::Int), Total, |call| {
        call.map(|text: &str| text.chars().next().map_or(0, |first| first as i32))
    });

    registry.rule("substring substr", 2..=3, |call| {
        let call = call.expecting(&[STRING_OR_BINARY, INT, Param::Optional(int(i32::MAX))])?;
        Ok(like_first_argument(call, "substring", Total))
    });
    registry.kernel("substring", |call| match call.result {
        T::Binary => {
            call.map(|(bytes, position, length): (&[u8], i32, i32)| &bytes[span(bytes.len(), position, length)])
        }
        _ => call.slice(|(text, position, length): (&str, i32, i32)| Ok(Some(substring(text, position, length)))),
    });
    registry.rule("left", 2..=2, |call| {
        let mut call = call.expecting(&[STRING_OR_BINARY, INT])?;
        call.args.insert(1, int(1));
        Ok(like_first_argument(call, "substring", Total))
    });
    registry.function("right", (&[STRING, INT], T::String), Partial, |call| {
        call.slice(|(text, length): (&str, i32)| {
            Ok(Some(if length > 0 { substring(text, -length, i32::MAX) } else { "" }))
        })
    });

    // The kernels take the text first, whereas SQL's two-argument forms take the characters first.
    for (name, ends) in [("trim", [true, true]), ("ltrim", [true, false]), ("rtrim", [false, true])] {
        registry.rule(name, 1..=2, move |mut call| {
            call.args.reverse();
            trim(call, name)
        });
        registry.kernel(name, move |call| trim_kernel(call, ends));
    }
    registry.rule("btrim", 1..=2, |call| trim(call, "trim"));
}

pub fn like_first_argument(call: Call, kernel: &str, behaviour: Behaviour) -> Expr {
    let result = call.data_type(0).clone();
    call.finish(kernel, result, behaviour)
}

#[inline]
pub fn count_characters(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

/// The offset of the character after the first `characters`, or the text's length if it has no more.
#[inline]
pub fn byte_offset(text: &str, characters: usize) -> usize {
    match text.as_bytes().get(..characters) {
        None => text.len(),
        Some(start) if start.is_ascii() => characters,
        Some(_) => text.char_indices().nth(characters).map_or(text.len(), |(offset, _)| offset),
    }
}

/// The part of `0..total` that starts at a position counted from 1, or from the end if negative.
#[inline]
pub fn span(total: usize, position: i32, length: i32) -> Range<usize> {
    let start = if position < 0 { total as i64 + i64::from(position) } else { (i64::from(position) - 1).max(0) };
    let end = (start + i64::from(length)).clamp(0, total as i64);
    start.clamp(0, end) as usize..end as usize
}

#[inline]
pub fn substring(text: &str, position: i32, length: i32) -> &str {
    let span = span(if position < 0 { count_characters(text) } else { text.len() }, position, length);
    let rest = &text[byte_offset(text, span.start)..];
    &rest[..byte_offset(rest, span.len())]
}

fn trim(call: Call, kernel: &str) -> Result<Expr> {
    Ok(call.expecting(&[STRING, Param::Optional(string(" "))])?.finish(kernel, T::String, Total))
}

fn trim_kernel(call: &Invocation, [at_start, at_end]: [bool; 2]) -> Result<ArrayRef> {
    if call.types[0].has_collations() {
        return collation::trim(call, [at_start, at_end]);
    }
    call.slice(|(text, characters): (&str, &str)| {
        if let &[only] = characters.as_bytes() {
            let is_kept = |byte: u8| byte != only;
            let end = if at_end { text.bytes().rposition(is_kept).map_or(0, |last| last + 1) } else { text.len() };
            let start = if at_start { text.bytes().take(end).position(is_kept).unwrap_or(end) } else { 0 };
            return Ok(Some(&text[start..end]));
        }
        let unwanted = |character: char| characters.chars().any(|listed| listed == character);
        let text = if at_start { text.trim_start_matches(unwanted) } else { text };
        Ok(Some(if at_end { text.trim_end_matches(unwanted) } else { text }))
    })
}
