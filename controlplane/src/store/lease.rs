//! A lease that renews itself.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{LeaseId, Store};
use crate::Result;

/// Is revoked when dropped.
pub struct Lease {
    pub id: LeaseId,
    ended: CancellationToken,
}

impl Lease {
    pub async fn grant(store: Arc<dyn Store>, ttl: Duration) -> Result<Self> {
        let asked = Instant::now();
        let (id, ended) = (store.grant(ttl).await?, CancellationToken::new());
        let lease = Self { id, ended: ended.clone() };
        tokio::spawn(async move {
            ended.run_until_cancelled(keep_alive(&*store, id, ttl, asked)).await;
            ended.cancel();
            // If this fails, the lease runs out by itself.
            let _ = store.revoke(id).await;
        });
        Ok(lease)
    }

    /// Returns once the store may have let the lease go.
    pub async fn lost(&self) {
        self.ended.cancelled().await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}

async fn keep_alive(store: &dyn Store, id: LeaseId, ttl: Duration, mut renewed: Instant) {
    loop {
        sleep(ttl / 6).await;
        let asked = Instant::now();
        match timeout_at(renewed.max(asked - ttl / 2) + ttl, store.renew(id)).await {
            Ok(Ok(true)) => renewed = asked,
            Ok(Err(_)) if renewed.elapsed() < ttl => {}
            _ => return,
        }
    }
}
