//! A scan's filters, in the order that has so far dropped rows most cheaply.

use std::sync::Arc;

use fulmen_common::Result;
use fulmen_plan::{ColumnId, Expr, Scan};
use indexmap::IndexMap;

use crate::expr::{Expression, Library, Peel, position, positions_in};
use crate::join::KeyFilter;
use crate::simd::{gather, positions_of};
use crate::vector::{Batch, Vector};

/// A runtime filter that keeps more than this share of rows costs more than it saves.
const USELESS_PASS_RATE: f64 = 0.7;
/// The rows after which a pass rate is believed.
const EVIDENCE_ROWS: f64 = 3000.0;
/// An idle runtime filter is tried again after this many windows, since the data may have moved on.
const IDLE_WINDOWS: usize = 64;

/// Reads a column of the scan for the chosen rows of a window, or for all.
type Read<'a> = &'a mut dyn FnMut(usize, Option<&[u32]>) -> Result<Vector>;

pub struct Filters {
    steps: Vec<Step>,
    /// The steps that may run in any order, which come first.
    movable: usize,
    /// For each column of the scan, whether it is output.
    is_output: Vec<bool>,
    output: Vec<usize>,
}

struct Step {
    /// Among the scan's columns.
    columns: Vec<usize>,
    test: Test,
    /// Relative, per row.
    cost: f64,
    /// Both fade, so that they tell of recent rows.
    tested: f64,
    passed: f64,
    idle_windows: usize,
}

enum Test {
    Predicate(Expression),
    Keys(Arc<KeyFilter>, Peel),
}

impl Step {
    fn new(columns: Vec<usize>, test: Test, costs: &[f64]) -> Self {
        let cost = columns.iter().map(|&column| costs[column]).sum();
        Self { columns, test, cost, tested: 0.0, passed: 0.0, idle_windows: 0 }
    }

    fn pass_rate(&self) -> f64 {
        (self.passed + 1.0) / (self.tested + 4.0)
    }

    fn cost_per_dropped_row(&self) -> f64 {
        self.cost / (1.0 - self.pass_rate())
    }

    fn record(&mut self, tested: usize, passed: usize) {
        let fade = if self.tested > 16.0 * EVIDENCE_ROWS { 0.5 } else { 1.0 };
        (self.tested, self.passed) = (self.tested * fade + tested as f64, self.passed * fade + passed as f64);
        if matches!(self.test, Test::Keys(..)) && self.tested > EVIDENCE_ROWS && self.pass_rate() > USELESS_PASS_RATE {
            (self.tested, self.passed, self.idle_windows) = (self.tested / 4.0, self.passed / 4.0, IDLE_WINDOWS);
        }
    }
}

impl Filters {
    /// `costs` say how dear each of the scan's columns is to read.
    pub fn new(
        scan: &Scan,
        runtime: &[(ColumnId, Arc<KeyFilter>)],
        output: &[ColumnId],
        costs: &[f64],
        library: Library,
    ) -> Result<Self> {
        let layout: Vec<_> = scan.columns.iter().map(|scanned| scanned.column.id).collect();
        let predicate = |expr: Expr| {
            let columns: Vec<_> = expr.columns().into_iter().collect();
            let test = Test::Predicate(Expression::new(&expr, &columns, library)?);
            Ok(Step::new(positions_in(&layout, &columns)?, test, costs))
        };
        let (mut by_columns, mut fixed) = (IndexMap::<_, Vec<_>>::new(), Vec::new());
        for filter in scan.filters.iter().cloned() {
            if filter.is_fallible() || !filter.is_deterministic() {
                fixed.push(predicate(filter)?);
            } else {
                by_columns.entry(filter.columns()).or_default().push(filter);
            }
        }
        let mut steps = by_columns.into_values().map(Expr::and).map(predicate).collect::<Result<Vec<_>>>()?;
        for (column, filter) in runtime {
            steps.push(Step::new(
                vec![position(&layout, *column)?],
                Test::Keys(filter.clone(), Peel::default()),
                costs,
            ));
        }
        let movable = steps.len();
        steps.extend(fixed);
        let is_output = layout.iter().map(|column| output.contains(column)).collect();
        Ok(Self { steps, movable, is_output, output: positions_in(&layout, output)? })
    }

    /// The column that the next window reads first.
    pub fn leading_column(&self) -> Option<usize> {
        let active = self.steps.iter().filter(|step| step.idle_windows == 0);
        active.flat_map(|step| &step.columns).chain(&self.output).next().copied()
    }

    /// Filters a window of `rows`. `read` is asked once for each column that is needed, with the rows still in play.
    pub fn apply(&mut self, rows: usize, read: Read) -> Result<Batch> {
        let mut window = Window { held: Batch::new(Vec::new(), rows), columns: Vec::new(), chosen: None };
        for index in 0..self.steps.len() {
            let [step, later @ ..] = &mut self.steps[index..] else { break };
            if step.idle_windows > 0 {
                step.idle_windows -= 1;
                continue;
            }
            let batch = window.batch(&step.columns, read)?;
            let kept = positions_of(&match &mut step.test {
                Test::Predicate(predicate) => predicate.test(&batch, true)?,
                Test::Keys(filter, peel) => {
                    peel.test(&batch, true, |entries| filter.test(entries)).map_or_else(|| filter.test(&batch), Ok)?
                }
            });
            step.record(batch.rows, kept.len());
            window.narrow(kept, |column| {
                self.is_output[column] || later.iter().any(|step| step.columns.contains(&column))
            });
            if window.held.rows == 0 {
                break;
            }
        }
        self.steps[..self.movable].sort_by(|a, b| a.cost_per_dropped_row().total_cmp(&b.cost_per_dropped_row()));
        if window.held.rows == 0 { Ok(Batch::default()) } else { window.batch(&self.output, read) }
    }
}

/// The rows of a window that are still in play, and the columns that have been read for them.
struct Window {
    held: Batch,
    /// Which of the scan's columns `held` has.
    columns: Vec<usize>,
    chosen: Option<Vec<u32>>,
}

impl Window {
    fn batch(&mut self, columns: &[usize], read: Read) -> Result<Batch> {
        let mut vectors = Vec::with_capacity(columns.len());
        for &column in columns {
            let index = self.columns.iter().position(|&held| held == column).unwrap_or(self.columns.len());
            if index == self.columns.len() {
                self.held.columns.push(read(column, self.chosen.as_deref())?);
                self.columns.push(column);
            }
            vectors.push(self.held.columns[index].clone());
        }
        Ok(Batch::new(vectors, self.held.rows))
    }

    fn narrow(&mut self, kept: Vec<u32>, is_needed: impl Fn(usize) -> bool) {
        if kept.len() == self.held.rows {
            return;
        }
        let needed: Vec<_> = (0..self.columns.len()).filter(|&index| is_needed(self.columns[index])).collect();
        self.columns = needed.iter().map(|&index| self.columns[index]).collect();
        self.chosen = Some(self.chosen.as_ref().map_or_else(|| kept.clone(), |chosen| gather(chosen, &kept)));
        self.held = self.held.project(&needed).take(kept);
    }
}
