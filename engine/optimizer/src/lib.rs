//! Statistics and plan rewrites. [`passes::PASSES`] lists the rewrites in the order in which they run.
//!
//! No rewrite moves a non-deterministic expression, or shows a fallible one rows that Spark's plan would have kept
//! from it. None trusts the nullability of a column, or that a column is unique; estimates may do both.

mod cost;
mod expressions;
mod invariants;
mod passes;
mod plans;
mod rules;
mod statistics;
#[cfg(test)]
mod tests;

use std::cell::Cell;

use arrow::array::RecordBatch;
use fulmen_common::settings::DISABLED_RULES;
use fulmen_common::{Error, Mode, Result, Settings};
use fulmen_plan::{FunctionLibrary, Node, Plan, Scan};

use crate::passes::{PASSES, Tier};
use crate::statistics::Estimator;

/// Runs a scan over part of its table.
pub trait Sampler {
    /// Examines about `max_rows` rows, spread over the table. Returns how many it examined, and those that passed
    /// the filters, with all the scan's columns.
    fn sample(&self, scan: &Scan, max_rows: usize) -> Result<(u64, Vec<RecordBatch>)>;
}

pub struct Context<'a> {
    pub settings: &'a Settings,
    pub library: &'a dyn FunctionLibrary,
    pub sampler: &'a dyn Sampler,
}

/// What the passes over one plan share.
struct Optimizer<'a> {
    mode: Mode,
    library: &'a dyn FunctionLibrary,
    estimator: Estimator<'a>,
    /// Whether the latest pass that shares or unshares work changed the plan.
    needs_tidying: Cell<bool>,
}

/// Rewrites `plan` for the session's mode. The output columns stay as they are. Each pass logs its time at the debug
/// level; in tests and at the trace level its result is also checked.
pub fn optimize(mut plan: Plan, context: &Context) -> Result<Plan> {
    // Only the choices that joins bring are worth reading data for.
    let sampler = (plans::count_nodes(&plan, |plan| matches!(plan.node, Node::Join(_))) > 0).then_some(context.sampler);
    let optimizer = Optimizer {
        mode: context.settings.mode(),
        library: context.library,
        estimator: Estimator::new(sampler),
        needs_tidying: Cell::new(false),
    };
    let disabled: Vec<_> = context.settings.text(&DISABLED_RULES).split(',').map(str::trim).collect();
    let skipped = if optimizer.mode == Mode::Standard { Tier::Lightning } else { Tier::StandardOnly };
    let validates = cfg!(test) || tracing::enabled!(tracing::Level::TRACE);
    let output = plan.output();
    for pass in PASSES.iter().filter(|pass| pass.tier != skipped && !disabled.contains(&pass.name)) {
        if pass.tier == Tier::Tidy && !optimizer.needs_tidying.get() {
            continue;
        }
        let start = std::time::Instant::now();
        (pass.run)(&mut plan, &optimizer)?;
        plans::restore_output(&mut plan, &output);
        tracing::debug!(rule = pass.name, micros = start.elapsed().as_micros() as u64, "optimizer pass");
        if validates {
            invariants::check(&plan)
                .map_err(|fault| Error::internal(format_args!("The plan is invalid after {}: {fault}", pass.name)))?;
        }
    }
    Ok(plan)
}
