//! Chooses the one replica that acts on the state.

use std::time::Duration;

use super::State;
use crate::Result;
use crate::store::{Lease, Transaction};

pub(super) const KEY: &str = "leader";
/// How long a dead leader holds up the next.
const TERM: Duration = Duration::from_secs(3);

/// Resigns when dropped.
pub struct Leadership {
    /// Refuses writes once another replica leads.
    pub state: State,
    pub lease: Lease,
}

impl Leadership {
    pub async fn lost(&self) {
        self.lease.lost().await;
    }
}

impl State {
    /// Waits until this replica leads.
    pub async fn campaign(&self, name: &str) -> Result<Leadership> {
        let mut watch = self.store.watch(KEY);
        loop {
            if self.leader().await?.is_none() {
                let lease = self.lease(TERM).await?;
                let mut claim = Transaction::default();
                if let Some(fence) =
                    self.store.commit(claim.expect(KEY, 0).put_leased(KEY, name.into(), lease.id)).await?
                {
                    return Ok(Leadership { state: Self { store: self.store.clone(), fence: Some(fence) }, lease });
                }
            }
            watch.changed().await;
        }
    }

    /// The name that the leader campaigned under.
    pub async fn leader(&self) -> Result<Option<String>> {
        Ok(self.store.get(KEY).await?.map(|entry| String::from_utf8_lossy(&entry.value).into_owned()))
    }
}
