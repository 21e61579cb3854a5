//! `a = 1 OR a = 2` becomes `a IN (1, 2)`, and a list of one value becomes an equality.

use foldhash::HashMap;
use fulmen_common::{DataType, Result};
use fulmen_plan::{CompareOp, Expr, ExprKind, Node, Plan, Value};
use itertools::Itertools;

use crate::Optimizer;
use crate::expressions::{is_harmless, take};
use crate::plans::{rewrite_expressions, rewrite_nodes};

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    rewrite_expressions(plan, &mut |expr| match &mut expr.kind {
        ExprKind::InList { input, values } if !values.is_empty() && !input.data_type.is_nested() => {
            *expr = membership(take(input), values.to_vec());
        }
        ExprKind::Or(operands) => *expr = merge(operands),
        _ => {}
    })?;
    // Filters that were derived more than once may be equal only now.
    rewrite_nodes(plan, |plan| {
        if let Node::Scan(scan) = &mut plan.node {
            scan.filters = std::mem::take(&mut scan.filters).into_iter().unique().collect();
        }
    })
}

fn merge(operands: &[Expr]) -> Expr {
    let mut lists: HashMap<&Expr, Vec<Value>> = HashMap::default();
    for (input, values) in operands.iter().filter_map(as_membership) {
        lists.entry(input).or_default().extend_from_slice(values);
    }
    Expr::or(operands.iter().filter_map(|operand| match as_membership(operand) {
        Some((input, _)) => lists.remove(input).map(|values| membership(input.clone(), values)),
        None => Some(operand.clone()),
    }))
}

fn as_membership(expr: &Expr) -> Option<(&Expr, &[Value])> {
    let (input, values) = match &expr.kind {
        ExprKind::Compare { op: CompareOp::Eq, left, right } => (&**left, std::slice::from_ref(right.as_literal()?)),
        ExprKind::InList { input, values } if !values.is_empty() => (&**input, &**values),
        _ => return None,
    };
    (is_harmless(input) && !input.data_type.is_nested()).then_some((input, values))
}

fn membership(input: Expr, values: Vec<Value>) -> Expr {
    let values: Vec<_> = values.into_iter().unique().collect();
    if let [value] = values.as_slice() {
        let literal = Expr::literal(value.clone(), input.data_type.clone());
        return Expr::compare(CompareOp::Eq, input, literal);
    }
    let nullable = input.nullable || values.contains(&Value::Null);
    Expr::new(ExprKind::InList { input: input.into(), values: values.into() }, DataType::Boolean, nullable)
}
