//! The general evaluator of expressions, on Arrow arrays.
//!
//! Inside it, an array of one value stands for that value in every row, so constants are never repeated.

mod conditional;
mod in_list;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, new_empty_array};
use arrow::compute::{is_not_null, is_null, not, take};
use fulmen_common::{DataType, Error, Result};

use self::in_list::ValueSet;
use crate::arrow_types::to_arrow;
use crate::kernels::{self, Batch, LikePattern, Zone, broadcast};
use crate::{
    ArithmeticOp, ColumnId, CompareOp, EvalMode, Expr, ExprKind, FunctionLibrary, OrFulmen, ScalarKernel, Value, scalar,
};

/// An expression, prepared for batches with a given list of columns.
#[derive(Debug)]
pub struct Evaluator {
    step: Step,
    operands: Vec<Evaluator>,
    data_type: DataType,
    /// Whether it may run on rows whose result is not wanted: it neither fails nor varies.
    harmless: bool,
}

#[derive(Debug)]
enum Step {
    Column(usize),
    Literal(ArrayRef),
    Arithmetic(ArithmeticOp, EvalMode),
    Compare(CompareOp),
    /// `OR` if a true operand decides it, and `AND` if a false one does.
    Junction {
        decisive: bool,
    },
    Not,
    IsNull,
    IsNotNull,
    Cast(EvalMode, Zone),
    Case,
    Coalesce,
    InList(ValueSet),
    Like(LikePattern),
    Call {
        kernel: Arc<dyn ScalarKernel>,
        deterministic: bool,
    },
}

/// The rows of a batch on which to evaluate. There is at least one.
#[derive(Clone)]
struct Rows<'a> {
    columns: &'a [ArrayRef],
    /// `None` for all.
    selection: Option<UInt32Array>,
    count: usize,
}

impl Rows<'_> {
    /// Keeps the rows at these ascending positions.
    fn at(&self, positions: &[u32]) -> Self {
        let selection = match &self.selection {
            _ if positions.len() == self.count => return self.clone(),
            Some(selection) => positions.iter().map(|&position| selection.value(position as usize)).collect(),
            None => positions.to_vec(),
        };
        Self { columns: self.columns, selection: Some(selection.into()), count: positions.len() }
    }
}

impl Evaluator {
    #[recursive::recursive]
    pub fn new(expr: &Expr, input: &[ColumnId], library: &dyn FunctionLibrary) -> Result<Self> {
        let step = match &expr.kind {
            ExprKind::Column(id, _) => Step::Column(
                (input.iter().position(|column| column == id))
                    .ok_or_else(|| Error::internal(format_args!("The column {expr} is not in its operator's input")))?,
            ),
            ExprKind::Literal(value) => Step::Literal(scalar::to_array(std::slice::from_ref(value), &expr.data_type)?),
            ExprKind::Arithmetic { op, mode, .. } => Step::Arithmetic(*op, *mode),
            ExprKind::Compare { op, .. } => Step::Compare(*op),
            ExprKind::And(_) => Step::Junction { decisive: false },
            ExprKind::Or(_) => Step::Junction { decisive: true },
            ExprKind::Not(_) => Step::Not,
            ExprKind::IsNull(_) => Step::IsNull,
            ExprKind::IsNotNull(_) => Step::IsNotNull,
            ExprKind::Cast { mode, time_zone, .. } => Step::Cast(*mode, Zone::of(time_zone.as_deref())?),
            ExprKind::Case { .. } => Step::Case,
            ExprKind::Coalesce(_) => Step::Coalesce,
            ExprKind::InList { input, values } => Step::InList(ValueSet::new(values, &input.data_type)?),
            ExprKind::Like { pattern, .. } => Step::Like(LikePattern::new(pattern, '\\')?),
            ExprKind::Call { function, args } => Step::Call {
                kernel: library.scalar(function, args, &expr.data_type)?,
                deterministic: function.deterministic,
            },
        };
        let operands = expr.children().into_iter().map(|operand| Self::new(operand, input, library));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let harmless = operands.iter().all(|operand| operand.harmless)
            && !expr.raises()
            && !matches!(step, Step::Call { deterministic: false, .. });
        Ok(Self { step, operands, data_type: expr.data_type.clone(), harmless })
    }

    /// Gives `rows` values. Only the columns that the expression uses are read.
    pub fn evaluate(&self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        if rows == 0 {
            return Ok(new_empty_array(&to_arrow(&self.data_type)));
        }
        broadcast(&self.run(&Rows { columns, selection: None, count: rows })?, rows)
    }

    #[recursive::recursive]
    fn run(&self, rows: &Rows) -> Result<ArrayRef> {
        match &self.step {
            Step::Column(index) => match &rows.selection {
                Some(selection) => take(&rows.columns[*index], selection, None).or_fulmen(),
                None => Ok(rows.columns[*index].clone()),
            },
            Step::Literal(value) => Ok(value.clone()),
            Step::Junction { decisive } => conditional::junction(&self.operands, *decisive, rows),
            Step::Case => conditional::case(&self.operands, rows),
            Step::Coalesce => conditional::coalesce(&self.operands, rows),
            Step::Arithmetic(op, mode) => self.strict(rows, |batch| kernels::arithmetic(*op, batch, *mode)),
            Step::Compare(op) => {
                self.strict(rows, |batch| kernels::compare(*op, batch.arg(0)?, batch.arg(1)?, batch.rows))
            }
            Step::Not => self.strict(rows, |batch| Ok(Arc::new(not(booleans(batch.arg(0)?)?).or_fulmen()?))),
            Step::IsNull => self.strict(rows, |batch| Ok(Arc::new(is_null(batch.arg(0)?).or_fulmen()?))),
            Step::IsNotNull => self.strict(rows, |batch| Ok(Arc::new(is_not_null(batch.arg(0)?).or_fulmen()?))),
            Step::Cast(mode, zone) => self.strict(rows, |batch| {
                kernels::cast(batch.arg(0)?, &self.operands[0].data_type, batch.result, *mode, *zone)
            }),
            Step::InList(set) => self.strict(rows, |batch| set.contains(batch.arg(0)?)),
            Step::Like(pattern) => self.strict(rows, |batch| batch.map(|text: &str| pattern.matches(text))),
            Step::Call { kernel, .. } => self.strict(rows, |batch| kernel.invoke(batch.args, batch.rows)),
        }
    }

    /// Evaluates all operands, then the kernel: once only, if they are all constant.
    fn strict(&self, rows: &Rows, kernel: impl FnOnce(&Batch) -> Result<ArrayRef>) -> Result<ArrayRef> {
        let args = self.operands.iter().map(|operand| operand.run(rows)).collect::<Result<Vec<_>>>()?;
        let varies =
            matches!(self.step, Step::Call { deterministic: false, .. }) || args.iter().any(|arg| arg.len() > 1);
        kernel(&Batch { args: &args, rows: if varies { rows.count } else { 1 }, result: &self.data_type })
    }
}

fn booleans(array: &ArrayRef) -> Result<&BooleanArray> {
    array.as_boolean_opt().ok_or_else(|| Error::internal(format_args!("A condition has type {}", array.data_type())))
}

/// The value of an expression without columns.
pub fn evaluate_constant(expr: &Expr, library: &dyn FunctionLibrary) -> Result<Value> {
    scalar::read(&Evaluator::new(expr, &[], library)?.evaluate(&[], 1)?, 0)
}
