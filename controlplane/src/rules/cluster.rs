//! Clusters, and the jobs on them.

use std::collections::BTreeMap;

use fulmen_common::settings::{ANSI, ENGINE, RUNTIME, WAREHOUSE, WORKER_ENVIRONMENT};
use fulmen_dataproc::records::Workload;
use fulmen_dataproc::v1::cluster_config::{ClusterTier, ClusterType, Engine};
use fulmen_dataproc::v1::lifecycle_config::{StopTtl, Ttl};
use fulmen_dataproc::v1::logging_config::Level;
use fulmen_dataproc::v1::{ClusterConfig, InstanceGroupConfig, JobScheduling, LifecycleConfig, LoggingConfig};

use super::properties::{LIGHTNING, NO_JVM, Properties, check_package, is_for_yarn, is_report, lock, redacted};
use super::scaling::{self, MAX_EXECUTORS};
use super::{Checked, Version, broken, no_effect, shape, ttl_seconds, within};
use crate::Result;

const ZERO_WORKERS: &str = "dataproc.allow.zero.workers";
const TO_GET_LIGHTNING: &str = "a cluster that was created with engine LIGHTNING";
const NO_YARN: &str = "Fulmen runs without YARN";

/// Leaves in `config` what `describe` shows: the defaults, and no secrets.
pub fn check(name: &str, config: &mut ClusterConfig) -> Result<Checked> {
    let engine =
        Engine::try_from(config.engine).map_err(|_| broken("engine", config.engine, "DEFAULT or LIGHTNING"))?;
    ClusterTier::try_from(config.cluster_tier)
        .map_err(|_| broken("clusterTier", config.cluster_tier, "standard or premium"))?;
    let is_lightning = engine == Engine::Lightning;
    config.set_engine(if is_lightning { Engine::Lightning } else { Engine::Default });
    if config
        .security_config
        .as_ref()
        .and_then(|security| security.kerberos_config.as_ref())
        .is_some_and(|kerberos| kerberos.enable_kerberos)
    {
        return Err(broken("enableKerberos", true, "false: access is by the control plane's tokens"));
    }
    config.lifecycle_config.as_ref().map(check_lifecycle).transpose()?;
    let mut warnings = unused(config);

    let software = config.software_config.get_or_insert_default();
    let version = image(&mut software.image_version, is_lightning)?;
    let mut properties = without_prefixes(&software.properties, &mut warnings)?;
    warn_of_unused(&properties, &mut warnings);
    if properties.engine()?.is_some_and(|given| given != is_lightning) {
        return Err(properties.broken(ENGINE.key, "left out, or agree with the cluster's engine field (--engine)"));
    }
    properties.settle_engine(is_lightning, TO_GET_LIGHTNING)?;
    properties.settle_ansi(version);
    software.properties = redacted(&software.properties);
    for key in [ENGINE.key, RUNTIME.key, ANSI.key] {
        software.properties.extend(properties.get(key).map(|value| (format!("spark:{key}"), value.to_owned())));
    }

    let may_be_alone = matches!(config.cluster_type(), ClusterType::SingleNode | ClusterType::ZeroScale)
        || properties.flag(ZERO_WORKERS)? == Some(true);
    let master = config.master_config.get_or_insert_default();
    match master.num_instances {
        0 | 1 => master.num_instances = 1,
        3 => warnings.push(no_effect("masterConfig.numInstances", "there is one master, which is replaced if it dies")),
        other => return Err(broken("masterConfig.numInstances", other, "1 or 3")),
    }
    let driver = shape::of_machine(&properties, "driver", master)?;
    let worker = config.worker_config.get_or_insert_default();
    if worker.num_instances == 0 && !may_be_alone {
        worker.num_instances = 2;
    }
    let executor = shape::of_machine(&properties, "executor", worker)?;
    let base = Workload { driver: Some(driver), executor: Some(executor), ..Workload::default() };
    let mut checked = properties.resolve(name, base, warnings)?;
    resize(config, &mut checked.workload)?;
    lock(&mut checked.workload, &[ENGINE.key]);
    Ok(checked)
}

/// Takes the count of workers from `config`.
pub fn resize(config: &ClusterConfig, workload: &mut Workload) -> Result<()> {
    let count = |field, group: &Option<InstanceGroupConfig>| {
        within(field, group.as_ref().map_or(0, |group| group.num_instances), 0, MAX_EXECUTORS as i32)
    };
    let primary = count("workerConfig.numInstances", &config.worker_config)?;
    let secondary = count("secondaryWorkerConfig.numInstances", &config.secondary_worker_config)?;
    workload.executors = within("The count of all workers", (primary + secondary) as u32, 0, MAX_EXECUTORS)?;
    workload.autoscaling = scaling::of_cluster(&Properties(workload.properties.clone()), workload.executors)?;
    Ok(())
}

pub fn check_lifecycle(lifecycle: &LifecycleConfig) -> Result<()> {
    ttl_seconds("idleDeleteTtl", lifecycle.idle_delete_ttl)?;
    ttl_seconds("idleStopTtl", lifecycle.idle_stop_ttl)?;
    // JSON has no way to write any other time.
    let check_time = |field, time: prost_types::Timestamp| {
        within(field, time.seconds, 0, 253_402_300_799).and(within(field, time.nanos, 0, 999_999_999)).map(drop)
    };
    match lifecycle.ttl {
        Some(Ttl::AutoDeleteTtl(ttl)) => drop(ttl_seconds("autoDeleteTtl", Some(ttl))?),
        Some(Ttl::AutoDeleteTime(time)) => check_time("autoDeleteTime", time)?,
        None => {}
    }
    match lifecycle.stop_ttl {
        Some(StopTtl::AutoStopTtl(ttl)) => ttl_seconds("autoStopTtl", Some(ttl)).map(drop),
        Some(StopTtl::AutoStopTime(time)) => check_time("autoStopTime", time),
        None => Ok(()),
    }
}

/// Reads `2.3`, `2.3.4` or either with a system, as in `2.3-debian12`.
fn image(text: &mut String, is_lightning: bool) -> Result<Version> {
    if text.is_empty() {
        *text = format!("{}-debian12", Version::LIGHTNING);
    }
    match Version::parse(text.split('-').next().unwrap_or_default()) {
        None => Err(broken("imageVersion", text, "a version such as 2.3, 2.3.4 or 2.3-debian12")),
        Some(version) if is_lightning && (version.release, version.patch.unwrap_or(u32::MAX)) < ((2, 3), 3) => {
            Err(broken("imageVersion", text, "2.3.3 or newer for Lightning Engine"))
        }
        Some(version) => Ok(version),
    }
}

/// Each of a cluster's properties starts with the name of the file that it belongs in.
fn without_prefixes(given: &BTreeMap<String, String>, warnings: &mut Vec<String>) -> Result<Properties> {
    let mut properties = Properties::default();
    for (key, value) in given.iter().filter(|(key, _)| !is_report(key)) {
        match key.split_once(':') {
            Some(("spark", name)) => properties.set(name, value),
            Some(("core", name)) => properties.imply(&format!("spark.hadoop.{name}"), value),
            Some(("spark-env", name)) => {
                properties.imply(&format!("spark.dataproc.driverEnv.{name}"), value);
                properties.imply(&format!("{WORKER_ENVIRONMENT}{name}"), value);
            }
            Some(("dataproc", name)) if name == ZERO_WORKERS || name.starts_with("dataproc.profiling.") => {
                properties.set(name, value);
            }
            Some(_) => warnings.push(no_effect(key, "Fulmen has no such component")),
            None => return Err(broken("A cluster property's name", key, format!("prefixed, as in spark:{key:.200}"))),
        }
    }
    Ok(properties)
}

fn warn_of_unused(properties: &Properties, warnings: &mut Vec<String>) {
    properties.warn_of_jvm(warnings);
    warnings.extend(properties.0.keys().filter(|key| is_for_yarn(key)).map(|key| no_effect(key, NO_YARN)));
}

fn unused(config: &ClusterConfig) -> Vec<String> {
    let machine = config.gce_cluster_config.clone().unwrap_or_default();
    let has_components =
        config.software_config.as_ref().is_some_and(|software| !software.optional_components.is_empty());
    let has_policy = config.autoscaling_config.as_ref().is_some_and(|scaling| !scaling.policy_uri.is_empty());
    let has_key = config.encryption_config.as_ref().is_some_and(|keys| *keys != Default::default());
    let groups =
        [&config.master_flexible_config, &config.worker_flexible_config, &config.secondary_worker_flexible_config];
    let fields = [
        ("initializationActions", !config.initialization_actions.is_empty(), "nodes are processes of the host"),
        ("auxiliaryNodeGroups", !config.auxiliary_node_groups.is_empty(), "a job's driver runs beside the master"),
        (
            "A flexible instance group",
            groups.iter().any(|group| group.is_some()),
            "workerConfig says how many there are",
        ),
        ("optionalComponents", has_components, "Fulmen installs nothing"),
        ("autoscalingConfig", has_policy, "clusters scale by spark:spark.dynamicAllocation.enabled"),
        ("metastoreConfig", config.metastore_config.is_some(), "the catalog is in spark.sql.warehouse.dir"),
        ("encryptionConfig", has_key, "Fulmen does not encrypt disks"),
        ("GCS_CONNECTOR_VERSION", machine.metadata.contains_key("GCS_CONNECTOR_VERSION"), NO_JVM),
    ];
    fields.iter().filter(|(_, is_set, _)| *is_set).map(|(field, _, why)| no_effect(field, why)).collect()
}

/// A job's workload is its cluster's, with the job's `given` properties over it. They become what `describe` shows.
pub fn check_job(
    name: &str,
    cluster: &Workload,
    given: &mut BTreeMap<String, String>,
    logging: Option<&LoggingConfig>,
) -> Result<Checked> {
    let (own, mut warnings) = (Properties::of(given), Vec::new());
    warn_of_unused(&own, &mut warnings);
    let is_for_nodes = |key: &&String| {
        let sizes = ["spark.driver.cores", "spark.driver.memory", "spark.executor.cores", "spark.executor.memory"];
        sizes.contains(&key.as_str())
            || ["spark.executor.instances", WAREHOUSE.key].contains(&key.as_str())
            || key.starts_with("spark.dynamicAllocation.")
    };
    warnings.extend(own.0.keys().filter(is_for_nodes).map(|key| no_effect(key, "jobs share their cluster's nodes")));
    if own.engine()?.is_some_and(|given| given != cluster.lightning) {
        let engine = if cluster.lightning { LIGHTNING } else { "default" };
        return Err(own.broken(ENGINE.key, format!("{engine}: a cluster's engine is chosen when it is created")));
    }
    let mut properties = Properties(cluster.properties.clone());
    properties.0.extend(own.0.clone());
    properties.settle_engine(cluster.lightning, TO_GET_LIGHTNING)?;
    let mut checked = properties.resolve(name, cluster.clone(), warnings)?;
    for (package, level) in logging.iter().flat_map(|logging| &logging.driver_log_levels) {
        check_package("driverLogLevels", package)?;
        let level =
            Level::try_from(*level).map_err(|_| broken("A level in driverLogLevels", level, "from ALL to OFF"))?;
        let level = if level == Level::Unspecified { Level::Info } else { level };
        let package = if package == "root" { "" } else { package };
        checked.workload.log_levels.entry(package.to_owned()).or_insert(level.as_str_name().to_owned());
    }
    *given = redacted(&own.0);
    given.extend(
        [ENGINE.key, RUNTIME.key].iter().filter_map(|key| Some((key.to_string(), properties.get(key)?.to_owned()))),
    );
    Ok(checked)
}

pub fn check_scheduling(scheduling: &JobScheduling) -> Result<()> {
    within("maxFailuresPerHour", scheduling.max_failures_per_hour, 0, 10)?;
    within("maxFailuresTotal", scheduling.max_failures_total, 0, 240).map(drop)
}
