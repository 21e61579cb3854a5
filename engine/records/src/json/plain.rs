//! Finds nested fields in JSON as programs write it, in a fraction of the lexer's time.
//!
//! It gives up on escapes, on any space but one after a comma or a colon, on deep nesting and on what is not standard
//! JSON, and so never has to say what is wrong.

use std::cell::RefCell;

use super::path::bits;

const BLOCK: usize = u64::BITS as usize;
const LONGEST_TEXT: usize = u16::MAX as usize;
const DEEPEST: usize = 32;
/// The lexer has a limit, which is far beyond this.
const LONGEST_NUMBER: usize = 64;
const ONES: u64 = u64::MAX / 255;

/// The paths that have come this far.
#[derive(Default)]
struct Node {
    /// A bit for each of those that end here.
    ends: u64,
    fields: Vec<(Box<[u8]>, Node)>,
}

pub struct FieldFinder(Node);

thread_local! {
    /// The padded text, and where its quotes are.
    static ROOM: RefCell<(Vec<u8>, Vec<u32>)> = RefCell::default();
}

struct Search<'a> {
    text: &'a [u8],
    /// Those of the strings that are still to come. Knowing them, no token waits for the one before to be scanned.
    strings: std::slice::Iter<'a, [u32; 2]>,
    found: u64,
    starts: &'a mut [u16],
}

impl FieldFinder {
    /// For up to 64 paths, each of which is the names of some fields.
    pub fn new<'a>(paths: impl IntoIterator<Item = Vec<&'a str>>) -> Self {
        let mut root = Node::default();
        for (index, names) in paths.into_iter().enumerate() {
            let end = names.into_iter().map(str::as_bytes).fold(&mut root, |node, name| {
                let place = node.fields.iter().position(|(known, _)| **known == *name).unwrap_or(node.fields.len());
                node.fields.extend((place == node.fields.len()).then(|| (name.into(), Node::default())));
                &mut node.fields[place].1
            });
            end.ends |= 1 << index;
        }
        Self(root)
    }

    /// A bit for each path that leads to something other than null. `starts` gets where the first such value begins.
    pub fn find(&self, json: &str, starts: &mut [u16]) -> Option<u64> {
        if !json.starts_with('{') || json.len() > LONGEST_TEXT {
            return None;
        }
        ROOM.with_borrow_mut(|(text, quotes)| {
            text.clear();
            text.extend_from_slice(json.as_bytes());
            // Words and blocks can then be read from anywhere in it.
            text.extend_from_slice(&[0; BLOCK]);
            let strings = list_quotes(text, quotes)?.as_chunks().0.iter();
            let mut search = Search { text, strings, found: 0, starts };
            search.value(0, Some(&self.0), 0).map(|_| search.found)
        })
    }
}

/// Where the quotes of the text's whole blocks are, unless it has a backslash.
fn list_quotes<'a>(text: &[u8], room: &'a mut Vec<u32>) -> Option<&'a [u32]> {
    const STRIDE: usize = 16;
    room.resize(room.len().max(text.len() + STRIDE), 0);
    let mut count = 0;
    for (block, start) in text.as_chunks().0.iter().zip((0..).step_by(BLOCK)) {
        if places(block, b'\\') != 0 {
            return None;
        }
        let mut quotes = places(block, b'"');
        let own = quotes.count_ones() as usize;
        // A fixed number at a time needs no branch for each. The next block overwrites the excess.
        for stride in room[count..].as_chunks_mut::<STRIDE>().0.iter_mut().take(own.div_ceil(STRIDE)) {
            for place in stride {
                *place = start + quotes.trailing_zeros();
                quotes &= quotes.wrapping_sub(1);
            }
        }
        count += own;
    }
    Some(&room[..count])
}

/// A bit for each byte that is the `wanted` one.
#[inline(always)]
fn places(block: &[u8; BLOCK], wanted: u8) -> u64 {
    let part = |bytes: &[u8; 16]| {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has these instructions, and the load takes just the sixteen bytes.
        unsafe {
            use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_set1_epi8};
            _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_loadu_si128(bytes.as_ptr().cast()), _mm_set1_epi8(wanted as i8)))
                as u64
        }
        #[cfg(not(target_arch = "x86_64"))]
        bytes.iter().rev().fold(0, |all, &byte| all << 1 | u64::from(byte == wanted))
    };
    block.as_chunks().0.iter().rev().fold(0, |all, bytes| all << 16 | part(bytes))
}

/// Each method takes where something begins, and gives where it ends.
impl Search<'_> {
    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn word(&self, at: usize) -> Option<u64> {
        Some(u64::from_le_bytes(self.text.get(at..at + 8)?.try_into().ok()?))
    }

    /// Passes `mark`, and a space after it.
    #[inline(always)]
    fn past(&self, at: usize, mark: u8) -> Option<usize> {
        match self.text.get(at..at + 2)? {
            [first, ..] if *first != mark => None,
            [_, b' '] => Some(at + 2),
            _ => Some(at + 1),
        }
    }

    #[inline(always)]
    fn string(&mut self) -> Option<usize> {
        self.strings.next().map(|&[_, close]| close as usize + 1)
    }

    /// There must be at least one.
    #[inline(always)]
    fn digits(&self, start: usize) -> Option<usize> {
        let mut at = start;
        loop {
            // Only a byte below ten keeps its high bit clear. Carries only disturb later bytes.
            let values = self.word(at)? ^ (ONES * u64::from(b'0'));
            let others = (values.wrapping_add(ONES * (0x80 - 10)) | values) & (ONES << 7);
            at += others.trailing_zeros() as usize / 8;
            if others != 0 {
                return (at > start).then_some(at);
            }
        }
    }

    #[inline(always)]
    fn number(&self, start: usize) -> Option<usize> {
        let first = start + usize::from(self.byte(start) == b'-');
        let mut at = self.digits(first).filter(|&end| (self.byte(first) != b'0') | (end == first + 1))?;
        if self.byte(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if matches!(self.byte(at), b'e' | b'E') {
            at = self.digits(at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-')))?;
        }
        (at - start <= LONGEST_NUMBER).then_some(at)
    }

    #[inline(always)]
    fn value(&mut self, at: usize, node: Option<&Node>, depth: usize) -> Option<usize> {
        let first = self.byte(at);
        if let Some(Node { ends: ends @ 1.., .. }) = node.filter(|_| first != b'n') {
            bits(ends & !self.found).for_each(|path| self.starts[path] = at as u16);
            self.found |= ends;
        }
        let word = |word: &[u8]| self.text.get(at..)?.starts_with(word).then_some(at + word.len());
        match first {
            b'"' => self.string(),
            b'0'..=b'9' | b'-' => self.number(at),
            b'{' if depth < DEEPEST => self.object(at + 1, node, depth + 1),
            b'[' if depth < DEEPEST => self.array(at + 1, depth + 1),
            _ => word(b"null").or_else(|| word(b"true")).or_else(|| word(b"false")),
        }
    }

    fn object(&mut self, mut at: usize, node: Option<&Node>, depth: usize) -> Option<usize> {
        if self.byte(at) == b'}' {
            return Some(at + 1);
        }
        let fields = node.map_or(&[][..], |node| &node.fields);
        while self.byte(at) == b'"' {
            let end = self.string()?;
            let field = fields.iter().find(|(name, _)| {
                name.len() + 2 == end - at && name.iter().zip(&self.text[at + 1..]).all(|(a, b)| a == b)
            });
            at = self.value(self.past(end, b':')?, field.map(|(_, node)| node), depth)?;
            if self.byte(at) == b'}' {
                return Some(at + 1);
            }
            at = self.past(at, b',')?;
        }
        None
    }

    fn array(&mut self, mut at: usize, depth: usize) -> Option<usize> {
        if self.byte(at) == b']' {
            return Some(at + 1);
        }
        loop {
            at = self.value(at, None, depth)?;
            if self.byte(at) == b']' {
                return Some(at + 1);
            }
            at = self.past(at, b',')?;
        }
    }
}
