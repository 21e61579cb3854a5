//! Writes a query's rows as files. Tasks make files that nobody can see and return a manifest of them, and only the
//! driver commits, so a failed or repeated task leaves no rows.

mod commit;
pub(crate) mod journal;
mod task;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::{AsArray, RecordBatch};
use fulmen_common::folder::PrivateFolder;
use fulmen_common::{Condition, DataType, Error, ErrorKind, Field, Result, Settings, settings};
use fulmen_plan::partitions::{Arrangement, partition_id};
use fulmen_plan::{Apply, Column, FunctionLibrary, Node, Operation, Plan, WriteTarget};
use serde::{Deserialize, Serialize};

pub use self::task::Task;
use crate::format::{self, Options, check_types, implementation};
use crate::partitions::Partition;
use crate::store::{Staged, Store, is_local, join, normalize, parent, to_url};
use crate::types::{any_type, check_distinct};
use crate::{delta, names_match, partition_path};

const PATH_EXISTS: Condition = Condition::new("PATH_ALREADY_EXISTS", "42K04", ErrorKind::Analysis);
const NO_COLUMNS: Condition = Condition::new("EMPTY_SCHEMA_NOT_SUPPORTED_FOR_DATASOURCE", "0A000", ErrorKind::Analysis);
const ONLY_PARTITIONS: Condition = Condition::new("ALL_PARTITION_COLUMNS_NOT_ALLOWED", "KD005", ErrorKind::Analysis);
const NO_SUCH_COLUMN: Condition = Condition::new("PARTITION_COLUMN_NOT_FOUND_IN_SCHEMA", "42000", ErrorKind::Analysis);
const PARTITION_TYPE: Condition = Condition::new("INVALID_PARTITION_COLUMN_DATA_TYPE", "0A000", ErrorKind::Analysis);

/// What to do if the location exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SaveMode {
    #[default]
    ErrorIfExists,
    Ignore,
    Append,
    Overwrite,
}

#[derive(Clone, Default)]
pub struct Destination {
    pub format: String,
    /// The option `path` counts if this is empty.
    pub location: String,
    /// Keys have any letter case.
    pub options: BTreeMap<String, String>,
    pub mode: SaveMode,
    /// Names and metadata for the plan's columns, by position.
    pub fields: Option<Vec<Field>>,
    pub partition_by: Vec<String>,
    /// Values of the leading partition columns. A static overwrite replaces only the partitions that have them.
    pub static_partition: Vec<Option<String>>,
    /// Whether an overwrite replaces only the partitions that get rows. `partitionOverwriteMode` is the default.
    pub dynamic_overwrite: Option<bool>,
    /// Those that a catalog knows, which may have locations of their own.
    pub partitions: Vec<Partition>,
}

impl Destination {
    pub(crate) fn root(&self, options: &Options) -> Result<String> {
        let root =
            normalize(if self.location.is_empty() { options.get("path").unwrap_or_default() } else { &self.location })?;
        if root == "/" { Err(Error::unsupported("writing a table to the root directory")) } else { Ok(root) }
    }

    /// Directories are named as `partition_by` spells their columns.
    fn with_partitions_as_spelled(&self, plan: &Plan, settings: &Settings) -> Self {
        let (mut fields, case_sensitive) =
            (self.fields_of(plan), Options::new(&self.options, settings).case_sensitive());
        for field in &mut fields {
            if let Some(name) = self.partition_by.iter().find(|name| names_match(&field.name, name, case_sensitive)) {
                field.name = name.as_str().into();
            }
        }
        Self { fields: Some(fields), ..self.clone() }
    }

    pub(crate) fn fields_of(&self, plan: &Plan) -> Vec<Field> {
        let field = |(index, column): (usize, &Column)| match self.fields.as_ref().and_then(|fields| fields.get(index))
        {
            Some(field) => Field { data_type: column.data_type.clone(), ..field.clone() },
            None => column.field(),
        };
        plan.output().iter().enumerate().map(field).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Written {
    pub rows: u64,
    pub bytes: u64,
    pub files: u64,
    /// The values of each partition that got rows, as strings. An empty one counts as null.
    pub partitions: Vec<Vec<Option<String>>>,
    /// Whether an overwrite replaced only those.
    pub dynamic: bool,
}

/// One row of the output of [`Operation::Write`], as JSON.
#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub file: Staged,
    pub rows: u64,
    pub partition: Vec<Option<String>>,
}

/// Writes the rows of an analyzed plan. `run` runs a plan to its end. Files that are replaced stay until it has
/// returned, so the plan may read them.
pub fn write(
    plan: Plan,
    to: &Destination,
    settings: &Settings,
    library: &dyn FunctionLibrary,
    run: impl FnOnce(Plan) -> Result<Vec<RecordBatch>>,
) -> Result<Written> {
    if to.format.eq_ignore_ascii_case("noop") {
        let args = plan.output().iter().map(Column::expr).collect();
        return run(plan.apply(Operation::Discard, args, Vec::new())).map(|_| Written::default());
    }
    if delta::is_delta(&to.format) {
        return delta::write(plan, to, settings, library, run);
    }
    let to = &to.with_partitions_as_spelled(&plan, settings);
    let job = Job::new(plan, to, settings, false)?;
    match to.mode {
        SaveMode::ErrorIfExists if job.store.exists(&job.target.root)? => return Err(job.already_exists()),
        SaveMode::Ignore if job.store.exists(&job.target.root)? => return Ok(Written::default()),
        _ => {}
    }
    let dynamic = to.mode == SaveMode::Overwrite && !to.partition_by.is_empty() && job.is_dynamic(to)?;
    let written = job.run(run, |job, manifests| {
        let target = &job.target;
        let replaced: BTreeSet<_> = match to.mode {
            SaveMode::Overwrite if dynamic => manifests.iter().map(|file| directory(target, &file.partition)).collect(),
            SaveMode::Overwrite => {
                let own = target.locations.iter().filter(|(values, _)| values.starts_with(&to.static_partition));
                own.map(|(_, path)| path.clone()).chain([directory(target, &to.static_partition)]).collect()
            }
            _ => BTreeSet::new(),
        };
        commit::commit(job, manifests, &replaced)
    })?;
    Ok(Written { dynamic, ..written })
}

/// Where the files of a partition go.
fn directory(target: &WriteTarget, values: &[Option<String>]) -> String {
    let names: Vec<_> = target.partition_fields().iter().map(|field| field.name.to_string()).collect();
    target.locations.get(values).cloned().unwrap_or_else(|| join(&target.root, &partition_path(&names, values)))
}

/// A write that has been checked, and has changed nothing yet.
pub(crate) struct Job {
    plan: Plan,
    pub target: Arc<WriteTarget>,
    pub options: Options,
    pub store: Store,
}

impl Job {
    /// With `checks_nulls`, a null in a field that is not nullable fails the job.
    pub fn new(plan: Plan, to: &Destination, settings: &Settings, checks_nulls: bool) -> Result<Self> {
        let (format, options) = (format::named(&to.format)?, Options::new(&to.options, settings));
        let (output, store) = (plan.output(), Store::new(&options));
        let mut fields = to.fields_of(&plan);
        fields.iter_mut().for_each(|field| field.nullable |= !checks_nulls);
        check_distinct(&fields, options.case_sensitive())?;
        let partitioned = partition_positions(&fields, &to.partition_by, options.case_sensitive())?;
        let order: Vec<_> =
            (0..fields.len()).filter(|at| !partitioned.contains(at)).chain(partitioned.clone()).collect();
        let fields: Vec<_> = order.iter().map(|&at| fields[at].clone()).collect();
        let (data, partition) = fields.split_at(fields.len() - partitioned.len());
        check_distinct(partition, options.case_sensitive())?;
        if data.is_empty() && !partition.is_empty() {
            return Err(ONLY_PARTITIONS.error("At least one column must not be a partition column."));
        }
        if any_type(
            &DataType::Struct(data.into()),
            &|inner| matches!(inner, DataType::Struct(fields) if fields.is_empty()),
        ) {
            return Err(NO_COLUMNS.error(format!("{format} files cannot hold rows or structs without fields.")));
        }
        check_types(format, data)?;
        implementation(format)?.writer(data, &options)?;
        task::rows_per_file(&options)?;

        let root = to.root(&options)?;
        let mut locations = BTreeMap::new();
        let names: Vec<_> = partition.iter().map(|field| field.name.to_string()).collect();
        for Partition { values, location } in &to.partitions {
            let own = Some(normalize(location)?).filter(|path| *path != join(&root, &partition_path(&names, values)));
            locations.extend(own.map(|path| (values.clone(), path)));
        }
        // Names begin with the time, so files that are otherwise alike are read in the order of their writing.
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros());
        let job = uuid::Uuid::from_u128(now << 72 | uuid::Uuid::new_v4().as_u128() >> 56).to_string();
        let staging = match [&root].into_iter().chain(locations.values()).find(|path| is_local(path)) {
            Some(path) if to.mode == SaveMode::Overwrite && store.file(path)?.is_some() => {
                join(parent(path).unwrap_or(path), &format!("_temporary-{job}"))
            }
            Some(path) => join(path, &format!("_temporary-{job}")),
            None => String::new(),
        };
        let (data_fields, values) = (data.len(), options.values().clone());
        let target =
            Arc::new(WriteTarget { format, root, staging, job, fields, data_fields, locations, options: values });
        let operation = Operation::Write { target: target.clone(), task: 0 };
        let args = order.iter().map(|&at| output[at].expr()).chain(is_arranged(&plan).then(partition_id)).collect();
        let plan = plan.apply(operation, args, vec![Column::new("manifest", DataType::String, false)]);
        Ok(Self { plan, target, options, store })
    }

    pub fn already_exists(&self) -> Error {
        let url = to_url(&self.target.root);
        PATH_EXISTS.error(format!("The path {url} already exists. Use the mode overwrite or append to write there."))
    }

    pub fn is_dynamic(&self, to: &Destination) -> Result<bool> {
        let (key, setting) = ("partitionOverwriteMode", settings::PARTITION_OVERWRITE_MODE.key);
        match (to.dynamic_overwrite, self.options.get_or_setting(key, setting).unwrap_or_default().trim()) {
            (Some(dynamic), _) => Ok(dynamic),
            (None, mode) if mode.eq_ignore_ascii_case("dynamic") => Ok(true),
            (None, mode) if mode.eq_ignore_ascii_case("static") => Ok(false),
            _ => Err(self.options.invalid(key, setting, "static or dynamic")),
        }
    }

    /// Runs the tasks and then `commit`, and clears away what they leave.
    pub fn run(
        mut self,
        run: impl FnOnce(Plan) -> Result<Vec<RecordBatch>>,
        commit: impl FnOnce(&Self, &[Manifest]) -> Result<()>,
    ) -> Result<Written> {
        let plan = self.plan.take();
        let WriteTarget { root, staging, .. } = &*self.target;
        let is_new = is_local(root) && !self.store.exists(root)?;
        // A write does not fail for want of a temporary folder.
        let _guard = is_local(staging).then(|| PrivateFolder::guarding(staging.as_ref()));
        // Tasks never make this directory, so one that outlives its job cannot leave anything behind.
        self.store.create_directory(staging)?;
        let outcome = run(plan).and_then(|batches| {
            let texts = batches.iter().flat_map(|batch| batch.column(0).as_string_view()).flatten();
            let manifests: Vec<Manifest> =
                texts.map(serde_json::from_str).collect::<Result<_, _>>().map_err(Error::internal)?;
            commit(&self, &manifests).inspect_err(|_| self.store.discard(manifests.iter().map(|each| &each.file)))?;
            let partitions = manifests.iter().map(|each| each.partition.clone()).filter(|values| !values.is_empty());
            Ok(Written {
                rows: manifests.iter().map(|each| each.rows).sum(),
                bytes: manifests.iter().map(|each| each.file.size).sum(),
                files: manifests.len() as u64,
                partitions: partitions.collect::<BTreeSet<_>>().into_iter().collect(),
                dynamic: false,
            })
        });
        if is_local(staging) {
            // A task that is still stopping may add a file between the listing and the removal.
            let _ = self.store.remove_all(staging).or_else(|_| self.store.remove_all(staging));
        }
        if is_new && outcome.is_err() {
            let _ = std::fs::remove_dir(root);
        }
        outcome
    }
}

/// Whether the query has chosen the partitions of its result. If not, it is written in as few files as is fast.
#[recursive::recursive]
fn is_arranged(plan: &Plan) -> bool {
    match &plan.node {
        Node::Apply(Apply { operation: Operation::Arrange(arrangement), .. })
            if !matches!(arrangement, Arrangement::Distribute | Arrangement::Broadcast) =>
        {
            true
        }
        Node::Stored(_) => true,
        // A longer one is not worth a shuffle.
        Node::Range { start, end, step, .. } => end.abs_diff(*start) / step.unsigned_abs() <= 1 << 20,
        Node::With { body, .. } => is_arranged(body),
        Node::Project { .. } | Node::Filter { .. } | Node::Apply(_) | Node::Union { .. } => {
            plan.children().into_iter().any(is_arranged)
        }
        _ => false,
    }
}

fn partition_positions(fields: &[Field], names: &[String], case_sensitive: bool) -> Result<Vec<usize>> {
    let position = |name: &String| {
        let position = fields.iter().position(|field| names_match(&field.name, name, case_sensitive));
        let position =
            position.ok_or_else(|| NO_SUCH_COLUMN.error(format!("There is no column `{name}` to partition by.")))?;
        match &fields[position].data_type {
            flat if crate::can_partition_by(flat) => Ok(position),
            other => Err(PARTITION_TYPE
                .error(format!("The partition column `{name}` cannot have the type \"{}\".", other.sql()))),
        }
    };
    names.iter().map(position).collect()
}
