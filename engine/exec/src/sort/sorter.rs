//! A stable sort that writes sorted runs when its memory is full.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use arrow::row::{OwnedRow, RowConverter, Rows, SortField};
use fulmen_common::Result;
use fulmen_plan::OrFulmen;
use fulmen_plan::compact::{detach, shown_bytes};

use super::entries::{self, Entry, MAX_BATCHES, MAX_ROWS};
use super::merge::{Run, merge};
use crate::batch::{OUTPUT_BYTES, columns_at, keep_rows};
use crate::sink::{BatchIter, Sink, holding};
use crate::spill::{Budget, Scope, SpillFile, rows_within};

/// The columns to sort by.
pub(crate) struct SortKeys {
    columns: Vec<usize>,
    converter: RowConverter,
}

impl SortKeys {
    pub fn new(schema: &Schema, keys: &[(usize, SortOptions)]) -> Result<Arc<Self>> {
        let field = |&(column, options): &(usize, _)| {
            SortField::new_with_options(schema.field(column).data_type().clone(), options)
        };
        let converter = RowConverter::new(keys.iter().map(field).collect()).or_fulmen()?;
        Ok(Arc::new(Self { columns: keys.iter().map(|(column, _)| *column).collect(), converter }))
    }

    /// Bytes that compare as the rows do.
    pub fn of(&self, batch: &RecordBatch) -> Result<Rows> {
        self.converter.convert_columns(&columns_at(batch, &self.columns)).or_fulmen()
    }
}

/// Turns rows into sorted runs.
pub(super) struct RunMaker {
    keys: Arc<SortKeys>,
    scope: Scope,
    /// Only so many of the first rows are wanted.
    limit: usize,
    /// That many rows are known to come no later than this key.
    cutoff: Option<OwnedRow>,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
    /// What sorting them takes.
    working_bytes: usize,
    budget: Budget,
    file: Option<Arc<SpillFile>>,
    runs: Vec<Run>,
}

impl RunMaker {
    pub fn new(keys: Arc<SortKeys>, scope: Scope, limit: usize) -> Self {
        let (budget, batches, runs) = (scope.budget("sort"), Vec::new(), Vec::new());
        Self {
            keys,
            scope,
            limit,
            cutoff: None,
            batches,
            rows: 0,
            bytes: 0,
            working_bytes: 0,
            budget,
            file: None,
            runs,
        }
    }

    fn hold(&mut self, batch: &RecordBatch) -> Result<()> {
        let (batch, bytes) = detach(batch).or_fulmen()?;
        let key_bytes: usize = self.keys.columns.iter().map(|&column| shown_bytes(batch.column(column))).sum();
        self.working_bytes += key_bytes + batch.num_rows() * (size_of::<Entry>() + size_of::<usize>());
        self.rows += batch.num_rows();
        self.bytes += bytes;
        self.batches.push(batch);
        Ok(())
    }

    /// Takes the rows that it holds, in order, in batches of about `piece_bytes`.
    fn sorted(&mut self, piece_bytes: usize) -> Result<BatchIter> {
        self.scope.context.check_cancelled()?;
        let (batches, step) = (std::mem::take(&mut self.batches), rows_within(piece_bytes, self.rows, self.bytes));
        let (mut entries, mut long_keys) = (Vec::with_capacity(self.rows), Vec::new());
        (self.rows, self.bytes, self.working_bytes) = (0, 0, 0);
        for (index, batch) in batches.iter().enumerate() {
            let keys = self.keys.of(batch)?;
            long_keys.push(entries::extend(&mut entries, &keys, index, 0..batch.num_rows()).then_some(keys));
        }
        entries.sort_unstable_by(Entry::order);
        if long_keys.iter().any(Option::is_some) {
            entries::break_ties(&mut entries, &long_keys.iter().map(Option::as_ref).collect::<Vec<_>>());
        }
        entries.truncate(self.limit);
        if let Some((batch, row)) = entries.last().filter(|_| entries.len() == self.limit).map(Entry::place) {
            self.cutoff = Some(self.keys.of(&batches[batch].slice(row, 1))?.row(0).owned());
        }
        Ok(entries::gather(batches, entries, step))
    }

    fn spill(&mut self) -> Result<()> {
        let sorted = self.sorted(self.scope.piece_bytes())?;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(self.scope.spill_file()?),
        };
        self.runs.push(Run::write(sorted, &self.scope, file)?);
        self.budget.free();
        Ok(())
    }
}

impl Sink for RunMaker {
    type Output = Vec<Run>;

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        for start in (0..batch.num_rows()).step_by(MAX_ROWS) {
            let mut batch = batch.slice(start, MAX_ROWS.min(batch.num_rows() - start));
            if let Some(cutoff) = &self.cutoff {
                let keys = self.keys.of(&batch)?;
                let is_wanted = BooleanBuffer::collect_bool(keys.num_rows(), |row| keys.row(row) < cutoff.row());
                batch = keep_rows(batch, &BooleanArray::new(is_wanted, None))?;
            }
            if batch.num_rows() == 0 {
                continue;
            }
            self.hold(&batch)?;
            if self.rows > self.limit.saturating_mul(2).max(MAX_ROWS / 8) {
                self.sorted(OUTPUT_BYTES)?.try_for_each(|batch| self.hold(&batch?))?;
            }
            if !self.budget.admit(self.bytes + self.working_bytes) || self.batches.len() == MAX_BATCHES {
                self.spill()?;
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<Run>> {
        if self.rows > 0 && self.runs.is_empty() {
            let (held, mut batches) = (self.bytes + self.rows * size_of::<Entry>(), self.sorted(OUTPUT_BYTES)?);
            // Gathering now uses this thread, while the merge has only one.
            if self.scope.peers > 1 && self.budget.admit(2 * held) {
                batches = Box::new(batches.collect::<Vec<_>>().into_iter());
            }
            self.budget.hold(held);
            return Ok(vec![Run { batches: holding(batches, self.budget), piece_bytes: 0 }]);
        }
        if self.rows > 0 {
            self.spill()?;
        }
        Ok(self.runs)
    }
}

pub(crate) struct Sorter(RunMaker);

impl Sorter {
    pub fn new(keys: Arc<SortKeys>, scope: Scope) -> Self {
        Self(RunMaker::new(keys, scope, usize::MAX))
    }
}

impl Sink for Sorter {
    type Output = BatchIter;

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.0.push(batch)
    }

    fn finish(self) -> Result<BatchIter> {
        let (keys, scope) = (self.0.keys.clone(), self.0.scope.clone());
        merge(self.0.finish()?, &keys, &scope)
    }
}
