//! Batches, sessions and session templates.

use fulmen_common::settings::{ENGINE, RUNTIME};
use fulmen_dataproc::records::Workload;
use fulmen_dataproc::records::program::Kind;
use fulmen_dataproc::v1::{EnvironmentConfig, RuntimeConfig};

use super::properties::{
    CONNECTOR_VERSIONS, DIAGNOSTICS, LIGHTNING, OF_YARN, PROFILE_NAME, PROFILING, Properties, is_for_yarn, lock,
    redacted,
};
use super::shape::{TIERS, compute_tier_key};
use super::{Checked, Version, broken, no_effect, scaling, shape, ttl_seconds};
use crate::Result;

pub const TIER: &str = "dataproc.tier";
const OLD_RUNTIME: &str = "spark.dataproc.runtimeEngine";
const RUNTIMES: [(u32, u32); 7] = [(1, 1), (1, 2), (2, 0), (2, 1), (2, 2), (2, 3), (3, 0)];
const HOUR: u64 = 3600;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Batch(Kind),
    Session { is_jupyter: bool },
    Template { is_jupyter: bool },
}

/// Leaves in `runtime` what `describe` shows: the defaults, and no secrets.
pub fn check(
    name: &str,
    kind: Use,
    runtime: &mut RuntimeConfig,
    environment: Option<&EnvironmentConfig>,
) -> Result<Checked> {
    let mut warnings = unused(runtime, environment);
    let mut properties = Properties::of(&runtime.properties);
    let version = version(kind, runtime, &properties)?;
    if let Some(key) = properties.0.keys().find(|key| is_for_yarn(key)) {
        return Err(
            properties.broken(key, "left out: batches and sessions take no property of YARN or a shuffle service")
        );
    }
    if let Use::Session { is_jupyter: true } = kind {
        warnings.push(no_effect("jupyterSession", "the session serves Spark Connect, and no Jupyter kernel"));
    }
    properties.warn_of_jvm(&mut warnings);
    let is_premium = settle_tier(kind, version, &mut properties)?;
    settle_engine(kind, is_premium, (version, &runtime.version), &mut properties, &mut warnings)?;
    properties.settle_ansi(version);

    let overhead_percent = if kind == Use::Batch(Kind::Python) { 40 } else { 10 };
    let (executors, autoscaling) = scaling::serverless(&mut properties, &mut warnings)?;
    let execution = environment.and_then(|environment| environment.execution_config.clone()).unwrap_or_default();
    let (ttl, idle_ttl) = (ttl_seconds("ttl", execution.ttl)?, ttl_seconds("idleTtl", execution.idle_ttl)?);
    let is_batch = matches!(kind, Use::Batch(_));
    if let Some(seconds) = idle_ttl.filter(|_| is_batch) {
        return Err(broken("idleTtl", format!("{seconds}s"), "left out of a batch"));
    }
    let base = Workload {
        driver: Some(shape::serverless(&mut properties, "driver", overhead_percent)?),
        executor: Some(shape::serverless(&mut properties, "executor", overhead_percent)?),
        executors,
        autoscaling,
        ttl_seconds: ttl.unwrap_or(if is_batch { 4 * HOUR } else { 24 * HOUR }),
        idle_ttl_seconds: idle_ttl.unwrap_or(if is_batch { 0 } else { HOUR }),
        ..Workload::default()
    };
    let mut checked = properties.resolve(name, base, warnings)?;
    lock(&mut checked.workload, &[&OF_YARN[..], &[ENGINE.key]].concat());
    runtime.properties = redacted(&properties.0);
    Ok(checked)
}

fn version(kind: Use, runtime: &mut RuntimeConfig, properties: &Properties) -> Result<Version> {
    if runtime.version.is_empty() {
        runtime.version = Version::LIGHTNING.into();
    }
    let wrong = |valid: &str| broken("runtimeConfig.version", &runtime.version, valid);
    let known = RUNTIMES.map(|(major, minor)| format!("{major}.{minor}")).join(", ");
    let version = Version::parse(&runtime.version).filter(|version| RUNTIMES.contains(&version.release));
    let version = version.ok_or_else(|| wrong(&format!("one of {known}")))?;
    if !version.has_spark_4() {
        return Ok(version);
    }
    let mut dropped = CONNECTOR_VERSIONS.into_iter().chain([DIAGNOSTICS, PROFILING, PROFILE_NAME, OLD_RUNTIME]);
    if let Some(key) = dropped.find(|key| properties.get(key).is_some()) {
        return Err(properties.broken(key, format!("left out on runtime {}: it needs 2.3 or older", runtime.version)));
    }
    match kind {
        Use::Batch(Kind::R) => Err(wrong("2.3 or older for SparkR")),
        Use::Session { is_jupyter: true } | Use::Template { is_jupyter: true } => {
            Err(wrong("2.3 or older for Jupyter"))
        }
        _ => Ok(version),
    }
}

/// Whether it is premium.
fn settle_tier(kind: Use, version: Version, properties: &mut Properties) -> Result<bool> {
    let given = properties.choice(TIER, &TIERS)?;
    let tier = match kind {
        Use::Session { .. } if given == Some("standard") => {
            return Err(properties.broken(TIER, "premium for a session"));
        }
        Use::Session { .. } => "premium",
        _ => given.unwrap_or("standard"),
    };
    let is_batch = matches!(kind, Use::Batch(_));
    let is_locked = is_batch && tier == "premium" && !version.has_spark_4();
    for key in ["driver", "executor"].map(compute_tier_key) {
        if is_locked && properties.choice(&key, &TIERS)? == Some("standard") {
            return Err(properties.broken(&key, format!("premium when {TIER} is, on runtimes before 3.0")));
        }
        properties.imply(&key, if is_batch { tier } else { "premium" });
    }
    properties.set(TIER, tier);
    Ok(tier == "premium")
}

fn settle_engine(
    kind: Use,
    is_premium: bool,
    (version, version_text): (Version, &str),
    properties: &mut Properties,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let has_old_spelling = properties.choice(OLD_RUNTIME, &["default", "native"])? == Some("native");
    let given = properties.engine()?;
    if given == Some(true) && !is_premium {
        return Err(properties.broken(ENGINE.key, format!("default unless {TIER} is premium")));
    }
    let is_lightning = given.unwrap_or(is_premium && (has_old_spelling || matches!(kind, Use::Batch(_))));
    if is_lightning && version.release < (2, 3) {
        let valid = format!("2.3 or 3.0 for Lightning Engine; older runtimes need {}=default", ENGINE.key);
        return Err(broken("runtimeConfig.version", version_text, valid));
    }
    let to_get_lightning = format!("{TIER}=premium and {}={LIGHTNING}", ENGINE.key);
    if has_old_spelling {
        properties.imply(RUNTIME.key, "native");
        if !is_lightning || properties.choice(RUNTIME.key, &["default", "native"])? != Some("native") {
            return Err(
                properties.broken(OLD_RUNTIME, format!("left out without {to_get_lightning} and the native runtime"))
            );
        }
        warnings.push(format!("{OLD_RUNTIME} is deprecated. Set {}=native instead.", RUNTIME.key));
    }
    properties.settle_engine(is_lightning, &to_get_lightning)
}

fn unused(runtime: &RuntimeConfig, environment: Option<&EnvironmentConfig>) -> Vec<String> {
    let peripherals = environment.and_then(|environment| environment.peripherals_config.clone()).unwrap_or_default();
    let execution = environment.and_then(|environment| environment.execution_config.clone()).unwrap_or_default();
    let history = peripherals.spark_history_server_config.unwrap_or_default().dataproc_cluster;
    let repository = runtime.repository_config.clone().and_then(|config| config.pypi_repository_config);
    let fields = [
        ("containerImage", &runtime.container_image, "nodes are processes of the host"),
        ("pypiRepository", &repository.unwrap_or_default().pypi_repository, "jobs use the Python of the host"),
        ("metastoreService", &peripherals.metastore_service, "the catalog is in spark.sql.warehouse.dir"),
        ("sparkHistoryServerConfig", &history, "the control plane's console keeps the history"),
        ("kmsKey", &execution.kms_key, "Fulmen does not encrypt disks"),
    ];
    fields.iter().filter(|(_, value, _)| !value.is_empty()).map(|(field, _, why)| no_effect(field, why)).collect()
}
