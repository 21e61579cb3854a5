//! Samples of filtered scans, for the optimizer's estimates.

use std::sync::Arc;

use arrow::array::RecordBatch;
use fulmen_common::Result;
use fulmen_exec::QueryContext;
use fulmen_plan::Scan;
use fulmen_plan::arrow_types::to_schema;

use crate::pipeline::{Collector, Halt, Workers};
use crate::scan::TableScan;

/// Examines about `max_rows` rows that are spread over the table. Returns how many, and those that pass the filters.
pub fn sample(scan: &Scan, max_rows: usize, context: &Arc<QueryContext>) -> Result<(u64, Vec<RecordBatch>)> {
    let context = QueryContext { profile: None, ..QueryContext::clone(context) };
    let columns: Vec<_> = scan.columns.iter().map(|scanned| scanned.column.clone()).collect();
    let ids: Vec<_> = columns.iter().map(|column| column.id).collect();
    let (workers, mut table) = (Workers::new(&context), TableScan::new(scan, Vec::new(), &ids, &context)?);
    let (morsels, scale) = table.sample(max_rows)?;
    let memory = workers.reserve("sample");
    let collector = Collector::new(&memory);
    if let Err(Halt::Failed(error)) = table.run(morsels, &workers, &collector) {
        return Err(error);
    }
    let (schema, examined) = (to_schema(&columns), table.examined(scale));
    Ok((examined, collector.finish().iter().map(|batch| batch.to_arrow(&schema)).collect::<Result<_>>()?))
}
