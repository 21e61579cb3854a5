//! Joins the driver's cluster, and joins again whenever the connection breaks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fulmen_common::ErrorKind::Execution;
use fulmen_common::{Condition, Result};
use fulmen_net::root_cause;
use fulmen_proto::cluster::driver_message::Kind as Reply;
use fulmen_proto::cluster::executor_message::Kind;
use fulmen_proto::cluster::membership_client::MembershipClient;
use fulmen_proto::cluster::{DriverMessage, ExecutorMessage, Hello, Signal};
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Endpoint;
use tonic::{Code, Status, Streaming};

use crate::ExecutorConfig;
use crate::replicas::Replicas;
use crate::worker::{Attachment, Worker};

const DRIVER_UNAVAILABLE: Condition = Condition::new("DRIVER_UNAVAILABLE", "08001", Execution);
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

/// Returns when it has drained, or gives up.
pub(crate) async fn stay_attached(
    config: &ExecutorConfig,
    driver: Endpoint,
    hello: Hello,
    worker: &Arc<Worker>,
) -> Result<()> {
    // Without a driver there is nothing to finish.
    while let Some(joined) = config.drain.run_until_cancelled(join(config, &driver, &hello, worker)).await {
        let mut replies = joined?;
        while let Ok(Some(DriverMessage { kind: Some(reply) })) = replies.message().await {
            match reply {
                Reply::Welcome(welcome) => (config.on_join)(&welcome.executor_id),
                Reply::Draining(_) => config.drain.cancel(),
                Reply::Dismissed(_) => return Ok(()),
                Reply::JobEnded(job) => worker.end_job(job.into()),
                Reply::StoreDropped(store) => worker.drop_replica(store),
            }
        }
        tracing::warn!("The connection to the driver at {} has ended", config.driver);
        worker.detach();
    }
    Ok(())
}

async fn join(
    config: &ExecutorConfig,
    driver: &Endpoint,
    hello: &Hello,
    worker: &Worker,
) -> Result<Streaming<DriverMessage>> {
    let (alone_since, mut pause, mut has_warned) = (Instant::now(), FIRST_RETRY, false);
    loop {
        let status = match attach(config, driver, hello, worker).await {
            Ok(replies) => return Ok(replies),
            Err(status) => status,
        };
        worker.detach();
        let (driver, cause) = (&config.driver, root_cause(&status));
        if status.code() == Code::FailedPrecondition {
            return Err(DRIVER_UNAVAILABLE.error(format!("The driver at {driver} refused to be joined: {cause}.")));
        }
        if alone_since.elapsed() >= config.driver_timeout {
            return Err(DRIVER_UNAVAILABLE.error(format!(
                "No driver at {driver} could be joined for {:?}: {cause}. If it uses certificates, this executor \
                 needs the same ones.",
                config.driver_timeout
            )));
        }
        if pause == LONGEST_RETRY && !std::mem::replace(&mut has_warned, true) {
            tracing::warn!("Still trying to join the driver at {driver}: {cause}");
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_RETRY);
    }
}

async fn attach(
    config: &ExecutorConfig,
    driver: &Endpoint,
    hello: &Hello,
    worker: &Worker,
) -> Result<Streaming<DriverMessage>, Status> {
    let (reports, outgoing) = mpsc::unbounded_channel();
    let hello = Hello { attachment: uuid::Uuid::new_v4().to_string(), ..hello.clone() };
    // A connection of their own keeps rows from delaying reports.
    let replicas = Replicas::new(driver.connect_lazy()).into();
    // Tasks may arrive before the welcome does.
    worker.attach(Attachment { name: hello.attachment.clone(), reports, replicas });
    let reports = UnboundedReceiverStream::new(outgoing).map(Kind::Report);
    let drain = stream::once(config.drain.clone().cancelled_owned()).map(|()| Kind::Drain(Signal {}));
    let kinds = stream::iter([Kind::Hello(hello)]).chain(stream::select(reports, drain));
    let messages = kinds.map(|kind| ExecutorMessage { kind: Some(kind) });
    Ok(MembershipClient::new(driver.connect_lazy()).attach(messages).await?.into_inner())
}
