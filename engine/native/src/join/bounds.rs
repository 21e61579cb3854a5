//! Narrows the pairs that a join's inequalities must be tested on.
//!
//! ```text
//! build.start <= probe.high  AND  build.end >= probe.low
//! ```
//! A key's build rows are sorted by their start, so one search finds the last that can match, and another, in the
//! running maximum of their ends, finds the first. Start and end may be one expression, and either may be missing.
//! The whole condition is still tested afterwards, so values only need to keep their order, not their differences.

use fulmen_common::Result;
use fulmen_plan::{ColumnId, CompareOp, Expr, ExprKind};
use itertools::Itertools;

use crate::expr::{ExpressionList, Library};
use crate::simd::{collect, gather};
use crate::vector::{Batch, Layout, Values, Vector, float_order};

/// Each is an expression over the build side, and the one over the probe side that bounds it.
pub struct Bounds {
    start: Option<(Expr, Expr)>,
    end: Option<(Expr, Expr)>,
}

/// One side's expressions of [`Bounds`], compiled.
pub struct Sides {
    exprs: ExpressionList,
    /// What stands for a missing start, and for a missing end.
    missing: [Option<i64>; 2],
}

pub struct BoundsIndex {
    pub rows: Vec<u32>,
    starts: Vec<i64>,
    greatest_ends: Vec<i64>,
    /// A key number's rows are the stretches `first_stretch[n]..first_stretch[n + 1]`, each sorted on its own.
    first_stretch: Vec<u32>,
    stretches: Vec<u32>,
}

impl Bounds {
    pub fn of(condition: &Expr, build: &[ColumnId]) -> Option<Self> {
        let (mut starts, mut ends) = (Vec::new(), Vec::new());
        let is_of_build = |expr: &Expr| expr.columns().into_iter().map(|id| build.contains(&id)).all_equal_value().ok();
        for conjunct in condition.clone().into_conjuncts().iter().filter(|conjunct| conjunct.is_deterministic()) {
            let ExprKind::Compare { op, left, right } = &conjunct.kind else { continue };
            let (op, own, other) = match (is_of_build(left), is_of_build(right)) {
                _ if left.data_type != right.data_type || Layout::of(&left.data_type) == Layout::Opaque => continue,
                (Some(true), Some(false)) => (*op, left, right),
                (Some(false), Some(true)) => (op.flipped(), right, left),
                _ => continue,
            };
            match op {
                CompareOp::Lt | CompareOp::LtEq => starts.push((Expr::clone(own), Expr::clone(other))),
                CompareOp::Gt | CompareOp::GtEq => ends.push((Expr::clone(own), Expr::clone(other))),
                _ => {}
            }
        }
        // Two bounds on the same columns are the two ends of one range.
        let relation = |&(start, end): &(&(Expr, Expr), &(Expr, Expr))| {
            (start.0.columns() != end.0.columns(), start.1.columns() != end.1.columns())
        };
        let (start, end) = match starts.iter().cartesian_product(&ends).min_by_key(relation) {
            Some((start, end)) => (Some(start), Some(end)),
            None => (starts.first(), ends.first()),
        };
        start.or(end).map(|_| Self { start: start.cloned(), end: end.cloned() })
    }

    pub fn build_side(&self, layout: &[ColumnId], library: Library) -> Result<Sides> {
        self.side(|(build, _)| build, [i64::MIN, i64::MAX], layout, library)
    }

    pub fn probe_side(&self, layout: &[ColumnId], library: Library) -> Result<Sides> {
        self.side(|(_, probe)| probe, [i64::MAX, i64::MIN], layout, library)
    }

    fn side(
        &self,
        pick: fn(&(Expr, Expr)) -> &Expr,
        [start, end]: [i64; 2],
        layout: &[ColumnId],
        library: Library,
    ) -> Result<Sides> {
        Ok(Sides {
            exprs: ExpressionList::new(self.start.iter().chain(&self.end).map(pick), layout, library)?,
            missing: [self.start.is_none().then_some(start), self.end.is_none().then_some(end)],
        })
    }
}

impl Sides {
    /// Gives nothing if a row raises an error, which only the condition may do, and only for a pair.
    pub fn evaluate(&mut self, batch: &Batch) -> Option<[Vec<i64>; 2]> {
        let mut computed = self.exprs.evaluate(batch).ok()?.into_iter();
        let [start, end] = self.missing.map(|missing| match missing {
            Some(value) => Some(vec![value; batch.rows]),
            None => in_order(&computed.next()?),
        });
        Some([start?, end?])
    }
}

/// Integers that never order two values the wrong way round. A null matches nothing, so it may give any.
fn in_order(values: &Vector) -> Option<Vec<i64>> {
    Some(match &values.flat().values {
        Values::Int(values) => values.clone(),
        Values::Wide(values) => collect(values.iter().map(|&wide| wide.clamp(i64::MIN.into(), i64::MAX.into()) as i64)),
        Values::Float(values) => collect(values.iter().map(|&value| float_order(value))),
        Values::Text(text) => collect(text.iter().map(|value| crate::sort::prefix(value) as i64 ^ i64::MIN)),
        Values::Opaque(_) => return None,
    })
}

impl BoundsIndex {
    /// The rows of key number `n` are `rows[runs[n]..runs[n + 1]]`.
    pub fn new(runs: &[u32], rows: &[u32], [starts, ends]: [Vec<i64>; 2]) -> Self {
        let (mut rows, mut first_stretch, mut stretches) = (rows.to_vec(), vec![0], vec![0]);
        let magnitude = |&row: &u32| ends[row as usize].abs_diff(starts[row as usize]).leading_zeros() / 2;
        for (&from, &to) in runs.iter().tuple_windows() {
            let run = &mut rows[from as usize..to as usize];
            run.sort_unstable_by_key(|&row| (starts[row as usize], ends[row as usize], row));
            let mut greatest = i64::MIN;
            let covered = run.iter().filter(|&&row| {
                greatest = greatest.max(ends[row as usize]);
                ends[row as usize] < greatest
            });
            // A long interval would make every row that it covers a candidate, so lengths are then kept apart.
            if covered.count() > 16.max(run.len() / 64) {
                run.sort_by_key(magnitude);
                for alike in run.chunk_by(|a, b| magnitude(a) == magnitude(b)) {
                    stretches.push(stretches[stretches.len() - 1] + alike.len() as u32);
                }
            } else if !run.is_empty() {
                stretches.push(to);
            }
            first_stretch.push(stretches.len() as u32 - 1);
        }
        let mut greatest_ends = gather(&ends, &rows);
        for (&from, &to) in stretches.iter().tuple_windows() {
            (from as usize + 1..to as usize)
                .for_each(|at| greatest_ends[at] = greatest_ends[at].max(greatest_ends[at - 1]));
        }
        Self { starts: gather(&starts, &rows), rows, greatest_ends, first_stretch, stretches }
    }

    /// Probe rows, each with a range of `rows` that holds candidates for it.
    pub fn runs(&self, hits: &[u32], numbers: &[u32], [highs, lows]: &[Vec<i64>; 2]) -> (Vec<u32>, Vec<(u32, u32)>) {
        let (mut probe, mut runs) = (Vec::with_capacity(hits.len()), Vec::with_capacity(hits.len()));
        for (&hit, &number) in hits.iter().zip(numbers) {
            let (high, low) = (highs[hit as usize], lows[hit as usize]);
            let own = self.first_stretch[number as usize] as usize..=self.first_stretch[number as usize + 1] as usize;
            for (&from, &to) in self.stretches[own].iter().tuple_windows() {
                let from = from as usize;
                let to = from + self.starts[from..to as usize].partition_point(|&start| start <= high);
                // Most ranges are short, so the first row is sought near the last.
                let mut reach = 2;
                while reach < to - from && self.greatest_ends[to - reach] >= low {
                    reach *= 8;
                }
                let near = to.saturating_sub(reach).max(from);
                let first = near + self.greatest_ends[near..to].partition_point(|&end| end < low);
                if first < to {
                    probe.push(hit);
                    runs.push((first as u32, to as u32));
                }
            }
        }
        (probe, runs)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn candidates_include_every_overlap_once_and_few_others() {
        let mut random = StdRng::seed_from_u64(3);
        for longest in [0, 4, 20] {
            let starts: Vec<i64> = (0..3000).map(|_| random.random_range(-50_000..50_000)).collect();
            let ends: Vec<_> = starts.iter().map(|start| start + (1 << random.random_range(0..=longest))).collect();
            let index = BoundsIndex::new(&[0, 0, 2000, 3000], &collect(0..3000), [starts.clone(), ends.clone()]);
            let (mut candidates, mut matches) = (0, 0);
            for point in (-51_000..51_000).step_by(997) {
                let (_, runs) = index.runs(&[0], &[1], &[vec![point + 100], vec![point]]);
                let found = runs.iter().flat_map(|&(from, to)| &index.rows[from as usize..to as usize]).collect_vec();
                let overlaps = |row: &u32| starts[*row as usize] <= point + 100 && ends[*row as usize] >= point;
                let expected = (0..2000).filter(overlaps).collect_vec();
                assert_eq!(found.iter().map(|&&row| row).filter(overlaps).sorted().collect_vec(), expected);
                (candidates, matches) = (candidates + found.len(), matches + expected.len());
            }
            assert!(candidates < 3 * matches, "{candidates} candidates for {matches} matches");
        }
    }
}
