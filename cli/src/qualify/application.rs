//! What was found out about one application.

use std::collections::{BTreeMap, BTreeSet};

/// Google's tool recommends an application from this supported share on.
const RECOMMENDED_SHARE: f64 = 0.3;

/// How Fulmen runs an operator, a function or a format. The text names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Unsupported(String),
    DefaultRuntime(String),
    Native,
}

impl Verdict {
    pub fn is_unsupported(&self) -> bool {
        matches!(self, Self::Unsupported(_))
    }
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub cpu_millis: f64,
    /// The queries, statements or RDD jobs in which it occurs.
    pub count: u64,
}

/// In milliseconds of task time, or for a script in statements.
#[derive(Default)]
pub struct Work {
    pub native: f64,
    pub default_runtime: f64,
    pub unsupported: f64,
    pub rdd: f64,
}

/// A part of a query, such as a stage. Its operators share its cost equally.
pub struct Part {
    pub work: f64,
    pub cpu_millis: f64,
    pub operators: Vec<Verdict>,
}

#[derive(Default)]
pub struct Application {
    pub id: String,
    pub name: String,
    pub task_millis: u64,
    /// How many statements a script has. An event log has no such number.
    pub statements: Option<usize>,
    pub work: Work,
    pub findings: BTreeMap<Verdict, Tally>,
    pub notes: Vec<String>,
}

impl Application {
    /// Nothing falls back to a JVM, so one unsupported thing among `verdicts` stops all parts of the query.
    pub fn add_query(&mut self, verdicts: &BTreeSet<Verdict>, parts: &[Part]) {
        let is_stopped = verdicts.iter().any(Verdict::is_unsupported);
        let cpu_millis = parts.iter().map(|part| part.cpu_millis).sum();
        for verdict in verdicts.iter().filter(|verdict| **verdict != Verdict::Native) {
            self.add_finding(verdict.clone(), if verdict.is_unsupported() { cpu_millis } else { 0.0 }, 1);
        }
        for part in parts {
            let operators = if part.operators.is_empty() { &[Verdict::Native][..] } else { &part.operators };
            let count = operators.len() as f64;
            for verdict in operators {
                if let Verdict::DefaultRuntime(_) = verdict {
                    self.add_finding(verdict.clone(), part.cpu_millis / count, 0);
                }
                *match verdict {
                    _ if is_stopped => &mut self.work.unsupported,
                    Verdict::Native => &mut self.work.native,
                    _ => &mut self.work.default_runtime,
                } += part.work / count;
            }
        }
    }

    pub fn add_finding(&mut self, verdict: Verdict, cpu_millis: f64, count: u64) {
        let tally = self.findings.entry(verdict).or_default();
        tally.cpu_millis += cpu_millis;
        tally.count += count;
    }

    pub fn share(&self, work: f64) -> f64 {
        let total = self.work.native + self.work.default_runtime + self.work.unsupported + self.work.rdd;
        if total > 0.0 { work / total } else { 0.0 }
    }

    pub fn runs_unchanged(&self) -> bool {
        !self.findings.keys().any(Verdict::is_unsupported)
    }

    pub fn is_recommended(&self) -> bool {
        self.runs_unchanged() && self.share(self.work.native) >= RECOMMENDED_SHARE
    }
}
