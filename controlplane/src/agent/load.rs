//! Tells the leader how busy a master and its workers are, for autoscaling and idle limits.

use std::time::Duration;

use anyhow::Result;
use fulmen_dataproc::nodes::Load;
use fulmen_net::Peers;
use fulmen_proto::cluster::cluster_status_client::ClusterStatusClient;
use fulmen_proto::cluster::{DescribeRequest, Description};

use super::process::Task;
use crate::nodes::now_millis;

const INTERVAL: Duration = Duration::from_millis(500);
/// Two readings of one moment differ by the time that the calls took, which is no news.
const JITTER_MILLIS: u64 = 250;

impl Task {
    pub async fn report_load(&self, scheduler: &str) -> Result<()> {
        let peers = match &self.setup.certificates {
            Some(pem) => Peers::from_pem(&pem.authority, &pem.cluster_certificate, &pem.cluster_key)?,
            None => Peers::default(),
        };
        let mut client = ClusterStatusClient::new(peers.endpoint(scheduler)?.connect_lazy());
        let scales = self.workload().autoscaling.is_some();
        loop {
            tokio::time::sleep(INTERVAL).await;
            if let Ok(description) = client.describe(DescribeRequest {}).await {
                self.agent.report(&self.process.id, |report| {
                    report.load =
                        Some(load_of(description.into_inner(), &report.load.take().unwrap_or_default(), scales));
                });
            }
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
    }
}
