//! How many executors there are at first, and between which counts they scale.

use fulmen_common::settings::EXCLUDE_SKEWED;
use fulmen_dataproc::records::Autoscaling;

use super::no_effect;
use super::properties::Properties;
use crate::Result;

pub(super) const MAX_EXECUTORS: u32 = 2000;
const DEFAULT_MAX_EXECUTORS: u32 = 1000;
const INSTANCES: &str = "spark.executor.instances";
const ENABLED: &str = "spark.dynamicAllocation.enabled";
const INITIAL: &str = "spark.dynamicAllocation.initialExecutors";
const MIN: &str = "spark.dynamicAllocation.minExecutors";
const MAX: &str = "spark.dynamicAllocation.maxExecutors";
const IDLE: &str = "spark.dynamicAllocation.executorIdleTimeout";
const TIME_UNITS: [(&str, u64); 7] =
    [("", 1000), ("ms", 1), ("s", 1000), ("m", 60_000), ("min", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
/// Switches of Google's own autoscaler.
const UNUSED_FLAGS: [&str; 3] = [
    "spark.dynamicAllocation.diagnosis.enabled",
    "spark.dynamicAllocation.shuffleTracking.dynamicTimeout.enabled",
    "spark.reducer.fetchMigratedShuffle.enabled",
];

/// A batch or a session scales unless it says otherwise, and never has fewer than two executors.
pub(super) fn serverless(
    properties: &mut Properties,
    warnings: &mut Vec<String>,
) -> Result<(u32, Option<Autoscaling>)> {
    properties.choice("spark.dataproc.scaling.version", &["1", "2"])?;
    for key in UNUSED_FLAGS {
        if properties.flag(key)? == Some(true) {
            warnings.push(no_effect(key, "an executor is drained only once no query needs its shuffle output"));
        }
    }
    let profile = properties.choice("spark.dynamicAllocation.profile", &["performance", "cost"])?;
    if let Some(profile) = profile {
        properties.imply(IDLE, if profile == "cost" { "120s" } else { "300s" });
    }
    if profile == Some("performance") {
        properties.imply(EXCLUDE_SKEWED.key, true);
    }
    let instances = properties.number(INSTANCES, 2, MAX_EXECUTORS)?;
    let initial = properties.number(INITIAL, 2, MAX_EXECUTORS)?;
    let asked = instances.max(initial);
    let rules = bounds(properties, 2, 2, asked.unwrap_or(2))?;
    if properties.flag(ENABLED)? == Some(false) {
        properties.imply(INSTANCES, 2);
        return Ok((instances.unwrap_or(2), None));
    }
    if asked > Some(rules.max_executors) {
        let key = if asked == instances { INSTANCES } else { INITIAL };
        return Err(properties.broken(key, format!("from 2 to {}, which is {MAX}", rules.max_executors)));
    }
    let implied = if profile == Some("performance") { 10 } else { 2 };
    let start = asked.unwrap_or(implied).clamp(rules.min_executors, rules.max_executors);
    properties.imply(INSTANCES, start);
    Ok((start, Some(rules)))
}

/// A cluster scales only if it says so. Its size is then where it starts, and by default the least.
pub(super) fn of_cluster(properties: &Properties, workers: u32) -> Result<Option<Autoscaling>> {
    if properties.flag(ENABLED)? != Some(true) {
        return Ok(None);
    }
    let rules = bounds(properties, 0, workers, workers)?;
    match workers {
        _ if workers > rules.max_executors => {
            Err(properties.broken(MAX, format!("at least {workers}, the count of workers")))
        }
        _ if workers < rules.min_executors => {
            Err(properties.broken(MIN, format!("at most {workers}, the count of workers")))
        }
        _ => Ok(Some(rules)),
    }
}

fn bounds(properties: &Properties, floor: u32, default_min: u32, start: u32) -> Result<Autoscaling> {
    let min = properties.number(MIN, floor, MAX_EXECUTORS)?;
    let max = properties.number(MAX, min.unwrap_or(floor).max(1), MAX_EXECUTORS)?;
    let min_executors = min.unwrap_or(default_min);
    Ok(Autoscaling {
        min_executors,
        max_executors: max.unwrap_or(DEFAULT_MAX_EXECUTORS.max(min_executors).max(start)),
        allocation_ratio: properties
            .number("spark.dynamicAllocation.executorAllocationRatio", 0.0, 1.0)?
            .unwrap_or(0.3),
        idle_millis: properties.quantity(IDLE, &TIME_UNITS)?.unwrap_or(60_000),
        backlog_millis: properties
            .quantity("spark.dynamicAllocation.schedulerBacklogTimeout", &TIME_UNITS)?
            .unwrap_or(1000),
    })
}
