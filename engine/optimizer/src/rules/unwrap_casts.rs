//! Compares values in their own type where a cast only widens them: `CAST(a AS DECIMAL(12,1)) < 2.5` becomes
//! `a <= 2`. Scans can then use statistics and dictionaries, and joins get narrower keys.

use fulmen_common::{DataType, Result};
use fulmen_plan::{CompareOp, Expr, ExprKind, Plan, Value};

use crate::Optimizer;
use crate::expressions::{digits, unwidened, widened, widens};
use crate::plans::rewrite_expressions;

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    rewrite_expressions(plan, &mut |expr| {
        let unwrapped = match &expr.kind {
            ExprKind::Compare { op, left, right } => match right.as_literal() {
                Some(value) => compare_with_literal(*op, left, value),
                None => compare(*op, left, right),
            },
            ExprKind::InList { input, values } => in_list(expr, input, values),
            ExprKind::IsNull(input) => narrower(input).map(|input| input.clone().is_null()),
            ExprKind::IsNotNull(input) => narrower(input).map(|input| input.clone().is_not_null()),
            _ => None,
        };
        if let Some(unwrapped) = unwrapped {
            *expr = unwrapped;
        }
    })
}

fn narrower(expr: &Expr) -> Option<&Expr> {
    Some(unwidened(expr)).filter(|narrow| narrow.data_type != expr.data_type)
}

fn compare(op: CompareOp, left: &Expr, right: &Expr) -> Option<Expr> {
    let (left, right) = (narrower(left)?, narrower(right)?);
    let wider = if widens(&left.data_type, &right.data_type) { &right.data_type } else { &left.data_type };
    widens(&right.data_type, wider)
        .then(|| Expr::compare(op, widened(left.clone(), wider), widened(right.clone(), wider)))
}

fn compare_with_literal(op: CompareOp, input: &Expr, value: &Value) -> Option<Expr> {
    let narrow = narrower(input)?;
    let (floor, is_exact) = floor_in(value, &input.data_type, &narrow.data_type)?;
    let op = match op {
        _ if is_exact => op,
        CompareOp::Lt | CompareOp::LtEq => CompareOp::LtEq,
        CompareOp::Gt | CompareOp::GtEq => CompareOp::Gt,
        _ => return None,
    };
    Some(Expr::compare(op, narrow.clone(), Expr::literal(floor, narrow.data_type.clone())))
}

fn in_list(list: &Expr, input: &Expr, values: &[Value]) -> Option<Expr> {
    let narrow = narrower(input)?;
    let convert = |value: &Value| match floor_in(value, &input.data_type, &narrow.data_type) {
        Some((converted, true)) => Some(converted),
        _ => value.is_null().then_some(Value::Null),
    };
    let values: Vec<_> = values.iter().filter_map(convert).collect();
    let kind =
        (!values.is_empty()).then(|| ExprKind::InList { input: narrow.clone().into(), values: values.into() })?;
    Some(Expr::new(kind, DataType::Boolean, list.nullable))
}

/// The value rounded down to the narrow type, if that can hold it, and whether nothing was lost.
fn floor_in(value: &Value, wide: &DataType, narrow: &DataType) -> Option<(Value, bool)> {
    let unscaled = match value {
        Value::Integer(value) => i128::from(*value),
        Value::Decimal(value) => *value,
        _ => return None,
    };
    let unit = 10_i128.checked_pow(u32::from(digits(wide)?.1 - digits(narrow)?.1))?;
    let floor = unscaled.div_euclid(unit);
    let value = match narrow {
        DataType::Byte => Value::Integer(i8::try_from(floor).ok()?.into()),
        DataType::Short => Value::Integer(i16::try_from(floor).ok()?.into()),
        DataType::Int => Value::Integer(i32::try_from(floor).ok()?.into()),
        DataType::Long => Value::Integer(i64::try_from(floor).ok()?),
        DataType::Decimal(precision, _) if floor.abs() < 10_i128.pow(u32::from(*precision)) => Value::Decimal(floor),
        _ => return None,
    };
    Some((value, unscaled.rem_euclid(unit) == 0))
}
