//! An agent runs the masters, workers and jobs that the control plane orders, and reports on them.
//!
//! ```text
//! control plane ── link ──► Agent ──► process ── staging, command ──► supervisor ──► fulmen-driver, -executor, submit
//! ```
//!
//! The agent within a control plane and one on another host differ only in the channel that they are given.

mod archives;
mod command;
mod inspect;
mod link;
mod load;
mod output;
mod process;
mod relay;
mod staging;
mod supervisor;

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use fulmen_dataproc::nodes::{AgentRecord, Exit, Orders, Report, Start, Wish};
use fulmen_net::Bearer;
use parking_lot::Mutex;
use sysinfo::System;
use tokio::sync::{Semaphore, watch};
use tonic::transport::Channel;

pub use supervisor::{SUPERVISOR, supervise};

/// Further jobs wait, since each may be a Python or a JVM.
const JOBS_PER_CORE: usize = 4;

pub struct AgentConfig {
    /// One for each replica of the control plane.
    pub channels: Vec<Channel>,
    pub bearer: Bearer,
    /// The address on which nodes listen.
    pub host: IpAddr,
    pub runs_masters: bool,
    pub runs_workers: bool,
    /// Holds a folder for each process.
    pub work_dir: PathBuf,
}

pub struct Agent {
    config: AgentConfig,
    spark_home: Option<PathBuf>,
    status: watch::Sender<Status>,
    /// The index of the channel in use, while the agent is registered.
    attached: watch::Sender<Option<usize>>,
    processes: Mutex<HashMap<String, Handle>>,
    job_slots: Semaphore,
}

struct Status {
    record: AgentRecord,
    /// A process is here from its order until it has ended and is no longer ordered.
    reports: BTreeMap<String, Report>,
}

struct Handle {
    wish: watch::Sender<Wish>,
    is_restartable: bool,
}

impl Agent {
    pub fn new(mut config: AgentConfig) -> Result<Arc<Self>> {
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&config.work_dir);
        let absolute = made.and_then(|()| config.work_dir.canonicalize());
        config.work_dir = absolute.with_context(|| format!("cannot make {}", config.work_dir.display()))?;
        fulmen_common::folder::remove_abandoned(&config.work_dir);
        let spark_home = std::env::var_os("SPARK_HOME").and_then(|home| std::path::absolute(home).ok());
        let spark_home = spark_home.filter(|home| home.join("jars").is_dir());
        let cores = std::thread::available_parallelism()?.get();
        let record = AgentRecord {
            id: uuid::Uuid::new_v4().to_string(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            host: config.host.to_string(),
            host_name: System::host_name().unwrap_or_default(),
            cores: cores as u32,
            memory_bytes: host_memory(),
            runs_masters: config.runs_masters,
            runs_workers: config.runs_workers,
            has_spark_home: spark_home.is_some(),
            ..AgentRecord::default()
        };
        Ok(Arc::new(Self {
            config,
            spark_home,
            status: watch::Sender::new(Status { record, reports: BTreeMap::new() }),
            attached: watch::Sender::new(None),
            processes: Mutex::default(),
            job_slots: Semaphore::new(JOBS_PER_CORE * cores.max(2)),
        }))
    }

    pub fn id(&self) -> String {
        self.status.borrow().record.id.clone()
    }

    pub fn is_registered(&self) -> bool {
        self.attached.borrow().is_some()
    }

    /// Waits until it is registered, and gives the index of the channel through which it is.
    pub async fn registered(&self) -> usize {
        self.attached.subscribe().wait_for(Option::is_some).await.ok().and_then(|index| *index).unwrap_or_default()
    }

    /// Takes no more work, and returns when its workers have drained and all else has stopped.
    pub async fn leave(&self) {
        self.status.send_modify(|status| status.record.leaving = true);
        self.processes.lock().values().for_each(|process| process.ask(Wish::Drain));
        let have_ended = |status: &Status| status.reports.values().all(|report| report.exit.is_some());
        let _ = self.status.subscribe().wait_for(have_ended).await;
    }

    fn obey(self: &Arc<Self>, orders: Orders) {
        let mut processes = self.processes.lock();
        for start in orders.starts {
            if let Start { process: Some(process), setup: Some(setup) } = start
                && !processes.contains_key(&process.id)
            {
                let is_leaving = self.status.borrow().record.leaving;
                let (wish, wishes) = watch::channel(if is_leaving { Wish::Stop } else { process.wish() });
                processes.insert(process.id.clone(), Handle { wish, is_restartable: setup.is_restartable });
                self.status.send_modify(|status| drop(status.reports.insert(process.id.clone(), Report::default())));
                tokio::spawn(process::Task { agent: self.clone(), process, setup }.run(wishes));
            }
        }
        processes.retain(|id, process| {
            let wish = orders.wishes.get(id).and_then(|wish| Wish::try_from(*wish).ok());
            process.ask(wish.unwrap_or(Wish::Stop));
            let forget = |status: &mut Status| {
                status.reports.get(id).is_some_and(|report| report.exit.is_some())
                    && status.reports.remove(id).is_some()
            };
            wish.is_some() || !self.status.send_if_modified(forget)
        });
    }

    fn report(&self, id: &str, change: impl FnOnce(&mut Report)) {
        self.status.send_if_modified(|status| {
            status.reports.get_mut(id).is_some_and(|report| {
                let before = report.clone();
                change(report);
                *report != before
            })
        });
    }

    fn report_exit(&self, id: &str, outcome: Result<()>) {
        let failure = outcome.err().map(|error| format!("{error:#}")).unwrap_or_default();
        self.report(id, |report| report.exit = Some(Exit { failure }));
    }
}

impl Handle {
    /// What has been asked to end is never asked to go on.
    fn ask(&self, wish: Wish) {
        self.wish.send_if_modified(|current| wish > *current && std::mem::replace(current, wish) != wish);
    }
}

fn host_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory())
}
