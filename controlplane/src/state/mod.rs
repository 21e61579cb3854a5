//! Typed records in the store.

mod election;
mod id;
pub mod operations;
mod resources;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use prost::Message;
use prost_types::Timestamp;
use tonic::Status;

pub use self::id::Id;
use self::operations::Outcome;
pub use self::resources::Resource;
use crate::Result;
use crate::store::{Entry, Lease, Revision, Store, Transaction};

/// Raised whenever this version's records would be misread by the last one.
const FORMAT: &str = "1";
const FORMAT_KEY: &str = "format";

/// What is stored under `KIND/PROJECT/REGION/NAME`.
pub trait Record: Message + Default + Clone + 'static {
    const KIND: &'static str;

    /// The id of the operation that waits on this record, which is empty if none does.
    fn operation(&mut self) -> Option<&mut String> {
        None
    }

    /// What that operation ends with, once the record is in a state that lasts.
    fn outcome(&self) -> Option<Outcome> {
        None
    }

    /// Whether nothing is left to keep.
    fn is_gone(&self) -> bool {
        false
    }
}

#[derive(Clone)]
pub struct State {
    pub store: Arc<dyn Store>,
    /// For a leader, the revision of its key. Nothing that it writes lands after it is deposed.
    fence: Option<Revision>,
}

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

pub fn decode<M: Message + Default>(entry: &Entry) -> Result<M> {
    M::decode(entry.value.as_slice()).map_err(|error| Status::data_loss(format!("{} is corrupt: {error}", entry.key)))
}

impl State {
    /// Refuses a store in another format.
    pub async fn open(store: Arc<dyn Store>) -> Result<Self> {
        let state = Self { store, fence: None };
        let format = state.get_or_insert(FORMAT_KEY, FORMAT).await?;
        if format != FORMAT {
            let message = format!("The stored state has format {format}, but this version of Fulmen reads {FORMAT}.");
            return Err(Status::failed_precondition(message));
        }
        Ok(state)
    }

    /// The text under `key`, which the first caller chooses.
    pub async fn get_or_insert(&self, key: &str, text: &str) -> Result<String> {
        loop {
            if let Some(entry) = self.store.get(key).await? {
                return Ok(String::from_utf8_lossy(&entry.value).into_owned());
            }
            self.commit(Transaction::default().expect(key, 0).put(key, text.into())).await?;
        }
    }

    /// Whether the transaction's expectations held.
    pub async fn commit(&self, transaction: &mut Transaction) -> Result<bool> {
        let Some(fence) = self.fence else { return Ok(self.store.commit(transaction).await?.is_some()) };
        if self.store.commit(transaction.expect(election::KEY, fence)).await?.is_some() {
            return Ok(true);
        }
        match self.store.get(election::KEY).await? {
            Some(leader) if leader.revision == fence => Ok(false),
            _ => Err(Status::aborted("This replica no longer leads.")),
        }
    }

    /// The message under `key`, and its revision.
    pub async fn read<M: Message + Default>(&self, key: &str) -> Result<(Option<M>, Revision)> {
        let Some(entry) = self.store.get(key).await? else { return Ok((None, 0)) };
        Ok((Some(decode(&entry)?), entry.revision))
    }

    pub async fn get<R: Record>(&self, id: &Id) -> Result<Option<R>> {
        Ok(self.read(&id.key::<R>()).await?.0)
    }

    /// Of every project and region.
    pub async fn list<R: Record>(&self) -> Result<Vec<(Id, R)>> {
        self.list_under(&format!("{}/", R::KIND)).await
    }

    pub async fn list_under<R: Record>(&self, prefix: &str) -> Result<Vec<(Id, R)>> {
        let entries = self.store.scan(prefix, "", usize::MAX).await?;
        entries.iter().map(|entry| Ok((Id::from_key(&entry.key), decode(entry)?))).collect()
    }

    /// Writes whatever was there.
    pub async fn put<R: Record>(&self, id: &Id, record: &R) -> Result<()> {
        self.commit(Transaction::default().put(&id.key::<R>(), record.encode_to_vec())).await.map(drop)
    }

    /// Stores what `change` makes of the record, if it returns true; it is called again if another writer came first.
    /// An operation that waited for this ends in the same transaction. Returns the record, if it was written.
    pub async fn update<R: Record>(&self, id: &Id, change: impl FnMut(&mut R) -> bool + Send) -> Result<Option<R>> {
        self.rewrite(id, change, false).await
    }

    /// As [`Self::update`], but deletes the record.
    pub async fn remove<R: Record>(&self, id: &Id, mut when: impl FnMut(&R) -> bool + Send) -> Result<Option<R>> {
        self.rewrite(id, |record: &mut R| when(record), true).await
    }

    async fn rewrite<R: Record>(
        &self,
        id: &Id,
        mut change: impl FnMut(&mut R) -> bool + Send,
        removes: bool,
    ) -> Result<Option<R>> {
        let key = id.key::<R>();
        loop {
            let (Some(mut record), revision) = self.read::<R>(&key).await? else { return Ok(None) };
            if !change(&mut record) {
                return Ok(None);
            }
            let mut transaction = Transaction::default();
            let (outcome, is_gone) = (record.outcome(), removes || record.is_gone());
            if (outcome.is_some() || is_gone)
                && let Some(waiting) = record.operation().map(std::mem::take)
            {
                let outcome = outcome.unwrap_or_else(operations::deleted);
                self.end_operation(&id.sibling(&waiting), outcome, &mut transaction).await?;
            }
            match is_gone {
                true => transaction.delete(&key),
                false => transaction.put(&key, record.encode_to_vec()),
            };
            if self.commit(transaction.expect(&key, revision)).await? {
                return Ok(Some(record));
            }
        }
    }

    pub async fn lease(&self, ttl: Duration) -> Result<Lease> {
        Lease::grant(self.store.clone(), ttl).await
    }
}
