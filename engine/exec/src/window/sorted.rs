//! Evaluates window calls over sorted batches, a few whole partitions at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat, concat_batches, partition};
use arrow::datatypes::SchemaRef;
use fulmen_common::Result;
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::compact::detach;
use fulmen_plan::eval::Evaluator;
use fulmen_plan::kernels::normalize_floats;
use fulmen_plan::{Column, NodeId, OrFulmen, WindowCall};

use super::giant::Giant;
use super::output::Output;
use super::{Layout, Results, WindowKernel};
use crate::QueryContext;
use crate::expr::evaluator;
use crate::sink::{BatchIter, holding};
use crate::spill::{Budget, Scope};

/// About what the layout and the frames of a row take, and what each call adds.
const ROW_BYTES: usize = 64;
const CALL_BYTES: usize = 32;

pub(super) struct Definition {
    /// How many of the input's columns are output.
    pub passed: usize,
    partition_by: Vec<usize>,
    pub order_by: Vec<usize>,
    /// The direction of the first sort key.
    pub descending: bool,
    /// With their arguments.
    pub calls: Vec<(WindowKernel, Vec<Evaluator>)>,
    pub schema: SchemaRef,
}

/// Takes batches that are sorted by partition and order keys, and holds a bounded amount of memory however large a
/// partition is. After each [`Self::push`] and after [`Self::finish`], [`Self::next_batch`] must be drained.
pub struct SortedWindow {
    definition: Arc<Definition>,
    scope: Scope,
    /// The partition whose end has not been seen, unless it is `giant`.
    pending: Vec<RecordBatch>,
    budget: Budget,
    giant: Option<Giant>,
    partitions: Runs,
    ready: VecDeque<BatchIter>,
}

impl SortedWindow {
    /// The calls' arguments read `input`, whose keys are at the given positions. `descending` is the direction of the
    /// first order key. `output` is the first columns of `input`, and then one for each call.
    #[expect(clippy::too_many_arguments)]
    pub fn new(
        calls: &[WindowCall],
        input: &[Column],
        partition_by: Vec<usize>,
        order_by: Vec<usize>,
        descending: bool,
        output: &[Column],
        context: Arc<QueryContext>,
        node: NodeId,
    ) -> Result<Self> {
        let prepare = |call: &WindowCall| {
            let args = call.args.iter().map(|arg| evaluator(arg, input, &context));
            Ok((WindowKernel::new(call, context.library)?, args.collect::<Result<_>>()?))
        };
        let (passed, calls) = (output.len() - calls.len(), calls.iter().map(prepare).collect::<Result<_>>()?);
        let definition = Definition { passed, partition_by, order_by, descending, calls, schema: to_schema(output) };
        Ok(Self::start(Arc::new(definition), Scope { context, node, peers: 1 }))
    }

    fn start(definition: Arc<Definition>, scope: Scope) -> Self {
        let budget = scope.budget("window");
        Self {
            definition,
            scope,
            pending: Vec::new(),
            budget,
            giant: None,
            partitions: Runs::default(),
            ready: VecDeque::new(),
        }
    }

    /// Makes others like it, for other rows.
    pub(super) fn into_maker(self) -> impl Fn(Scope) -> Self + Send + Sync {
        let definition = self.definition;
        move |scope| Self::start(definition.clone(), scope)
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let rows = batch.num_rows();
        if rows == 0 {
            return Ok(());
        }
        let starts = self.partitions.starts(&keys(&batch, &self.definition.partition_by)?, rows)?;
        let (Some(&first), Some(&last)) = (starts.first(), starts.last()) else { return self.hold(&batch) };
        let mut taken = 0;
        if self.giant.is_some() {
            self.hold(&batch.slice(0, first))?;
            self.finish()?;
            taken = first;
        }
        self.pending.extend((last > taken).then(|| batch.slice(taken, last - taken)));
        self.finish()?;
        self.hold(&batch.slice(last, rows - last))
    }

    /// Says that the rows so far end a partition.
    pub fn finish(&mut self) -> Result<()> {
        if let Some(giant) = self.giant.take() {
            self.ready.push_back(giant.finish()?);
        }
        let batches = std::mem::take(&mut self.pending);
        if let Some(first) = batches.first() {
            let all = concat_batches(first.schema_ref(), &batches).or_fulmen()?;
            drop(batches);
            self.ready.push_back(holding(self.compute(&all)?.batches(), self.budget.take()));
        }
        Ok(())
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(batches) = self.ready.front_mut() {
            match batches.next() {
                Some(batch) => return batch.map(Some),
                None => self.ready.pop_front(),
            };
        }
        Ok(None)
    }

    /// Adds rows to the last partition.
    fn hold(&mut self, batch: &RecordBatch) -> Result<()> {
        if let Some(giant) = &mut self.giant {
            return giant.push(batch);
        }
        let (batch, bytes) = detach(batch).or_fulmen()?;
        // The batches are later copied into one.
        let bytes = 2 * bytes + batch.num_rows() * (ROW_BYTES + CALL_BYTES * self.definition.calls.len());
        self.pending.push(batch);
        if !self.budget.admit(self.budget.size() + bytes) {
            let giant = self.giant.insert(Giant::new(self.definition.clone(), self.scope.clone())?);
            self.pending.drain(..).try_for_each(|batch| giant.push(&batch))?;
            self.budget.free();
        }
        Ok(())
    }

    fn compute(&self, batch: &RecordBatch) -> Result<Output> {
        let (definition, rows) = (&self.definition, batch.num_rows());
        let (partition_keys, order_keys) = (keys(batch, &definition.partition_by)?, keys(batch, &definition.order_by)?);
        let layout = Layout {
            partitions: runs(&partition_keys, rows)?,
            peers: runs(&[&partition_keys[..], &order_keys].concat(), rows)?,
            order_key: order_keys.first().cloned(),
            descending: definition.descending,
        };
        let mut columns: Vec<_> = batch.columns()[..definition.passed].iter().cloned().map(Results::Each).collect();
        for (call, args) in &definition.calls {
            columns.push(call.evaluate(&arguments(args, batch)?, &layout, &self.scope.context)?);
        }
        Ok(Output { schema: definition.schema.clone(), columns, rows })
    }
}

pub(super) fn arguments(args: &[Evaluator], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    args.iter().map(|arg| arg.evaluate(batch.columns(), batch.num_rows())).collect()
}

pub(super) fn keys(batch: &RecordBatch, positions: &[usize]) -> Result<Vec<ArrayRef>> {
    positions.iter().map(|&position| normalize_floats(batch.column(position))).collect()
}

/// The runs of rows with equal keys.
fn runs(keys: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
    Ok(if keys.is_empty() { std::iter::once(0..rows).collect() } else { partition(keys).or_fulmen()?.ranges() })
}

/// Finds the runs of equal keys in consecutive batches.
#[derive(Default)]
pub(crate) struct Runs {
    /// The keys of the row before.
    last: Option<Vec<ArrayRef>>,
}

impl Runs {
    /// The rows at which a run starts. There is at least one row.
    pub fn starts(&mut self, keys: &[ArrayRef], rows: usize) -> Result<Vec<usize>> {
        let mut continues = false;
        if let Some(last) = self.last.replace(keys.iter().map(|key| key.slice(rows - 1, 1)).collect()) {
            let seam = last.iter().zip(keys).map(|(last, key)| concat(&[last, &key.slice(0, 1)]));
            continues = runs(&seam.collect::<Result<Vec<_>, _>>().or_fulmen()?, 2)?.len() == 1;
        }
        Ok(runs(keys, rows)?.into_iter().skip(usize::from(continues)).map(|run| run.start).collect())
    }

    /// Numbers the runs, going on from `number`.
    pub fn numbers(&mut self, keys: &[ArrayRef], rows: usize, number: &mut i64) -> Result<ArrayRef> {
        let mut numbers = Vec::with_capacity(rows);
        for start in self.starts(keys, rows)? {
            numbers.resize(start, *number);
            *number += 1;
        }
        numbers.resize(rows, *number);
        Ok(Arc::new(arrow::array::Int64Array::from(numbers)))
    }
}
