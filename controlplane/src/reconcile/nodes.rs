//! Keeps a master and its workers running.

use fulmen_dataproc::nodes::{AgentRecord, Certificates, Process, Role, Setup, Wish};
use fulmen_dataproc::records::Workload;
use fulmen_net::Token;
use itertools::Itertools;
use tonic::Status;

use super::group::Group;
use super::placement::{is_loopback, node, room, share};
use crate::Result;
use crate::nodes::{NO_SPARK_HOME, needs_spark_home, ready_master, report};
use crate::state::Resource;

const MAX_FAILED_STARTS: u32 = 3;
const PATIENCE_SECONDS: u64 = 120;
/// They last as long as their master may.
const CERTIFICATE_DAYS: u32 = 3650;

pub(super) enum Health {
    Whole,
    /// What it waits for.
    Short(String),
    /// Why waiting is of no more use. It goes on trying all the same.
    Failed(String),
}

impl Group<'_> {
    /// `setup` is for the next master, if one is needed.
    pub fn keep_nodes(&mut self, setup: Setup) -> Result<Health> {
        let workload = setup.workload.clone().unwrap_or_default();
        let master = self.wanted(Role::Master).next().cloned();
        let agents = self.agents.clone();
        let is_leaving = |process: &Process| agents.iter().any(|agent| agent.id == process.agent && agent.leaving);
        self.ask(Wish::Drain, |process| process.role() == Role::Worker && is_leaving(process));
        let is_stranded = |worker: &Process| master.as_ref().is_none_or(|master| master.id != worker.master);
        self.ask(Wish::Stop, |process| process.role() == Role::Worker && is_stranded(process));

        let lack = match master {
            None => Some(self.start_master(setup, &workload)?),
            Some(master) if report(&master).ready => self.keep_workers(&master, &workload),
            Some(_) => Some("the master is starting".into()),
        };
        let Some(lack) = lack else {
            (self.record.failed_starts, self.record.short_since_millis) = (0, None);
            return Ok(Health::Whole);
        };
        Ok(if self.record.failed_starts >= MAX_FAILED_STARTS {
            Health::Failed(self.record.last_failure.clone())
        } else if self.has_waited_too_long() {
            Health::Failed(format!("after {PATIENCE_SECONDS} seconds, {lack}"))
        } else {
            Health::Short(lack)
        })
    }

    /// The time without a leader does not count.
    pub fn has_waited_too_long(&mut self) -> bool {
        let since = *self.record.short_since_millis.get_or_insert(self.now);
        self.has_passed(PATIENCE_SECONDS, since.max(self.leader.elected_millis))
    }

    fn start_master(&mut self, mut setup: Setup, workload: &Workload) -> Result<String> {
        let needs_spark = setup.program.as_ref().is_some_and(|program| needs_spark_home(program, workload));
        let Some(agent) = self.agent_for_master(needs_spark) else {
            return Ok(if needs_spark { NO_SPARK_HOME } else { "no node agent runs masters for this project" }.into());
        };
        if self.record.processes.iter().any(|process| process.role() == Role::Master)
            || !self.has_come(self.record.retry_millis)
        {
            return Ok("the master is being replaced".into());
        }
        // Where there are roles, not everyone on the host may run code.
        if self.leader.plane.access.has_tokens || !is_loopback(&agent) {
            setup.token = Token::generate().expose().to_owned();
        }
        if !is_loopback(&agent) {
            let made = fulmen_net::Certificates::generate(std::slice::from_ref(&agent.host), CERTIFICATE_DAYS);
            let made = made.map_err(|error| Status::internal(error.to_string()))?;
            setup.certificates = Some(Certificates {
                authority: made.authority,
                server_certificate: made.server_certificate,
                server_key: made.server_key,
                cluster_certificate: made.cluster_certificate,
                cluster_key: made.cluster_key,
            });
        }
        let workers = share(&agent, &self.agents_for_workers(&agent), workload.executors);
        let (name, shape) = (format!("{}-m", self.id.name), workload.driver.unwrap_or_default());
        self.record.processes.push(node(name, Role::Master, shape, &agent, workers, true));
        (self.record.setup, self.record.scaled_workers) = (Some(setup), None);
        Ok("the master is starting".into())
    }

    /// What is lacking, if anything.
    fn keep_workers(&mut self, master: &Process, workload: &Workload) -> Option<String> {
        let Some(home) = self.agent(&master.agent) else { return Some("the master's node agent is away".into()) };
        let agents = self.agents_for_workers(home);
        if let Some(load) = &report(master).load {
            // The name may have been an earlier worker's.
            let is_lost =
                |worker: &Process| load.workers_lost_since_millis.get(&worker.name) > Some(&worker.created_millis);
            self.ask(Wish::Stop, |process| process.role() == Role::Worker && is_lost(process));
        }
        let asked = self.autoscale(master, workload);
        let surplus: Vec<_> = self.wanted(Role::Worker).skip(asked as usize).map(|worker| worker.id.clone()).collect();
        self.ask(Wish::Drain, |process| surplus.contains(&process.id));
        while self.wanted(Role::Worker).count() < asked as usize {
            let on = |agent: &AgentRecord| {
                self.wanted(Role::Worker).filter(|worker| worker.agent == agent.id).count() as u32
            };
            let free = agents.iter().filter(|agent| on(agent) < room(agent));
            let Some(agent) = free.min_by_key(|agent| on(agent) * 1024 / room(agent)) else { break };
            if !self.has_come(self.record.retry_millis) {
                return Some("a worker is being replaced".into());
            }
            let mut names = (0..).map(|number| format!("{}-w-{number}", self.id.name));
            let name = names.find(|name| self.record.processes.iter().all(|process| process.name != *name))?;
            let (shape, workers) = (workload.executor.unwrap_or_default(), share(agent, &agents, asked));
            self.record.processes.push(Process {
                master: master.id.clone(),
                master_address: report(master).scheduler_address.clone(),
                ..node(name, Role::Worker, shape, agent, workers, agent.id == master.agent)
            });
        }
        if asked > 0 && self.wanted(Role::Worker).next().is_none() {
            return Some("no node agent that runs workers for this project can reach the master".into());
        }
        let mut workers = self.record.processes.iter().filter(|process| process.role() == Role::Worker);
        workers.find_map(|worker| match (worker.wish(), report(worker).ready) {
            (Wish::Run, true) => None,
            (Wish::Run, false) => Some(format!("the worker {} is starting", worker.name)),
            _ => Some(format!("the worker {} is draining", worker.name)),
        })
    }

    /// Beside what was asked for, `describe` shows what the hosts have granted: of workers, the least.
    pub fn show_grants(&self, resource: &mut impl Resource) {
        if ready_master(&self.record).is_none() {
            return;
        }
        for (role, name) in [(Role::Master, "driver"), (Role::Worker, "executor")] {
            let least = |size: fn(&Process) -> u64| self.wanted(role).map(size).min();
            if let Some((cores, memory)) = least(|node| node.cores.into()).zip(least(|node| node.memory_bytes)) {
                resource.show(&format!("spark.fulmen.granted.{name}.cores"), &cores.to_string());
                resource.show(&format!("spark.fulmen.granted.{name}.memory"), &format!("{}m", memory >> 20));
            }
        }
        resource.show("spark.fulmen.granted.executor.instances", &self.ready_names(Role::Worker).len().to_string());
    }

    pub fn ready_names(&self, role: Role) -> Vec<String> {
        let names = self.wanted(role).filter(|node| report(node).ready).map(|node| node.name.clone());
        names.sorted_by_key(|name| (name.len(), name.clone())).collect()
    }

    /// Since when nobody has used the master.
    pub fn idle_since(&self) -> Option<i64> {
        report(ready_master(&self.record)?).load.as_ref()?.idle_since_millis
    }

    /// The master reads `gs://` from a replica that has led before, and may be dead.
    pub fn has_stale_storage(&self, setup: Option<&Setup>) -> bool {
        let uses_ours = |setup: &&Setup| setup.workload.as_ref().is_some_and(|workload| !workload.own_storage);
        setup.filter(uses_ours).is_some_and(|setup| setup.storage_url != self.leader.plane.http_url)
    }
}
