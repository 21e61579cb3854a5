//! Windows over rows that do not fit in memory: they are sorted on disk, and the default runtime's evaluator, which
//! holds no more of a partition than it can, takes them in order.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use fulmen_common::Result;
use fulmen_exec::SortedWindow;
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::kernels::normalize_floats;
use fulmen_plan::{Column, Expr, ExprKind, Plan, SortKey, Window, new_batch};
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

pub fn run_spilled(
    plan: &Plan,
    window: &Window,
    passed: &[Column],
    runs: &Runs,
    memory: &Reservation,
    workers: &Workers,
    sink: &dyn Sink,
) -> Flow {
    let computed = plan.expressions().into_iter().map(|expr| Column::new("value", expr.data_type.clone(), true));
    let input: Vec<_> = passed.iter().cloned().chain(computed).collect();
    let (first_sort_key, mut calls) = (passed.len() + window.partition_by.len(), window.calls.clone());
    let first_arg = first_sort_key + window.order_by.len();
    for (arg, column) in calls.iter_mut().flat_map(|call| &mut call.args).zip(&input[first_arg..]) {
        // Functions prepare themselves from their constant arguments.
        if !matches!(arg.kind, ExprKind::Literal(_)) {
            *arg = column.expr();
        }
    }
    let output: Vec<_> = passed.iter().chain(calls.iter().map(|call| &call.column)).cloned().collect();
    let evaluator = SortedWindow::new(
        &calls,
        &input,
        (passed.len()..first_sort_key).collect(),
        (first_sort_key..first_arg).collect(),
        window.order_by.first().is_some_and(|key| key.descending),
        &output,
        Arc::new(workers.context.clone()),
        plan.id,
    )?;
    let feed = Feed { evaluator: Mutex::new(evaluator), schema: to_schema(&input), keys: passed.len()..first_arg };
    runs.merge(memory, workers, &InOrder(&Through::new(sink, || Ok(&feed))))?;
    memory.resize(0);
    let mut evaluator = feed.evaluator.into_inner();
    evaluator.finish()?;
    let read = |batch: Result<RecordBatch>, emit: Emit| Batch::pieces_of(&batch?).try_for_each(emit);
    workers.run(std::iter::from_fn(move || evaluator.next_batch().transpose()), || Ok(&read), sink)
}

struct Feed {
    evaluator: Mutex<SortedWindow>,
    schema: SchemaRef,
    keys: std::ops::Range<usize>,
}

impl Transform for &Feed {
    fn apply(&mut self, batch: Batch, emit: Emit) -> Flow {
        let (schema, mut columns, rows) = batch.to_arrow(&self.schema)?.into_parts();
        for key in &mut columns[self.keys.clone()] {
            *key = normalize_floats(key)?;
        }
        let mut evaluator = self.evaluator.lock();
        evaluator.push(new_batch(&schema, columns, rows)?)?;
        while let Some(results) = evaluator.next_batch()? {
            Batch::pieces_of(&results).try_for_each(&mut *emit)?;
        }
        Ok(())
    }
}
