//! A job is one process beside its cluster's master. It gets another only if it has asked to be restarted.

use fulmen_dataproc::nodes::{Exit, GroupRecord, Process, Setup};
use fulmen_dataproc::records::{ClusterRecord, JobRecord};
use fulmen_dataproc::v1::JobScheduling;
use fulmen_dataproc::v1::cluster_status::State as ClusterState;
use fulmen_dataproc::v1::job_status::State;

use super::Reconciled;
use super::group::Group;
use crate::Result;
use crate::nodes::{GROUPS, RUN_ON, ready_master, report};
use crate::state::Resource;

const HOUR_MILLIS: i64 = 3_600_000;
const RESTART_PAUSE_MILLIS: i64 = 250;

impl Reconciled for JobRecord {
    fn is_at_rest(&self) -> bool {
        matches!(self.state(), State::Done | State::Error | State::Cancelled)
    }

    async fn reconcile(&mut self, group: &mut Group<'_>) -> Result<()> {
        let placement = self.job.as_ref().and_then(|job| job.placement.clone()).unwrap_or_default();
        let cluster_id = group.id.sibling(&placement.cluster_name);
        let cluster = group.leader.state.get::<ClusterRecord>(&cluster_id).await?;
        let cluster_state =
            cluster.filter(|cluster| cluster.uuid() == placement.cluster_uuid).map(|cluster| cluster.state());
        let closure = match cluster_state {
            None | Some(ClusterState::Deleting) => Some("its cluster was deleted"),
            Some(ClusterState::Stopping | ClusterState::Stopped) => Some("its cluster was stopped"),
            Some(ClusterState::Error) => Some("its cluster did not start"),
            _ => None,
        };
        let nodes_key = format!("{GROUPS}{}", cluster_id.key::<ClusterRecord>());
        let nodes = group.leader.state.read::<GroupRecord>(&nodes_key).await?.0.unwrap_or_default();
        group.record.cluster_uuid = placement.cluster_uuid;

        let is_cancelled = matches!(self.state(), State::CancelPending | State::CancelStarted);
        if !is_cancelled && closure.is_none() {
            group.release_job(ready_master(&nodes));
        }
        let Some(process) = group.job().cloned() else {
            return match closure {
                _ if is_cancelled => end(self, group, State::Cancelled, "").await,
                Some(reason) => end(self, group, State::Error, &format!("The job did not run: {reason}")).await,
                None => start(self, group, &nodes).await,
            };
        };
        let note = show_engine(self, &process);
        let Some(exit) = &report(&process).exit else {
            let has_master = ready_master(&nodes).is_some_and(|master| master.id == process.master);
            let interruption = closure.or((!has_master).then_some("its cluster's master was lost"));
            if is_cancelled || interruption.is_some() {
                group.record.outcome.get_or_insert(Exit { failure: interruption.unwrap_or("it was cancelled").into() });
                group.stop_all();
            }
            if !is_cancelled {
                self.set_state(if report(&process).ready { State::Running } else { State::SetupDone }, &note);
            }
            return Ok(());
        };
        // A job that was told to stop has not done its work, whatever its status says.
        let failure = group.record.outcome.as_ref().unwrap_or(exit).failure.clone();
        if report(&process).ready && self.state() == State::SetupDone {
            self.set_state(State::Running, &note);
        }
        if failure.is_empty() {
            end(self, group, State::Done, &note).await
        } else if is_cancelled {
            end(self, group, State::Cancelled, "").await
        } else if closure.is_none() && may_restart(&scheduling(self), &group.record.failed_attempts_millis, group.now) {
            self.set_state(State::AttemptFailure, &format!("An attempt failed: {failure}"));
            let record = &mut group.record;
            record.failed_attempts_millis.push(group.now);
            record.retry_millis = group.now + RESTART_PAUSE_MILLIS * record.failed_attempts_millis.len().min(40) as i64;
            (record.processes, record.outcome) = (Vec::new(), None);
            Ok(())
        } else {
            let failure = closure.map_or(failure, str::to_owned);
            end(self, group, State::Error, &format!("The job's driver failed: {failure}")).await
        }
    }
}

async fn start(job: &mut JobRecord, group: &mut Group<'_>, nodes: &GroupRecord) -> Result<()> {
    // Its cluster replaces such a master once it has no jobs.
    let is_current = !group.has_stale_storage(nodes.setup.as_ref());
    let Some((master, shared)) = ready_master(nodes).zip(nodes.setup.as_ref()) else {
        if group.has_waited_too_long() {
            return end(job, group, State::Error, "The job did not run: its cluster has no master").await;
        }
        return Ok(());
    };
    group.record.short_since_millis = None;
    if !is_current {
        job.set_state(job.state(), "The control plane's address has changed, so the master will be replaced first.");
    } else if group.agent(&master.agent).is_some() && group.has_come(group.record.retry_millis) {
        let workload = job.workload.clone().unwrap_or_default();
        group.record.setup = Some(Setup {
            token: shared.token.clone(),
            certificates: shared.certificates.clone(),
            is_restartable: may_restart(&scheduling(job), &[], group.now),
            ..group.setup(&workload, job.program.as_ref(), &job.traceparent)
        });
        group.start_job(master);
        job.set_state(State::SetupDone, "");
    }
    Ok(())
}

/// Its group goes in the next step. If it went first, a leader that died now would leave a job that never ran.
async fn end(job: &mut JobRecord, group: &Group<'_>, state: State, details: &str) -> Result<()> {
    if let Some(workload) = &job.workload {
        let cluster = job.job.as_ref().and_then(|job| job.placement.as_ref()).map_or("", |placed| &placed.cluster_name);
        group.keep_queries(&group.id.sibling(cluster).key::<ClusterRecord>(), workload).await;
    }
    if let Some(program) = &job.program {
        group.leader.plane.objects.append_output(&program.output_uri, [], true).await?;
    }
    job.set_state(state, details);
    Ok(())
}

fn scheduling(job: &JobRecord) -> JobScheduling {
    job.job.as_ref().and_then(|job| job.scheduling).unwrap_or_default()
}

/// A limit of 0 is none if the other is set.
fn may_restart(limits: &JobScheduling, earlier_failures: &[i64], now: i64) -> bool {
    let allows = |limit: i32, used: usize| limit <= 0 || used < limit as usize;
    let this_hour = earlier_failures.iter().filter(|time| now - **time < HOUR_MILLIS).count();
    (limits.max_failures_per_hour > 0 || limits.max_failures_total > 0)
        && allows(limits.max_failures_per_hour, this_hour)
        && allows(limits.max_failures_total, earlier_failures.len())
}

/// Shows what really runs a job or batch, and returns why, if that is not Fulmen.
pub(super) fn show_engine(resource: &mut impl Resource, job: &Process) -> String {
    match &*report(job).jvm_feature {
        "" => {
            if report(job).ready {
                resource.show("spark.fulmen.ranOn", "fulmen");
            }
            String::new()
        }
        feature => {
            resource.ran_on_apache_spark();
            let verb = if feature == RUN_ON { "sets" } else { "uses" };
            format!("It runs on Apache Spark, not on Fulmen, because it {verb} {feature}.")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restarts_are_limited_by_the_hour_and_in_all() {
        let may = |max_failures_per_hour, max_failures_total, earlier: &[i64]| {
            may_restart(&JobScheduling { max_failures_per_hour, max_failures_total }, earlier, HOUR_MILLIS + 5)
        };
        assert!(!may(0, 0, &[]));
        assert!(may(1, 0, &[]) && may(1, 0, &[0]) && !may(1, 0, &[10]));
        assert!(may(0, 2, &[10]) && !may(5, 2, &[0, 1]));
    }
}
