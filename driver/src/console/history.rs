//! The queries that are running, and the latest that have ended.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use fulmen_common::conditions::OPERATION_CANCELED;
use fulmen_common::{Mode, Result};
use fulmen_planner::record::{Recorder, now, shortened};
use parking_lot::Mutex;
use serde::Serialize;

/// The oldest queries are forgotten once all take about this much.
const MAX_BYTES: usize = 8 << 20;
/// What a query takes besides its text and its runs.
const QUERY_BYTES: usize = 4 << 10;
const MAX_ERROR_BYTES: usize = 4 << 10;

static QUERIES: Mutex<BTreeMap<u64, Arc<Query>>> = Mutex::new(BTreeMap::new());
static NEXT_ID: AtomicU64 = AtomicU64::new(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum State {
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

/// What a client asked for.
pub struct Request {
    pub operation_id: String,
    pub session_id: String,
    pub job: Option<String>,
    pub tags: Vec<String>,
    pub sql: Option<String>,
    /// A DataFrame's calls, the earliest first.
    pub steps: Vec<&'static str>,
    pub mode: Mode,
    pub trace_id: Option<String>,
    /// Says whether the query was still running.
    pub cancel: Box<dyn Fn() -> bool + Send + Sync>,
}

pub struct End {
    pub time: u64,
    pub state: State,
    pub error: Option<String>,
}

pub struct Query {
    pub id: u64,
    pub began: u64,
    pub request: Request,
    pub recorder: Arc<Recorder>,
    pub end: OnceLock<End>,
}

impl Query {
    pub fn new(request: Request) -> Arc<Self> {
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { id, began: now(), request, recorder: Arc::default(), end: OnceLock::new() })
    }

    pub fn remember(self: &Arc<Self>) {
        QUERIES.lock().insert(self.id, self.clone());
    }

    /// Its id is used again unless a later one is out, so that a client's queries are numbered without gaps.
    pub fn forget(&self) {
        QUERIES.lock().remove(&self.id);
        let _ = NEXT_ID.compare_exchange(self.id + 1, self.id, Ordering::Relaxed, Ordering::Relaxed);
    }

    /// Then keeps at most `retained` of the queries that have ended.
    pub fn finish(&self, outcome: &Result<()>, retained: usize) {
        let (state, error) = match outcome {
            Ok(()) => (State::Succeeded, None),
            Err(error) if *error.condition() == OPERATION_CANCELED => (State::Cancelled, None),
            Err(error) => (State::Failed, Some(shortened(&error.to_string(), MAX_ERROR_BYTES))),
        };
        let end = self.end.get_or_init(|| End { time: now(), state, error });
        let seconds = end.time.saturating_sub(self.began) as f64 / 1e6;
        super::metrics::query_ended(state, seconds);
        let (operation, job) = (&self.request.operation_id, self.request.job.as_deref());
        let condition = outcome.as_ref().err().map(|error| &*error.condition().name);
        tracing::info!(query = self.id, operation, job, ?state, condition, seconds, "A query ended");

        let mut queries = QUERIES.lock();
        let (mut count, mut bytes) = (0, 0);
        let is_surplus = |query: &&Arc<Query>| {
            (count, bytes) = (count + 1, bytes + query.bytes());
            count > retained || (count > 1 && bytes > MAX_BYTES)
        };
        let ended = queries.values().rev().filter(|query| query.end.get().is_some());
        // The one that has just ended stays, however long ago it began, since its client may be about to look.
        let surplus: Vec<_> = ended.filter(is_surplus).map(|query| query.id).filter(|id| *id != self.id).collect();
        for id in surplus {
            queries.remove(&id);
        }
    }

    pub fn state(&self) -> State {
        self.end.get().map_or(State::Running, |end| end.state)
    }

    fn bytes(&self) -> usize {
        let error = self.end.get().and_then(|end| end.error.as_ref());
        QUERY_BYTES + self.request.sql.iter().chain(error).map(String::len).sum::<usize>() + self.recorder.bytes()
    }
}

/// The latest first.
pub fn all() -> Vec<Arc<Query>> {
    QUERIES.lock().values().rev().cloned().collect()
}

/// By its number, or by its operation's id.
pub fn find(id: &str) -> Option<Arc<Query>> {
    let queries = QUERIES.lock();
    match id.parse::<u64>() {
        Ok(number) => queries.get(&number).cloned(),
        Err(_) => queries.values().rev().find(|query| query.request.operation_id == id).cloned(),
    }
}
