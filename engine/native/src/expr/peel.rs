//! Evaluates an expression once per dictionary entry instead of once per row.

use std::sync::Arc;

use fulmen_common::Result;

use crate::simd::gather;
use crate::vector::{BATCH_ROWS, Batch, Codes, Flat, Vector};

/// What is known about the dictionaries that an expression saw last.
#[derive(Default)]
pub struct Peel {
    bases: Vec<Arc<Flat>>,
    rows_seen: usize,
    /// Some entry raised an error. No row may use that entry, so the rows themselves must decide.
    failed: bool,
    values: Option<Vector>,
    /// For false and for true.
    tests: [Option<Vec<bool>>; 2],
}

impl Peel {
    pub fn evaluate(&mut self, batch: &Batch, evaluate: impl FnOnce(&Batch) -> Result<Vector>) -> Option<Vector> {
        let codes = self.admit(batch)?;
        if self.values.is_none() {
            let values = self.attempt(evaluate)?.flat();
            self.values = Some(Vector { base: Arc::unwrap_or_clone(values).into_shared(), codes: None });
        }
        Some(self.values.as_ref()?.take(codes))
    }

    pub fn test(
        &mut self,
        batch: &Batch,
        wanted: bool,
        test: impl FnOnce(&Batch) -> Result<Vec<bool>>,
    ) -> Option<Vec<bool>> {
        let codes = self.admit(batch)?;
        if self.tests[usize::from(wanted)].is_none() {
            self.tests[usize::from(wanted)] = Some(self.attempt(test)?);
        }
        Some(gather(self.tests[usize::from(wanted)].as_ref()?, codes))
    }

    /// The batch's codes, if all its columns share them and their dictionaries are worth evaluating whole.
    fn admit<'a>(&mut self, batch: &'a Batch) -> Option<&'a Codes> {
        let (codes, entries) = (shared_codes(batch)?, batch.columns[0].base.len());
        if !self.bases.iter().map(Arc::as_ptr).eq(batch.columns.iter().map(|column| Arc::as_ptr(&column.base))) {
            *self = Self { bases: batch.columns.iter().map(|column| column.base.clone()).collect(), ..Self::default() };
        }
        // Waiting until the rows have cost as much as the dictionary would at most doubles the work.
        self.rows_seen += batch.rows;
        (!self.failed && self.rows_seen + self.rows_seen.min(BATCH_ROWS / 2) > entries).then_some(codes)
    }

    fn attempt<T>(&mut self, compute: impl FnOnce(&Batch) -> Result<T>) -> Option<T> {
        let columns = self.bases.iter().map(|base| Vector { base: base.clone(), codes: None }).collect();
        let result = compute(&Batch::new(columns, self.bases[0].len())).ok();
        self.failed = result.is_none();
        result
    }
}

/// The codes that all of a batch's columns have, into dictionaries that outlive it.
pub fn shared_codes(batch: &Batch) -> Option<&Codes> {
    let first = batch.columns.first()?;
    let (codes, entries) = (first.codes.as_ref()?, first.base.len());
    let is_aligned = |column: &Vector| {
        column.base.shared
            && column.base.len() == entries
            && column.codes.as_ref().is_some_and(|own| Arc::ptr_eq(own, codes))
    };
    batch.columns.iter().all(is_aligned).then_some(codes)
}
