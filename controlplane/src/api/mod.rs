//! Dataproc's services. A handler checks a request and stores the wanted state; REST reaches the same handlers.

mod batches;
mod change;
mod clusters;
mod files;
mod filter;
mod jobs;
mod listing;
mod operations;
mod sessions;
mod templates;

use std::sync::Arc;

use fulmen_dataproc::files::files_server::FilesServer;
use fulmen_dataproc::longrunning::operations_server::OperationsServer;
use fulmen_dataproc::records::Workload;
use fulmen_dataproc::v1::EnvironmentConfig;
use fulmen_dataproc::v1::batch_controller_server::BatchControllerServer;
use fulmen_dataproc::v1::cluster_controller_server::ClusterControllerServer;
use fulmen_dataproc::v1::job_controller_server::JobControllerServer;
use fulmen_dataproc::v1::session_controller_server::SessionControllerServer;
use fulmen_dataproc::v1::session_template_controller_server::SessionTemplateControllerServer;
use prost_types::FieldMask;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::access::{Caller, Role};
use crate::rules::names;
use crate::state::{Id, Record};
use crate::{Plane, Result};

/// A request is stored up to four times in one transaction, and etcd takes 1.5 MB.
pub const MAX_REQUEST_BYTES: usize = 256 << 10;

type Reply<T> = Result<Response<T>>;

#[derive(Clone)]
pub struct Api(pub Arc<Plane>);

impl Api {
    /// Each request must have its [`Caller`].
    pub fn routes(&self) -> Routes {
        Routes::new(ClusterControllerServer::new(self.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(JobControllerServer::new(self.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(BatchControllerServer::new(self.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(SessionControllerServer::new(self.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(
                SessionTemplateControllerServer::new(self.clone()).max_decoding_message_size(MAX_REQUEST_BYTES),
            )
            .add_service(OperationsServer::new(self.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(FilesServer::new(self.clone()))
    }

    async fn load<R: Record>(&self, id: &Id) -> Result<R> {
        found(id, self.0.state.get(id).await?)
    }

    /// The `gs://` folder for the output of a batch or a session.
    async fn serverless_folder(
        &self,
        caller: &Caller,
        id: &Id,
        environment: Option<&EnvironmentConfig>,
        leaf: &str,
    ) -> Result<String> {
        let execution = environment.and_then(|environment| environment.execution_config.as_ref());
        let bucket = self
            .0
            .objects
            .staging_bucket(caller, id, execution.map_or("", |execution| &execution.staging_bucket))
            .await?;
        Ok(folder(&bucket, leaf))
    }

    /// The resource is gone whether or not this succeeds.
    async fn delete_output(&self, workload: Option<&Workload>) {
        if let Some(workload) = workload
            && let Err(status) = self.0.objects.delete_folder(&workload.folder_uri).await
        {
            tracing::warn!("{} was not deleted: {}", workload.folder_uri, status.message());
        }
    }
}

fn folder(bucket: &str, leaf: &str) -> String {
    format!("gs://{bucket}/google-cloud-dataproc-metainfo/{leaf}")
}

fn output_uri(workload: &Workload) -> String {
    format!("{}/driveroutput", workload.folder_uri)
}

fn traceparent() -> Option<String> {
    fulmen_telemetry::trace::parent_of(&tracing::Span::current())
}

fn open<T>(request: Request<T>) -> (Caller, T) {
    (Caller::of(&request), request.into_inner())
}

fn reply<T>(message: T) -> Reply<T> {
    Ok(Response::new(message))
}

impl Caller {
    fn reach(&self, role: Role, project: &str, region: &str, name: &str) -> Result<Id> {
        let id = names::id(project, region, name)?;
        self.require(role, project).map(|()| id)
    }

    fn reach_path<R: Record>(&self, role: Role, path: &str) -> Result<Id> {
        let id = names::parse(R::KIND, path)?;
        self.require(role, &id.project).map(|()| id)
    }
}

fn found<R: Record>(id: &Id, record: Option<R>) -> Result<R> {
    record.ok_or_else(|| Status::not_found(format!("Not found: {}", id.path::<R>())))
}

fn vacant<R: Record>(id: &Id, record: Option<R>) -> Result<()> {
    match record {
        Some(_) => Err(Status::already_exists(format!("Already exists: {}", id.path::<R>()))),
        None => Ok(()),
    }
}

/// `state` forbids what was asked for.
fn wrong_state<R: Record>(id: &Id, state: &str, rule: &str) -> Status {
    Status::failed_precondition(format!("{} is {state}, but {rule}.", id.path::<R>()))
}

/// Clients spell a field's name in camel case or with underscores.
fn folded(name: &str) -> String {
    name.replace('_', "").to_ascii_lowercase()
}

fn mask_paths(mask: Option<FieldMask>) -> Result<Vec<String>> {
    crate::rules::required("updateMask", mask.map(|mask| mask.paths).filter(|paths| !paths.is_empty()))
}
