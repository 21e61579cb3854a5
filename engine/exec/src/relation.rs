//! An operator with the columns that it outputs, and the simple operators that can be put on top.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExprRef;
use fulmen_common::{DataType, Error, Result};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::eval::Evaluator;
use fulmen_plan::{Column, ColumnId, Expr, NodeId, new_batch};
use futures::{StreamExt, stream};

use crate::QueryContext;
use crate::batch::{as_booleans, keep_rows};
use crate::expr::{evaluator, physical};
use crate::keys::KeyForm;
use crate::operator::{Batches, Exec, gather, map_batches, partitions, pipe};
use crate::spill::Scope;
use crate::watch::{Account, watch};

/// Leaves room in a long for 2^44 rows in each of 2^19 partitions.
const ROW_NUMBER_BITS: u32 = 44;

#[derive(Clone)]
pub(crate) struct Relation {
    pub exec: Exec,
    pub columns: Vec<Column>,
    /// The plan node that is being lowered.
    pub node: NodeId,
    pub context: Arc<QueryContext>,
}

impl Relation {
    /// Another operator for the same node.
    pub fn then(&self, exec: Exec, columns: Vec<Column>) -> Self {
        Self { exec, columns, node: self.node, context: self.context.clone() }
    }

    pub fn partitions(&self) -> usize {
        partitions(&self.exec)
    }

    pub fn index_of(&self, id: ColumnId) -> Result<usize> {
        let index = self.columns.iter().position(|column| column.id == id);
        index.ok_or_else(|| Error::internal(format_args!("The plan reads the column #{}, which its input lacks", id.0)))
    }

    pub fn indices_of(&self, columns: &[Column]) -> Result<Vec<usize>> {
        columns.iter().map(|column| self.index_of(column.id)).collect()
    }

    pub fn scope(&self) -> Scope {
        Scope { context: self.context.clone(), node: self.node, peers: 1 }
    }

    pub fn physical(&self, expr: &Expr) -> Result<PhysicalExprRef> {
        physical(expr, &self.columns, &self.exec.schema(), &self.context)
    }

    pub fn evaluators<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Evaluator>> {
        let ids: Vec<_> = self.columns.iter().map(|column| column.id).collect();
        exprs.into_iter().map(|expr| Evaluator::new(expr, &ids, self.context.library)).collect()
    }

    pub fn filter(self, predicate: &Expr) -> Result<Self> {
        let predicate = evaluator(predicate, &self.columns, &self.context)?;
        let exec = map_batches("Filter", self.exec.schema(), self.exec, move |batch| {
            let passes = predicate.evaluate(batch.columns(), batch.num_rows())?;
            keep_rows(batch, as_booleans(&passes)?)
        });
        Ok(Self { exec, ..self })
    }

    pub fn project<'a>(self, exprs: impl IntoIterator<Item = &'a Expr>, columns: Vec<Column>) -> Result<Self> {
        let (evaluators, schema) = (self.evaluators(exprs)?, to_schema(&columns));
        let exec =
            map_batches("Project", schema.clone(), self.exec, move |batch| project(&evaluators, &schema, &batch));
        Ok(Self { exec, columns, ..self })
    }

    /// Outputs some of the columns.
    pub fn select(self, columns: Vec<Column>) -> Result<Self> {
        if columns == self.columns {
            return Ok(self);
        }
        self.project(&columns.iter().map(Column::expr).collect::<Vec<_>>(), columns)
    }

    pub fn expand(self, projections: &[Vec<Expr>], columns: Vec<Column>) -> Result<Self> {
        let projections: Arc<[_]> = projections.iter().map(|exprs| self.evaluators(exprs)).collect::<Result<_>>()?;
        let schema = to_schema(&columns);
        let exec = pipe("Expand", schema.clone(), self.exec, move |batches, _| {
            let (projections, schema) = (projections.clone(), schema.clone());
            let expand = move |batch: Result<RecordBatch>| {
                let (projections, schema) = (projections.clone(), schema.clone());
                stream::iter(0..projections.len())
                    .map(move |index| project(&projections[index], &schema, batch.as_ref().map_err(Error::clone)?))
            };
            batches.flat_map(expand).boxed()
        });
        Ok(Self { exec, columns, ..self })
    }

    /// Returns a column for each key, appending those that are not there already.
    pub fn with_keys<'a>(self, keys: impl IntoIterator<Item = (&'a Expr, KeyForm)>) -> Result<(Self, Vec<Column>)> {
        let (mut columns, mut key_columns, mut computed) = (self.columns.clone(), Vec::new(), Vec::new());
        for (expr, form) in keys {
            match expr.as_column().filter(|_| form == KeyForm::Plain) {
                Some(id) => key_columns.push(self.columns[self.index_of(id)?].clone()),
                None => {
                    let column = scratch_column(form.data_type(&expr.data_type));
                    computed.push((evaluator(expr, &self.columns, &self.context)?, form));
                    key_columns.push(column.clone());
                    columns.push(column);
                }
            }
        }
        if computed.is_empty() {
            return Ok((self, key_columns));
        }
        let schema = to_schema(&columns);
        let exec = map_batches("Keys", schema.clone(), self.exec, move |batch| {
            let keys = computed.iter().map(|(key, form)| form.apply(key.evaluate(batch.columns(), batch.num_rows())?));
            append(&schema, &batch, keys.collect::<Result<_>>()?)
        });
        Ok((Self { exec, columns, ..self }, key_columns))
    }

    /// Appends a column that ascends in input order.
    pub fn with_row_order(mut self) -> (Self, Column) {
        let column = scratch_column(DataType::Long);
        self.columns.push(column.clone());
        let schema = to_schema(&self.columns);
        self.exec = pipe("RowOrder", schema.clone(), self.exec, move |batches, partition| {
            numbered(batches, partition, schema.clone())
        });
        (self, column)
    }

    pub fn limit(self, offset: u64, limit: Option<u64>) -> Self {
        let input = self.gather();
        let wanted = limit.map_or(u64::MAX, |limit| offset.saturating_add(limit));
        let exec = pipe("Limit", input.exec.schema(), input.exec, move |batches, _| {
            let next = move |(mut batches, seen): (Batches, u64)| async move {
                if seen >= wanted || limit == Some(0) {
                    return Ok(None);
                }
                let Some(batch) = batches.next().await.transpose()? else { return Ok(None) };
                let rows = batch.num_rows() as u64;
                let (start, end) = (offset.saturating_sub(seen).min(rows), (wanted - seen).min(rows));
                Ok(Some((batch.slice(start as usize, (end - start) as usize), (batches, seen + rows))))
            };
            stream::try_unfold((batches, 0), next).boxed()
        });
        Self { exec, ..input }
    }

    /// One partition, in order.
    pub fn gather(self) -> Self {
        if self.partitions() == 1 {
            return self;
        }
        let input = self.watched();
        Self { exec: gather(input.exec, input.context.threads), ..input }
    }

    /// Counts the work so far towards this node, even if another task reads it.
    pub fn watched(self) -> Self {
        let schema = self.exec.schema();
        Self { exec: watch(self.exec, schema, Account::Work(self.node), &self.context), ..self }
    }
}

/// A column for use within one node. An executor's fresh ids may equal those that the driver gave to the plan, so
/// these count down from the other end.
pub(crate) fn scratch_column(data_type: DataType) -> Column {
    let column = Column::new("scratch", data_type, true);
    Column { id: ColumnId(u64::MAX - column.id.0), ..column }
}

/// Appends the last column of `schema`, which ascends through the partitions.
pub(crate) fn numbered(batches: Batches, partition: usize, schema: SchemaRef) -> Batches {
    let mut next = (partition as i64) << ROW_NUMBER_BITS;
    let number = move |batch: Result<RecordBatch>| {
        let (batch, first) = (batch?, next);
        next += batch.num_rows() as i64;
        append(&schema, &batch, vec![Arc::new(Int64Array::from_iter_values(first..next))])
    };
    batches.map(number).boxed()
}

fn project(evaluators: &[Evaluator], schema: &SchemaRef, batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = evaluators.iter().map(|evaluator| evaluator.evaluate(batch.columns(), batch.num_rows()));
    new_batch(schema, columns.collect::<Result<_>>()?, batch.num_rows())
}

fn append(schema: &SchemaRef, batch: &RecordBatch, more: Vec<ArrayRef>) -> Result<RecordBatch> {
    new_batch(schema, batch.columns().iter().cloned().chain(more).collect(), batch.num_rows())
}
