//! The leaf through which a task reads an earlier stage.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use fulmen_common::{Error, Result};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::{Column, OrFulmen, to_datafusion};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::segment::Decoder;
use crate::{Fetcher, Location};

/// How many blocks are requested ahead. Flow control bounds what each one buffers.
const BLOCKS_IN_FLIGHT: usize = 4;

/// What one input of a task reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    /// Read in this order, so that what a task sees does not depend on the network.
    pub locations: Vec<Location>,
    pub partitions: Range<u32>,
    /// The columns that were written.
    pub stored: Vec<Column>,
    /// The output columns, each with its place in `stored`.
    pub columns: Vec<(Column, usize)>,
}

/// Records the first executor whose block a task could not read, and why. The operators above a reader may wrap
/// or replace its error, so the task's runner looks here.
#[derive(Clone, Debug, Default)]
pub struct Blame(Arc<OnceLock<(Arc<str>, Error)>>);

impl Blame {
    pub fn get(&self) -> Option<&(Arc<str>, Error)> {
        self.0.get()
    }
}

/// A plan of one partition.
pub fn reader(job: Arc<str>, source: Source, fetcher: Arc<Fetcher>, blame: Blame) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = to_schema(&source.columns.iter().map(|(column, _)| column.clone()).collect::<Vec<_>>());
    let partition = Arc::new(Reader { job, source, fetcher, blame, schema: schema.clone() });
    Ok(Arc::new(StreamingTableExec::try_new(schema, vec![partition], None, [], false, None).or_fulmen()?))
}

#[derive(Clone, Debug)]
struct Reader {
    job: Arc<str>,
    source: Source,
    fetcher: Arc<Fetcher>,
    blame: Blame,
    schema: SchemaRef,
}

impl PartitionStream for Reader {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Self { job, source, fetcher, blame, schema } = self.clone();
        let decoder = Decoder {
            output: schema.clone(),
            places: source.columns.iter().map(|(_, place)| *place).collect(),
            stored_columns: source.stored.len(),
            partitions: source.partitions.clone(),
        };
        let blocks = stream::iter(source.locations).map(move |location| {
            let (blame, executor) = (blame.clone(), location.executor.clone());
            let accuse = move |error: &Error| {
                blame.0.get_or_init(|| (executor.clone(), error.clone()));
            };
            let segments = fetcher.clone().fetch(job.clone(), location, source.partitions.clone());
            segments.inspect_err(accuse.clone()).map_ok(|segments| segments.inspect_err(accuse))
        });
        let segments = blocks.buffered(BLOCKS_IN_FLIGHT).try_flatten().map_err(to_datafusion);
        let batches = segments.map(move |segment| decoder.decode(&segment?).map_err(to_datafusion));
        let batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
    }
}
