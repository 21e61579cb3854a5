//! Rows that a session holds for its DataFrames: checkpoints, and what is costly to make for every request.

use std::collections::{HashMap, HashSet, VecDeque};

use fulmen_common::Result;
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::fingerprint::hash_of;
use fulmen_plan::stored::{RowStoreWriter, Stored, StoredOrigin};
use fulmen_plan::{Node, Plan, ScanColumn};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::{Query, Session};

const MAX_REMEMBERED: usize = 16;

#[derive(Default)]
pub(crate) struct Held {
    checkpoints: Mutex<HashMap<String, Plan>>,
    /// The DataFrames, by plan id, that have created the table of this name and from then on read it.
    creators: Mutex<HashSet<(i64, Vec<String>)>>,
    /// The latest first.
    remembered: Mutex<VecDeque<(u64, Plan)>>,
}

impl Query {
    /// Runs the query to its end and keeps its rows in their partitions, blocking the thread.
    pub(crate) fn store(mut self, in_memory: bool, cancel: &CancellationToken) -> Result<Stored> {
        self.read_caches(Some(cancel))?;
        let column = |(field, column): (usize, &fulmen_plan::Column)| ScanColumn { column: column.clone(), field };
        let columns = self.plan.output().iter().enumerate().map(column).collect();
        let (plan, partitions) = fulmen_planner::with_partition_numbers(self.plan.take(), &self.settings)?;
        let pool = fulmen_exec::memory::pool();
        let mut writer = RowStoreWriter::new(to_schema(&plan.output()), in_memory.then_some(&pool));
        let mut batches = Self { plan, cache: Default::default(), ..self }.start(cancel)?;
        while let Some(batch) = Handle::current().block_on(batches.try_next())? {
            writer.push(&batch)?;
        }
        Ok(Stored { store: writer.finish().into(), columns, origin: StoredOrigin::Computed { partitions } })
    }
}

impl Session {
    /// Calls `create` unless the DataFrame has created its table before.
    pub fn create_once(
        &self,
        plan_id: Option<i64>,
        table: &[String],
        create: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let key = plan_id.map(|id| (id, table.to_vec()));
        if !key.as_ref().is_some_and(|key| self.held.creators.lock().contains(key)) {
            create()?;
            self.held.creators.lock().extend(key);
        }
        Ok(())
    }

    /// Runs the query and holds its rows under `id`.
    pub fn checkpoint(&self, id: String, query: Query, in_memory: bool, cancel: &CancellationToken) -> Result<()> {
        let plan = Node::Stored(query.store(in_memory, cancel)?).into();
        self.held.checkpoints.lock().insert(id, plan);
        Ok(())
    }

    pub fn checkpointed(&self, id: &str) -> Option<Plan> {
        self.held.checkpoints.lock().get(id).cloned()
    }

    pub fn drop_checkpoint(&self, id: &str) {
        self.held.checkpoints.lock().remove(id);
    }

    /// What `make` gives, or gave lately for the same key.
    pub fn remember(&self, key: u64, make: impl FnOnce() -> Result<Plan>) -> Result<Plan> {
        let known = self.held.remembered.lock().iter().find(|(known, _)| *known == key).map(|(_, plan)| plan.clone());
        let plan = known.map_or_else(make, Ok)?;
        let mut remembered = self.held.remembered.lock();
        remembered.retain(|(known, _)| *known != key);
        remembered.truncate(MAX_REMEMBERED - 1);
        remembered.push_front((key, plan.clone()));
        Ok(plan)
    }

    /// The rows of a small query that decides a DataFrame's columns, and so is needed whenever that is analyzed.
    pub fn remembered_rows(&self, query: Query, cancel: &CancellationToken) -> Result<Vec<Vec<fulmen_plan::Value>>> {
        let plan =
            self.remember(hash_of(query.fingerprint()), || Ok(crate::values(&query.fields(), query.rows(cancel)?)))?;
        Ok(if let Node::Values { rows, .. } = plan.node { rows.to_vec() } else { Vec::new() })
    }
}
