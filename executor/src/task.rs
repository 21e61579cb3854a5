//! Runs one task: its fragment of the plan, from shuffle readers into a shuffle writer.

use std::sync::Arc;

use fulmen_common::settings::EXECUTOR_MEMORY;
use fulmen_common::{Result, Settings};
use fulmen_exec::QueryContext;
use fulmen_plan::OrFulmen;
use fulmen_plan::compact::shown_bytes;
use fulmen_planner::stages::{Sharing, Task, TaskInput, TaskSizes};
use fulmen_proto::cluster::{NodeProfile, Written};
use fulmen_shuffle::{Blame, Fetcher, MapOutput, Store, Writer, reader};
use futures::TryStreamExt;
use tokio_util::sync::CancellationToken;

use crate::replicas::Replicas;

/// What all the tasks of an executor share.
pub(crate) struct Resources {
    pub store: Arc<Store>,
    fetcher: Arc<Fetcher>,
}

impl Resources {
    pub fn new(settings: &Settings, store: Arc<Store>, fetcher: Arc<Fetcher>) -> Self {
        fulmen_exec::memory::init(settings.number(&EXECUTOR_MEMORY));
        fulmen_exec::spill::init(settings);
        Self { store, fetcher }
    }

    pub async fn run(
        &self,
        job: &Arc<str>,
        task: Vec<u8>,
        sharing: &Sharing,
        replicas: &Replicas,
        cancel: CancellationToken,
        blame: &Blame,
    ) -> Result<(MapOutput, Written)> {
        let mut task = Task::decode(&task)?;
        let context = Arc::new(QueryContext {
            threads: 1,
            profile: task.profiled.then(Arc::default),
            cancel,
            python_slots: Arc::new(tokio::sync::Semaphore::new(1)),
            ..QueryContext::new(task.settings.clone(), fulmen_functions::library())
        });
        let open = |input| match input {
            TaskInput::Shuffle(source) => reader(job.clone(), source, self.fetcher.clone(), blame.clone()),
            TaskInput::Replica(stretch) => Ok(replicas.reader(stretch)),
        };
        let inputs = task.inputs.drain(..).map(open).collect::<Result<Vec<_>>>()?;
        let (shared, _held) = sharing.prepare(&task, &inputs, &context).await?;
        let context = Arc::new(QueryContext { shared: Arc::new(shared), ..Arc::unwrap_or_clone(context) });
        let (lowered, columns) = (fulmen_planner::lower(&task.plan, &inputs, &context)?, task.plan.output());
        let mut writer = Writer::new(&columns, &task.partitioning, self.store.folder(), &context)?;
        let (mut batches, mut column_bytes) = (fulmen_planner::execute(lowered, &context)?, vec![0; columns.len()]);
        while let Some(batch) = batches.try_next().await.or_fulmen()? {
            column_bytes
                .iter_mut()
                .zip(batch.columns())
                .for_each(|(bytes, column)| *bytes += shown_bytes(column) as u64);
            writer.write(batch)?;
            // A stream that is always ready would otherwise never notice that it is cancelled.
            tokio::task::coop::consume_budget().await;
        }
        drop(batches);
        let mut output = writer.finish()?;
        let sizes = TaskSizes::new(&mut output, column_bytes, fulmen_exec::memory::process_pool().limit()).encode()?;
        let nodes = context.profile.iter().flat_map(|profile| profile.snapshot());
        let spills = context.profile.as_ref().map(|profile| profile.spills()).unwrap_or_default();
        let profile = nodes
            .map(|(node, work)| NodeProfile {
                node: node.0,
                rows: work.rows,
                nanos: work.nanos,
                spilled_bytes: spills.get(&node).copied().unwrap_or_default(),
            })
            .collect();
        let (peak_memory_bytes, spilled_bytes) = (context.usage.peak_bytes(), context.usage.spilled_bytes());
        let written =
            Written { rows: output.rows, bytes: output.bytes(), profile, sizes, peak_memory_bytes, spilled_bytes };
        Ok((output, written))
    }
}
