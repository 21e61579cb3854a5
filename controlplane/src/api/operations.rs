//! `google.longrunning.Operations`.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use fulmen_dataproc::longrunning::operations_server::Operations;
use fulmen_dataproc::longrunning::*;
use fulmen_dataproc::records::{BatchRecord, ClusterRecord, JobRecord, OperationRecord, SessionRecord};
use fulmen_dataproc::v1::batch_operation_metadata::BatchOperationType;
use fulmen_dataproc::v1::cluster_operation_status::State;
use fulmen_dataproc::v1::session_operation_metadata::SessionOperationType;
use fulmen_dataproc::v1::{
    BatchOperationMetadata, ClusterOperationMetadata, ClusterOperationStatus, JobMetadata, SessionOperationMetadata,
    batch,
};
use itertools::Itertools;
use tokio::time::{Instant, timeout_at};
use tonic::{Request, Status};

use super::listing::{Listed, Query, state_values, time_value};
use super::sessions::terminate;
use super::{Api, Reply, open, reply, wrong_state};
use crate::Result;
use crate::access::Role;
use crate::rules::names;
use crate::state::operations::pack;
use crate::state::{Id, Record, Resource};

/// Clients poll at once and then sleep for seconds, and most operations end sooner than that. So a poll of one that is
/// younger than this waits for its end.
const YOUTH: Duration = Duration::from_millis(1500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

impl Listed for OperationRecord {
    const FIELDS: &[&str] = &["status.state", "operation_state_matcher", "clusterName", "operationType", "create_time"];
    const ORDER: &str = "create_time desc";

    fn values(&self, _: &Id, field: &str) -> Vec<String> {
        match field {
            "clustername" => Vec::from_iter((self.kind == ClusterRecord::KIND).then(|| self.target.clone())),
            "operationtype" => vec![self.verb.clone()],
            "createtime" => time_value(self.create_time),
            _ => state_values(state_of(self).as_str_name(), self.done_time.is_none()),
        }
    }

    fn labelled(&self) -> Option<&BTreeMap<String, String>> {
        Some(&self.labels)
    }
}

fn state_of(operation: &OperationRecord) -> State {
    if operation.done_time.is_some() { State::Done } else { State::Running }
}

/// gcloud's older form of a filter is a JSON object of fields and values.
fn plain_filter(text: &str) -> String {
    match serde_json::from_str::<BTreeMap<String, String>>(text) {
        Ok(fields) => fields.iter().map(|(field, value)| format!("{field} = \"{value}\"")).join(" "),
        Err(_) => text.to_owned(),
    }
}

impl Api {
    pub(super) async fn describe_operation(&self, record: OperationRecord) -> Result<Operation> {
        let (state, target) =
            (state_of(&record), names::parse(OperationRecord::KIND, &record.name)?.sibling(&record.target));
        let OperationRecord { name, target_uuid, verb, labels, warnings, create_time, done_time, .. } = record;
        let description = format!("{verb} {}/{}", record.kind, target.name);
        let metadata = match record.kind.as_str() {
            JobRecord::KIND => {
                let job = self.0.state.get::<JobRecord>(&target).await?.filter(|job| job.uuid() == target_uuid);
                let status = job.and_then(|record| record.job?.status);
                pack(&JobMetadata { job_id: target.name, status, operation_type: verb, start_time: create_time })
            }
            BatchRecord::KIND => pack(&BatchOperationMetadata {
                batch: target.path::<BatchRecord>(),
                batch_uuid: target_uuid,
                operation_type: BatchOperationType::Batch.into(),
                create_time,
                done_time,
                description,
                labels,
                warnings,
            }),
            SessionRecord::KIND => pack(&SessionOperationMetadata {
                session: target.path::<SessionRecord>(),
                session_uuid: target_uuid,
                operation_type: SessionOperationType::from_str_name(&verb).unwrap_or_default().into(),
                create_time,
                done_time,
                description,
                labels,
                warnings,
            }),
            _ => {
                let status = |state: State, state_start_time| ClusterOperationStatus {
                    state: state.into(),
                    state_start_time,
                    ..ClusterOperationStatus::default()
                };
                pack(&ClusterOperationMetadata {
                    cluster_name: target.name,
                    cluster_uuid: target_uuid,
                    status: Some(status(state, done_time.or(create_time))),
                    status_history: vec![status(State::Pending, create_time)],
                    operation_type: verb,
                    description,
                    labels,
                    warnings,
                    child_operation_ids: Vec::new(),
                })
            }
        };
        let result = record.error.map(operation::Result::Error).or(record.response.map(operation::Result::Response));
        Ok(Operation { name, metadata: Some(metadata), done: done_time.is_some(), result })
    }

    /// Answers when the operation is done, or after the time that `patience` allows it.
    async fn await_operation(&self, id: &Id, patience: impl Fn(&OperationRecord) -> Duration) -> Reply<Operation> {
        let mut watch = self.0.state.store.watch(&id.key::<OperationRecord>());
        let mut record = self.load::<OperationRecord>(id).await?;
        let deadline = Instant::now() + patience(&record);
        while record.done_time.is_none() && timeout_at(deadline, watch.changed()).await.is_ok() {
            record = self.load(id).await?;
        }
        reply(self.describe_operation(record).await?)
    }
}

#[tonic::async_trait]
impl Operations for Api {
    async fn get_operation(&self, request: Request<GetOperationRequest>) -> Reply<Operation> {
        let (caller, request) = open(request);
        let age = |record: &OperationRecord| SystemTime::try_from(record.create_time?).ok()?.elapsed().ok();
        let id = caller.reach_path::<OperationRecord>(Role::Viewer, &request.name)?;
        self.await_operation(&id, |record| YOUTH.saturating_sub(age(record).unwrap_or(YOUTH))).await
    }

    async fn wait_operation(&self, request: Request<WaitOperationRequest>) -> Reply<Operation> {
        let (caller, request) = open(request);
        let asked = request.timeout.map_or(LONGEST_WAIT, |timeout| timeout.try_into().unwrap_or_default());
        let id = caller.reach_path::<OperationRecord>(Role::Viewer, &request.name)?;
        self.await_operation(&id, |_| asked.min(LONGEST_WAIT)).await
    }

    async fn list_operations(&self, request: Request<ListOperationsRequest>) -> Reply<ListOperationsResponse> {
        let (caller, request) = open(request);
        let place = names::split_parent(request.name.strip_suffix("/operations").unwrap_or(&request.name))?;
        let query = Query::new::<OperationRecord>(
            place,
            &plain_filter(&request.filter),
            request.page_size,
            &request.page_token,
        )?;
        let (records, next_page_token) = self.page::<OperationRecord>(&caller, query).await?;
        let operations =
            futures::future::try_join_all(records.into_iter().map(|record| self.describe_operation(record))).await?;
        reply(ListOperationsResponse { operations, next_page_token })
    }

    async fn cancel_operation(&self, request: Request<CancelOperationRequest>) -> Reply<()> {
        let (caller, request) = open(request);
        let id = caller.reach_path::<OperationRecord>(Role::Editor, &request.name)?;
        let operation = self.load::<OperationRecord>(&id).await?;
        let (state, target, uuid) = (&self.0.state, id.sibling(&operation.target), &operation.target_uuid);
        match operation.kind.as_str() {
            _ if operation.done_time.is_some() => {}
            JobRecord::KIND => drop(self.cancel_job_of(&target, uuid).await?),
            BatchRecord::KIND => {
                let cancel = |record: &mut BatchRecord| {
                    let is_active = matches!(record.state(), batch::State::Pending | batch::State::Running);
                    (is_active && record.uuid() == uuid)
                        .then(|| record.set_state(batch::State::Cancelling, ""))
                        .is_some()
                };
                state.update(&target, cancel).await?;
            }
            SessionRecord::KIND if operation.verb == "CREATE" => {
                state
                    .update(&target, |record: &mut SessionRecord| record.operation == id.name && terminate(record))
                    .await?;
            }
            _ => {
                let rule =
                    "Only the operation of a job, a batch or a new session can be cancelled. Stop or delete a cluster.";
                return Err(Status::failed_precondition(rule));
            }
        }
        reply(())
    }

    async fn delete_operation(&self, request: Request<DeleteOperationRequest>) -> Reply<()> {
        let (caller, request) = open(request);
        let id = caller.reach_path::<OperationRecord>(Role::Editor, &request.name)?;
        if self.load::<OperationRecord>(&id).await?.done_time.is_none() {
            return Err(wrong_state::<OperationRecord>(&id, "RUNNING", "must be DONE to be deleted"));
        }
        self.0.state.remove(&id, |_: &OperationRecord| true).await?;
        reply(())
    }
}
