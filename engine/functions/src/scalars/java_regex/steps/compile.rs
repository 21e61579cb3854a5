//! Turns a parsed pattern into steps.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look, Repetition};

use super::{ByteSet, Run, Step, Steps, only_byte};

const MOST_STEPS: usize = 128;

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
