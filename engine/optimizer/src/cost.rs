//! What operators cost, in nanoseconds of one core of the native runtime. Only the ratios matter.

use fulmen_common::{DataType, Result};
use fulmen_plan::{Aggregate, Column, JoinKind, Node, Plan, Side};

use crate::statistics::{Estimate, Estimator};

/// The work of reading, copying or hashing one value, in units of an integer's.
pub fn width(data_type: &DataType) -> f64 {
    match data_type {
        DataType::String | DataType::Binary => 3.0,
        nested if nested.is_nested() => 8.0,
        _ => 1.0,
    }
}

pub fn row_width<'a>(columns: impl IntoIterator<Item = &'a Column>) -> f64 {
    columns.into_iter().map(|column| width(&column.data_type)).sum()
}

/// Rises from 0 to 1 as a hash table outgrows the processor's caches.
fn cache_misses(entries: f64) -> f64 {
    const CACHED: f64 = 20e3;
    const UNCACHED: f64 = 2e6;
    ((entries / CACHED).ln() / (UNCACHED / CACHED).ln()).clamp(0.0, 1.0)
}

#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub count: f64,
    pub width: f64,
}

/// The cheaper side to build on, and the join's cost then. `candidates` are the pairs of rows with equal keys, and
/// `filters` says whether a runtime filter could thin out the left side and the right.
pub fn join(left: Rows, right: Rows, candidates: Option<f64>, filters: (bool, bool)) -> (Side, f64) {
    let cost = |build: Rows, probe: Rows, is_filtered: bool| {
        let building = build.count * (8.0 + 1.5 * build.width + 8.0 * cache_misses(build.count));
        let Some(candidates) = candidates else { return building + 2.0 * build.count * probe.count };
        let lookup = 2.0 + 8.0 * cache_misses(build.count);
        let lookups = if is_filtered { probe.count.min(candidates) } else { probe.count };
        building + probe.count + lookups * lookup + candidates * (1.0 + 0.5 * (build.width + probe.width))
    };
    let (on_left, on_right) = (cost(left, right, filters.1), cost(right, left, filters.0));
    if on_left < on_right { (Side::Left, on_left) } else { (Side::Right, on_right) }
}

/// Adding one row to an existing group.
pub fn aggregate_row(groups: f64, key_width: f64, calls: usize) -> f64 {
    1.0 + 1.5 * key_width + calls as f64 + (15.0 + key_width) * cache_misses(groups)
}

pub fn aggregate(rows: f64, groups: f64, key_width: f64, calls: usize) -> f64 {
    rows * aggregate_row(groups, key_width, calls) + groups * (10.0 + 3.0 * key_width + 2.0 * calls as f64)
}

pub fn scan(rows: Rows) -> f64 {
    2.0 * rows.count * rows.width
}

/// Writing rows to memory, or reading them back.
pub fn copy(rows: Rows) -> f64 {
    rows.count * (1.0 + rows.width)
}

fn sort(rows: Rows) -> f64 {
    rows.count * (40.0 + 4.0 * rows.width)
}

/// How many of the `pairs` with equal keys a join looks at. One match per row settles whether there is any.
pub fn examined_pairs(kind: &JoinKind, pairs: f64, left: Rows, right: Rows) -> f64 {
    match kind {
        JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) => pairs.min(left.count.max(right.count)),
        _ => pairs,
    }
}

#[derive(Clone, Copy, Default)]
pub struct Work {
    pub scanning: f64,
    pub rest: f64,
}

impl Work {
    pub fn total(self) -> f64 {
        self.scanning + self.rest
    }
}

/// The cost of a plan whatever the order of its joins: of those, only the last output counts.
#[recursive::recursive]
pub fn work(plan: &Plan, is_joined: bool, estimator: &Estimator) -> Result<(Work, Estimate)> {
    let (mut total, mut inputs) = (Work::default(), Vec::new());
    for child in plan.children() {
        let (part, estimate) = work(child, matches!(plan.node, Node::Join(_)), estimator)?;
        total = Work { scanning: total.scanning + part.scanning, rest: total.rest + part.rest };
        inputs.push(estimate);
    }
    let consumed = inputs.first().map_or(0.0, |input| input.rows);
    let estimate = estimator.derive(plan, inputs)?;
    let rows = |count| Rows { count, width: row_width(&plan.output()) };
    match &plan.node {
        Node::Scan(table) => total.scanning += scan(rows(estimator.rows_read(table, &[])?)),
        Node::Join(_) if !is_joined => total.rest += copy(Rows { count: estimate.rows, width: 1.0 }),
        Node::Aggregate(Aggregate { keys, calls, .. }) => {
            total.rest +=
                aggregate(consumed, estimate.rows, row_width(keys.iter().map(|key| &key.column)), calls.len());
        }
        Node::Window(_) => total.rest += sort(rows(consumed)),
        _ => {}
    }
    Ok((total, estimate))
}
