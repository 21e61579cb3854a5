//! Gathers what helps to understand a failure into one archive.

use std::collections::BTreeMap;
use std::io;

use flate2::Compression;
use flate2::write::GzEncoder;
use fulmen_dataproc::nodes::GroupRecord;
use itertools::Itertools;
use tonic::Status;

use super::{GROUPS, agents, now_millis, report, within};
use crate::storage::Location;
use crate::{Plane, Result};

/// Of each log, the end is kept.
const FILE_BYTES: usize = 8 << 20;
const MAX_OBJECTS: usize = 10_000;

/// Writes `target`, a `.tar.gz` of a resource's `description`, its processes, and all in its folder but tables and
/// staged files.
pub async fn archive_diagnostics(
    plane: &Plane,
    key: &str,
    folder_uri: &str,
    description: String,
    target: &str,
) -> Result<()> {
    let mut files = BTreeMap::from([
        ("resource.json".to_owned(), description.into_bytes()),
        ("processes.txt".to_owned(), processes(plane, key).await?.into_bytes()),
    ]);
    for part in ["logs/", "driveroutput", "queries", "profile-"] {
        let start = Location::parse(&within(folder_uri, part))?;
        let folder_length = start.name.len() - part.len();
        for (name, _) in plane.objects.list(&start.bucket, &start.name, "", "", MAX_OBJECTS).await?.objects {
            let bytes = plane.objects.read(&format!("gs://{}/{name}", start.bucket)).await;
            let bytes = bytes.unwrap_or_else(|status| format!("[{}]\n", status.message()).into());
            // The segments of an output make one file.
            let name = &name[folder_length..];
            let stem = name.rsplit_once('.').filter(|(_, number)| number.parse::<u32>().is_ok());
            let file = files.entry(stem.map_or(name.to_owned(), |(stem, _)| format!("{stem}.log"))).or_default();
            file.extend_from_slice(&bytes);
            file.drain(..file.len().saturating_sub(FILE_BYTES));
        }
    }
    let packed = tokio::task::spawn_blocking(|| pack(files)).await.map_err(io::Error::other).flatten();
    plane.objects.put(target, packed.map_err(|error| Status::internal(error.to_string()))?.into()).await
}

async fn processes(plane: &Plane, key: &str) -> Result<String> {
    let group = plane.state.read::<GroupRecord>(&format!("{GROUPS}{key}")).await?.0.unwrap_or_default();
    let agents = agents(&plane.state).await?;
    let lines = group.processes.iter().map(|process| {
        let host =
            agents.iter().find(|agent| agent.id == process.agent).map_or("a lost agent", |agent| &agent.host_name);
        let (cores, memory) = (process.cores, process.memory_bytes >> 20);
        format!("{} on {host}: {cores} cores, {memory} MiB, {:?}\n", process.name, report(process))
    });
    let version = format!("Fulmen {}\n", env!("CARGO_PKG_VERSION"));
    let failure =
        Some(&group.last_failure).filter(|text| !text.is_empty()).map(|text| format!("Last failure: {text}\n"));
    Ok([version].into_iter().chain(lines).chain(failure).join(""))
}

fn pack(files: BTreeMap<String, Vec<u8>>) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(now_millis() as u64 / 1000);
        archive.append_data(&mut header, format!("diagnostics/{name}"), &*bytes)?;
    }
    archive.into_inner()?.finish()
}
