//! `substring` with a constant position from the start and a constant length, which copies no bytes.

use fulmen_common::DataType;
use fulmen_plan::{Expr, Value};

use super::strict::Kernel;
use crate::simd::collect;
use crate::vector::{Flat, Span, Values};

pub fn kernel(args: &[Expr]) -> Option<Kernel> {
    let [input, position, length] = args else { return None };
    let count = |arg: &Expr| match arg.as_literal()? {
        Value::Integer(count) => usize::try_from(*count).ok(),
        _ => None,
    };
    let (skipped, length) = (count(position)?.saturating_sub(1), count(length)?);
    (input.data_type == DataType::String).then_some(Box::new(move |operands| {
        let input = operands.first()?.flat();
        let text = input.text().ok()?;
        let spans = collect(text.spans.iter().map(|span| {
            let start = span.start + prefix_bytes(&text.bytes[span.start..span.end], skipped);
            Span { start, end: start + prefix_bytes(&text.bytes[start..span.end], length) }
        }));
        Some(Flat::new(Values::Text(text.with_spans(spans)), input.valid.clone()).into())
    }))
}

/// The bytes of the first `characters`.
#[inline(always)]
fn prefix_bytes(text: &[u8], characters: usize) -> usize {
    let starts = text.iter().enumerate().filter(|(_, byte)| **byte & 0xC0 != 0x80);
    starts.map(|(index, _)| index).nth(characters).unwrap_or(text.len())
}
