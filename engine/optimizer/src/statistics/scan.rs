//! The rows of a scan: from the table's statistics, and from a sample where those say too little.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType as Arrow, Int64Type};
use fulmen_common::{DataType, Result};
use fulmen_plan::{Column, ColumnId, Expr, Scan, ScanColumn};

use super::Estimate;
use super::filter::is_predictable;
use super::footers::TableStatistics;
use crate::Sampler;
use crate::expressions::columns_of;

/// A table of up to this many rows is read whole, which also shows the range of the keys that pass.
const WHOLE_TABLE_ROWS: usize = 100_000;
const SAMPLE_ROWS: usize = 4096;

pub(super) struct ScanEstimator<'a> {
    sampler: Option<&'a dyn Sampler>,
    samples: RefCell<Vec<Sample>>,
}

struct Sample {
    statistics: Arc<TableStatistics>,
    /// With each column named by its field.
    filters: Vec<Expr>,
    /// None if the sampler failed; the scan itself reports that, should the query need those rows.
    outcome: Option<Outcome>,
}

#[derive(Clone)]
struct Outcome {
    examined: f64,
    passed: f64,
    /// The range of each key field among the rows that passed, if the whole table was examined.
    ranges: Vec<(usize, Option<(f64, f64)>)>,
}

impl<'a> ScanEstimator<'a> {
    pub fn new(sampler: Option<&'a dyn Sampler>) -> Self {
        Self { sampler, samples: RefCell::default() }
    }

    pub fn estimate(&self, scan: &Scan) -> Result<Estimate> {
        let statistics = TableStatistics::of(&scan.table)?;
        let source = scan.columns.first().map_or(0, |scanned| scanned.column.id.0);
        let column = |scanned: &ScanColumn| {
            let mut column = statistics.column(scanned.field);
            column.source.id = source;
            (scanned.column.id, column)
        };
        let whole = Estimate { rows: statistics.rows, columns: scan.columns.iter().map(column).collect() };
        let mut estimate = whole.clone().filtered(&scan.filters);
        let Some(outcome) = self.sample(scan, &statistics) else { return Ok(estimate) };
        let fraction = outcome.passed.max(0.5) / outcome.examined;
        let guessed = estimate.rows / whole.rows;
        let fraction = if outcome.passed == 0.0 { fraction.min(guessed) } else { fraction };
        let filtered = columns_of(&scan.filters);
        estimate.rows = whole.rows * fraction;
        for scanned in &scan.columns {
            let id = scanned.column.id;
            let range = outcome.ranges.iter().find(|(field, _)| *field == scanned.field).and_then(|(_, range)| *range);
            let (mut column, part) = whole.column(id).within(range);
            column.thin(whole.rows * part, (fraction / part).min(1.0));
            let guess = estimate.column(id);
            if filtered.contains(&id) && guess.domain < column.domain {
                column = super::ColumnEstimate { source: column.source, ..guess };
            }
            estimate.columns.insert(id, column.at_most(estimate.rows));
        }
        Ok(estimate)
    }

    fn sample(&self, scan: &Scan, statistics: &Arc<TableStatistics>) -> Option<Outcome> {
        let is_small = statistics.rows <= WHOLE_TABLE_ROWS as f64;
        let sampler = self.sampler.filter(|_| !scan.filters.is_empty())?;
        if !is_small && scan.filters.iter().all(is_predictable) {
            return None;
        }
        let is_key = |scanned: &ScanColumn| {
            is_small && (scanned.column.data_type.is_integral() || scanned.column.data_type == DataType::Date)
        };
        let filters = by_field(scan);
        let serves = |sample: &&Sample| {
            let has = |field| {
                sample.outcome.as_ref().is_none_or(|outcome| outcome.ranges.iter().any(|range| range.0 == field))
            };
            Arc::ptr_eq(&sample.statistics, statistics)
                && sample.filters == filters
                && scan.columns.iter().all(|scanned| !is_key(scanned) || has(scanned.field))
        };
        if let Some(sample) = self.samples.borrow().iter().find(serves) {
            return sample.outcome.clone();
        }
        let filtered = columns_of(&scan.filters);
        let columns = scan.columns.iter().filter(|scanned| is_key(scanned) || filtered.contains(&scanned.column.id));
        let narrow = Scan { columns: columns.cloned().collect(), runtime_filters: Vec::new(), ..scan.clone() };
        let sampled = sampler.sample(&narrow, if is_small { WHOLE_TABLE_ROWS } else { SAMPLE_ROWS });
        let outcome = sampled.ok().filter(|(examined, _)| *examined > 0).map(|(examined, batches)| {
            let keys = narrow.columns.iter().enumerate().filter(|(_, scanned)| is_key(scanned));
            Outcome {
                examined: examined as f64,
                passed: batches.iter().map(RecordBatch::num_rows).sum::<usize>() as f64,
                ranges: keys.map(|(position, scanned)| (scanned.field, range(&batches, position))).collect(),
            }
        });
        self.samples.borrow_mut().push(Sample { statistics: statistics.clone(), filters, outcome: outcome.clone() });
        outcome
    }
}

/// The scan's filters in a form that is equal for all scans of its table.
fn by_field(scan: &Scan) -> Vec<Expr> {
    let field = |id| {
        let scanned = scan.columns.iter().find(|scanned| scanned.column.id == id)?;
        Some(Column { id: ColumnId(scanned.field as u64), ..scanned.column.clone() }.expr())
    };
    let mut filters = scan.filters.clone();
    filters.iter_mut().for_each(|filter| filter.substitute(&field));
    filters
}

fn range(batches: &[RecordBatch], position: usize) -> Option<(f64, f64)> {
    let of_batch = |batch: &RecordBatch| {
        let values = cast(batch.columns().get(position)?, &Arrow::Int64).ok()?;
        let values = values.as_primitive_opt::<Int64Type>()?;
        Some((min(values)? as f64, max(values)? as f64))
    };
    batches.iter().filter_map(of_batch).reduce(|left, right| (left.0.min(right.0), left.1.max(right.1)))
}
