//! Joins the driver's cluster, and joins again whenever the connection breaks.

use std::time::{Duration, Instant};

use fulmen_common::ErrorKind::Execution;
use fulmen_common::{Condition, Error};
use fulmen_proto::cluster::executor_message::Kind;
use fulmen_proto::cluster::membership_client::MembershipClient;
use fulmen_proto::cluster::{ExecutorMessage, Hello, Welcome};
use fulmen_shuffle::network::root_cause;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Endpoint;
use tonic::{Code, Status, Streaming};

use crate::ExecutorConfig;
use crate::worker::Worker;

const DRIVER_UNAVAILABLE: Condition = Condition::new("DRIVER_UNAVAILABLE", "08001", Execution);
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

/// Returns only when it gives up.
pub(crate) async fn stay_attached(config: &ExecutorConfig, driver: Endpoint, hello: Hello, worker: &Worker) -> Error {
    let (mut alone_since, mut pause) = (Instant::now(), FIRST_RETRY);
    loop {
        match attach(&driver, hello.clone(), worker).await {
            Ok(mut replies) => {
                while let Ok(Some(_)) = replies.message().await {}
                tracing::warn!("The connection to the driver at {} has ended", config.driver);
                (alone_since, pause) = (Instant::now(), FIRST_RETRY);
            }
            Err(status) if status.code() == Code::FailedPrecondition => {
                let reason = status.message();
                return DRIVER_UNAVAILABLE
                    .error(format!("The driver at {} refused to be joined: {reason}.", config.driver));
            }
            Err(status) if alone_since.elapsed() >= config.driver_timeout => {
                let (driver, timeout, cause) = (&config.driver, config.driver_timeout, root_cause(&status));
                return DRIVER_UNAVAILABLE
                    .error(format!("No driver has answered at {driver} for {timeout:?}: {cause}."));
            }
            Err(_) => {}
        }
        worker.detach();
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_RETRY);
    }
}

async fn attach(driver: &Endpoint, hello: Hello, worker: &Worker) -> Result<Streaming<Welcome>, Status> {
    let (reports, outgoing) = mpsc::unbounded_channel();
    // Tasks may arrive before the welcome does.
    worker.attach(reports);
    let kinds = stream::iter([Kind::Hello(hello)]).chain(UnboundedReceiverStream::new(outgoing).map(Kind::Report));
    let messages = kinds.map(|kind| ExecutorMessage { kind: Some(kind) });
    let mut replies = MembershipClient::new(driver.connect_lazy()).attach(messages).await?.into_inner();
    let welcome = replies.message().await?.ok_or_else(|| Status::unavailable("it hung up"))?;
    tracing::info!("Joined as executor {}", welcome.executor_id);
    Ok(replies)
}
