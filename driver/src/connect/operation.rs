//! One execution of a plan. It outlives the stream that started it, so that a client can reattach.
//!
//! ```text
//!  released │ sent, kept for a reattach │ waiting to be sent │ ◄─ push, which waits while that part is full
//!         first                        sent
//! ```

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fulmen_common::conditions::OPERATION_CANCELED;
use fulmen_common::{Error, Result};
use prost::Message;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::conditions::{CURSOR_DISCONNECTED, POSITION_GONE, POSITION_NOT_FOUND};
use super::proto::ExecutePlanResponse;
use super::proto::get_status_response::operation_status::OperationState;

/// How far a query may run ahead of its client.
const MAX_WAITING_RESPONSES: u64 = 4;

/// What is kept for a client that does not say what it has received. It covers what a connection holds in flight.
const MAX_KEPT_BYTES: usize = 64 << 20;

pub struct Operation {
    pub id: String,
    pub tags: Vec<String>,
    pub reattachable: bool,
    pub cancel: CancellationToken,
    /// The upper half of its responses' ids. The lower half is their position.
    id_prefix: u64,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    responses: VecDeque<ExecutePlanResponse>,
    /// The positions of the oldest response held, and of the next to send.
    first: u64,
    sent: u64,
    /// The size of the responses between those two.
    kept_bytes: usize,
    outcome: Option<Result<()>>,
    /// Counts the streams that have attached. Only the latest may read.
    reader: u64,
    detached_at: Option<Instant>,
}

/// A stream's right to read, which it loses when another attaches.
#[derive(Clone, Copy)]
pub struct Reader(u64);

impl State {
    fn end(&self) -> u64 {
        self.first + self.responses.len() as u64
    }

    fn drop_oldest(&mut self) {
        self.kept_bytes -= self.responses.pop_front().map_or(0, |response| response.encoded_len());
        self.first += 1;
    }
}

pub fn cancelled() -> Error {
    OPERATION_CANCELED.error("The operation was cancelled.")
}

impl Operation {
    pub fn new(id: String, tags: Vec<String>, reattachable: bool) -> Self {
        let id_prefix = Uuid::new_v4().as_u64_pair().0;
        Self { id, tags, reattachable, cancel: CancellationToken::new(), id_prefix, state: watch::Sender::default() }
    }

    pub async fn push(&self, mut response: ExecutePlanResponse) {
        self.wait_until(|state| state.end() - state.sent < MAX_WAITING_RESPONSES).await;
        self.state.send_modify(|state| {
            if state.outcome.is_none() {
                response.operation_id.clone_from(&self.id);
                response.response_id = Uuid::from_u64_pair(self.id_prefix, state.end()).to_string();
                state.responses.push_back(response);
            }
        });
    }

    /// Ends the operation unless it has ended, and says whether it did.
    pub fn finish(&self, outcome: Result<()>) -> bool {
        self.state.send_if_modified(|state| {
            let running = state.outcome.is_none();
            state.outcome.get_or_insert(outcome);
            running
        })
    }

    /// Says whether it was still running.
    pub fn interrupt(&self) -> bool {
        let running = self.finish(Err(cancelled()));
        self.cancel.cancel();
        running
    }

    /// Starts reading after the response `last_id`, or from the beginning.
    pub fn attach(&self, last_id: Option<&str>) -> Result<Reader> {
        let position = last_id.map(|id| self.position_after(id)).transpose()?.unwrap_or(0);
        let mut reader = Err(POSITION_GONE.error("The responses that the client asks for have been released."));
        self.state.send_modify(|state| {
            if position >= state.first {
                let kept = state.responses.iter().take((position - state.first) as usize);
                state.kept_bytes = kept.map(Message::encoded_len).sum();
                state.sent = position;
                state.reader += 1;
                state.detached_at = None;
                reader = Ok(Reader(state.reader));
            }
        });
        reader
    }

    pub fn detach(&self, reader: Reader) {
        self.state.send_modify(|state| {
            if state.reader == reader.0 {
                state.detached_at = Some(Instant::now());
            }
        });
    }

    /// The next response, or `None` after the last.
    pub async fn next(&self, reader: Reader) -> Result<Option<ExecutePlanResponse>> {
        self.wait_until(|state| state.reader != reader.0 || state.sent < state.end() || state.outcome.is_some()).await;
        let mut next = Err(CURSOR_DISCONNECTED.error("Another stream has attached to the operation."));
        self.state.send_modify(|state| {
            if state.reader != reader.0 {
                return;
            }
            let Some(response) = state.responses.get((state.sent - state.first) as usize).cloned() else {
                next = state.outcome.clone().unwrap_or_else(|| Err(Error::internal("no response"))).map(|()| None);
                return;
            };
            state.sent += 1;
            state.kept_bytes += response.encoded_len();
            let (most_bytes, least_count) = if self.reattachable { (MAX_KEPT_BYTES, 2) } else { (0, 0) };
            while state.kept_bytes > most_bytes && state.sent - state.first > least_count {
                state.drop_oldest();
            }
            next = Ok(Some(response));
        });
        next
    }

    /// Drops the responses up to and including `id`.
    pub fn release_until(&self, id: &str) -> Result<()> {
        let position = self.position_after(id)?;
        self.state.send_modify(|state| {
            while state.first < position.min(state.sent) {
                state.drop_oldest();
            }
        });
        Ok(())
    }

    pub fn is_abandoned(&self, timeout: Duration) -> bool {
        self.state.borrow().detached_at.is_some_and(|time| time.elapsed() >= timeout)
    }

    pub fn status(&self) -> OperationState {
        match &self.state.borrow().outcome {
            None => OperationState::Running,
            Some(Ok(())) => OperationState::Succeeded,
            Some(Err(error)) if *error.condition() == OPERATION_CANCELED => OperationState::Cancelled,
            Some(Err(_)) => OperationState::Failed,
        }
    }

    fn position_after(&self, id: &str) -> Result<u64> {
        match Uuid::try_parse(id).map(|id| id.as_u64_pair()) {
            Ok((prefix, position)) if prefix == self.id_prefix && position < self.state.borrow().end() => {
                Ok(position + 1)
            }
            _ => Err(POSITION_NOT_FOUND.error(format!("The operation has no response {id}."))),
        }
    }

    async fn wait_until(&self, condition: impl FnMut(&State) -> bool) {
        // This fails only without a sender, and `self` holds that.
        let _ = self.state.subscribe().wait_for(condition).await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    async fn operation_with(responses: u64) -> Operation {
        let operation = Operation::new("id".into(), Vec::new(), true);
        for _ in 0..responses {
            operation.push(ExecutePlanResponse::default()).await;
        }
        operation
    }

    async fn next_id(operation: &Operation, reader: Reader) -> String {
        operation.next(reader).await.unwrap().unwrap().response_id
    }

    #[tokio::test]
    async fn a_query_waits_for_its_reader() {
        let operation = operation_with(MAX_WAITING_RESPONSES).await;
        assert!(operation.push(ExecutePlanResponse::default()).now_or_never().is_none());
        next_id(&operation, operation.attach(None).unwrap()).await;
        assert!(operation.push(ExecutePlanResponse::default()).now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_new_reader_resumes_and_displaces_the_old() {
        let operation = operation_with(3).await;
        let old = operation.attach(None).unwrap();
        let (first, second) = (next_id(&operation, old).await, next_id(&operation, old).await);
        let new = operation.attach(Some(&first)).unwrap();
        assert_eq!(*operation.next(old).await.unwrap_err().condition(), CURSOR_DISCONNECTED);
        assert_eq!(next_id(&operation, new).await, second);

        operation.release_until(&second).unwrap();
        assert_eq!(*operation.attach(Some(&first)).err().unwrap().condition(), POSITION_GONE);
        assert_eq!(*operation.attach(Some("other")).err().unwrap().condition(), POSITION_NOT_FOUND);
        assert!(operation.attach(Some(&second)).is_ok());
    }
}
