//! Joins. DataFusion holds its left input in memory, so that is always given the build side.

use std::sync::{Arc, OnceLock};

use arrow::compute::SortOptions;
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, JoinOn};
use datafusion::physical_plan::joins::{HashJoinExecBuilder, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec};
use fulmen_common::{DataType, Mode, Result, settings};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::{Column, Expr, Join, JoinKey, JoinKind, OrFulmen, Side};

use crate::QueryContext;
use crate::aggregate::thin_duplicates;
use crate::expr::physical;
use crate::keys::KeyForm;
use crate::operator::{Exec, operator, partitions, read};
use crate::relation::Relation;
use crate::runtime_filter::{RuntimeFilters, publish};
use crate::sort::{ascending, sort_partitions};

/// With Lightning's better estimates, one hash table may expect to take this share of the pool.
const HASH_TABLES_PER_POOL: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinAlgorithm {
    Hash,
    /// Slower, but it spills.
    SortMerge,
    NestedLoop,
}

impl JoinAlgorithm {
    /// What the default runtime uses for `join`.
    pub fn of(join: &Join, context: &QueryContext) -> Self {
        if join.keys.is_empty() {
            return Self::NestedLoop;
        }
        let threshold = context.settings.number(&settings::BROADCAST_THRESHOLD);
        let limit = match (context.settings.mode(), context.memory.memory_limit()) {
            _ if threshold < 0 => return Self::SortMerge,
            (Mode::Standard, _) => threshold as f64,
            (_, MemoryLimit::Finite(pool)) => (pool / HASH_TABLES_PER_POOL) as f64,
            _ => f64::INFINITY,
        };
        let (build, _) = join.sides();
        let row_bytes: usize = build.output().iter().map(|column| typical_bytes(&column.data_type)).sum();
        if build.estimated_rows.unwrap_or(0.0) * row_bytes as f64 > limit { Self::SortMerge } else { Self::Hash }
    }
}

fn typical_bytes(data_type: &DataType) -> usize {
    match data_type {
        DataType::String | DataType::Binary => 32,
        nested if nested.is_nested() => 100,
        DataType::Decimal(..) => 16,
        _ => 8,
    }
}

pub(crate) fn join(join: &Join, left: Relation, right: Relation, filters: &mut RuntimeFilters) -> Result<Relation> {
    let all_null_safe = join.keys.iter().all(|key| key.null_safe);
    let nulls = if all_null_safe { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing };
    let algorithm = JoinAlgorithm::of(join, &left.context);
    let form = |key: &JoinKey| match &key.left.data_type {
        _ if key.null_safe && !all_null_safe => KeyForm::NullSafeBytes,
        data_type if algorithm == JoinAlgorithm::SortMerge && !merge_can_compare(data_type) => KeyForm::Bytes,
        data_type => KeyForm::comparing(data_type),
    };
    let forms: Vec<_> = join.keys.iter().map(form).collect();
    let left = left.with_keys(join.keys.iter().map(|key| &key.left).zip(forms.iter().copied()))?;
    let mut right = right.with_keys(join.keys.iter().map(|key| &key.right).zip(forms.iter().copied()))?;

    if algorithm == JoinAlgorithm::SortMerge {
        return sort_merge(join, left, right, nulls)?.select(join.output());
    }
    // DataFusion visits every matching pair, even where the first match decides.
    if join.condition.is_none() && matches!(join.kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_)) {
        right.0 = if right.1.is_empty() { right.0.limit(0, Some(1)) } else { thin_duplicates(right.0, &right.1)? };
    }
    let ((mut build, build_keys), (probe, probe_keys)) =
        if join.build == Side::Left { (left, right) } else { (right, left) };
    for ((key, column), form) in join.keys.iter().zip(&build_keys).zip(forms) {
        if let (Some(id), KeyForm::Plain | KeyForm::Normalized) = (key.filter, form) {
            build = publish(build, column, filters.slot(id))?;
        }
    }
    if build.partitions() > 1 {
        build = build.watched();
        build.exec = Arc::new(CoalescePartitionsExec::new(build.exec));
    }
    let join_type = match join.build {
        Side::Left => join_type(&join.kind),
        Side::Right => join_type(&join.kind).swap(),
    };
    let filter = join_filter(join.condition.as_ref(), &build, &probe)?;
    let columns = joined_columns(&join.kind, join_type, &build, &probe);
    let output = join.output();
    if algorithm == JoinAlgorithm::NestedLoop {
        return probe.then(nested_loop(&build, &probe, filter, join_type)?, columns).select(output);
    }
    let projection = output.iter().filter_map(|wanted| columns.iter().position(|column| column == wanted)).collect();
    let on = key_pairs(&build, &build_keys, &probe, &probe_keys)?;
    let exec = HashJoinExecBuilder::new(build.exec, probe.exec.clone(), on, join_type)
        .with_filter(filter)
        .with_projection(Some(projection))
        .with_partition_mode(PartitionMode::CollectLeft)
        .with_null_equality(nulls)
        .build_exec();
    Ok(probe.then(exec.or_fulmen()?, output))
}

/// DataFusion's sort-merge join has a comparator for only some of Arrow's types.
fn merge_can_compare(data_type: &DataType) -> bool {
    data_type.is_numeric()
        || matches!(data_type, DataType::Boolean | DataType::String | DataType::Binary | DataType::Date)
}

type Keyed = (Relation, Vec<Column>);

fn sort_merge(
    join: &Join,
    (left, left_keys): Keyed,
    (right, right_keys): Keyed,
    nulls: NullEquality,
) -> Result<Relation> {
    let is_parallel = left.partitions() > 1 || right.partitions() > 1;
    let prepare = |mut side: Relation, keys: &[Column]| {
        if is_parallel {
            let (keys, threads) = (side.physical_columns(keys)?, side.context.threads);
            side = side.repartition(keys, threads)?;
        }
        sort_partitions(side, &ascending(keys), None).map(Relation::watched)
    };
    let (left, right) = (prepare(left, &left_keys)?, prepare(right, &right_keys)?);
    let join_type = join_type(&join.kind);
    let on = key_pairs(&left, &left_keys, &right, &right_keys)?;
    let options = vec![SortOptions::default(); on.len()];
    let filter = join_filter(join.condition.as_ref(), &left, &right)?;
    let exec = SortMergeJoinExec::try_new(left.exec.clone(), right.exec.clone(), on, filter, join_type, options, nulls);
    Ok(left.then(Arc::new(exec.or_fulmen()?), joined_columns(&join.kind, join_type, &left, &right)))
}

/// Short of memory, DataFusion's operator would run its build side a second time, which a shuffle or a native region
/// cannot do. It does that only if it has a disk, so it is given none while its inputs keep theirs.
fn nested_loop(build: &Relation, probe: &Relation, filter: Option<JoinFilter>, join_type: JoinType) -> Result<Exec> {
    let with_disk = Arc::new(OnceLock::<Arc<TaskContext>>::new());
    let restore = |input: &Exec| {
        let with_disk = with_disk.clone();
        operator("WithDisk", input.schema(), partitions(input), vec![input.clone()], move |inputs, partition, task| {
            read(&inputs[0], partition, with_disk.get().unwrap_or(task))
        })
    };
    let join: Exec = Arc::new(
        NestedLoopJoinExec::try_new(restore(&build.exec), restore(&probe.exec), filter, &join_type, None)
            .or_fulmen()?,
    );
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(build.context.memory.clone())
        .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled));
    let without_disk = Arc::new(TaskContext::default().with_runtime(runtime.build_arc().or_fulmen()?));
    Ok(operator("WithoutDisk", join.schema(), partitions(&join), vec![join], move |inputs, partition, task| {
        with_disk.get_or_init(|| task.clone());
        read(&inputs[0], partition, &without_disk)
    }))
}

fn join_type(kind: &JoinKind) -> JoinType {
    match kind {
        JoinKind::Inner => JoinType::Inner,
        JoinKind::Left => JoinType::Left,
        JoinKind::Right => JoinType::Right,
        JoinKind::Full => JoinType::Full,
        JoinKind::Semi => JoinType::LeftSemi,
        JoinKind::Anti => JoinType::LeftAnti,
        JoinKind::Mark(_) => JoinType::LeftMark,
    }
}

/// What DataFusion's join of `first` and `second` outputs.
fn joined_columns(kind: &JoinKind, join_type: JoinType, first: &Relation, second: &Relation) -> Vec<Column> {
    let mut columns = match join_type {
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => first.columns.clone(),
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => second.columns.clone(),
        _ => [&first.columns[..], &second.columns].concat(),
    };
    if let JoinKind::Mark(mark) = kind {
        columns.push(mark.clone());
    }
    columns
}

fn key_pairs(first: &Relation, first_keys: &[Column], second: &Relation, second_keys: &[Column]) -> Result<JoinOn> {
    Ok(first.physical_columns(first_keys)?.into_iter().zip(second.physical_columns(second_keys)?).collect())
}

fn join_filter(condition: Option<&Expr>, first: &Relation, second: &Relation) -> Result<Option<JoinFilter>> {
    let Some(condition) = condition else { return Ok(None) };
    let used = condition.columns();
    let (mut columns, mut indices) = (Vec::new(), Vec::new());
    for (input, side) in [(first, JoinSide::Left), (second, JoinSide::Right)] {
        for (index, column) in input.columns.iter().enumerate() {
            // The sort-merge join ignores a filter that reads no column, so each side gives at least one.
            if used.contains(&column.id) || (used.is_empty() && index == 0) {
                columns.push(column.clone());
                indices.push(ColumnIndex { index, side });
            }
        }
    }
    let schema = to_schema(&columns);
    Ok(Some(JoinFilter::new(physical(condition, &columns, &schema, &first.context)?, indices, schema)))
}
