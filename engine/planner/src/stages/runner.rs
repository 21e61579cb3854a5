//! The choice between running a query in the driver and as stages, and what runs stages.

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use fulmen_common::settings::{EXECUTION, STAGED_MIN_BYTES};
use fulmen_common::{Result, Settings};
use fulmen_exec::QueryContext;
use fulmen_plan::{Node, Plan};

use super::sizing::stored_bytes;
use super::{StagedPlan, replicated_stores};
use crate::record::Run;

/// Runs stages on executors.
pub trait StageRunner: Debug + Send + Sync {
    /// The cores of all live executors.
    fn cores(&self) -> usize;

    /// Returns the result in order, with the schema `to_schema(plan.output())`. Dropping the stream or cancelling
    /// the context ends the tasks. When the stream ends, `context.profile` holds the profiles of all tasks.
    fn run(
        &self,
        plan: Arc<StagedPlan>,
        context: &Arc<QueryContext>,
        record: &Arc<Run>,
    ) -> Result<SendableRecordBatchStream>;
}

/// Cuts an optimised plan into stages, or gives `None` if the driver should run it by itself.
pub fn choose(plan: &Plan, runner: &dyn StageRunner, settings: &Settings) -> Result<Option<Arc<StagedPlan>>> {
    let cores = runner.cores();
    let worth_staging = || cores > 0 && input_bytes(plan) >= settings.number(&STAGED_MIN_BYTES).max(0) as u64;
    if settings.is(&EXECUTION, "staged") || (settings.is(&EXECUTION, "auto") && worth_staging()) {
        return Ok(Some(Arc::new(StagedPlan::new(plan.clone(), cores, settings))));
    }
    Ok(None)
}

fn input_bytes(plan: &Plan) -> u64 {
    let mut bytes = replicated_stores(plan).iter().map(|store| store.bytes() as u64).sum();
    plan.visit(&mut |plan| {
        if let Node::Scan(scan) = &plan.node {
            bytes += stored_bytes(scan);
        }
    });
    bytes
}
