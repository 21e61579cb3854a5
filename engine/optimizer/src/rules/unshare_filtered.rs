//! Gives each reference its own copy of a shared definition again, if runtime filters would spare the copies most of
//! the work that follows their scans. No runtime filter can enter a definition that is shared.

use fulmen_common::Result;
use fulmen_plan::{CteId, Node, Plan};

use super::add_runtime_filters::finder::Finder;
use super::inline_ctes::inline;

use crate::Optimizer;
use crate::cost::work;
use crate::plans::{count_nodes, is_deterministic};
use crate::statistics::Estimator;

const MAX_RELATIVE_COST: f64 = 0.5;

pub fn run(plan: &mut Plan, optimizer: &Optimizer) -> Result<()> {
    optimizer.needs_tidying.set(false);
    if count_nodes(plan, |plan| matches!(plan.node, Node::With { .. })) == 0 {
        return Ok(());
    }
    let finder = Finder::search(plan, &optimizer.estimator)?;
    let mut shared = Vec::new();
    plan.visit(&mut |plan| {
        if let Node::With { id, definition, body } = &plan.node {
            shared.push((*id, &**definition, &**body));
        }
    });
    let mut copied = Vec::new();
    for (id, definition, body) in shared {
        if is_deterministic(definition) && are_copies_cheaper(id, definition, body, &finder, &optimizer.estimator)? {
            copied.push(id);
        }
    }
    optimizer.needs_tidying.set(!copied.is_empty());
    plan.rewrite(&mut |plan| {
        if let Node::With { id, definition, body } = &mut plan.node
            && copied.contains(id)
        {
            inline(*id, definition, body)?;
            *plan = body.take();
        }
        Ok(())
    })
}

fn are_copies_cheaper(
    id: CteId,
    definition: &Plan,
    body: &Plan,
    finder: &Finder,
    estimator: &Estimator,
) -> Result<bool> {
    // For each reference, the fraction of the definition's work that its best runtime filter leaves.
    let mut fractions = Vec::new();
    body.visit(&mut |reference| {
        if let Node::CteRef { id: read, columns } = &reference.node
            && *read == id
        {
            let usable = finder.references.iter().filter(|candidate| {
                let mut defined = columns.iter().filter(|(own, _)| own.id == candidate.column);
                candidate.scan == reference.id
                    && !finder.sources[candidate.source].reads.definitions.contains(&id)
                    && defined.any(|(_, column)| finder.reaches_largest_scan(definition, *column))
            });
            fractions.push(usable.map(|candidate| finder.passing(candidate)).fold(1.0, f64::min));
        }
    });
    let left: f64 = fractions.iter().sum();
    if left >= MAX_RELATIVE_COST {
        return Ok(false);
    }
    let work = work(definition, false, estimator)?.0;
    Ok(fractions.len() as f64 * work.scanning + left * work.rest < MAX_RELATIVE_COST * work.total())
}
