//! `BatchController`.

use std::collections::BTreeMap;

use fulmen_dataproc::longrunning::Operation;
use fulmen_dataproc::records::{BatchRecord, OperationRecord};
use fulmen_dataproc::v1::batch::State;
use fulmen_dataproc::v1::batch_controller_server::BatchController;
use fulmen_dataproc::v1::*;
use tonic::Request;
use uuid::Uuid;

use super::change::Change;
use super::listing::{Listed, Query, time_value};
use super::{Api, Reply, open, output_uri, reply, traceparent, vacant};
use crate::access::Role;
use crate::rules::serverless::Use;
use crate::rules::{self, Checked, names, required};
use crate::state::{Id, Resource, now};

impl Listed for BatchRecord {
    const FIELDS: &[&str] = &["batch_id", "batch_uuid", "state", "create_time"];
    const ORDER: &str = "create_time desc";

    fn values(&self, id: &Id, field: &str) -> Vec<String> {
        match field {
            "batchid" => vec![id.name.clone()],
            "batchuuid" => vec![self.uuid().into()],
            "state" => vec![self.state().as_str_name().into()],
            _ => time_value(self.batch.as_ref().and_then(|batch| batch.create_time)),
        }
    }

    fn labelled(&self) -> Option<&BTreeMap<String, String>> {
        self.labels()
    }
}

#[tonic::async_trait]
impl BatchController for Api {
    async fn create_batch(&self, request: Request<CreateBatchRequest>) -> Reply<Operation> {
        let (caller, request) = open(request);
        let ((project, region), name) = (names::split_parent(&request.parent)?, names::or_generated(&request.batch_id));
        names::check_serverless("batchId", &name)?;
        let id = caller.reach(Role::Editor, project, region, &name)?;
        let mut change = Change::new(&id, "CREATE", &request.request_id)?;
        let given = required("batch", request.batch)?;
        names::check_labels(&given.labels)?;
        let mut program = rules::program::of_batch(given.batch_config.clone())?;
        let (mut runtime, environment) = (given.runtime_config.unwrap_or_default(), given.environment_config);
        let Checked { mut workload, warnings } =
            rules::serverless::check(&name, Use::Batch(program.kind()), &mut runtime, environment.as_ref())?;
        crate::nodes::check_runnable(&self.0.state, project, &program, &workload).await?;

        let uuid = Uuid::new_v4().to_string();
        workload.folder_uri =
            self.serverless_folder(&caller, &id, environment.as_ref(), &format!("batches/{uuid}")).await?;
        (program.output_uri, change.warnings) = (output_uri(&workload), warnings);
        let batch = Batch {
            name: id.path::<BatchRecord>(),
            uuid,
            create_time: Some(now()),
            creator: caller.name,
            labels: given.labels,
            batch_config: given.batch_config,
            runtime_config: Some(runtime),
            environment_config: Some(environment.unwrap_or_default()),
            runtime_info: Some(RuntimeInfo { output_uri: program.output_uri.clone(), ..RuntimeInfo::default() }),
            operation: change.operation.path::<OperationRecord>(),
            ..Batch::default()
        };
        let mut record = BatchRecord {
            batch: Some(batch),
            workload: Some(workload),
            program: Some(program),
            traceparent: traceparent(),
            ..BatchRecord::default()
        };
        record.set_state(State::Pending, "");
        self.operate(change, |old| vacant(&id, old).map(|()| record.clone())).await
    }

    async fn get_batch(&self, request: Request<GetBatchRequest>) -> Reply<Batch> {
        let (caller, request) = open(request);
        let id = caller.reach_path::<BatchRecord>(Role::Viewer, &request.name)?;
        reply(self.load::<BatchRecord>(&id).await?.batch.unwrap_or_default())
    }

    async fn list_batches(&self, request: Request<ListBatchesRequest>) -> Reply<ListBatchesResponse> {
        let (caller, request) = open(request);
        let place = names::split_parent(&request.parent)?;
        let mut query = Query::new::<BatchRecord>(place, &request.filter, request.page_size, &request.page_token)?;
        if !request.order_by.is_empty() {
            query.order = &request.order_by;
        }
        let (records, next_page_token) = self.page::<BatchRecord>(&caller, query).await?;
        let batches = records.into_iter().filter_map(|record| record.batch).collect();
        reply(ListBatchesResponse { batches, next_page_token, unreachable: Vec::new() })
    }

    async fn delete_batch(&self, request: Request<DeleteBatchRequest>) -> Reply<()> {
        let (caller, request) = open(request);
        let id = caller.reach_path::<BatchRecord>(Role::Editor, &request.name)?;
        self.delete_output(self.remove_ended::<BatchRecord>(&id).await?.workload.as_ref()).await;
        reply(())
    }
}
