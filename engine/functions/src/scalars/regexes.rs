//! The functions that take a regular expression.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use arrow::array::{ArrayRef, NullBufferBuilder};
use arrow::buffer::OffsetBuffer;
use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Result};
use fulmen_plan::Value;
use fulmen_plan::kernels::{Arguments, Bytes, Slicer};
use fulmen_plan::scalar::{list_array, struct_array};

use super::collections::array_of;
use super::java_regex::{Groups, JavaRegex};
use super::string::{byte_offset, count_characters};
use crate::call::Behaviour::{Failing, Total};
use crate::call::{int, nullable};
use crate::coercion::{Param, STRING};
use crate::errors::mismatch;
use crate::kernel::Invocation;
use crate::registry::Registry;

const INVALID_GROUP: Condition = Condition::new("INVALID_PARAMETER_VALUE.REGEX_GROUP_INDEX", "22023", Runtime);
const INVALID_REPLACEMENT: Condition = Condition::new("INVALID_REGEXP_REPLACE", "22023", Runtime);
const MAX_CACHED_PATTERNS: usize = 64;

pub fn register(registry: &mut Registry) {
    registry.rule("rlike regexp regexp_like", 2..=2, |call| {
        let call = call.expecting(&[STRING])?;
        // A filter that cannot fail may be moved to the scan.
        let is_safe = matches!(call.args[1].as_literal(), Some(Value::String(pattern))
            if JavaRegex::new(pattern).is_ok_and(|regex| !regex.backtracks()));
        Ok(call.finish("rlike", T::Boolean, if is_safe { Total } else { Failing }))
    });
    registry.kernel("rlike", |call| {
        let mut regexes = Regexes::new(call);
        call.try_map(|(text, pattern): (&str, &str)| regexes.get(pattern)?.is_match(text).map(Some))
    });
    registry.function("regexp_count", (&[STRING, STRING], T::Int), Failing, |call| {
        let (mut regexes, mut groups) = (Regexes::new(call), Groups::up_to(0));
        call.try_map(|(text, pattern): (&str, &str)| {
            let mut count = 0;
            regexes.get(pattern)?.each_match(text, &mut groups, |_, _| {
                count += 1;
                Ok(true)
            })?;
            Ok(Some::<i32>(count))
        })
    });
    registry.function("regexp_instr", (&[STRING, STRING, Param::Optional(int(0))], T::Int), Failing, |call| {
        let (mut regexes, mut groups) = (Regexes::new(call), Groups::up_to(0));
        // Spark ignores the number of the group.
        call.try_map(|(text, pattern, _): (&str, &str, i32)| {
            let found = regexes.get(pattern)?.find(text, &mut groups)?;
            Ok(Some(found.map_or(0, |found| count_characters(&text[..found.start]) as i32 + 1)))
        })
    });
    registry.rule("regexp_substr", 2..=2, |call| {
        Ok(nullable(call.expecting(&[STRING])?.finish("regexp_substr", T::String, Failing)))
    });
    registry.kernel("regexp_substr", |call| {
        let (mut regexes, mut groups) = (Regexes::new(call), Groups::up_to(0));
        call.slice(|(text, pattern): (&str, &str)| {
            Ok(regexes
                .get(pattern)?
                .find(text, &mut groups)?
                .filter(|found| !found.is_empty())
                .map(|found| &text[found]))
        })
    });

    let extraction = [STRING, STRING, Param::Optional(int(1))];
    registry.function("regexp_extract", (&extraction, T::String), Failing, |call| {
        let (mut regexes, mut groups) = (Regexes::new(call), Groups::up_to(0));
        call.slice(|(text, pattern, index): (&str, &str, i32)| {
            let regex = regexes.get(pattern)?;
            groups.keep_up_to((index as usize).min(regex.group_count()));
            regex.find(text, &mut groups)?.map_or(Ok(""), |_| Ok(groups.text(text, group(regex, index)?))).map(Some)
        })
    });
    registry.kernel("regexp_extract_each", extract_each);
    registry.function("regexp_extract_all", (&extraction, array_of(T::String, true)), Failing, |call| {
        let (mut regexes, mut groups) = (Regexes::new(call), Groups::up_to(0));
        lists_of_parts(call, |(text, pattern, index): (&str, &str, i32), row, parts| {
            let regex = regexes.get(pattern)?;
            groups.keep_up_to((index as usize).min(regex.group_count()));
            regex.each_match(text, &mut groups, |_, groups| {
                parts.push(row, Some(groups.text(text, group(regex, index)?)));
                Ok(true)
            })
        })
    });
    registry.function(
        "split",
        (&[STRING, STRING, Param::Optional(int(-1))], array_of(T::String, false)),
        Failing,
        |call| {
            let (mut regexes, mut groups) = (Regexes::new(call), Groups::up_to(0));
            lists_of_parts(call, |(text, pattern, limit): (&str, &str, i32), row, parts| {
                regexes.get(pattern)?.split_with(text, limit, &mut groups, |part| parts.push(row, Some(part)))
            })
        },
    );

    registry.rule("regexp_replace", 3..=4, |call| {
        let call = call.expecting(&[STRING, STRING, STRING, Param::Optional(int(1))])?;
        if matches!(call.constant(3)?, Value::Integer(..=0)) {
            return Err(mismatch("VALUE_OUT_OF_RANGE", "The position of `regexp_replace` must be positive."));
        }
        Ok(call.finish("regexp_replace", T::String, Failing))
    });
    registry.kernel("regexp_replace", replace);
}

/// The compiled patterns of a call. Each thread keeps its own, because a search needs working memory.
struct Regexes<'a> {
    ignores_case: bool,
    last: Option<(&'a str, Rc<JavaRegex>)>,
}

impl<'a> Regexes<'a> {
    fn new(call: &Invocation) -> Self {
        Self { ignores_case: call.types[0].has_collations(), last: None }
    }

    #[inline]
    fn get(&mut self, pattern: &'a str) -> Result<&JavaRegex> {
        let last = match self.last.take() {
            Some(last) if std::ptr::eq(last.0, pattern) || last.0 == pattern => last,
            _ => (pattern, self.compiled(pattern)?),
        };
        Ok(&self.last.insert(last).1)
    }

    fn compiled(&self, pattern: &str) -> Result<Rc<JavaRegex>> {
        thread_local! {
            static CACHES: RefCell<[HashMap<String, Rc<JavaRegex>>; 2]> = RefCell::default();
        }
        CACHES.with_borrow_mut(|caches| {
            let cache = &mut caches[usize::from(self.ignores_case)];
            if let Some(regex) = cache.get(pattern) {
                return Ok(regex.clone());
            }
            let regex = Rc::new(JavaRegex::with_case(pattern, self.ignores_case)?);
            if cache.len() == MAX_CACHED_PATTERNS {
                cache.clear();
            }
            cache.insert(pattern.to_owned(), regex.clone());
            Ok(regex)
        })
    }
}

#[inline]
fn group(regex: &JavaRegex, index: i32) -> Result<usize> {
    let groups = regex.group_count();
    let index = usize::try_from(index).ok().filter(|&index| index <= groups);
    index.ok_or_else(|| INVALID_GROUP.error(format!("The group's number must be from 0 to {groups}.")))
}

/// A struct of what `regexp_extract` gives for each of the groups that follow the pattern.
fn extract_each(call: &Invocation) -> Result<ArrayRef> {
    let (mut regexes, mut groups) = (Regexes::new(call), Groups::up_to(0));
    let (texts, patterns) = (call.reader::<&str>(0)?, call.reader::<&str>(1)?);
    let start = |at| Ok((call.reader::<i32>(at)?.get(0).unwrap_or(0), Slicer::new(call.arg(0)?, call.rows)?));
    let mut parts = (2..call.types.len()).map(start).collect::<Result<Vec<_>>>()?;
    let last = parts.iter().map(|(index, _)| *index as usize).max().unwrap_or(0);
    for row in 0..call.rows {
        let Some((text, pattern)) = texts.get(row).zip(patterns.get(row)) else {
            parts.iter_mut().for_each(|(_, part)| part.push(row, None));
            continue;
        };
        let regex = regexes.get(pattern)?;
        groups.keep_up_to(last.min(regex.group_count()));
        let is_found = regex.find(text, &mut groups)?.is_some();
        for (index, part) in &mut parts {
            part.push(row, Some(if is_found { groups.text(text, group(regex, *index)?) } else { "" }));
        }
    }
    struct_array(call.result, parts.into_iter().map(|(_, part)| part.finish()).collect::<Result<_>>()?, None, call.rows)
}

/// For each row, the array of the parts of the first argument that `function` adds.
fn lists_of_parts<'a, A: Arguments<'a>>(
    call: &Invocation<'a>,
    mut function: impl FnMut(A, usize, &mut Slicer) -> Result<()>,
) -> Result<ArrayRef> {
    let (readers, mut parts) = (A::readers(call)?, Slicer::new(call.arg(0)?, call.rows * 2)?);
    let (mut offsets, mut nulls) = (vec![0], NullBufferBuilder::new(call.rows));
    for row in 0..call.rows {
        let before = parts.count();
        nulls.append(A::get(&readers, row).map(|args| function(args, row, &mut parts)).transpose()?.is_some());
        call.reserve(parts.count() - before)?;
        offsets.push(parts.count() as i32);
    }
    list_array(call.result, OffsetBuffer::new(offsets.into()), parts.finish()?, nulls.finish())
}

fn replace(call: &Invocation) -> Result<ArrayRef> {
    let (mut regexes, mut groups) = (Regexes::new(call), Groups::up_to(0));
    call.try_write(|(text, pattern, replacement, position): (&str, &str, &str, i32), output| {
        let (regex, is_plain) = (regexes.get(pattern)?, !replacement.bytes().any(|byte| matches!(byte, b'$' | b'\\')));
        let (skipped, rest) = text.split_at(byte_offset(text, position as usize - 1));
        output.push_str(skipped);
        if position > 1 && rest.is_empty() {
            return Ok(Some(()));
        }
        groups.keep_up_to(if is_plain { 0 } else { regex.group_count() });
        let mut copied = 0;
        regex.each_match(rest, &mut groups, |found, groups| {
            output.push_str(&rest[std::mem::replace(&mut copied, found.end)..found.start]);
            let before = output.len();
            match is_plain {
                true => output.push_str(replacement),
                false => expand(replacement, regex, |index| groups.text(rest, index), output)
                    .ok_or_else(|| INVALID_REPLACEMENT.error(format!("'{replacement}' is not a valid replacement.")))?,
            }
            call.reserve(output.len() - before).map(|()| true)
        })?;
        output.push_str(&rest[copied..]);
        Ok(Some(()))
    })
}

/// Appends a replacement in Java's syntax: `$1`, `${name}`, and backslash escapes.
fn expand<'t>(
    replacement: &str,
    regex: &JavaRegex,
    group: impl Fn(usize) -> &'t str,
    output: &mut Bytes,
) -> Option<()> {
    let (bytes, mut at) = (replacement.as_bytes(), 0);
    let digit = |at: usize| char::from(*bytes.get(at)?).to_digit(10).map(|digit| digit as usize);
    while let Some(&byte) = bytes.get(at) {
        match (byte, bytes.get(at + 1)) {
            (b'$', Some(b'{')) => {
                let name = replacement[at + 2..].split_once('}')?.0;
                output.push_str(group(regex.group_named(name)?));
                at += name.len() + 3;
            }
            (b'$', _) => {
                let mut index = digit(at + 1).filter(|&index| index <= regex.group_count())?;
                at += 2;
                // Further digits count only while they name a group.
                while let Some(longer) =
                    digit(at).map(|digit| index * 10 + digit).filter(|&longer| longer <= regex.group_count())
                {
                    (index, at) = (longer, at + 1);
                }
                output.push_str(group(index));
            }
            (b'\\', escaped) => {
                output.push(*escaped?);
                at += 2;
            }
            _ => {
                output.push(byte);
                at += 1;
            }
        }
    }
    Some(())
}
