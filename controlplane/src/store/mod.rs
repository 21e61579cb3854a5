//! An ordered key-value store with transactions, watches and leases: etcd, or a file.

mod embedded;
mod etcd;
mod lease;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::broadcast;
use tonic::Status;

pub use self::embedded::Embedded;
pub use self::etcd::Etcd;
pub use self::lease::Lease;
use crate::Result;

/// Counts the store's transactions. A key that is absent has revision 0.
pub type Revision = i64;
pub type LeaseId = i64;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
    /// Of the transaction that last wrote it.
    pub revision: Revision,
}

#[derive(Clone)]
enum Write {
    Put { key: String, value: Vec<u8>, lease: Option<LeaseId> },
    Delete { key: String },
}

/// Writes that happen together, and only if every expected revision holds. It may write a key only once.
#[derive(Clone, Default)]
pub struct Transaction {
    expected: Vec<(String, Revision)>,
    writes: Vec<Write>,
}

impl Transaction {
    pub fn expect(&mut self, key: &str, revision: Revision) -> &mut Self {
        self.expected.push((key.to_owned(), revision));
        self
    }

    pub fn put(&mut self, key: &str, value: Vec<u8>) -> &mut Self {
        self.writes.push(Write::Put { key: key.to_owned(), value, lease: None });
        self
    }

    /// The key goes when the lease does.
    pub fn put_leased(&mut self, key: &str, value: Vec<u8>, lease: LeaseId) -> &mut Self {
        self.writes.push(Write::Put { key: key.to_owned(), value, lease: Some(lease) });
        self
    }

    pub fn delete(&mut self, key: &str) -> &mut Self {
        self.writes.push(Write::Delete { key: key.to_owned() });
        self
    }
}

#[async_trait]
pub trait Store: Send + Sync {
    async fn get(&self, key: &str) -> Result<Option<Entry>>;

    /// In order, at most `limit` of the keys that start with `prefix` and are not less than `from`.
    async fn scan(&self, prefix: &str, from: &str, limit: usize) -> Result<Vec<Entry>>;

    /// Durable once it returns. `None` means that an expectation failed.
    async fn commit(&self, transaction: &Transaction) -> Result<Option<Revision>>;

    fn watch(&self, prefix: &str) -> Watch;

    async fn grant(&self, ttl: Duration) -> Result<LeaseId>;

    /// Whether the lease was still alive.
    async fn renew(&self, lease: LeaseId) -> Result<bool>;

    async fn revoke(&self, lease: LeaseId) -> Result<()>;
}

/// Tells watches the keys that changed. `None` stands for any key.
struct Changes(broadcast::Sender<Option<Arc<str>>>);

impl Changes {
    fn new() -> Self {
        Self(broadcast::Sender::new(1024))
    }

    fn announce(&self, key: Option<&str>) {
        let _ = self.0.send(key.map(Arc::from));
    }

    fn watch(&self, prefix: &str) -> Watch {
        Watch { prefix: prefix.to_owned(), keys: self.0.subscribe() }
    }
}

/// Sees every change that is made after it.
pub struct Watch {
    prefix: String,
    keys: broadcast::Receiver<Option<Arc<str>>>,
}

impl Watch {
    /// The next key that was written or deleted, or `None` if any may have been. Safe to cancel.
    pub async fn changed(&mut self) -> Option<Arc<str>> {
        loop {
            match self.keys.recv().await {
                Ok(Some(key)) if !key.starts_with(&self.prefix) => {}
                Ok(key) => return key,
                Err(broadcast::error::RecvError::Lagged(_)) => return None,
                Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
            }
        }
    }
}

fn unavailable(error: impl std::fmt::Display) -> Status {
    Status::unavailable(format!("The control plane's store failed: {error}"))
}
