//! Any replica stands between an agent and the store: it holds the agent's lease, passes on what the leader wants of
//! it, and stores its reports.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use fulmen_dataproc::nodes::nodes_server::{Nodes, NodesServer};
use fulmen_dataproc::nodes::{AgentRecord, GroupRecord, News, Orders, Report, Start};
use futures::StreamExt;
use futures::stream::BoxStream;
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{AGENT_LEASE, AGENTS, GROUPS, HEARTBEAT, report, serves};
use crate::Result;
use crate::access::{ANY_PROJECT, Caller, Role};
use crate::state::{Id, State, decode};
use crate::store::{Lease, Transaction};

pub struct Service {
    pub(super) state: State,
    /// Only the agent within this process reaches it.
    pub(super) is_built_in: bool,
}

pub fn service(state: State) -> NodesServer<Service> {
    NodesServer::new(Service { state, is_built_in: false })
}

#[tonic::async_trait]
impl Nodes for Service {
    type AttachStream = BoxStream<'static, Result<Orders>>;

    async fn attach(&self, request: Request<Streaming<News>>) -> Result<Response<Self::AttachStream>> {
        let projects =
            if self.is_built_in { vec![ANY_PROJECT.to_owned()] } else { projects_of(&Caller::of(&request))? };
        let mut news = request.into_inner();
        let first = timeout(AGENT_LEASE, news.message()).await.map_err(|_| silent())??.unwrap_or_default();
        let hello = first.hello.clone().unwrap_or_default();
        check(&hello)?;
        let (orders, outgoing) = mpsc::channel(4);
        let attachment = Attachment {
            agent: AgentRecord { is_built_in: self.is_built_in, projects, ..hello },
            lease: self.state.lease(AGENT_LEASE).await?,
            state: self.state.clone(),
            groups: HashMap::new(),
            started: HashSet::new(),
            orders: orders.clone(),
        };
        tokio::spawn(async move {
            if let Err(status) = attachment.serve(first, news).await {
                let _ = orders.try_send(Err(Status::unavailable(status.message())));
            }
        });
        Ok(Response::new(ReceiverStream::new(outgoing).boxed()))
    }
}

fn silent() -> Status {
    Status::deadline_exceeded("The agent has gone silent.")
}

fn projects_of(caller: &Caller) -> Result<Vec<String>> {
    let projects: Vec<_> = caller.projects(Role::Worker).map(str::to_owned).collect();
    if projects.is_empty() {
        caller.require(Role::Worker, ANY_PROJECT)?;
    }
    Ok(projects)
}

fn check(agent: &AgentRecord) -> Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    if agent.version != version {
        return Err(Status::failed_precondition(format!("The agent's version is '{}', not {version}.", agent.version)));
    }
    let has_host = agent.host.parse::<IpAddr>().is_ok_and(|host| !host.is_unspecified());
    if uuid::Uuid::try_parse(&agent.id).is_err() || !has_host || agent.cores == 0 {
        return Err(Status::failed_precondition("An agent needs a UUID, cores, and an address that others can reach."));
    }
    Ok(())
}

struct Attachment {
    agent: AgentRecord,
    lease: Lease,
    state: State,
    /// By key, those with processes on this agent that have not ended, and with only these.
    groups: HashMap<String, GroupRecord>,
    started: HashSet<String>,
    orders: mpsc::Sender<Result<Orders>>,
}

impl Attachment {
    async fn serve(mut self, first: News, mut news: Streaming<News>) -> Result<()> {
        let mut watch = self.state.store.watch(GROUPS);
        self.refresh(None).await?;
        self.take(first).await?;
        let (mut heartbeat, mut heard, mut wishes) = (interval(HEARTBEAT), Instant::now(), None);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                () = self.lease.lost() => return Err(Status::unavailable("The agent's lease has run out.")),
                message = news.message() => {
                    let Some(message) = message? else { return Ok(()) };
                    self.take(message).await?;
                    heard = Instant::now();
                }
                _ = heartbeat.tick() => {
                    if heard.elapsed() > AGENT_LEASE {
                        return Err(silent());
                    }
                    wishes = None;
                }
                key = watch.changed() => self.refresh(key.as_deref()).await?,
            }
            let orders = self.next_orders();
            if wishes.replace(orders.wishes.clone()).as_ref() != Some(&orders.wishes) {
                self.orders.send_timeout(Ok(orders), AGENT_LEASE).await.map_err(|_| silent())?;
            }
        }
    }

    /// One group, or all.
    async fn refresh(&mut self, key: Option<&str>) -> Result<()> {
        let entries = match key {
            Some(key) => Vec::from_iter(self.state.store.get(key).await?),
            None => self.state.store.scan(GROUPS, "", usize::MAX).await?,
        };
        self.groups.retain(|held, _| key.is_some_and(|key| key != held));
        for entry in entries {
            let mut group: GroupRecord = decode(&entry)?;
            group.processes.retain(|process| process.agent == self.agent.id && report(process).exit.is_none());
            if !group.processes.is_empty() && serves(&self.agent, &Id::from_key(&entry.key[GROUPS.len()..]).project) {
                self.groups.insert(entry.key, group);
            }
        }
        Ok(())
    }

    fn next_orders(&mut self) -> Orders {
        let mut orders = Orders::default();
        for group in self.groups.values() {
            for process in &group.processes {
                orders.wishes.insert(process.id.clone(), process.wish);
                if self.started.insert(process.id.clone()) && process.report.is_none() {
                    orders.starts.push(Start { process: Some(process.clone()), setup: group.setup.clone() });
                }
            }
        }
        self.started.retain(|id| orders.wishes.contains_key(id));
        orders
    }

    async fn take(&mut self, news: News) -> Result<()> {
        if let Some(hello) = news.hello {
            self.agent.leaving = hello.leaving;
            let (key, record) = (format!("{AGENTS}{}", self.agent.id), self.agent.encode_to_vec());
            self.state.commit(Transaction::default().put_leased(&key, record, self.lease.id)).await?;
        }
        for (key, group) in &self.groups {
            let is_mine = |id: &String| group.processes.iter().any(|process| process.id == *id);
            let is_news = |(id, report): &(&String, &Report)| is_mine(id) && **report != Report::default();
            let reports: BTreeMap<_, _> = news.reports.iter().filter(is_news).collect();
            while !reports.is_empty() && !self.store_reports(key, &reports).await? {}
        }
        Ok(())
    }

    /// False if another writer came first.
    async fn store_reports(&self, key: &str, reports: &BTreeMap<&String, &Report>) -> Result<bool> {
        let (Some(mut group), revision) = self.state.read::<GroupRecord>(key).await? else { return Ok(true) };
        // What the leader has given up for lost stays lost.
        for process in group.processes.iter_mut().filter(|process| report(process).exit.is_none()) {
            if let Some(report) = reports.get(&process.id) {
                process.report = Some(Report::clone(report));
            }
        }
        self.state.commit(Transaction::default().expect(key, revision).put(key, group.encode_to_vec())).await
    }
}
