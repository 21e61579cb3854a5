//! The cores, memory and disk of a driver or an executor.

use fulmen_dataproc::records::Shape;
use fulmen_dataproc::v1::InstanceGroupConfig;

use super::broken;
use super::properties::Properties;
use crate::Result;

pub(super) const TIERS: [&str; 2] = ["standard", "premium"];
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const MEMORY_UNITS: [(&str, u64); 3] = [("m", MIB), ("g", GIB), ("t", 1 << 40)];
const DISK_UNITS: [(&str, u64); 4] = [("k", 1 << 10), ("m", MIB), ("g", GIB), ("t", 1 << 40)];
const PREMIUM_DISK_GIB: [u64; 6] = [375, 750, 1500, 3000, 6000, 9000];
/// Leaves room for the larger overhead on standard compute.
const DEFAULT_MIB_PER_CORE: u64 = 3050;

pub(super) fn compute_tier_key(role: &str) -> String {
    format!("spark.dataproc.{role}.compute.tier")
}

/// Of a batch or a session. It fills in the defaults.
pub(super) fn serverless(properties: &mut Properties, role: &str, overhead_percent: u64) -> Result<Shape> {
    let [cores_key, memory_key, overhead_key] =
        ["cores", "memory", "memoryOverhead"].map(|key| format!("spark.{role}.{key}"));
    let cores = properties.choice(&cores_key, &["4", "8", "16"])?.and_then(|cores| cores.parse().ok()).unwrap_or(4u64);
    let is_premium = properties.choice(&compute_tier_key(role), &TIERS)? == Some("premium");
    properties.set(&cores_key, cores);
    properties.imply(&memory_key, format!("{}m", cores * DEFAULT_MIB_PER_CORE));

    let memory = properties.quantity(&memory_key, &MEMORY_UNITS)?.unwrap_or_default() / MIB;
    let overhead =
        properties.quantity(&overhead_key, &MEMORY_UNITS)?.map_or(memory * overhead_percent / 100, |bytes| bytes / MIB);
    let (tier, most) = if is_premium { ("premium", 24576) } else { ("standard", 7424) };
    if memory == 0 || !(cores * 1024..=cores * most).contains(&(memory + overhead)) {
        let (sum, least_in_all, most_in_all) = (memory + overhead, cores * 1024, cores * most);
        let valid = format!(
            "positive, and from {least_in_all}m to {most_in_all}m together with {overhead_key} (1024m to {most}m for \
             each of {cores} {tier} cores); with an overhead of {overhead}m it comes to {sum}m"
        );
        return Err(properties.broken(&memory_key, valid));
    }
    let disk_bytes = disk(properties, role, cores, is_premium)?;
    Ok(Shape { cores: cores as u32, memory_bytes: memory * MIB, overhead_bytes: overhead * MIB, disk_bytes })
}

fn disk(properties: &mut Properties, role: &str, cores: u64, has_premium_compute: bool) -> Result<u64> {
    let [size_key, tier_key] = ["size", "tier"].map(|key| format!("spark.dataproc.{role}.disk.{key}"));
    let given = properties.quantity(&size_key, &DISK_UNITS)?;
    let size = given.unwrap_or(cores * 100 * GIB);
    if properties.choice(&tier_key, &TIERS)? == Some("premium") {
        if !has_premium_compute {
            return Err(properties.broken(&tier_key, format!("standard unless {} is premium", compute_tier_key(role))));
        }
        let sizes = &PREMIUM_DISK_GIB[usize::from(cores == 16)..];
        if !sizes.iter().any(|allowed| given == Some(allowed * GIB)) {
            let sizes: Vec<_> = sizes.iter().map(|size| format!("{size}g")).collect();
            let valid = format!("one of {} when {tier_key} is premium, with {cores} cores", sizes.join(", "));
            return Err(properties.broken(&size_key, valid));
        }
    } else if size < 250 * GIB {
        return Err(properties.broken(&size_key, "at least 250g"));
    }
    properties.imply(&size_key, format!("{}g", size / GIB));
    properties.imply(&tier_key, "standard");
    Ok(size)
}

/// Of a cluster's node: that of its machine type, unless Spark's properties say otherwise.
pub(super) fn of_machine(properties: &Properties, role: &str, group: &InstanceGroupConfig) -> Result<Shape> {
    let (cores, memory_bytes) = machine(&group.machine_type_uri);
    let (memory_key, units) = (format!("spark.{role}.memory"), [&DISK_UNITS[..], &[("mb", MIB), ("gb", GIB)]].concat());
    let memory_bytes = properties.quantity(&memory_key, &units)?.unwrap_or(memory_bytes);
    if memory_bytes < MIB {
        return Err(properties.broken(&memory_key, "at least 1m"));
    }
    let disk_gib = group.disk_config.as_ref().map_or(0, |disk| disk.boot_disk_size_gb);
    Ok(Shape {
        cores: properties.number(&format!("spark.{role}.cores"), 1, 1024)?.unwrap_or(cores),
        memory_bytes,
        overhead_bytes: 0,
        disk_bytes: u64::try_from(disk_gib).map_err(|_| broken("bootDiskSizeGb", disk_gib, "positive"))? * GIB,
    })
}

/// Reads `n2-standard-8` or `n2-custom-6-20480`. Any other type counts as four standard cores.
fn machine(uri: &str) -> (u32, u64) {
    let parts: Vec<_> = uri.rsplit('/').next().unwrap_or_default().split('-').collect();
    let mut numbers = parts.iter().filter_map(|part| part.parse::<u32>().ok()).filter(|number| *number > 0);
    let cores = numbers.next().unwrap_or(4);
    let gib_per_core = if parts.contains(&"highmem") {
        8
    } else if parts.contains(&"highcpu") {
        1
    } else {
        4
    };
    let custom = numbers.next().filter(|_| parts.contains(&"custom")).map(|mib| u64::from(mib) * MIB);
    (cores, custom.unwrap_or(u64::from(cores.min(1024)) * gib_per_core * GIB))
}
