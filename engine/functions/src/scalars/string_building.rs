//! Functions that join, repeat and pad strings and binary values.

use arrow::array::ArrayRef;
use fulmen_common::ErrorKind::IndexOutOfBounds;
use fulmen_common::{Condition, DataType as T, Result, settings};
use fulmen_plan::kernels::Bytes;
use fulmen_plan::kernels::cursor::{Cell, Cursor};
use fulmen_plan::{EvalMode, Expr, Value};

use super::collections;
use super::string::{byte_offset, count_characters, like_first_argument, span, substring};
use crate::call::Behaviour::{Failing, HandlesNulls, Partial, Total};
use crate::call::{Call, int, string};
use crate::coercion::{BINARY, INT, LONG, Param, STRING, STRING_OR_BINARY};
use crate::errors::mismatch;
use crate::kernel::Invocation;
use crate::registry::{MANY, Registry};

const INVALID_INDEX: Condition = Condition::new("INVALID_ARRAY_INDEX", "22003", IndexOutOfBounds);

pub fn register(registry: &mut Registry) {
    registry.rule("concat ||", 0..=MANY, |call| {
        if call.types().any(|given| matches!(given, T::Array { .. })) {
            return collections::concat(call);
        }
        let result = common_text_type(&call.args, call.typer.settings.flag(&settings::CONCAT_BINARY_AS_STRING));
        Ok(call.expecting(&[Param::Is(result.clone())])?.finish("concat", result, Total))
    });
    registry.kernel("concat", |call| {
        let parts = call.readers::<&[u8]>(0)?;
        call.write_rows(|row, output| {
            Ok(parts.iter().try_for_each(|part| part.get(row).map(|part| output.extend_from_slice(part))))
        })
    });
    registry.rule("concat_ws", 1..=MANY, concat_with_separator);
    registry.kernel("concat_ws", concat_with_separator_kernel);
    registry.rule("elt", 2..=MANY, |call| {
        let result = common_text_type(&call.args[1..], call.typer.settings.flag(&settings::ELT_AS_STRING));
        let fallible = call.mode == EvalMode::Ansi;
        let call = call.expecting(&[INT, Param::Is(result.clone())])?;
        Ok(call.finish("elt", result, HandlesNulls { nullable: true, fallible }))
    });
    registry.kernel("elt", |call| {
        let (numbers, choices) = (call.reader::<i32>(0)?, call.readers::<&[u8]>(1)?);
        call.write_rows(|row, output| {
            let Some(number) = numbers.get(row) else { return Ok(None) };
            let outside =
                || INVALID_INDEX.error(format!("`elt` has {} values, and so no number {number}.", choices.len()));
            let choice = call.mode.require(choices.get((number as usize).wrapping_sub(1)), outside)?;
            Ok(choice.and_then(|choice| choice.get(row)).map(|value| output.extend_from_slice(value)))
        })
    });

    registry.function("repeat", (&[STRING, INT], T::String), Failing, |call| {
        call.try_write(|(text, times): (&[u8], i32), output| {
            let length = text.len() * times.max(0) as usize;
            call.reserve(length).map(|()| cycle(text, length, output)).map(Some)
        })
    });
    registry.rule("space", 1..=1, |call| {
        let mut call = call.expecting(&[INT])?;
        call.args.insert(0, string(" "));
        Ok(call.finish("repeat", T::String, Failing))
    });
    for (name, at_start) in [("lpad", true), ("rpad", false)] {
        registry.rule(name, 2..=3, move |call| {
            let is_binary =
                *call.data_type(0) == T::Binary && call.args.get(2).is_none_or(|pad| pad.data_type == T::Binary);
            let params = match is_binary && !call.typer.settings.flag(&settings::PAD_ALWAYS_STRING) {
                true => [BINARY, INT, Param::Optional(Expr::literal(Value::Binary([0].into()), T::Binary))],
                false => [STRING, INT, Param::Optional(string(" "))],
            };
            Ok(like_first_argument(call.expecting(&params)?, name, Failing))
        });
        registry.kernel(name, move |call| pad(call, at_start));
    }
    registry.rule("overlay", 3..=4, |call| {
        let call = call.expecting(&[STRING_OR_BINARY, STRING_OR_BINARY, INT, Param::Optional(int(-1))])?;
        if call.data_type(0) != call.data_type(1) {
            return Err(mismatch("DATA_DIFF_TYPES", "`overlay` takes two strings or two binary values."));
        }
        Ok(like_first_argument(call, "overlay", Total))
    });
    registry.kernel("overlay", overlay);

    registry.rule("reverse", 1..=1, |call| match call.data_type(0) {
        T::Array { .. } => Ok(like_first_argument(call, "reverse_array", Total)),
        _ => Ok(like_first_argument(call.expecting(&[STRING_OR_BINARY])?, "reverse", Total)),
    });
    registry.kernel("reverse", |call| match call.result {
        T::Binary => call.write(|bytes: &[u8], output| output.extend(bytes.iter().rev())),
        _ => call.write(|text: &str, output| match text.is_ascii() {
            true => output.extend(text.bytes().rev()),
            false => text.chars().rev().for_each(|character| output.push_char(character)),
        }),
    });
    registry.function("chr char", (&[LONG], T::String), Total, |call| {
        call.write(|code: i64, output| {
            if code >= 0 {
                output.push_char((code as u8).into());
            }
        })
    });
    registry.function("quote", (&[STRING], T::String), Partial, |call| {
        call.write(|text: &[u8], output| {
            output.push(b'\'');
            for (index, part) in text.split(|&byte| byte == b'\'').enumerate() {
                output.push_str(if index > 0 { "\\'" } else { "" });
                output.extend_from_slice(part);
            }
            output.push(b'\'');
        })
    });
}

/// Binary if all values are.
fn common_text_type(values: &[Expr], always_string: bool) -> T {
    let all_binary = !values.is_empty() && values.iter().all(|value| value.data_type == T::Binary);
    if all_binary && !always_string { T::Binary } else { T::String }
}

fn concat_with_separator(call: Call) -> Result<Expr> {
    let param = |(index, given): (usize, &T)| match given {
        T::Array { .. } if index > 0 => collections::STRINGS,
        _ => STRING,
    };
    let params: Vec<_> = call.types().enumerate().map(param).collect();
    let mut call = call.expecting(&params)?;
    (1..call.args.len()).for_each(|index| collections::convert_elements(&mut call, index, &T::String));
    let nullable = call.args[0].nullable;
    Ok(call.finish("concat_ws", T::String, HandlesNulls { nullable, fallible: false }))
}

fn concat_with_separator_kernel(call: &Invocation) -> Result<ArrayRef> {
    let separators = call.reader::<&str>(0)?;
    let parts = call.args.iter().zip(call.types).skip(1);
    let parts = parts.map(|(array, data_type)| Ok((Cursor::new(array, data_type)?, array.len() - 1)));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    call.write_rows(|row, output| {
        let Some(separator) = separators.get(row) else { return Ok(None) };
        let mut pending = "";
        let mut append = |cell: Cell| {
            if let Cell::String(text) = cell {
                output.push_str(std::mem::replace(&mut pending, separator));
                output.push_str(text);
            }
        };
        for (part, last_row) in &parts {
            match part.get(row.min(*last_row)) {
                Cell::List(rows, elements) => rows.for_each(|element| append(elements.get(element))),
                single => append(single),
            }
        }
        Ok(Some(()))
    })
}

/// Appends `length` bytes of endless copies of `unit`, if that has any.
#[inline]
fn cycle(unit: &[u8], length: usize, output: &mut Bytes) {
    match unit {
        [] => {}
        &[byte] => output.push_repeated(byte, length),
        _ => {
            (0..length / unit.len()).for_each(|_| output.extend_from_slice(unit));
            output.extend_from_slice(&unit[..length % unit.len()]);
        }
    }
}

fn pad(call: &Invocation, at_start: bool) -> Result<ArrayRef> {
    let write = |kept: &[u8], pad: &[u8], pad_bytes: usize, output: &mut Bytes| {
        call.reserve(pad_bytes)?;
        if at_start {
            cycle(pad, pad_bytes, output);
        }
        output.extend_from_slice(kept);
        if !at_start {
            cycle(pad, pad_bytes, output);
        }
        Ok(Some(()))
    };
    if *call.result == T::Binary {
        return call.try_write(|(bytes, length, pad): (&[u8], i32, &[u8]), output| {
            let kept = &bytes[span(bytes.len(), 1, length)];
            write(kept, pad, length.max(0) as usize - kept.len(), output)
        });
    }
    call.try_write(|(text, length, pad): (&str, i32, &str), output| {
        let kept = &text[..byte_offset(text, length.max(0) as usize)];
        let missing = length.max(0) as usize - count_characters(kept);
        let pad_bytes = match count_characters(pad) {
            characters if characters == pad.len() => missing,
            characters => missing / characters * pad.len() + byte_offset(pad, missing % characters),
        };
        write(kept.as_bytes(), pad.as_bytes(), pad_bytes, output)
    })
}

fn overlay(call: &Invocation) -> Result<ArrayRef> {
    let resume = |position: i32, length: i32, patch: usize| {
        position.wrapping_add(if length < 0 { patch as i32 } else { length })
    };
    if *call.result == T::Binary {
        return call.write(|(bytes, patch, position, length): (&[u8], &[u8], i32, i32), output| {
            output.extend_from_slice(&bytes[span(bytes.len(), 1, position.wrapping_sub(1))]);
            output.extend_from_slice(patch);
            output.extend_from_slice(&bytes[span(bytes.len(), resume(position, length, patch.len()), i32::MAX)]);
        });
    }
    call.write(|(text, patch, position, length): (&str, &str, i32, i32), output| {
        output.push_str(substring(text, 1, position.wrapping_sub(1)));
        output.push_str(patch);
        output.push_str(substring(text, resume(position, length, count_characters(patch)), i32::MAX));
    })
}
