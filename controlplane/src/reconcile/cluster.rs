//! A cluster has nodes from its creation or start until it is stopped or deleted.

use fulmen_dataproc::nodes::{GroupRecord, Role};
use fulmen_dataproc::records::{ClusterRecord, JobRecord};
use fulmen_dataproc::v1::LifecycleConfig;
use fulmen_dataproc::v1::cluster_status::{State, Substate};
use fulmen_dataproc::v1::lifecycle_config::{StopTtl, Ttl};
use prost_types::{Duration, Timestamp};

use super::Reconciled;
use super::group::{Group, millis};
use super::nodes::Health;
use crate::Result;
use crate::nodes::{GROUPS, ready_master, report, warehouse_uri};
use crate::state::{Resource, decode, now};

impl Reconciled for ClusterRecord {
    /// Even a stopped one may have a time to be deleted.
    fn is_at_rest(&self) -> bool {
        false
    }

    async fn reconcile(&mut self, group: &mut Group<'_>) -> Result<()> {
        let (state, workload) = (self.state(), self.workload.clone().unwrap_or_default());
        let has_jobs = has_jobs(group).await?;
        if matches!(state, State::Stopping | State::Stopped | State::Deleting | State::Error) {
            group.is_finished = group.stop_all() && !has_jobs;
            match state {
                State::Stopping if group.is_finished => self.set_state(State::Stopped, ""),
                State::Deleting if group.is_finished => {
                    group.leader.plane.objects.delete_folder(&warehouse_uri(&workload)).await?;
                    group.removes_resource = true;
                }
                _ => {}
            }
        } else {
            if state == State::Updating {
                group.record.scaled_workers = None;
            }
            if group.has_stale_storage(group.record.setup.as_ref()) && !has_jobs {
                group.stop_all();
            }
            let health = group.keep_nodes(group.setup(&workload, None, &None))?;
            follow(self, health, &group.record);
            group.show_grants(self);
        }
        let (state, config) = (self.state(), self.cluster.get_or_insert_default().config.get_or_insert_default());
        for (instances, role) in [(&mut config.master_config, Role::Master), (&mut config.worker_config, Role::Worker)]
        {
            instances.iter_mut().for_each(|instances| instances.instance_names = group.ready_names(role));
        }
        if let (Some(primary), Some(secondary)) = (&mut config.worker_config, &mut config.secondary_worker_config) {
            let count = primary.instance_names.len().min(primary.num_instances as usize);
            secondary.instance_names = primary.instance_names.split_off(count);
        }
        if let Some(lifecycle) = &mut config.lifecycle_config
            && let Some((state, reason)) = expiry(lifecycle, state, has_jobs, group)
        {
            self.set_state(state, reason);
        }
        Ok(())
    }
}

fn follow(cluster: &mut ClusterRecord, health: Health, group: &GroupRecord) {
    let is_whole = matches!(health, Health::Whole);
    match (cluster.state(), health) {
        (_, Health::Whole) => cluster.set_state(State::Running, ""),
        (State::Creating | State::Starting, Health::Failed(reason)) => {
            cluster.set_state(State::Error, &format!("The cluster did not start: {reason}"));
        }
        (State::Updating, Health::Failed(reason)) => {
            cluster.set_state(State::ErrorDueToUpdate, &format!("The cluster was not resized: {reason}"));
        }
        (state, Health::Short(lack) | Health::Failed(lack)) => {
            let cause = Some(&group.last_failure).filter(|cause| !cause.is_empty() && **cause != lack);
            let cause = cause.map(|cause| format!(" Earlier, {cause}")).unwrap_or_default();
            cluster.set_state(state, &format!("Waiting: {lack}.{cause}"));
        }
    }
    if let Some(status) = cluster.cluster.as_mut().and_then(|cluster| cluster.status.as_mut()) {
        let is_unhealthy = status.state() == State::Running && !is_whole;
        status.set_substate(if is_unhealthy { Substate::Unhealthy } else { Substate::Unspecified });
    }
}

/// Whether any job of this cluster has a process.
async fn has_jobs(group: &Group<'_>) -> Result<bool> {
    let prefix = format!("{GROUPS}{}", group.id.sibling("").key::<JobRecord>());
    for entry in group.leader.state.store.scan(&prefix, "", usize::MAX).await? {
        let job: GroupRecord = decode(&entry)?;
        if job.cluster_uuid == group.record.uuid && !job.processes.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The state into which an age or idle limit moves the cluster, and why.
fn expiry(
    limits: &mut LifecycleConfig,
    state: State,
    has_jobs: bool,
    group: &mut Group<'_>,
) -> Option<(State, &'static str)> {
    let after = |ttl: Duration| Timestamp { seconds: now().seconds.saturating_add(ttl.seconds), ..now() };
    if let Some(Ttl::AutoDeleteTtl(ttl)) = limits.ttl {
        limits.ttl = Some(Ttl::AutoDeleteTime(after(ttl)));
    }
    if let Some(StopTtl::AutoStopTtl(ttl)) = limits.stop_ttl {
        limits.stop_ttl = Some(StopTtl::AutoStopTime(after(ttl)));
    }
    let load = ready_master(&group.record).and_then(|master| report(master).load.as_ref());
    let is_busy = has_jobs || load.is_some_and(|load| load.idle_since_millis.is_none());
    let is_settled = matches!(state, State::Running | State::Stopped | State::Error | State::ErrorDueToUpdate);
    let idle_since = (is_settled && !is_busy)
        .then(|| limits.idle_start_time.as_ref().map_or(group.now, millis).max(group.idle_since().unwrap_or_default()));
    limits.idle_start_time =
        idle_since.map(|since| Timestamp { seconds: since / 1000, nanos: (since % 1000) as i32 * 1_000_000 });

    let has_idled = |group: &mut Group<'_>, ttl: Option<Duration>| {
        ttl.zip(idle_since).is_some_and(|(ttl, since)| group.has_passed(ttl.seconds.max(0) as u64, since))
    };
    if state == State::Deleting {
        None
    } else if matches!(&limits.ttl, Some(Ttl::AutoDeleteTime(time)) if group.has_come(millis(time))) {
        Some((State::Deleting, "The cluster has reached its greatest age."))
    } else if has_idled(group, limits.idle_delete_ttl) {
        Some((State::Deleting, "The cluster has been idle for too long."))
    } else if state != State::Running {
        None
    } else if matches!(&limits.stop_ttl, Some(StopTtl::AutoStopTime(time)) if group.has_come(millis(time))) {
        // Or it could never be started again.
        limits.stop_ttl = None;
        Some((State::Stopping, "The cluster has reached its time to stop."))
    } else {
        has_idled(group, limits.idle_stop_ttl).then_some((State::Stopping, "The cluster has been idle for too long."))
    }
}
