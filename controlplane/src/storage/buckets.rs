//! A bucket belongs to a project, whose roles say who may use it.

use fulmen_dataproc::records::BucketRecord;
use itertools::Itertools;
use prost::Message;
use sha2::{Digest, Sha256};
use tonic::Status;

use super::{Location, Objects};
use crate::Result;
use crate::access::{ANY_PROJECT, Caller, Role};
use crate::state::{Id, decode, now};
use crate::store::Transaction;

const STAGING_PREFIX: &str = "dataproc-staging-";

fn key(bucket: &str) -> String {
    format!("buckets/{bucket}")
}

fn staging_suffix(project: &str) -> String {
    hex::encode(&Sha256::digest(project)[..8])
}

impl Objects {
    pub async fn bucket(&self, bucket: &str) -> Result<Option<BucketRecord>> {
        Location::check_bucket(bucket)?;
        Ok(self.state.read(&key(bucket)).await?.0)
    }

    /// Those that belong to `project`, or to every project, and start with `prefix`.
    pub async fn buckets(&self, caller: &Caller, project: &str, prefix: &str) -> Result<Vec<(String, BucketRecord)>> {
        caller.require(Role::Viewer, project)?;
        let mut buckets = Vec::new();
        for entry in self.state.store.scan(&key(prefix), "", usize::MAX).await? {
            let record: BucketRecord = decode(&entry)?;
            if [project, ANY_PROJECT].contains(&&*record.project) && caller.has(Role::Viewer, &record.project) {
                buckets.push((entry.key[key("").len()..].to_owned(), record));
            }
        }
        Ok(buckets)
    }

    /// The bucket, if there is one and the caller may read it.
    pub async fn readable(&self, caller: &Caller, bucket: &str) -> Result<BucketRecord> {
        caller.require_token()?;
        let record = self.bucket(bucket).await?;
        let record = record.ok_or_else(|| Status::not_found(format!("There is no bucket gs://{bucket}.")))?;
        if !caller.has(Role::Storage, &record.project) {
            caller.require(Role::Viewer, &record.project)?;
        }
        Ok(record)
    }

    /// Makes the bucket if there is none: in `project`, or else in the only one where the caller may.
    pub async fn writable(&self, caller: &Caller, bucket: &str, project: Option<&str>) -> Result<BucketRecord> {
        caller.require_token()?;
        loop {
            if let Some(record) = self.bucket(bucket).await? {
                return caller.require(Role::Storage, &record.project).map(|()| record);
            }
            let own = || caller.projects(Role::Storage).unique().exactly_one().ok();
            let project = project.filter(|project| !project.is_empty()).or_else(own).unwrap_or(ANY_PROJECT);
            caller.require(Role::Storage, project)?;
            if bucket.starts_with(STAGING_PREFIX) && !bucket.ends_with(&staging_suffix(project)) {
                // Or one project could take the name that another's files will go to.
                caller.require(Role::Storage, ANY_PROJECT)?;
            }
            let record = BucketRecord { project: project.to_owned(), create_time: Some(now()) };
            let key = key(bucket);
            self.state.commit(Transaction::default().expect(&key, 0).put(&key, record.encode_to_vec())).await?;
        }
    }

    /// The bucket for the files and output of a cluster or batch: `chosen`, unless that is empty.
    pub async fn staging_bucket(&self, caller: &Caller, id: &Id, chosen: &str) -> Result<String> {
        let bucket = match chosen.trim_start_matches("gs://").trim_end_matches('/') {
            "" => format!("{STAGING_PREFIX}{}-{}", id.region, staging_suffix(&id.project)),
            chosen => chosen.to_owned(),
        };
        self.writable(caller, &bucket, Some(&id.project)).await.map(|_| bucket)
    }
}
