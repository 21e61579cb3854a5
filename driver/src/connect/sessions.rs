//! The sessions of all clients, with their operations.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fulmen_common::settings::{DETACHED_TIMEOUT, SESSION_TIMEOUT};
use fulmen_common::{Error, Result};
use fulmen_plan::fingerprint::hash_of;
use fulmen_session::Session;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use uuid::Uuid;

use super::conditions::{
    CLONE_TARGET_EXISTS, INVALID_FORMAT, OPERATION_EXISTS, SESSION_CHANGED, SESSION_CLOSED, SESSION_NOT_FOUND,
};
use super::lower::Context;
use super::operation::Operation;
use super::proto::UserContext;
use super::proto::get_status_response::operation_status::OperationState;
use super::status::to_status;

/// The latest entries, by key.
struct Recent<K, V, const CAPACITY: usize>(VecDeque<(K, V)>);

impl<K, V, const CAPACITY: usize> Recent<K, V, CAPACITY> {
    fn new() -> Self {
        Self(VecDeque::new())
    }

    fn insert(&mut self, key: K, value: V) {
        self.0.truncate(CAPACITY - 1);
        self.0.push_front((key, value));
    }

    fn get<Q: ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: PartialEq<Q>,
    {
        self.0.iter().find(|(held, _)| held == key).map(|(_, value)| value)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SessionKey {
    user: String,
    id: String,
}

impl SessionKey {
    pub fn new(user: Option<&UserContext>, id: &str) -> Self {
        Self { user: user.map(|user| user.user_id.clone()).unwrap_or_default(), id: id.to_owned() }
    }
}

pub fn check_uuid(id: &str) -> Result<()> {
    Uuid::try_parse(id).map(drop).map_err(|_| INVALID_FORMAT.error(format!("The id '{id}' is not a UUID.")))
}

/// A session as one client knows it.
pub struct Client {
    pub session: Arc<Session>,
    pub id: String,
    /// Differs when a session of the same id is made anew, which tells the client that its state is gone.
    pub server_id: String,
    state: Mutex<ClientState>,
}

struct ClientState {
    last_used: Instant,
    operations: HashMap<String, Arc<Operation>>,
    released: Recent<String, OperationState, 100>,
    long_errors: Recent<String, Error, 20>,
}

impl Client {
    fn new(id: String, session: Arc<Session>) -> Arc<Self> {
        let state = ClientState {
            last_used: Instant::now(),
            operations: HashMap::new(),
            released: Recent::new(),
            long_errors: Recent::new(),
        };
        Arc::new(Self { session, id, server_id: Uuid::new_v4().to_string(), state: Mutex::new(state) })
    }

    pub fn context<'a>(&'a self, cancel: &'a CancellationToken) -> Context<'a> {
        Context::new(&self.session, hash_of(&self.server_id) as i64, cancel)
    }

    pub fn register(&self, operation: Arc<Operation>) -> Result<()> {
        let mut state = self.state.lock();
        if state.operations.contains_key(&operation.id) || state.released.get(&operation.id).is_some() {
            return Err(OPERATION_EXISTS.error(format!("The operation {} already exists.", operation.id)));
        }
        state.operations.insert(operation.id.clone(), operation);
        Ok(())
    }

    pub fn operation(&self, id: &str) -> Option<Arc<Operation>> {
        self.state.lock().operations.get(id).cloned()
    }

    pub fn operations(&self) -> Vec<Arc<Operation>> {
        self.state.lock().operations.values().cloned().collect()
    }

    /// Stops an operation if it is running, and forgets all but how it ended.
    pub fn release(&self, id: &str) {
        let mut state = self.state.lock();
        if let Some(operation) = state.operations.remove(id) {
            operation.interrupt();
            state.released.insert(operation.id.clone(), operation.status());
            state.last_used = Instant::now();
        }
    }

    pub fn operation_states(&self) -> Vec<(String, OperationState)> {
        let state = self.state.lock();
        let held = state.operations.values().map(|operation| (operation.id.clone(), operation.status()));
        held.chain(state.released.0.iter().cloned()).collect()
    }

    pub fn status_of(&self, error: &Error) -> Status {
        to_status(error, || {
            let id = Uuid::new_v4().to_string();
            self.state.lock().long_errors.insert(id.clone(), error.clone());
            Some(id)
        })
    }

    pub fn long_error(&self, id: &str) -> Option<Error> {
        self.state.lock().long_errors.get(id).cloned()
    }

    fn is_idle(&self, timeout: Duration) -> bool {
        let state = self.state.lock();
        state.operations.is_empty() && state.last_used.elapsed() >= timeout
    }
}

pub struct Sessions {
    template: Arc<Session>,
    registry: Mutex<Registry>,
}

struct Registry {
    open: HashMap<SessionKey, Arc<Client>>,
    closed: Recent<SessionKey, (), 1000>,
}

impl Registry {
    fn find(&self, key: &SessionKey, observed_server_id: Option<&str>) -> Result<Option<Arc<Client>>> {
        let client = self.open.get(key);
        if client.is_none() && self.closed.get(key).is_some() {
            return Err(SESSION_CLOSED.error(format!("The session {} was released or idle for too long.", key.id)));
        }
        if observed_server_id.is_some_and(|id| !id.is_empty() && client.is_none_or(|client| client.server_id != id)) {
            return Err(SESSION_CHANGED.error(format!("The server has lost the session {}; start a new one.", key.id)));
        }
        Ok(client.inspect(|client| client.state.lock().last_used = Instant::now()).cloned())
    }

    fn add(&mut self, key: SessionKey, session: Arc<Session>) -> Result<Arc<Client>> {
        check_uuid(&key.id)?;
        let client = Client::new(key.id.clone(), session);
        self.open.insert(key, client.clone());
        Ok(client)
    }
}

impl Sessions {
    pub fn new(template: Arc<Session>) -> Self {
        Self { template, registry: Mutex::new(Registry { open: HashMap::new(), closed: Recent::new() }) }
    }

    pub fn find_or_open(&self, key: SessionKey, observed_server_id: Option<&str>) -> Result<Arc<Client>> {
        let mut registry = self.registry.lock();
        match registry.find(&key, observed_server_id)? {
            Some(client) => Ok(client),
            None => registry.add(key, self.template.fork()),
        }
    }

    pub fn find(&self, key: SessionKey, observed_server_id: Option<&str>) -> Result<Arc<Client>> {
        let client = self.registry.lock().find(&key, observed_server_id)?;
        client.ok_or_else(|| SESSION_NOT_FOUND.error(format!("There is no session {}.", key.id)))
    }

    pub fn open_copy(&self, key: SessionKey, original: &Client) -> Result<Arc<Client>> {
        let mut registry = self.registry.lock();
        match registry.find(&key, None)? {
            Some(_) => Err(CLONE_TARGET_EXISTS.error(format!("The session {} already exists.", key.id))),
            None => registry.add(key, original.session.fork()),
        }
    }

    pub fn close(&self, key: SessionKey, allow_reconnect: bool) -> Option<Arc<Client>> {
        let mut registry = self.registry.lock();
        let client = registry.open.remove(&key)?;
        if !allow_reconnect {
            registry.closed.insert(key, ());
        }
        client.operations().iter().for_each(|operation| client.release(&operation.id));
        Some(client)
    }

    pub fn close_all(&self) {
        let keys: Vec<_> = self.registry.lock().open.keys().cloned().collect();
        keys.into_iter().for_each(|key| drop(self.close(key, true)));
    }

    /// Frees what clients that have gone away left behind.
    pub async fn expire_idle(&self) -> Infallible {
        let settings = self.template.settings();
        let (idle, detached) = (settings.duration(&SESSION_TIMEOUT), settings.duration(&DETACHED_TIMEOUT));
        let period = (idle.min(detached) / 4).clamp(Duration::from_millis(10), Duration::from_secs(30));
        loop {
            tokio::time::sleep(period).await;
            let clients = self.registry.lock().open.clone();
            for (key, client) in clients {
                for operation in client.operations().iter().filter(|operation| operation.is_abandoned(detached)) {
                    client.release(&operation.id);
                }
                if client.is_idle(idle) {
                    tracing::info!(session = client.id, "closing an idle session");
                    self.close(key, false);
                }
            }
        }
    }
}
