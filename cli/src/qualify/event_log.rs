//! Reads an event log a line at a time, and gives each task's time to its query or to the RDD API.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use fulmen_plan::DataFile;
use fulmen_storage::store::file_name;
use itertools::Itertools;

use super::application::{Application, Part, Verdict};
use super::codecs;
use super::events::{Event, JobProperties, StageInfo};
use super::sources::Files;
use super::spark_plan::SparkPlan;
use super::support::Support;

const MAX_EVENT_BYTES: u64 = 256 << 20;

pub fn judge(parts: &[DataFile], files: &Files, support: &Support) -> Result<Application> {
    let mut log = Log::default();
    for part in parts {
        let read = files.open(part).and_then(|raw| log.read(BufReader::new(codecs::decompress(raw)?), support));
        match read {
            Ok(()) => {}
            Err(error) if log.events == 0 => return Err(error),
            Err(error) => {
                log.application.notes.push(format!("{} is read only in part: {error:#}", file_name(&part.path)));
            }
        }
    }
    ensure!(log.events > 0, "it is empty");
    if log.application.id.is_empty() {
        log.application.id = parts.first().map_or("", |part| file_name(&part.path)).to_owned();
    }
    Ok(log.finish())
}

#[derive(Default)]
struct Log {
    application: Application,
    events: u64,
    damaged_events: u64,
    has_ended: bool,
    queries: BTreeMap<i64, Query>,
    stages: BTreeMap<i64, Stage>,
    rdd_jobs: u64,
    refused_settings: BTreeSet<Verdict>,
}

#[derive(Default)]
struct Query {
    /// Kept only while the query runs.
    plan: SparkPlan,
    verdicts: BTreeSet<Verdict>,
}

#[derive(Default)]
struct Stage {
    owner: Owner,
    run_millis: u64,
    cpu_nanos: u64,
    operators: Vec<Verdict>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Owner {
    Query(i64),
    /// Spark SQL lists files and infers schemas outside any query.
    #[default]
    Housekeeping,
    Rdd,
}

impl Log {
    fn read(&mut self, mut reader: impl BufRead, support: &Support) -> Result<()> {
        ensure!(self.events > 0 || reader.fill_buf()?.first().is_none_or(|byte| *byte == b'{'), NOT_A_LOG);
        let mut line = Vec::new();
        while reader.by_ref().take(MAX_EVENT_BYTES).read_until(b'\n', &mut line)? > 0 {
            ensure!((line.len() as u64) < MAX_EVENT_BYTES, "an event is longer than {} MB", MAX_EVENT_BYTES >> 20);
            match serde_json::from_slice(&line).map_err(Into::into).and_then(|event| self.add(event, support)) {
                Ok(()) => self.events += 1,
                Err(_) if self.events == 0 => anyhow::bail!(NOT_A_LOG),
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(_) => self.damaged_events += 1,
            }
            line.clear();
        }
        Ok(())
    }

    fn add(&mut self, event: Event<'_>, support: &Support) -> Result<()> {
        self.refused_settings.extend(support.settings(event.settings.iter().flatten()));
        match event.kind.rsplit_once("SparkListener").map_or("", |(_, kind)| kind) {
            "ApplicationStart" => {
                self.application.id = event.application_id.unwrap_or_default();
                self.application.name = event.application_name.unwrap_or_default();
            }
            "ApplicationEnd" => self.has_ended = true,
            "SQLExecutionStart" | "SQLAdaptiveExecutionUpdate" => {
                let query = self.queries.entry(event.execution_id.context("no id")?).or_default();
                let text = event.plan_text.unwrap_or_default();
                // Delta Lake reads its own log with JVM functions.
                if !text.contains("Scan ExistingRDD Delta Table") {
                    query.plan.add(event.plan.context("no plan")?, &text, support, &mut query.verdicts)?;
                }
            }
            "SQLExecutionEnd" => {
                self.queries.entry(event.execution_id.context("no id")?).or_default().plan = SparkPlan::default();
            }
            "JobStart" => self.add_job(&event.properties.unwrap_or_default(), &event.stages),
            "StageCompleted" => {
                let info = event.stage.context("no stage")?;
                let stage = self.stages.entry(info.id).or_default();
                if let Owner::Query(id) = stage.owner
                    && let Some(query) = self.queries.get(&id)
                {
                    stage.operators = query.plan.operators(info.accumulators.iter().map(|each| each.id));
                }
            }
            "TaskEnd" => {
                let stage = self.stages.entry(event.stage_id.context("no stage")?).or_default();
                if let Some(task) = event.task {
                    stage.run_millis = stage.run_millis.saturating_add(task.run_millis.max(0) as u64);
                    stage.cpu_nanos = stage.cpu_nanos.saturating_add(task.cpu_nanos.max(0) as u64);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn add_job(&mut self, properties: &JobProperties, stages: &[StageInfo]) {
        let is_from_connect = properties.tags.as_ref().is_some_and(|tags| tags.contains("SparkConnect_"));
        let last_stage = stages.iter().max_by_key(|stage| stage.id);
        let owner = match properties.execution_id.as_ref().and_then(|id| id.parse().ok()) {
            Some(id) => Owner::Query(id),
            None if is_from_connect || last_stage.is_none_or(is_made_by_sql) => Owner::Housekeeping,
            None => Owner::Rdd,
        };
        if let Owner::Query(id) = owner {
            let query = self.queries.entry(id).or_default();
            if properties.streaming_query.is_some() {
                query.verdicts.insert(Verdict::Unsupported("Structured Streaming".into()));
            }
            if query.plan.scans_rdd && stages.iter().any(runs_rdd_code) {
                query.verdicts.insert(Verdict::Unsupported("Scan ExistingRDD".into()));
            }
        }
        self.rdd_jobs += u64::from(owner == Owner::Rdd);
        // A stage that an earlier job ran is listed again, and skipped.
        for stage in stages {
            self.stages.entry(stage.id).or_insert_with(|| Stage { owner, ..Stage::default() });
        }
    }

    fn finish(self) -> Application {
        let Self { mut application, queries, stages, .. } = self;
        let (mut parts, mut rdd_cpu_millis) = (HashMap::<_, Vec<_>>::new(), 0.0);
        for Stage { owner, run_millis, cpu_nanos, operators } in stages.into_values() {
            application.task_millis = application.task_millis.saturating_add(run_millis);
            let part = Part { work: run_millis as f64, cpu_millis: cpu_nanos as f64 / 1e6, operators };
            match owner {
                Owner::Query(id) => parts.entry(id).or_default().push(part),
                Owner::Housekeeping => application.work.native += part.work,
                Owner::Rdd => {
                    application.work.rdd += part.work;
                    rdd_cpu_millis += part.cpu_millis;
                }
            }
        }
        for (id, query) in queries {
            let mut parts = parts.remove(&id).unwrap_or_default();
            // A stage that never ended does not say which operators it ran.
            for part in parts.iter_mut().filter(|part| part.operators.is_empty()) {
                part.operators = query.verdicts.iter().cloned().collect_vec();
            }
            application.add_query(&query.verdicts, &parts);
        }
        if self.rdd_jobs > 0 {
            application.add_finding(Verdict::Unsupported("RDD API".into()), rdd_cpu_millis, self.rdd_jobs);
        }
        self.refused_settings.into_iter().for_each(|verdict| application.add_finding(verdict, 0.0, 1));
        if self.damaged_events > 0 {
            application.notes.push(format!("events that are cut off or damaged: {}", self.damaged_events));
        }
        if !self.has_ended {
            application.notes.push("the log stops before the application's end".into());
        }
        application
    }
}

const NOT_A_LOG: &str = "it is not a Spark event log";

/// The first frame is the method of Spark that the application called.
fn is_made_by_sql(stage: &StageInfo) -> bool {
    stage.stack.starts_with("org.apache.spark.sql.") && !stage.rdds.iter().any(|rdd| rdd.name == "PythonRDD")
}

/// PySpark's `createDataFrame` of a list and `checkpoint` scan an RDD too, but one that is not the application's.
fn runs_rdd_code(stage: &StageInfo) -> bool {
    const CALLS: [&str; 14] = [
        "aggregateByKey",
        "binaryFiles",
        "flatMap",
        "groupByKey",
        "hadoopFile",
        "map",
        "mapPartitions",
        "mapValues",
        "newAPIHadoopFile",
        "parallelize",
        "reduceByKey",
        "sequenceFile",
        "textFile",
        "wholeTextFiles",
    ];
    stage.rdds.iter().any(|rdd| {
        let (call, file) = rdd.call_site.split_once(" at ").unwrap_or_default();
        rdd.name == "PairwiseRDD" || (CALLS.contains(&call) && !file.starts_with("SerDeUtil."))
    })
}
