//! A batch is a master, its workers and one job, which is never run again.

use fulmen_dataproc::nodes::{Exit, Role, Wish};
use fulmen_dataproc::records::{BatchRecord, Workload};
use fulmen_dataproc::v1::batch::State;

use super::Reconciled;
use super::group::{Group, millis};
use super::job::show_engine;
use super::nodes::Health;
use super::serverless::show_profile;
use crate::Result;
use crate::nodes::{ready_master, report};
use crate::state::Resource;

impl Reconciled for BatchRecord {
    fn is_at_rest(&self) -> bool {
        matches!(self.state(), State::Succeeded | State::Failed | State::Cancelled)
    }

    async fn reconcile(&mut self, group: &mut Group<'_>) -> Result<()> {
        let workload = self.workload.clone().unwrap_or_default();
        let note = group.job().map(|job| show_engine(self, job)).unwrap_or_default();
        if self.state() == State::Pending && group.job().is_some_and(|job| report(job).ready) {
            self.set_state(State::Running, &note);
        }
        if self.state() != State::Cancelling && group.record.outcome.is_none() {
            group.record.outcome = run(self, group, &workload)?;
            let created = self.batch.as_ref().and_then(|batch| batch.create_time.as_ref()).map_or(group.now, millis);
            if group.record.outcome.is_none() && group.has_passed(workload.ttl_seconds, created) {
                self.set_state(State::Cancelling, "The batch has outlived its TTL.");
                return Ok(());
            }
        }
        let outcome = group.record.outcome.clone();
        if (outcome.is_none() && self.state() != State::Cancelling) || !group.wind_down(&workload).await? {
            return Ok(());
        }
        if let Some(program) = &self.program {
            group.leader.plane.objects.append_output(&program.output_uri, [], true).await?;
        }
        let reason = self.batch.as_ref().map(|batch| batch.state_message.clone()).unwrap_or_default();
        match outcome {
            Some(exit) if exit.failure.is_empty() => self.set_state(State::Succeeded, &note),
            Some(exit) => self.set_state(State::Failed, &exit.failure),
            None => self.set_state(State::Cancelled, &reason),
        }
        let batch = self.batch.get_or_insert_default();
        show_profile(batch.runtime_info.get_or_insert_default(), &workload);
        if batch.state() != State::Succeeded {
            let archive = group.diagnose(&workload, batch).await;
            batch.runtime_info.get_or_insert_default().diagnostic_output_uri = archive;
        }
        Ok(())
    }
}

/// How it has ended, if it has.
fn run(batch: &mut BatchRecord, group: &mut Group<'_>, workload: &Workload) -> Result<Option<Exit>> {
    let failed = |failure| Ok(Some(Exit { failure }));
    let master = ready_master(&group.record).cloned();
    group.release_job(master.as_ref());
    if let Some(job) = group.job() {
        match &report(job).exit {
            Some(exit) if exit.failure.is_empty() => return Ok(Some(Exit::default())),
            Some(exit) => return failed(format!("The batch's driver failed: {}", exit.failure)),
            None if report(job).ready && !report(job).jvm_feature.is_empty() => {
                group.ask(Wish::Stop, |process| process.role() != Role::Job);
                return Ok(None);
            }
            None if master.is_none() => return failed(format!("The master was lost: {}", group.record.last_failure)),
            None => {}
        }
    }
    let health = group.keep_nodes(group.setup(workload, batch.program.as_ref(), &batch.traceparent))?;
    group.show_grants(batch);
    match (health, master) {
        _ if group.job().is_some() => {}
        (Health::Failed(reason), _) => return failed(format!("The batch did not start: {reason}")),
        (Health::Whole, Some(master)) => group.start_job(&master),
        _ => {}
    }
    Ok(None)
}
