//! A session is a master and its workers, for as long as clients use them.

use fulmen_dataproc::nodes::Exit;
use fulmen_dataproc::records::{Driver, SessionRecord, Workload};
use fulmen_dataproc::v1::session::State;

use super::Reconciled;
use super::group::{Group, millis};
use super::nodes::Health;
use super::serverless::show_profile;
use crate::Result;
use crate::nodes::{driver_at, ready_master, report};
use crate::state::Resource;

const ENDPOINT: &str = "Spark Connect Server";

impl Reconciled for SessionRecord {
    fn is_at_rest(&self) -> bool {
        matches!(self.state(), State::Terminated | State::Failed)
    }

    async fn reconcile(&mut self, group: &mut Group<'_>) -> Result<()> {
        let workload = self.workload.clone().unwrap_or_default();
        if self.state() != State::Terminating && group.record.outcome.is_none() {
            return serve(self, group, &workload);
        }
        if !group.wind_down(&workload).await? {
            return Ok(());
        }
        if self.deleting {
            group.leader.plane.objects.delete_folder(&workload.folder_uri).await?;
        }
        let reason = self.session.as_ref().map(|session| session.state_message.clone()).unwrap_or_default();
        match &group.record.outcome {
            Some(exit) if self.state() != State::Terminating => self.set_state(State::Failed, &exit.failure),
            _ => self.set_state(State::Terminated, &reason),
        }
        self.driver = None;
        let session = self.session.get_or_insert_default();
        let archive =
            if session.state() == State::Failed { group.diagnose(&workload, session).await } else { String::new() };
        let info = session.runtime_info.get_or_insert_default();
        info.diagnostic_output_uri = archive;
        info.endpoints.remove(ENDPOINT);
        show_profile(info, &workload);
        Ok(())
    }
}

fn serve(record: &mut SessionRecord, group: &mut Group<'_>, workload: &Workload) -> Result<()> {
    let health = group.keep_nodes(group.setup(workload, None, &record.traceparent))?;
    group.show_grants(record);
    let master = ready_master(&group.record).zip(group.record.setup.as_ref());
    let driver = master.map(|(master, setup)| driver_at(&report(master).connect_address, setup));
    match (record.state(), health) {
        (State::Creating, Health::Whole) => record.set_state(State::Active, ""),
        (state, Health::Failed(reason)) if state == State::Creating || driver.is_none() => {
            group.record.outcome = Some(Exit { failure: format!("The session's nodes did not start: {reason}") });
        }
        (State::Active, _) if driver.is_none() && record.driver.is_some() => {
            let cause = &group.record.last_failure;
            record.set_state(
                State::Active,
                &format!("The master was replaced, and its views and settings are lost: {cause}"),
            );
        }
        _ => {}
    }
    let session = record.session.get_or_insert_default();
    let endpoints = &mut session.runtime_info.get_or_insert_default().endpoints;
    endpoints.extend(driver.iter().map(|driver| (ENDPOINT.to_owned(), endpoint(driver, &group.leader.plane.grpc_url))));
    record.driver = driver;

    if group.has_passed(workload.ttl_seconds, session.create_time.as_ref().map_or(group.now, millis)) {
        record.set_state(State::Terminating, "The session has outlived its TTL.");
    } else if group.idle_since().is_some_and(|since| group.has_passed(workload.idle_ttl_seconds, since)) {
        record.set_state(State::Terminating, "The session has been idle for longer than its idle TTL.");
    }
    Ok(())
}

/// Users do not have a master's token, so they reach one that asks for it through the control plane.
fn endpoint(driver: &Driver, control_plane: &str) -> String {
    let url = if driver.token.is_empty() { &driver.url } else { control_plane };
    // Google's clients look for the bridge on the same host, under a name that a certificate can have.
    format!("sc://{}", url.split_once("://").map_or(url, |(_, address)| address).replace("127.0.0.1:", "localhost:"))
}
