//! Our stages in the shape that Ballista's graph reads: a number of tasks, and the stages to wait for.

use std::sync::Arc;

use arrow::datatypes::Schema;
use ballista_core::JobId;
use ballista_core::error::Result;
use ballista_core::execution_plans::{ShuffleWriter, ShuffleWriterExec, UnresolvedShuffleExec};
use ballista_scheduler::planner::DistributedPlanner;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};

pub(super) struct Envelope {
    pub id: usize,
    pub tasks: usize,
    pub waits_for: Vec<usize>,
}

pub(super) struct Envelopes(pub Vec<Envelope>);

impl DistributedPlanner for Envelopes {
    fn plan_query_stages<'a>(
        &'a mut self,
        job: &'a JobId,
        _: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Vec<Arc<dyn ShuffleWriter>>> {
        let stage = |envelope: &Envelope| -> Result<Arc<dyn ShuffleWriter>> {
            // Ballista makes a task for each partition of the union, and the readers add none.
            let reader = |stage: &usize| -> Arc<dyn ExecutionPlan> {
                Arc::new(UnresolvedShuffleExec::new(
                    *stage,
                    Schema::empty().into(),
                    Partitioning::UnknownPartitioning(0),
                ))
            };
            let plan =
                UnionExec::try_new(envelope.waits_for.iter().map(reader).chain([empty(envelope.tasks)]).collect())?;
            Ok(Arc::new(ShuffleWriterExec::try_new(job.clone(), envelope.id, plan, String::new())?))
        };
        self.0.iter().map(stage).collect()
    }
}

pub(super) fn empty(partitions: usize) -> Arc<dyn ExecutionPlan> {
    Arc::new(EmptyExec::new(Schema::empty().into()).with_partitions(partitions))
}
