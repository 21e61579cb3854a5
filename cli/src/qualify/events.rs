//! The fields of Spark's listener events that matter here.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

/// Any event. Which fields it has depends on its `kind`.
#[derive(Deserialize)]
pub struct Event<'a> {
    #[serde(rename = "Event")]
    pub kind: &'a str,
    #[serde(rename = "App ID")]
    pub application_id: Option<String>,
    #[serde(rename = "App Name")]
    pub application_name: Option<String>,
    #[serde(rename = "Spark Properties", alias = "modifiedConfigs")]
    pub settings: Option<BTreeMap<String, String>>,
    #[serde(rename = "Properties")]
    pub properties: Option<JobProperties>,
    #[serde(rename = "Stage Infos", default)]
    pub stages: Vec<StageInfo>,
    #[serde(rename = "Stage Info")]
    pub stage: Option<StageInfo>,
    #[serde(rename = "Stage ID")]
    pub stage_id: Option<i64>,
    #[serde(rename = "Task Metrics")]
    pub task: Option<TaskMetrics>,
    #[serde(rename = "executionId")]
    pub execution_id: Option<i64>,
    #[serde(rename = "physicalPlanDescription")]
    pub plan_text: Option<String>,
    #[serde(rename = "sparkPlanInfo", borrow)]
    pub plan: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
pub struct JobProperties {
    #[serde(rename = "spark.sql.execution.id")]
    pub execution_id: Option<String>,
    #[serde(rename = "sql.streaming.queryId")]
    pub streaming_query: Option<String>,
    #[serde(rename = "spark.job.tags")]
    pub tags: Option<String>,
}

#[derive(Deserialize)]
pub struct StageInfo {
    #[serde(rename = "Stage ID")]
    pub id: i64,
    /// The stack of the call that made it.
    #[serde(rename = "Details", default)]
    pub stack: String,
    #[serde(rename = "RDD Info", default)]
    pub rdds: Vec<RddInfo>,
    #[serde(rename = "Accumulables", default)]
    pub accumulators: Vec<Accumulator>,
}

#[derive(Deserialize)]
pub struct RddInfo {
    #[serde(rename = "Name", default)]
    pub name: String,
    #[serde(rename = "Callsite", default)]
    pub call_site: String,
}

#[derive(Deserialize)]
pub struct Accumulator {
    #[serde(rename = "ID")]
    pub id: i64,
}

#[derive(Deserialize)]
pub struct TaskMetrics {
    #[serde(rename = "Executor Run Time", default)]
    pub run_millis: i64,
    #[serde(rename = "Executor CPU Time", default)]
    pub cpu_nanos: i64,
}

/// Children stay text, because plans nest deeper than `serde_json` goes.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanNode<'a> {
    pub node_name: String,
    pub simple_string: String,
    #[serde(default, borrow)]
    pub children: Vec<&'a RawValue>,
    #[serde(default)]
    pub metadata: BTreeMap<String, String>,
    #[serde(default)]
    pub metrics: Vec<Metric>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metric {
    pub name: String,
    pub accumulator_id: i64,
}
