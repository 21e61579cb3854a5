//! A resource's processes, during one step.

use std::sync::Arc;

use fulmen_dataproc::nodes::{AgentRecord, Exit, GroupRecord, Process, Role, Setup, Wish};
use fulmen_dataproc::records::{Program, Workload};
use prost::Message;

use super::{Leader, Next};
use crate::Result;
use crate::nodes::{AGENT_LEASE, GROUPS, HEARTBEAT, now_millis, report};
use crate::state::Id;
use crate::store::{Revision, Transaction};

/// In this time an agent can turn to another replica. One that cannot has stopped its restartable jobs by then.
const RETURN_MILLIS: i64 = AGENT_LEASE.saturating_add(HEARTBEAT).as_millis() as i64;
const FIRST_RETRY_MILLIS: i64 = 100;
const LONGEST_RETRY_MILLIS: i64 = 30_000;

pub(super) struct Group<'a> {
    pub leader: &'a Leader,
    pub key: &'a str,
    pub id: Id,
    pub agents: Arc<[AgentRecord]>,
    pub now: i64,
    pub record: GroupRecord,
    /// The record is not needed any more.
    pub is_finished: bool,
    /// Nor is the resource's.
    pub removes_resource: bool,
    stored: Option<GroupRecord>,
    revision: Revision,
    due_millis: Option<i64>,
}

impl<'a> Group<'a> {
    /// Without the nodes that have ended.
    pub async fn load(leader: &'a Leader, key: &'a str, uuid: &str) -> Result<Self> {
        let (stored, revision) = leader.state.read::<GroupRecord>(&format!("{GROUPS}{key}")).await?;
        let mut group = Self {
            leader,
            key,
            id: Id::from_key(key),
            agents: leader.agents.lock().clone(),
            now: now_millis(),
            record: stored.clone().unwrap_or_else(|| GroupRecord { uuid: uuid.to_owned(), ..GroupRecord::default() }),
            is_finished: false,
            removes_resource: false,
            stored,
            revision,
            due_millis: None,
        };
        for mut process in std::mem::take(&mut group.record.processes) {
            let is_lost = report(&process).exit.is_none() && group.is_lost(&process);
            if is_lost && process.wish() == Wish::Prepare {
                continue;
            }
            if is_lost {
                process.report.get_or_insert_default().exit = Some(Exit { failure: "its node agent was lost".into() });
            }
            match &report(&process).exit {
                Some(exit) if process.role() != Role::Job => group.note_end(&process, exit, is_lost),
                _ => group.record.processes.push(process),
            }
        }
        Ok(group)
    }

    fn is_lost(&mut self, process: &Process) -> bool {
        if self.agent(&process.agent).is_some() || process.agent == self.leader.own_agent {
            return false;
        }
        let gone = self.leader.gone_millis.lock().get(&process.agent).copied().unwrap_or(self.leader.elected_millis);
        process.is_agent_built_in || self.has_come(gone + RETURN_MILLIS)
    }

    fn note_end(&mut self, node: &Process, exit: &Exit, is_lost: bool) {
        if node.wish() != Wish::Run {
            return;
        }
        let how = if exit.failure.is_empty() { "it was told to stop" } else { &exit.failure };
        self.record.last_failure = format!("the node {} ended: {how}", node.name);
        tracing::warn!("In {}, {}", self.key, self.record.last_failure);
        self.record.failed_starts += u32::from(!is_lost && !report(node).ready);
        let pause = FIRST_RETRY_MILLIS << self.record.failed_starts.min(16);
        self.record.retry_millis = self.now + pause.min(LONGEST_RETRY_MILLIS);
    }

    /// `None` if another writer came first.
    pub async fn save(&self) -> Result<Option<Next>> {
        let (key, mut transaction) = (format!("{GROUPS}{}", self.key), Transaction::default());
        let wanted = (!self.is_finished).then_some(&self.record);
        match wanted {
            Some(record) if wanted != self.stored.as_ref() => transaction.put(&key, record.encode_to_vec()),
            None if self.stored.is_some() => transaction.delete(&key),
            _ => return Ok(Some(self.next())),
        };
        Ok(self.leader.state.commit(transaction.expect(&key, self.revision)).await?.then(|| self.next()))
    }

    fn next(&self) -> Next {
        Next { due_millis: self.due_millis, has_group: !self.is_finished }
    }

    /// If it has not, there will be a step when it does.
    pub fn has_come(&mut self, millis: i64) -> bool {
        if millis > self.now {
            self.due_millis = Some(self.due_millis.map_or(millis, |due| due.min(millis)));
        }
        millis <= self.now
    }

    /// For a limit that is off when it is 0.
    pub fn has_passed(&mut self, seconds: u64, since_millis: i64) -> bool {
        let millis = i64::try_from(seconds.saturating_mul(1000)).unwrap_or(i64::MAX);
        seconds > 0 && self.has_come(since_millis.saturating_add(millis))
    }

    pub fn agent(&self, id: &str) -> Option<&AgentRecord> {
        self.agents.iter().find(|agent| agent.id == id)
    }

    /// Those that have not been asked to end.
    pub fn wanted(&self, role: Role) -> impl Iterator<Item = &Process> {
        self.record.processes.iter().filter(move |process| process.role() == role && process.wish() == Wish::Run)
    }

    pub fn job(&self) -> Option<&Process> {
        self.record.processes.iter().find(|process| process.role() == Role::Job)
    }

    pub fn ask(&mut self, wish: Wish, whom: impl Fn(&Process) -> bool) {
        for process in self.record.processes.iter_mut().filter(|process| whom(process)) {
            process.set_wish(wish.max(process.wish()));
        }
    }

    /// Whether all have ended.
    pub fn stop_all(&mut self) -> bool {
        self.ask(Wish::Stop, |process| report(process).exit.is_none());
        self.record.processes.iter().all(|process| report(process).exit.is_some())
    }

    /// Without the credentials that go with a master.
    pub fn setup(&self, workload: &Workload, program: Option<&Program>, traceparent: &Option<String>) -> Setup {
        let (plane, project, mut workload) = (&self.leader.plane, &self.id.project, workload.clone());
        if !workload.own_storage {
            workload.properties.extend(plane.storage_properties(project));
        }
        Setup {
            project: project.clone(),
            workload: Some(workload),
            program: program.cloned(),
            storage_token: plane.access.workload_token(project),
            storage_url: plane.http_url.clone(),
            traceparent: traceparent.clone(),
            ..Setup::default()
        }
    }

    /// Lets a job that is prepared begin. One that has not begun is taken back if its master is gone.
    pub fn release_job(&mut self, master: Option<&Process>) {
        let has_master = |job: &Process| master.is_some_and(|master| master.id == job.master);
        self.record.processes.retain(|process| process.wish() != Wish::Prepare || has_master(process));
        self.ask(Wish::Run, |process| report(process).prepared);
    }

    /// A job runs beside its master.
    pub fn start_job(&mut self, master: &Process) {
        self.record.processes.push(Process {
            id: uuid::Uuid::new_v4().to_string(),
            name: self.id.name.clone(),
            role: Role::Job.into(),
            master: master.id.clone(),
            master_address: report(master).connect_address.clone(),
            wish: Wish::Prepare.into(),
            report: None,
            ..master.clone()
        });
    }
}

pub(super) fn millis(time: &prost_types::Timestamp) -> i64 {
    time.seconds.saturating_mul(1000).saturating_add(i64::from(time.nanos) / 1_000_000)
}
