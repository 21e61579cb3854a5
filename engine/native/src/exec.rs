//! A region as one DataFusion operator, with Arrow batches at its edges.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::BatchCoalescer;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use fulmen_common::{Error, Result};
use fulmen_exec::{Exec, QueryContext};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::{OrFulmen, Plan, to_datafusion};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{Sender, channel};

use crate::pipeline::{Emit, Flow, Halt, InOrder, Through, Transform, Workers, spawn};
use crate::region::Region;
use crate::vector::{BATCH_ROWS, Batch};

/// How many batches the region may be ahead of its reader.
const BUFFERED_BATCHES: usize = 8;

#[derive(Clone, Debug)]
pub struct NativeExec {
    region: Arc<Plan>,
    inputs: Vec<Exec>,
    context: Arc<QueryContext>,
    properties: Arc<PlanProperties>,
}

impl NativeExec {
    /// `inputs` feed the region's `Input` nodes. The output is one partition, made on threads of the region's own.
    pub fn new(region: Plan, inputs: Vec<Exec>, context: Arc<QueryContext>) -> Self {
        let schema = EquivalenceProperties::new(to_schema(&region.output()));
        let properties =
            PlanProperties::new(schema, Partitioning::UnknownPartitioning(1), EmissionType::Both, Boundedness::Bounded);
        Self { region: Arc::new(region), inputs, context, properties: Arc::new(properties) }
    }

    fn run(&self, runtime: &Handle, sender: &Sender<Result<RecordBatch>>) -> Flow {
        let open_input = |index: usize| {
            let input = self.inputs.get(index).ok_or_else(|| Error::internal("A region lacks an input."))?;
            let _entered = runtime.enter();
            Ok((fulmen_exec::execute(input.clone(), &self.context)?, runtime.clone()))
        };
        let (workers, schema) = (Workers::new(&self.context), self.schema());
        let outlet =
            Outlet { pending: Mutex::new(BatchCoalescer::new(schema.clone(), 2 * BATCH_ROWS)), schema, sender };
        let sink = Through::new(&crate::pipeline::Discard, || Ok(&outlet));
        let alone = workers.alone();
        let region = Region::new(&self.region, &workers, &open_input);
        region.build_small_tables(&self.region, &alone)?;
        region.produce(&self.region, &InOrder(&sink))?;
        let mut pending = outlet.pending.lock();
        pending.finish_buffered_batch().or_fulmen()?;
        outlet.send(&mut pending)
    }
}

struct Outlet<'a> {
    schema: SchemaRef,
    pending: Mutex<BatchCoalescer>,
    sender: &'a Sender<Result<RecordBatch>>,
}

impl Outlet<'_> {
    fn send(&self, pending: &mut BatchCoalescer) -> Flow {
        std::iter::from_fn(|| pending.next_completed_batch())
            .try_for_each(|batch| self.sender.blocking_send(Ok(batch)).map_err(|_| Halt::Enough))
    }
}

impl Transform for &Outlet<'_> {
    fn apply(&mut self, batch: Batch, _: Emit) -> Flow {
        let (batch, mut pending) = (batch.to_arrow(&self.schema)?, self.pending.lock());
        if pending.is_empty() && (batch.num_rows() >= BATCH_ROWS / 2 || batch.num_columns() == 0) {
            return self.sender.blocking_send(Ok(batch)).map_err(|_| Halt::Enough);
        }
        pending.push_batch(batch).or_fulmen()?;
        self.send(&mut pending)
    }
}

impl DisplayAs for NativeExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for NativeExec {
    fn name(&self) -> &str {
        "NativeExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Exec> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Exec>) -> DataFusionResult<Exec> {
        Ok(Arc::new(Self { inputs, ..Arc::unwrap_or_clone(self) }))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        // Dropping the stream stops the region, even while it has nothing to send.
        let cancel = self.context.cancel.child_token();
        let context = Arc::new(QueryContext { cancel: cancel.clone(), ..QueryContext::clone(&self.context) });
        let (this, runtime) = (Self { context, ..self.clone() }, Handle::current());
        let (sender, receiver) = channel(BUFFERED_BATCHES);
        spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| this.run(&runtime, &sender)));
            if let Err(Halt::Failed(error)) = outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic).into())) {
                // The reader may be gone.
                let _ = sender.blocking_send(Err(error));
            }
        })
        .map_err(to_datafusion)?;
        let batches = futures::stream::unfold((receiver, cancel.drop_guard()), |(mut receiver, guard)| async {
            Some((receiver.recv().await?.map_err(to_datafusion), (receiver, guard)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::StreamExt::fuse(batches))))
    }
}
