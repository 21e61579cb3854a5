//! What a load test has found, as JSON and as the lines of a table.

use std::fmt;

use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Report {
    version: u32,
    pub rows: u64,
    pub runs: Vec<Run>,
}

impl Report {
    pub fn new(rows: u64) -> Self {
        Self { version: FORMAT_VERSION, rows, runs: Vec::new() }
    }
}

#[derive(Serialize)]
pub struct Setup {
    pub partitions: u32,
    pub writer: String,
    pub memory_limit_bytes: Option<u64>,
}

/// A size is missing if the server does not tell it.
#[derive(Serialize)]
pub struct Run {
    #[serde(flatten)]
    pub setup: Setup,
    pub outcome: Outcome,
    pub seconds: f64,
    /// The most that the driver or one task had reserved from its pool.
    pub peak_memory_bytes: Option<u64>,
    pub peak_resident_bytes: Option<u64>,
    pub spilled_bytes: Option<u64>,
    pub shuffle_bytes: Option<u64>,
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[serde(rename = "ok")]
    Succeeded,
    OutOfMemory,
    WrongAnswer,
    Failed,
}

impl Outcome {
    pub fn label(self) -> &'static str {
        match self {
            Self::Succeeded => "ok",
            Self::OutOfMemory => "out of memory",
            Self::WrongAnswer => "wrong answer",
            Self::Failed => "failed",
        }
    }
}

pub fn size(bytes: Option<u64>) -> String {
    bytes.map_or_else(|| "-".to_owned(), |bytes| HumanBytes(bytes).to_string())
}

pub fn duration(seconds: f64) -> String {
    format!("{seconds:.2} s")
}

fn line([partitions, writer, limit, time, peak, resident, spilled, shuffled, outcome]: [&str; 9]) -> String {
    format!(
        "{partitions:>10}  {writer:6} {limit:>11} {time:>9} {peak:>12} {resident:>11} {spilled:>11} {shuffled:>11}  {outcome}"
    )
}

pub fn header() -> String {
    line(["partitions", "writer", "limit", "time", "peak memory", "resident", "spilled", "shuffled", "outcome"])
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&line([
            &self.setup.partitions.to_string(),
            &self.setup.writer,
            &size(self.setup.memory_limit_bytes),
            &duration(self.seconds),
            &size(self.peak_memory_bytes),
            &size(self.peak_resident_bytes),
            &size(self.spilled_bytes),
            &size(self.shuffle_bytes),
            self.outcome.label(),
        ]))
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} partitions, {}", HumanCount(self.partitions.into()), self.writer)?;
        self.memory_limit_bytes.iter().try_for_each(|bytes| write!(f, ", {}", HumanBytes(*bytes)))
    }
}
