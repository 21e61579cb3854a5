//! `JobController`.

use std::collections::BTreeMap;

use fulmen_dataproc::longrunning::Operation;
use fulmen_dataproc::records::{ClusterRecord, JobRecord, OperationRecord};
use fulmen_dataproc::v1::cluster_status::State as ClusterState;
use fulmen_dataproc::v1::job_controller_server::JobController;
use fulmen_dataproc::v1::job_status::State;
use fulmen_dataproc::v1::list_jobs_request::JobStateMatcher;
use fulmen_dataproc::v1::*;
use tonic::{Request, Status};
use uuid::Uuid;

use super::change::Change;
use super::listing::{Listed, Query, state_values, time_value};
use super::{Api, Reply, found, mask_paths, open, output_uri, reply, traceparent, vacant, wrong_state};
use crate::Result;
use crate::access::Role;
use crate::rules::{self, Checked, broken, names, required};
use crate::state::{Id, Record, Resource};

impl Listed for JobRecord {
    const FIELDS: &[&str] = &["status.state", "clusterName", "placement.clusterName", "insertTime"];
    const ORDER: &str = "insertTime desc";

    fn values(&self, _: &Id, field: &str) -> Vec<String> {
        let Some(job) = &self.job else { return Vec::new() };
        match field {
            "status.state" => state_values(self.state().as_str_name(), !job.done),
            "inserttime" => {
                time_value(job.status_history.iter().chain(&job.status).find_map(|status| status.state_start_time))
            }
            _ => Vec::from_iter(job.placement.as_ref().map(|placement| placement.cluster_name.clone())),
        }
    }

    fn labelled(&self) -> Option<&BTreeMap<String, String>> {
        self.labels()
    }
}

fn takes_jobs(cluster: &ClusterRecord) -> bool {
    use ClusterState::{Creating, ErrorDueToUpdate, Running, Starting, Updating};
    matches!(cluster.state(), Creating | Starting | Running | Updating | ErrorDueToUpdate)
}

impl Api {
    /// The cluster of that name, or else the first with those labels.
    async fn cluster_for(&self, job: &Id, placement: &JobPlacement) -> Result<(Id, ClusterRecord)> {
        if placement.cluster_name.is_empty() && !placement.cluster_labels.is_empty() {
            let has_labels = |labels: &BTreeMap<_, _>| {
                placement.cluster_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            };
            let clusters = self.0.state.list_under::<ClusterRecord>(&job.sibling("").key::<ClusterRecord>()).await?;
            let fit = clusters
                .into_iter()
                .find(|(_, cluster)| takes_jobs(cluster) && cluster.labels().is_some_and(has_labels));
            return fit.ok_or_else(|| Status::not_found("No running cluster has all of placement.clusterLabels."));
        }
        names::check_cluster(&placement.cluster_name)?;
        let id = job.sibling(&placement.cluster_name);
        let cluster = self.load::<ClusterRecord>(&id).await?;
        match takes_jobs(&cluster) {
            true => Ok((id, cluster)),
            false => {
                Err(wrong_state::<ClusterRecord>(&id, cluster.state().as_str_name(), "must be RUNNING to take a job"))
            }
        }
    }

    async fn submit(&self, request: Request<SubmitJobRequest>) -> Result<(Id, OperationRecord)> {
        let (caller, request) = open(request);
        let given = required("job", request.job)?;
        let name = names::or_generated(given.reference.as_ref().map_or("", |reference| &reference.job_id));
        names::check_job(&name)?;
        let id = caller.reach(Role::Editor, &request.project_id, &request.region, &name)?;
        let change = Change::new(&id, "SUBMIT", &request.request_id)?;
        if let Some(earlier) = self.repeated::<JobRecord>(&change).await? {
            return Ok((id.sibling(&earlier.target), earlier));
        }
        names::check_labels(&given.labels)?;
        given.scheduling.as_ref().map(rules::cluster::check_scheduling).transpose()?;
        let (mut program, logging) = rules::program::of_job(given.type_job.clone())?;
        let placement = required("placement", given.placement)?;
        let (cluster_id, cluster) = self.cluster_for(&id, &placement).await?;
        let job = Job {
            reference: Some(JobReference { project_id: id.project.clone(), job_id: name }),
            placement: Some(JobPlacement {
                cluster_name: cluster_id.name,
                cluster_uuid: cluster.uuid().into(),
                ..placement
            }),
            job_uuid: Uuid::new_v4().to_string(),
            type_job: given.type_job,
            labels: given.labels,
            scheduling: given.scheduling,
            driver_scheduling_config: given.driver_scheduling_config,
            ..Job::default()
        };
        let mut record = JobRecord { job: Some(job), traceparent: traceparent(), ..JobRecord::default() };
        let (shared, properties) = (cluster.workload.unwrap_or_default(), required("properties", record.shown())?);
        let Checked { mut workload, warnings } =
            rules::cluster::check_job(&id.name, &shared, properties, logging.as_ref())?;
        crate::nodes::check_runnable(&self.0.state, &id.project, &program, &workload).await?;

        // A job's id may be used again, so its folder has its UUID.
        workload.folder_uri = format!("{}/jobs/{}", shared.folder_uri, record.uuid());
        program.output_uri = output_uri(&workload);
        let job = record.job.get_or_insert_default();
        job.driver_control_files_uri = format!("{}/", workload.folder_uri);
        job.driver_output_resource_uri = program.output_uri.clone();
        (record.workload, record.program) = (Some(workload), Some(program));
        // The operation of a job has no field for warnings.
        record.set_state(State::Pending, &warnings.join(" "));
        let operation = self.change(change, |old| vacant(&id, old).map(|()| record.clone())).await?;
        Ok((id.sibling(&operation.target), operation))
    }

    /// Does nothing to a job that has ended or is another than `uuid`.
    pub(super) async fn cancel_job_of(&self, id: &Id, uuid: &str) -> Result<Option<JobRecord>> {
        let cancel = |job: &mut JobRecord| {
            let is_active =
                matches!(job.state(), State::Pending | State::SetupDone | State::Running | State::AttemptFailure);
            (is_active && job.uuid() == uuid).then(|| job.set_state(State::CancelPending, "")).is_some()
        };
        self.0.state.update(id, cancel).await
    }
}

#[tonic::async_trait]
impl JobController for Api {
    async fn submit_job(&self, request: Request<SubmitJobRequest>) -> Reply<Job> {
        let (id, _) = self.submit(request).await?;
        reply(self.load::<JobRecord>(&id).await?.job.unwrap_or_default())
    }

    async fn submit_job_as_operation(&self, request: Request<SubmitJobRequest>) -> Reply<Operation> {
        reply(self.describe_operation(self.submit(request).await?.1).await?)
    }

    async fn get_job(&self, request: Request<GetJobRequest>) -> Reply<Job> {
        let (caller, request) = open(request);
        let id = caller.reach(Role::Viewer, &request.project_id, &request.region, &request.job_id)?;
        reply(self.load::<JobRecord>(&id).await?.job.unwrap_or_default())
    }

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Reply<ListJobsResponse> {
        let (caller, request) = open(request);
        let place = (&*request.project_id, &*request.region);
        let mut query = Query::new::<JobRecord>(place, &request.filter, request.page_size, &request.page_token)?;
        let matcher = Some(request.job_state_matcher())
            .filter(|matcher| *matcher != JobStateMatcher::All && request.filter.is_empty());
        query.filter = query.filter.and("status.state", matcher.map_or("", |matcher| matcher.as_str_name()));
        query.filter = query.filter.and("clusterName", &request.cluster_name);
        let (records, next_page_token) = self.page::<JobRecord>(&caller, query).await?;
        let jobs = records.into_iter().filter_map(|record| record.job).collect();
        reply(ListJobsResponse { jobs, next_page_token, unreachable: Vec::new() })
    }

    async fn update_job(&self, request: Request<UpdateJobRequest>) -> Reply<Job> {
        let (caller, request) = open(request);
        let id = caller.reach(Role::Editor, &request.project_id, &request.region, &request.job_id)?;
        if let Some(path) = mask_paths(request.update_mask)?.iter().find(|path| *path != "labels") {
            return Err(broken("updateMask", path, "labels"));
        }
        let labels = request.job.unwrap_or_default().labels;
        names::check_labels(&labels)?;
        let relabel = |record: &mut JobRecord| record.job.as_mut().map(|job| job.labels.clone_from(&labels)).is_some();
        reply(found(&id, self.0.state.update(&id, relabel).await?)?.job.unwrap_or_default())
    }

    async fn cancel_job(&self, request: Request<CancelJobRequest>) -> Reply<Job> {
        let (caller, request) = open(request);
        let id = caller.reach(Role::Editor, &request.project_id, &request.region, &request.job_id)?;
        let before = self.load::<JobRecord>(&id).await?;
        let record = match self.cancel_job_of(&id, before.uuid()).await? {
            Some(record) => record,
            None => self.load(&id).await?,
        };
        match record.outcome().is_some() && record.state() != State::Cancelled {
            true => Err(wrong_state::<JobRecord>(&id, record.state().as_str_name(), "must be active to be cancelled")),
            false => reply(record.job.unwrap_or_default()),
        }
    }

    async fn delete_job(&self, request: Request<DeleteJobRequest>) -> Reply<()> {
        let (caller, request) = open(request);
        let id = caller.reach(Role::Editor, &request.project_id, &request.region, &request.job_id)?;
        self.delete_output(self.remove_ended::<JobRecord>(&id).await?.workload.as_ref()).await;
        reply(())
    }
}
