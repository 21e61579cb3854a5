//! Window functions, computed over sorted input.

mod calls;
mod frames;
mod giant;
mod library;
mod output;
mod sorted;

use arrow::array::RecordBatch;
use fulmen_common::Result;
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::{Column, Window};
use futures::{StreamExt, TryStreamExt, stream};

pub use self::calls::WindowKernel;
pub use self::frames::Layout;
pub use self::output::Results;
pub(crate) use self::sorted::Runs;
pub use self::sorted::SortedWindow;
use crate::keys::KeyForm;
use crate::operator::{Batches, pipe};
use crate::relation::Relation;
use crate::sink::regrouped;
use crate::sort::{Sorter, ascending, sort_keys, with_sort_keys};

pub(crate) fn window(input: Relation, window: &Window, output: Vec<Column>) -> Result<Relation> {
    let (input, partition_by) =
        input.with_keys(window.partition_by.iter().map(|key| (key, KeyForm::comparing(&key.data_type))))?;
    let (mut input, order_by) = with_sort_keys(input, &window.order_by)?;
    let mut order = [ascending(&partition_by), order_by.clone()].concat();
    // Rows that are dealt to several sorts arrive in no particular order.
    if !partition_by.is_empty() && input.partitions() > 1 {
        let (numbered, number) = input.with_row_order();
        order.extend(ascending(&[number]));
        input = numbered;
    }
    let (partition_by, schema) = (input.indices_of(&partition_by)?, input.exec.schema());
    let sorted = if order.is_empty() {
        input.gather()
    } else {
        let keys = sort_keys(&input, &order)?;
        let sort = regrouped("Sort", input.clone(), partition_by.clone(), schema, move |scope| {
            Ok(Sorter::new(keys.clone(), scope))
        });
        input.then(sort, input.columns.clone())
    };
    let (descending, scope) =
        (order_by.first().is_some_and(|(_, options)| options.descending), sorted.scope().among(sorted.partitions()));
    let order_by = order_by.iter().map(|(column, _)| sorted.index_of(column.id)).collect::<Result<_>>()?;
    let make = SortedWindow::new(
        &window.calls,
        &sorted.columns,
        partition_by,
        order_by,
        descending,
        &output,
        scope.context.clone(),
        scope.node,
    )?
    .into_maker();
    let exec =
        pipe("Window", to_schema(&output), sorted.exec.clone(), move |batches, _| run(batches, make(scope.clone())));
    Ok(sorted.then(exec, output))
}

fn run(batches: Batches, window: SortedWindow) -> Batches {
    async fn next(
        (mut batches, mut window): (Option<Batches>, SortedWindow),
    ) -> Result<Option<(RecordBatch, (Option<Batches>, SortedWindow))>> {
        loop {
            if let Some(batch) = window.next_batch()? {
                return Ok(Some((batch, (batches, window))));
            }
            let Some(input) = &mut batches else { return Ok(None) };
            match input.try_next().await? {
                Some(batch) => window.push(batch)?,
                None => {
                    batches = None;
                    window.finish()?;
                }
            }
        }
    }
    stream::try_unfold((Some(batches), window), next).boxed()
}
