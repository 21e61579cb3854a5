//! Runs one task: its fragment of the plan, from shuffle readers into a shuffle writer.

use std::sync::Arc;

use fulmen_common::settings::EXECUTOR_MEMORY;
use fulmen_common::{Result, Settings};
use fulmen_exec::QueryContext;
use fulmen_plan::OrFulmen;
use fulmen_planner::stages::Task;
use fulmen_proto::cluster::{NodeProfile, Written};
use fulmen_shuffle::{Blame, Fetcher, MapOutput, Store, Writer, reader};
use futures::TryStreamExt;
use tokio_util::sync::CancellationToken;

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
        cancel: CancellationToken,
        blame: &Blame,
    ) -> Result<(MapOutput, Written)> {
        let Task { plan, inputs, partitioning, settings, profiled } = Task::decode(&task)?;
        let context = Arc::new(QueryContext {
            threads: 1,
            profile: profiled.then(Arc::default),
            cancel,
            python_slots: Arc::new(tokio::sync::Semaphore::new(1)),
            ..QueryContext::new(settings, fulmen_functions::library())
        });
        let inputs = inputs.into_iter().map(|source| reader(job.clone(), source, self.fetcher.clone(), blame.clone()));
        let lowered = fulmen_planner::lower(&plan, &inputs.collect::<Result<Vec<_>>>()?, &context)?;
        let mut writer = Writer::new(&plan.output(), &partitioning, self.store.folder(), &context)?;
        let mut batches = fulmen_planner::execute(lowered, &context)?;
        while let Some(batch) = batches.try_next().await.or_fulmen()? {
            writer.write(batch)?;
            // A stream that is always ready would otherwise never notice that it is cancelled.
            tokio::task::coop::consume_budget().await;
        }
        drop(batches);
        let output = writer.finish()?;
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
        let written = Written { rows: output.rows, bytes: output.bytes(), profile, peak_memory_bytes, spilled_bytes };
        Ok((output, written))
    }
}
