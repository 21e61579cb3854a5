//! Strings as bytes in a character set, and back; and the checks of UTF-8.

use fulmen_common::ErrorKind::{IllegalArgument, Runtime};
use fulmen_common::{Condition, DataType as T, Result, settings};
use fulmen_plan::{Expr, ExprKind};
use fulmen_records::Charset;
use itertools::Itertools;

use crate::call::Behaviour::{self, Failing, Partial};
use crate::call::{Call, nullable};
use crate::coercion::{BINARY, Param, STRING};
use crate::registry::{MANY, Registry};

const MALFORMED: Condition = Condition::new("MALFORMED_CHARACTER_CODING", "22000", Runtime);
const INVALID_UTF8: Condition = Condition::new("INVALID_UTF8_STRING", "22029", IllegalArgument);

pub fn register(registry: &mut Registry) {
    registry.rule("encode", 2..=2, |call| coding(call, "encode", STRING, T::Binary));
    registry.kernel("encode", |call| {
        let mut charsets = call.prepared(1);
        call.try_write(|(text, name, allows_any, replaces): (&str, &str, bool, bool), output| {
            let charset = charsets.get(name, || Charset::named(name, allows_any))?;
            if !text.is_empty() {
                output.extend(charset.byte_order_mark());
            }
            settle(charset.encode_checked(text, output) || replaces, name)
        })
    });
    registry.rule("decode", 2..=MANY, |call| match call.args.len() {
        2 => coding(call, "decode", BINARY, T::String),
        _ => search_and_choose(call),
    });
    registry.kernel("decode", |call| {
        let mut charsets = call.prepared(1);
        call.try_write(|(bytes, name, allows_any, replaces): (&[u8], &str, bool, bool), output| {
            let (text, is_exact) = charsets.get(name, || Charset::named(name, allows_any))?.decode_checked(bytes);
            output.push_str(&text);
            settle(is_exact || replaces, name)
        })
    });

    registry.rule("is_valid_utf8", 1..=1, |call| check_utf8(call, "is_valid_utf8", T::Boolean, Partial));
    registry.kernel("is_valid_utf8", |call| call.map(|bytes: &[u8]| str::from_utf8(bytes).is_ok()));
    registry.rule("make_valid_utf8", 1..=1, |call| check_utf8(call, "make_valid_utf8", T::String, Partial));
    registry.kernel("make_valid_utf8", |call| call.map(|bytes: &[u8]| String::from_utf8_lossy(bytes)));
    registry
        .rule("validate_utf8 try_validate_utf8", 1..=1, |call| check_utf8(call, "validate_utf8", T::String, Failing));
    registry.kernel("validate_utf8", |call| {
        call.try_map(|bytes: &[u8]| {
            let invalid = || INVALID_UTF8.error(format!("The bytes {} are not UTF-8.", bytes.escape_ascii()));
            call.mode.require(str::from_utf8(bytes).ok(), invalid)
        })
    });
}

fn coding(call: Call, kernel: &str, input: Param, result: T) -> Result<Expr> {
    let mut call = call.expecting(&[input, STRING])?;
    let switches = [settings::JAVA_CHARSETS, settings::REPLACE_CODING_ERRORS];
    call.args.extend(switches.map(|switch| Expr::boolean(call.typer.settings.flag(&switch))));
    Ok(nullable(call.finish(kernel, result, Failing)))
}

fn settle(is_acceptable: bool, charset: &str) -> Result<Option<()>> {
    if is_acceptable { Ok(Some(())) } else { Err(MALFORMED.error(format!("The value is not valid in {charset}."))) }
}

/// `decode(value, search, result, .., default)`, in which null equals null.
fn search_and_choose(mut call: Call) -> Result<Expr> {
    let (mut rest, mut branches) = (call.args.split_off(1).into_iter().tuples(), Vec::new());
    for (search, result) in rest.by_ref() {
        branches.extend([call.typer.call("<=>", vec![call.repeat(0)?, search])?, result]);
    }
    branches.push(rest.into_buffer().next().unwrap_or(Expr::null(T::String)));
    call.typer.call("when", branches)
}

/// Strings are always valid here, so the check looks at the bytes from which one is cast.
fn check_utf8(call: Call, kernel: &str, result: T, behaviour: Behaviour) -> Result<Expr> {
    let mut call = if *call.data_type(0) == T::Binary { call } else { call.expecting(&[STRING])? };
    while let ExprKind::Cast { input, .. } = &call.args[0].kind
        && (input.data_type == T::Binary || input.data_type.is_string())
    {
        call.args[0] = (**input).clone();
    }
    Ok(nullable(call.finish(kernel, result, behaviour)))
}
