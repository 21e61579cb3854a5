//! `LIKE` patterns that are literal text and `%`.

use memchr::memmem::Finder;

use crate::simd::collect;
use crate::vector::Text;

pub struct Pattern {
    prefix: Vec<u8>,
    middle: Vec<Finder<'static>>,
    suffix: Vec<u8>,
}

impl Pattern {
    pub fn new(pattern: &str) -> Option<Self> {
        if pattern.contains(['_', '\\']) {
            return None;
        }
        let (prefix, rest) = pattern.split_once('%')?;
        let (middle, suffix) = rest.rsplit_once('%').unwrap_or(("", rest));
        let middle = middle.split('%').filter(|part| !part.is_empty()).map(|part| Finder::new(part).into_owned());
        Some(Self { prefix: prefix.into(), middle: middle.collect(), suffix: suffix.into() })
    }

    #[inline]
    fn matches(&self, value: &[u8]) -> bool {
        let find_middle = |rest: &[u8]| {
            self.middle.iter().try_fold(0, |at, part| Some(at + part.find(&rest[at..])? + part.needle().len()))
        };
        // Comparing with an empty vector is slow, because that points at no page.
        let rest = if self.prefix.is_empty() { Some(value) } else { value.strip_prefix(&self.prefix[..]) };
        let rest =
            if self.suffix.is_empty() { rest } else { rest.and_then(|rest| rest.strip_suffix(&self.suffix[..])) };
        rest.is_some_and(|rest| find_middle(rest).is_some())
    }

    pub fn test(&self, text: &Text) -> Vec<bool> {
        let longest = self.middle.iter().max_by_key(|part| part.needle().len());
        match longest {
            Some(part) if is_one_run(text) => self.test_run(text, part),
            _ => collect(text.iter().map(|value| self.matches(value))),
        }
    }

    /// Searches all the values at once, and tests only those in which `part` starts.
    fn test_run(&self, text: &Text, part: &Finder) -> Vec<bool> {
        let mut flags = vec![false; text.spans.len()];
        let (mut row, end) = (0, text.spans.last().map_or(0, |span| span.end));
        while let Some(span) = text.spans.get(row)
            && let Some(found) = part.find(&text.bytes[span.start..end])
        {
            row += text.spans[row..].iter().take_while(|passed| passed.end <= span.start + found).count();
            flags[row] = self.matches(text.get(row));
            row += 1;
        }
        flags
    }
}

/// Whether the values follow each other closely in their buffer, as they do in a page.
fn is_one_run(text: &Text) -> bool {
    const WIDEST_GAP: usize = 128;
    let gaps = text.spans.windows(2).try_fold(0, |gaps, pair| Some(gaps + pair[1].start.checked_sub(pair[0].end)?));
    gaps.is_some_and(|gaps| gaps <= WIDEST_GAP * text.spans.len())
}
