//! The rows of a scan: from the table's statistics, and from a sample where those say too little.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType as Arrow, Int64Type};
use fulmen_common::{DataType, Result};
use fulmen_plan::{Column, ColumnId, Expr, Scan, ScanColumn};

use super::filter::is_predictable;
use super::footers::TableStatistics;
use super::{ColumnEstimate, Estimate};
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
        let Some(sampler) = self.sampler.filter(|_| !scan.filters.is_empty()) else {
            return Ok(whole.filtered(&scan.filters));
        };
        if statistics.rows <= WHOLE_TABLE_ROWS as f64 {
            let guess = whole.clone().filtered(&scan.filters);
            return Ok(match self.sample(sampler, scan, &statistics, true) {
                Some(outcome) => outcome.describe(scan, &whole, guess),
                None => guess,
            });
        }
        // A sample comes from few places, so it would misjudge a range of a column that the table is ordered by.
        let (predictable, filters): (Vec<_>, Vec<_>) = scan.filters.iter().cloned().partition(is_predictable);
        let (mut estimate, rest) = (whole.filtered(&predictable), Scan { filters, ..scan.clone() });
        if rest.filters.is_empty() {
            return Ok(estimate);
        }
        match self.sample(sampler, &rest, &statistics, false) {
            Some(outcome) => estimate.keep(outcome.fraction(), None),
            None => estimate = estimate.filtered(&rest.filters),
        }
        Ok(estimate)
    }

    fn sample(
        &self,
        sampler: &dyn Sampler,
        scan: &Scan,
        statistics: &Arc<TableStatistics>,
        is_small: bool,
    ) -> Option<Outcome> {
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

impl Outcome {
    fn fraction(&self) -> f64 {
        self.passed.max(0.5) / self.examined
    }

    /// The estimate of a scan whose table was read whole. `guess` is what statistics alone gave.
    fn describe(&self, scan: &Scan, whole: &Estimate, guess: Estimate) -> Estimate {
        let (rows, filtered) = (whole.rows * self.fraction(), columns_of(&scan.filters));
        let column = |scanned: &ScanColumn| {
            let id = scanned.column.id;
            let range = self.ranges.iter().find(|(field, _)| *field == scanned.field).and_then(|(_, range)| *range);
            let (mut column, part) = whole.column(id).within(range);
            column.thin(whole.rows * part, (self.fraction() / part).min(1.0));
            if filtered.contains(&id) && guess.column(id).domain < column.domain {
                column = ColumnEstimate { source: column.source, ..guess.column(id) };
            }
            (id, column.at_most(rows))
        };
        Estimate { rows, columns: scan.columns.iter().map(column).collect() }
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
