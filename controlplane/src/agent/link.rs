//! Keeps an agent registered with one replica of the control plane or another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use fulmen_dataproc::nodes::nodes_client::NodesClient;
use fulmen_dataproc::nodes::{AgentRecord, News, Report, Wish};
use fulmen_net::root_cause;
use futures::Stream;
use tokio::time::{Instant, timeout, timeout_at};
use tonic::{Code, Status};

use super::Agent;
use crate::nodes::{AGENT_LEASE, HEARTBEAT};

const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
/// Processes outlast a restart of the control plane, but not its end.
const LONGEST_ABSENCE: Duration = Duration::from_secs(600);

impl Agent {
    /// Obeys the control plane. Returns only if that refuses this agent.
    pub async fn run(self: Arc<Self>) -> Result<()> {
        let (mut heard, mut pause, mut has_warned) = (Instant::now(), FIRST_RETRY, false);
        for index in (0..self.config.channels.len()).cycle() {
            let Err(status) = self.stay_attached(index, &mut heard).await;
            if self.attached.send_replace(None).is_some() {
                (pause, has_warned) = (FIRST_RETRY, false);
            }
            if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied | Code::FailedPrecondition) {
                bail!("the control plane refuses this agent: {}", status.message());
            }
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("The control plane is out of reach, and is being tried again: {}", root_cause(&status));
            }
            for process in self.processes.lock().values() {
                if heard.elapsed() >= if process.is_restartable { AGENT_LEASE } else { LONGEST_ABSENCE } {
                    process.ask(Wish::Stop);
                }
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_RETRY);
        }
        bail!("no control plane is named")
    }

    async fn stay_attached(
        self: &Arc<Self>,
        index: usize,
        heard: &mut Instant,
    ) -> Result<std::convert::Infallible, Status> {
        let silent = |_| Status::deadline_exceeded("it has gone silent");
        let client = NodesClient::with_interceptor(self.config.channels[index].clone(), self.config.bearer.clone());
        let mut client = client.max_decoding_message_size(usize::MAX);
        let mut deadline = Instant::now() + AGENT_LEASE;
        let mut orders = timeout_at(deadline, client.attach(self.news())).await.map_err(silent)??.into_inner();
        loop {
            let next = timeout_at(deadline, orders.message()).await.map_err(silent)??;
            let next = next.ok_or_else(|| Status::unavailable("it hung up"))?;
            *heard = Instant::now();
            deadline = *heard + AGENT_LEASE;
            self.attached.send_if_modified(|attached| attached.replace(index).is_none());
            self.obey(next);
        }
    }

    /// Everything at first, and then what changes.
    fn news(&self) -> impl Stream<Item = News> + Send + 'static {
        let mut status = self.status.subscribe();
        status.mark_changed();
        let told = (AgentRecord::default(), BTreeMap::<String, Report>::new());
        futures::stream::unfold((status, told), |(mut status, (record, reports))| async move {
            timeout(HEARTBEAT, status.changed()).await.unwrap_or(Ok(())).ok()?;
            let now = {
                let now = status.borrow_and_update();
                (now.record.clone(), now.reports.clone())
            };
            let changed = now.1.clone().into_iter().filter(|(id, report)| reports.get(id) != Some(report));
            let news = News { hello: (now.0 != record).then(|| now.0.clone()), reports: changed.collect() };
            Some((news, (status, now)))
        })
    }
}
