//! A direct matcher for everyday patterns: literals, repeated classes, groups and choices.
//!
//! An automaton reads a match up to three times, a byte at a time, to find its end, its start and its groups. This
//! reads it once, a run of a class at a time. But it is poor at searching and it backtracks, so it tries one place
//! only, and leaves the answer to the automaton when that gets dear.
//!
//! Java ends a repetition with a round that matches nothing, where an automaton forbids that round. For a pattern that
//! can have one, the automaton therefore only finds where the match starts.

use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Input, meta};
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look, Repetition};

use super::MAX_BACKTRACKING;

const MOST_STEPS: usize = 128;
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

/// Repeated characters of a class.
struct Run {
    class: ClassUnicode,
    /// Beyond ASCII it has all bytes if the class has all those characters, and otherwise none.
    bytes: ByteSet,
    /// The one byte that is not in `bytes`.
    only_stop: Option<u8>,
    least: usize,
    /// How many more there may be.
    spare: Option<usize>,
    is_greedy: bool,
    /// Whether the next step can begin with one of its characters.
    may_give_back: bool,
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

impl Run {
    fn new(class: ClassUnicode, least: usize, spare: Option<usize>, is_greedy: bool) -> Self {
        let has = |from: char, to: char| class.iter().any(|range| range.start() <= from && to <= range.end());
        let has_the_rest = has('\u{80}', '\u{d7ff}') && has('\u{e000}', char::MAX);
        let mut bytes = [has_the_rest; 256];
        (0..128_u8).for_each(|byte| bytes[usize::from(byte)] = has(byte.into(), byte.into()));
        Self { class, only_stop: only_byte(&bytes, false), bytes, least, spare, is_greedy, may_give_back: true }
    }

    fn opening(&self) -> ByteSet {
        let goes_beyond_ascii = !self.class.is_ascii();
        std::array::from_fn(|byte| if byte < 128 { self.bytes[byte] } else { byte >= 0xc0 && goes_beyond_ascii })
    }

    /// The end of the character at `at`, if that is of the class.
    #[inline(always)]
    fn one(&self, text: &str, at: usize) -> Option<usize> {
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
    fn longest(&self, text: &str, mut at: usize) -> usize {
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

impl Steps {
    /// For a pattern in the syntax of the `regex` crates, unless it is large or needs other steps than these.
    pub fn new(pattern: &str) -> Option<Self> {
        let hir = regex_syntax::parse(pattern).ok()?;
        let is_anchored = hir.properties().look_set_prefix().contains(Look::Start);
        let mut this = Self { steps: Vec::new(), openings: Vec::new(), is_anchored, lead: None, marks: 0 };
        this.add(&hir)?;
        this.push(Step::Match)?;
        this.openings = (0..this.steps.len()).map(|step| this.opening(step)).collect();
        this.lead = only_byte(&this.openings[0], true);
        for (step, next) in this.steps.iter_mut().zip(&this.openings[1..]) {
            if let Step::Run(run) = step {
                run.may_give_back = run.opening().iter().zip(next).any(|(own, next)| own & next);
            }
        }
        Some(this)
    }

    fn push(&mut self, step: Step) -> Option<usize> {
        self.steps.push(step);
        Some(self.steps.len() - 1).filter(|&last| last < MOST_STEPS)
    }

    /// The parser limits how deep this recurses.
    fn add(&mut self, hir: &Hir) -> Option<()> {
        match hir.kind() {
            HirKind::Empty => Some(()),
            HirKind::Literal(literal) => self.push(Step::Literal(literal.0.clone())).map(drop),
            HirKind::Class(_) => self.push(Step::Run(Run::new(class_of(hir)?, 1, Some(0), true).into())).map(drop),
            HirKind::Look(Look::Start) => self.push(Step::TextStart).map(drop),
            HirKind::Look(Look::End) => self.push(Step::TextEnd).map(drop),
            HirKind::Look(_) => None,
            HirKind::Concat(parts) => parts.iter().try_for_each(|part| self.add(part)),
            HirKind::Capture(group) => {
                self.push(Step::Save(2 * group.index as usize))?;
                self.add(&group.sub)?;
                self.push(Step::Save(2 * group.index as usize + 1)).map(drop)
            }
            HirKind::Alternation(options) => {
                let ((last, others), mut exits) = (options.split_last()?, Vec::new());
                for option in others {
                    let choice = self.push(Step::Match)?;
                    self.add(option)?;
                    exits.push(self.push(Step::Match)?);
                    self.steps[choice] = Step::Choice(choice + 1, self.steps.len());
                }
                self.add(last)?;
                exits.into_iter().for_each(|exit| self.steps[exit] = Step::Jump(self.steps.len()));
                Some(())
            }
            HirKind::Repetition(repetition) => self.add_repetition(repetition),
        }
    }

    fn add_repetition(&mut self, &Repetition { min, max, greedy, ref sub }: &Repetition) -> Option<()> {
        let spare = max.map(|max| (max - min) as usize);
        if let Some(class) = class_of(sub).filter(|_| greedy || spare.is_none()) {
            return self.push(Step::Run(Run::new(class, min as usize, spare, greedy).into())).map(drop);
        }
        let (may_be_empty, mut choices, mut leaves) = (sub.properties().minimum_len()? == 0, Vec::new(), Vec::new());
        for round in 0..min as usize + spare.unwrap_or(1) {
            if round >= min as usize {
                choices.push(self.push(Step::Match)?);
            }
            if may_be_empty && max != Some(1) {
                let mark = self.marks;
                self.marks += 1;
                self.push(Step::Mark(mark))?;
                self.add(sub)?;
                leaves.push((self.push(Step::Match)?, mark));
            } else {
                self.add(sub)?;
            }
        }
        if spare.is_none() {
            self.push(Step::Jump(choices[0]))?;
        }
        let end = self.steps.len();
        leaves.into_iter().for_each(|(leave, mark)| self.steps[leave] = Step::LeaveIfEmpty { mark, to: end });
        for choice in choices {
            self.steps[choice] = if greedy { Step::Choice(choice + 1, end) } else { Step::Choice(end, choice + 1) };
        }
        Some(())
    }

    fn opening(&self, from: usize) -> ByteSet {
        let (mut bytes, mut waiting, mut seen) = ([false; 256], vec![from], [false; MOST_STEPS]);
        while let Some(step) = waiting.pop() {
            match &self.steps[step] {
                _ if std::mem::replace(&mut seen[step], true) => {}
                Step::Literal(literal) => bytes[usize::from(literal[0])] = true,
                Step::Run(run) => {
                    bytes.iter_mut().zip(run.opening()).for_each(|(all, own)| *all |= own);
                    waiting.extend((run.least == 0).then_some(step + 1));
                }
                Step::Save(_) | Step::Mark(_) | Step::TextStart => waiting.push(step + 1),
                &Step::LeaveIfEmpty { to, .. } => waiting.extend([step + 1, to]),
                &Step::Choice(first, second) => waiting.extend([first, second]),
                &Step::Jump(to) => waiting.push(to),
                Step::TextEnd => {}
                Step::Match => return std::array::from_fn(|byte| !(0x80..0xc0).contains(&byte)),
            }
        }
        bytes
    }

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

fn class_of(hir: &Hir) -> Option<ClassUnicode> {
    match hir.kind() {
        HirKind::Class(Class::Unicode(class)) => Some(class.clone()),
        HirKind::Class(Class::Bytes(class)) => class.to_unicode_class(),
        HirKind::Literal(literal) => {
            let character = str::from_utf8(&literal.0).ok()?.parse().ok()?;
            Some(ClassUnicode::new([ClassUnicodeRange::new(character, character)]))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use regex_automata::{Input, meta};

    use super::*;

    fn pattern(random: &mut StdRng, depth: usize) -> String {
        const ATOMS: [&str; 14] =
            ["a", "b", "ab", "é", " ", ".", "[ab]", "[^a]", "[^ b]", "[b-é]", "[^é]", "(?s:.)", "^", "$"];
        const COUNTS: [&str; 14] = ["", "", "", "", "", "?", "*", "+", "??", "*?", "+?", "{2}", "{1,3}", "{2,}"];
        let part = |random: &mut StdRng| {
            let atom = match random.random_range(0..if depth < 3 { 9 } else { 6 }) {
                6 => format!("({})", pattern(random, depth + 1)),
                7 => format!("({}|{})", pattern(random, depth + 1), pattern(random, depth + 1)),
                8 => format!("(?:{}|{}|)", pattern(random, depth + 1), pattern(random, depth + 1)),
                _ => format!("(?:{})", ATOMS.choose(random).unwrap()),
            };
            atom + COUNTS.choose(random).unwrap()
        };
        (0..random.random_range(1..4)).map(|_| part(random)).collect()
    }

    #[test]
    fn matches_and_groups_are_those_of_the_automaton() {
        let (mut random, mut compared) = (StdRng::seed_from_u64(2), 0);
        for _ in 0..6000 {
            let pattern = pattern(&mut random, 0);
            let Some(steps) = Steps::new(&pattern).filter(|steps| steps.marks == 0) else { continue };
            let automaton = meta::Regex::new(&pattern).unwrap();
            for _ in 0..40 {
                let letters = ['a', 'a', 'b', 'b', ' ', 'é', '\n', '😀'];
                let text: String =
                    (0..random.random_range(0..12)).map(|_| letters.choose(&mut random).unwrap()).collect();
                let from = text.floor_char_boundary(random.random_range(0..3));
                let mut wanted = vec![None; 2 * random.random_range(1..=automaton.captures_len())];
                let mut slots = wanted.clone();
                let is_found = automaton.search_slots(&Input::new(&text).range(from..), &mut wanted).is_some();
                let found = steps.search(&automaton, &text, from, &mut slots, &mut Memory::default()).unwrap();
                assert_eq!(found.then_some(slots), is_found.then_some(wanted), "{pattern} in {text:?} from {from}");
                compared += 1;
            }
        }
        assert!(compared > 100_000, "{compared}");
    }

    #[test]
    fn a_dear_attempt_is_left_to_the_automaton() {
        let text = "a".repeat(10_000) + "c";
        for pattern in ["(a+)+b|a+(c)", "(a|aa)*b|a+(c)", "(a)a*?b|a+(c)", "(a{5000})a+(c)"] {
            let (steps, mut slots) = (Steps::new(pattern).unwrap(), [None; 6]);
            assert_eq!(steps.attempt(&text, 0, FUEL, &mut slots, &mut Memory::default()), None);
            assert!(
                steps
                    .search(&meta::Regex::new(pattern).unwrap(), &text, 0, &mut slots, &mut Memory::default())
                    .unwrap()
            );
            assert_eq!(slots[4..], [10_000, 10_001].map(NonMaxUsize::new));
        }
    }
}
