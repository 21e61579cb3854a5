//! The stage scheduler: Ballista's, embedded, with our stages, slots and record of outputs.
//!
//! ```text
//! Cluster::run ─► Job ─► JobGraph ─► Ballista's event loop ─► Ledger ─► executor (ExecutorGrpc)
//!                  ▲                          ▲                             │
//!                  └──── result spool ────────┴──────── Membership ◄────────┘ (one call per executor)
//! ```
//!
//! Ballista's own gRPC service is never exposed; [`membership`] calls it in process.

mod config;
mod envelope;
mod graph;
mod job;
mod ledger;
mod member;
mod membership;
mod outputs;
mod placement;
mod reports;
mod scheduler;
mod status;
mod stores;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use fulmen_common::ErrorKind::Execution;
use fulmen_common::settings::SHUFFLE_COMPRESS;
use fulmen_common::{Condition, Error, Result};
use fulmen_exec::QueryContext;
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::to_datafusion;
use fulmen_planner::record::Run;
use fulmen_planner::stages::{StageRunner, StagedPlan};
use fulmen_proto::cluster::Description;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

pub use config::ClusterConfig;
use scheduler::Scheduler;

const NO_EXECUTORS: Condition = Condition::new("NO_EXECUTORS", "57P03", Execution);
const STAGE_FAILED: Condition = Condition::new("STAGE_FAILED", "58000", Execution);

/// Plans are cloned and encoded by recursion. Only the pages that are touched cost memory.
const STACK_BYTES: usize = 256 << 20;

/// The executors that have joined this driver, and the queries that run on them.
pub struct Cluster {
    scheduler: Arc<Scheduler>,
    address: SocketAddr,
    /// Threads of its own, so that queries which run in the driver delay neither tasks nor pings.
    runtime: Mutex<Option<Runtime>>,
    handle: Handle,
}

impl Cluster {
    /// Listens for executors of this `version`.
    pub async fn start(config: ClusterConfig, version: &'static str) -> Result<Arc<Self>> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("scheduler")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()
            .map_err(Error::internal)?;
        let started = runtime.spawn(async move {
            let listener = config.peers.listen(config.bind).await?;
            let address = listener.address();
            let scheduler = Scheduler::start(config).await?;
            let router = (scheduler.peers.server())
                .add_service(membership::service(scheduler.clone(), version))
                .add_service(status::service(scheduler.clone()))
                .add_service(stores::service(scheduler.ledger.clone()))
                .add_service(fulmen_telemetry::health());
            tokio::spawn(stores::sweep(scheduler.ledger.clone()));
            tokio::spawn(async {
                if let Err(error) = router.serve_with_incoming(listener.incoming()).await {
                    tracing::error!("The scheduler no longer accepts executors: {error}");
                }
            });
            Ok((scheduler, address))
        });
        match started.await.map_err(Error::internal).flatten() {
            Ok((scheduler, address)) => {
                let handle = runtime.handle().clone();
                Ok(Arc::new(Self { scheduler, address, runtime: Mutex::new(Some(runtime)), handle }))
            }
            Err(error) => {
                runtime.shutdown_background();
                Err(error)
            }
        }
    }

    /// Where executors join.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub async fn describe(&self) -> Description {
        self.scheduler.describe().await
    }

    pub fn executors(&self) -> usize {
        self.scheduler.ledger.size().borrow().executors
    }

    pub async fn wait_for_executors(&self, count: usize) {
        // The sender lives as long as `self`.
        let _ = self.scheduler.ledger.size().wait_for(|size| size.executors >= count).await;
    }

    /// Keeps the log quiet about executors that are stopped on purpose.
    pub fn expect_departures(&self) {
        self.scheduler.is_closing.store(true, Ordering::Relaxed);
    }

    /// Fails the running queries and hangs up on the executors.
    pub fn shutdown(&self) {
        if let Some(runtime) = self.runtime.lock().take() {
            runtime.shutdown_background();
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.shutdown();
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("address", &self.address).finish_non_exhaustive()
    }
}

impl StageRunner for Cluster {
    fn cores(&self) -> usize {
        self.scheduler.ledger.size().borrow().cores
    }

    fn run(
        &self,
        plan: Arc<StagedPlan>,
        context: &Arc<QueryContext>,
        record: &Arc<Run>,
    ) -> Result<SendableRecordBatchStream> {
        let schema = to_schema(&plan.columns);
        let cancel = context.cancel.child_token();
        let mut context = QueryContext::clone(context);
        // Without a network, compressing costs more time than it saves.
        if self.address.ip().is_loopback() && !context.settings.iter().any(|(key, _)| key == SHUFFLE_COMPRESS.key) {
            context.settings.set(SHUFFLE_COMPRESS.key, "false")?;
        }
        let running =
            self.handle.spawn(self.scheduler.clone().run(plan, context.into(), record.clone(), cancel.clone()));
        let (cancel_on_drop, output) = (cancel.drop_guard(), schema.clone());
        let batches = stream::once(async move {
            let _cancel_on_drop = cancel_on_drop;
            let parts = running.await.map_err(|error| match error.try_into_panic() {
                Ok(payload) => Error::from_panic(&*payload),
                Err(_) => STAGE_FAILED.error("The driver is shutting down."),
            })??;
            Ok::<_, Error>(stream::iter(parts.into_iter().flat_map(move |part| part.into_batches(output.clone()))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches.try_flatten().map_err(to_datafusion).boxed())))
    }
}
