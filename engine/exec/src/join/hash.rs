//! The operator of a hash join, and of a nested-loop join, which is one without keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType as Arrow, Field, Schema, SchemaRef};
use fulmen_common::Result;
use fulmen_plan::new_batch;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};

use super::spilled::{Builder, Built, join_part};
use super::table::{Joiner, Source, Table};
use crate::operator::{Batches, Exec, operator, partitions, read};
use crate::relation::numbered;
use crate::shared::Claim;
use crate::sink::{BatchIter, Common, Handout, Input, Sink, fill, lazily};
use crate::sort::{SortKeys, Sorter};
use crate::spill::{Scatter, Spool};

enum Prepared {
    /// With the number of partitions that have not finished probing.
    Table(Arc<Table>, AtomicUsize),
    /// Both sides are on disk.
    Outputs(Handout),
}

/// The output has the probe side's partitions, and its order too, unless it spills and `keeps_order` is false.
pub(super) fn hash_join(joiner: Joiner, build: Exec, probe: Exec, keeps_order: bool) -> Exec {
    let (count, joiner) = (partitions(&probe), Arc::new(joiner));
    let (common, probe_schema) = (Common::new(count), probe.schema());
    operator("Join", joiner.schema.clone(), count, vec![build, probe], move |inputs, partition, task| {
        let [build, probe] = [0, 1].map(|side| Input::new(&inputs[side], task, &joiner.scope));
        let prepared = common.get(prepare(joiner.clone(), build, probe, keeps_order.then(|| probe_schema.clone())));
        let rows = read(&inputs[1], partition, task);
        prepared.map_ok(move |prepared| output(prepared, rows, partition)).try_flatten_stream().boxed()
    })
}

fn output(prepared: Arc<Prepared>, rows: Batches, partition: usize) -> Batches {
    let table = match &*prepared {
        Prepared::Outputs(outputs) => return stream::iter(outputs.take(partition)).boxed(),
        Prepared::Table(table, _) if table.is_fruitless() => return stream::empty().boxed(),
        Prepared::Table(table, _) => table.clone(),
    };
    let rest = lazily(move || match &*prepared {
        Prepared::Table(table, probing) if probing.fetch_sub(1, Ordering::AcqRel) == 1 => Ok(table.clone().rest()),
        _ => Ok(Box::new(std::iter::empty())),
    });
    rows.flat_map(move |batch| stream::iter(table.clone().probe(batch))).chain(stream::iter(rest)).boxed()
}

/// `ordered` is the probe side's schema, if its order must be kept.
async fn prepare(joiner: Arc<Joiner>, build: Input, probe: Input, ordered: Option<SchemaRef>) -> Result<Prepared> {
    let (count, parts) =
        (probe.partitions(), if joiner.build_keys.is_empty() { 1 } else { Scatter::fan_out(&joiner.scope) });
    let builds = match build_once(&joiner, build, parts).await? {
        Built::Table(table) => return Ok(Prepared::Table(table, AtomicUsize::new(count))),
        Built::Parts(builds) => builds,
    };
    let (scope, numbered_schema) = (joiner.scope.among(count), ordered.as_deref().map(with_number));
    let scatter = |batches: Batches, partition: usize| {
        let batches = match &numbered_schema {
            Some(schema) => numbered(batches, partition, schema.clone()),
            None => batches,
        };
        let scatter = Scatter::new(&scope, &joiner.probe_keys, parts, 0);
        async move { fill(batches, scatter?).await }.boxed()
    };
    let scattered = probe.each(scatter).await?;
    let probes = scattered.into_iter().reduce(|mut all, more| {
        all.iter_mut().zip(more).for_each(|(part, more)| part.append(more));
        all
    });
    let pairs: Vec<_> = builds.into_iter().zip(probes.into_iter().flatten()).collect();
    if let Some(schema) = ordered {
        return Ok(Prepared::Outputs(Handout::new([in_order(joiner, pairs, schema.fields().len())])));
    }
    let mut shares: Vec<_> = (0..count).map(|_| Vec::new()).collect();
    pairs.into_iter().enumerate().for_each(|(index, pair)| shares[index % count].push(pair));
    let joiner = Arc::new(Joiner { scope, ..Joiner::clone(&joiner) });
    Ok(Prepared::Outputs(Handout::new(shares.into_iter().map(|pairs| join_parts(joiner.clone(), pairs)))))
}

/// Takes a broadcast side's table from another task, if one has made it.
async fn build_once(joiner: &Arc<Joiner>, build: Input, parts: usize) -> Result<Built> {
    let claim = match joiner.scope.context.shared.tables.get(&joiner.scope.node) {
        Some(once) => once.claim().await,
        None => Claim::Unshared,
    };
    if let Claim::Made(made) = &claim
        && let Some(shared) = made.downcast_ref()
    {
        return Ok(Built::Table(Table::of_shared(joiner.clone(), shared)));
    }
    let built = build.pour(Builder::new(joiner, parts)).await?;
    if let (Claim::First(maker), Built::Table(table)) = (claim, &built) {
        table.share(maker);
    }
    Ok(built)
}

fn join_parts(joiner: Arc<Joiner>, pairs: Vec<(Spool, Spool)>) -> BatchIter {
    Box::new(pairs.into_iter().flat_map(move |(build, probe)| join_part(joiner.clone(), build, probe, 1, usize::MAX)))
}

/// Sorts the output by the probe rows' column `number`. Build rows that are output by themselves come last.
fn in_order(joiner: Arc<Joiner>, pairs: Vec<(Spool, Spool)>, number: usize) -> BatchIter {
    lazily(move || {
        let (schema, width, mut numbering) = (joiner.schema.clone(), joiner.output.len(), Joiner::clone(&joiner));
        numbering.output.push(Source::Probe(number));
        numbering.schema = with_number(&schema);
        let keys = SortKeys::new(&numbering.schema, &[(width, SortOptions { descending: false, nulls_first: false })])?;
        let sorted = Sorter::new(keys, joiner.scope.clone()).consume(join_parts(Arc::new(numbering), pairs))?;
        Ok(Box::new(sorted.map(move |batch| {
            batch.and_then(|batch| new_batch(&schema, batch.columns()[..width].to_vec(), batch.num_rows()))
        })))
    })
}

fn with_number(schema: &Schema) -> SchemaRef {
    let number = Arc::new(Field::new("number", Arrow::Int64, true));
    Schema::new(schema.fields().iter().cloned().chain([number]).collect::<Vec<_>>()).into()
}
