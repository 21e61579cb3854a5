//! The control plane's side of its node agents, and what both sides know about nodes.

mod diagnostics;
mod service;
mod start;

use std::time::{Duration, SystemTime};

use fulmen_dataproc::nodes::{AgentRecord, GroupRecord, Process, Report, Role, Setup, Wish};
use fulmen_dataproc::records::program::Kind;
use fulmen_dataproc::records::{Driver, Program, Workload};
use tonic::Status;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

pub use self::diagnostics::archive_diagnostics;
pub use self::service::service;
pub use self::start::{Options, start};
use crate::Result;
use crate::access::ANY_PROJECT;
use crate::state::{State, decode};

/// Followed by an agent's id.
pub(crate) const AGENTS: &str = "agents/";
/// Followed by the key of a cluster, job, batch or session.
pub(crate) const GROUPS: &str = "groups/";

/// For how long either side may be silent.
pub(crate) const AGENT_LEASE: Duration = Duration::from_secs(5);
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);

/// The property by which a job chooses `fulmen` or `apacheSpark`, whatever its code seems to need.
pub(crate) const RUN_ON: &str = "spark.fulmen.runOn";
pub(crate) const NO_SPARK_HOME: &str =
    "jar and SparkR jobs need Apache Spark, and SPARK_HOME names none where the master runs";

pub(crate) fn now_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

pub(crate) fn within(folder_uri: &str, name: &str) -> String {
    format!("{}/{name}", folder_uri.trim_end_matches('/'))
}

/// A node's log is kept in the same form as a job's output.
pub(crate) fn log_uri(workload: &Workload, node: &str) -> String {
    within(&workload.folder_uri, &format!("logs/{node}"))
}

pub(crate) fn profile_uri(workload: &Workload) -> Option<String> {
    let name = workload.profile.as_ref()?.replace(|c: char| !c.is_alphanumeric() && c != '-', "_");
    Some(within(&workload.folder_uri, &format!("profile-{name}")))
}

pub(crate) fn warehouse_uri(workload: &Workload) -> String {
    within(&workload.folder_uri, "warehouse")
}

pub(crate) fn report(process: &Process) -> &Report {
    static NONE: std::sync::LazyLock<Report> = std::sync::LazyLock::new(Report::default);
    process.report.as_ref().unwrap_or(&NONE)
}

/// The master that takes work.
pub(crate) fn ready_master(group: &GroupRecord) -> Option<&Process> {
    let serves =
        |process: &&Process| process.wish() == Wish::Run && report(process).ready && report(process).exit.is_none();
    group.processes.iter().filter(|process| process.role() == Role::Master).find(serves)
}

pub(crate) fn driver_at(address: &str, setup: &Setup) -> Driver {
    let ca_pem = setup.certificates.as_ref().map(|pem| pem.authority.clone()).unwrap_or_default();
    let scheme = if ca_pem.is_empty() { "http" } else { "https" };
    Driver { url: format!("{scheme}://{address}"), token: setup.token.clone(), ca_pem }
}

/// The Spark Connect server of the cluster, batch or session under `key`, while it has one.
pub async fn driver_of(state: &State, key: &str) -> Result<Option<Driver>> {
    let group = state.read::<GroupRecord>(&format!("{GROUPS}{key}")).await?.0.unwrap_or_default();
    let found = ready_master(&group).zip(group.setup.as_ref());
    Ok(found.map(|(master, setup)| driver_at(&report(master).connect_address, setup)))
}

/// Calls on it must carry the driver's token, if it has one.
pub fn connect(driver: &Driver) -> Result<Channel> {
    let endpoint = Endpoint::from_shared(driver.url.clone()).and_then(|endpoint| match &*driver.ca_pem {
        "" => Ok(endpoint),
        // The authority vouches for this one master, under that name among others.
        pem => endpoint
            .tls_config(ClientTlsConfig::new().domain_name("localhost").ca_certificate(Certificate::from_pem(pem))),
    });
    let endpoint = endpoint.map_err(|error| Status::internal(fulmen_net::root_cause(&error)))?;
    Ok(endpoint.connect_timeout(AGENT_LEASE).connect_lazy())
}

pub(crate) async fn agents(state: &State) -> Result<Vec<AgentRecord>> {
    state.store.scan(AGENTS, "", usize::MAX).await?.iter().map(decode).collect()
}

pub(crate) fn serves(agent: &AgentRecord, project: &str) -> bool {
    agent.projects.iter().any(|served| served == ANY_PROJECT || served == project)
}

pub(crate) fn needs_spark_home(program: &Program, workload: &Workload) -> bool {
    let is_asked_for = workload.properties.get(RUN_ON).is_some_and(|engine| engine == "apacheSpark");
    matches!(program.kind(), Kind::Jar | Kind::R) || (is_asked_for && program.kind() == Kind::Python)
}

/// Refuses a program that no registered agent could run.
pub async fn check_runnable(state: &State, project: &str, program: &Program, workload: &Workload) -> Result<()> {
    if let Some(value) =
        workload.properties.get(RUN_ON).filter(|value| !["fulmen", "apacheSpark"].contains(&value.as_str()))
    {
        return Err(Status::invalid_argument(format!("{RUN_ON} is '{value}', but must be fulmen or apacheSpark.")));
    }
    let can_run = |agent: &AgentRecord| agent.runs_masters && agent.has_spark_home && serves(agent, project);
    if needs_spark_home(program, workload) && !agents(state).await?.iter().any(can_run) {
        return Err(Status::failed_precondition(format!("The job is refused: {NO_SPARK_HOME}.")));
    }
    Ok(())
}
