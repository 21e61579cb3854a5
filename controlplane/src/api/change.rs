//! Writes a resource, its operation and the id of the request in one transaction.

use fulmen_dataproc::longrunning::Operation;
use fulmen_dataproc::records::{OperationRecord, RequestRecord};
use prost::Message;
use tonic::Status;
use uuid::Uuid;

use super::{Api, Reply, reply};
use crate::Result;
use crate::rules::names;
use crate::state::operations::finish;
use crate::state::{Id, Record, Resource, now};
use crate::store::Transaction;

pub(super) struct Change<'a> {
    pub id: &'a Id,
    pub verb: &'static str,
    /// Empty if the client gave none.
    request_id: &'a str,
    pub operation: Id,
    pub warnings: Vec<String>,
}

impl<'a> Change<'a> {
    pub fn new(id: &'a Id, verb: &'static str, request_id: &'a str) -> Result<Self> {
        names::check_request(request_id)?;
        Ok(Self { id, verb, request_id, operation: id.sibling(&Uuid::new_v4().to_string()), warnings: Vec::new() })
    }

    fn request<R: Record>(&self) -> Option<Id> {
        (!self.request_id.is_empty())
            .then(|| self.id.sibling(&format!("{}.{}.{}", R::KIND, self.verb, self.request_id)))
    }
}

impl Api {
    /// The operation of an earlier request with the same id.
    pub(super) async fn repeated<R: Record>(&self, change: &Change<'_>) -> Result<Option<OperationRecord>> {
        let Some(request) = change.request::<R>() else { return Ok(None) };
        let Some(earlier) = self.0.state.get::<RequestRecord>(&request).await? else { return Ok(None) };
        self.load(&change.id.sibling(&earlier.operation)).await.map(Some)
    }

    /// Stores what `apply` makes of the present record. It is called again if another writer came first.
    pub(super) async fn change<R: Resource + PartialEq>(
        &self,
        change: Change<'_>,
        mut apply: impl FnMut(Option<R>) -> Result<R> + Send,
    ) -> Result<OperationRecord> {
        let (state, key) = (&self.0.state, change.id.key::<R>());
        loop {
            // In this order, so that a record that a twin of this request has just made is known for that.
            let (before, revision) = state.read::<R>(&key).await?;
            if let Some(operation) = self.repeated::<R>(&change).await? {
                return Ok(operation);
            }
            let mut record = apply(before.clone())?;
            let is_unchanged = before.as_ref() == Some(&record);
            let waiting = change.id.sibling(&record.operation().map(std::mem::take).unwrap_or_default());
            if is_unchanged && let Some(operation) = state.get::<OperationRecord>(&waiting).await? {
                return Ok(operation);
            }
            let mut transaction = Transaction::default();
            let superseded = Status::aborted(format!("A later {} took the place of this operation.", change.verb));
            state.end_operation(&waiting, Err(superseded), &mut transaction).await?;

            let mut operation = OperationRecord {
                name: change.operation.path::<OperationRecord>(),
                kind: R::KIND.into(),
                target: change.id.name.clone(),
                target_uuid: record.uuid().into(),
                verb: change.verb.into(),
                labels: record.labels().cloned().unwrap_or_default(),
                warnings: change.warnings.clone(),
                create_time: Some(now()),
                ..OperationRecord::default()
            };
            match record.outcome() {
                Some(outcome) => finish(&mut operation, outcome),
                None => record.operation().into_iter().for_each(|name| name.clone_from(&change.operation.name)),
            }
            match record.is_gone() {
                true => transaction.delete(&key),
                false => transaction.put(&key, record.encode_to_vec()),
            };
            transaction
                .expect(&key, revision)
                .put(&change.operation.key::<OperationRecord>(), operation.encode_to_vec());
            if let Some(request) = change.request::<R>().map(|request| request.key::<RequestRecord>()) {
                let (target, operation) = (change.id.name.clone(), change.operation.name.clone());
                let done = RequestRecord { target, operation, time: Some(now()) };
                transaction.expect(&request, 0).put(&request, done.encode_to_vec());
            }
            if state.commit(&mut transaction).await? {
                return Ok(operation);
            }
        }
    }

    /// As [`Self::change`], for a call that answers with its operation.
    pub(super) async fn operate<R: Resource + PartialEq>(
        &self,
        change: Change<'_>,
        apply: impl FnMut(Option<R>) -> Result<R> + Send,
    ) -> Reply<Operation> {
        reply(self.describe_operation(self.change(change, apply).await?).await?)
    }

    /// Removes a job or a batch, unless it has yet to end.
    pub(super) async fn remove_ended<R: Resource>(&self, id: &Id) -> Result<R> {
        if let Some(record) = self.0.state.remove(id, |record: &R| record.outcome().is_some()).await? {
            return Ok(record);
        }
        self.load::<R>(id).await?;
        Err(super::wrong_state::<R>(id, "active", "must have ended to be deleted; cancel it first"))
    }
}
