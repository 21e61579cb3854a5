//! Sorts. Rows with equal keys keep their order.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use fulmen_common::{Error, Result};
use fulmen_plan::{Column, SortKey};

use crate::keys::KeyForm;
use crate::relation::Relation;

/// Up to this limit a heap is used, which cannot spill.
const MAX_HEAP_ROWS: u64 = 100_000;

pub(crate) type Order = Vec<(Column, SortOptions)>;

pub(crate) fn sort(input: Relation, keys: &[SortKey], limit: Option<u64>) -> Result<Relation> {
    let output = input.columns.clone();
    let (input, mut order) = with_sort_keys(input, keys)?;
    let (input, row_order) = input.with_row_order();
    order.push((row_order, SortOptions::default()));
    let heap = limit.filter(|limit| (1..=MAX_HEAP_ROWS).contains(limit)).map(|limit| limit as usize);
    let mut sorted = sort_partitions(input, &order, heap)?;
    if sorted.partitions() > 1 {
        sorted = sorted.watched();
        sorted.exec = Arc::new(SortPreservingMergeExec::new(ordering(&sorted, &order)?, sorted.exec));
    }
    sorted.limit(0, limit).select(output)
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

pub(crate) fn sort_partitions(input: Relation, order: &Order, limit: Option<usize>) -> Result<Relation> {
    let sort = SortExec::new(ordering(&input, order)?, input.exec).with_preserve_partitioning(true);
    let exec = Arc::new(if limit.is_some() { sort.with_fetch(limit) } else { sort });
    Ok(Relation { exec, ..input })
}

fn ordering(input: &Relation, order: &Order) -> Result<LexOrdering> {
    let exprs =
        order.iter().map(|(column, options)| Ok(PhysicalSortExpr::new(input.physical(&column.expr())?, *options)));
    LexOrdering::new(exprs.collect::<Result<Vec<_>>>()?).ok_or_else(|| Error::internal("A sort has no keys"))
}
