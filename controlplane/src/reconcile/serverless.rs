//! How a batch or a session, which has nodes of its own, comes to its end.

use std::time::Duration;

use fulmen_dataproc::nodes::Role;
use fulmen_dataproc::records::Workload;
use fulmen_dataproc::v1::RuntimeInfo;
use prost::Name;

use super::group::Group;
use crate::Result;
use crate::console::keep_history;
use crate::nodes::{archive_diagnostics, driver_of, profile_uri, warehouse_uri, within};
use crate::routes::to_json;

const HISTORY_TIMEOUT: Duration = Duration::from_secs(5);

impl Group<'_> {
    /// Stops everything, and says whether it is all gone.
    pub async fn wind_down(&mut self, workload: &Workload) -> Result<bool> {
        if self.wanted(Role::Master).next().is_some() {
            self.keep_queries(self.key, workload).await;
        }
        if !self.stop_all() {
            return Ok(false);
        }
        self.leader.plane.objects.delete_folder(&warehouse_uri(workload)).await?;
        Ok(true)
    }

    /// Stores the plan of each query that the master of `key` has run, with the rows and time of each operator.
    pub async fn keep_queries(&self, key: &str, workload: &Workload) {
        let keep = async {
            let Some(driver) = driver_of(&self.leader.state, key).await? else { return Ok(()) };
            // A job shares its master with others.
            let job = (key != self.key).then_some(&*self.id.name);
            keep_history(&self.leader.plane, &driver, job, workload).await
        };
        if !matches!(tokio::time::timeout(HISTORY_TIMEOUT, keep).await, Ok(Ok(()))) {
            tracing::warn!("The queries of {} were not kept", self.key);
        }
    }

    /// Returns the archive's URI, if one is wanted. A resource ends without one rather than not at all.
    pub async fn diagnose(&self, workload: &Workload, resource: &impl Name) -> String {
        if !workload.diagnostics {
            return String::new();
        }
        let (plane, target) = (&self.leader.plane, within(&workload.folder_uri, "diagnostics.tar.gz"));
        let archive =
            async { archive_diagnostics(plane, self.key, &workload.folder_uri, to_json(resource)?, &target).await };
        match archive.await {
            Ok(()) => target,
            Err(status) => {
                tracing::warn!("{target} cannot be written: {}", status.message());
                String::new()
            }
        }
    }
}

pub(super) fn show_profile(info: &mut RuntimeInfo, workload: &Workload) {
    info.endpoints.extend(profile_uri(workload).map(|uri| ("Profile".to_owned(), uri)));
}
