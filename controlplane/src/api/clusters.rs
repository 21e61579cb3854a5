//! `ClusterController`.

use std::collections::BTreeMap;

use fulmen_dataproc::longrunning::Operation;
use fulmen_dataproc::records::{ClusterRecord, OperationRecord};
use fulmen_dataproc::v1::cluster_controller_server::ClusterController;
use fulmen_dataproc::v1::cluster_status::State;
use fulmen_dataproc::v1::*;
use tonic::{Request, Status};
use uuid::Uuid;

use super::change::Change;
use super::listing::{Listed, Query, state_values};
use super::{Api, Reply, folded, folder, found, mask_paths, open, reply, vacant, wrong_state};
use crate::Result;
use crate::access::Role;
use crate::rules::{self, Checked, broken, names, required};
use crate::state::operations::{finish, pack};
use crate::state::{Id, Record, Resource, now};
use crate::storage::Location;

impl Listed for ClusterRecord {
    const FIELDS: &[&str] = &["status.state", "clusterName"];
    const ORDER: &str = "clusterName";

    fn values(&self, id: &Id, field: &str) -> Vec<String> {
        let is_active = matches!(self.state(), State::Creating | State::Updating | State::Running | State::Starting);
        if field == "clustername" { vec![id.name.clone()] } else { state_values(self.state().as_str_name(), is_active) }
    }

    fn labelled(&self) -> Option<&BTreeMap<String, String>> {
        self.labels()
    }
}

#[tonic::async_trait]
impl ClusterController for Api {
    async fn create_cluster(&self, request: Request<CreateClusterRequest>) -> Reply<Operation> {
        let (caller, request) = open(request);
        let given = required("cluster", request.cluster)?;
        names::check_cluster(&given.cluster_name)?;
        let id = caller.reach(Role::Editor, &request.project_id, &request.region, &given.cluster_name)?;
        let mut change = Change::new(&id, "CREATE", &request.request_id)?;
        names::check_labels(&given.labels)?;
        if given.virtual_cluster_config.is_some() {
            return Err(Status::invalid_argument("virtualClusterConfig is not supported: nodes are processes."));
        }
        let (mut config, uuid) = (given.config.unwrap_or_default(), Uuid::new_v4().to_string());
        let Checked { mut workload, warnings } = rules::cluster::check(&id.name, &mut config)?;
        config.config_bucket = self.0.objects.staging_bucket(&caller, &id, &config.config_bucket).await?;
        // gcloud fails on a cluster without a zone.
        let machines = config.gce_cluster_config.get_or_insert_default();
        if machines.zone_uri.is_empty() {
            machines.zone_uri = format!("{}-a", id.region);
        }
        config.lifecycle_config.iter_mut().for_each(|lifecycle| lifecycle.idle_start_time = None);
        (workload.folder_uri, change.warnings) = (folder(&config.config_bucket, &uuid), warnings);
        let cluster = Cluster {
            project_id: id.project.clone(),
            cluster_name: id.name.clone(),
            cluster_uuid: uuid,
            labels: given.labels,
            config: Some(config),
            ..Cluster::default()
        };
        let mut record = ClusterRecord { cluster: Some(cluster), workload: Some(workload), ..ClusterRecord::default() };
        record.set_state(State::Creating, "");
        self.operate(change, |old| vacant(&id, old).map(|()| record.clone())).await
    }

    async fn update_cluster(&self, request: Request<UpdateClusterRequest>) -> Reply<Operation> {
        let (caller, request) = open(request);
        let id = caller.reach(Role::Editor, &request.project_id, &request.region, &request.cluster_name)?;
        let (paths, given) = (mask_paths(request.update_mask)?, request.cluster.unwrap_or_default());
        let apply = |old| {
            let mut record: ClusterRecord = found(&id, old)?;
            let (state, before) = (record.state(), record.workload.clone());
            let (cluster, workload) = (record.cluster.get_or_insert_default(), record.workload.get_or_insert_default());
            paths.iter().try_for_each(|path| update(cluster, &given, path))?;
            rules::cluster::resize(cluster.config.get_or_insert_default(), workload)?;
            match state {
                State::Stopped => {}
                State::Running if record.workload == before => {}
                State::Running | State::ErrorDueToUpdate => record.set_state(State::Updating, ""),
                _ => {
                    return Err(wrong_state::<ClusterRecord>(
                        &id,
                        state.as_str_name(),
                        "must be RUNNING or STOPPED to be updated",
                    ));
                }
            }
            Ok(record)
        };
        self.operate(Change::new(&id, "UPDATE", &request.request_id)?, apply).await
    }

    async fn stop_cluster(&self, request: Request<StopClusterRequest>) -> Reply<Operation> {
        let (caller, request) = open(request);
        let id = caller.reach(Role::Editor, &request.project_id, &request.region, &request.cluster_name)?;
        let from = [State::Running, State::Updating, State::ErrorDueToUpdate, State::Starting];
        self.move_cluster(Change::new(&id, "STOP", &request.request_id)?, &request.cluster_uuid, &from, State::Stopping)
            .await
    }

    async fn start_cluster(&self, request: Request<StartClusterRequest>) -> Reply<Operation> {
        let (caller, request) = open(request);
        let id = caller.reach(Role::Editor, &request.project_id, &request.region, &request.cluster_name)?;
        let change = Change::new(&id, "START", &request.request_id)?;
        self.move_cluster(change, &request.cluster_uuid, &[State::Stopped], State::Starting).await
    }

    async fn delete_cluster(&self, request: Request<DeleteClusterRequest>) -> Reply<Operation> {
        let (caller, request) = open(request);
        let id = caller.reach(Role::Editor, &request.project_id, &request.region, &request.cluster_name)?;
        self.move_cluster(Change::new(&id, "DELETE", &request.request_id)?, &request.cluster_uuid, &[], State::Deleting)
            .await
    }

    async fn diagnose_cluster(&self, request: Request<DiagnoseClusterRequest>) -> Reply<Operation> {
        let (caller, request) = open(request);
        let id = caller.reach(Role::Editor, &request.project_id, &request.region, &request.cluster_name)?;
        let (record, change) = (self.load::<ClusterRecord>(&id).await?, Change::new(&id, "DIAGNOSE", "")?);
        let own_folder = record.workload.as_ref().map_or("", |workload| &workload.folder_uri);
        let folder = Some(request.tarball_gcs_dir.trim_end_matches('/')).filter(|given| !given.is_empty());
        let output_uri = format!("{}/{}/diagnostic.tar.gz", folder.unwrap_or(own_folder), change.operation.name);
        self.0.objects.writable(&caller, &Location::parse(&output_uri)?.bucket, Some(&id.project)).await?;
        let description = crate::routes::to_json(&record.cluster.clone().unwrap_or_default())?;
        crate::nodes::archive_diagnostics(&self.0, &id.key::<ClusterRecord>(), own_folder, description, &output_uri)
            .await?;
        let mut operation = OperationRecord {
            name: change.operation.path::<OperationRecord>(),
            kind: ClusterRecord::KIND.into(),
            target: id.name.clone(),
            target_uuid: record.uuid().into(),
            verb: change.verb.into(),
            create_time: Some(now()),
            ..OperationRecord::default()
        };
        finish(&mut operation, Ok(pack(&DiagnoseClusterResults { output_uri })));
        self.0.state.put(&change.operation, &operation).await?;
        reply(self.describe_operation(operation).await?)
    }

    async fn get_cluster(&self, request: Request<GetClusterRequest>) -> Reply<Cluster> {
        let (caller, request) = open(request);
        let id = caller.reach(Role::Viewer, &request.project_id, &request.region, &request.cluster_name)?;
        reply(self.load::<ClusterRecord>(&id).await?.cluster.unwrap_or_default())
    }

    async fn list_clusters(&self, request: Request<ListClustersRequest>) -> Reply<ListClustersResponse> {
        let (caller, request) = open(request);
        let place = (&*request.project_id, &*request.region);
        let query = Query::new::<ClusterRecord>(place, &request.filter, request.page_size, &request.page_token)?;
        let (records, next_page_token) = self.page::<ClusterRecord>(&caller, query).await?;
        reply(ListClustersResponse {
            clusters: records.into_iter().filter_map(|record| record.cluster).collect(),
            next_page_token,
        })
    }
}

impl Api {
    /// From one of the states `from`, or from any if there are none.
    async fn move_cluster(&self, change: Change<'_>, uuid: &str, from: &[State], to: State) -> Reply<Operation> {
        let (id, verb) = (change.id, change.verb.to_lowercase());
        let apply = |old: Option<ClusterRecord>| {
            let mut record = found(id, old.filter(|record| uuid.is_empty() || record.uuid() == uuid))?;
            match record.state() {
                state if state == to => {}
                state if from.is_empty() || from.contains(&state) => record.set_state(to, ""),
                state => {
                    let rule = format!("must be {} to {verb}", from[0].as_str_name());
                    return Err(wrong_state::<ClusterRecord>(id, state.as_str_name(), &rule));
                }
            }
            Ok(record)
        };
        self.operate(change, apply).await
    }
}

/// Copies the field at `path`.
fn update(cluster: &mut Cluster, given: &Cluster, path: &str) -> Result<()> {
    let (config, new) = (cluster.config.get_or_insert_default(), given.config.clone().unwrap_or_default());
    let count = |group: Option<InstanceGroupConfig>| group.unwrap_or_default().num_instances;
    let limits = new.lifecycle_config.unwrap_or_default();
    rules::cluster::check_lifecycle(&limits)?;
    match folded(path).as_str() {
        "labels" => cluster.labels = names::check_labels(&given.labels).map(|()| given.labels.clone())?,
        "config.workerconfig.numinstances" => {
            config.worker_config.get_or_insert_default().num_instances = count(new.worker_config)
        }
        "config.secondaryworkerconfig.numinstances" => {
            config.secondary_worker_config.get_or_insert_default().num_instances = count(new.secondary_worker_config);
        }
        "config.lifecycleconfig.autodeletettl" | "config.lifecycleconfig.autodeletetime" => {
            config.lifecycle_config.get_or_insert_default().ttl = limits.ttl;
        }
        "config.lifecycleconfig.autostopttl" | "config.lifecycleconfig.autostoptime" => {
            config.lifecycle_config.get_or_insert_default().stop_ttl = limits.stop_ttl;
        }
        "config.lifecycleconfig.idledeletettl" => {
            config.lifecycle_config.get_or_insert_default().idle_delete_ttl = limits.idle_delete_ttl
        }
        "config.lifecycleconfig.idlestopttl" => {
            config.lifecycle_config.get_or_insert_default().idle_stop_ttl = limits.idle_stop_ttl
        }
        _ => {
            let valid = "labels, config.worker_config.num_instances, config.secondary_worker_config.num_instances or a \
                         limit in config.lifecycle_config; all else, the engine too, is fixed when a cluster is created";
            return Err(broken("updateMask", path, valid));
        }
    }
    Ok(())
}
