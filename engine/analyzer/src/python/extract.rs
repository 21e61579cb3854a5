//! Replaces each marker with a column, which an operator beneath its node computes.

use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, Result};
use fulmen_plan::python::PythonCall;
use fulmen_plan::{Column, Expr, ExprKind, Join, JoinKind, Node, Operation, Plan, Value};

use super::MARKER;
use crate::analyzer::Analyzer;
use crate::plans::{conjunction, pass_through};

const IN_LAMBDA: Condition = Condition::new("UNSUPPORTED_FEATURE.LAMBDA_FUNCTION_WITH_PYTHON_UDF", "0A000", Analysis);
const IN_ON_CLAUSE: Condition = Condition::new("UNSUPPORTED_FEATURE.PYTHON_UDF_IN_ON_CLAUSE", "0A000", Analysis);

fn is_marker(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Call { function, .. } if &*function.name == MARKER)
}

fn hides_marker(expr: &Expr) -> bool {
    let ExprKind::Call { function, .. } = &expr.kind else { return false };
    function.lambdas.iter().any(|lambda| lambda.body.any(&|inner| is_marker(inner) || hides_marker(inner)))
}

impl Analyzer<'_> {
    pub fn extract_python(&self, plan: &mut Plan) -> Result<()> {
        let calls = self.python_calls.borrow();
        if calls.is_empty() {
            return Ok(());
        }
        plan.rewrite(&mut |plan| {
            if plan.expressions().iter().any(|expr| expr.any(&hides_marker)) {
                return Err(IN_LAMBDA.error("A lambda cannot call a Python function."));
            }
            if plan.expressions().iter().any(|expr| expr.any(&is_marker)) {
                let output = plan.output();
                extract(plan, &calls)?;
                if plan.output() != output {
                    *plan = plan.take().project(pass_through(&output));
                }
            }
            Ok(())
        })
    }
}

/// Computes each marker on the first input that has all its columns.
fn extract(plan: &mut Plan, calls: &[PythonCall]) -> Result<()> {
    let mut inputs: Vec<_> = plan.children_mut().into_iter().map(Plan::take).collect();
    let mut computed = Vec::<(Expr, Column)>::new();
    let mut replace = |expr: &mut Expr| {
        let ExprKind::Call { args, .. } = &expr.kind else { return Ok(()) };
        let (true, [index, args @ ..]) = (is_marker(expr), &args[..]) else { return Ok(()) };
        let Some(&Value::Integer(index)) = index.as_literal() else { return Ok(()) };
        let (call, read) = (&calls[index as usize], expr.columns());
        if let Some((_, column)) = computed.iter().find(|(known, _)| known == expr && call.function.deterministic) {
            *expr = column.expr();
        } else if let Some(input) = inputs.iter_mut().find(|input| read.is_subset(&input.output_ids()))
            && !args.iter().any(|arg| arg.any(&is_marker))
        {
            let column = Column::new(&*call.function.name, expr.data_type.clone(), true);
            *input = input.take().apply(Operation::Python(call.clone()), args.to_vec(), vec![column.clone()]);
            computed.push((std::mem::replace(expr, column.expr()), column));
        }
        Ok(())
    };
    plan.expressions_mut().into_iter().try_for_each(|expr| expr.rewrite(&mut replace))?;
    plan.children_mut().into_iter().zip(inputs).for_each(|(child, input)| *child = input);
    let Node::Join(Join { kind, condition, .. }) = &mut plan.node else { return Ok(()) };
    let conjuncts = condition.take().into_iter().flat_map(Expr::into_conjuncts);
    let (above, kept): (Vec<_>, Vec<_>) = conjuncts.partition(|conjunct| conjunct.any(&is_marker));
    *condition = conjunction(kept);
    match (above.is_empty(), kind) {
        (true, _) => Ok(()),
        (false, JoinKind::Inner) => {
            *plan = plan.take().filter(Expr::and(above));
            extract(plan, calls)
        }
        _ => Err(IN_ON_CLAUSE.error("Only an inner join's condition may give a Python function both sides' columns.")),
    }
}
