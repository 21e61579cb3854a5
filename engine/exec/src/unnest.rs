//! Turns the elements of arrays and maps into rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, RecordBatch, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use fulmen_common::{Error, Result};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::{Column, Expr, OrFulmen, new_batch};
use futures::{StreamExt, TryStreamExt, stream};

use crate::expr::evaluator;
use crate::operator::pipe;
use crate::relation::Relation;

const BATCH_ROWS: usize = 4096;

pub(crate) fn unnest(
    input: Relation,
    collection: &Expr,
    position: bool,
    outer: bool,
    output: Vec<Column>,
) -> Result<Relation> {
    let collection = Arc::new(evaluator(collection, &input.columns, &input.context)?);
    let schema = to_schema(&output);
    let exec = pipe("Unnest", schema.clone(), input.exec.clone(), move |batches, _| {
        let (collection, schema) = (collection.clone(), schema.clone());
        let spread = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let collections = collection.evaluate(batch.columns(), batch.num_rows())?;
            let schema = schema.clone();
            let join = move |piece: Result<(Vec<u32>, Vec<ArrayRef>)>| {
                let (rows, own) = piece.map(|(rows, own)| (UInt32Array::from(rows), own))?;
                let kept = batch.columns().iter().map(|column| take(column, &rows, None).or_fulmen());
                new_batch(&schema, kept.chain(own.into_iter().map(Ok)).collect::<Result<_>>()?, rows.len())
            };
            Ok::<_, Error>(stream::iter(Elements::new(collections, position, outer)?.map(join)))
        };
        batches.map(spread).try_flatten().boxed()
    });
    Ok(input.then(exec, output))
}

/// The elements of some collections, in pieces of bounded size however long those are. Each piece has the row that
/// each element is from, and the columns that the operation defines.
pub struct Elements {
    collections: ArrayRef,
    offsets: OffsetBuffer<i32>,
    values: Vec<ArrayRef>,
    position: bool,
    outer: bool,
    next_row: usize,
    next_position: usize,
}

impl Elements {
    pub fn new(collections: ArrayRef, position: bool, outer: bool) -> Result<Self> {
        let (offsets, values) = match (collections.as_list_opt::<i32>(), collections.as_map_opt()) {
            (Some(lists), _) => (lists.offsets().clone(), vec![lists.values().clone()]),
            (_, Some(maps)) => (maps.offsets().clone(), vec![maps.keys().clone(), maps.values().clone()]),
            _ => return Err(Error::internal(format_args!("Cannot unnest {}", collections.data_type()))),
        };
        Ok(Self { collections, offsets, values, position, outer, next_row: 0, next_position: 0 })
    }

    fn next_piece(&mut self) -> Result<(Vec<u32>, Vec<ArrayRef>)> {
        let (mut rows, mut elements) = (Vec::with_capacity(BATCH_ROWS), Vec::with_capacity(BATCH_ROWS));
        let (mut present, nulls) = (arrow::array::NullBufferBuilder::new(BATCH_ROWS), self.collections.nulls());
        while self.next_row + 1 < self.offsets.len() && rows.len() < BATCH_ROWS {
            let (row, start) = (self.next_row, self.offsets[self.next_row] as usize);
            let is_valid = nulls.is_none_or(|nulls| nulls.is_valid(row));
            let length = if is_valid { self.offsets[row + 1] as usize - start } else { 0 };
            let taken = self.next_position..length.min(self.next_position + BATCH_ROWS - rows.len());
            for position in taken.clone() {
                elements.push((start + position) as u32);
                rows.push(row as u32);
            }
            if length == 0 && self.outer {
                present.append_n_non_nulls(rows.len() - present.len());
                present.append_null();
                elements.push(0);
                rows.push(row as u32);
            }
            (self.next_row, self.next_position) = if taken.end == length { (row + 1, 0) } else { (row, taken.end) };
        }
        present.append_n_non_nulls(rows.len() - present.len());
        let present = present.finish();
        let positions = self.position.then(|| {
            let position = |(&element, &row): (&u32, &u32)| element as i32 - self.offsets[row as usize];
            Ok(Arc::new(Int32Array::new(elements.iter().zip(&rows).map(position).collect(), present.clone()))
                as ArrayRef)
        });
        let elements = UInt32Array::new(elements.into(), present);
        let values = self.values.iter().map(|values| take(values, &elements, None));
        let columns = positions.into_iter().chain(values).collect::<Result<_, _>>().or_fulmen()?;
        Ok((rows, columns))
    }
}

impl Iterator for Elements {
    type Item = Result<(Vec<u32>, Vec<ArrayRef>)>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.next_row < self.collections.len()).then(|| self.next_piece())
    }
}
