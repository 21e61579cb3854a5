//! The rows that pass a predicate.

use fulmen_plan::{CompareOp, Expr, ExprKind, Value};

use itertools::Itertools;

use super::column::{hull, number, position};
use super::{ColumnEstimate, Estimate, Overlap};
use crate::expressions::unwidened;

const INEQUALITY: f64 = 0.4;
const NEAR_MAXIMUM: f64 = 0.01;
const PATTERN: f64 = 0.1;
const UNKNOWN: f64 = 0.5;

/// Whether statistics say enough about the predicate that a sample would add little.
pub(super) fn is_predictable(predicate: &Expr) -> bool {
    !predicate.any(&|part| match &part.kind {
        ExprKind::Compare { op, left, right } => {
            let is_equality = matches!(op, CompareOp::Eq | CompareOp::NotEq | CompareOp::NullSafeEq);
            left.as_column().is_none() || right.as_literal().is_none() || !(is_equality || number(right).is_some())
        }
        ExprKind::Like { .. } | ExprKind::Call { .. } | ExprKind::Case { .. } | ExprKind::Arithmetic { .. } => true,
        _ => false,
    })
}

impl Estimate {
    pub fn filtered(mut self, conjuncts: &[Expr]) -> Self {
        for conjunct in conjuncts {
            match self.restriction(conjunct) {
                Some((subject, narrowed, fraction)) => {
                    let column = unwidened(subject).as_column();
                    self.keep(fraction, column);
                    self.columns.extend(column.map(|column| (column, narrowed)));
                }
                None => self.keep(self.selectivity(conjunct), None),
            }
        }
        self
    }

    /// The fraction of the rows for which the predicate is true.
    #[recursive::recursive]
    pub fn selectivity(&self, predicate: &Expr) -> f64 {
        if let Some((_, _, fraction)) = self.restriction(predicate) {
            return fraction;
        }
        match &predicate.kind {
            ExprKind::Literal(value) => f64::from(*value == Value::Boolean(true)),
            ExprKind::And(operands) => {
                let columns = predicate.columns().into_iter().map(|id| (id, self.column(id))).collect();
                let rows = self.rows.max(1.0);
                Self { rows, columns }.filtered(operands).rows / rows
            }
            ExprKind::Or(operands) => {
                1.0 - operands.iter().map(|operand| 1.0 - self.selectivity(operand)).product::<f64>()
            }
            ExprKind::Not(input) => (1.0 - self.selectivity(input)).max(0.05),
            ExprKind::IsNull(input) => self.of(input).nulls.max(0.01),
            ExprKind::Compare { op: CompareOp::Eq | CompareOp::NullSafeEq, left, right } => {
                Overlap::of(&[(self.of(left), self.of(right))]).selectivity
            }
            ExprKind::Compare { op: CompareOp::NotEq, left, right } => {
                1.0 - 1.0 / self.of(left).domain.max(self.of(right).domain).max(2.0)
            }
            ExprKind::Compare { op, left, right } => {
                let (less, greater) =
                    if matches!(op, CompareOp::Lt | CompareOp::LtEq) { (left, right) } else { (right, left) };
                if self.of(less).is_maximum && !self.of(greater).is_maximum { NEAR_MAXIMUM } else { INEQUALITY }
            }
            ExprKind::Like { .. } => PATTERN,
            _ => UNKNOWN,
        }
    }

    /// The union of restrictions, if all are of one expression.
    fn either<'e>(&self, operands: &'e [Expr]) -> Option<(&'e Expr, ColumnEstimate, f64)> {
        let parts: Vec<_> = operands.iter().map(|operand| self.restriction(operand)).collect::<Option<_>>()?;
        let subject = parts.iter().map(|part| part.0).all_equal_value().ok()?;
        let fraction = parts.iter().map(|part| part.2).sum::<f64>().min(1.0);
        let range = parts.iter().map(|part| part.1.range).reduce(hull)?;
        Some((subject, ColumnEstimate { range, nulls: 0.0, ..self.of(subject).scaled(fraction) }, fraction))
    }

    /// For a test of one expression against constants: the expression, its values that pass, and their rows' fraction.
    fn restriction<'e>(&self, predicate: &'e Expr) -> Option<(&'e Expr, ColumnEstimate, f64)> {
        let (subject, column, (narrowed, fraction)) = match &predicate.kind {
            ExprKind::IsNotNull(input) => {
                let column = self.of(input);
                (input, column, (column, 1.0))
            }
            ExprKind::Or(operands) => return self.either(operands),
            ExprKind::InList { input, values } => {
                let column = self.of(input);
                let positions = values.iter().filter_map(|value| position(value, &input.data_type));
                (input, column, among(column, values.len(), positions))
            }
            ExprKind::Compare { op, left, right } if right.as_literal().is_some() => {
                let column = self.of(left);
                let (value, step) = (number(right), column.step());
                let between = |low: f64, high: f64| column.range.map(|_| column.within(Some((low, high))));
                let outcome = match op {
                    CompareOp::Eq | CompareOp::NullSafeEq => among(column, 1, value.into_iter()),
                    CompareOp::NotEq => return None,
                    CompareOp::Lt => between(f64::MIN, value? - step)?,
                    CompareOp::LtEq => between(f64::MIN, value?)?,
                    CompareOp::Gt => between(value? + step, f64::MAX)?,
                    CompareOp::GtEq => between(value?, f64::MAX)?,
                };
                (left, column, outcome)
            }
            _ => return None,
        };
        Some((subject, ColumnEstimate { nulls: 0.0, ..narrowed }, fraction * (1.0 - column.nulls)))
    }
}

fn among(column: ColumnEstimate, count: usize, positions: impl Iterator<Item = f64>) -> (ColumnEstimate, f64) {
    let fraction = (count as f64 / column.domain).min(1.0);
    let range = positions.minmax().into_option();
    (ColumnEstimate { range, ..column.scaled(fraction) }, fraction)
}
