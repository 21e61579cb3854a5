//! An executor's side of broadcasts: which tables and runtime filters it keeps, and the making of those filters.

use std::collections::HashMap;
use std::sync::Arc;

use fulmen_common::{Mode, Result};
use fulmen_exec::shared::{Claim, Made, Once, Shared};
use fulmen_exec::{Exec, QueryContext};
use fulmen_plan::Node;
use parking_lot::Mutex;

use super::{Task, TaskFilter};

/// What the latest task of a query has shared, by identity. A stage's tasks come one after another, so what a task
/// does not name is seldom wanted again.
#[derive(Debug, Default)]
pub struct Sharing(Mutex<HashMap<u64, Once>>);

impl Sharing {
    /// Makes the task's filters, unless another task has. The result keeps them from being freed.
    pub async fn prepare(
        &self,
        task: &Task,
        inputs: &[Exec],
        context: &Arc<QueryContext>,
    ) -> Result<(Shared, Vec<Once>)> {
        let (tables, held) = {
            let kept = &mut *self.0.lock();
            let earlier = std::mem::take(kept);
            let mut once = |identity: u64| {
                kept.entry(identity).or_insert_with(|| earlier.get(&identity).cloned().unwrap_or_default()).clone()
            };
            let tables = task.shared_tables.iter().map(|(node, identity)| (*node, once(*identity))).collect();
            (tables, task.filters.iter().map(|filter| once(filter.identity)).collect::<Vec<_>>())
        };
        let mut filters = HashMap::new();
        for (filter, once) in task.filters.iter().zip(&held) {
            match once.claim().await {
                Claim::Made(made) => drop(filters.insert(filter.id, made)),
                Claim::First(maker) => {
                    if let Some((made, bytes)) = make(filter, task, inputs, context).await?
                        && maker.keep(made.clone(), bytes)
                    {
                        filters.insert(filter.id, made);
                    }
                }
                // The join drops the same rows later.
                Claim::Unshared => {}
            }
        }
        Ok((Shared { tables, filters }, held))
    }
}

/// In the form of the runtime that scans.
async fn make(
    filter: &TaskFilter,
    task: &Task,
    inputs: &[Exec],
    context: &Arc<QueryContext>,
) -> Result<Option<(Made, usize)>> {
    let mut is_native = false;
    task.plan.visit(&mut |plan| {
        if let Node::Scan(scan) = &plan.node
            && scan.runtime_filters.iter().any(|named| named.id == filter.id)
        {
            is_native |= context.settings.mode() == Mode::Native && fulmen_native::supports(plan).is_ok();
        }
    });
    let keys = crate::execute(crate::lower(&filter.keys, inputs, context)?, context)?;
    match &filter.keys.output()[..] {
        [key] if is_native => fulmen_native::filter_of_keys(keys, &key.data_type).await.map(Some),
        _ => fulmen_exec::filter_of_keys(keys, context).await,
    }
}
