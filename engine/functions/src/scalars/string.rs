//! Functions that measure, cut, join and convert strings and binary values.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewBuilder};
use datafusion::functions::string as datafusion_string;
use fulmen_common::{DataType as T, Result};
use fulmen_plan::kernels::text::hexadecimal;
use fulmen_plan::{Expr, OrFulmen, Value};

use super::collections;
use crate::call::Behaviour::{self, Failing, HandlesNulls, Partial, Total};
use crate::call::{Call, int, string};
use crate::coercion::{BINARY, INT, LONG, Param, STRING, STRING_OR_BINARY};
use crate::kernel::Invocation;
use crate::registry::{MANY, Registry};

pub fn register(registry: &mut Registry) {
    measures(registry);
    slices(registry);
    joins(registry);
    conversions(registry);
    let masks =
        [("upperChar", "X"), ("lowerChar", "x"), ("digitChar", "n")].map(|(name, mask)| (name, Some(string(mask))));
    registry
        .parameters("mask", &[&[("str", None)], &masks[..], &[("otherChar", Some(Expr::null(T::String)))]].concat());
}

fn measures(registry: &mut Registry) {
    registry.function(
        "length len char_length character_length",
        (&[STRING_OR_BINARY], T::Int),
        Total,
        |call| match call.types[0] {
            T::String => call.map(|text: &str| text.chars().count() as i32),
            _ => call.map(|bytes: &[u8]| bytes.len() as i32),
        },
    );
    for (name, factor) in [("octet_length", 1), ("bit_length", 8)] {
        registry.function(name, (&[STRING_OR_BINARY], T::Int), Total, move |call| {
            call.map(|bytes: &[u8]| (bytes.len() * factor) as i32)
        });
    }
}

fn slices(registry: &mut Registry) {
    registry.rule("substring substr", 2..=3, |call| {
        let call = call.expecting(&[STRING_OR_BINARY, INT, Param::Optional(int(i32::MAX))])?;
        Ok(like_first_argument(call, "substring", Total))
    });
    registry.kernel("substring", |call| match call.result {
        T::String => call.map(|(text, position, length): (&str, i32, i32)| substring(text, position, length)),
        _ => call.map(|(bytes, position, length): (&[u8], i32, i32)| &bytes[span(bytes.len(), position, length)]),
    });
    registry.rule("left", 2..=2, |mut call| {
        let [text, length] = call.take()?;
        call.typer.call("substring", vec![text, int(1), length])
    });
    registry.function("right", (&[STRING, INT], T::String), Total, |call| {
        call.map(|(text, length): (&str, i32)| if length > 0 { substring(text, -length, i32::MAX) } else { "" })
    });
    registry.function("overlay", (&[STRING, STRING, INT, Param::Optional(int(-1))], T::String), Total, |call| {
        call.map(|(text, patch, position, length): (&str, &str, i32, i32)| {
            let length = if length < 0 { patch.chars().count() as i32 } else { length };
            let after = substring(text, position.wrapping_add(length), i32::MAX);
            [substring(text, 1, position.wrapping_sub(1)), patch, after].concat()
        })
    });

    // The kernels take the text first, whereas SQL's two-argument forms take the characters first.
    for (name, start, end) in [("trim", true, true), ("ltrim", true, false), ("rtrim", false, true)] {
        registry.rule(name, 1..=2, move |mut call| {
            call.args.reverse();
            trim(call, name)
        });
        registry.kernel(name, move |call| {
            call.map(|(text, characters): (&str, &str)| {
                let unwanted = |character: char| characters.contains(character);
                let text = if start { text.trim_start_matches(unwanted) } else { text };
                if end { text.trim_end_matches(unwanted) } else { text }
            })
        });
    }
    registry.rule("btrim", 1..=2, |call| trim(call, "trim"));
}

fn joins(registry: &mut Registry) {
    registry.rule("concat ||", 0..=MANY, |call| {
        if call.types().any(|given| matches!(given, T::Array { .. })) {
            return collections::concat(call);
        }
        let all_binary = !call.args.is_empty() && call.types().all(|given| *given == T::Binary);
        let result = if all_binary { T::Binary } else { T::String };
        Ok(call.expecting(&[Param::Is(result.clone())])?.finish("concat", result, Total))
    });
    registry.kernel("concat", concat);

    registry.rule("concat_ws", 1..=MANY, |call| {
        let param = |(index, given): (usize, &T)| match given {
            T::Array { .. } if index > 0 => collections::STRINGS,
            _ => STRING,
        };
        let params: Vec<_> = call.types().enumerate().map(param).collect();
        let mut call = call.expecting(&params)?;
        (1..call.args.len()).for_each(|index| collections::convert_elements(&mut call, index, &T::String));
        let nullable = call.args[0].nullable;
        Ok(call.finish("concat_ws", T::String, HandlesNulls { nullable, fallible: false }))
    });
    registry.kernel("concat_ws", |call| {
        let (separator, parts) = (call.reader::<&str>(0)?, call.readers::<Value>(1)?);
        call.generate(|row| {
            let values: Vec<_> = parts.iter().filter_map(|part| part.get(row)).collect();
            let flat = values.iter().flat_map(|value| match value {
                Value::List(elements) => elements,
                single => std::slice::from_ref(single),
            });
            Ok(separator
                .get(row)
                .map(|separator| flat.filter_map(collections::as_str).collect::<Vec<_>>().join(separator)))
        })
    });

    registry.function("repeat", (&[STRING, INT], T::String), Failing, |call| {
        call.try_map(|(text, times): (&str, i32)| {
            let times = times.max(0) as usize;
            call.reserve(text.len() * times).map(|()| Some(text.repeat(times)))
        })
    });
    registry
        .rule("space", 1..=1, |mut call| call.take().and_then(|[n]| call.typer.call("repeat", vec![string(" "), n])));

    for (name, at_start) in [("lpad", true), ("rpad", false)] {
        registry.rule(name, 2..=3, move |mut call| {
            if *call.data_type(0) == T::Binary && call.args.get(2).is_none_or(|pad| pad.data_type == T::Binary) {
                let zero = Expr::literal(Value::Binary([0].into()), T::Binary);
                call = call.expecting(&[BINARY, INT, Param::Optional(zero)])?;
            } else {
                call = call.expecting(&[STRING, INT, Param::Optional(string(" "))])?;
            }
            Ok(like_first_argument(call, name, Failing))
        });
        registry.kernel(name, move |call| match call.result {
            T::String => call.try_map(|(text, length, pad): (&str, i32, &str)| {
                padded::<_, String>(call, text.chars(), length, pad.chars(), at_start)
            }),
            _ => call.try_map(|(bytes, length, pad): (&[u8], i32, &[u8])| {
                padded::<_, Vec<u8>>(call, bytes.iter().copied(), length, pad.iter().copied(), at_start)
            }),
        });
    }
}

fn conversions(registry: &mut Registry) {
    registry.function("upper ucase", (&[STRING], T::String), Total, |call| call.delegate(&datafusion_string::upper()));
    registry.function("lower lcase", (&[STRING], T::String), Total, |call| call.delegate(&datafusion_string::lower()));
    registry.function("initcap", (&[STRING], T::String), Total, |call| {
        let capitalize = |word: &str| {
            let mut characters = word.chars();
            characters.next().map_or(String::new(), title_case) + characters.as_str()
        };
        call.map(|text: &str| text.to_lowercase().split_inclusive(' ').map(capitalize).collect::<String>())
    });
    registry.rule("reverse", 1..=1, |call| match call.data_type(0) {
        T::Array { .. } => Ok(like_first_argument(call, "reverse", Total)),
        _ => Ok(like_first_argument(call.expecting(&[STRING_OR_BINARY])?, "reverse", Total)),
    });
    registry.kernel("reverse", |call| match call.result {
        T::String => call.map(|text: &str| text.chars().rev().collect::<String>()),
        T::Binary => call.map(|bytes: &[u8]| bytes.iter().rev().copied().collect::<Vec<_>>()),
        _ => call.map(|list: Value| Value::List(collections::elements(&list).iter().rev().cloned().collect())),
    });
    registry.function("ascii", (&[STRING], T::Int), Total, |call| {
        call.map(|text: &str| text.chars().next().map_or(0, |first| first as i32))
    });
    registry.function("chr char", (&[LONG], T::String), Total, |call| {
        call.map(|code: i64| if code < 0 { String::new() } else { char::from(code as u8).to_string() })
    });
    registry.function("hex", (&[Param::OneOf(&[T::Long, T::Binary, T::String])], T::String), Total, |call| match call
        .types[0]
    {
        T::Long => call.map(|value: i64| format!("{value:X}")),
        _ => call.map(hexadecimal),
    });
    registry.function("unhex", (&[STRING], T::Binary), Partial, |call| {
        let byte =
            |digits: &[u8]| digits.iter().try_fold(0, |byte, &d| Some(byte << 4 | char::from(d).to_digit(16)? as u8));
        call.try_map(|text: &[u8]| Ok(text.rchunks(2).rev().map(byte).collect::<Option<Vec<u8>>>()))
    });
}

/// Where one letter stands for two, only the first of them becomes a capital.
fn title_case(letter: char) -> String {
    if let Some(digraph) = "ǆǉǌǳ".chars().zip("ǅǈǋǲ".chars()).find(|(lower, _)| *lower == letter) {
        return digraph.1.to_string();
    }
    let mut upper = letter.to_uppercase();
    upper.next().into_iter().chain(upper.flat_map(char::to_lowercase)).collect()
}

fn like_first_argument(call: Call, kernel: &str, behaviour: Behaviour) -> Expr {
    let result = call.data_type(0).clone();
    call.finish(kernel, result, behaviour)
}

fn trim(call: Call, kernel: &str) -> Result<Expr> {
    Ok(call.expecting(&[STRING, Param::Optional(string(" "))])?.finish(kernel, T::String, Total))
}

/// The part of `0..total` that starts at a position counted from 1, or from the end if negative.
fn span(total: usize, position: i32, length: i32) -> Range<usize> {
    let start = if position < 0 { total as i64 + i64::from(position) } else { (i64::from(position) - 1).max(0) };
    let end = (start + i64::from(length)).clamp(0, total as i64);
    start.clamp(0, end) as usize..end as usize
}

fn substring(text: &str, position: i32, length: i32) -> &str {
    if text.is_ascii() {
        return &text[span(text.len(), position, length)];
    }
    let span = span(text.chars().count(), position, length);
    let offset = |characters| text.char_indices().nth(characters).map_or(text.len(), |(offset, _)| offset);
    &text[offset(span.start)..offset(span.end)]
}

fn concat(call: &Invocation) -> Result<ArrayRef> {
    let parts = call.readers::<&[u8]>(0)?;
    let (mut builder, mut joined) = (BinaryViewBuilder::with_capacity(call.rows), Vec::new());
    for row in 0..call.rows {
        joined.clear();
        let complete = parts.iter().try_for_each(|part| part.get(row).map(|part| joined.extend_from_slice(part)));
        builder.append_option(complete.map(|()| &joined));
    }
    Ok(match call.result {
        T::String => Arc::new(builder.finish().to_string_view().or_fulmen()?),
        _ => Arc::new(builder.finish()),
    })
}

fn padded<Units: Iterator + Clone, Joined: FromIterator<Units::Item>>(
    call: &Invocation,
    units: Units,
    length: i32,
    pad: Units,
    at_start: bool,
) -> Result<Option<Joined>> {
    let length = length.max(0) as usize;
    call.reserve(length)?;
    let (padding, kept) = (pad.cycle().take(length.saturating_sub(units.clone().count())), units.take(length));
    Ok(Some(if at_start { padding.chain(kept).collect() } else { kept.chain(padding).collect() }))
}
