//! Long-running operations. One is written with the change that it stands for, and ends with the change that settles
//! its resource, so none can be left waiting.

use std::time::Duration;

use fulmen_dataproc::records::{OperationRecord, RequestRecord};
use fulmen_dataproc::rpc;
use prost::{Message, Name};
use prost_types::{Any, Timestamp};
use tonic::Status;

use super::{Id, Record, State, now};
use crate::Result;
use crate::store::Transaction;

/// For how long finished operations and request ids are remembered.
const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

pub type Outcome = Result<Any>;

impl Record for OperationRecord {
    const KIND: &'static str = "operations";
}

impl Record for RequestRecord {
    const KIND: &'static str = "requests";
}

pub fn pack<M: Name>(message: &M) -> Any {
    Any { type_url: format!("type.googleapis.com/{}", M::full_name()), value: message.encode_to_vec() }
}

pub(super) fn deleted() -> Outcome {
    Ok(pack(&()))
}

pub fn finish(operation: &mut OperationRecord, outcome: Outcome) {
    operation.done_time = Some(now());
    match outcome {
        Ok(response) => operation.response = Some(response),
        Err(error) => {
            operation.error = Some(rpc::Status { code: error.code().into(), message: error.message().into() })
        }
    }
}

impl State {
    pub async fn end_operation(&self, id: &Id, outcome: Outcome, transaction: &mut Transaction) -> Result<()> {
        if id.name.is_empty() {
            return Ok(());
        }
        let key = id.key::<OperationRecord>();
        if let (Some(mut operation), revision) = self.read::<OperationRecord>(&key).await? {
            // Only a deletion is content with a resource that has vanished.
            let is_lost = operation.verb != "DELETE" && outcome.as_ref().ok() == deleted().ok().as_ref();
            finish(&mut operation, if is_lost { Err(Status::aborted("The resource was deleted.")) } else { outcome });
            transaction.expect(&key, revision).put(&key, operation.encode_to_vec());
        }
        Ok(())
    }

    pub async fn forget_old_operations(&self) -> Result<()> {
        self.forget(|operation: &OperationRecord| operation.done_time).await?;
        self.forget(|request: &RequestRecord| request.time).await
    }

    async fn forget<R: Record>(&self, time: fn(&R) -> Option<Timestamp>) -> Result<()> {
        let oldest = now().seconds - RETENTION.as_secs() as i64;
        for (id, record) in self.list::<R>().await? {
            if time(&record).is_some_and(|time| time.seconds < oldest) {
                self.remove(&id, |_: &R| true).await?;
            }
        }
        Ok(())
    }
}
