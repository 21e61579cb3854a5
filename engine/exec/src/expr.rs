//! Fulmen's expressions, as DataFusion's operators call them.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType as Arrow, Schema};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::Column as Position;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};
use fulmen_common::Result;
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::eval::Evaluator;
use fulmen_plan::{Column, Expr, to_datafusion};

use crate::QueryContext;

pub(crate) fn evaluator(expr: &Expr, input: &[Column], context: &QueryContext) -> Result<Evaluator> {
    Evaluator::new(expr, &input.iter().map(|column| column.id).collect::<Vec<_>>(), context.library)
}

fn position(schema: &Schema, index: usize) -> PhysicalExprRef {
    Arc::new(Position::new(schema.field(index).name(), index))
}

/// `schema` holds the columns `input`.
pub(crate) fn physical(
    expr: &Expr,
    input: &[Column],
    schema: &Schema,
    context: &Arc<QueryContext>,
) -> Result<PhysicalExprRef> {
    if let Some(index) = input.iter().position(|column| expr.as_column() == Some(column.id)) {
        return Ok(position(schema, index));
    }
    let evaluator = evaluator(expr, input, context)?;
    Ok(Arc::new(Evaluated { evaluator, data_type: to_arrow(&expr.data_type), context: context.clone() }))
}

/// Opaque to DataFusion, and equal only to itself.
struct Evaluated {
    evaluator: Evaluator,
    data_type: Arrow,
    context: Arc<QueryContext>,
}

impl PhysicalExpr for Evaluated {
    fn data_type(&self, _: &Schema) -> DataFusionResult<Arrow> {
        Ok(self.data_type.clone())
    }

    fn nullable(&self, _: &Schema) -> DataFusionResult<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> DataFusionResult<ColumnarValue> {
        // A join may test a great many pairs between two batches of input or output.
        self.context.check_cancelled().map_err(to_datafusion)?;
        self.evaluator.evaluate(batch.columns(), batch.num_rows()).map(ColumnarValue::Array).map_err(to_datafusion)
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<PhysicalExprRef>) -> DataFusionResult<PhysicalExprRef> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }

    fn is_volatile_node(&self) -> bool {
        true
    }
}

impl fmt::Display for Evaluated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("expression")
    }
}

impl fmt::Debug for Evaluated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for Evaluated {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Evaluated {}

impl Hash for Evaluated {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}
