//! Window functions, computed over sorted input a few whole window partitions at a time.

mod calls;
mod frames;
mod library;
mod output;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat, concat_batches, partition};
use arrow::datatypes::SchemaRef;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use fulmen_common::Result;
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::eval::Evaluator;
use fulmen_plan::{Column, OrFulmen, Window, WindowCall};
use futures::{StreamExt, TryStreamExt, stream};

pub use self::calls::WindowKernel;
pub use self::frames::Layout;
use self::output::Output;
pub use self::output::Results;
use crate::QueryContext;
use crate::keys::KeyForm;
use crate::operator::{Batches, pipe};
use crate::relation::Relation;
use crate::sort::{ascending, sort_partitions, with_sort_keys};

pub(crate) fn window(input: Relation, window: &Window, output: Vec<Column>) -> Result<Relation> {
    let passed = input.columns.len();
    let (input, partition_by) =
        input.with_keys(window.partition_by.iter().map(|key| (key, KeyForm::comparing(&key.data_type))))?;
    let (input, order_by) = with_sort_keys(input, &window.order_by)?;
    let (input, row_order) = input.with_row_order();
    let mut sorted = if partition_by.is_empty() || input.partitions() == 1 {
        input.gather()
    } else {
        let (keys, threads) = (input.physical_columns(&partition_by)?, input.context.threads);
        input.repartition(keys, threads)?
    };
    if !partition_by.is_empty() || !order_by.is_empty() {
        sorted = sort_partitions(
            sorted,
            &[ascending(&partition_by), order_by.clone(), ascending(&[row_order])].concat(),
            None,
        )?;
    }
    let prepare =
        |call: &WindowCall| Ok((WindowKernel::new(call, sorted.context.library)?, sorted.evaluators(&call.args)?));
    let operator = Arc::new(WindowOperator {
        passed,
        partition_by: partition_by.iter().map(|column| sorted.index_of(column.id)).collect::<Result<_>>()?,
        order_by: order_by.iter().map(|(column, _)| sorted.index_of(column.id)).collect::<Result<_>>()?,
        descending: order_by.first().is_some_and(|(_, options)| options.descending),
        calls: window.calls.iter().map(prepare).collect::<Result<_>>()?,
        schema: to_schema(&output),
        context: sorted.context.clone(),
    });
    let exec =
        pipe("Window", operator.schema.clone(), sorted.exec.clone(), move |batches, _| operator.clone().run(batches));
    Ok(sorted.then(exec, output))
}

struct WindowOperator {
    /// How many of the input's columns are output.
    passed: usize,
    partition_by: Vec<usize>,
    order_by: Vec<usize>,
    /// The direction of the first sort key.
    descending: bool,
    /// With their arguments.
    calls: Vec<(WindowKernel, Vec<Evaluator>)>,
    schema: SchemaRef,
    context: Arc<QueryContext>,
}

/// The rows of the window partition whose end has not been seen.
struct Pending {
    batches: Vec<RecordBatch>,
    counter: RecordBatchMemoryCounter,
    memory: MemoryReservation,
}

impl Pending {
    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() > 0 {
            // The batches are later copied into one.
            self.memory.try_grow(2 * self.counter.count_batch(&batch)).or_fulmen()?;
            self.batches.push(batch);
        }
        Ok(())
    }

    fn take(&mut self) -> Result<Option<RecordBatch>> {
        let batches = std::mem::take(&mut self.batches);
        batches.first().map(|first| concat_batches(first.schema_ref(), &batches).or_fulmen()).transpose()
    }
}

impl WindowOperator {
    fn run(self: Arc<Self>, batches: Batches) -> Batches {
        let memory = MemoryConsumer::new("window").register(&self.context.memory);
        let mut pending = Pending { batches: Vec::new(), counter: RecordBatchMemoryCounter::new(), memory };
        let outputs =
            batches.map_ok(Some).chain(stream::iter([Ok(None)])).map(move |batch| self.advance(&mut pending, batch?));
        let slices = |output: Option<Output>| stream::iter(output.into_iter().flat_map(Output::batches));
        outputs.map_ok(slices).try_flatten().boxed()
    }

    /// Takes the next batch, or the end of the input, and outputs the window partitions that are then complete.
    fn advance(&self, pending: &mut Pending, batch: Option<RecordBatch>) -> Result<Option<Output>> {
        let mut rest = None;
        if let Some(batch) = batch {
            let Some(boundary) = self.last_boundary(pending.batches.last(), &batch)? else {
                return pending.push(batch).map(|()| None);
            };
            pending.push(batch.slice(0, boundary))?;
            rest = Some(batch.slice(boundary, batch.num_rows() - boundary));
        }
        let output = pending.take()?.map(|complete| self.compute(&complete)).transpose()?;
        pending.memory.free();
        pending.counter = RecordBatchMemoryCounter::new();
        rest.map(|rest| pending.push(rest)).transpose()?;
        Ok(output)
    }

    /// The last row of `batch` that starts a window partition after another.
    fn last_boundary(&self, previous: Option<&RecordBatch>, batch: &RecordBatch) -> Result<Option<usize>> {
        if batch.num_rows() == 0 {
            return Ok(None);
        }
        if let [.., _, last] = &runs(&columns(batch, &self.partition_by), batch.num_rows())?[..] {
            return Ok(Some(last.start));
        }
        let Some(previous) = previous else { return Ok(None) };
        let seam = |&key: &usize| {
            concat(&[&previous.column(key).slice(previous.num_rows() - 1, 1), &batch.column(key).slice(0, 1)])
        };
        let seam = self.partition_by.iter().map(seam).collect::<Result<Vec<_>, _>>().or_fulmen()?;
        Ok((runs(&seam, 2)?.len() > 1).then_some(0))
    }

    fn compute(&self, batch: &RecordBatch) -> Result<Output> {
        let rows = batch.num_rows();
        let (partition_keys, order_keys) = (columns(batch, &self.partition_by), columns(batch, &self.order_by));
        let layout = Layout {
            partitions: runs(&partition_keys, rows)?,
            peers: runs(&[&partition_keys[..], &order_keys].concat(), rows)?,
            order_key: order_keys.first().cloned(),
            descending: self.descending,
        };
        let mut columns: Vec<_> = batch.columns()[..self.passed].iter().cloned().map(Results::Each).collect();
        for (call, args) in &self.calls {
            let args = args.iter().map(|arg| arg.evaluate(batch.columns(), rows)).collect::<Result<Vec<_>>>()?;
            columns.push(call.evaluate(&args, &layout, &self.context)?);
        }
        Ok(Output { schema: self.schema.clone(), columns, rows })
    }
}

fn columns(batch: &RecordBatch, positions: &[usize]) -> Vec<ArrayRef> {
    positions.iter().map(|&position| batch.column(position).clone()).collect()
}

/// The runs of rows with equal keys.
fn runs(keys: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
    Ok(if keys.is_empty() { std::iter::once(0..rows).collect() } else { partition(keys).or_fulmen()?.ranges() })
}
