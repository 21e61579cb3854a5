//! Runs the optimizer with samples from the native scan.

use std::sync::Arc;

use arrow::array::RecordBatch;
use fulmen_common::Result;
use fulmen_exec::QueryContext;
use fulmen_optimizer::{Context, Sampler};
use fulmen_plan::{Plan, Scan};

use crate::partitions;

/// Rewrites `plan` for the session's mode, and numbers its nodes.
#[tracing::instrument(skip_all)]
pub fn optimize(plan: Plan, context: &Arc<QueryContext>) -> Result<Plan> {
    optimize_from(plan, context, &mut 0)
}

#[recursive::recursive]
fn optimize_from(plan: Plan, context: &Arc<QueryContext>, next_id: &mut u32) -> Result<Plan> {
    let optimizer = Context { settings: &context.settings, library: context.library, sampler: &NativeSampler(context) };
    let mut plan = fulmen_optimizer::optimize(partitions::resolve(plan, &context.settings)?, &optimizer)?;
    partitions::honour_hints(&mut plan);
    partitions::sort_before_dealing(&mut plan, &context.settings);
    partitions::shuffle_as_spark(&mut plan, &context.settings)?;
    plan.number(next_id);
    plan.rewrite(&mut |plan| {
        if let Some(recursion) = plan.recursion_mut() {
            recursion.step = optimize_from(recursion.step.take(), context, next_id)?;
        }
        Ok(())
    })?;
    Ok(plan)
}

struct NativeSampler<'a>(&'a Arc<QueryContext>);

impl Sampler for NativeSampler<'_> {
    fn sample(&self, scan: &Scan, max_rows: usize) -> Result<(u64, Vec<RecordBatch>)> {
        fulmen_native::sample(scan, max_rows, self.0)
    }
}
