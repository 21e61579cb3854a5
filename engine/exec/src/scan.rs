//! The scan of files. Each partition reads a run of consecutive pieces.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use fulmen_common::{Error, Result};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::eval::Evaluator;
use fulmen_plan::{Column, Scan, Table};
use fulmen_storage::scan::{FileScan, Piece};
use futures::{StreamExt, stream};

use crate::QueryContext;
use crate::batch::{as_booleans, keep_rows, relabel};
use crate::expr::evaluator;
use crate::operator::{Batches, Exec, operator};
use crate::runtime_filter::{FilterSlot, RuntimeFilters};

/// Fewer rows than this do not repay another partition.
const MIN_PARTITION_ROWS: usize = 1024;

struct Reader {
    table: Arc<Table>,
    files: FileScan,
    fields: Vec<usize>,
    schema: SchemaRef,
    filters: Vec<Evaluator>,
    /// With the position of the column that each tests.
    runtime_filters: Vec<(usize, FilterSlot)>,
}

pub(crate) fn scan(scan: &Scan, runtime_filters: &mut RuntimeFilters, context: &QueryContext) -> Result<Exec> {
    let columns: Vec<Column> = scan.columns.iter().map(|scanned| scanned.column.clone()).collect();
    let mut slots = Vec::new();
    for filter in &scan.runtime_filters {
        let position = columns.iter().position(|column| column.id == filter.column);
        slots.push((
            position.ok_or_else(|| Error::internal("A runtime filter's column is not scanned"))?,
            context.shared.filter(filter.id).unwrap_or_else(|| runtime_filters.slot(filter.id)),
        ));
    }
    let reader = Arc::new(Reader {
        table: scan.table.clone(),
        files: FileScan::new(scan, &context.settings, context.library)?,
        fields: scan.columns.iter().map(|scanned| scanned.field).collect(),
        schema: to_schema(&columns),
        filters: scan.filters.iter().map(|filter| evaluator(filter, &columns, context)).collect::<Result<_>>()?,
        runtime_filters: slots,
    });
    let runs = split(reader.files.pieces(), context.threads);
    let progress = context.progress.begin(reader.files.pieces().len());
    Ok(operator("Scan", reader.schema.clone(), runs.len(), Vec::new(), move |_, partition, _| {
        let (reader, progress) = (reader.clone(), progress.clone());
        let pieces = stream::iter(runs[partition].clone()).inspect(move |_| progress.complete_one());
        pieces.flat_map(move |piece| reader.clone().read(piece)).boxed()
    }))
}

/// At least one run, and about as many rows in each.
fn split(pieces: &[Piece], threads: usize) -> Vec<Vec<usize>> {
    let total: u128 = pieces.iter().map(|piece| piece.weight() as u128).sum();
    let count = (total / MIN_PARTITION_ROWS as u128).clamp(1, threads as u128);
    let (mut runs, mut before) = (vec![Vec::new(); count as usize], 0);
    for (index, piece) in pieces.iter().enumerate() {
        let middle = before + piece.weight() as u128 / 2;
        before += piece.weight() as u128;
        runs[(middle * count / total) as usize].push(index);
    }
    if total > 0 {
        runs.retain(|run| !run.is_empty());
    }
    runs
}

impl Reader {
    fn read(self: Arc<Self>, index: usize) -> Batches {
        let piece = &self.files.pieces()[index];
        let ruled_out = |(position, slot): &(usize, FilterSlot)| {
            slot.get().is_some_and(|keys| keys.excludes(&piece.statistics(&self.table, self.fields[*position])))
        };
        if self.runtime_filters.iter().any(ruled_out) {
            self.files.skip(index);
            return stream::empty().boxed();
        }
        match self.files.read(index) {
            Ok(batches) => stream::iter(batches).map(move |batch| self.filter(batch?)).boxed(),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    fn filter(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let mut batch = relabel(&self.schema, batch)?;
        for filter in &self.filters {
            if batch.num_rows() > 0 {
                let passes = filter.evaluate(batch.columns(), batch.num_rows())?;
                batch = keep_rows(batch, as_booleans(&passes)?)?;
            }
        }
        for (position, slot) in &self.runtime_filters {
            if let Some(keys) = slot.get() {
                let passes = keys.may_contain(batch.column(*position))?;
                batch = keep_rows(batch, &passes)?;
            }
        }
        Ok(batch)
    }
}
