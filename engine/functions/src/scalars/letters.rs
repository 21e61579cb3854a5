//! Functions that replace letters and digits: letter case, `translate` and `mask`.

use arrow::array::ArrayRef;
use fulmen_common::{DataType as T, Result};
use fulmen_plan::kernels::parse::decimal_digit;
use fulmen_plan::kernels::{Bytes, Writer};
use fulmen_plan::{Expr, Value};
use icu_casemap::TitlecaseMapper;
use icu_locale_core::LanguageIdentifier;
use unicode_segmentation::UnicodeSegmentation;

use crate::call::Behaviour::{HandlesNulls, Total};
use crate::call::{Call, string};
use crate::coercion::{ONLY_STRING, STRING};
use crate::collation;
use crate::errors::mismatch;
use crate::kernel::Invocation;
use crate::registry::Registry;

pub fn register(registry: &mut Registry) {
    registry.function("upper ucase", (&[STRING], T::String), Total, |call| {
        replace_characters(call, <[u8]>::make_ascii_uppercase, |text, output| {
            change_case(text, output, <[u8]>::make_ascii_uppercase, char::to_uppercase)
        })
    });
    registry.function("lower lcase", (&[STRING], T::String), Total, |call| {
        replace_characters(call, <[u8]>::make_ascii_lowercase, |text, output| match text.contains('Σ') {
            // The only letter whose lower case depends on its neighbours.
            true => output.push_str(&text.to_lowercase()),
            false => change_case(text, output, <[u8]>::make_ascii_lowercase, char::to_lowercase),
        })
    });
    registry.function("initcap", (&[STRING], T::String), Total, |call| match call.types[0] {
        T::Collated(ref name) if !name.starts_with("UTF8_BINARY") => call.write(|text: &str, output| {
            text.split_word_bounds().for_each(|word| capitalize_first_letter(word, output))
        }),
        _ => call.write(capitalize_words),
    });
    registry.function("translate", (&[STRING, STRING, STRING], T::String), Total, translate);

    let defaults = [string("X"), string("x"), string("n"), Expr::null(T::String)];
    let names = ["upperChar", "lowerChar", "digitChar", "otherChar"];
    let parameters: Vec<_> =
        [("str", None)].into_iter().chain(names.into_iter().zip(defaults.clone().map(Some))).collect();
    registry.parameters("mask", &parameters);
    registry.rule("mask", 1..=5, move |mut call| {
        call.args.extend_from_slice(&defaults[call.args.len() - 1..]);
        mask(call)
    });
    registry.kernel("mask", mask_kernel);
}

/// Copies the strings. All the runs of those that are ASCII are changed in place, each in one call of `ascii`.
fn replace_characters(
    call: &Invocation,
    ascii: impl Fn(&mut [u8]),
    mut unicode: impl FnMut(&str, &mut Bytes),
) -> Result<ArrayRef> {
    let (texts, mut writer, mut run_start) = (call.reader::<&str>(0)?, Writer::new(call.rows), 0);
    for row in 0..call.rows {
        let text = texts.get(row);
        match text {
            Some(text) if text.is_ascii() => writer.bytes.push_str(text),
            Some(text) => {
                ascii(&mut writer.bytes[run_start..]);
                unicode(text, &mut writer.bytes);
                run_start = writer.bytes.len();
            }
            None => {}
        }
        writer.end(text.is_some())?;
    }
    ascii(&mut writer.bytes[run_start..]);
    writer.finish(call.result)
}

/// Most of a text with some other letters is still ASCII, and is changed in runs.
fn change_case<I: Iterator<Item = char>>(
    mut text: &str,
    output: &mut Bytes,
    ascii: impl Fn(&mut [u8]),
    other: impl Fn(char) -> I,
) {
    while !text.is_empty() {
        let words = text.as_bytes().as_chunks::<8>().0.iter().take_while(|word| word.is_ascii()).count();
        let run = 8 * words + text.as_bytes()[8 * words..].iter().take_while(|byte| byte.is_ascii()).count();
        let (start, mut rest) = (output.len(), text[run..].chars());
        output.push_str(&text[..run]);
        ascii(&mut output[start..]);
        rest.next().into_iter().flat_map(&other).for_each(|changed| output.push_str(changed.encode_utf8(&mut [0; 4])));
        text = rest.as_str();
    }
}

fn title_case(word: &str, output: &mut Bytes) {
    let mut options = icu_casemap::options::TitlecaseOptions::default();
    options.leading_adjustment = Some(icu_casemap::options::LeadingAdjustment::None);
    output.push_str(&TitlecaseMapper::new().titlecase_segment_to_string(word, &LanguageIdentifier::UNKNOWN, options));
}

/// Words are separated by spaces alone.
fn capitalize_words(text: &str, output: &mut Bytes) {
    if !text.is_ascii() {
        return text.split_inclusive(' ').for_each(|word| title_case(word, output));
    }
    let mut previous = b' ';
    output.extend(text.bytes().map(|byte| match std::mem::replace(&mut previous, byte) {
        b' ' => byte.to_ascii_uppercase(),
        _ => byte.to_ascii_lowercase(),
    }));
}

fn capitalize_first_letter(word: &str, output: &mut Bytes) {
    let (before, rest) = word.split_at(word.find(char::is_alphanumeric).unwrap_or(word.len()));
    output.push_str(before);
    title_case(rest, output);
}

/// What each character becomes, if anything.
struct Translation {
    ascii: [Option<char>; 128],
    /// Sorted.
    others: Vec<(char, Option<char>)>,
}

impl Translation {
    fn new(from: &str, to: &str) -> Self {
        let mut others: Vec<_> = from.chars().zip(to.chars().map(Some).chain(std::iter::repeat(None))).collect();
        others.sort_by_key(|(listed, _)| *listed);
        others.dedup_by_key(|(listed, _)| *listed);
        let mut translation = Self { ascii: [None; 128], others };
        translation.ascii = std::array::from_fn(|code| translation.search(char::from(code as u8)));
        translation
    }

    fn search(&self, character: char) -> Option<char> {
        self.others
            .binary_search_by_key(&character, |(listed, _)| *listed)
            .map_or(Some(character), |at| self.others[at].1)
    }

    fn write(&self, text: &str, output: &mut Bytes) {
        let translate =
            |character: char| self.ascii.get(character as usize).copied().unwrap_or_else(|| self.search(character));
        text.chars().filter_map(translate).for_each(|character| output.push_char(character));
    }
}

/// As [`replace_characters`], by table if `replace` makes each ASCII character another.
fn replace_each(
    call: &Invocation,
    replace: impl Fn(char) -> Option<char>,
    write: impl Fn(&str, &mut Bytes),
) -> Result<ArrayRef> {
    let table: [u8; 128] =
        std::array::from_fn(|code| replace(char::from(code as u8)).and_then(|c| c.try_into().ok()).unwrap_or(0xff));
    match table.is_ascii() {
        true => replace_characters(
            call,
            |run| run.iter_mut().for_each(|byte| *byte = table[usize::from(*byte & 127)]),
            write,
        ),
        false => call.write(write),
    }
}

fn translate(call: &Invocation) -> Result<ArrayRef> {
    if call.types[0].has_collations() {
        return collation::translate(call);
    }
    if let (Some(from), Some(to)) = (call.constant::<&str>(1)?, call.constant::<&str>(2)?) {
        let translation = Translation::new(from, to);
        return replace_each(
            call,
            |character| translation.search(character),
            |text, output| translation.write(text, output),
        );
    }
    call.write(|(text, from, to): (&str, &str, &str), output| {
        let translate = |c| from.chars().position(|listed| listed == c).map_or(Some(c), |index| to.chars().nth(index));
        text.chars().filter_map(translate).for_each(|character| output.push_char(character));
    })
}

fn mask(call: Call) -> Result<Expr> {
    let call = call.expecting(&[ONLY_STRING])?;
    for index in 1..call.args.len() {
        if matches!(call.constant(index)?, Value::String(mask) if mask.parse::<char>().is_err()) {
            return Err(mismatch(
                "INPUT_SIZE_NOT_ONE",
                format!("Argument {} of `mask` must be one character.", index + 1),
            ));
        }
    }
    Ok(call.finish("mask", T::String, HandlesNulls { nullable: true, fallible: false }))
}

fn mask_kernel(call: &Invocation) -> Result<ArrayRef> {
    let masks: Vec<_> = call.readers::<&str>(1)?.iter().map(|mask| mask.get(0)?.chars().next()).collect();
    let mask = |character: char| {
        let kinds = [character.is_uppercase(), character.is_lowercase(), decimal_digit(character).is_some()];
        masks[kinds.iter().position(|&is_kind| is_kind).unwrap_or(3)].unwrap_or(character)
    };
    replace_each(
        call,
        |character| Some(mask(character)),
        |text, output| text.chars().for_each(|c| output.push_char(mask(c))),
    )
}
