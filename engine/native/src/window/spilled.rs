//! Windows over rows that do not fit in memory: they are sorted on disk, and the default runtime's evaluator, which
//! holds no more of a partition than it can, takes them in order.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use fulmen_common::Result;
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::kernels::normalize_floats;
use fulmen_plan::{Column, Expr, ExprKind, OrFulmen, Plan, SortKey, Window};
use parking_lot::Mutex;

use super::thinned;
use crate::pipeline::{
    Emit, Flow, Footprint, Halt, InOrder, Reservation, Sequenced, Sink, Through, Transform, Workers,
};
use crate::sort::Runs;
use crate::vector::Batch;

pub fn sort_keys(window: &Window) -> Vec<SortKey> {
    let ascending = |expr: &Expr| SortKey { expr: expr.clone(), descending: false, nulls_first: true };
    window.partition_by.iter().map(ascending).chain(window.order_by.iter().cloned()).collect()
}

/// For the sort, and for each call's frames, states and results.
pub fn footprint(window: &Window, runs: &Runs) -> Footprint {
    Footprint { per_row: runs.footprint().per_row + 32 * window.calls.len() }
}

pub fn spill(window: &Window, mut batches: Sequenced, passed: usize, runs: &Runs, alone: &Workers) -> Result<()> {
    if window.rank_limit.is_some() {
        let mut kept = Vec::new();
        for morsel in batches.chunk_by(|(a, _), (b, _)| a == b) {
            let rows = morsel.iter().map(|(_, batch)| batch.clone()).collect();
            let left = thinned(window, rows, passed, 0, alone).map_err(Halt::into_error)?;
            kept.extend(left.into_iter().map(|batch| (morsel[0].0, batch)));
        }
        batches = kept;
    }
    runs.add(batches, alone)
}

pub fn run_spilled(_: &Plan, _: &Window, _: &[Column], _: &Runs, _: &Reservation, _: &Workers, _: &dyn Sink) -> Flow {
    Err(fulmen_common::Error::unsupported("a native window that does not fit in memory").into())
}
