//! The sets of characters that Java's classes stand for.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

/// Each POSIX class, and what it means under the flag `U`. Otherwise it holds only ASCII characters.
const POSIX: [(&str, &str); 13] = [
    ("Lower", r"\p{Lowercase}"),
    ("Upper", r"\p{Uppercase}"),
    ("ASCII", r"[[:ascii:]]"),
    ("Alpha", r"\p{Alphabetic}"),
    ("Digit", r"\p{Nd}"),
    ("Alnum", r"[\p{Alphabetic}\p{Nd}]"),
    ("Punct", r"\p{P}"),
    ("Graph", r"[^\s\p{Cc}\p{Cn}]"),
    ("Print", r"[^\p{Zl}\p{Zp}\p{Cc}\p{Cn}]"),
    ("Blank", r"[\t\p{Zs}]"),
    ("Cntrl", r"\p{Cc}"),
    ("XDigit", r"[\p{Nd}\p{Hex_Digit}]"),
    ("Space", r"\s"),
];

const JAVA_ONLY: [(&str, &str); 16] = [
    ("all", r"[\s\S]"),
    ("L1", r"[\x00-\xff]"),
    ("LD", r"[\p{L}\p{Nd}]"),
    ("Cs", r"[^\s\S]"),
    ("javaLowerCase", r"\p{Lowercase}"),
    ("javaUpperCase", r"\p{Uppercase}"),
    ("javaTitleCase", r"\p{Lt}"),
    ("javaAlphabetic", r"\p{Alphabetic}"),
    ("javaIdeographic", r"\p{Ideographic}"),
    ("javaDigit", r"\p{Nd}"),
    ("javaLetter", r"\p{L}"),
    ("javaLetterOrDigit", r"[\p{L}\p{Nd}]"),
    ("javaSpaceChar", r"\p{Z}"),
    ("javaWhitespace", r"[[\p{Z}\t-\r\x1c-\x1f]--[\xa0\x{2007}\x{202f}]]"),
    ("javaISOControl", r"\p{Cc}"),
    ("javaMirrored", r"\p{Bidi_Mirrored}"),
];

/// The commonly used blocks.
const BLOCKS: [(&str, u32, u32); 20] = [
    ("BasicLatin", 0, 0x7f),
    ("Latin1Supplement", 0x80, 0xff),
    ("LatinExtendedA", 0x100, 0x17f),
    ("LatinExtendedB", 0x180, 0x24f),
    ("CombiningDiacriticalMarks", 0x300, 0x36f),
    ("Greek", 0x370, 0x3ff),
    ("Cyrillic", 0x400, 0x4ff),
    ("Hebrew", 0x590, 0x5ff),
    ("Arabic", 0x600, 0x6ff),
    ("Devanagari", 0x900, 0x97f),
    ("Thai", 0xe00, 0xe7f),
    ("GeneralPunctuation", 0x2000, 0x206f),
    ("CurrencySymbols", 0x20a0, 0x20cf),
    ("CJKSymbolsAndPunctuation", 0x3000, 0x303f),
    ("Hiragana", 0x3040, 0x309f),
    ("Katakana", 0x30a0, 0x30ff),
    ("CJKUnifiedIdeographs", 0x4e00, 0x9fff),
    ("HangulSyllables", 0xac00, 0xd7af),
    ("HalfwidthAndFullwidthForms", 0xff00, 0xffef),
    ("Emoticons", 0x1f600, 0x1f64f),
];

/// Surrogates are left out, because no text holds them.
pub fn between(low: u32, high: u32) -> ClassUnicode {
    let (low, high) = (char::from_u32(low).unwrap_or('\u{e000}'), char::from_u32(high).unwrap_or('\u{d7ff}'));
    ClassUnicode::new((low <= high).then(|| ClassUnicodeRange::new(low, high)))
}

/// A class in the `regex` crate's syntax.
fn parse(class: &str) -> Option<ClassUnicode> {
    match regex_syntax::parse(class).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(class)) => Some(class),
        HirKind::Class(Class::Bytes(class)) => class.to_unicode_class(),
        HirKind::Literal(only) => {
            str::from_utf8(&only.0).ok()?.chars().next().map(|only| between(only.into(), only.into()))
        }
        _ => None,
    }
}

/// `\d`, `\s`, `\w`, `\h` or `\v`.
pub fn short(letter: char, is_unicode: bool) -> ClassUnicode {
    let class = match (letter, is_unicode) {
        ('d', false) => "[0-9]",
        ('s', false) => "[[:space:]]",
        ('w', false) => "[[:word:]]",
        ('d', true) => r"\d",
        ('s', true) => r"\s",
        ('w', true) => r"\w",
        ('h', _) => r"[\t\p{Zs}\x{180e}]",
        _ => r"[\n-\r\x{85}\x{2028}\x{2029}]",
    };
    parse(class).unwrap_or_else(ClassUnicode::empty)
}

/// What `\p{name}` stands for.
pub fn property(name: &str, is_unicode: bool) -> Option<ClassUnicode> {
    if !name.chars().all(|character| character.is_ascii_alphanumeric() || "_-= ".contains(character)) {
        return None;
    }
    if let Some(block) = ["In", "blk=", "block="].iter().find_map(|start| name.strip_prefix(start)) {
        let found = BLOCKS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(&block.replace([' ', '_', '-'], "")));
        return found.map(|&(_, low, high)| between(low, high));
    }
    let (bare, is_prefixed) = name.strip_prefix("Is").map_or((name, false), |bare| (bare, true));
    let is_named = |known: &str| if is_prefixed { known.eq_ignore_ascii_case(bare) } else { known == bare };
    match POSIX.iter().chain(&JAVA_ONLY).position(|(known, _)| is_named(known)) {
        Some(index) if index < POSIX.len() && !is_unicode && !is_prefixed => {
            parse(&format!("[[:{}:]]", bare.to_lowercase()))
        }
        Some(index) => parse(POSIX.iter().chain(&JAVA_ONLY).nth(index)?.1),
        None if is_prefixed || bare.contains('=') => parse(&format!(r"\p{{{bare}}}")),
        None if bare.len() <= 2 && bare.starts_with(char::is_uppercase) => parse(&format!(r"\p{{gc={bare}}}")),
        None => None,
    }
}

/// Without the flag `u`, Java ignores the case of ASCII letters only.
pub fn with_both_cases(mut class: ClassUnicode, is_unicode: bool) -> ClassUnicode {
    if is_unicode {
        class.case_fold_simple();
        return class;
    }
    let (ascii, mut letters) = (between(0, 0x7f), class.clone());
    letters.intersect(&ascii);
    letters.case_fold_simple();
    letters.intersect(&ascii);
    class.union(&letters);
    class
}

pub fn only_member(class: &ClassUnicode) -> Option<char> {
    match class.ranges() {
        [range] if range.start() == range.end() => Some(range.start()),
        _ => None,
    }
}

pub fn text(class: &ClassUnicode) -> String {
    let escaped = |character: char| format!("\\x{{{:x}}}", u32::from(character));
    let range = |range: &ClassUnicodeRange| format!("{}-{}", escaped(range.start()), escaped(range.end()));
    match only_member(class) {
        Some(only) => escaped(only),
        None if class.ranges().is_empty() => r"[^\s\S]".to_owned(),
        None => format!("[{}]", class.iter().map(range).collect::<String>()),
    }
}
