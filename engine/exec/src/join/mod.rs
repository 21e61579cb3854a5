//! Joins. Every algorithm ends in the same table of build rows, and every one spills.

mod hash;
mod index;
mod merge;
mod spilled;
mod table;

use std::sync::Arc;

use fulmen_common::{DataType, Error, Mode, Result, settings};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::{Column, ColumnId, Join, JoinKind, Side};
use futures::TryFutureExt;

use self::table::{Alone, Joiner, Source};
use crate::QueryContext;
use crate::aggregate::thin_duplicates;
use crate::expr::evaluator;
use crate::keys::KeyForm;
use crate::memory::process_pool;
use crate::operator::{Exec, operator};
use crate::relation::Relation;
use crate::runtime_filter::{RuntimeFilters, publish};
use crate::sink::{Common, Handout, Input, when_ready};
use crate::sort::{Cursor, Sorter, ascending, sort_keys};

/// A build side that is expected to take at most this share of the process's memory counts as broadcast. As in Spark,
/// such a join keeps the order of its probe side.
const BROADCASTS_PER_POOL: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinAlgorithm {
    Hash,
    SortMerge,
    NestedLoop,
}

impl JoinAlgorithm {
    /// What the default runtime uses for `join`.
    pub fn of(join: &Join, context: &QueryContext) -> Self {
        let threshold = context.settings.number(&settings::BROADCAST_THRESHOLD);
        match context.settings.mode() {
            _ if join.keys.is_empty() => Self::NestedLoop,
            _ if threshold < 0 => Self::SortMerge,
            Mode::Standard if estimated_build_bytes(join) > threshold as f64 => Self::SortMerge,
            _ => Self::Hash,
        }
    }
}

fn estimated_build_bytes(join: &Join) -> f64 {
    let (build, _) = join.sides();
    let row_bytes: usize = build.output().iter().map(|column| typical_bytes(&column.data_type)).sum();
    build.estimated_rows.unwrap_or(0.0) * row_bytes as f64
}

fn typical_bytes(data_type: &DataType) -> usize {
    match data_type {
        DataType::String | DataType::Binary => 32,
        nested if nested.is_nested() => 100,
        DataType::Decimal(..) => 16,
        _ => 8,
    }
}

type Keyed = (Relation, Vec<Column>);

pub(crate) fn join(join: &Join, left: Relation, right: Relation, filters: &mut RuntimeFilters) -> Result<Relation> {
    let algorithm = JoinAlgorithm::of(join, &left.context);
    let forms: Vec<_> = join.keys.iter().map(|key| KeyForm::comparing(&key.left.data_type)).collect();
    let left = left.with_keys(join.keys.iter().map(|key| &key.left).zip(forms.iter().copied()))?;
    let mut right = right.with_keys(join.keys.iter().map(|key| &key.right).zip(forms.iter().copied()))?;
    // Repeats on the right decide nothing, and would be paired with every left row that is held.
    if join.condition.is_none() && matches!(join.kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_)) {
        right.0 = if right.1.is_empty() { right.0.limit(0, Some(1)) } else { thin_duplicates(right.0, &right.1)? };
    }
    let side = if algorithm == JoinAlgorithm::SortMerge { Side::Right } else { join.build };
    let (mut build, probe) = if side == Side::Left { (left, right) } else { (right, left) };
    let (joiner, output) = (joiner(join, side, &build, &probe)?, probe.0.clone());
    if algorithm == JoinAlgorithm::SortMerge {
        return Ok(output.then(sort_merge(joiner, build, probe)?, join.output()));
    }
    for ((key, column), form) in join.keys.iter().zip(&build.1).zip(forms) {
        if let (Some(id), KeyForm::Plain | KeyForm::Normalized, false) = (key.filter, form, key.null_safe) {
            build.0 = publish(build.0, column, filters.slot(id))?;
        }
    }
    let keeps_order = estimated_build_bytes(join) <= (process_pool().limit() / BROADCASTS_PER_POOL) as f64;
    Ok(output.then(hash::hash_join(joiner, build.0.watched().exec, probe.0.exec, keeps_order), join.output()))
}

fn joiner(join: &Join, side: Side, (build, build_keys): &Keyed, (probe, probe_keys): &Keyed) -> Result<Joiner> {
    let source = |id: ColumnId| match (&join.kind, build.index_of(id), probe.index_of(id)) {
        (JoinKind::Mark(mark), ..) if mark.id == id => Ok(Source::Mark),
        (_, Ok(index), Err(_)) => Ok(Source::Build(index)),
        (_, Ok(index), _) if side == Side::Left => Ok(Source::Build(index)),
        (_, _, index) => index.map(Source::Probe),
    };
    let sources = |columns: &[Column]| columns.iter().map(|column| source(column.id)).collect::<Result<Vec<_>>>();
    let condition = join.condition.as_ref().map(|condition| {
        let used = condition.columns();
        let columns: Vec<_> =
            build.columns.iter().chain(&probe.columns).filter(|column| used.contains(&column.id)).cloned().collect();
        Ok::<_, Error>(Arc::new((evaluator(condition, &columns, &build.context)?, sources(&columns)?)))
    });
    let (outputs_pairs, left_alone, right_alone) = match join.kind {
        JoinKind::Inner => (true, Alone::None, Alone::None),
        JoinKind::Left => (true, Alone::Unmatched, Alone::None),
        JoinKind::Right => (true, Alone::None, Alone::Unmatched),
        JoinKind::Full => (true, Alone::Unmatched, Alone::Unmatched),
        JoinKind::Semi => (false, Alone::Matched, Alone::None),
        JoinKind::Anti => (false, Alone::Unmatched, Alone::None),
        JoinKind::Mark(_) => (false, Alone::All, Alone::None),
    };
    let (build_alone, probe_alone) =
        if side == Side::Left { (left_alone, right_alone) } else { (right_alone, left_alone) };
    let is_integer = |data_type: &DataType| data_type.is_integral() || *data_type == DataType::Date;
    Ok(Joiner {
        build_schema: build.exec.schema(),
        build_keys: build.indices_of(build_keys)?,
        probe_keys: probe.indices_of(probe_keys)?,
        null_safe: join.keys.iter().map(|key| key.null_safe).collect(),
        is_exact: join.keys.len() <= 1 && join.keys.iter().all(|key| !key.null_safe && is_integer(&key.left.data_type)),
        condition: condition.transpose()?,
        outputs_pairs,
        build_alone,
        probe_alone,
        output: sources(&join.output())?,
        schema: to_schema(&join.output()),
        scope: build.scope(),
    })
}

fn sort_merge(joiner: Joiner, (build, build_keys): Keyed, (probe, probe_keys): Keyed) -> Result<Exec> {
    let count = if build.partitions() > 1 || probe.partitions() > 1 { build.context.threads.max(1) } else { 1 };
    let orders = [sort_keys(&build, &ascending(&build_keys))?, sort_keys(&probe, &ascending(&probe_keys))?];
    let (joiner, common) = (Arc::new(Joiner { scope: joiner.scope.among(count), ..joiner }), Common::new(count));
    let inputs = vec![build.watched().exec, probe.watched().exec];
    Ok(operator("MergeJoin", joiner.schema.clone(), count, inputs, move |inputs, partition, task| {
        let sorted = |side: usize, keys: &[usize]| {
            // The sorted rows of one side wait while the other's are sorted.
            let scope = crate::spill::Scope { peers: 2 * count, ..joiner.scope.clone() };
            let (input, keys, order) = (Input::new(&inputs[side], task, &scope), keys.to_vec(), orders[side].clone());
            async move {
                let sorted =
                    input.deal(keys, (0..count).map(|_| Sorter::new(order.clone(), scope.clone())).collect()).await?;
                Ok::<Vec<_>, Error>(sorted.into_iter().map(|batches| Cursor::new(batches, order.clone())).collect())
            }
        };
        let (build, probe, joiner) = (sorted(0, &joiner.build_keys), sorted(1, &joiner.probe_keys), joiner.clone());
        let outputs = common.get(async move {
            let builds = build.await?;
            let sides = builds.into_iter().zip(probe.await?);
            Ok(Handout::new(sides.map(|(build, probe)| merge::merge_join(joiner.clone(), build, probe))))
        });
        when_ready(outputs.map_ok(move |outputs| outputs.take(partition)))
    }))
}
