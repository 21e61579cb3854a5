//! Reads characters of one class.

use regex_syntax::hir::ClassUnicode;

use super::{ByteSet, only_byte};

/// Repeated characters of a class.
pub struct Run {
    class: ClassUnicode,
    /// Beyond ASCII it has all bytes if the class has all those characters, and otherwise none.
    bytes: ByteSet,
    /// The one byte that is not in `bytes`.
    only_stop: Option<u8>,
    pub least: usize,
    /// How many more there may be.
    pub spare: Option<usize>,
    pub is_greedy: bool,
    /// Whether the next step can begin with one of its characters.
    pub may_give_back: bool,
}

impl Run {
    pub fn new(class: ClassUnicode, least: usize, spare: Option<usize>, is_greedy: bool) -> Self {
        let has = |from: char, to: char| class.iter().any(|range| range.start() <= from && to <= range.end());
        let has_the_rest = has('\u{80}', '\u{d7ff}') && has('\u{e000}', char::MAX);
        let mut bytes = [has_the_rest; 256];
        (0..128_u8).for_each(|byte| bytes[usize::from(byte)] = has(byte.into(), byte.into()));
        Self { class, only_stop: only_byte(&bytes, false), bytes, least, spare, is_greedy, may_give_back: true }
    }

    pub fn opening(&self) -> ByteSet {
        let goes_beyond_ascii = !self.class.is_ascii();
        std::array::from_fn(|byte| if byte < 128 { self.bytes[byte] } else { byte >= 0xc0 && goes_beyond_ascii })
    }

    /// The end of the character at `at`, if that is of the class.
    #[inline(always)]
    pub fn one(&self, text: &str, at: usize) -> Option<usize> {
        match *text.as_bytes().get(at)? {
            byte @ ..128 => self.bytes[usize::from(byte)].then_some(at + 1),
            _ => {
                let (character, ranges) = (text[at..].chars().next()?, self.class.ranges());
                let range = ranges.get(ranges.partition_point(|range| range.end() < character))?;
                (range.start() <= character).then(|| at + character.len_utf8())
            }
        }
    }

    /// Where the spare characters from `at` on end at the latest.
    #[inline(always)]
    pub fn longest(&self, text: &str, mut at: usize) -> usize {
        if let Some(spare) = self.spare {
            return (0..spare).try_fold(at, |at, _| self.one(text, at).ok_or(at)).unwrap_or_else(|at| at);
        }
        loop {
            let rest = &text.as_bytes()[at..];
            let stop = match self.only_stop {
                Some(stop) => memchr::memchr(stop, rest),
                None => rest.iter().position(|&byte| !self.bytes[usize::from(byte)]),
            };
            at += stop.unwrap_or(rest.len());
            match self.one(text, at) {
                Some(next) => at = next,
                None => return at,
            }
        }
    }
}
