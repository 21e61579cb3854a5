//! Writes parsed JSON again, as Jackson does: without spaces, and with numbers and escapes in their normal form.

use std::fmt::Write;

use fulmen_plan::kernels::text::write_float;
use fulmen_plan::kernels::variant::write_json_string;

use super::lexer::{Lexed, Lexer, Quoted, Token};

/// Jackson escapes characters beyond 16 bits when it writes bytes, but not when it writes characters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Bytes,
    Characters,
}

/// Writes the value that `token` began.
pub fn copy(lexer: &mut Lexer, token: Token, out: &mut String, target: Target) -> Lexed<()> {
    match token {
        Token::Null => out.push_str("null"),
        Token::Boolean(value) => out.push_str(if value { "true" } else { "false" }),
        Token::Integer(text) => match text.trim_start_matches(['-', '0']) {
            "" => out.push('0'),
            digits => out.extend([if text.starts_with('-') { "-" } else { "" }, digits]),
        },
        Token::Float(text) => {
            let value: f64 = text.parse().unwrap_or(f64::NAN);
            let quote = if value.is_finite() { "" } else { "\"" };
            out.push_str(quote);
            _ = write_float(out, value);
            out.push_str(quote);
        }
        Token::String(text) => copy_string(text, out, target),
        Token::Object | Token::Array => copy_container(lexer, matches!(token, Token::Object), out, target)?,
    }
    Ok(())
}

#[recursive::recursive]
fn copy_container(lexer: &mut Lexer, is_object: bool, out: &mut String, target: Target) -> Lexed<()> {
    out.push(if is_object { '{' } else { '[' });
    let start = out.len();
    while if is_object { lexer.has_field()? } else { lexer.has_element()? } {
        if out.len() > start {
            out.push(',');
        }
        if is_object {
            copy_string(lexer.name()?, out, target);
            out.push(':');
        }
        let token = lexer.value()?;
        copy(lexer, token, out, target)?;
    }
    out.push(if is_object { '}' } else { ']' });
    Ok(())
}

fn copy_string(text: Quoted, out: &mut String, target: Target) {
    let start = out.len();
    write_json_string(out, &text.to_text());
    if target == Target::Bytes && !out[start..].is_ascii() {
        escape(out, start, |character| character.len_utf16() > 1);
    }
}

/// Replaces the characters from `start` on that `is_escaped` picks by `\u` escapes.
pub fn escape(out: &mut String, start: usize, is_escaped: impl Fn(char) -> bool) {
    for character in out.split_off(start).chars() {
        if is_escaped(character) {
            character.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(out, "\\u{unit:04X}"));
        } else {
            out.push(character);
        }
    }
}
