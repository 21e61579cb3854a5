//! The character sets that need `spark.sql.legacy.javaCharsets`. They are the web's, but for the characters in which
//! Java's tables differ.

use std::borrow::Cow;
use std::sync::LazyLock;

use encoding_rs::{
    BIG5, EUC_JP, EncoderResult, Encoding, GBK, KOI8_U, SHIFT_JIS, WINDOWS_874, WINDOWS_1252, WINDOWS_1254,
};

const UNDEFINED: char = char::REPLACEMENT_CHARACTER;

/// What no table of the web has.
const LACKING: char = char::MAX;

/// For some bytes, the web's character and Java's.
type Differences = LazyLock<Vec<(char, char)>>;

static JIS: Differences = LazyLock::new(|| pairs("―～∥－￠￡￢\u{80}", "—〜‖−¢£¬\u{FFFD}"));
static GB2312: Differences = LazyLock::new(|| pairs("·—€", "・―\u{FFFD}"));
static TAIWANESE: Differences = LazyLock::new(|| pairs("‧﹑╴¯～⊕⊙／＼∕﹨￥￠￡", "•､＿‾∼♁☉╱╲／＼¥¢£"));
static UKRAINIAN: Differences = LazyLock::new(|| pairs("ўЎ", "╝╬"));
/// The web reads the bytes that a code page leaves out as control characters.
static CODE_PAGE: Differences = LazyLock::new(|| ('\u{80}'..='\u{9F}').map(|control| (control, UNDEFINED)).collect());
/// It takes these for the code pages that put letters in place of their control characters.
static LATIN1: Differences = LazyLock::new(|| controls(WINDOWS_1252, char::from));
static LATIN5: Differences = LazyLock::new(|| controls(WINDOWS_1254, char::from));
static ISO_THAI: Differences = LazyLock::new(|| controls(WINDOWS_874, char::from));
static TIS620: Differences = LazyLock::new(|| controls(WINDOWS_874, |_| UNDEFINED));

fn pairs(web: &str, java: &str) -> Vec<(char, char)> {
    web.chars().zip(java.chars()).collect()
}

fn controls(web: &'static Encoding, java: fn(u8) -> char) -> Vec<(char, char)> {
    let bytes: Vec<u8> = (0x80..=0x9F).collect();
    web.decode_without_bom_handling(&bytes).0.chars().zip(bytes.iter().copied().map(java)).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LegacyCharset {
    web: &'static Encoding,
    differences: &'static [(char, char)],
}

impl LegacyCharset {
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let web = Encoding::for_label(name.as_bytes()).filter(|known| known.is_ascii_compatible())?;
        let differences: &[_] = match name.as_str() {
            "windows-31j" | "ms932" => &CODE_PAGE,
            "gb2312" => &GB2312,
            "tis-620" => &TIS620,
            _ if name.starts_with("windows-") || name.contains("cp12") => &CODE_PAGE,
            _ if web == WINDOWS_1252 => &LATIN1,
            _ if web == WINDOWS_1254 => &LATIN5,
            _ if web == WINDOWS_874 => &ISO_THAI,
            _ if web == SHIFT_JIS || web == EUC_JP => &JIS,
            _ if web == BIG5 => &TAIWANESE,
            _ if web == KOI8_U => &UKRAINIAN,
            _ if web == GBK => &[('⊕', '♁')],
            _ => &[],
        };
        Some(Self { web, differences })
    }

    fn in_java(self, character: char) -> Option<char> {
        let differences = if character.is_ascii() { &[] } else { self.differences };
        differences.iter().find(|(web, _)| *web == character).map(|&(_, java)| java)
    }

    pub fn decode(self, bytes: &[u8]) -> Cow<'_, str> {
        match self.web.decode_without_bom_handling(bytes).0 {
            text if text.is_ascii() || text.chars().all(|character| self.in_java(character).is_none()) => text,
            text => text.chars().map(|character| self.in_java(character).unwrap_or(character)).collect(),
        }
    }

    /// Says whether the set has all the characters. The others become `?`.
    pub fn encode(self, text: &str, out: &mut Vec<u8>) -> bool {
        let on_web = |character: char| {
            let differences = if character.is_ascii() || character == UNDEFINED { &[] } else { self.differences };
            let own = differences.iter().find(|(_, java)| *java == character).map(|&(web, _)| web);
            own.unwrap_or_else(|| self.in_java(character).map_or(character, |_| LACKING))
        };
        let text: String = text.chars().map(on_web).collect();
        let (mut encoder, mut rest, mut is_exact) = (self.web.new_encoder(), text.as_str(), true);
        while !rest.is_empty() {
            out.reserve(2 * rest.len() + 8);
            let (outcome, read) = encoder.encode_from_utf8_to_vec_without_replacement(rest, out, false);
            if let EncoderResult::Unmappable(_) = outcome {
                out.push(b'?');
                is_exact = false;
            }
            rest = &rest[read..];
        }
        is_exact
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_are_those_of_javas_tables() {
        let cases: [(&str, &[u8], &str); 10] = [
            ("cp819", b"\x80\xE9", "\u{80}é"),
            ("shift_jis", b"a\x81\x60\x82\xA0\x81\x7C", "a\u{301C}あ\u{2212}"),
            ("windows-31j", b"\x81\x60", "\u{FF5E}"),
            ("euc-jp", b"\xA1\xBD\xA1\xF1", "\u{2014}\u{A2}"),
            ("gb2312", b"\xA1\xA4\xA1\xAA", "\u{30FB}\u{2015}"),
            ("big5", b"\xA1\x45\xA1\xFE\xA2\x41", "\u{2022}\u{2571}\u{FF0F}"),
            ("koi8-u", b"\xAE", "\u{255D}"),
            ("latin5", b"\x80\x81\xF0", "\u{80}\u{81}ğ"),
            ("windows-1254", b"\x80\xF0", "€ğ"),
            ("iso-8859-2", b"\x81", "\u{81}"),
        ];
        for (name, bytes, text) in cases {
            let (charset, mut out) = (LegacyCharset::named(name).unwrap(), Vec::new());
            assert!(charset.encode(text, &mut out));
            assert_eq!((&*charset.decode(bytes), &out[..]), (text, bytes), "{name}");
        }
    }

    #[test]
    fn what_javas_table_lacks_is_replaced() {
        let ([western, japanese], mut out) =
            (["cp1252", "sjis"].map(|name| LegacyCharset::named(name).unwrap()), Vec::new());
        assert_eq!(western.decode(b"\x80\x81"), "€\u{FFFD}");
        assert!(!western.encode("\u{81}\u{FFFD}", &mut out) && !japanese.encode("\u{FF5E}", &mut out));
        assert_eq!(out, b"???");
    }
}
