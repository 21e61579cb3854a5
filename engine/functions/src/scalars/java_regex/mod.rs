//! Java's regular expressions. A pattern runs as a substring search or on finite automata where it can, and by
//! backtracking only if it needs to.

mod classes;
mod steps;
mod translation;

use std::ops::Range;
use std::sync::OnceLock;

use fulmen_common::{Error, Result};
use memchr::memmem::Finder;
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Input, meta};

use self::steps::{Memory, Slot, Steps};
use self::translation::{Lines, Translation};

const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
/// The most times that one search may backtrack.
const MAX_BACKTRACKING: usize = 100_000_000;
const MAX_AUTOMATON_BYTES: usize = 64 << 20;

pub struct JavaRegex {
    pattern: String,
    translation: Translation,
    literal: Option<Finder<'static>>,
    automaton: Option<meta::Regex>,
    /// This and the next two are made on first use.
    steps: OnceLock<Option<Steps>>,
    backtracker: OnceLock<Result<fancy_regex::Regex>>,
    /// Goes on from an empty match. It starts there, since `\G` must match there, but lets no match begin there.
    resumer: OnceLock<Result<fancy_regex::Regex>>,
}

/// Where the first groups of a match lie. Group 0 is the whole match, and the fewer are asked for, the faster.
pub struct Groups {
    slots: Vec<Slot>,
    memory: Memory,
}

impl Groups {
    pub fn up_to(last: usize) -> Self {
        Self { slots: vec![None; 2 * last + 2], memory: Memory::default() }
    }

    pub fn keep_up_to(&mut self, last: usize) {
        self.slots.resize(2 * last + 2, None);
    }

    /// A group that took no part in the match is empty.
    #[inline]
    pub fn text<'t>(&self, text: &'t str, index: usize) -> &'t str {
        self.range(index).map_or("", |range| &text[range])
    }

    #[inline]
    fn range(&self, index: usize) -> Option<Range<usize>> {
        Some((*self.slots.get(2 * index)?)?.get()..self.slots[2 * index + 1]?.get())
    }

    #[inline]
    fn set(&mut self, index: usize, range: Option<Range<usize>>) {
        self.slots[2 * index] = range.as_ref().and_then(|range| NonMaxUsize::new(range.start));
        self.slots[2 * index + 1] = range.and_then(|range| NonMaxUsize::new(range.end));
    }
}

impl JavaRegex {
    pub fn new(pattern: &str) -> Result<Self> {
        Self::with_case(pattern, false)
    }

    pub(crate) fn with_case(pattern: &str, ignores_case: bool) -> Result<Self> {
        let translation = Translation::of(pattern, ignores_case)?;
        let literal =
            translation.literal.as_ref().filter(|text| !text.is_empty()).map(|text| Finder::new(text).into_owned());
        let config = meta::Config::new().nfa_size_limit(Some(MAX_AUTOMATON_BYTES));
        let automaton = (literal.is_none() && !translation.backtracks)
            .then(|| {
                meta::Builder::new()
                    .configure(config)
                    .build(&translation.regular)
                    .map_err(|error| beyond_limits(pattern, error))
            })
            .transpose()?;
        let (steps, backtracker, resumer) = Default::default();
        Ok(Self { pattern: pattern.to_owned(), translation, literal, automaton, steps, backtracker, resumer })
    }

    /// Whether a search may run into the limit on backtracking, line breaks apart.
    pub(crate) fn backtracks(&self) -> bool {
        self.translation.backtracks
    }

    pub fn group_count(&self) -> usize {
        self.translation.groups
    }

    pub fn group_named(&self, name: &str) -> Option<usize> {
        self.translation.names.get(name).copied()
    }

    fn backtracker(&self, resumes: bool) -> Result<&fancy_regex::Regex> {
        let (made, guard) = if resumes { (&self.resumer, r"(?!\G)") } else { (&self.backtracker, "") };
        let made = made.get_or_init(|| {
            let mut builder = fancy_regex::RegexBuilder::new(&format!("{guard}(?:{})", self.translation.exact));
            builder.backtrack_limit(MAX_BACKTRACKING).delegate_size_limit(MAX_AUTOMATON_BYTES);
            builder.build().map_err(|error| beyond_limits(&self.pattern, error))
        });
        made.as_ref().map_err(Clone::clone)
    }

    /// The automaton, unless the text has line breaks that its anchors would miss.
    #[inline]
    fn automaton_for(&self, text: &str) -> Option<&meta::Regex> {
        self.automaton.as_ref().filter(|_| match self.translation.lines {
            Lines::Ignored => true,
            Lines::LastBreak => !text.ends_with(LINE_BREAKS),
            Lines::AllBreaks => !text.is_empty() && !text.contains(LINE_BREAKS),
        })
    }

    #[inline]
    pub fn is_match(&self, text: &str) -> Result<bool> {
        match (&self.literal, self.automaton_for(text)) {
            (Some(literal), _) => Ok(literal.find(text.as_bytes()).is_some()),
            (_, Some(automaton)) => Ok(automaton.is_match(text)),
            _ => self.backtracker(false)?.is_match(text).map_err(|error| beyond_limits(&self.pattern, error)),
        }
    }

    /// Calls `visit` with each match in turn, for as long as it gives true. As in Java, an empty match may directly
    /// follow another match.
    #[inline]
    pub fn each_match(
        &self,
        text: &str,
        groups: &mut Groups,
        mut visit: impl FnMut(Range<usize>, &Groups) -> Result<bool>,
    ) -> Result<()> {
        let (automaton, mut from, mut last_end) = (self.automaton_for(text), 0, 0);
        while from <= text.len()
            && let Some(found) = self.search(automaton, text, last_end..from, groups)?
        {
            last_end = found.end;
            from = found.end
                + if found.is_empty() { text[found.end..].chars().next().map_or(1, char::len_utf8) } else { 0 };
            if !visit(found, groups)? {
                break;
            }
        }
        Ok(())
    }

    /// The first match.
    #[inline]
    pub fn find(&self, text: &str, groups: &mut Groups) -> Result<Option<Range<usize>>> {
        self.search(self.automaton_for(text), text, 0..0, groups)
    }

    pub fn first_group<'t>(&self, text: &'t str, index: usize) -> Result<Option<&'t str>> {
        let mut groups = Groups::up_to(index);
        Ok(self.find(text, &mut groups)?.map(|_| groups.text(text, index)))
    }

    /// The first match after `passed`, which starts where the last match ended.
    #[inline]
    fn search(
        &self,
        automaton: Option<&meta::Regex>,
        text: &str,
        passed: Range<usize>,
        groups: &mut Groups,
    ) -> Result<Option<Range<usize>>> {
        let from = passed.end;
        if let Some(literal) = &self.literal {
            let found = literal.find(&text.as_bytes()[from..]).map(|at| from + at..from + at + literal.needle().len());
            groups.set(0, found.clone());
            return Ok(found);
        }
        if let Some(automaton) = automaton {
            let is_found = match self.steps.get_or_init(|| Steps::new(&self.translation.regular)) {
                Some(steps) => steps
                    .search(automaton, text, from, &mut groups.slots, &mut groups.memory)
                    .ok_or_else(|| beyond_limits(&self.pattern, "too much backtracking"))?,
                None => automaton.search_slots(&Input::new(text).range(from..), &mut groups.slots).is_some(),
            };
            return Ok(groups.range(0).filter(|_| is_found));
        }
        let resumes = !passed.is_empty() && self.translation.continues;
        let found = self.backtracker(resumes)?.captures_from_pos(text, if resumes { passed.start } else { from });
        let found = found.map_err(|error| beyond_limits(&self.pattern, error))?;
        let Some(found) = found else { return Ok(None) };
        (0..groups.slots.len() / 2).for_each(|index| groups.set(index, found.get(index).map(|group| group.range())));
        Ok(groups.range(0))
    }

    /// Gives `part` the pieces between the matches, `limit` of them at most if that is positive, as Spark's `split` does.
    pub fn split<'t>(&self, text: &'t str, limit: i32, part: impl FnMut(&'t str)) -> Result<()> {
        self.split_with(text, limit, &mut Groups::up_to(0), part)
    }

    #[inline]
    pub(crate) fn split_with<'t>(
        &self,
        text: &'t str,
        limit: i32,
        groups: &mut Groups,
        mut part: impl FnMut(&'t str),
    ) -> Result<()> {
        let (mut start, mut cuts_left) = (0, if limit > 0 { limit as usize - 1 } else { usize::MAX });
        self.each_match(text, groups, |cut, _| {
            if cuts_left > 0 && cut.end > 0 && !(self.pattern.is_empty() && cut.start == text.len()) {
                part(&text[start..cut.start]);
                (start, cuts_left) = (cut.end, cuts_left - 1);
            }
            Ok(cuts_left > 0)
        })?;
        part(&text[start..]);
        Ok(())
    }
}

fn beyond_limits(pattern: &str, cause: impl std::fmt::Display) -> Error {
    Error::unsupported(format_args!("the regular expression '{pattern}' ({cause})"))
}
