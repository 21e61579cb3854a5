//! `sentences`, by the default rules of Java's `BreakIterator`.

use std::sync::LazyLock;

use arrow::array::{ArrayRef, NullBufferBuilder};
use arrow::buffer::OffsetBuffer;
use fulmen_common::{DataType as T, Error, Result};
use fulmen_plan::kernels::Slicer;
use fulmen_plan::scalar::list_array;
use regex::Regex;

use crate::call::Behaviour::HandlesNulls;
use crate::call::string;
use crate::coercion::{Param, STRING};
use crate::kernel::Invocation;
use crate::registry::Registry;

/// Matches the end of a sentence. The one group that takes part, if any does, already belongs to the next sentence.
const SENTENCE_END: &str = r#"(?x)
    \x{2029} | [।॥]\s* | [!?。！？] [!?。！？.．\p{Pe}\p{Pf}"']* \s*
    | [.．] [.．\p{Pe}\p{Pf}"']* (?:
        \s\s+ (\p{L}) | \s ([\p{L}--\p{Ll}])
        | \s* (SYMBOL+ \p{L}) )"#;

/// What may open a sentence before its first letter, such as a bracket or an emoji.
const SYMBOL: &str = r#"(?:[^\p{L}\p{N}\p{M}\s\p{Pe}\p{Pf}"'!?。！？.．,][\p{Mn}\p{Me}]*)"#;
const PERIODS: [char; 2] = ['.', '．'];
const PERIOD_AND_CLOSERS: &str = r#"[.．][\p{Pe}\p{Pf}"']*"#;

struct Rules {
    sentence_end: Regex,
    /// Periods and symbols that end the text while Java still waits for a letter. It then makes a sentence of each
    /// period, and of each run between them.
    loose_end: Regex,
    /// Where Java's rules overlap, and its breaks follow none of them.
    erratic: Regex,
    token: Regex,
}

impl Rules {
    fn new() -> Result<Self, regex::Error> {
        Ok(Self {
            sentence_end: Regex::new(&SENTENCE_END.replace("SYMBOL", SYMBOL))?,
            loose_end: Regex::new(&format!(r"(?:{PERIOD_AND_CLOSERS}\s*{SYMBOL}*)+{SYMBOL}$"))?,
            erratic: Regex::new(&format!(r"{PERIOD_AND_CLOSERS}\s\s+{SYMBOL}[\s.．]"))?,
            token: Regex::new(&token_pattern())?,
        })
    }

    fn for_each_sentence<'t>(&self, mut rest: &'t str, mut visit: impl FnMut(&'t str)) {
        while let Some(found) = self.sentence_end.captures(rest) {
            let end = found.iter().skip(1).flatten().next().map_or(found.get_match().end(), |next| next.start());
            visit(&rest[..end]);
            rest = &rest[end..];
        }
        let (last, loose) = rest.split_at(self.loose_end.find(rest).map_or(rest.len(), |found| found.start()));
        let pieces = loose.split(PERIODS).skip(1).flat_map(|run| [".", run]);
        [last].into_iter().chain(pieces).filter(|piece| !piece.is_empty()).for_each(visit);
    }
}

/// Matches words and numbers, joined or with their signs, and runs of one Japanese or Chinese script.
fn token_pattern() -> String {
    let letter = r"(?:[[\p{L}\p{Mc}]--[\p{Han}\p{Hiragana}\p{Katakana}ー]][\p{Mn}\p{Me}\p{Cf}]*)";
    let word = format!(r#"(?:{letter}+(?:[\p{{Pd}}\p{{Pc}}\x{{2027}}"'.]{letter}+)*[।॥]?)"#);
    let number = r#"(?:\p{N}+(?:["',٫.]\p{N}+)*)"#;
    let numbers = format!("{number}(?:{word}{number})*(?:{word}|[%&¢٪‰‱])?");
    format!(r"{word}(?:{numbers})?|[[\p{{Sc}}#.]--¢]?{numbers}|\p{{Han}}+|[\p{{Katakana}}ー]+|[\p{{Hiragana}}ー]+")
}

pub fn register(registry: &mut Registry) {
    let array_of = |element: T| T::Array { element: element.into(), contains_null: false };
    let params = [STRING, Param::Optional(string("")), Param::Optional(string(""))];
    let behaviour = HandlesNulls { nullable: true, fallible: true };
    registry.function("sentences", (&params, array_of(array_of(T::String))), behaviour, sentences);
}

fn sentences(call: &Invocation) -> Result<ArrayRef> {
    static RULES: LazyLock<Result<Rules, regex::Error>> = LazyLock::new(Rules::new);
    let rules = RULES.as_ref().map_err(Error::internal)?;
    let T::Array { element: sentence_type, .. } = call.result else { return Err(Error::internal("Not an array")) };
    let (texts, languages) = (call.reader::<&str>(0)?, call.reader::<&str>(1)?);
    let (mut words, mut nulls) = (Slicer::new(call.arg(0)?, call.rows)?, NullBufferBuilder::new(call.rows));
    let (mut text_offsets, mut sentence_offsets) = (vec![0], vec![0]);
    for row in 0..call.rows {
        if languages.get(row).is_some_and(|language| language.eq_ignore_ascii_case("th")) {
            return Err(Error::unsupported("`sentences` in Thai, which needs a dictionary"));
        }
        nulls.append(texts.get(row).is_some());
        let text = texts.get(row).unwrap_or("");
        if rules.erratic.is_match(text) {
            return Err(Error::unsupported("`sentences` of a text with a lone symbol after a period and two spaces"));
        }
        rules.for_each_sentence(text, |sentence| {
            // Spark tests a word's first 16 bits, which for a letter beyond U+FFFF are no letter.
            let is_word =
                |token: &&str| token.starts_with(|first: char| first.is_alphanumeric() && first.len_utf16() == 1);
            let tokens = rules.token.find_iter(sentence).map(|token| token.as_str());
            tokens.filter(is_word).for_each(|word| words.push(row, Some(word)));
            sentence_offsets.push(words.count() as i32);
        });
        text_offsets.push(sentence_offsets.len() as i32 - 1);
    }
    let sentences = list_array(sentence_type, OffsetBuffer::new(sentence_offsets.into()), words.finish()?, None)?;
    list_array(call.result, OffsetBuffer::new(text_offsets.into()), sentences, nulls.finish())
}
