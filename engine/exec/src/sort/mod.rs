//! Sorts. Rows with equal keys keep their order.

mod entries;
mod merge;
mod sorter;

use std::sync::Arc;

use arrow::compute::SortOptions;
use fulmen_common::Result;
use fulmen_plan::{Column, SortKey};
use futures::FutureExt;
use tokio::runtime::Handle;

pub(crate) use self::merge::Cursor;
use self::sorter::RunMaker;
pub(crate) use self::sorter::{SortKeys, Sorter};
use crate::batch::OUTPUT_BYTES;
use crate::keys::KeyForm;
use crate::operator::{operator, read_ahead};
use crate::relation::Relation;
use crate::sink::{Input, fill, when_ready};

pub(crate) type Order = Vec<(Column, SortOptions)>;

/// Each partition is made into runs on a thread of its own, and all runs are merged at once.
pub(crate) fn sort(input: Relation, keys: &[SortKey], limit: Option<u64>) -> Result<Relation> {
    if keys.is_empty() {
        return Ok(input.limit(0, limit));
    }
    let output = input.columns.clone();
    let (input, order) = with_sort_keys(input, keys)?;
    let (keys, scope, input) = (sort_keys(&input, &order)?, input.scope(), input.watched());
    let wanted = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
    let exec = operator("Sort", input.exec.schema(), 1, vec![input.exec.clone()], move |inputs, _, task| {
        let (input, keys, scope) = (Input::new(&inputs[0], task, &scope), keys.clone(), scope.clone());
        let (each, is_parallel) =
            (scope.among(input.partitions()), input.partitions() > 1 && scope.context.threads > 1);
        let sorted = when_ready(async move {
            let runs = input
                .each(|batches, _| fill(batches, RunMaker::new(keys.clone(), each.clone(), wanted)).boxed())
                .await?;
            merge::merge(runs.into_iter().flatten().collect(), &keys, &scope)
        });
        if is_parallel && limit.is_none() { read_ahead(sorted, OUTPUT_BYTES, &Handle::current()) } else { sorted }
    });
    input.then(exec, input.columns.clone()).limit(0, limit).select(output)
}

pub(crate) fn with_sort_keys(input: Relation, keys: &[SortKey]) -> Result<(Relation, Order)> {
    let (input, columns) =
        input.with_keys(keys.iter().map(|key| (&key.expr, KeyForm::comparing(&key.expr.data_type))))?;
    let options = keys.iter().map(|key| SortOptions { descending: key.descending, nulls_first: key.nulls_first });
    Ok((input, columns.into_iter().zip(options).collect()))
}

pub(crate) fn ascending(columns: &[Column]) -> Order {
    columns.iter().map(|column| (column.clone(), SortOptions::default())).collect()
}

pub(crate) fn sort_keys(input: &Relation, order: &Order) -> Result<Arc<SortKeys>> {
    let keys = order.iter().map(|(column, options)| Ok((input.index_of(column.id)?, *options)));
    SortKeys::new(&input.exec.schema(), &keys.collect::<Result<Vec<_>>>()?)
}
