//! Parts of URLs, by the grammar of Java's `URI`, and the encoding of HTML forms.

use std::net::Ipv6Addr;

use arrow::array::ArrayRef;
use fulmen_common::ErrorKind::IllegalArgument;
use fulmen_common::{Condition, DataType as T, Result};
use fulmen_plan::kernels::Bytes;

use super::encodings::write_hexadecimal;
use crate::JavaRegex;
use crate::call::Behaviour::{Checked, Failing, Partial};
use crate::call::nullable;
use crate::coercion::{ONLY_STRING, STRING};
use crate::kernel::Invocation;
use crate::registry::Registry;

const INVALID_URL: Condition = Condition::new("INVALID_URL", "22P02", IllegalArgument);
const CANNOT_DECODE: Condition = Condition::new("CANNOT_DECODE_URL", "22546", IllegalArgument);

pub fn register(registry: &mut Registry) {
    registry.rule("parse_url try_parse_url", 2..=3, |call| {
        Ok(nullable(call.expecting(&[ONLY_STRING])?.finish("parse_url", T::String, Checked)))
    });
    registry.kernel("parse_url", parse_url);
    registry.function("url_encode", (&[STRING], T::String), Partial, |call| call.write(encode));
    registry.rule("url_decode try_url_decode", 1..=1, |call| {
        Ok(nullable(call.expecting(&[STRING])?.finish("url_decode", T::String, Failing)))
    });
    registry.kernel("url_decode", |call| {
        call.try_write(|text: &str, output| {
            let invalid =
                || CANNOT_DECODE.error(format!("In '{text}', a % is not followed by two hexadecimal digits."));
            call.mode.require(decode(text, output), invalid)
        })
    });
}

fn encode(text: &[u8], output: &mut Bytes) {
    for &byte in text {
        match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'*' | b'-' | b'.' | b'_' => output.push(byte),
            b' ' => output.push(b'+'),
            _ => {
                output.push(b'%');
                write_hexadecimal(&[byte], b'A', output);
            }
        }
    }
}

fn decode(text: &str, output: &mut Bytes) -> Option<()> {
    let (start, mut at) = (output.len(), 0);
    while let Some(&byte) = text.as_bytes().get(at) {
        output.push(match byte {
            b'%' => u8::from_str_radix(text.get(at + 1..at + 3)?, 16).ok()?,
            b'+' => b' ',
            _ => byte,
        });
        at += if byte == b'%' { 3 } else { 1 };
    }
    if str::from_utf8(&output[start..]).is_err() {
        let damaged = output.split_off(start);
        output.push_str(&String::from_utf8_lossy(&damaged));
    }
    Some(())
}

fn parse_url(call: &Invocation) -> Result<ArrayRef> {
    let parse = |text| {
        let invalid =
            || INVALID_URL.error(format!("'{text}' is not a valid URL. Use `try_parse_url` to get NULL instead."));
        call.mode.require(Url::parse(text), invalid)
    };
    if call.args.len() == 2 {
        return call.slice(|(text, part): (&str, &str)| Ok(parse(text)?.and_then(|url| url.part(part))));
    }
    let mut patterns = call.prepared(2);
    call.slice(|(text, part, key): (&str, &str, &str)| {
        let url = if part == "QUERY" { parse(text)? } else { None };
        let Some(query) = url.and_then(|url| url.query) else { return Ok(None) };
        if key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-') {
            return Ok(query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('=')));
        }
        // Spark takes the key as a regular expression.
        patterns.get(key, || JavaRegex::new(&format!("(&|^){key}=([^&]*)")))?.first_group(query, 2)
    })
}

#[derive(Default)]
struct Url<'a> {
    scheme: Option<&'a str>,
    authority: Option<&'a str>,
    user: Option<&'a str>,
    host: Option<&'a str>,
    /// The path and the query.
    file: Option<&'a str>,
    path: Option<&'a str>,
    query: Option<&'a str>,
    fragment: Option<&'a str>,
}

/// Letters, digits, RFC 2396's marks and the given symbols, as a bit for each ASCII character.
const fn allowed(symbols: &[u8]) -> u128 {
    let (mut set, mut byte) = (0, 0_u8);
    while byte < 128 {
        set |= ((byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'!' | b'.' | b'~' | b'\''..=b'*'))
            as u128)
            << byte;
        byte += 1;
    }
    let mut index = 0;
    while index < symbols.len() {
        set |= 1 << symbols[index];
        index += 1;
    }
    set
}

const IN_ANY_PART: u128 = allowed(b";/?:@&=+$,[]");
const IN_PATH: u128 = allowed(b":@&=+$,;/");
const IN_USER: u128 = allowed(b";:&=+$,");
const IN_AUTHORITY: u128 = allowed(b"$,;:@&=+");

/// The text, if it has only the allowed characters, escapes, and visible characters beyond ASCII.
#[inline]
fn checked(text: &str, allowed: u128) -> Option<&str> {
    let is_valid = |(at, character): (usize, char)| match character {
        '%' => text.as_bytes().get(at + 1..at + 3).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)),
        _ if character.is_ascii() => allowed >> (character as u32) & 1 == 1,
        _ => !character.is_whitespace() && !character.is_control(),
    };
    text.char_indices().all(is_valid).then_some(text)
}

/// The text before a separator, and the text after it if there is one.
#[inline]
fn cut(text: &str, separator: u8) -> (&str, Option<&str>) {
    memchr::memchr(separator, text.as_bytes()).map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}

impl<'a> Url<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (mut rest, fragment) = cut(text, b'#');
        let mut url = Self { fragment, ..Self::default() };
        checked(fragment.unwrap_or(""), IN_ANY_PART)?;
        if let Some(colon) = rest.bytes().position(|byte| matches!(byte, b':' | b'/' | b'?'))
            && rest.as_bytes()[colon] == b':'
        {
            let scheme = &rest[..colon];
            let is_scheme = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
                && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.'));
            (url.scheme, rest) = (Some(is_scheme.then_some(scheme)?), &rest[colon + 1..]);
            if !rest.starts_with('/') {
                return checked(rest, IN_ANY_PART).filter(|opaque| !opaque.is_empty()).map(|_| url);
            }
        }
        if let Some(after) = rest.strip_prefix("//") {
            let authority;
            (authority, rest) = after.split_at(memchr::memchr2(b'/', b'?', after.as_bytes()).unwrap_or(after.len()));
            match (authority, server(authority)) {
                ("", _) if rest.is_empty() && fragment.is_none() => return None,
                ("", _) => {}
                (_, Some((user, host))) => (url.authority, url.user, url.host) = (Some(authority), user, Some(host)),
                (_, None) => url.authority = Some(checked(authority, IN_AUTHORITY)?),
            }
        }
        let (path, query) = cut(rest, b'?');
        checked(query.unwrap_or(""), IN_ANY_PART)?;
        Some(Self { file: Some(rest), path: Some(checked(path, IN_PATH)?), query, ..url })
    }

    fn part(&self, name: &str) -> Option<&'a str> {
        match name {
            "HOST" => self.host,
            "PATH" => self.path,
            "QUERY" => self.query,
            "REF" => self.fragment,
            "PROTOCOL" => self.scheme,
            "FILE" => self.file,
            "AUTHORITY" => self.authority,
            "USERINFO" => self.user,
            _ => None,
        }
    }
}

/// The user and the host, if the authority is `user@host:port`.
fn server(authority: &str) -> Option<(Option<&str>, &str)> {
    let (user, address) = match cut(authority, b'@') {
        (user, Some(address)) => (Some(checked(user, IN_USER)?), address),
        (address, None) => (None, address),
    };
    let (host, port) = match address.strip_prefix('[') {
        Some(bracketed) => {
            let inside = bracketed.split_once(']')?.0;
            cut(inside, b'%').0.parse::<Ipv6Addr>().ok()?;
            address.split_at(inside.len() + 2)
        }
        None => Some(address.split_at(cut(address, b':').0.len()))
            .filter(|(host, _)| is_host_name(host) || is_ipv4(host))?,
    };
    let is_port = |digits: &str| {
        digits.bytes().all(|byte| byte.is_ascii_digit()) && (digits.is_empty() || digits.parse::<i32>().is_ok())
    };
    (port.is_empty() || port.strip_prefix(':').is_some_and(is_port)).then_some((user, host))
}

fn is_ipv4(host: &str) -> bool {
    let is_byte = |part: &str| !part.starts_with('+') && part.parse::<u8>().is_ok();
    host.split('.').count() == 4 && host.split('.').all(is_byte)
}

fn is_host_name(host: &str) -> bool {
    let mut labels = host.strip_suffix('.').unwrap_or(host).as_bytes().split(|&byte| byte == b'.').enumerate();
    let is_label = |label: &[u8]| {
        !matches!(label, [] | [b'-', ..] | [.., b'-'])
            && label.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let last = labels.try_fold(None, |_, (index, label)| is_label(label).then_some(Some((index, label))));
    last.flatten().is_some_and(|(index, label)| index == 0 || label[0].is_ascii_alphabetic())
}
