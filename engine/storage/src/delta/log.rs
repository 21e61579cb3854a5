//! The state of a table at one version of its log.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::DateTime;
use deltalake_core::kernel::Remove;
use deltalake_core::logstore::{StorageConfig, default_logstore};
use deltalake_core::{DeltaTable, DeltaTableError, checkpoints};
use fulmen_common::{Condition, DataType, Error, ErrorKind, Field, Result};
use fulmen_plan::{FunctionLibrary, Value};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::format::Options;
use crate::partitions::parse_text_rows;
use crate::spark_json::parse_type;
use crate::store::runtime::wait;
use crate::store::{Store, bucket_and_key, is_local, join, to_url};
use crate::types::nullable_field;

const UNREADABLE_LOG: Condition = Condition::new("DELTA_STATE_RECOVER_ERROR", "XXKDS", ErrorKind::Analysis);
const NO_SUCH_VERSION: Condition = Condition::new("DELTA_VERSION_NOT_FOUND", "22003", ErrorKind::Analysis);

pub(super) const DIRECTORY: &str = "_delta_log";

#[derive(Clone, Copy)]
pub(super) enum When {
    Latest,
    Version(u64),
    /// The latest version at this time.
    Micros(i64),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Protocol {
    pub min_reader_version: u32,
    pub min_writer_version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader_features: Option<std::collections::BTreeSet<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer_features: Option<std::collections::BTreeSet<String>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Metadata {
    pub schema_string: String,
    pub partition_columns: Vec<String>,
    pub configuration: BTreeMap<String, String>,
    #[serde(flatten)]
    pub rest: serde_json::Value,
}

pub(super) struct LoggedFile {
    /// Not escaped, and usually relative to the table.
    pub path: String,
    pub size: u64,
    pub modified_millis: i64,
    pub partition: HashMap<String, Option<String>>,
    /// The action that takes it out of the table.
    pub removal: Remove,
}

pub(super) struct Snapshot {
    pub version: u64,
    pub protocol: Protocol,
    pub metadata: Metadata,
    /// With the nullability that the table demands.
    pub fields: Vec<Field>,
    pub files: Vec<LoggedFile>,
}

impl Snapshot {
    /// None if there is no table.
    pub fn load(root: &str, when: When, store: &Store) -> Result<Option<Self>> {
        if !store.exists(&join(root, DIRECTORY))? {
            return Ok(None);
        }
        let mut table = table(root, store)?;
        let loaded = wait(async move {
            let outcome = match when {
                When::Latest => table.load().await,
                When::Version(version) => table.load_version(version).await,
                When::Micros(micros) => {
                    table.load_with_datetime(DateTime::from_timestamp_micros(micros).unwrap_or_default()).await
                }
            };
            Ok(outcome.map(|()| table))
        })?;
        let failed = |cause: DeltaTableError| {
            let condition = if matches!(when, When::Latest) { UNREADABLE_LOG } else { NO_SUCH_VERSION };
            condition.error(format!("Cannot load the Delta table {}: {}.", to_url(root), store.explain(root, &cause)))
        };
        let table = match loaded {
            Err(DeltaTableError::NotATable(_)) if matches!(when, When::Latest) => return Ok(None),
            loaded => loaded.map_err(failed)?,
        };
        let state = table.snapshot().map_err(failed)?;
        if let When::Micros(micros) = when {
            let commit = store.file(&commit_path(root, state.version()))?;
            if commit.is_some_and(|commit| commit.modified_micros() > micros) {
                return Err(NO_SUCH_VERSION.error(format!("The Delta table {} has no version that old.", to_url(root))));
            }
        }
        let metadata: Metadata = transcode(state.metadata())?;
        let DataType::Struct(fields) = parse_type(&metadata.schema_string)? else {
            return Err(UNREADABLE_LOG.error(format!("The schema of the Delta table {} is no struct.", to_url(root))));
        };
        let data = state.snapshot().try_log_data().map_err(failed)?;
        let files = data.iter().map(|file| LoggedFile {
            path: file.path().into_owned(),
            size: file.size().max(0) as u64,
            modified_millis: file.modification_time(),
            partition: file.partition_values_map(),
            removal: file.remove_action(true),
        });
        let mut files: Vec<_> = files.collect();
        files.sort_by(|left, right| left.path.cmp(&right.path));
        Ok(Some(Self {
            version: state.version(),
            protocol: transcode(state.protocol())?,
            metadata,
            fields: fields.to_vec(),
            files,
        }))
    }

    pub fn partition_fields(&self) -> Result<Vec<Field>> {
        let field = |name: &String| {
            let field = self.fields.iter().find(|field| field.name.eq_ignore_ascii_case(name)).map(nullable_field);
            field.ok_or_else(|| {
                UNREADABLE_LOG.error(format!("A Delta table's schema lacks its partition column {name}."))
            })
        };
        self.metadata.partition_columns.iter().map(field).collect()
    }

    /// Those of each file.
    pub fn partition_values(&self, options: &Options, library: &dyn FunctionLibrary) -> Result<Vec<Vec<Value>>> {
        let text = |row: usize, column: usize| {
            let text = self.files[row].partition.get(&self.metadata.partition_columns[column])?;
            text.as_deref().filter(|text| !text.is_empty())
        };
        parse_text_rows(&self.partition_fields()?, self.files.len(), text, options, library)
    }
}

fn transcode<T: serde::de::DeserializeOwned>(action: &impl Serialize) -> Result<T> {
    serde_json::to_value(action).and_then(serde_json::from_value).map_err(Error::internal)
}

pub(super) fn commit_path(root: &str, version: u64) -> String {
    join(root, &format!("{DIRECTORY}/{version:020}.json"))
}

/// Sums up the log, so that readers need not replay all of it.
pub(super) fn checkpoint(root: &str, version: u64, store: &Store) -> Result<()> {
    let mut table = table(root, store)?;
    let outcome = wait(async move {
        Ok(async {
            table.load_version(version).await?;
            checkpoints::create_checkpoint(&table, None).await
        }
        .await)
    })?;
    outcome.map_err(|cause| Error::internal(store.explain(root, &cause)))
}

fn table(root: &str, store: &Store) -> Result<DeltaTable> {
    let invalid = || Error::unsupported(format_args!("a Delta table at {root}"));
    let objects: Arc<dyn ObjectStore> = store.objects(root)?.unwrap_or_else(|| Arc::new(LocalFileSystem::new()));
    let (site, key) = if is_local(root) { ("file://", &root[1..]) } else { bucket_and_key(root) };
    let mut url = Url::parse(&format!("{site}/")).map_err(|_| invalid())?;
    url.path_segments_mut()
        .map_err(|()| invalid())?
        .clear()
        .extend(key.split('/').filter(|part| !part.is_empty()))
        .push("");
    let prefixed = Arc::new(PrefixStore::new(objects.clone(), Path::parse(key).map_err(|_| invalid())?));
    Ok(DeltaTable::new(default_logstore(prefixed, objects, &url, &StorageConfig::default())))
}
