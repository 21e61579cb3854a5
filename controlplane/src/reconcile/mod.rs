//! The leader makes the wanted state real.
//!
//! Each cluster, job, batch and session has a group of processes in the store. A step reads a resource and its group,
//! and writes what should follow. Steps keep nothing between them, so a new leader goes on where the last one died. One
//! runs whenever either record or an agent changes, or a time comes that the last step asked for.

mod autoscale;
mod batch;
mod cluster;
mod group;
mod job;
mod nodes;
mod placement;
mod serverless;
mod session;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fulmen_dataproc::nodes::AgentRecord;
use fulmen_dataproc::records::{BatchRecord, ClusterRecord, JobRecord, SessionRecord};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tonic::Status;

use self::group::Group;
use crate::nodes::{AGENTS, GROUPS, agents, now_millis};
use crate::state::{Id, Record, Resource, State};
use crate::{Plane, Result};

const RETRY: Duration = Duration::from_millis(500);

/// A resource that has processes.
trait Reconciled: Resource + PartialEq {
    /// Whether it needs neither a process nor a timer, and never will again unless it is changed.
    fn is_at_rest(&self) -> bool;

    /// The group is stored first and the resource second, and a leader may die between the two.
    fn reconcile(&mut self, group: &mut Group<'_>) -> impl Future<Output = Result<()>> + Send;
}

struct Leader {
    plane: Arc<Plane>,
    /// Refuses writes once another replica leads.
    state: State,
    /// The id of the agent within this process, if there is one.
    own_agent: String,
    elected_millis: i64,
    agents: Mutex<Arc<[AgentRecord]>>,
    /// When agents that this leader has seen went away.
    gone_millis: Mutex<HashMap<String, i64>>,
}

pub(crate) async fn lead_when_elected(plane: Arc<Plane>, own_agent: String) -> Infallible {
    loop {
        let term = async {
            let leadership = plane.state.campaign(&plane.grpc_url).await?;
            tracing::info!("This replica leads");
            let leader = Arc::new(Leader {
                plane: plane.clone(),
                state: leadership.state.clone(),
                own_agent: own_agent.clone(),
                elected_millis: now_millis(),
                agents: Mutex::default(),
                gone_millis: Mutex::default(),
            });
            tokio::select! {
                failed = leader.run() => failed,
                () = leadership.lost() => Err(Status::aborted("Its lease has run out.")),
            }
        };
        let Err(status): Result<Infallible> = term.await;
        tracing::warn!("This replica does not lead: {}", status.message());
        tokio::time::sleep(RETRY).await;
    }
}

/// The resources that are not at rest, by key.
#[derive(Default)]
struct Agenda(BTreeMap<String, Item>);

#[derive(Default)]
struct Item {
    is_running: bool,
    due_millis: Option<i64>,
}

impl Agenda {
    fn wake(&mut self, key: &str) {
        self.0.entry(key.to_owned()).or_default().due_millis = Some(0);
    }

    fn wake_under(&mut self, prefix: &str) {
        let under = self.0.range_mut(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
        under.for_each(|(_, item)| item.due_millis = Some(0));
    }

    /// Jobs and clusters wait for each other.
    fn note_change(&mut self, key: &str) {
        let region = Id::from_key(key).sibling("");
        match kind_of(key) {
            ClusterRecord::KIND => self.wake_under(&region.key::<JobRecord>()),
            JobRecord::KIND => self.wake_under(&region.key::<ClusterRecord>()),
            BatchRecord::KIND | SessionRecord::KIND => {}
            _ => return,
        }
        self.wake(key);
    }

    fn finish(&mut self, key: &str, next: Next) {
        let Some(item) = self.0.get_mut(key) else { return };
        item.is_running = false;
        item.due_millis = item.due_millis.or(next.due_millis);
        if item.due_millis.is_none() && !next.has_group {
            self.0.remove(key);
        }
    }
}

#[derive(Default)]
struct Next {
    due_millis: Option<i64>,
    has_group: bool,
}

fn kind_of(key: &str) -> &str {
    key.split('/').next().unwrap_or_default()
}

impl Leader {
    async fn run(self: Arc<Self>) -> Result<Infallible> {
        let (mut watch, mut agenda, mut steps) = (self.state.store.watch(""), Agenda::default(), JoinSet::new());
        self.survey(&mut agenda).await?;
        loop {
            let (now, mut pause) = (now_millis(), i64::from(u32::MAX));
            for (key, item) in agenda.0.iter_mut().filter(|(_, item)| !item.is_running) {
                match item.due_millis {
                    Some(due) if due <= now => {
                        *item = Item { is_running: true, due_millis: None };
                        steps.spawn(self.clone().step(key.clone()));
                    }
                    Some(due) => pause = pause.min(due - now),
                    None => {}
                }
            }
            tokio::select! {
                changed = watch.changed() => match changed.as_deref() {
                    None => self.survey(&mut agenda).await?,
                    Some(key) if key.starts_with(AGENTS) => {
                        self.read_agents().await?;
                        agenda.wake_under("");
                    }
                    Some(key) => agenda.note_change(key.strip_prefix(GROUPS).unwrap_or(key)),
                },
                Some(finished) = steps.join_next() => {
                    let (key, next) = finished.map_err(|error| Status::internal(error.to_string()))?;
                    agenda.finish(&key, next);
                }
                () = tokio::time::sleep(Duration::from_millis(pause as u64)) => {}
            }
        }
    }

    async fn survey(&self, agenda: &mut Agenda) -> Result<()> {
        self.read_agents().await?;
        for entry in self.state.store.scan(GROUPS, "", usize::MAX).await? {
            agenda.wake(&entry.key[GROUPS.len()..]);
        }
        self.survey_kind::<ClusterRecord>(agenda).await?;
        self.survey_kind::<JobRecord>(agenda).await?;
        self.survey_kind::<BatchRecord>(agenda).await?;
        self.survey_kind::<SessionRecord>(agenda).await
    }

    async fn survey_kind<R: Reconciled>(&self, agenda: &mut Agenda) -> Result<()> {
        let records = self.state.list::<R>().await?;
        records.iter().filter(|(_, record)| !record.is_at_rest()).for_each(|(id, _)| agenda.wake(&id.key::<R>()));
        Ok(())
    }

    async fn read_agents(&self) -> Result<()> {
        const MEMORY_MILLIS: i64 = 3_600_000;
        let (present, now): (Arc<[_]>, _) = (agents(&self.state).await?.into(), now_millis());
        let (mut agents, mut gone) = (self.agents.lock(), self.gone_millis.lock());
        gone.retain(|_, since| now - *since < MEMORY_MILLIS);
        let have_left = agents.iter().filter(|agent| !present.iter().any(|still| still.id == agent.id));
        gone.extend(have_left.map(|agent| (agent.id.clone(), now)));
        *agents = present;
        Ok(())
    }

    async fn step(self: Arc<Self>, key: String) -> (String, Next) {
        let next = match kind_of(&key) {
            ClusterRecord::KIND => self.step_of::<ClusterRecord>(&key).await,
            JobRecord::KIND => self.step_of::<JobRecord>(&key).await,
            BatchRecord::KIND => self.step_of::<BatchRecord>(&key).await,
            _ => self.step_of::<SessionRecord>(&key).await,
        };
        let next = next.unwrap_or_else(|status| {
            tracing::warn!("{key} will be tried again: {}", status.message());
            Next { due_millis: Some(now_millis() + RETRY.as_millis() as i64), has_group: true }
        });
        (key, next)
    }

    async fn step_of<R: Reconciled>(&self, key: &str) -> Result<Next> {
        let id = Id::from_key(key);
        let before = self.state.get::<R>(&id).await?.filter(|record| !record.is_at_rest());
        let mut group = Group::load(self, key, before.as_ref().map_or("", R::uuid)).await?;
        // A group that belongs to nothing any more must be gone before its key is used again.
        let Some(before) = before.filter(|record| record.uuid() == group.record.uuid) else {
            group.is_finished = group.stop_all();
            return Ok(group.save().await?.unwrap_or_default());
        };
        let mut after = before.clone();
        after.reconcile(&mut group).await?;
        // Whoever came first has caused another step.
        let Some(next) = group.save().await? else { return Ok(Next::default()) };
        if group.removes_resource {
            self.state.remove(&id, |record: &R| *record == before).await?;
        } else if after != before {
            let replace = |record: &mut R| *record == before && std::mem::replace(record, after.clone()) == before;
            self.state.update(&id, replace).await?;
        }
        Ok(next)
    }
}
