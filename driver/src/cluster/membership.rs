//! The call that each executor holds open. It carries the executor's reports, and its end is the executor's.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ballista_core::serde::scheduler::{ExecutorMetadata, ExecutorSpecification};
use fulmen_net::{MAX_MESSAGE_BYTES, root_cause};
use fulmen_proto::cluster::driver_message::Kind as Reply;
use fulmen_proto::cluster::executor_message::Kind;
use fulmen_proto::cluster::membership_server::{Membership, MembershipServer};
use fulmen_proto::cluster::{DriverMessage, ExecutorMessage, Hello, Signal, Welcome};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::member::{Identity, Replies};
use super::reports::take_report;
use super::scheduler::Scheduler;

/// How often a draining executor is checked for whether it may go.
const DRAIN_PERIOD: Duration = Duration::from_millis(100);

pub(super) fn service(scheduler: Arc<Scheduler>, version: &'static str) -> MembershipServer<impl Membership> {
    MembershipServer::new(Service { scheduler, version, joined: AtomicU64::new(0) })
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
}

struct Service {
    scheduler: Arc<Scheduler>,
    version: &'static str,
    joined: AtomicU64,
}

#[tonic::async_trait]
impl Membership for Service {
    type AttachStream = UnboundedReceiverStream<Result<DriverMessage, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<ExecutorMessage>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let mut messages = request.into_inner();
        let Some(ExecutorMessage { kind: Some(Kind::Hello(hello)) }) = messages.message().await? else {
            return Err(Status::failed_precondition("the first message must introduce the executor"));
        };
        let member = Arc::new(self.identify(hello).await?);
        let (replies, stream) = mpsc::unbounded_channel();

        tokio::spawn(keep(self.scheduler.clone(), member, messages, Replies(replies)));
        Ok(Response::new(UnboundedReceiverStream::new(stream)))
    }
}

impl Service {
    /// An executor that joins again has lost its files, so it gets a new id.
    async fn identify(&self, hello: Hello) -> Result<Identity, Status> {
        if hello.version != self.version {
            return Err(Status::failed_precondition(format!(
                "it runs version {}, not {}",
                self.version, hello.version
            )));
        }
        let port = u16::try_from(hello.port).ok().filter(|_| hello.cores > 0);
        let port = port.ok_or_else(|| Status::failed_precondition("an executor needs a port and at least one core"))?;
        let address = format!("{}:{port}", hello.host);
        let endpoint = self.scheduler.peers.endpoint(&address);
        let endpoint = endpoint.map_err(|error| Status::failed_precondition(error.message()))?;
        endpoint.connect().await.map_err(|error| {
            Status::unavailable(format!("it cannot reach this executor at {address}: {}", root_cause(&error)))
        })?;
        let metadata = ExecutorMetadata {
            id: (self.joined.fetch_add(1, Ordering::Relaxed) + 1).to_string(),
            host: hello.host.clone(),
            port,
            grpc_port: port,
            specification: ExecutorSpecification { vcores: hello.cores },
            os_info: Default::default(),
        };
        Ok(Identity { metadata, hello, draining: CancellationToken::new(), removed: CancellationToken::new() })
    }
}

/// The whole of one membership.
async fn keep(
    scheduler: Arc<Scheduler>,
    member: Arc<Identity>,
    messages: Streaming<ExecutorMessage>,
    replies: Replies,
) {
    let (id, address) = (&member.metadata.id, member.address());
    scheduler.ledger.admit(member.clone(), replies.clone());
    replies.send(Reply::Welcome(Welcome { executor_id: id.clone() }));
    tracing::info!("Executor {id} at {address} joined with {} cores", member.hello.cores);

    scheduler.offer_slots().await;
    let drained = async {
        member.draining.cancelled().await;
        replies.send(Reply::Draining(Signal {}));
        // A query may have been waiting for this executor rather than for another.
        scheduler.offer_slots().await;
        while scheduler.needs(id).await {
            tokio::time::sleep(DRAIN_PERIOD).await;
        }
    };
    let loss = tokio::select! {
        reason = read_messages(&scheduler, &member, messages) => Some(reason),
        () = member.removed.cancelled() => Some("it did not take a task".to_owned()),
        () = drained => None,
    };
    match &loss {
        Some(_) if scheduler.is_closing.load(Ordering::Relaxed) => {}
        Some(reason) => tracing::warn!("Executor {id} at {address} is gone: {reason}"),
        None => {
            tracing::info!("Executor {id} at {address} has drained");
            replies.send(Reply::Dismissed(Signal {}));
        }
    }
    scheduler.executor_lost(id, loss.unwrap_or_default()).await;
}

/// Returns why there are no more.
async fn read_messages(
    scheduler: &Arc<Scheduler>,
    member: &Arc<Identity>,
    mut messages: Streaming<ExecutorMessage>,
) -> String {
    loop {
        match messages.message().await.map(|message| message.map(|message| message.kind)) {
            Ok(Some(Some(Kind::Report(report)))) => {
                tokio::spawn(take_report(scheduler.clone(), member.clone(), report));
            }
            Ok(Some(Some(Kind::Drain(_)))) => drop(scheduler.ledger.drain(&member.metadata.id)),
            Ok(Some(_)) => return "it sent an unexpected message".to_owned(),
            Ok(None) => return "it left".to_owned(),
            Err(status) => return root_cause(&status),
        }
    }
}
