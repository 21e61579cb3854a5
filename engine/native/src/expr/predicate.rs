//! Comparisons, `IN` and `LIKE`.

use std::sync::Arc;

use fulmen_common::{Error, Result};
use fulmen_plan::{CompareOp, Expr, ExprKind, Value};
use hashbrown::HashSet;

use super::like::Pattern;
use crate::simd::{collect, vectorized};
use crate::vector::{Flat, Layout, Values, Vector, both_valid, float_order};

/// An `IN` list up to this long is compared item by item.
const SHORT_LIST: usize = 8;

pub enum Predicate {
    /// An integer lies in `low..=low + span`.
    Range {
        low: i64,
        span: u64,
    },
    /// The literal is the right operand, if there is one.
    Compare {
        op: CompareOp,
        literal: Option<Arc<Flat>>,
    },
    AmongFew(Vec<i64>),
    AmongInts(HashSet<i64>),
    AmongStrings(HashSet<Box<[u8]>>),
    Like(Pattern),
}

impl Predicate {
    pub fn new(expr: &Expr) -> Option<Self> {
        match &expr.kind {
            ExprKind::Compare { op, left, right } if left.as_literal().is_some() => Self::compare(op.flipped(), left),
            ExprKind::Compare { op, right, .. } => Self::compare(*op, right),
            ExprKind::InList { input, values } => Self::among(Layout::of(&input.data_type), values),
            ExprKind::Like { pattern, .. } => Pattern::new(pattern).map(Self::Like),
            _ => None,
        }
    }

    fn compare(op: CompareOp, right: &Expr) -> Option<Self> {
        let layout = Layout::of(&right.data_type);
        if layout == Layout::Opaque || op == CompareOp::NullSafeEq {
            return None;
        }
        let Some(value) = right.as_literal() else { return Some(Self::Compare { op, literal: None }) };
        if let (Layout::Int, Some(value)) = (layout, integer(value)) {
            // The range may wrap around.
            let (low, high) = match op {
                CompareOp::Eq | CompareOp::NullSafeEq => (value, value),
                CompareOp::NotEq => (value.wrapping_add(1), value.wrapping_sub(1)),
                CompareOp::Lt => (i64::MIN, value.checked_sub(1)?),
                CompareOp::LtEq => (i64::MIN, value),
                CompareOp::Gt => (value.checked_add(1)?, i64::MAX),
                CompareOp::GtEq => (value, i64::MAX),
            };
            return Some(Self::Range { low, span: high.wrapping_sub(low) as u64 });
        }
        let literal = Flat::constant(value, &right.data_type).ok().filter(|_| !value.is_null())?;
        Some(Self::Compare { op, literal: Some(literal) })
    }

    fn among(layout: Layout, values: &[Value]) -> Option<Self> {
        let string = |value: &Value| match value {
            Value::String(string) => Some(string.as_bytes().into()),
            _ => None,
        };
        match layout {
            Layout::Int if values.len() <= SHORT_LIST => {
                values.iter().map(integer).collect::<Option<_>>().map(Self::AmongFew)
            }
            Layout::Int => values.iter().map(integer).collect::<Option<_>>().map(Self::AmongInts),
            Layout::Text => values.iter().map(string).collect::<Option<_>>().map(Self::AmongStrings),
            _ => None,
        }
    }

    /// The truth values, and which of them are not null.
    pub fn test(&self, operands: &[Vector]) -> Result<(Vec<bool>, Option<Vec<bool>>)> {
        let input = operands[0].flat();
        let truths = match self {
            &Self::Range { low, span } => {
                let values = input.ints()?;
                vectorized!(collect(values.iter().map(move |value| value.wrapping_sub(low) as u64 <= span)))
            }
            Self::Compare { op, literal } => {
                let right = literal.clone().unwrap_or_else(|| operands[1].flat());
                return Ok((compare(*op, &input, &right)?, both_valid(input.valid.as_deref(), right.valid.as_deref())));
            }
            Self::AmongFew(items) => {
                let (values, mut truths) = (input.ints()?, vec![false; input.len()]);
                for &item in items {
                    vectorized!(truths.iter_mut().zip(values).for_each(|(truth, &value)| *truth |= value == item));
                }
                truths
            }
            Self::AmongInts(items) => collect(input.ints()?.iter().map(|value| items.contains(value))),
            Self::AmongStrings(items) => collect(input.text()?.iter().map(|value| items.contains(value))),
            Self::Like(pattern) => pattern.test(input.text()?),
        };
        Ok((truths, input.valid.clone()))
    }
}

fn integer(value: &Value) -> Option<i64> {
    match *value {
        Value::Boolean(value) => Some(value.into()),
        Value::Integer(value) => Some(value),
        Value::Decimal(value) => value.try_into().ok(),
        _ => None,
    }
}

/// `right` may be a single value that stands for every row.
fn compare(op: CompareOp, left: &Flat, right: &Flat) -> Result<Vec<bool>> {
    #[inline(always)]
    fn pairwise<T: Copy>(left: &[T], right: &[T], test: impl Fn(T, T) -> bool) -> Vec<bool> {
        vectorized!(match right {
            &[right] => collect(left.iter().map(|&left| test(left, right))),
            _ => collect(left.iter().zip(right).map(|(&left, &right)| test(left, right))),
        })
    }
    fn ordered<T: Copy + Ord>(op: CompareOp, left: &[T], right: &[T]) -> Vec<bool> {
        let (truths, wanted) = match op {
            CompareOp::Eq | CompareOp::NullSafeEq | CompareOp::NotEq => {
                (pairwise(left, right, |left, right| left == right), op != CompareOp::NotEq)
            }
            CompareOp::Lt | CompareOp::GtEq => (pairwise(left, right, |left, right| left < right), op == CompareOp::Lt),
            CompareOp::Gt | CompareOp::LtEq => (pairwise(left, right, |left, right| left > right), op == CompareOp::Gt),
        };
        super::settle(truths, None, wanted)
    }
    let orders = |values: &[f64]| vectorized!(collect(values.iter().map(|&value| float_order(value))));
    Ok(match (&left.values, &right.values) {
        (Values::Int(left), Values::Int(right)) => ordered(op, left, right),
        (Values::Float(left), Values::Float(right)) => ordered(op, &orders(left), &orders(right)),
        (Values::Text(left), Values::Text(right)) if op == CompareOp::Eq && left.spans.len() == right.spans.len() => {
            left.equals(right)
        }
        (Values::Text(left), Values::Text(right)) => ordered(op, &collect(left.iter()), &collect(right.iter())),
        (Values::Opaque(_), _) => return Err(Error::internal("The native runtime cannot compare nested values.")),
        _ => ordered(op, &left.wides()?, &right.wides()?),
    })
}

/// For each row, whether the two values are equal or both null.
pub fn equal_rows(left: &Vector, right: &Vector) -> Result<Vec<bool>> {
    let (left, right) = (left.flat(), right.flat());
    let mut equal = compare(CompareOp::Eq, &left, &right)?;
    if left.valid.is_some() || right.valid.is_some() {
        for (row, equal) in equal.iter_mut().enumerate() {
            *equal = if left.is_valid(row) { *equal && right.is_valid(row) } else { !right.is_valid(row) };
        }
    }
    Ok(equal)
}
