//! `LIKE` and regular expressions.

use fulmen_common::ErrorKind::{Analysis, Runtime};
use fulmen_common::{Condition, DataType as T, Result};
use fulmen_plan::kernels::LikePattern;
use fulmen_plan::{Expr, ExprKind, Value};
use regex::{Captures, Regex};

use super::collections::array_of;
use super::java_regex::{FLAGS, compiled};
use crate::call::Behaviour::Failing;
use crate::call::{Call, int, string};
use crate::coercion::{Param, STRING};
use crate::fold;
use crate::registry::Registry;

const INVALID_ESCAPE_CHAR: Condition = Condition::new("INVALID_ESCAPE_CHAR", "42604", Analysis);
const INVALID_GROUP: Condition = Condition::new("INVALID_PARAMETER_VALUE.REGEX_GROUP_INDEX", "22023", Runtime);
const INVALID_REPLACEMENT: Condition = Condition::new("INVALID_REGEXP_REPLACE", "22023", Runtime);

pub fn register(registry: &mut Registry) {
    registry.rule("like", 2..=3, like);
    registry.rule("ilike", 2..=3, |mut call| {
        let escape = call.args.split_off(2);
        let lowered = std::mem::take(&mut call.args).into_iter().map(|arg| call.typer.call("lower", vec![arg]));
        like(call.with(lowered.chain(escape.into_iter().map(Ok)).collect::<Result<Vec<_>>>()?))
    });
    registry.kernel("like", |call| {
        let mut patterns = call.prepared(1);
        call.try_map(|(text, pattern, escape): (&str, &str, &str)| {
            let compile = || LikePattern::new(pattern, escape.chars().next().unwrap_or('\\'));
            Ok(Some(patterns.get(pattern, compile)?.matches(text)))
        })
    });

    registry.function("rlike regexp regexp_like", (&[STRING, STRING], T::Boolean), Failing, |call| {
        call.try_map(|(text, pattern): (&str, &str)| Ok(Some(compiled(pattern, text)?.is_match(text))))
    });
    registry.function("regexp_count", (&[STRING, STRING], T::Int), Failing, |call| {
        call.try_map(|(text, pattern): (&str, &str)| Ok(Some(matches(&*compiled(pattern, text)?, text).count() as i32)))
    });
    let extraction = [STRING, STRING, Param::Optional(int(1))];
    registry.function("regexp_extract", (&extraction, T::String), Failing, |call| {
        call.try_map(|(text, pattern, index): (&str, &str, i32)| {
            compiled(pattern, text)?.captures(text).map_or(Ok(""), |found| group(&found, index)).map(Some)
        })
    });
    registry.function("regexp_extract_all", (&extraction, array_of(T::String, true)), Failing, |call| {
        call.try_map(|(text, pattern, index): (&str, &str, i32)| {
            let regex = compiled(pattern, text)?;
            let groups = matches(&regex, text).map(|found| Ok(Value::String(group(&found, index)?.into())));
            Ok(Some(Value::List(groups.collect::<Result<_>>()?)))
        })
    });
    registry.function(
        "regexp_replace",
        (&[STRING, STRING, STRING, Param::Optional(int(1))], T::String),
        Failing,
        |call| {
            call.try_map(|(text, pattern, replacement, position): (&str, &str, &str, i32)| {
                let replaced = replace(text, &*compiled(pattern, text)?, replacement, position)?;
                call.reserve(replaced.len()).map(|()| Some(replaced))
            })
        },
    );
    registry.function(
        "split",
        (&[STRING, STRING, Param::Optional(int(-1))], array_of(T::String, false)),
        Failing,
        |call| {
            call.try_map(|(text, pattern, limit): (&str, &str, i32)| {
                let parts = split(text, &*compiled(pattern, text)?, limit);
                Ok(Some(Value::List(parts.into_iter().map(|part| Value::String(part.into())).collect())))
            })
        },
    );
}

fn like(call: Call) -> Result<Expr> {
    let mut call = call.expecting(&[STRING, STRING, Param::Optional(string("\\"))])?;
    let escape = match fold(&call.args[2])? {
        Some(Value::String(escape)) => escape.parse::<char>().ok(),
        _ => None,
    };
    let escape = escape.ok_or_else(|| INVALID_ESCAPE_CHAR.error("The escape must be a constant of one character."))?;
    let Ok(Some(Value::String(pattern))) = fold(&call.args[1]) else {
        return Ok(call.finish("like", T::Boolean, Failing));
    };
    if LikePattern::new(&pattern, escape).is_err() {
        return Ok(call.finish("like", T::Boolean, Failing));
    }
    let (mut characters, mut standard) = (pattern.chars(), String::new());
    while let Some(character) = characters.next() {
        let literal = if character == escape { characters.next() } else { Some(character).filter(|&c| c == '\\') };
        standard.extend(literal.filter(|literal| matches!(literal, '%' | '_' | '\\')).map(|_| '\\'));
        standard.push(literal.unwrap_or(character));
    }
    let input = call.args.swap_remove(0);
    let nullable = input.nullable;
    Ok(Expr::new(ExprKind::Like { input: input.into(), pattern: standard.into() }, T::Boolean, nullable))
}

/// All matches. As in Java, an empty match may directly follow another match.
fn matches<'a>(regex: &Regex, text: &'a str) -> impl Iterator<Item = Captures<'a>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let found = (start <= text.len()).then(|| regex.captures_at(text, start))??;
        let whole = found.get_match();
        start = whole.end()
            + if whole.is_empty() { text[whole.end()..].chars().next().map_or(1, char::len_utf8) } else { 0 };
        Some(found)
    })
}

fn group<'a>(found: &Captures<'a>, index: i32) -> Result<&'a str> {
    let groups = found.len() - 1;
    let index = usize::try_from(index).ok().filter(|&index| index <= groups);
    let index = index.ok_or_else(|| INVALID_GROUP.error(format!("The group's number must be from 0 to {groups}.")))?;
    Ok(found.get(index).map_or("", |group| group.as_str()))
}

fn replace(text: &str, regex: &Regex, replacement: &str, position: i32) -> Result<String> {
    let skipped = usize::try_from(position).ok().and_then(|position| position.checked_sub(1));
    let skipped =
        skipped.ok_or_else(|| crate::errors::mismatch("VALUE_OUT_OF_RANGE", "The position must be positive."))?;
    let Some(start) = text.char_indices().nth(skipped).map(|(start, _)| start).or((skipped == 0).then_some(0)) else {
        return Ok(text.to_owned());
    };
    let (mut replaced, rest, mut copied) = (text[..start].to_owned(), &text[start..], 0);
    for found in matches(regex, rest) {
        replaced += &rest[copied..found.get_match().start()];
        copied = found.get_match().end();
        expand(&found, replacement, &mut replaced)
            .ok_or_else(|| INVALID_REPLACEMENT.error(format!("'{replacement}' is not a valid replacement.")))?;
    }
    Ok(replaced + &rest[copied..])
}

/// Appends a replacement in Java's syntax: `$1`, `${name}`, and backslash escapes.
fn expand(found: &Captures, replacement: &str, output: &mut String) -> Option<()> {
    let mut characters = replacement.chars().peekable();
    while let Some(character) = characters.next() {
        let group = match character {
            '$' if characters.next_if_eq(&'{').is_some() => {
                found.name(&characters.by_ref().take_while(|&c| c != '}').collect::<String>())
            }
            '$' => {
                let mut index = Some(characters.next()?.to_digit(10)? as usize).filter(|&index| index < found.len())?;
                // Further digits count only while they name a group.
                while let Some(longer) = characters.peek().and_then(|c| c.to_digit(10)).map(|d| index * 10 + d as usize)
                    && longer < found.len()
                {
                    index = longer;
                    characters.next();
                }
                found.get(index)
            }
            _ => {
                output.push(if character == '\\' { characters.next()? } else { character });
                None
            }
        };
        output.push_str(group.map_or("", |group| group.as_str()));
    }
    Some(())
}

fn split<'a>(text: &'a str, regex: &Regex, limit: i32) -> Vec<&'a str> {
    let is_empty_pattern = regex.as_str() == FLAGS;
    let cuts = matches(regex, text).map(|found| found.get_match().range());
    let cuts = cuts.filter(|cut| cut.end > 0 && !(is_empty_pattern && cut.start == text.len()));
    let (mut parts, mut start) = (Vec::new(), 0);
    for cut in cuts.take(if limit > 0 { limit as usize - 1 } else { usize::MAX }) {
        parts.push(&text[start..cut.start]);
        start = cut.end;
    }
    parts.push(&text[start..]);
    parts
}
