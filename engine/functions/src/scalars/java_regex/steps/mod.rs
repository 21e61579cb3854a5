//! A direct matcher for everyday patterns: literals, repeated classes, groups and choices.
//!
//! An automaton reads a match up to three times, a byte at a time, to find its end, its start and its groups. This
//! reads it once, a run of a class at a time. But it is poor at searching and it backtracks, so it tries one place
//! only, and leaves the answer to the automaton when that gets dear.
//!
//! Java ends a repetition with a round that matches nothing, where an automaton forbids that round. For a pattern that
//! can have one, the automaton therefore only finds where the match starts.

mod compile;
mod run;
#[cfg(test)]
mod tests;

use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Input, meta};

use self::run::Run;
use super::MAX_BACKTRACKING;

/// How far to look for the first byte of a match, unless only one can be that.
const NEAR_BYTES: usize = 32;
/// The bytes that an attempt may pass, forwards or backwards. Each step counts as several.
const FUEL: usize = 2048;
const STEP_FUEL: usize = 4;
/// Bounds the memory of an attempt with much fuel.
const MOST_RETRIES: usize = 1 << 20;

pub type Slot = Option<NonMaxUsize>;
type ByteSet = [bool; 256];

pub struct Steps {
    steps: Vec<Step>,
    /// For each step, the bytes with which a match can go on from there.
    openings: Vec<ByteSet>,
    is_anchored: bool,
    /// The byte that every match starts with.
    lead: Option<u8>,
    /// How many rounds of repetitions can match nothing.
    marks: usize,
}

enum Step {
    Literal(Box<[u8]>),
    Run(Box<Run>),
    /// Notes the position in a slot.
    Save(usize),
    /// Goes on at the first step, and failing that at the second.
    Choice(usize, usize),
    Jump(usize),
    /// Notes where a round begins.
    Mark(usize),
    /// Leaves the repetition if the round has matched nothing.
    LeaveIfEmpty {
        mark: usize,
        to: usize,
    },
    TextStart,
    TextEnd,
    Match,
}

/// What a search works in.
#[derive(Default)]
pub struct Memory {
    retries: Vec<Retry>,
    marks: Vec<usize>,
}

/// Where to go on after a failure.
enum Retry {
    At {
        step: usize,
        at: usize,
    },
    /// A greedy run, which ended at `at`, can end as early as `earliest`.
    Shorter {
        next: usize,
        at: usize,
        earliest: usize,
    },
    /// A lazy run can go on from `at`.
    Longer {
        step: usize,
        at: usize,
    },
    Restore(usize, Slot),
    RestoreMark(usize, usize),
}

impl Steps {
    /// False only if no match goes on from `step` at `at`. That is so inside a character.
    #[inline(always)]
    fn opens(&self, step: usize, text: &str, at: usize) -> bool {
        text.as_bytes().get(at).is_none_or(|&byte| self.openings[step][usize::from(byte)])
    }

    /// As `automaton.search_slots` from `from` on, for at least two slots. `None` is past the limit on backtracking.
    pub fn search(
        &self,
        automaton: &meta::Regex,
        text: &str,
        from: usize,
        slots: &mut [Slot],
        memory: &mut Memory,
    ) -> Option<bool> {
        let rest = &text.as_bytes()[from..];
        let skipped = match self.lead {
            _ if self.is_anchored => Some(0),
            Some(lead) => Some(memchr::memchr(lead, rest).unwrap_or(rest.len())),
            None => (0..NEAR_BYTES).find(|skipped| self.opens(0, text, from + skipped)),
        };
        if let Some(start) = skipped.map(|skipped| from + skipped) {
            match self.attempt(text, start, FUEL, slots, memory) {
                Some(false) if !self.is_anchored && start < text.len() => {}
                None => {}
                answer => return answer,
            }
        }
        let input = Input::new(text).range(from..);
        let Some(found) = automaton.search(&input) else { return Some(false) };
        if self.marks > 0 {
            return self.attempt(text, found.start(), MAX_BACKTRACKING, slots, memory);
        }
        (slots[0], slots[1]) = (NonMaxUsize::new(found.start()), NonMaxUsize::new(found.end()));
        let is_settled = slots.len() == 2 || self.attempt(text, found.start(), FUEL, slots, memory) == Some(true);
        Some(is_settled || automaton.search_slots(&input.range(found.range()), slots).is_some())
    }

    /// Whether a match starts at `start`, unless the fuel runs out.
    fn attempt(
        &self,
        text: &str,
        start: usize,
        mut fuel: usize,
        slots: &mut [Slot],
        memory: &mut Memory,
    ) -> Option<bool> {
        let (mut step, mut at, mut paid_up_to, fuel) = (0, start, start, &mut fuel);
        slots[2..].fill(None);
        memory.retries.clear();
        memory.marks.resize(self.marks, 0);
        loop {
            *fuel = fuel.checked_sub(STEP_FUEL + at.abs_diff(std::mem::replace(&mut paid_up_to, at)))?;
            let Memory { retries, marks } = memory;
            let next = match &self.steps[step] {
                Step::Literal(literal) => {
                    let found = text.as_bytes().get(at..at + literal.len());
                    found.is_some_and(|found| found.iter().eq(literal)).then(|| (step + 1, at + literal.len()))
                }
                Step::Run(run) => self.run(run, step, text, at, retries, fuel).map(|end| (step + 1, end)),
                &Step::Save(slot) => {
                    let before = slots.get_mut(slot).map(|saved| std::mem::replace(saved, NonMaxUsize::new(at)));
                    retries.extend(before.filter(|_| !retries.is_empty()).map(|before| Retry::Restore(slot, before)));
                    Some((step + 1, at))
                }
                &Step::Choice(first, second) if !self.opens(first, text, at) => Some((second, at)),
                &Step::Choice(first, second) => {
                    retries.extend(self.opens(second, text, at).then_some(Retry::At { step: second, at }));
                    Some((first, at))
                }
                &Step::Jump(to) => Some((to, at)),
                &Step::Mark(mark) => {
                    retries.push(Retry::RestoreMark(mark, std::mem::replace(&mut marks[mark], at)));
                    Some((step + 1, at))
                }
                &Step::LeaveIfEmpty { mark, to } => Some((if marks[mark] == at { to } else { step + 1 }, at)),
                Step::TextStart => (at == 0).then_some((step + 1, at)),
                Step::TextEnd => (at == text.len()).then_some((step + 1, at)),
                Step::Match => {
                    (slots[0], slots[1]) = (NonMaxUsize::new(start), NonMaxUsize::new(at));
                    return Some(true);
                }
            };
            match next.or_else(|| self.retry(text, slots, memory, fuel)) {
                Some(_) if memory.retries.len() > MOST_RETRIES => return None,
                Some(next) => (step, at) = next,
                None => return Some(false),
            }
        }
    }

    /// Where a run that starts at `at` is first tried to end. What it reads in vain is taken from `fuel`.
    #[inline(always)]
    fn run(
        &self,
        run: &Run,
        step: usize,
        text: &str,
        at: usize,
        retries: &mut Vec<Retry>,
        fuel: &mut usize,
    ) -> Option<usize> {
        let earliest = (0..run.least).try_fold(at, |at, _| run.one(text, at).ok_or(at));
        let earliest = earliest.inspect_err(|end| *fuel = fuel.saturating_sub(end - at)).ok()?;
        if !run.is_greedy {
            retries.push(Retry::Longer { step, at: earliest });
            return Some(earliest);
        }
        let end = run.longest(text, earliest);
        if run.may_give_back && end > earliest {
            retries.push(Retry::Shorter { next: step + 1, at: end, earliest });
        }
        Some(end)
    }

    /// The step and position to try next. What it reads in vain is taken from `fuel`, and the caller then gives up
    /// if that has run out.
    fn retry(&self, text: &str, slots: &mut [Slot], memory: &mut Memory, fuel: &mut usize) -> Option<(usize, usize)> {
        let Memory { retries, marks } = memory;
        loop {
            match retries.pop()? {
                Retry::At { step, at } => return Some((step, at)),
                Retry::Restore(slot, before) => slots[slot] = before,
                Retry::RestoreMark(mark, before) => marks[mark] = before,
                Retry::Shorter { next, at, earliest } => {
                    if let Some(at) = (earliest..at).rfind(|&end| self.opens(next, text, end)) {
                        retries.push(Retry::Shorter { next, at, earliest });
                        return Some((next, at));
                    }
                }
                Retry::Longer { step, at: start } => {
                    let (Step::Run(run), mut at) = (&self.steps[step], start) else { continue };
                    while let Some(end) = run.one(text, at) {
                        at = end;
                        if self.opens(step + 1, text, at) {
                            retries.push(Retry::Longer { step, at });
                            return Some((step + 1, at));
                        }
                    }
                    *fuel = fuel.saturating_sub(at - start);
                }
            }
        }
    }
}

fn only_byte(set: &ByteSet, is_member: bool) -> Option<u8> {
    let mut bytes = (0..=u8::MAX).filter(|&byte| set[usize::from(byte)] == is_member);
    bytes.next().filter(|_| bytes.next().is_none())
}
