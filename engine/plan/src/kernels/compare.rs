//! Spark's ordering: NaN equals NaN and is above all other numbers, and -0.0 equals 0.0.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Datum, make_array, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use arrow::compute::kernels::cmp;
use arrow::datatypes::{DataType as Arrow, Float32Type, Float64Type};
use fulmen_common::{DataType, Result};

use super::{Batch, broadcast};
use crate::{CompareOp, OrFulmen, Value};

/// Gives all zeros one bit pattern, and all NaNs another.
#[inline]
pub fn normalize_f64(value: f64) -> f64 {
    if value.is_nan() { f64::from_bits(0x7ff8 << 48) } else { value + 0.0 }
}

#[inline]
pub fn normalize_f32(value: f32) -> f32 {
    if value.is_nan() { f32::from_bits(0x7fc0 << 16) } else { value + 0.0 }
}

/// Whether [`normalize_floats`] can change an array of this type.
fn has_floats(data_type: &Arrow) -> bool {
    match data_type {
        Arrow::Float32 | Arrow::Float64 => true,
        Arrow::List(field) | Arrow::Map(field, _) => has_floats(field.data_type()),
        Arrow::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
        _ => false,
    }
}

/// Normalises floats at any depth, after which their bits are equal, and Arrow orders them, as Spark says.
pub fn normalize_floats(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        Arrow::Float32 => Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float32Type>(normalize_f32)),
        Arrow::Float64 => Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(normalize_f64)),
        nested if has_floats(nested) => {
            let data = array.to_data();
            let children =
                data.child_data().iter().map(|child| Ok(normalize_floats(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build().or_fulmen()?)
        }
        _ => array.clone(),
    })
}

struct Operand {
    array: ArrayRef,
    is_scalar: bool,
}

impl Datum for Operand {
    fn get(&self) -> (&dyn Array, bool) {
        (&*self.array, self.is_scalar)
    }
}

/// Compares two operands of one type.
pub fn compare(op: CompareOp, left: &ArrayRef, right: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    let args = [normalize_floats(left)?, normalize_floats(right)?];
    if left.data_type().is_nested() {
        return compare_nested(op, &Batch { args: &args, rows, result: &DataType::Boolean });
    }
    let [left, right] = args.map(|array| Operand { is_scalar: array.len() == 1, array });
    let kernel = match op {
        CompareOp::Eq => cmp::eq,
        CompareOp::NotEq => cmp::neq,
        CompareOp::Lt => cmp::lt,
        CompareOp::LtEq => cmp::lt_eq,
        CompareOp::Gt => cmp::gt,
        CompareOp::GtEq => cmp::gt_eq,
        CompareOp::NullSafeEq => cmp::not_distinct,
    };
    broadcast(&(Arc::new(kernel(&left, &right).or_fulmen()?) as ArrayRef), rows)
}

/// Nulls inside a value equal each other and come first.
fn compare_nested(op: CompareOp, batch: &Batch) -> Result<ArrayRef> {
    let (left, right) = (batch.arg(0)?, batch.arg(1)?);
    let order = make_comparator(left, right, SortOptions { descending: false, nulls_first: true }).or_fulmen()?;
    let holds = match op {
        CompareOp::Eq | CompareOp::NullSafeEq => Ordering::is_eq,
        CompareOp::NotEq => Ordering::is_ne,
        CompareOp::Lt => Ordering::is_lt,
        CompareOp::LtEq => Ordering::is_le,
        CompareOp::Gt => Ordering::is_gt,
        CompareOp::GtEq => Ordering::is_ge,
    };
    let values =
        BooleanBuffer::collect_bool(batch.rows, |row| holds(order(row.min(left.len() - 1), row.min(right.len() - 1))));
    Ok(Arc::new(BooleanArray::new(values, batch.nulls().filter(|_| op != CompareOp::NullSafeEq))))
}

/// Orders two values of one type, nulls first.
pub fn compare_values(left: &Value, right: &Value) -> Ordering {
    match (left, right) {
        (Value::Boolean(left), Value::Boolean(right)) => left.cmp(right),
        (Value::Integer(left), Value::Integer(right)) => left.cmp(right),
        (Value::Float(left), Value::Float(right)) => normalize_f64(left.get()).total_cmp(&normalize_f64(right.get())),
        (Value::Decimal(left), Value::Decimal(right)) => left.cmp(right),
        (Value::String(left), Value::String(right)) => left.cmp(right),
        (Value::Binary(left), Value::Binary(right)) => left.cmp(right),
        (
            Value::CalendarInterval { months, days, micros },
            Value::CalendarInterval { months: other_months, days: other_days, micros: other_micros },
        ) => (months, days, micros).cmp(&(other_months, other_days, other_micros)),
        (Value::List(left), Value::List(right)) => {
            let mut orders = left.iter().zip(&**right).map(|(left, right)| compare_values(left, right));
            orders.find(|order| order.is_ne()).unwrap_or(left.len().cmp(&right.len()))
        }
        _ => right.is_null().cmp(&left.is_null()),
    }
}
