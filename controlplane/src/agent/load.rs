//! Tells the leader how busy a master and its workers are, for autoscaling and idle limits, and which of them hang.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fulmen_common::Settings;
use fulmen_common::settings::PEER_TIMEOUT;
use fulmen_dataproc::nodes::Load;
use fulmen_net::Peers;
use fulmen_proto::cluster::cluster_status_client::ClusterStatusClient;
use fulmen_proto::cluster::{DescribeRequest, Description};
use tokio::time::{sleep, timeout};

use super::process::Task;
use crate::nodes::now_millis;

const INTERVAL: Duration = Duration::from_millis(500);
/// Two readings of one moment differ by the time that the calls took, which is no news.
const JITTER_MILLIS: u64 = 250;
/// A node is replaced when it has been silent this many times as long as its peers wait for it.
const HUNG_TIMEOUTS: u32 = 6;

impl Task {
    /// Returns only if the master hangs, or cannot be asked.
    pub async fn report_load(&self, scheduler: &str) -> Result<Infallible> {
        let peers = match &self.setup.certificates {
            Some(pem) => Peers::from_pem(&pem.authority, &pem.cluster_certificate, &pem.cluster_key)?,
            None => Peers::default(),
        };
        let mut client = ClusterStatusClient::new(peers.endpoint(scheduler)?.connect_lazy());
        let mut settings = Settings::default();
        self.workload()
            .properties
            .get(PEER_TIMEOUT.key)
            .map(|value| settings.set(PEER_TIMEOUT.key, value))
            .transpose()?;
        let (scales, patience) =
            (self.workload().autoscaling.is_some(), settings.duration(&PEER_TIMEOUT) * HUNG_TIMEOUTS);
        let (mut last_seen, mut silence) = (BTreeMap::new(), Duration::ZERO);
        loop {
            sleep(INTERVAL).await;
            let asked = Instant::now();
            let Ok(Ok(description)) = timeout(patience / 2, client.describe(DescribeRequest {})).await else {
                // One call never decides it, since this process may be the one that was held up.
                silence += INTERVAL + asked.elapsed().min(patience / 2);
                ensure!(silence < patience, "it has not answered for {} seconds", patience.as_secs());
                continue;
            };
            let (description, now) = (description.into_inner(), now_millis());
            silence = Duration::ZERO;
            last_seen.extend(description.executors.iter().map(|worker| (worker.name.clone(), now)));
            let mut workers_lost_since_millis = last_seen.clone();
            workers_lost_since_millis.retain(|_, seen| now - *seen > patience.as_millis() as i64);
            self.agent.report(&self.process.id, |report| {
                let load = load_of(description, &report.load.take().unwrap_or_default(), scales);
                report.load = Some(Load { workers_lost_since_millis, ..load });
            });
        }
    }
}

/// Each change is a write to the store, so this has moments instead of ages, and nothing that is not used.
fn load_of(description: Description, before: &Load, scales: bool) -> Load {
    let now = now_millis();
    let since = |idle_millis: u64, before: Option<i64>| {
        let moment = now - idle_millis as i64;
        (idle_millis > 0).then(|| before.filter(|before| before.abs_diff(moment) <= JITTER_MILLIS).unwrap_or(moment))
    };
    let idle_since_millis = since(description.idle_millis, before.idle_since_millis);
    if !scales {
        return Load { idle_since_millis, ..Load::default() };
    }
    let unneeded = description.executors.into_iter().filter(|worker| worker.shuffle_outputs == 0);
    let idle = unneeded.filter_map(|worker| {
        let moment = since(worker.idle_millis, before.workers_idle_since_millis.get(&worker.name).copied())?;
        Some((worker.name, moment))
    });
    Load {
        waiting_tasks: description.waiting_tasks,
        running_tasks: description.running_tasks,
        idle_since_millis,
        workers_idle_since_millis: idle.collect(),
        ..Load::default()
    }
}
