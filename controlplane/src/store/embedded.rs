//! The store of a single control plane, in one file.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use super::{Changes, Entry, LeaseId, Revision, Store, Transaction, Watch, Write, unavailable};
use crate::Result;

/// Each key's revision, lease (0 for none) and value.
const ENTRIES: TableDefinition<&str, (Revision, LeaseId, &[u8])> = TableDefinition::new("entries");
const COUNTERS: TableDefinition<&str, Revision> = TableDefinition::new("counters");
const REVISION: &str = "revision";
const EXPIRY_PERIOD: Duration = Duration::from_millis(200);
const CACHE_BYTES: usize = 32 << 20;

pub struct Embedded(Arc<Shared>);

struct Shared {
    database: Database,
    /// Held throughout a write, so that no key is put under a lease that has just ended.
    writer: Mutex<()>,
    leases: Mutex<Leases>,
    changes: Changes,
}

#[derive(Default)]
struct Leases {
    last: LeaseId,
    alive: HashMap<LeaseId, Term>,
}

struct Term {
    ttl: Duration,
    renewed: Instant,
    keys: HashSet<String>,
}

impl Embedded {
    pub fn open(file: &Path) -> Result<Self> {
        let database = open_without_leases(file).map_err(unavailable)?;
        let shared = Shared { database, writer: Mutex::new(()), leases: Mutex::default(), changes: Changes::new() };
        let shared = Arc::new(shared);
        let weak = Arc::downgrade(&shared);
        tokio::spawn(async move {
            while let Some(shared) = weak.upgrade() {
                Self(shared).expire().await;
                tokio::time::sleep(EXPIRY_PERIOD).await;
            }
        });
        Ok(Self(shared))
    }

    async fn expire(self) {
        let is_over = |(id, term): (&LeaseId, &Term)| (term.renewed.elapsed() > term.ttl).then_some(*id);
        let over: Vec<_> = self.0.leases.lock().alive.iter().filter_map(is_over).collect();
        for lease in over {
            if let Err(error) = self.revoke(lease).await {
                tracing::warn!(%error, "cannot end a lease");
            }
        }
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T, redb::Error> + Send + 'static,
    ) -> Result<T> {
        let shared = self.0.clone();
        tokio::task::spawn_blocking(move || work(&shared)).await.map_err(unavailable)?.map_err(unavailable)
    }
}

/// The file's lock shows that whoever held the leases is gone.
fn open_without_leases(file: &Path) -> Result<Database, redb::Error> {
    let database = Database::builder().set_cache_size(CACHE_BYTES).create(file)?;
    let writing = database.begin_write()?;
    writing.open_table(ENTRIES)?.retain(|_, (_, lease, _)| lease == 0)?;
    writing.commit()?;
    Ok(database)
}

impl Shared {
    fn scan(&self, prefix: &str, from: &str, limit: usize) -> Result<Vec<Entry>, redb::Error> {
        let table = self.database.begin_read()?.open_table(ENTRIES)?;
        let mut entries = Vec::new();
        for row in table.range(from.max(prefix)..)?.take(limit) {
            let (key, value) = row?;
            let (key, (revision, _, value)) = (key.value(), value.value());
            if !key.starts_with(prefix) {
                break;
            }
            entries.push(Entry { key: key.to_owned(), value: value.to_vec(), revision });
        }
        Ok(entries)
    }

    fn commit(&self, transaction: &Transaction) -> Result<Option<Revision>, redb::Error> {
        let writing = self.database.begin_write()?;
        let revision = {
            let (mut entries, mut counters) = (writing.open_table(ENTRIES)?, writing.open_table(COUNTERS)?);
            for (key, expected) in &transaction.expected {
                if entries.get(key.as_str())?.map_or(0, |row| row.value().0) != *expected {
                    return Ok(None);
                }
            }
            let revision = counters.get(REVISION)?.map_or(0, |row| row.value()) + 1;
            counters.insert(REVISION, revision)?;
            for write in &transaction.writes {
                match write {
                    Write::Put { key, value, lease } => {
                        entries.insert(key.as_str(), (revision, lease.unwrap_or(0), value.as_slice()))?
                    }
                    Write::Delete { key } => entries.remove(key.as_str())?,
                };
            }
            revision
        };
        writing.commit()?;
        for Write::Put { key, .. } | Write::Delete { key } in &transaction.writes {
            self.changes.announce(Some(key));
        }
        Ok(Some(revision))
    }

    /// Whether all the leases that `transaction` uses are alive.
    fn attach(&self, transaction: &Transaction) -> bool {
        let mut leases = self.leases.lock();
        transaction.writes.iter().all(|write| match write {
            Write::Put { key, lease: Some(lease), .. } => {
                leases.alive.get_mut(lease).map(|term| term.keys.insert(key.clone())).is_some()
            }
            _ => true,
        })
    }

    fn revoke(&self, lease: LeaseId) -> Result<(), redb::Error> {
        let _writer = self.writer.lock();
        let Some(term) = self.leases.lock().alive.remove(&lease) else { return Ok(()) };
        let table = self.database.begin_read()?.open_table(ENTRIES)?;
        let mut transaction = Transaction::default();
        for key in &term.keys {
            if table.get(key.as_str())?.is_some_and(|row| row.value().1 == lease) {
                transaction.delete(key);
            }
        }
        if !transaction.writes.is_empty() {
            self.commit(&transaction)?;
        }
        Ok(())
    }
}

#[async_trait]
impl Store for Embedded {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.scan(key, key, 1).await?.pop().filter(|entry| entry.key == key))
    }

    async fn scan(&self, prefix: &str, from: &str, limit: usize) -> Result<Vec<Entry>> {
        let (prefix, from) = (prefix.to_owned(), from.to_owned());
        self.blocking(move |shared| shared.scan(&prefix, &from, limit)).await
    }

    async fn commit(&self, transaction: &Transaction) -> Result<Option<Revision>> {
        let transaction = transaction.clone();
        let commit = move |shared: &Shared| {
            let _writer = shared.writer.lock();
            shared.attach(&transaction).then(|| shared.commit(&transaction)).transpose()
        };
        self.blocking(commit).await?.ok_or_else(|| unavailable("the lease has ended"))
    }

    fn watch(&self, prefix: &str) -> Watch {
        self.0.changes.watch(prefix)
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        let mut leases = self.0.leases.lock();
        leases.last += 1;
        let id = leases.last;
        leases.alive.insert(id, Term { ttl, renewed: Instant::now(), keys: HashSet::new() });
        Ok(id)
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool> {
        Ok(self.0.leases.lock().alive.get_mut(&lease).map(|term| term.renewed = Instant::now()).is_some())
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        self.blocking(move |shared| shared.revoke(lease)).await
    }
}
