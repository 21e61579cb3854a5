//! Samples of filtered scans, for the optimizer's estimates.

use std::sync::Arc;

use arrow::array::RecordBatch;
use fulmen_common::Result;
use fulmen_exec::QueryContext;
use fulmen_plan::Scan;
use fulmen_plan::arrow_types::to_schema;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::pipeline::{Collector, Footprint, Halt, Workers};
use crate::scan::TableScan;
use crate::vector::Batch;

/// Examines about `max_rows` rows that are spread over the table. Returns how many, and those that pass the filters.
pub fn sample(scan: &Scan, max_rows: usize, context: &Arc<QueryContext>) -> Result<(u64, Vec<RecordBatch>)> {
    let context = QueryContext { profile: None, ..QueryContext::clone(context) };
    let columns: Vec<_> = scan.columns.iter().map(|scanned| scanned.column.clone()).collect();
    let ids: Vec<_> = columns.iter().map(|column| column.id).collect();
    let (workers, mut table) = (Workers::new(&context), TableScan::new(scan, Vec::new(), &ids, &context)?);
    let (morsels, scale) = table.sample(max_rows)?;
    let memory = workers.reserve("sample");
    // A sample is small, so it is kept however little memory the query has.
    let excess = Mutex::new(Vec::new());
    let overflow = |batches| {
        excess.lock().extend(batches);
        Ok(())
    };
    let collector = Collector::new(&memory, Footprint { per_row: 0 }, &overflow);
    table
        .run(morsels, &workers, &collector)
        .and_then(|()| collector.overflow_all(&workers))
        .map_err(Halt::into_error)?;
    let batches = excess.into_inner().into_iter().sorted_by_key(|(sequence, _): &(u64, Batch)| *sequence);
    let (schema, examined) = (to_schema(&columns), table.examined(scale));
    Ok((examined, batches.map(|(_, batch)| batch.to_arrow(&schema)).collect::<Result<_>>()?))
}
