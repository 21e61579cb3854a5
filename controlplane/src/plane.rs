//! What all parts of a replica share.

use std::path::PathBuf;

use crate::access::Access;
use crate::state::State;
use crate::storage::Objects;

/// Where object_store finds the buckets, on the HTTP port.
pub const XML_API: &str = "/storage/xml";

pub struct Plane {
    pub state: State,
    pub objects: Objects,
    pub access: Access,
    /// Absolute.
    pub data_dir: PathBuf,
    /// How other processes reach this replica, as `http://HOST:PORT` or `https://HOST:PORT`.
    pub grpc_url: String,
    pub http_url: String,
    /// The authority that vouches for those, in PEM, if it is not a public one.
    pub ca_pem: Option<String>,
}

impl Plane {
    /// The settings by which a project's drivers and executors find our buckets at `gs://`. One is a secret.
    pub fn storage_properties(&self, project: &str) -> Vec<(String, String)> {
        let mut properties = vec![("storage.root.url", format!("{}{XML_API}", self.http_url))];
        if self.access.has_tokens {
            properties.push(("auth.type", "ACCESS_TOKEN".into()));
            properties.push(("auth.access.token", self.access.workload_token(project)));
        } else {
            properties.push(("auth.type", "UNAUTHENTICATED".into()));
        }
        properties.extend(self.ca_pem.clone().map(|pem| ("storage.root.certificate", pem)));
        properties.into_iter().map(|(key, value)| (format!("spark.hadoop.fs.gs.{key}"), value)).collect()
    }
}
