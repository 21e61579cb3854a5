//! Creates, appends to and overwrites a table. Its files appear first, and then the one log entry that names them.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use deltalake_core::kernel::{Action, Add};
use fulmen_common::{Condition, DataType, Error, ErrorKind, Field, Result, Settings};
use fulmen_plan::{FunctionLibrary, Plan};
use serde_json::{Value as Json, json};

use super::features::{check_writing, protocol_for};
use super::log::{Metadata, Protocol, Snapshot, When, checkpoint, commit_path};
use super::schema::{evolve, fit, mismatch};
use crate::format::Options;
use crate::names_match;
use crate::partitions::parse_text_rows;
use crate::spark_json::type_json;
use crate::store::{Store, relative, to_url};
use crate::types::check_distinct;
use crate::write::{Destination, Job, Manifest, SaveMode, Written};

const EXISTS: Condition = Condition::new("DELTA_PATH_EXISTS", "42K04", ErrorKind::Analysis);
const CONCURRENT_WRITE: Condition = Condition::new("DELTA_CONCURRENT_WRITE", "2D521", ErrorKind::Execution);

const REFUSED_OPTIONS: [&str; 5] = ["replaceWhere", "txnAppId", "dataChange", "versionAsOf", "timestampAsOf"];
const CHECKPOINT_INTERVAL: u64 = 10;
const MAX_ATTEMPTS: usize = 100;

pub(crate) fn write(
    plan: Plan,
    to: &Destination,
    settings: &Settings,
    library: &dyn FunctionLibrary,
    run: impl FnOnce(Plan) -> Result<Vec<RecordBatch>>,
) -> Result<Written> {
    let options = Options::new(&to.options, settings);
    if let Some(key) = REFUSED_OPTIONS.iter().find(|key| options.get(key).is_some()) {
        return Err(Error::unsupported(format_args!("writing to a Delta table with the option {key}")));
    }
    let (root, store, overwrites) = (to.root(&options)?, Store::new(&options), to.mode == SaveMode::Overwrite);
    let old = Snapshot::load(&root, When::Latest, &store)?;
    match (&old, to.mode) {
        (Some(_), SaveMode::ErrorIfExists) => {
            return Err(EXISTS.error(format!("There already is a Delta table at {}.", to_url(&root))));
        }
        (Some(_), SaveMode::Ignore) => return Ok(Written::default()),
        (Some(old), _) => check_writing(old, overwrites)?,
        (None, _) => {}
    }
    let (columns, given) = (plan.output(), to.fields_of(&plan));
    check_distinct(&given, false)?;
    let replaces_schema = overwrites && options.flag("overwriteSchema", "", false)?;
    let kept = old.as_ref().filter(|_| !replaces_schema);
    let merges = options.flag("mergeSchema", "spark.databricks.delta.schema.autoMerge.enabled", false)?;
    let fields = evolve(kept.map_or(&[], |old| &old.fields), &given, merges || kept.is_none())?;
    let partition_by = kept.map_or(&to.partition_by, |old| &old.metadata.partition_columns).clone();
    let is_same = |(left, right): (&String, &String)| names_match(left, right, false);
    if !to.partition_by.is_empty()
        && (to.partition_by.len() != partition_by.len() || !to.partition_by.iter().zip(&partition_by).all(is_same))
    {
        return Err(mismatch(format_args!("The Delta table is partitioned by ({})", partition_by.join(", "))));
    }

    let mut parquet = Destination {
        format: "parquet".into(),
        fields: Some(fields.clone()),
        partition_by,
        partitions: Vec::new(),
        ..to.clone()
    };
    parquet.options = options.values().clone();
    let fixed = [("timezone", "UTC"), ("spark.sql.parquet.outputtimestamptype", "TIMESTAMP_MICROS")];
    parquet.options.extend(fixed.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let job = Job::new(plan.project(fit(&fields, &given, &columns)?), &parquet, settings, true)?;
    let dynamic = overwrites && !parquet.partition_by.is_empty() && job.is_dynamic(to)?;
    if replaces_schema && (dynamic || !to.static_partition.is_empty()) {
        return Err(Error::unsupported("overwriteSchema in an overwrite of some partitions"));
    }
    let protocol = protocol_for(&fields, old.as_ref().map(|old| &old.protocol))?;
    let metadata = metadata(&job, &fields, old.as_ref());

    let written = job.run(run, |job, manifests| {
        let (manifests, empty): (Vec<_>, Vec<_>) = manifests.iter().partition(|manifest| manifest.rows > 0);
        store.discard(empty.iter().map(|manifest| &manifest.file));
        let mut actions = Vec::new();
        if let Some(old) = old.as_ref().filter(|_| overwrites) {
            let fields = job.target.partition_fields();
            let (prefix, texts): (_, Vec<_>) = match dynamic {
                true => (fields.len(), manifests.iter().map(|manifest| &manifest.partition).collect()),
                false => (to.static_partition.len().min(fields.len()), vec![&to.static_partition]),
            };
            let zone = if dynamic { &job.options } else { &options };
            let replaced =
                parse_text_rows(&fields[..prefix], texts.len(), |row, at| texts[row][at].as_deref(), zone, library)?;
            let replaced: HashSet<_> = replaced.into_iter().collect();
            let files = old.files.iter().zip(old.partition_values(&options, library)?);
            let gone = files.filter(|(_, values)| replaced.contains(&values[..prefix]));
            actions.extend(gone.map(|(file, _)| Action::Remove(file.removal.clone())));
        }
        actions.extend(manifests.iter().map(|manifest| addition(job, manifest)));
        store.publish(&manifests.iter().map(|manifest| &manifest.file).collect::<Vec<_>>())?;
        commit(job, old.as_ref(), &entry(job, to.mode, (&protocol, &metadata), old.as_ref(), &actions)?, overwrites)
    })?;
    Ok(Written { dynamic, ..written })
}

fn now() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

fn metadata(job: &Job, fields: &[Field], old: Option<&Snapshot>) -> Metadata {
    let rest = json!({"id": uuid::Uuid::new_v4().to_string(), "format": {"provider": "parquet", "options": {}}, "createdTime": now()});
    // Equal fields may differ in their comments, which are then kept.
    let schema = old.filter(|old| old.fields == fields).map(|old| old.metadata.schema_string.clone());
    Metadata {
        schema_string: schema.unwrap_or_else(|| type_json(&DataType::Struct(fields.into()))),
        partition_columns: job.target.partition_fields().iter().map(|field| field.name.to_string()).collect(),
        configuration: old.map(|old| old.metadata.configuration.clone()).unwrap_or_default(),
        rest: old.map_or(rest, |old| old.metadata.rest.clone()),
    }
}

fn addition(job: &Job, manifest: &Manifest) -> Action {
    let value = |(field, text): (&Field, &Option<String>)| {
        // Without a zone, each reader would take its own.
        let text = text.as_ref().map(|text| match field.data_type {
            DataType::Timestamp => format!("{}Z", text.replace(' ', "T")),
            _ => text.clone(),
        });
        (field.name.to_string(), text)
    };
    Action::Add(Add {
        path: relative(&manifest.file.path, &job.target.root).unwrap_or(&manifest.file.path).to_owned(),
        partition_values: job.target.partition_fields().iter().zip(&manifest.partition).map(value).collect(),
        size: manifest.file.size as i64,
        modification_time: now(),
        data_change: true,
        stats: Some(json!({"numRecords": manifest.rows}).to_string()),
        ..Add::default()
    })
}

/// A line of JSON for each action.
fn entry(
    job: &Job,
    mode: SaveMode,
    new: (&Protocol, &Metadata),
    old: Option<&Snapshot>,
    actions: &[Action],
) -> Result<Vec<u8>> {
    let mut lines = vec![json!({"commitInfo": {
        "timestamp": now(),
        "operation": "WRITE",
        "operationParameters": {"mode": format!("{mode:?}"), "partitionBy": json!(new.1.partition_columns).to_string()},
        "isBlindAppend": mode != SaveMode::Overwrite,
        "engineInfo": concat!("Fulmen/", env!("CARGO_PKG_VERSION")),
        "txnId": job.target.job,
    }})];
    lines.extend(old.is_none_or(|old| old.protocol != *new.0).then(|| json!({"protocol": new.0})));
    lines.extend(old.is_none_or(|old| old.metadata != *new.1).then(|| json!({"metaData": new.1})));
    lines.extend(actions.iter().map(serde_json::to_value).collect::<Result<Vec<Json>, _>>().map_err(Error::internal)?);
    Ok(lines.iter().flat_map(|line| format!("{line}\n").into_bytes()).collect())
}

/// Takes the next version. An append passes others' commits, unless they have changed the table's definition.
fn commit(job: &Job, old: Option<&Snapshot>, entry: &[u8], overwrites: bool) -> Result<()> {
    let (root, store) = (&job.target.root, &job.store);
    for version in (old.map_or(0, |old| old.version + 1)..).take(MAX_ATTEMPTS) {
        let path = commit_path(root, version);
        // A repeated request may find its own first try.
        let rival = if store.put_new(&path, entry.to_vec())? {
            None
        } else {
            store.read(&path)?.filter(|bytes| bytes != entry)
        };
        let Some(rival) = rival else {
            if version > 0
                && version.is_multiple_of(CHECKPOINT_INTERVAL)
                && let Err(error) = checkpoint(root, version, store)
            {
                tracing::warn!("Cannot write a checkpoint of the Delta table {root}: {}", error.message());
            }
            return Ok(());
        };
        let mut actions = serde_json::Deserializer::from_slice(&rival).into_iter::<Json>();
        let redefines = |action: &Json| !action["metaData"].is_null() || !action["protocol"].is_null();
        if overwrites || actions.any(|action| action.as_ref().map_or(true, redefines)) {
            break;
        }
    }
    Err(CONCURRENT_WRITE.error(format!("Another writer changed the Delta table {} first. Try again.", to_url(root))))
}
