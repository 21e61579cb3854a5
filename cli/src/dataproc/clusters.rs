//! `fulmen clusters`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand, ValueEnum};
use fulmen_dataproc::v1::cluster_config::{self, ClusterTier};
use fulmen_dataproc::v1::cluster_controller_client::ClusterControllerClient as Clusters;
use fulmen_dataproc::v1::{
    Cluster, ClusterConfig, CreateClusterRequest, DeleteClusterRequest, DiagnoseClusterRequest, GceClusterConfig,
    GetClusterRequest, InstanceGroupConfig, LifecycleConfig, ListClustersRequest, SoftwareConfig, StartClusterRequest,
    StopClusterRequest, UpdateClusterRequest, lifecycle_config,
};
use prost_types::{Duration, FieldMask};

use super::client::{Client, new_id};
use super::flags::{Listing, Pairs, Waiting, duration, merged, name};
use super::print::{Columns, is_native, text, write};

const COLUMNS: Columns = &[
    ("NAME", |cluster| text(cluster, "clusterName")),
    ("ENGINE", |cluster| if text(cluster, "config.engine") == "LIGHTNING" { "lightning" } else { "default" }.into()),
    ("NATIVE", |cluster| is_native(cluster, "config.softwareConfig.properties")),
    ("WORKERS", |cluster| {
        let count = |group: &str| cluster["config"][group]["numInstances"].as_i64().unwrap_or(0);
        (count("workerConfig") + count("secondaryWorkerConfig")).to_string()
    }),
    ("STATUS", |cluster| text(cluster, "status.state")),
];

#[derive(Subcommand)]
pub enum Action {
    /// Start a master and its workers
    #[command(after_help = "\
Examples:
  fulmen clusters create etl --num-workers 4
  fulmen clusters create fast --engine lightning --properties spark:spark.dataproc.lightningEngine.runtime=native")]
    Create(Box<Create>),
    /// Show all about a cluster
    #[command(after_help = "Examples:\n  fulmen clusters describe etl --format 'value(status.state)'")]
    Describe {
        #[arg(value_parser = name)]
        cluster: String,
    },
    /// List the clusters of the project and region
    #[command(after_help = "Examples:\n  fulmen clusters list --filter 'status.state = ACTIVE'")]
    List(Listing),
    /// Change the number of workers, the labels or the idle time
    #[command(after_help = "Examples:\n  fulmen clusters update etl --num-workers 4 --update-labels team=sales")]
    Update(Update),
    /// End a cluster's processes, and keep its settings
    #[command(after_help = "Examples:\n  fulmen clusters stop etl")]
    Stop(Target),
    /// Start a cluster that was stopped
    #[command(after_help = "Examples:\n  fulmen clusters start etl")]
    Start(Target),
    /// Collect a cluster's logs and settings in an archive, and print where it is
    #[command(after_help = "Examples:\n  fulmen clusters diagnose etl")]
    Diagnose {
        #[arg(value_parser = name)]
        cluster: String,
    },
    /// End a cluster and its jobs
    #[command(after_help = "Examples:\n  fulmen clusters delete etl --quiet")]
    Delete(Target),
}

#[derive(Args)]
pub struct Target {
    /// The cluster's name
    #[arg(value_parser = name)]
    cluster: String,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(Clone, Copy, ValueEnum)]
enum Engine {
    Default,
    Lightning,
}

#[derive(Clone, Copy, ValueEnum)]
enum Tier {
    Standard,
    Premium,
}

#[derive(Args)]
struct Workers {
    /// The number of workers
    #[arg(long, value_name = "N")]
    num_workers: Option<i32>,
    /// The number of further workers
    #[arg(long, value_name = "N")]
    num_secondary_workers: Option<i32>,
    /// Delete the cluster when it has had no job for this long, as in 30m
    #[arg(long, alias = "delete-max-idle", value_name = "DURATION", value_parser = duration)]
    max_idle: Option<Duration>,
    /// Delete it after this long
    #[arg(long, alias = "delete-max-age", value_name = "DURATION", value_parser = duration)]
    max_age: Option<Duration>,
}

#[derive(Args)]
pub struct Create {
    #[command(flatten)]
    target: Target,
    /// The engine of all its jobs
    #[arg(long, value_enum, ignore_case = true)]
    engine: Option<Engine>,
    /// Its tier
    #[arg(long, value_enum, ignore_case = true)]
    tier: Option<Tier>,
    /// The image version, such as 2.3
    #[arg(long, value_name = "VERSION")]
    image_version: Option<String>,
    /// Properties with their prefixes, such as spark:spark.sql.ansi.enabled=false
    #[arg(long, value_name = "PREFIX:KEY=VALUE,...")]
    properties: Vec<Pairs>,
    /// Labels to find it by
    #[arg(long, value_name = "KEY=VALUE,...")]
    labels: Vec<Pairs>,
    #[command(flatten)]
    workers: Workers,
    /// Have only a master, which runs the queries itself
    #[arg(long, conflicts_with_all = ["num_workers", "num_secondary_workers"])]
    single_node: bool,
    /// The master's size, such as n2-standard-4, which is scaled to the host
    #[arg(long, value_name = "TYPE")]
    master_machine_type: Option<String>,
    /// Each worker's size
    #[arg(long, value_name = "TYPE")]
    worker_machine_type: Option<String>,
    /// The bucket for its jobs' files and output
    #[arg(long)]
    bucket: Option<String>,
    /// Only stored and shown
    #[arg(long)]
    zone: Option<String>,
}

#[derive(Args)]
pub struct Update {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    workers: Workers,
    /// For how long workers that are removed may finish their tasks
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    graceful_decommission_timeout: Option<Duration>,
    /// Labels to add or change
    #[arg(long, value_name = "KEY=VALUE,...")]
    update_labels: Vec<Pairs>,
    /// Labels to remove
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    remove_labels: Vec<String>,
}

/// A request that names a cluster.
macro_rules! about {
    ($client:expr, $cluster:expr, $request:ident { $($field:ident: $value:expr),* }) => {
        $request {
            project_id: $client.project.clone(),
            region: $client.region.clone(),
            cluster_name: $cluster.to_owned(),
            $($field: $value,)*
            ..Default::default()
        }
    };
}

pub async fn get(client: &Client, cluster: &str) -> Result<Cluster> {
    let (project_id, region) = (client.project.clone(), client.region.clone());
    call!(client, Clusters.get_cluster, GetClusterRequest { project_id, region, cluster_name: cluster.into() }).await
}

impl Action {
    pub async fn run(self, client: &Client) -> Result<()> {
        let (operation, target, done) = match self {
            Self::Describe { cluster } => return client.print(&get(client, &cluster).await?, COLUMNS),
            Self::List(listing) => return client.print_list(&list(client, &listing).await?, COLUMNS),
            Self::Diagnose { cluster } => {
                let request = about!(client, cluster, DiagnoseClusterRequest {});
                let operation = call!(client, Clusters.diagnose_cluster, request).await?;
                let results = client.finish(operation, false, &format!("Diagnosed cluster {cluster}")).await?;
                return if client.format.is_some() { Ok(()) } else { write(&(text(&results, "outputUri") + "\n")) };
            }
            Self::Create(create) => {
                let (request, target) = create.request(client);
                (call!(client, Clusters.create_cluster, request).await?, target, "Created")
            }
            Self::Update(update) => {
                let request = update.request(client).await?;
                (call!(client, Clusters.update_cluster, request).await?, update.target, "Updated")
            }
            Self::Stop(target) => {
                let request = about!(client, target.cluster, StopClusterRequest { request_id: new_id() });
                (call!(client, Clusters.stop_cluster, request).await?, target, "Stopped")
            }
            Self::Start(target) => {
                let request = about!(client, target.cluster, StartClusterRequest { request_id: new_id() });
                (call!(client, Clusters.start_cluster, request).await?, target, "Started")
            }
            Self::Delete(target) => {
                client.confirm(&format!("Delete the cluster {} and end its jobs", target.cluster))?;
                let request = about!(client, target.cluster, DeleteClusterRequest { request_id: new_id() });
                (call!(client, Clusters.delete_cluster, request).await?, target, "Deleted")
            }
        };
        client.finish(operation, target.waiting.is_async, &format!("{done} cluster {}", target.cluster)).await.map(drop)
    }
}

async fn list(client: &Client, listing: &Listing) -> Result<Vec<Cluster>> {
    let page = |page_token| async move {
        let (project_id, region, filter) = (client.project.clone(), client.region.clone(), listing.filter.clone());
        let request = ListClustersRequest { project_id, region, filter, page_size: listing.page_size, page_token };
        call!(client, Clusters.list_clusters, request).await.map(|page| (page.clusters, page.next_page_token))
    };
    listing.collect(page).await
}

fn group(count: Option<i32>, machine_type: Option<String>) -> Option<InstanceGroupConfig> {
    (count.is_some() || machine_type.is_some()).then(|| InstanceGroupConfig {
        num_instances: count.unwrap_or_default(),
        machine_type_uri: machine_type.unwrap_or_default(),
        ..Default::default()
    })
}

impl Workers {
    fn config(&self, machine_type: Option<String>) -> ClusterConfig {
        let ttl = self.max_age.map(lifecycle_config::Ttl::AutoDeleteTtl);
        let lifecycle = LifecycleConfig { idle_delete_ttl: self.max_idle, ttl, ..Default::default() };
        ClusterConfig {
            worker_config: group(self.num_workers, machine_type),
            secondary_worker_config: group(self.num_secondary_workers, None),
            lifecycle_config: Some(lifecycle).filter(|lifecycle| *lifecycle != LifecycleConfig::default()),
            ..Default::default()
        }
    }
}

impl Create {
    fn request(self, client: &Client) -> (CreateClusterRequest, Target) {
        let mut properties = merged(self.properties);
        // The API cannot tell no workers from no number.
        if self.single_node || self.workers.num_workers == Some(0) {
            properties.insert("dataproc:dataproc.allow.zero.workers".into(), "true".into());
        }
        let image_version = self.image_version.unwrap_or_default();
        let config = ClusterConfig {
            engine: match self.engine {
                None => cluster_config::Engine::Unspecified,
                Some(Engine::Default) => cluster_config::Engine::Default,
                Some(Engine::Lightning) => cluster_config::Engine::Lightning,
            }
            .into(),
            cluster_tier: match self.tier {
                None => ClusterTier::Unspecified,
                Some(Tier::Standard) => ClusterTier::Standard,
                Some(Tier::Premium) => ClusterTier::Premium,
            }
            .into(),
            software_config: Some(SoftwareConfig { image_version, properties, ..Default::default() }),
            master_config: group(None, self.master_machine_type),
            config_bucket: self.bucket.unwrap_or_default(),
            gce_cluster_config: self.zone.map(|zone_uri| GceClusterConfig { zone_uri, ..Default::default() }),
            ..self.workers.config(self.worker_machine_type)
        };
        let (project_id, region) = (client.project.clone(), client.region.clone());
        let cluster = Some(Cluster {
            project_id: project_id.clone(),
            cluster_name: self.target.cluster.clone(),
            config: Some(config),
            labels: merged(self.labels),
            ..Default::default()
        });
        (CreateClusterRequest { project_id, region, cluster, request_id: new_id(), ..Default::default() }, self.target)
    }
}

impl Update {
    async fn request(&self, client: &Client) -> Result<UpdateClusterRequest> {
        let Workers { num_workers, num_secondary_workers, max_idle, max_age } = &self.workers;
        let changes = [
            ("config.worker_config.num_instances", num_workers.is_some()),
            ("config.secondary_worker_config.num_instances", num_secondary_workers.is_some()),
            ("config.lifecycle_config.idle_delete_ttl", max_idle.is_some()),
            ("config.lifecycle_config.auto_delete_ttl", max_age.is_some()),
            ("labels", !self.update_labels.is_empty() || !self.remove_labels.is_empty()),
        ];
        let paths: Vec<_> = changes.iter().filter(|(_, is_given)| *is_given).map(|(path, _)| (*path).into()).collect();
        ensure!(!paths.is_empty(), "name something to change, such as --num-workers");
        let mut labels = get(client, &self.target.cluster).await?.labels;
        labels.retain(|key, _| !self.remove_labels.contains(key));
        labels.extend(merged(self.update_labels.clone()));
        Ok(UpdateClusterRequest {
            project_id: client.project.clone(),
            region: client.region.clone(),
            cluster_name: self.target.cluster.clone(),
            cluster: Some(Cluster { config: Some(self.workers.config(None)), labels, ..Default::default() }),
            update_mask: Some(FieldMask { paths }),
            graceful_decommission_timeout: self.graceful_decommission_timeout,
            request_id: new_id(),
        })
    }
}
