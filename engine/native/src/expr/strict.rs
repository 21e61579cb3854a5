//! The operations that evaluate all their operands first.

use arrow::array::ArrayRef;
use fulmen_common::Result;
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::eval::Evaluator;
use fulmen_plan::{Column, ColumnId, Expr, ExprKind};

use super::predicate::Predicate;
use super::{Expression, Library, arithmetic, cast, flags, settle, substring};
use crate::vector::{Batch, Flat, Layout, Vector};

/// Gives `None` to leave the batch to the general evaluator. It is given the operands that are not literals.
pub type Kernel = Box<dyn Fn(&[Vector]) -> Option<Vector>>;

pub struct Strict {
    /// The operands that are not literals.
    operands: Vec<Expression>,
    kernel: Option<Kernel>,
    predicate: Option<Predicate>,
    /// The operation alone, over `parameters` in place of `operands`.
    shallow: Expr,
    parameters: Vec<Column>,
    general: Option<Evaluator>,
    library: Library,
}

impl Strict {
    pub fn new(expr: &Expr, layout: &[ColumnId], library: Library) -> Result<Self> {
        let (mut shallow, mut operands, mut parameters) = (expr.clone(), Vec::new(), Vec::new());
        for operand in shallow.children_mut().into_iter().filter(|operand| operand.as_literal().is_none()) {
            operands.push(Expression::new(operand, layout, library)?);
            let parameter = Column::new("operand", operand.data_type.clone(), true);
            *operand = parameter.expr();
            parameters.push(parameter);
        }
        let (kernel, predicate) = match &shallow.kind {
            _ if operands.is_empty() => (None, None),
            ExprKind::Arithmetic { op, left, right, .. } => {
                (arithmetic::kernel(*op, left, right, &expr.data_type), None)
            }
            ExprKind::Cast { input, .. } => (cast::kernel(&input.data_type, &expr.data_type), None),
            ExprKind::Call { function, args } if &*function.name == "substring" => (substring::kernel(args), None),
            _ => (None, Predicate::new(&shallow)),
        };
        Ok(Self { operands, kernel, predicate, shallow, parameters, general: None, library })
    }

    pub fn evaluate(&mut self, batch: &Batch) -> Result<Vector> {
        if self.is_general() {
            // A nested result is kept as it is, and could hold on to what was lent.
            let lends = Layout::of(&self.shallow.data_type) != Layout::Opaque;
            return Ok(Flat::from_arrow(&self.evaluate_to_arrow(batch, lends)?).into());
        }
        let operands = self.operands(batch)?;
        if let Some(predicate) = &self.predicate {
            let (truths, valid) = predicate.test(&operands)?;
            return Ok(Flat::from_flags(&truths, valid).into());
        }
        match self.kernel.as_ref().and_then(|kernel| kernel(&operands)) {
            Some(result) => Ok(result),
            None => {
                let arrays =
                    operands.iter().zip(&self.parameters).map(|(values, to)| values.to_arrow(&to_arrow(&to.data_type)));
                let arrays = arrays.collect::<Result<Vec<_>>>()?;
                Ok(Flat::from_arrow(&self.evaluate_generally(&arrays, batch.rows)?).into())
            }
        }
    }

    /// Whether it has no native form.
    pub fn is_general(&self) -> bool {
        self.kernel.is_none() && self.predicate.is_none()
    }

    /// A chain of library calls passes Arrow arrays from each to the next.
    pub fn evaluate_to_arrow(&mut self, batch: &Batch, lends: bool) -> Result<ArrayRef> {
        let operands = self.operands.iter_mut().zip(&self.parameters);
        let arrays = operands.map(|(operand, to)| operand.evaluate_to_arrow(batch, &to_arrow(&to.data_type), lends));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        self.evaluate_generally(&arrays, batch.rows)
    }

    pub fn test(&mut self, batch: &Batch, wanted: bool) -> Result<Vec<bool>> {
        let Some(predicate) = &self.predicate else { return flags(&self.evaluate(batch)?.flat(), wanted) };
        let operands: Vec<_> =
            self.operands.iter_mut().map(|operand| operand.evaluate(batch)).collect::<Result<_>>()?;
        let (truths, valid) = predicate.test(&operands)?;
        Ok(settle(truths, valid.as_deref(), wanted))
    }

    fn operands(&mut self, batch: &Batch) -> Result<Vec<Vector>> {
        self.operands.iter_mut().map(|operand| operand.evaluate(batch)).collect()
    }

    fn evaluate_generally(&mut self, operands: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let general = match &mut self.general {
            Some(general) => general,
            unprepared => {
                let layout: Vec<_> = self.parameters.iter().map(|parameter| parameter.id).collect();
                unprepared.insert(Evaluator::new(&self.shallow, &layout, self.library)?)
            }
        };
        general.evaluate(operands, rows)
    }
}
