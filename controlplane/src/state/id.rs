//! Where a record is.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Record;

/// No part holds a slash.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id {
    pub project: String,
    pub region: String,
    pub name: String,
}

impl Id {
    pub fn new(project: &str, region: &str, name: &str) -> Self {
        Self { project: project.to_owned(), region: region.to_owned(), name: name.to_owned() }
    }

    pub fn from_key(key: &str) -> Self {
        let mut parts = key.splitn(4, '/').skip(1).map(str::to_owned);
        let mut next = || parts.next().unwrap_or_default();
        Self { project: next(), region: next(), name: next() }
    }

    pub fn key<R: Record>(&self) -> String {
        format!("{}/{self}", R::KIND)
    }

    /// Another name in the same project and region.
    pub fn sibling(&self, name: &str) -> Self {
        Self::new(&self.project, &self.region, name)
    }

    /// The resource's name in the API.
    pub fn path<R: Record>(&self) -> String {
        let level = if matches!(R::KIND, "clusters" | "jobs" | "operations") { "regions" } else { "locations" };
        format!("projects/{}/{level}/{}/{}/{}", self.project, self.region, R::KIND, self.name)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.project, self.region, self.name)
    }
}
