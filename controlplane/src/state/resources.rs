//! Clusters, jobs, batches and sessions as they move from state to state.

use std::collections::BTreeMap;

use fulmen_common::settings::{ENGINE, RUNTIME};
use fulmen_dataproc::records::{BatchRecord, ClusterRecord, JobRecord, SessionRecord};
use fulmen_dataproc::v1::job::TypeJob;
use fulmen_dataproc::v1::{ClusterStatus, JobStatus, SessionTemplate, batch, cluster_status, job_status, session};
use tonic::Status;

use super::operations::{Outcome, pack};
use super::{Record, now};

/// The most earlier states that a resource keeps.
const HISTORY: usize = 32;
/// The most bytes that are kept of a state's explanation.
const DETAIL_BYTES: usize = 4096;

pub trait Resource: Record {
    type State: Copy + PartialEq + Send;

    fn state(&self) -> Self::State;

    /// Moves the present state into the history, unless only its explanation changes.
    fn set_state(&mut self, state: Self::State, detail: &str);

    fn uuid(&self) -> &str;

    fn labels(&self) -> Option<&BTreeMap<String, String>>;

    /// The properties that `describe` shows.
    fn shown(&mut self) -> Option<&mut BTreeMap<String, String>>;

    /// Adds a property to what `describe` shows.
    fn show(&mut self, key: &str, value: &str) {
        if let Some(properties) = self.shown() {
            properties.insert(key.to_owned(), value.to_owned());
        }
    }

    /// Neither Lightning nor native execution had a part in it.
    fn ran_on_apache_spark(&mut self) {
        self.show("spark.fulmen.ranOn", "apacheSpark");
        self.show(ENGINE.key, "default");
        self.show(RUNTIME.key, "default");
    }
}

fn shorten(detail: &str) -> String {
    detail[..detail.floor_char_boundary(DETAIL_BYTES)].to_owned()
}

fn remember<T>(history: &mut Vec<T>, earlier: Option<T>) {
    history.extend(earlier);
    history.drain(..history.len().saturating_sub(HISTORY));
}

impl Record for ClusterRecord {
    const KIND: &'static str = "clusters";

    fn operation(&mut self) -> Option<&mut String> {
        Some(&mut self.operation)
    }

    fn outcome(&self) -> Option<Outcome> {
        use cluster_status::State::{Error, ErrorDueToUpdate, Running, Stopped};
        let cluster = self.cluster.as_ref()?;
        match self.state() {
            Running | Stopped => Some(Ok(pack(cluster))),
            Error | ErrorDueToUpdate => Some(Err(Status::aborted(&cluster.status.as_ref()?.detail))),
            _ => None,
        }
    }
}

impl Resource for ClusterRecord {
    type State = cluster_status::State;

    fn state(&self) -> Self::State {
        self.cluster.as_ref().and_then(|cluster| cluster.status.as_ref()).map(ClusterStatus::state).unwrap_or_default()
    }

    fn set_state(&mut self, state: Self::State, detail: &str) {
        let cluster = self.cluster.get_or_insert_default();
        remember(&mut cluster.status_history, cluster.status.take_if(|status| status.state() != state));
        let first = || ClusterStatus { state: state.into(), state_start_time: Some(now()), ..Default::default() };
        cluster.status.get_or_insert_with(first).detail = shorten(detail);
    }

    fn uuid(&self) -> &str {
        self.cluster.as_ref().map_or("", |cluster| &cluster.cluster_uuid)
    }

    fn labels(&self) -> Option<&BTreeMap<String, String>> {
        Some(&self.cluster.as_ref()?.labels)
    }

    fn shown(&mut self) -> Option<&mut BTreeMap<String, String>> {
        Some(&mut self.cluster.as_mut()?.config.as_mut()?.software_config.as_mut()?.properties)
    }

    fn show(&mut self, key: &str, value: &str) {
        if let Some(properties) = self.shown() {
            properties.insert(format!("spark:{key}"), value.to_owned());
        }
    }
}

impl Record for JobRecord {
    const KIND: &'static str = "jobs";

    fn operation(&mut self) -> Option<&mut String> {
        Some(&mut self.operation)
    }

    fn outcome(&self) -> Option<Outcome> {
        use job_status::State::{Cancelled, Done, Error};
        let job = self.job.as_ref()?;
        match self.state() {
            Done => Some(Ok(pack(job))),
            Error => Some(Err(Status::aborted(format!("The job failed: {}", job.status.as_ref()?.details)))),
            Cancelled => Some(Err(Status::cancelled("The job was cancelled."))),
            _ => None,
        }
    }
}

impl Resource for JobRecord {
    type State = job_status::State;

    fn state(&self) -> Self::State {
        self.job.as_ref().and_then(|job| job.status.as_ref()).map(JobStatus::state).unwrap_or_default()
    }

    fn set_state(&mut self, state: Self::State, detail: &str) {
        let job = self.job.get_or_insert_default();
        remember(&mut job.status_history, job.status.take_if(|status| status.state() != state));
        let first = || JobStatus { state: state.into(), state_start_time: Some(now()), ..Default::default() };
        job.status.get_or_insert_with(first).details = shorten(detail);
        job.done = matches!(state, job_status::State::Done | job_status::State::Error | job_status::State::Cancelled);
    }

    fn uuid(&self) -> &str {
        self.job.as_ref().map_or("", |job| &job.job_uuid)
    }

    fn labels(&self) -> Option<&BTreeMap<String, String>> {
        Some(&self.job.as_ref()?.labels)
    }

    fn shown(&mut self) -> Option<&mut BTreeMap<String, String>> {
        match self.job.as_mut()?.type_job.as_mut()? {
            TypeJob::SparkJob(job) => Some(&mut job.properties),
            TypeJob::PysparkJob(job) => Some(&mut job.properties),
            TypeJob::SparkRJob(job) => Some(&mut job.properties),
            TypeJob::SparkSqlJob(job) => Some(&mut job.properties),
            _ => None,
        }
    }
}

/// Batches and sessions keep these alike, in messages of their own.
macro_rules! serverless_resource {
    ($record:ty, $field:ident, $history:path) => {
        impl Resource for $record {
            type State = $field::State;

            fn state(&self) -> Self::State {
                self.$field.as_ref().map(|resource| resource.state()).unwrap_or_default()
            }

            fn set_state(&mut self, state: Self::State, detail: &str) {
                use $history as Earlier;
                let resource = self.$field.get_or_insert_default();
                let state_message = std::mem::replace(&mut resource.state_message, shorten(detail));
                if resource.state() != state {
                    let state_start_time = resource.state_time.replace(now());
                    let earlier = Earlier { state: resource.state, state_message, state_start_time };
                    remember(&mut resource.state_history, state_start_time.map(|_| earlier));
                    resource.set_state(state);
                }
            }

            fn uuid(&self) -> &str {
                self.$field.as_ref().map_or("", |resource| &resource.uuid)
            }

            fn labels(&self) -> Option<&BTreeMap<String, String>> {
                Some(&self.$field.as_ref()?.labels)
            }

            fn shown(&mut self) -> Option<&mut BTreeMap<String, String>> {
                Some(&mut self.$field.as_mut()?.runtime_config.as_mut()?.properties)
            }
        }
    };
}

serverless_resource!(BatchRecord, batch, batch::StateHistory);
serverless_resource!(SessionRecord, session, session::SessionStateHistory);

impl Record for BatchRecord {
    const KIND: &'static str = "batches";

    fn operation(&mut self) -> Option<&mut String> {
        Some(&mut self.operation)
    }

    fn outcome(&self) -> Option<Outcome> {
        let batch = self.batch.as_ref()?;
        match batch.state() {
            batch::State::Succeeded => Some(Ok(pack(batch))),
            batch::State::Failed => Some(Err(Status::aborted(format!("The batch failed: {}", batch.state_message)))),
            batch::State::Cancelled => Some(Err(Status::cancelled("The batch was cancelled."))),
            _ => None,
        }
    }
}

impl Record for SessionRecord {
    const KIND: &'static str = "sessions";

    fn operation(&mut self) -> Option<&mut String> {
        Some(&mut self.operation)
    }

    fn outcome(&self) -> Option<Outcome> {
        let session = self.session.as_ref()?;
        match session.state() {
            session::State::Failed if !self.deleting => {
                Some(Err(Status::aborted(format!("The session failed: {}", session.state_message))))
            }
            session::State::Active | session::State::Terminated | session::State::Failed => Some(Ok(pack(session))),
            _ => None,
        }
    }

    fn is_gone(&self) -> bool {
        self.deleting && matches!(self.state(), session::State::Terminated | session::State::Failed)
    }
}

impl Record for SessionTemplate {
    const KIND: &'static str = "sessionTemplates";
}
