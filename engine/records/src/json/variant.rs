//! JSON to variants.

use fulmen_common::{Error, Result};
use fulmen_plan::kernels::variant::{Builder, Item};

use super::lexer::{Invalid, Lexer, Syntax, Token};
use crate::faults::{MALFORMED_RECORD, excerpt};
use crate::scalars::exact_decimal;

/// Why JSON gave no variant.
pub enum Refusal {
    Invalid,
    /// A key is repeated, or the variant is too large.
    Unfit(Error),
}

impl From<Invalid> for Refusal {
    fn from(_: Invalid) -> Self {
        Self::Invalid
    }
}

/// `parse_json`, which takes only standard JSON.
pub fn to_variant(text: &str, builder: &mut Builder, allow_duplicates: bool) -> Result<()> {
    let mut lexer = Lexer::new(text, &Syntax::STANDARD);
    let token = lexer.root().and_then(|token| token.ok_or(Invalid)).map_err(Refusal::from);
    let cause = match token.and_then(|token| build(&mut lexer, token, builder, allow_duplicates)) {
        Ok(()) => return Ok(()),
        Err(Refusal::Invalid) => format!("{lexer}."),
        Err(Refusal::Unfit(error)) => error.message().to_owned(),
    };
    Err(MALFORMED_RECORD.error(format!(
        "`{}` cannot become a variant: {cause} Use `try_parse_json` to get NULL instead.",
        excerpt(text)
    )))
}

/// Adds the value that `token` began.
pub fn build(lexer: &mut Lexer, token: Token, builder: &mut Builder, allow_duplicates: bool) -> Result<(), Refusal> {
    let number = |text: &str| match exact_decimal(text).filter(|_| !text.contains(['e', 'E'])) {
        Some((unscaled, scale)) => Item::Decimal(unscaled, scale),
        None => Item::Double(text.parse().unwrap_or(f64::NAN)),
    };
    let pushed = match token {
        Token::Null => builder.push(Item::Null),
        Token::Boolean(value) => builder.push(Item::Boolean(value)),
        Token::Integer(text) => builder.push(text.parse().map_or_else(|_| number(text), Item::Long)),
        Token::Float(text) => builder.push(number(text)),
        Token::String(text) => builder.push(Item::String(&text.to_text())),
        _ => return build_container(lexer, matches!(token, Token::Object), builder, allow_duplicates),
    };
    pushed.map_err(Refusal::Unfit)
}

#[recursive::recursive]
fn build_container(lexer: &mut Lexer, is_object: bool, builder: &mut Builder, duplicates: bool) -> Result<(), Refusal> {
    let open = builder.open();
    while if is_object { lexer.has_field()? } else { lexer.has_element()? } {
        if is_object {
            builder.key(&lexer.name()?.to_text())
        } else {
            builder.element()
        }
        let token = lexer.value()?;
        build(lexer, token, builder, duplicates)?;
    }
    if is_object { builder.close_object(open, duplicates) } else { builder.close_array(open) }.map_err(Refusal::Unfit)
}
