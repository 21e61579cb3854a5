//! The store that replicas share.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{
    Client, Compare, CompareOp, ConnectOptions, Error, GetOptions, KeyValue, PutOptions, TlsOptions, Txn, TxnOp,
    WatchOptions,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Changes, Entry, LeaseId, Revision, Store, Transaction, Watch, Write, unavailable};
use crate::Result;

/// Leaves the rest of etcd to others.
const NAMESPACE: &str = "/fulmen/";
const TIMEOUT: Duration = Duration::from_secs(10);
const PING_PERIOD: Duration = Duration::from_secs(10);
const RETRY_PERIOD: Duration = Duration::from_millis(250);

pub struct Etcd {
    client: Client,
    changes: Arc<Changes>,
    _watcher: AbortOnDropHandle<()>,
}

impl Etcd {
    pub async fn connect(urls: &[String], tls: Option<TlsOptions>) -> Result<Self> {
        let options = ConnectOptions::new().with_connect_timeout(TIMEOUT).with_timeout(TIMEOUT);
        let mut options = options.with_keep_alive(PING_PERIOD, TIMEOUT).with_require_leader(true);
        if let Some(tls) = tls {
            options = options.with_tls(tls);
        }
        let client = Client::connect(urls, Some(options)).await.map_err(unavailable)?;
        let changes = Arc::new(Changes::new());
        let (mut watcher, announcer) = (client.clone(), changes.clone());
        let watcher = tokio::spawn(async move {
            loop {
                if let Err(error) = relay_changes(&mut watcher, &announcer).await {
                    tracing::debug!(%error, "the watch on etcd broke");
                }
                tokio::time::sleep(RETRY_PERIOD).await;
            }
        });
        Ok(Self { client, changes, _watcher: AbortOnDropHandle::new(watcher) })
    }

    async fn range(&self, from: &str, options: Option<GetOptions>) -> Result<Vec<Entry>> {
        let mut client = self.client.kv_client().max_decoding_message_size(usize::MAX);
        let response = client.get(outer(from), options).await.map_err(unavailable)?;
        let entry =
            |pair: &KeyValue| Entry { key: inner(pair), value: pair.value().to_vec(), revision: pair.mod_revision() };
        Ok(response.kvs().iter().map(entry).collect())
    }
}

async fn relay_changes(client: &mut Client, changes: &Changes) -> Result<(), Error> {
    let mut watcher = client.watch_client().max_decoding_message_size(usize::MAX);
    let mut stream = watcher.watch(NAMESPACE, Some(WatchOptions::new().with_prefix())).await?;
    while let Some(response) = stream.message().await?.filter(|response| !response.canceled()) {
        if response.created() {
            // For whatever happened while nothing watched.
            changes.announce(None);
        }
        for pair in response.events().iter().filter_map(|event| event.kv()) {
            changes.announce(Some(&inner(pair)));
        }
    }
    Ok(())
}

fn outer(key: &str) -> String {
    format!("{NAMESPACE}{key}")
}

fn inner(pair: &KeyValue) -> String {
    String::from_utf8_lossy(pair.key().get(NAMESPACE.len()..).unwrap_or_default()).into_owned()
}

#[async_trait]
impl Store for Etcd {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.range(key, None).await?.pop())
    }

    async fn scan(&self, prefix: &str, from: &str, limit: usize) -> Result<Vec<Entry>> {
        // No UTF-8 has this byte.
        let end = [outer(prefix).as_bytes(), &[0xff]].concat();
        let options = GetOptions::new().with_range(end).with_limit(i64::try_from(limit).unwrap_or(0));
        self.range(from.max(prefix), Some(options)).await
    }

    async fn commit(&self, transaction: &Transaction) -> Result<Option<Revision>> {
        let compare =
            |(key, revision): &(String, Revision)| Compare::mod_revision(outer(key), CompareOp::Equal, *revision);
        let operation = |write: &Write| match write {
            Write::Put { key, value, lease } => {
                TxnOp::put(outer(key), value.clone(), lease.map(|lease| PutOptions::new().with_lease(lease)))
            }
            Write::Delete { key } => TxnOp::delete(outer(key), None),
        };
        let request = Txn::new()
            .when(transaction.expected.iter().map(compare).collect::<Vec<_>>())
            .and_then(transaction.writes.iter().map(operation).collect::<Vec<_>>());
        let response = self.client.kv_client().txn(request).await.map_err(unavailable)?;
        Ok(response.header().filter(|_| response.succeeded()).map(|header| header.revision()))
    }

    fn watch(&self, prefix: &str) -> Watch {
        self.changes.watch(prefix)
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        let seconds = ttl.as_secs_f64().ceil() as i64;
        Ok(self.client.lease_client().grant(seconds, None).await.map_err(unavailable)?.id())
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool> {
        match self.client.lease_client().keep_alive(lease).await {
            Ok(_) => Ok(true),
            Err(Error::LeaseKeepAliveError(reason)) if reason.contains("not found") => Ok(false),
            Err(error) => Err(unavailable(error)),
        }
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        match self.client.lease_client().revoke(lease).await {
            Err(Error::GRpcStatus(status)) if status.code() == tonic::Code::NotFound => Ok(()),
            outcome => outcome.map(drop).map_err(unavailable),
        }
    }
}
