//! Chooses the agents for a group's nodes, and scales what the nodes ask for to those hosts.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};

use fulmen_dataproc::nodes::{AgentRecord, Process, Role, Wish};
use fulmen_dataproc::records::Shape;
use itertools::Itertools;

use super::group::Group;
use crate::nodes::{now_millis, serves};

/// The share of a host's memory for the pools of one group's nodes.
const MEMORY_PERCENT: u64 = 70;
const LEAST_MEMORY_BYTES: u64 = 64 << 20;
/// One group has at most one worker for each of a host's cores, or this many on a smaller host.
const WORKERS_ON_ANY_HOST: u32 = 8;

pub(super) fn is_loopback(agent: &AgentRecord) -> bool {
    agent.host.parse::<IpAddr>().is_ok_and(|host| host.is_loopback())
}

pub(super) fn room(agent: &AgentRecord) -> u32 {
    agent.cores.max(WORKERS_ON_ANY_HOST)
}

impl Group<'_> {
    fn available(&self) -> impl Iterator<Item = &AgentRecord> {
        self.agents.iter().filter(|agent| !agent.leaving && serves(agent, &self.id.project))
    }

    /// Registered agents come before the control plane's own hosts. Among equals, each has its turn.
    pub fn agent_for_master(&self, needs_spark_home: bool) -> Option<AgentRecord> {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        let able = self.available().filter(|agent| agent.runs_masters && (agent.has_spark_home || !needs_spark_home));
        let best = able.min_set_by_key(|agent| {
            (self.agents_for_workers(agent).is_empty(), self.rank(agent), !agent.has_spark_home)
        });
        best.get(TURN.fetch_add(1, Ordering::Relaxed) % best.len().max(1)).copied().cloned()
    }

    /// Those whose nodes and the master can reach each other.
    pub fn agents_for_workers(&self, master: &AgentRecord) -> Vec<AgentRecord> {
        let reaches = |agent: &AgentRecord| match is_loopback(master) {
            true => is_loopback(agent) && agent.host_name == master.host_name,
            false => !is_loopback(agent),
        };
        let able = self.available().filter(|agent| agent.runs_workers && reaches(agent));
        able.min_set_by_key(|agent| self.rank(agent)).into_iter().cloned().collect()
    }

    fn rank(&self, agent: &AgentRecord) -> (bool, bool) {
        (agent.is_built_in, agent.id != self.leader.own_agent)
    }
}

/// How many of `workers` fall to `agent`, when they are spread over `agents` by their room.
pub(super) fn share(agent: &AgentRecord, agents: &[AgentRecord], workers: u32) -> u32 {
    if !agents.iter().any(|other| other.id == agent.id) {
        return 0;
    }
    let all_room: u64 = agents.iter().map(|agent| u64::from(room(agent))).sum();
    (u64::from(workers) * u64::from(room(agent))).div_ceil(all_room).min(room(agent).into()) as u32
}

/// A node on a host that has `workers` of its group, and perhaps the master. A master idles while its workers run
/// stages and they idle while it runs a query alone, so it has the same cores as they.
pub(super) fn node(
    name: String,
    role: Role,
    asked: Shape,
    agent: &AgentRecord,
    workers: u32,
    has_master: bool,
) -> Process {
    let cores = if role == Role::Master { agent.cores } else { agent.cores / workers.max(1) };
    let memory = agent.memory_bytes / 100 * MEMORY_PERCENT / u64::from(workers + u32::from(has_master)).max(1);
    Process {
        id: uuid::Uuid::new_v4().to_string(),
        name,
        role: role.into(),
        wish: Wish::Run.into(),
        created_millis: now_millis(),
        agent: agent.id.clone(),
        is_agent_built_in: agent.is_built_in,
        cores: cores.min(asked.cores).max(1),
        memory_bytes: memory.max(LEAST_MEMORY_BYTES).min(asked.memory_bytes).max(1 << 20),
        ..Process::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_gets_what_it_asks_for_or_its_share_of_the_host() {
        let asked = Shape { cores: 4, memory_bytes: 8_000_000_000, ..Shape::default() };
        let granted = |cores, memory_bytes, workers| {
            let agents = [AgentRecord { cores, memory_bytes, ..AgentRecord::default() }];
            let node = node(String::new(), Role::Worker, asked, &agents[0], share(&agents[0], &agents, workers), true);
            (node.cores, node.memory_bytes)
        };
        assert_eq!(granted(64, 256_000_000_000, 2), (4, 8_000_000_000));
        assert_eq!(granted(4, 9_000_000_000, 2), (2, 2_100_000_000));
        assert_eq!(granted(2, 9_000_000_000, 2000), (1, 700_000_000));
    }
}
