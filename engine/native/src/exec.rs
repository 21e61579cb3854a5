//! A region as one DataFusion operator, with Arrow batches at its edges.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::BatchCoalescer;
use arrow::datatypes::SchemaRef;
use fulmen_common::{Error, Result};
use fulmen_exec::{Batches, Exec, QueryContext, operator};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::{OrFulmen, Plan};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{Sender, channel};

use crate::pipeline::{Emit, Flow, Halt, InOrder, Through, Transform, Workers, spawn};
use crate::region::Region;
use crate::vector::{BATCH_ROWS, Batch};

/// How many batches the region may be ahead of its reader.
const BUFFERED_BATCHES: usize = 8;

/// `inputs` feed the region's `Input` nodes. The output is one partition, made on threads of the region's own.
pub fn native_exec(region: Plan, inputs: Vec<Exec>, context: Arc<QueryContext>) -> Exec {
    let (schema, region) = (to_schema(&region.output()), Arc::new(region));
    operator("NativeExec", schema.clone(), 1, inputs, move |inputs, _, _| {
        let context = Arc::new(QueryContext { cancel: context.cancel.child_token(), ..QueryContext::clone(&context) });
        Execution { region: region.clone(), schema: schema.clone(), inputs: inputs.to_vec(), context }.start()
    })
}

struct Execution {
    region: Arc<Plan>,
    schema: SchemaRef,
    inputs: Vec<Exec>,
    context: Arc<QueryContext>,
}

impl Execution {
    fn start(self) -> Batches {
        // Dropping the stream stops the region, even while it has nothing to send.
        let (stop, runtime) = (self.context.cancel.clone().drop_guard(), Handle::current());
        let (sender, receiver) = channel(BUFFERED_BATCHES);
        let started = spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| self.run(&runtime, &sender)));
            if let Err(Halt::Failed(error)) = outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic).into())) {
                // The reader may be gone.
                let _ = sender.blocking_send(Err(error));
            }
        });
        if let Err(error) = started {
            return stream::iter([Err(error)]).boxed();
        }
        let batches = stream::unfold((receiver, stop), |(mut receiver, stop)| async {
            Some((receiver.recv().await?, (receiver, stop)))
        });
        batches.fuse().boxed()
    }

    fn run(&self, runtime: &Handle, sender: &Sender<Result<RecordBatch>>) -> Flow {
        let open_input = |index: usize| {
            let input = self.inputs.get(index).ok_or_else(|| Error::internal("A region lacks an input."))?;
            let _entered = runtime.enter();
            Ok((fulmen_exec::execute(input.clone(), &self.context)?, runtime.clone()))
        };
        let (workers, schema) = (Workers::new(&self.context), self.schema.clone());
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
