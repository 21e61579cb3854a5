//! Expression evaluation.
//!
//! Each operation first tries a kernel on native vectors. A kernel declines whatever might overflow or divide by
//! zero, and the general evaluator of `fulmen_plan` then decides, so Spark's rules are written only there.

mod arithmetic;
mod cast;
mod conditional;
mod like;
mod list;
mod peel;
mod predicate;
mod strict;
mod substring;
mod together;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType as Arrow;
use fulmen_common::{Error, Result};
use fulmen_plan::{ColumnId, Expr, ExprKind, FunctionLibrary};
pub use list::ExpressionList;
pub use peel::Peel;
pub use predicate::equal_rows;

use self::conditional::{Case, Coalesce, Junction};
use self::peel::shared_codes;
use self::strict::Strict;
use crate::simd::{collect, positions_of};
use crate::vector::{Batch, Codes, Flat, Vector};

pub type Library = &'static dyn FunctionLibrary;

/// An expression compiled for one thread.
pub struct Expression {
    /// Where its columns are in the batches that it is given. `operation` sees only those.
    inputs: Vec<usize>,
    operation: Operation,
    peel: Option<Peel>,
    /// Running it on rows that do not need it is harmless, and cheaper than picking the others out.
    is_cheap: bool,
}

enum Operation {
    Column,
    Literal(Arc<Flat>),
    Not(Box<Expression>),
    /// The flag is what a null gives.
    NullTest(Box<Expression>, bool),
    Junction(Junction),
    Case(Case),
    Coalesce(Coalesce),
    Strict(Box<Strict>),
}

pub fn position(layout: &[ColumnId], column: ColumnId) -> Result<usize> {
    let found = layout.iter().position(|&id| id == column);
    found.ok_or_else(|| Error::internal(format_args!("Column #{} is not among an operator's inputs.", column.0)))
}

pub fn positions_in(layout: &[ColumnId], columns: &[ColumnId]) -> Result<Vec<usize>> {
    columns.iter().map(|&column| position(layout, column)).collect()
}

impl Expression {
    #[recursive::recursive]
    pub fn new(expr: &Expr, layout: &[ColumnId], library: Library) -> Result<Self> {
        let columns: Vec<ColumnId> = expr.columns().into_iter().collect();
        let compile = |child: &Expr| Self::new(child, &columns, library);
        let compile_all = |children: &[Expr]| children.iter().map(compile).collect::<Result<Vec<_>>>();
        let operation = match &expr.kind {
            ExprKind::Column(..) => Operation::Column,
            ExprKind::Literal(value) => Operation::Literal(Flat::constant(value, &expr.data_type)?),
            ExprKind::Not(input) => Operation::Not(compile(input)?.into()),
            ExprKind::IsNull(input) => Operation::NullTest(compile(input)?.into(), true),
            ExprKind::IsNotNull(input) => Operation::NullTest(compile(input)?.into(), false),
            ExprKind::And(operands) => Operation::Junction(Junction::new(compile_all(operands)?, false)),
            ExprKind::Or(operands) => Operation::Junction(Junction::new(compile_all(operands)?, true)),
            ExprKind::Coalesce(operands) => Operation::Coalesce(Coalesce(compile_all(operands)?)),
            ExprKind::Case { branches, otherwise } => {
                let branches = branches.iter().map(|(when, then)| Ok((compile(when)?, compile(then)?)));
                Operation::Case(Case::new(branches.collect::<Result<_>>()?, compile(otherwise)?, &expr.data_type))
            }
            _ => Operation::Strict(Strict::new(expr, &columns, library)?.into()),
        };
        let is_leaf = matches!(operation, Operation::Column | Operation::Literal(_));
        let peel = (!is_leaf && !columns.is_empty() && expr.is_deterministic()).then(Peel::default);
        let is_cheap = !expr.is_fallible()
            && !expr.any(&|expr| matches!(expr.kind, ExprKind::Call { .. } | ExprKind::Like { .. }));
        Ok(Self { inputs: positions_in(layout, &columns)?, operation, peel, is_cheap })
    }

    pub fn evaluate(&mut self, batch: &Batch) -> Result<Vector> {
        match self.operation {
            Operation::Column => Ok(batch.columns[self.inputs[0]].clone()),
            _ => self.evaluate_own(&batch.project(&self.inputs)),
        }
    }

    #[recursive::recursive]
    fn evaluate_to_arrow(&mut self, batch: &Batch, data_type: &Arrow, lends: bool) -> Result<ArrayRef> {
        let own = batch.project(&self.inputs);
        match &mut self.operation {
            Operation::Strict(strict) if strict.is_general() && shared_codes(&own).is_none() => {
                strict.evaluate_to_arrow(&own, lends)
            }
            _ if lends => self.evaluate(batch)?.lend(data_type),
            _ => self.evaluate(batch)?.to_arrow(data_type),
        }
    }

    /// The result for the given rows only.
    pub fn evaluate_rows(&mut self, batch: &Batch, rows: &Codes) -> Result<Vector> {
        self.evaluate_own(&self.own_rows(batch, rows))
    }

    /// For each row, whether the result is `wanted`, which a null never is.
    pub fn test(&mut self, batch: &Batch, wanted: bool) -> Result<Vec<bool>> {
        self.test_own(&batch.project(&self.inputs), wanted)
    }

    fn test_rows(&mut self, batch: &Batch, rows: &Codes, wanted: bool) -> Result<Vec<bool>> {
        self.test_own(&self.own_rows(batch, rows), wanted)
    }

    /// The rows for which the result is true.
    pub fn select(&mut self, batch: &Batch) -> Result<Vec<u32>> {
        Ok(positions_of(&self.test(batch, true)?))
    }

    /// `rows` are distinct and ascending.
    fn own_rows(&self, batch: &Batch, rows: &Codes) -> Batch {
        let own = batch.project(&self.inputs);
        if rows.len() == own.rows { own } else { own.take(rows.clone()) }
    }

    #[recursive::recursive]
    fn evaluate_own(&mut self, batch: &Batch) -> Result<Vector> {
        match self.peel.as_mut().and_then(|peel| peel.evaluate(batch, |bases| self.operation.evaluate(bases))) {
            Some(result) => Ok(result),
            None => self.operation.evaluate(batch),
        }
    }

    #[recursive::recursive]
    fn test_own(&mut self, batch: &Batch, wanted: bool) -> Result<Vec<bool>> {
        match self.peel.as_mut().and_then(|peel| peel.test(batch, wanted, |bases| self.operation.test(bases, wanted))) {
            Some(result) => Ok(result),
            None => self.operation.test(batch, wanted),
        }
    }
}

impl Operation {
    fn evaluate(&mut self, batch: &Batch) -> Result<Vector> {
        Ok(match self {
            Self::Column => batch.columns[0].clone(),
            Self::Literal(value) => Vector::repeated(value.clone(), batch.rows),
            Self::Not(input) => {
                let input = input.evaluate(batch)?.flat();
                Flat::from_flags(&flags(&input, false)?, input.valid.clone()).into()
            }
            Self::NullTest(..) => Flat::from_flags(&self.test(batch, true)?, None).into(),
            Self::Junction(junction) => junction.evaluate(batch)?,
            Self::Case(case) => case.evaluate(batch)?,
            Self::Coalesce(coalesce) => coalesce.evaluate(batch)?,
            Self::Strict(strict) => strict.evaluate(batch)?,
        })
    }

    fn test(&mut self, batch: &Batch, wanted: bool) -> Result<Vec<bool>> {
        match self {
            Self::Not(input) => input.test(batch, !wanted),
            Self::NullTest(input, if_null) => Ok(match input.evaluate(batch)?.valid() {
                Some(valid) => collect(valid.iter().map(|&valid| valid != (*if_null == wanted))),
                None => vec![*if_null != wanted; batch.rows],
            }),
            Self::Junction(junction) => junction.test(batch, wanted),
            Self::Strict(strict) => strict.test(batch, wanted),
            _ => flags(&self.evaluate(batch)?.flat(), wanted),
        }
    }
}

/// For each boolean, whether it is `wanted`.
fn flags(booleans: &Flat, wanted: bool) -> Result<Vec<bool>> {
    Ok(settle(collect(booleans.ints()?.iter().map(|&value| value != 0)), booleans.valid.as_deref(), wanted))
}

/// Turns truth values into whether each is `wanted`.
fn settle(mut truths: Vec<bool>, valid: Option<&[bool]>, wanted: bool) -> Vec<bool> {
    match valid {
        Some(valid) => truths.iter_mut().zip(valid).for_each(|(truth, &valid)| *truth = valid & (*truth == wanted)),
        None if !wanted => truths.iter_mut().for_each(|truth| *truth = !*truth),
        None => {}
    }
    truths
}
